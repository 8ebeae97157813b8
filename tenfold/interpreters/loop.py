"""Runs the loop dialect, checking every access. It is the specification that the C is tested against.

Each op becomes a closure once. Undefined memory reads as NaN, and tasks run last to first, so that
a dependence on either shows.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, Region

from tenfold.dialects import loop
from tenfold.dialects.loop import IntegerOp
from tenfold.dialects.loop.verifier import call_place, entry_of, kernels_of, parameters_of
from tenfold.dialects.nn.constants import weight_store
from tenfold.errors import InputError, ModelError
from tenfold.ir import dtypes
from tenfold.ir.declarative import describe
from tenfold.ir.dtypes import Array, DType
from tenfold.ir.primitives import PRIMITIVES
from tenfold.runtime.signature import Signature
from tenfold.shapes import dims

Frame = dict[Any, Any]
"""A function's symbols, by name, and its values, by identity. A value is an array of its lanes."""
Step = Callable[[Frame], None]


def run(module: ModuleOp, inputs: Sequence[Array], threads: int = 1, seed: int = 0) -> list[Array]:
    with np.errstate(all="ignore"):
        return _Machine(module, threads, seed).run(inputs)


class _Memory:
    def __init__(self, data: Array, writable: bool = True) -> None:
        self.bytes = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
        self.writable = writable
        self._typed: dict[DType, Array] = {}

    @staticmethod
    def undefined(size: int) -> _Memory:
        try:
            return _Memory(np.full(size, 0xFF, np.uint8))
        except (MemoryError, ValueError):
            raise InputError(f"cannot get {size} bytes of memory for these inputs") from None

    def grow(self, size: int) -> None:
        if size > self.bytes.size:
            old, self.bytes, self._typed = self.bytes, _Memory.undefined(size).bytes, {}
            self.bytes[: old.size] = old

    def __getitem__(self, dtype: DType) -> Array:
        if (typed := self._typed.get(dtype)) is None:
            whole = self.bytes.size - self.bytes.size % dtype.itemsize
            typed = self._typed[dtype] = self.bytes[:whole].view(dtype)
        return typed


@dataclass
class _Pointer:
    memory: _Memory
    start: int = 0
    """In scalars of the buffer's type."""


