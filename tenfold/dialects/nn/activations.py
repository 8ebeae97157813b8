"""Activation functions."""

from __future__ import annotations

import math

import numpy as np

from tenfold.dialects.nn.elementwise import Unary, UnaryPrimitive
from tenfold.ir import primitives, scalar
from tenfold.ir.dtypes import Array
from tenfold.ir.scalar import Scalar


class Tanh(UnaryPrimitive):
    """The hyperbolic tangent."""

    name, primitive = "nn.tanh", "tanh"


class Sigmoid(UnaryPrimitive):
    """1 / (1 + exp(-x))."""

    name, primitive = "nn.sigmoid", "sigmoid"


class Relu(Unary):
    """max(x, 0)."""

    name, kinds = "nn.relu", "fi"

    def reference(self, x: Array) -> Array:
        return np.maximum(x, 0)

    def scalar(self, x: Scalar) -> Scalar:
        return scalar.maximum(x, 0)


class Silu(Unary):
    """x * sigmoid(x)."""

    name = "nn.silu"

    def reference(self, x: Array) -> Array:
        return x * primitives.sigmoid(x)

    def scalar(self, x: Scalar) -> Scalar:
        return x * scalar.sigmoid(x)


class Gelu(Unary):
    """x times the normal distribution function of x, or that function's approximation by tanh."""

    name = "nn.gelu"
    approximate: bool = False

    def reference(self, x: Array) -> Array:
        if self.approximate:
            return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
        return 0.5 * x * (1 + primitives.erf(x / math.sqrt(2)))

    def scalar(self, x: Scalar) -> Scalar:
        if self.approximate:
            # (1 + tanh(u)) / 2 is sigmoid(2 * u).
            slope = 2 * math.sqrt(2 / math.pi)
            return x * scalar.sigmoid(x * (x * x * (0.044715 * slope) + slope))
        return x * (scalar.erf(x * math.sqrt(0.5)) * 0.5 + 0.5)


class Softplus(Unary):
    """log(1 + exp(x))."""

    name = "nn.softplus"

    def reference(self, x: Array) -> Array:
        return np.logaddexp(x, 0)

    def scalar(self, x: Scalar) -> Scalar:
        small = scalar.exp(-abs(x))
        # The quotient undoes the rounding of 1 + small, which log1p would have avoided.
        rounded = small + 1
        tail = scalar.where(rounded.equals(1), small, scalar.log(rounded) * small / (rounded - 1))
        return scalar.maximum(x, 0) + tail
