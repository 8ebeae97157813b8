"""The loop interpreter's memory, and its loads and stores, which check every access."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.ir import Operation

from tenfold.dialects import loop
from tenfold.dialects.loop.op import function_of
from tenfold.errors import InputError, ModelError
from tenfold.ir.declarative import describe
from tenfold.ir.dtypes import Array, DType

Frame = dict[Any, Any]
"""A function's symbols, by name, and its values, by identity. A value is an array of its lanes."""
Step = Callable[[Frame], None]


class Memory:
    def __init__(self, data: Array, writable: bool = True) -> None:
        self.bytes = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
        self.writable = writable
        self._typed: dict[DType, Array] = {}

    @staticmethod
    def undefined(size: int) -> Memory:
        try:
            return Memory(np.full(size, 0xFF, np.uint8))
        except (MemoryError, ValueError):
            raise InputError(f"cannot get {size} bytes of memory for these inputs") from None

    def grow(self, size: int) -> None:
        if size > self.bytes.size:
            old, self.bytes, self._typed = self.bytes, Memory.undefined(size).bytes, {}
            self.bytes[: old.size] = old

    def __getitem__(self, dtype: DType) -> Array:
        if (typed := self._typed.get(dtype)) is None:
            whole = self.bytes.size - self.bytes.size % dtype.itemsize
            typed = self._typed[dtype] = self.bytes[:whole].view(dtype)
        return typed


@dataclass
class Pointer:
    memory: Memory
    start: int = 0
    """The offset in the memory, in scalars of the buffer's type."""

    def expect_writable(self, op: Operation) -> None:
        if not self.memory.writable:
            raise invalid(op, "inputs and weights cannot be written")


def invalid(op: Operation, message: str) -> ModelError:
    """The error for an op that breaks a rule of the dialect as it runs."""
    function = function_of(op)
    inside = f" in '{function.symbol}'" if isinstance(function, loop.Kernel) else ""
    return ModelError(f"{op.name}{inside}: {message}", describe(op.location))


def view(op: loop.View, pointer: Pointer, offset: int) -> Pointer:
    old = op.buffer.type
    position = (pointer.start + offset * old.lanes) * old.dtype.itemsize
    start, rest = divmod(position, op.element.dtype.itemsize)
    if rest:
        raise invalid(op, f"byte {position} is misaligned for {op.element}")
    return Pointer(pointer.memory, start)


def _access(op: loop.Load | loop.Store, lanes: int) -> Callable[[Frame], tuple[Array, Any, int]]:
    """Gives the memory, the subscript of the active lanes in it, and their number."""
    key, dtype, width = id(op.buffer), op.buffer.type.dtype, op.buffer.type.lanes
    index, stride, count = op.index, op.stride, op.count

    def locate(frame: Frame) -> tuple[Array, Any, int]:
        pointer: Pointer = frame[key]
        data, step = pointer.memory[dtype], stride.evaluate(frame)
        active = lanes if count is None else min(count.evaluate(frame), lanes)
        if active <= 0:
            return data, slice(0), 0
        first = pointer.start + index.evaluate(frame) * width
        last = first + (active - 1) * step
        if not (0 <= first < data.size and 0 <= last < data.size):
            raise invalid(op, f"elements {first} to {last} are outside a buffer of {data.size}")
        subscript = slice(first, last + 1, step) if step > 0 else first + np.arange(active) * step
        return data, subscript, active

    return locate


def load(op: loop.Load) -> Callable[[Frame], Array]:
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


def store(op: loop.Store) -> Step:
    locate, value, buffer = _access(op, op.value.type.lanes), id(op.value), id(op.buffer)

    def execute(frame: Frame) -> None:
        data, subscript, active = locate(frame)
        frame[buffer].expect_writable(op)
        data[subscript] = frame[value][:active]

    return execute
