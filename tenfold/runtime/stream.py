"""A sequence of calls of a model, which carries state from each to the next."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from tenfold.errors import InputError
from tenfold.ir.signature import Signature, State, dims_of
from tenfold.runtime.buffers import final_lengths, from_buffers, length_of, to_buffers
from tenfold.runtime.devices import Device, any_on_device
from tenfold.runtime.native import Native
from tenfold.support.options import checked_seed, listed

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from tenfold.ir.dtypes import Array

    Feeds = Mapping[str, ArrayLike]


class Engine(Protocol):
    signature: Signature

    @property
    def device(self) -> Device | None: ...

    def run(self, inputs: Sequence[Array], seed: int = 0) -> list[Array]: ...


class Stream:
    """Made by `Model.stream`. Streams of one model share its code and weights, and nothing else."""

    def __init__(
        self, call: Callable[[Feeds, Callable[[Engine], list[Array]]], list[Array]]
    ) -> None:
        self._call, self._lock = call, threading.Lock()
        self._carrier: Carrier | None = None

    def run(
        self, output_names: Iterable[str] | None, feeds: Feeds, *, seed: int | None = None
    ) -> list[Array]:
        """The named outputs, or all that are not states. If the call fails, the state is unchanged.

        `feeds` needs no state. One that it has replaces the stream's own.
        """
        number, names = checked_seed(seed), listed(output_names)
        return self._call(feeds, lambda engine: self._step(engine, names, feeds, number))

    def _step(
        self, engine: Engine, output_names: list[str], feeds: Feeds, seed: int
    ) -> list[Array]:
        declared = engine.signature.declared
        chosen = declared.select(output_names) if output_names else None
        given: dict[str, Array] = {}
        if isinstance(feeds, Mapping) and not feeds.keys().isdisjoint(declared.state_inputs):  # pyright: ignore[reportUnnecessaryIsInstance]
            ports = tuple(declared.input(name) for name in declared.state_inputs if name in feeds)
            arrays = Signature(ports, ()).arrange(
                {port.name: feeds[port.name] for port in ports}, engine.device
            )
            given = {port.name: array for port, array in zip(ports, arrays, strict=True)}
            feeds = {name: value for name, value in feeds.items() if name not in given}
        inputs = declared.stateless.arrange(feeds, engine.device)
        with self._lock:
            carrier = self._carrier
            if carrier is None or given or carrier.engine is not engine:
                carrier = Carrier(engine, inputs, (carrier.state() if carrier else {}) | given)
            outputs = carrier.step(inputs, seed)
            self._carrier = carrier
            if not chosen:
                return outputs
            named = dict(zip((p.name for p in declared.stateless.outputs), outputs, strict=True))
            sources = {state.output: state.input for state in declared.states}
            names = [declared.outputs[number].name for number in chosen]
            device = engine.device if any_on_device(inputs) else None

            def state(name: str) -> Any:
                held = carrier.state()[sources[name]]
                return device.holding(held).copy() if device else np.array(held, order="C")

            return [named[name] if name in named else state(name) for name in names]

    def reset(self) -> None:
        """Forgets the state, so that the next call is like the first."""
        with self._lock:
            self._carrier = None


class Carrier:
    """A stream's state on one engine. backend/c/stream.c holds it in the same way, for C programs.

    Buffers stay where they are, and every other state is replaced once a call has succeeded.

    A call writes only beyond the buffers' lengths, so one that fails changes nothing.
    """

    def __init__(
        self,
        engine: Engine,
        inputs: Sequence[Array],
        given: Mapping[str, Array],
        capacity: int | None = None,
    ) -> None:
        """The states that are not `given` start as zeros, in the sizes that suit these inputs.

        Buffers grow as calls need, unless they have a `capacity`.
        """
        self._grows = capacity is None and bool(engine.signature.lengths)
        self.engine, self._signature = engine, engine.signature
        signature, declared = self._signature, self._signature.declared
        values = dict(zip((port.name for port in declared.stateless.inputs), inputs, strict=True))
        sizes: dict[int | str | None, int] = {}
        for port, array in zip(declared.stateless.inputs, inputs, strict=True):
            if array.ndim != len(port.shape):
                declared.stateless.bind(inputs)
            sizes.update(zip(port.shape, array.shape, strict=True))
        for state in signature.states:
            is_given = state.input in given
            values[state.input] = (
                given[state.input].copy() if is_given else self._zeros(state, sizes)
            )
        self._hold([values[port.name] for port in declared.inputs], capacity)

    def _zeros(self, state: State, sizes: Mapping[int | str | None, int]) -> Array:
        port = self._signature.declared.input(state.input)
        if None in state.first:
            notes = ["feed its first value, or fix its size with dims"]
            raise InputError(f"no input says how large the state {port} is", notes=notes)
        return np.zeros([n if isinstance(n, int) else sizes[n] for n in state.first], port.dtype)

    def _hold(self, inputs: Sequence[Array], capacity: int | None = None) -> None:
        """Takes the inputs as the model declares them, and moves states to new buffers.

        By default those have twice the room that this call needs.
        """
        signature = self._signature
        if capacity is None and signature.lengths:
            capacity = 2 * max(final_lengths(signature, inputs).values())
        self._bind(to_buffers(signature, inputs, capacity, self.engine.device))
        self._capacity = capacity or 0

    @classmethod
    def around(cls, engine: Engine, arrays: list[Array]) -> Carrier:
        """One that works on the buffers of others. `arrays` are the code's inputs."""
        self = cls.__new__(cls)
        self.engine, self._signature, self._grows = engine, engine.signature, False
        self._bind(arrays)
        return self

    def _bind(self, arrays: list[Array]) -> None:
        signature = self._signature
        pairs = [signature.numbers(s.input, s.output) for s in signature.states if s.length]
        buffers = {pair: arrays[pair[0]] for pair in pairs}
        session = self.engine.new_session(buffers) if isinstance(self.engine, Native) else None
        self.arrays, self._buffers, self._session = arrays, buffers, session
        # A step handles only the ports that are not buffers, however many those are.
        self._passed = sorted(set(range(len(arrays))) - {number for number, _ in buffers})
        self._returned = sorted(
            set(range(len(signature.outputs))) - {number for _, number in buffers}
        )
        names = [(s.input, s.output) for s in signature.states if s.length is None]
        names += [(name, name) for name in signature.lengths]
        carried = (signature.numbers(*pair) for pair in names)
        self._carried = [(old, self._returned.index(new)) for old, new in carried]
        self._shown = [*map(self._returned.index, signature.streamed[1])]

    def step(self, inputs: Sequence[Array], seed: int = 0) -> list[Array]:
        """Takes and returns the tensors that are not states."""
        arrays = self.arrays.copy()
        for number, array in zip(self._signature.streamed[0], inputs, strict=True):
            arrays[number] = array
        if self._grows and self._final_length(arrays) > self._capacity:
            self._hold(from_buffers(self._signature, arrays, are_outputs=False))
            arrays = self.arrays.copy()
        try:
            outputs = self._run(arrays, seed, any_on_device(inputs))
        except InputError:
            # A wrong shape is worded in the model's terms, without the buffers.
            self._signature.declared.bind(from_buffers(self._signature, arrays, are_outputs=False))
            raise
        for number, position in self._carried:
            arrays[number] = outputs[position]
        self.arrays = arrays
        return [outputs[position] for position in self._shown]

    def _final_length(self, arrays: Sequence[Array]) -> int:
        """The most that a buffer will hold after this call. A wrong rank is left for the run to refuse."""
        signature = self._signature
        shapes = ((name, arrays[i].shape, axis) for name, (i, axis) in signature.sources.items())
        sizes = {name: shape[axis] if axis < len(shape) else 0 for name, shape, axis in shapes}
        return max(
            dims_of(port)[1].evaluate(sizes)
            for port in signature.outputs[-len(signature.lengths) :]
        )

    def _run(self, arrays: Sequence[Array], seed: int, all_stay: bool) -> list[Array]:
        """States stay on the engine's device, and with `all_stay` so do the other outputs."""
        if self._session is not None:
            self._session.options.seed = seed
            resident = [position for _, position in self._carried] + self._shown * all_stay
            return self._session.run([arrays[number] for number in self._passed], resident)
        outputs = self.engine.run(arrays, seed)
        for (_, number), buffer in self._buffers.items():
            buffer[...] = outputs[number]
        return [outputs[number] for number in self._returned]

    def state(self) -> dict[str, Array]:
        """The states as the model declares them, by the names of their inputs."""
        arrays = from_buffers(self._signature, self.arrays, are_outputs=False)
        named = dict(zip((port.name for port in self._signature.inputs), arrays, strict=False))
        return {state.input: named[state.input] for state in self._signature.states}

    def rewind(self, length: int) -> None:
        assert self._signature.can_rewind and length <= self.arrays[-1].shape[1]
        self.arrays[-1] = length_of(length)