class _Machine:
    def __init__(self, module: ModuleOp, threads: int, seed: int) -> None:
        self._entry, self._kernels = entry_of(module), kernels_of(module)
        self._threads, self._seed = threads, seed
        self._bodies: dict[str, Step] = {}
        self._outputs: dict[int, Array] = {}
        self._workspace = _Memory.undefined(0)
        self._fault: str | None = None

    @cached_property
    def _signature(self) -> Signature:
        return Signature.of(self._entry)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        frame: Frame = {**self._signature.bind(inputs), loop.THREADS.name: self._threads}
        for arg, array in zip(parameters_of(self._entry), inputs, strict=True):
            frame[id(arg)] = _Pointer(_Memory(array, writable=False))
        self._region(self._entry.body, in_entry=True)(frame)
        if len(self._outputs) < len(self._entry.outputs):
            raise _invalid(self._entry, "ended without reaching each loop.output")
        return [self._outputs[number] for number in sorted(self._outputs)]

    def _region(self, region: Region, in_entry: bool) -> Step:
        steps = [self._step(op, in_entry) for op in region.block.ops]

        def execute(frame: Frame) -> None:
            for step in steps:
                step(frame)

        return execute

    def _step(self, op: Operation, in_entry: bool) -> Step:
        if op.results:
            key, compute = id(op.results[0]), self._value(op)
            return lambda frame: frame.__setitem__(key, compute(frame))
        match op:
            case loop.Store():
                return _store(op)
            case loop.For():
                return self._for(op, in_entry)
            case loop.Parallel():
                return self._parallel(op)
            case loop.If(conditions=conditions):
                then, otherwise = (self._region(region, in_entry) for region in op.regions)
                return lambda f: (then if all(c.holds(f) for c in conditions) else otherwise)(f)
            case loop.Let(value=size):
                return _definition(
                    op, op.symbol, size.evaluate, _too_large if in_entry else _invalid
                )
            case loop.Bind():
                value, fail = id(op.value), _out_of_range if in_entry else _invalid
                return _definition(op, op.symbol, lambda frame: int(frame[value][0]), fail)
            case loop.Guard():
                return lambda frame: self._guard(op, frame)
            case loop.Check() | loop.Call():
                step = self._check(op) if isinstance(op, loop.Check) else self._call(op)
                return self._reporting(op, step) if in_entry else step
            case loop.Prefetch():
                return lambda frame: None
            case _:
                raise _invalid(op, "cannot be interpreted")

    # Control

    def _for(self, op: loop.For, in_entry: bool) -> Step:
        body, name = self._region(op.body, in_entry), op.counter.name
        start, stop, step = op.start, op.stop, op.step

        def execute(frame: Frame) -> None:
            for frame[name] in range(start.evaluate(frame), stop.evaluate(frame), step):  # noqa: B020
                body(frame)

        return execute

    def _parallel(self, op: loop.Parallel) -> Step:
        body = self._region(op.body, in_entry=False)

        def execute(frame: Frame) -> None:
            for task in reversed(range(op.count.evaluate(frame))):
                frame.update({op.counter.name: task, op.worker.name: task % self._threads})
                body(frame)

        return execute

    def _call(self, op: loop.Call) -> Step:
        kernel = self._kernels[op.callee]
        if op.callee not in self._bodies:
            self._bodies[op.callee] = self._region(kernel.body, in_entry=False)
        body = self._bodies[op.callee]
        buffers = [(id(a), id(b)) for a, b in zip(parameters_of(kernel), op.buffers, strict=True)]
        sizes = [(symbol.name, size) for symbol, size in zip(kernel.sizes, op.sizes, strict=True)]

        def execute(frame: Frame) -> None:
            inner: Frame = {name: size.evaluate(frame) for name, size in sizes}
            if any(value < 0 for value in inner.values()):
                raise _invalid(op, f"a size is negative: {inner}")
            body(inner | {parameter: frame[argument] for parameter, argument in buffers})

        return execute

    def _guard(self, op: loop.Guard, frame: Frame) -> None:
        if not op.condition.holds(frame):
            raise self._signature.guard_error(op.condition, op.reason, frame, describe(op.location))

    def _check(self, op: loop.Check) -> Step:
        def execute(frame: Frame) -> None:
            if not frame[id(op.condition)].all():
                self._fault = op.reason

        return execute

    def _reporting(self, op: loop.Check | loop.Call, step: Step) -> Step:
        place = call_place(op) if isinstance(op, loop.Call) else describe(op.location)

        def execute(frame: Frame) -> None:
            step(frame)
            if self._fault is not None:
                raise InputError(self._fault, place)

        return execute

    # Values

    def _value(self, op: Operation) -> Callable[[Frame], Any]:
        assert isinstance(op, loop.Op)
        keys, dtype, lanes = (
            [id(value) for value in op.operands],
            op.element.dtype,
            op.element.lanes,
        )
        match op:
            case loop.Load():
                return _load(op)
            case loop.Arithmetic():
                function = _arithmetic(op)
                return lambda frame: function(*[frame[key] for key in keys])
            case IntegerOp():
                return lambda frame: op.evaluate(*[frame[key] for key in keys])
            case loop.Constant():
                constant = np.broadcast_to(op.value.array, lanes).copy()
                return lambda frame: constant
            case loop.Size(value=size):
                return lambda frame: np.array([size.evaluate(frame)], dtype)
            case loop.Splat():
                return lambda frame: frame[keys[0]].repeat(lanes)
            case loop.Shuffle():
                picks = np.array(op.picks)
                return lambda frame: np.concatenate([frame[key] for key in keys])[picks]
            case loop.Fold(kind=kind):
                return lambda frame: _fold(kind, frame[keys[0]])
            case loop.View():
                return lambda frame: _view(op, frame[keys[0]], op.offset.evaluate(frame))
            case loop.Local() | loop.Alloc():
                size = dims.dim(op.size) * lanes * dtype.itemsize
                return lambda frame: _Pointer(_Memory.undefined(size.evaluate(frame)))
            case loop.Workspace():
                return lambda frame: self._grown(op.size.evaluate(frame) * dtype.itemsize)
            case loop.Output():
                return lambda frame: self._output(op.number, frame)
            case loop.Seed():
                return lambda _: _Pointer(_Memory(np.array(self._seed, dtypes.U64), False))
            case loop.Weight():
                return lambda _: _Pointer(_Memory(op.recipe.evaluate(weight_store(op)), False))
            case _:
                raise _invalid(op, "cannot be interpreted")

    def _grown(self, size: int) -> _Pointer:
        self._workspace.grow(size)
        return _Pointer(self._workspace)

    def _output(self, number: int, frame: Frame) -> _Pointer:
        port = self._entry.outputs[number].type
        shape = [size.evaluate(frame) for size in port.shape]
        if number not in self._outputs:
            memory = _Memory.undefined(port.size.evaluate(frame) * port.dtype.itemsize)
            try:
                self._outputs[number] = memory[port.dtype].reshape(shape)
            except ValueError as error:
                raise InputError(f"these inputs need too much memory: {error}") from None
        return _Pointer(_Memory(self._outputs[number]))


