"""A model's inputs and outputs, and the checks on a call that every engine shares.

Shapes are held as text, so that a compiled model runs without importing the algebra of dims.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from tenfold.errors import InputError, ModelError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from tenfold.ir.dtypes import Array, DType
    from tenfold.shapes.dims import Dim, Shape
    from tenfold.shapes.facts import Condition

OWN_SHAPE = "if the two need not be equal, give the input other dims with --shape"


class Adopter(Protocol):
    def adopt(self, name: str, value: Any) -> Any:
        """The input as a device's array, which has a shape and a type like NumPy's, or else None."""


@dataclass(frozen=True)
class Port:
    """An input or an output of a model."""

    name: str
    shape: tuple[int | str, ...]
    """A size that is not fixed is spelled as in the IR: "batch", or "2 * height"."""
    dtype: DType

    def __str__(self) -> str:
        return f"'{self.name}': {self.dtype}{shape_text(self)}"


def shape_text(port: Port) -> str:
    return f"[{', '.join(map(str, port.shape))}]"


def dims_of(port: Port) -> Shape:
    return tuple(parse_dim(str(size)) for size in port.shape)


@lru_cache(maxsize=1024)
def parse_dim(text: str) -> Dim:
    from tenfold.ir.syntax import Reader, read_all

    return read_all(text, Reader.dim)


@dataclass(frozen=True)
class State:
    """An input that a stream takes from the last call's output. See `Carried` in the nn dialect."""

    input: str
    output: str
    axis: int | None = None
    length: str | None = None
    first: tuple[int | str | None, ...] = ()
    """Its shape in the first call. Text is a size of another input, and None is not known."""


