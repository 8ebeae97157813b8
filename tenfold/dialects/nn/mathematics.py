"""Elementwise functions beyond the basic arithmetic."""

from __future__ import annotations

import numpy as np

from tenfold.dialects.nn.elementwise import (
    Binary,
    BinaryPrimitive,
    Unary,
    UnaryPrimitive,
    expect_nonzero_divisor,
)
from tenfold.ir import dtypes, scalar
from tenfold.ir.dtypes import U64, Array, DType
from tenfold.ir.scalar import Scalar


class Floor(UnaryPrimitive):
    """Rounds down."""

    name, primitive = "nn.floor", "floor"


class Ceil(UnaryPrimitive):
    """Rounds up."""

    name, primitive = "nn.ceil", "ceil"


class Round(UnaryPrimitive):
    """Rounds to the nearest whole number, and ties to the even one."""

    name, primitive = "nn.round", "rint"


class Log(UnaryPrimitive):
    """The natural logarithm."""

    name, primitive = "nn.log", "log"


class Log1p(UnaryPrimitive):
    """log(1 + x), accurate near 0."""

    name, primitive = "nn.log1p", "log1p"


class Expm1(UnaryPrimitive):
    """exp(x) - 1, accurate near 0."""

    name, primitive = "nn.expm1", "expm1"


class Sin(UnaryPrimitive):
    """The sine."""

    name, primitive = "nn.sin", "sin"


class Cos(UnaryPrimitive):
    """The cosine."""

    name, primitive = "nn.cos", "cos"


class Tan(UnaryPrimitive):
    """The tangent."""

    name, primitive = "nn.tan", "tan"


class Asin(UnaryPrimitive):
    """The inverse sine."""

    name, primitive = "nn.asin", "asin"


class Acos(UnaryPrimitive):
    """The inverse cosine."""

    name, primitive = "nn.acos", "acos"


class Atan(UnaryPrimitive):
    """The inverse tangent."""

    name, primitive = "nn.atan", "atan"


class Sinh(UnaryPrimitive):
    """The hyperbolic sine."""

    name, primitive = "nn.sinh", "sinh"


class Cosh(UnaryPrimitive):
    """The hyperbolic cosine."""

    name, primitive = "nn.cosh", "cosh"


class Asinh(UnaryPrimitive):
    """The inverse hyperbolic sine."""

    name, primitive = "nn.asinh", "asinh"


class Acosh(UnaryPrimitive):
    """The inverse hyperbolic cosine."""

    name, primitive = "nn.acosh", "acosh"


class Atanh(UnaryPrimitive):
    """The inverse hyperbolic tangent."""

    name, primitive = "nn.atanh", "atanh"


class Rem(Binary):
    """The remainder of truncating division, which has the sign of lhs."""

    name = "nn.rem"

    def reference(self, x: Array, y: Array) -> Array:
        expect_nonzero_divisor(x, y)
        return np.fmod(x, y)

    def scalar(self, x: Scalar, y: Scalar) -> Scalar:
        return scalar.remainder(x, y)


class ShiftLeft(BinaryPrimitive):
    """lhs << rhs. A count that is negative, or the width or more, shifts every bit out."""

    name, primitive, kinds = "nn.shift_left", "shl", "iu"


class ShiftRight(BinaryPrimitive):
    """lhs >> rhs, which extends the sign. Counts are as in nn.shift_left."""

    name, primitive, kinds = "nn.shift_right", "shr", "iu"


class BitCast(Unary):
    """The same bits as another type of the same width, which is neither a half nor a bool."""

    name = "nn.bit_cast"
    to: DType

    def result_dtype(self) -> DType:
        dtype = self.input.type.dtype
        self.expect(dtype.itemsize == self.to.itemsize, "the types differ in width")
        excluded = {dtypes.BOOL, dtypes.F16, dtypes.BF16}
        self.expect(excluded.isdisjoint([dtype, self.to]), "halves and bools are not allowed")
        return self.to

    def reference(self, x: Array) -> Array:
        return x.view(self.to)

    def scalar(self, x: Scalar) -> Scalar:
        return x.bits_as(self.to)


class Random(Unary):
    """Turns each counter into a uniform float in (0, 1): that output of SplitMix64 from `seed`."""

    name, kinds = "nn.random", "iu"
    seed: int

    def result_dtype(self) -> DType:
        super().result_dtype()
        return dtypes.F32

    def reference(self, x: Array) -> Array:
        state = (x.astype(U64) + 1) * _GAMMA + self.seed % 2**64
        for shift, factor in _MIXING:
            state = (state ^ (state >> shift)) * factor
        return ((state >> 41).astype(dtypes.F32) + 0.5) / 2**23

    def scalar(self, x: Scalar) -> Scalar:
        state = (x.to(U64) + 1) * _GAMMA + self.seed % 2**64
        for shift, factor in _MIXING:
            state = (state ^ (state >> shift)) * factor
        return ((state >> 41).to(dtypes.I32).to(dtypes.F32) + 0.5) / 2**23


_GAMMA = 0x9E3779B97F4A7C15
_MIXING = (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)
