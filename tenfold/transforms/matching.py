"""Questions that patterns ask about constants."""

from __future__ import annotations

import math
from collections.abc import Container
from typing import Any, cast

import ml_dtypes

from tenfold.dialects import nn
from tenfold.dialects.nn.constants import Stored, weight_store
from tenfold.ir.dtypes import Array, DType
from tenfold.transforms.permutations import padded
from tenfold.transforms.rewriter import commuted

_READ_LIMIT = 4096
"""Patterns look for no special values in a weight of more elements than this."""

_EXTREME = 1e9
"""A few scales below this, and above its inverse, can be multiplied without overflow."""


def is_constant(value: nn.Value) -> bool:
    return isinstance(value.owner, nn.Constant | nn.Weight)


def known(value: nn.Value | None, limit: float = _READ_LIMIT) -> Array | None:
    """The contents of a constant that is computed from tensors of at most `limit` elements."""
    match nn.producer(value):
        case nn.Constant(dense):
            return dense.array
        case nn.Weight(recipe) as op if all(int(r.type.size) <= limit for r in recipe.walk()):
            store = weight_store(op)
            if store is not None or not any(isinstance(r, Stored) for r in recipe.walk()):
                return recipe.evaluate(store)
        case _:
            pass
    return None


def splat(value: nn.Value | None) -> float | None:
    """The number that fills `value`, if one does."""
    while isinstance(op := nn.producer(value), nn.Expand | nn.Reshape):
        value = op.input
    array = known(value)
    if array is None or not array.size or array.tobytes() != array.flat[0].tobytes() * array.size:
        return None
    return array.flat[0].item()


def scaled(op: nn.Op | None) -> tuple[nn.Value, float] | None:
    """(x, c) if `op` multiplies or divides the floats x, and its result is x * c for a c of moderate size."""
    if isinstance(op, nn.Mul | nn.Div):
        for x, other in commuted(op):
            number = splat(other) if x.type == op.result.type else None
            if isinstance(number, float) and 1 / _EXTREME < abs(number) < _EXTREME:
                return x, number if isinstance(op, nn.Mul) else 1 / number
    return None


def may_overflow(scale: nn.Value, divides: bool = False) -> bool:
    """Whether spreading this scale over the terms of a sum might turn it into inf - inf."""
    if (numbers := known(scale, math.inf)) is None:
        return not is_constant(scale)  # IR that names no file of weights is never run.
    return not (abs(numbers) > 1 / _EXTREME if divides else abs(numbers) < _EXTREME).all()


def lies_along(parameter: nn.Value, x: nn.Value, axes: Container[int]) -> bool:
    """Whether `parameter` has one element for each index into these axes of `x`."""
    wanted = tuple(size if axis in axes else 1 for axis, size in enumerate(x.type.shape))
    return padded(parameter.type.shape, x.type.rank) == wanted


def precision(dtype: DType) -> tuple[int, int]:
    """The bits that a float stores of its mantissa and of its exponent."""
    info = cast(Any, ml_dtypes).finfo(dtype)
    return info.nmant, info.nexp


def is_close(found: float, wanted: float, dtype: DType) -> bool:
    """Whether two numbers agree, but for the rounding of a few constants to `dtype`."""
    return abs(found - wanted) <= 2 * abs(wanted) * 2.0 ** -precision(dtype)[0]
