"""Short ways to build the ops that converters are mostly made of."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Literal

import numpy as np

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.ir import dtypes
from tenfold.ir.dtypes import I64, DType
from tenfold.shapes import dims
from tenfold.shapes.dims import DimLike

ValueOrNumber = Value | float
"""A number takes the element type of the other operand."""


def _binary(kind: type[nn.Binary]) -> Callable[[Shorthands, ValueOrNumber, ValueOrNumber], Value]:
    return lambda b, x, y: b(kind(*b.lift(x, y)))


class Shorthands(nn.Builder):
    def lift(self, x: ValueOrNumber, y: ValueOrNumber) -> tuple[Value, Value]:
        if isinstance(x, int | float):
            assert not isinstance(y, int | float)
            return self.like(x, y), y
        return x, self.like(y, x) if isinstance(y, int | float) else y

    add = _binary(nn.Add)
    sub = _binary(nn.Sub)
    mul = _binary(nn.Mul)
    div = _binary(nn.Div)
    rem = _binary(nn.Rem)
    pow = _binary(nn.Pow)
    max = _binary(nn.Max)
    min = _binary(nn.Min)
    equal = _binary(nn.Equal)
    less = _binary(nn.Less)
    less_equal = _binary(nn.LessEqual)
    both = _binary(nn.And)
    either = _binary(nn.Or)

    def where(self, condition: Value, x: ValueOrNumber, y: ValueOrNumber) -> Value:
        return self(nn.Where(condition, *self.lift(x, y)))

    def widen(self, x: Value) -> Value:
        return self.cast(x, dtypes.computed_in(x.type.dtype))

    def scalar(self, size: DimLike, dtype: DType = I64) -> Value:
        """A size as a tensor of rank 0."""
        return self.cast(self.vector([size], ()), dtype)

    def vector(self, sizes: Iterable[DimLike], shape: tuple[int, ...] | None = None) -> Value:
        values = tuple(map(self.facts.simplify, sizes))
        shape = (len(values),) if shape is None else shape
        if all(value.constant is not None for value in values):
            return self.constant(np.array([int(value) for value in values], I64).reshape(shape))
        return self(nn.GenerateShape((), values, shape))

    def iota(self, size: DimLike, trailing: int = 0, dtype: DType = I64) -> Value:
        """0, 1, ... along an axis that has `trailing` unit axes after it."""
        return self.cast(
            self.reshape(self(nn.Iota(dims.dim(size))), [size, *[1] * trailing]), dtype
        )

    def expand(self, x: Value, shape: Iterable[DimLike]) -> Value:
        shape = dims.shape_of(shape)
        return x if shape == x.type.shape else self(nn.Expand(x, shape))

    def full(self, shape: Iterable[DimLike], value: float, dtype: DType) -> Value:
        return self.expand(self.constant(value, dtype), shape)

    def concat(self, values: Iterable[Value], axis: int) -> Value:
        values = tuple(values)
        return values[0] if len(values) == 1 else self(nn.Concat(values, axis))

    def stack(self, values: Iterable[Value], axis: int) -> Value:
        return self.concat([self.unsqueeze(value, axis) for value in values], axis)

    def unsqueeze(self, x: Value, axis: int) -> Value:
        return self.reshape(x, (*x.type.shape[:axis], 1, *x.type.shape[axis:]))

    def pick(self, x: Value, axis: int, position: DimLike) -> Value:
        """One slice, without its axis."""
        shape = x.type.shape
        return self.reshape(self.slice(x, axis, position, 1), shape[:axis] + shape[axis + 1 :])

    def take(self, x: Value, indices: Value, axis: int = 0) -> Value:
        return self(nn.Gather(x, indices, axis))

    def flatten(self, x: Value) -> Value:
        return self.reshape(x, [x.type.size])

    def flip(self, x: Value, axis: int) -> Value:
        return self.slice(x, axis, x.type.shape[axis] - 1, x.type.shape[axis], -1)

    def move_axis(self, x: Value, source: int, target: int) -> Value:
        perm = [axis for axis in range(x.type.rank) if axis != source]
        return self.transpose(x, [*perm[:target], source, *perm[target:]])

    def reduce(
        self,
        kind: Literal["sum", "mean", "prod", "max", "min"],
        x: Value,
        axes: Iterable[int],
        keep: bool = True,
    ) -> Value:
        axes = tuple(sorted(axes))
        y = self(nn.Reduce(x, kind, axes)) if axes else x
        kept = [size for axis, size in enumerate(y.type.shape) if keep or axis not in axes]
        return self.reshape(y, kept)
