"""Conversions between floats and the integers that stand for them.

Scale and zero point broadcast against the input, so they may be per tensor, channel or block.
"""

from __future__ import annotations

import numpy as np

from tenfold.dialects import dtypes, scalar
from tenfold.dialects.dtypes import Array, DType
from tenfold.dialects.nn.elementwise import Elementwise, widen
from tenfold.dialects.nn.op import Run
from tenfold.dialects.nn.types import Value
from tenfold.dialects.scalar import ElementBuilder, Index, Scalar


class Quantize(Elementwise):
    """round(input / scale) + zero_point, saturated to the zero point's type. Ties round to even."""

    name = "nn.quantize"
    input: Value
    scale: Value
    zero_point: Value

    def result_dtype(self) -> DType:
        self.expect_alike(self.input, self.scale, kinds="f")
        self.expect_alike(self.zero_point, kinds="iu")
        return self.zero_point.type.dtype

    def evaluate(self, run: Run) -> Array:
        steps = np.rint(widen(run[self.input]) / widen(run[self.scale]))
        return steps + run[self.zero_point].astype(steps.dtype)

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        x, scale, zero_point = self.loads(b, index)
        return (scalar.rint(x / scale) + zero_point.to(x.dtype)).to(zero_point.dtype)


class Dequantize(Elementwise):
    """(input - zero_point) * scale, in the scale's type."""

    name = "nn.dequantize"
    input: Value
    scale: Value
    zero_point: Value

    def result_dtype(self) -> DType:
        self.expect_alike(self.input, self.zero_point, kinds="iu")
        self.expect_alike(self.scale, kinds="f")
        return self.scale.type.dtype

    def evaluate(self, run: Run) -> Array:
        scale = widen(run[self.scale])
        steps = run[self.input].astype(dtypes.I32) - run[self.zero_point].astype(dtypes.I32)
        return steps.astype(scale.dtype) * scale

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        x, scale, zero_point = self.loads(b, index)
        return (x.to(dtypes.I32) - zero_point.to(dtypes.I32)).to(scale.dtype) * scale
