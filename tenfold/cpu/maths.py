"""Functions of f32, in arithmetic that vectorises.

The coefficients are minimax fits of the relative error. `ERROR_BOUNDS` holds with and without fused
multiply-adds. NaN and infinity give what libm gives.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from operator import mul

import numpy as np

from tenfold.ir import scalar
from tenfold.ir.dtypes import F32, I32
from tenfold.ir.scalar import Scalar

ERROR_BOUNDS = {
    "exp": 3,
    "log": 2,
    "sigmoid": 4,
    "tanh": 7,
    "erf": 8,
    "sin": 3,
    "cos": 3,
    "asin": 3,
    "acos": 3,
    "atan": 3,
}
"""In units of the last place, where the exact result is a normal number."""

SINE_RANGE = 8192
"""How far from 0 `sine` holds."""

_HALF_PI = (1.5703125, 0.0004837512969970703, 7.549533620476723e-08, 2.563344151594519e-12)
"""pi / 2 in parts. All but the last have exact products with any count in `SINE_RANGE`."""
_LOG2_E = 1.4426950408889634
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.12194440e-4
"""ln 2 in two parts. The first has so few bits that its product with an exponent is exact."""
_ROUNDER = 1.5 * 2**23
"""Adding this rounds to an integer, which is then in the low bits."""

_EXP = (1.0, 0.999999707, 0.499991483, 0.166676376, 0.0418980975, 0.00829028328)
_LOG = (-0.499999916, 0.333339514, -0.25001763, 0.199620245, -0.165702642, 0.149182652, -0.143096163, 0.0873670898)  # fmt: skip
_SIN = (-0.166666594, 0.00833306185, -0.000198092596, 2.60497953e-06)
_ASIN = (0.166667525, 0.0749529763, 0.0454703781, 0.0241795021, 0.042166333)
_ATAN = (-0.333331527, 0.199937728, -0.142110551, 0.106660035, -0.0755221165, 0.0432118266, -0.0163679051, 0.00292068605)  # fmt: skip
_TANH = (
    (1.0, 0.133810296, 0.00349559271, 2.0609153e-05, 1.33547505e-08),
    (1.0, 0.467143452, 0.0258769999, 0.000328564211, 7.77659664e-07),
)
_ERF = (
    (1.12837915, 0.189667013, 0.0526681122, 0.00373835518, 0.000285062576, 2.06647426e-06),
    (1.0, 0.501420796, 0.11381904, 0.0149142955, 0.00115737868, 3.82700505e-05),
)


def _polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    total = scalar.constant(coefficients[-1], F32)
    for coefficient in reversed(coefficients[:-1]):
        total = scalar.apply("fma", total, x, coefficient)
    return total


def _exp_parts(x: Scalar) -> tuple[Scalar, Scalar]:
    """(m, e) such that exp(x) is m * 2^n, where the low bits of e hold n + 127."""
    shifted = scalar.apply("fma", x, _LOG2_E, _ROUNDER + 127)
    n = shifted - (_ROUNDER + 127)
    rest = scalar.apply("fma", n, -_LN2_LOW, scalar.apply("fma", n, -_LN2_HIGH, x))
    return _polynomial(rest, _EXP), shifted.bits_as(I32)


def _power_of_two(biased: Scalar) -> Scalar:
    return (biased << 23).bits_as(F32)


def _exp(x: Scalar) -> Scalar:
    mantissa, bits = _exp_parts(scalar.clamp(x, -104.5, 89.5))
    # Two factors, so that results near the ends of the range need no exponent beyond it.
    both = bits - (int(np.float32(_ROUNDER).view(I32)) - 127)
    half = both >> 1
    return mantissa * _power_of_two(half) * _power_of_two(both - half)


def exp_of_nonpositive(x: Scalar) -> Scalar:
    """A shorter exp for x up to 88. It may give 0 where the result is subnormal."""
    mantissa, bits = _exp_parts(scalar.maximum(x, -88.0))
    return mantissa * _power_of_two(bits)


def _sigmoid(x: Scalar) -> Scalar:
    # At 89 the exponent's bits are those of infinity, so the result is exactly 0.
    return 1 / (exp_of_nonpositive(scalar.minimum(-x, 89.0)) + 1)


def _log(x: Scalar) -> Scalar:
    tiny = x < 2.0**-126
    bits = scalar.where(tiny, x * 2.0**23, x).bits_as(I32)
    exponent = (bits - int(np.float32(0.5**0.5).view(I32))) >> 23
    m = (bits - (exponent << 23)).bits_as(F32) - 1
    n = scalar.where(tiny, exponent - 23, exponent).to(F32)
    y = n * _LN2_HIGH + (m + (m * m * _polynomial(m, _LOG) + n * _LN2_LOW))
    special = scalar.where(x.equals(0), scalar.constant(-np.inf, F32), np.nan)
    return scalar.where(x > 0, scalar.where(x < np.inf, y, x), special)


def _saturating(x: Scalar, limit: float, fit: tuple[Sequence[float], Sequence[float]]) -> Scalar:
    """x * P(x^2) / Q(x^2). From `limit` on that grows with x, so the clamp makes it exactly 1."""
    square = scalar.minimum(x * x, limit * limit)
    return scalar.clamp(x * _polynomial(square, fit[0]) / _polynomial(square, fit[1]), -1, 1)


def sine(x: Scalar, is_cosine: bool) -> Scalar:
    """sin(x) or cos(x), as a polynomial in the distance from x to the function's nearest zero.

    That zero lies at an even number of quarter turns for the sine, and an odd one for the cosine.
    """
    turns = x * (1 / np.pi)
    shifted = (turns + 0.5 if is_cosine else turns) + _ROUNDER
    count = (shifted - _ROUNDER) * -2
    for part in _HALF_PI:
        x = scalar.apply("fma", count + 1 if is_cosine else count, part, x)
    y = x * scalar.apply("fma", x * x, _polynomial(x * x, _SIN), 1)
    return (y.bits_as(I32) ^ (shifted.bits_as(I32) << 31)).bits_as(F32)


def _odd(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    """x + x^3 * P(x^2)."""
    return scalar.apply("fma", x * (x * x), _polynomial(x * x, coefficients), x)


def _signed_as(x: Scalar, magnitude: Scalar) -> Scalar:
    return (magnitude.bits_as(I32) | (x.bits_as(I32) & -(2**31))).bits_as(F32)


def _atan(x: Scalar) -> Scalar:
    """atan(x). Beyond 1 that is pi / 2 - atan(1 / x)."""
    is_steep = abs(x) > 1
    arc = _odd(scalar.where(is_steep, 1 / abs(x), abs(x)), _ATAN)
    return _signed_as(x, scalar.where(is_steep, np.pi / 2 - arc, arc))


def _arc(x: Scalar, is_cosine: bool) -> Scalar:
    """asin(x) or acos(x). Beyond a half, acos(x) is 2 * asin(sqrt((1 - x) / 2))."""
    is_steep = abs(x) > 0.5
    arc = _odd(scalar.where(is_steep, scalar.sqrt((1 - abs(x)) * 0.5), abs(x)), _ASIN)
    if not is_cosine:
        return _signed_as(x, scalar.where(is_steep, np.pi / 2 - 2 * arc, arc))
    steep = scalar.where(x < 0, np.pi - 2 * arc, 2 * arc)
    return scalar.where(is_steep, steep, np.pi / 2 - _signed_as(x, arc))


def _power(x: Scalar, quarters: int) -> Scalar:
    """x to a power that is no integer, from square roots."""
    root = abs(scalar.sqrt(scalar.where(x.equals(-np.inf), abs(x), x)))
    factors = [scalar.sqrt(root), root, abs(x)]
    y = reduce(mul, (factor for bit, factor in enumerate(factors) if abs(quarters) >> bit & 1))
    return y if quarters > 0 else 1 / y


_FUNCTIONS: dict[str, Callable[[Scalar], Scalar]] = {
    "exp": _exp,
    "log": _log,
    "sigmoid": _sigmoid,
    "asin": lambda x: _arc(x, is_cosine=False),
    "acos": lambda x: _arc(x, is_cosine=True),
    "atan": _atan,
    "tanh": lambda x: _saturating(x, 9.0, _TANH),
    "erf": lambda x: _saturating(x, 3.9, _ERF),
}


def expand(node: Scalar) -> Scalar | None:
    """The node in plain arithmetic, if it is one of these functions."""
    if node.dtype != F32:
        return None
    if node.kind == "pow" and (exponent := node.args[1].value) is not None:
        is_simple = abs(exponent) in (0.25, 0.5, 0.75, 1.25, 1.5, 1.75)
        return _power(node.args[0], int(4 * exponent)) if is_simple else None
    function = _FUNCTIONS.get(node.kind)
    return function(*node.args) if function else None
