"""Ops that turn sizes into tensors."""

from __future__ import annotations

import math

import numpy as np

from tenfold.dialects.nn.movement import choose_part, linearize
from tenfold.dialects.nn.op import Op, Run
from tenfold.dialects.nn.types import TensorType, Value, tensor
from tenfold.ir import dtypes, scalar
from tenfold.ir.dtypes import Array, DType
from tenfold.ir.scalar import ElementBuilder, Index, Scalar
from tenfold.shapes.dims import ONE, ZERO, Dim, shape_of
from tenfold.shapes.facts import Facts


def _pick(b: ElementBuilder, values: tuple[Dim, ...], position: Dim) -> Scalar:
    values = values or (ZERO,)
    return choose_part(b, [ONE] * len(values), position, lambda i, _: scalar.size(values[i]))


class ShapeOf(Op):
    """The sizes of a tensor, as 64-bit integers."""

    name = "nn.shape"
    input: Value

    def infer_types(self, facts: Facts) -> TensorType:
        return tensor([self.input.type.rank], dtypes.I64)

    def evaluate(self, run: Run) -> Array:
        return np.array(run.shape(self.input.type.shape), dtypes.I64)

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        return _pick(b, self.input.type.shape, index[0])


class GenerateShape(Op):
    """A small tensor whose elements are expressions in sizes.

    `inputs` are the tensors whose shapes, or bound elements, give the symbols their values.
    """

    name = "nn.generate_shape"
    inputs: tuple[Value, ...]
    values: tuple[Dim, ...]
    shape: tuple[int, ...]
    dtype: DType = dtypes.I64

    def infer_types(self, facts: Facts) -> TensorType:
        fits = min(self.shape, default=0) >= 0 and math.prod(self.shape) == len(self.values)
        self.expect(fits, f"{len(self.values)} values do not fill the shape {list(self.shape)}")
        return tensor(self.shape, self.dtype)

    def evaluate(self, run: Run) -> Array:
        return np.array(run.shape(self.values), dtypes.I64).reshape(self.shape)

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        return _pick(b, self.values, linearize(index, shape_of(self.shape)))


def from_symbols(op: Op) -> Op | None:
    """An equal op that has no operands which only give sizes, or None if this one has none."""
    if isinstance(op, ShapeOf):
        return GenerateShape((), op.input.type.shape, (op.input.type.rank,))
    if isinstance(op, GenerateShape):
        return op.replace(inputs=()) if op.inputs else None
    return op.without_size_sources()
