"""Floats as the sum of two TF32 numbers, which is how tensor cores multiply them without loss."""

from __future__ import annotations

import numpy as np

from tenfold.dialects.nn.op import Op, Run
from tenfold.dialects.nn.types import TensorType, Value
from tenfold.ir import scalar
from tenfold.ir.dtypes import F32, U32, Array
from tenfold.ir.scalar import ElementBuilder, Index, Scalar
from tenfold.shapes.facts import Facts

_HALF, _KEPT = 0x1000, 0xFFFFE000
"""TF32 lacks the last 13 bits."""
_LARGE = 2.0**127
"""Rounding a larger number might overflow."""


def rounded_to_tf32(x: Scalar) -> Scalar:
    return ((x.bits_as(U32) + _HALF) & _KEPT).bits_as(F32)


class SplitFloats(Op):
    """Each f32 rounded to TF32, and then the exact rests, along a new first axis. A number of 2^127
    or more is its own first part, and has the rest 0."""

    name = "nn.split_floats"
    input: Value

    def infer_types(self, facts: Facts) -> TensorType:
        self.expect(self.input.type.dtype == F32, "elements must be of type f32")
        return self.input.type.with_shape((2, *self.input.type.shape))

    def evaluate(self, run: Run) -> Array:
        x = np.asarray(run[self.input], F32)
        is_small = abs(x) < _LARGE
        high = np.where(is_small, np.asarray((x.view(U32) + _HALF) & _KEPT).view(F32), x)
        return np.stack([high, np.subtract(x, high, out=np.zeros_like(x), where=is_small)])

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        x = b.load(self.input, index[1:])
        is_small, high = abs(x) < _LARGE, rounded_to_tf32(x)
        parts = scalar.where(is_small, high, x), scalar.where(is_small, x - high, 0)
        return scalar.where(scalar.size(index[0]).equals(0), *parts)