def _invalid(op: Operation, message: str) -> ModelError:
    function = op
    while not isinstance(function, loop.Function) and (parent := function.parent_op()):
        function = parent
    inside = f" in '{function.symbol}'" if isinstance(function, loop.Kernel) else ""
    return ModelError(f"{op.name}{inside}: {message}", describe(op.location))


def _out_of_range(op: Operation, message: str) -> InputError:
    return InputError(f"a size that depends on data is {message}")


def _too_large(op: Operation, message: str) -> InputError:
    return InputError("these inputs lead to a size that is too large to address")


def _definition(
    op: Operation,
    symbol: dims.Dim,
    compute: Callable[[Frame], int],
    error: Callable[[Operation, str], Exception],
) -> Step:
    name = symbol.name

    def execute(frame: Frame) -> None:
        value = frame[name] = compute(frame)
        if not 0 <= value <= dims.LIMIT:
            raise error(op, f"out of range: {value}")

    return execute


def _arithmetic(op: loop.Arithmetic) -> Callable[..., Array]:
    dtype = op.element.dtype

    def cast(value: Array) -> Array:
        return dtypes.convert(value, dtype)

    def bitcast(value: Array) -> Array:
        return value.view(dtype)

    special = {"select": np.where, "cast": cast, "bitcast": bitcast}
    kind = op.name.removeprefix("loop.")
    return special.get(kind) or PRIMITIVES[kind].evaluate


def _fold(kind: str, lanes: Array) -> Array:
    while (half := lanes.size // 2) > 0:
        lanes = PRIMITIVES[kind].evaluate(lanes[:half], lanes[half:])
    return lanes


def _view(op: loop.View, pointer: _Pointer, offset: int) -> _Pointer:
    old = op.buffer.type
    position = (pointer.start + offset * old.lanes) * old.dtype.itemsize
    start, rest = divmod(position, op.element.dtype.itemsize)
    if rest:
        raise _invalid(op, f"byte {position} is misaligned for {op.element}")
    return _Pointer(pointer.memory, start)


def _access(op: loop.Load | loop.Store, lanes: int) -> Callable[[Frame], tuple[Array, Any, int]]:
    """Gives the memory, the subscript of the active lanes in it, and their number."""
    key, dtype, width = id(op.buffer), op.buffer.type.dtype, op.buffer.type.lanes
    index, stride, count = op.index, op.stride, op.count

    def locate(frame: Frame) -> tuple[Array, Any, int]:
        pointer: _Pointer = frame[key]
        data, step = pointer.memory[dtype], stride.evaluate(frame)
        active = lanes if count is None else min(count.evaluate(frame), lanes)
        if active <= 0:
            return data, slice(0), 0
        first = pointer.start + index.evaluate(frame) * width
        last = first + (active - 1) * step
        if not (0 <= first < data.size and 0 <= last < data.size):
            raise _invalid(op, f"elements {first} to {last} are outside a buffer of {data.size}")
        subscript = slice(first, last + 1, step) if step > 0 else first + np.arange(active) * step
        return data, subscript, active

    return locate


def _load(op: loop.Load) -> Callable[[Frame], Array]:
    lanes = op.element.lanes
    locate = _access(op, lanes)

    def compute(frame: Frame) -> Array:
        data, subscript, active = locate(frame)
        if active == lanes:
            return data[subscript].copy()
        value = np.zeros(lanes, data.dtype)
        value[:active] = data[subscript]
        return value

    return compute


def _store(op: loop.Store) -> Step:
    locate, value, buffer = _access(op, op.value.type.lanes), id(op.value), id(op.buffer)

    def execute(frame: Frame) -> None:
        data, subscript, active = locate(frame)
        if not frame[buffer].memory.writable:
            raise _invalid(op, "inputs and weights cannot be written")
        data[subscript] = frame[value][:active]

    return execute