@dataclass(frozen=True)
class Signature:
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    states: tuple[State, ...] = ()
    metadata: Mapping[str, str] = field(default_factory=dict[str, str], compare=False)
    hints: Sequence[str] = field(default=(), compare=False)
    """The sizes that it was compiled to be fastest at, as NAME=N."""
    guards: Sequence[str] = field(default=(), compare=False)
    """What it needs of the inputs' sizes. Both are for tools that make inputs up."""

    def input(self, name: str) -> Port:
        return _named(self.inputs, name, "input")

    def output(self, name: str) -> Port:
        return _named(self.outputs, name, "output")

    @cached_property
    def state_inputs(self) -> tuple[str, ...]:
        return tuple(state.input for state in self.states)

    @cached_property
    def lengths(self) -> tuple[str, ...]:
        """The names of the ports that say how full the states' buffers are. They come last among
        the inputs, and among the outputs."""
        names = {state.length for state in self.states}
        return tuple(port.name for port in self.inputs if port.name in names)

    @property
    def can_rewind(self) -> bool:
        """Whether all states are appended to in step, so that their start is an earlier state."""
        return len(self.lengths) == 1 and all(state.length is not None for state in self.states)

    def numbers(self, input_: str, output: str) -> tuple[int, int]:
        return self._numbers[0][input_], self._numbers[1][output]

    @cached_property
    def _numbers(self) -> list[dict[str, int]]:
        sides = self.inputs, self.outputs
        return [{port.name: n for n, port in reversed([*enumerate(side)])} for side in sides]

    @cached_property
    def streamed(self) -> tuple[list[int], list[int]]:
        """The numbers of the inputs that a stream's user feeds, and of the outputs that it shows."""
        plain = self.declared.stateless
        return [*map(self.inputs.index, plain.inputs)], [*map(self.outputs.index, plain.outputs)]

    @cached_property
    def declared(self) -> Signature:
        """The signature as the model declared it, before any state became a buffer and a length."""

        def side(ports: Sequence[Port], states: Mapping[str, State]) -> tuple[Port, ...]:
            found: list[Port] = []
            for port in ports[: len(ports) - len(self.lengths)]:
                shape, state = list(port.shape), states.get(port.name)
                if state and state.axis is not None and state.length is not None:
                    shape[state.axis] = _named(ports, state.length, "length").shape[1]
                found.append(replace(port, shape=tuple(shape)))
            return tuple(found)

        return Signature(
            side(self.inputs, {state.input: state for state in self.states}),
            side(self.outputs, {state.output: state for state in self.states}),
            tuple(replace(state, axis=None, length=None) for state in self.states),
        )

    @cached_property
    def stateless(self) -> Signature:
        """The ports that are not states."""
        outputs = {state.output for state in self.states}
        return Signature(
            tuple(port for port in self.inputs if port.name not in self.state_inputs),
            tuple(port for port in self.outputs if port.name not in outputs),
        )

    def check_states(self) -> None:
        for state in self.states:
            old, new = self.input(state.input), self.output(state.output)
            if sum(s.input == old.name or s.output == new.name for s in self.states) > 1:
                raise ModelError(f"'{old.name}' or '{new.name}' is part of two states")
            fixed = [
                {n for n in pair if isinstance(n, int)}
                for pair in zip(old.shape, new.shape, strict=False)
            ]
            if (old.dtype, len(old.shape)) != (new.dtype, len(new.shape)) or any(
                len(sizes) > 1 for sizes in fixed
            ):
                raise ModelError(f"the output {new} cannot be fed back as the input {old}")
            if state.axis is not None or state.length is not None:
                last = [
                    p for side in (self.inputs, self.outputs) for p in side[-len(self.lengths) :]
                ]
                lengths = [p.shape[:-1] for p in last if p.name == state.length]
                if lengths != [(0,), (0,)] or state.axis not in range(len(old.shape)):
                    raise ModelError(f"the state '{old.name}' lacks a valid axis or length")

    @cached_property
    def sources(self) -> Mapping[str, tuple[int, int]]:
        """The input and the axis that give each symbol its value."""
        found: dict[str, tuple[int, int]] = {}
        for number, port in enumerate(self.inputs):
            for axis, size in enumerate(dims_of(port)):
                if size.name is not None:
                    found.setdefault(size.name, (number, axis))
        for port in self.inputs:
            if lost := {name for size in dims_of(port) for name in size.names} - found.keys():
                message = f"input {port} uses {min(lost)}, which is no input's size on its own"
                raise ModelError(message)
        return found

    def arrange(self, feeds: Mapping[str, ArrayLike], device: Adopter | None = None) -> list[Array]:
        """The feeds in the order of the inputs. Those that lie on the `device` stay there."""
        if not isinstance(feeds, (dict, Mapping)):  # pyright: ignore[reportUnnecessaryIsInstance]
            raise InputError("the inputs must be a dict from names to arrays")
        if feeds.keys() != (names := self._input_names):
            faults = [f"there is no input '{name}'" for name in feeds if name not in names]
            faults += [f"input '{p.name}' is missing" for p in self.inputs if p.name not in feeds]
            notes = [f"the inputs are {_listed(self.inputs)}"]
            if feeds.keys() > names:
                notes.append("a folder of C takes an input that has a default only with --shape")
            raise InputError("; ".join(faults), notes=notes)
        return [_as_array(port, feeds[port.name], device) for port in self.inputs]

    @cached_property
    def _input_names(self) -> set[str]:
        return {port.name for port in self.inputs}

    def select(self, names: Iterable[str]) -> list[int]:
        """The positions of the named outputs."""
        positions = {port.name: number for number, port in enumerate(self.outputs)}
        try:
            return [positions[name] for name in ([names] if isinstance(names, str) else names)]
        except KeyError as error:
            notes = [f"the outputs are {_listed(self.outputs)}"]
            raise InputError(f"there is no output {error}", notes=notes) from None

    def bind(self, arrays: Sequence[Array]) -> dict[str, int]:
        """Checks the inputs' types and shapes, and returns the values of their symbols."""
        from tenfold.shapes.dims import LIMIT

        if len(arrays) != len(self.inputs):
            raise InputError(f"the model takes {len(self.inputs)} inputs, not {len(arrays)}")
        for port, array in zip(self.inputs, arrays, strict=True):
            if array.dtype != port.dtype:
                raise InputError(f"input '{port.name}' must be {port.dtype}, not {array.dtype}")
            if array.ndim != len(port.shape) or max(array.shape, default=0) > LIMIT:
                raise InputError(_wrong_shape(port, array))
        sizes = {name: arrays[i].shape[axis] for name, (i, axis) in self.sources.items()}
        for port, array in zip(self.inputs, arrays, strict=True):
            for size, actual in zip(dims_of(port), array.shape, strict=True):
                if size.evaluate(sizes) != actual:
                    notes = [self.describe(size.names, sizes)] if size.names else []
                    notes += [OWN_SHAPE] * bool(size.name)
                    raise InputError(_wrong_shape(port, array), notes=notes)
        return sizes

    def origin(self, symbol: str) -> str:
        """The words that lead up to a symbol's value."""
        if symbol not in self.sources:
            return "the data gives"
        return f"'{self.inputs[self.sources[symbol][0]].name}' has"

    def describe(self, symbols: Iterable[str], sizes: Mapping[str, int]) -> str:
        """Says what values symbols have, and where they come from."""
        known = sorted(name for name in symbols if name in sizes)
        return " and ".join(f"{self.origin(name)} {name} = {sizes[name]}" for name in known)

    def guard_error(
        self,
        condition: Condition,
        reason: str,
        sizes: Mapping[str, int],
        place: str = "",
        choice: int = 0,
    ) -> InputError:
        """The error for a guard that does not hold."""
        values = self.describe(condition.names, sizes)
        note = f"the model needs {condition}" + (f", and {values}" if values else "")
        error = InputError(reason or "the inputs' shapes do not suit the model", place, [note])
        error.choice = choice
        return error


def _as_array(port: Port, value: ArrayLike, device: Adopter | None) -> Array:
    """A feed as an array. Numbers and lists take the port's type if they fit its kind; an array
    keeps its own."""
    if type(value) is np.ndarray:
        return value  # pyright: ignore[reportUnknownVariableType]
    if device and (adopted := device.adopt(port.name, value)):
        return adopted
    try:
        array = np.asarray(value)
        if hasattr(value, "dtype"):
            return array
        kinds = {"b": "b", "i": "biu", "u": "biu"}.get(port.dtype.kind, "biuf")
        return np.array(value, port.dtype) if array.dtype.kind in kinds or not array.size else array
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"input '{port.name}' is not an array of {port.dtype}: {error}") from None


def _named(ports: Sequence[Port], name: str, kind: str) -> Port:
    for port in ports:
        if port.name == name:
            return port
    raise ModelError(f"there is no {kind} '{name}'", notes=[f"the {kind}s are {_listed(ports)}"])


def _listed(ports: Sequence[Port]) -> str:
    return ", ".join(map(str, ports)) or "none"


def _wrong_shape(port: Port, array: Array) -> str:
    return f"input '{port.name}' must have the shape {shape_text(port)}, not {list(array.shape)}"
