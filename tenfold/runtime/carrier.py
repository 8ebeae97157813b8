"""The state of a stream on one engine, and the step from one call to the next."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np

from tenfold.errors import InputError
from tenfold.runtime.buffers import final_lengths, from_buffers, length_of, to_buffers
from tenfold.runtime.native import Native
from tenfold.runtime.signature import Signature, State

if TYPE_CHECKING:
    from tenfold.ir.dtypes import Array


class Engine(Protocol):
    signature: Signature

    def run(self, inputs: Sequence[Array], seed: int = 0) -> list[Array]: ...


class Carrier:
    """Buffers stay where they are, and every other state is replaced once a call has succeeded.

    A call writes only beyond the buffers' lengths, so one that fails changes nothing.
    """

    def __init__(
        self,
        engine: Engine,
        inputs: Sequence[Array],
        given: Mapping[str, Array],
        capacity: int | None = None,
    ) -> None:
        """The states that are not `given` start as zeros, in the sizes that suit these inputs."""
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
                np.array(given[state.input]) if is_given else self._zeros(state, sizes)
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
        ins, outs = ([p.name for p in ports] for ports in (signature.inputs, signature.outputs))
        if capacity is None and signature.lengths:
            capacity = 2 * max(final_lengths(signature, inputs).values())
        arrays = to_buffers(signature, inputs, capacity)
        buffers = {
            (ins.index(state.input), outs.index(state.output)): arrays[ins.index(state.input)]
            for state in signature.states
            if state.length is not None
        }
        session = self.engine.new_session(buffers) if isinstance(self.engine, Native) else None
        self._arrays, self._buffers, self._session = arrays, buffers, session
        self._capacity = capacity or 0
        # A step handles only the ports that are not buffers, however many those are.
        self._passed = sorted(set(range(len(ins))) - {number for number, _ in buffers})
        self._returned = sorted(set(range(len(outs))) - {number for _, number in buffers})
        returned = [outs[number] for number in self._returned]
        pairs = [(s.input, s.output) for s in signature.states if s.length is None]
        pairs += [(name, name) for name in signature.lengths]
        self._carried = [(ins.index(old), returned.index(new)) for old, new in pairs]
        self._fed = [ins.index(port.name) for port in signature.declared.stateless.inputs]
        self._shown = [returned.index(port.name) for port in signature.declared.stateless.outputs]

    def step(self, inputs: Sequence[Array], seed: int = 0) -> list[Array]:
        """Takes and returns the tensors that are not states."""
        arrays = self._arrays.copy()
        for number, array in zip(self._fed, inputs, strict=True):
            arrays[number] = array
        try:
            outputs = self._run(arrays, seed)
        except InputError:
            declared = from_buffers(self._signature, arrays, are_outputs=False)
            needed = max(final_lengths(self._signature, declared).values(), default=0)
            if needed <= self._capacity:
                raise
            self._hold(declared)
            return self.step(inputs, seed)
        for number, position in self._carried:
            arrays[number] = outputs[position]
        self._arrays = arrays
        return [outputs[position] for position in self._shown]

    def _run(self, arrays: Sequence[Array], seed: int) -> list[Array]:
        if self._session is not None:
            self._session.options.seed = seed
            return self._session.run([arrays[number] for number in self._passed])
        outputs = self.engine.run(arrays, seed)
        for (_, number), buffer in self._buffers.items():
            buffer[...] = outputs[number]
        return [outputs[number] for number in self._returned]

    def state(self) -> dict[str, Array]:
        """Views of the states as the model declares them, by the names of their inputs."""
        arrays = from_buffers(self._signature, self._arrays, are_outputs=False)
        named = dict(zip((port.name for port in self._signature.inputs), arrays, strict=False))
        return {state.input: named[state.input] for state in self._signature.states}

    @property
    def can_truncate(self) -> bool:
        """Whether all states are appended to in step, so that their start is an earlier state."""
        states = self._signature.states
        return len(self._signature.lengths) == 1 and all(s.length is not None for s in states)

    def truncate(self, length: int) -> None:
        assert self.can_truncate and length <= self._arrays[-1].shape[1]
        self._arrays[-1] = length_of(length)
