"""Absorbs a constant scale or shift per channel, and so a batch norm, into the op before it.

    %c = nn.conv %x, %w {window = <kernel = [3, 3]>}
    %s = nn.mul %c, %gamma
    %y = nn.add %s, %beta
    ---
    %y = nn.conv %x, %w_times_gamma, bias %beta {window = <kernel = [3, 3]>}

The arithmetic on the weights is built from ordinary ops, which constant folding makes recipes.
A first bias is added just where the model adds it. All else changes the order of operations, and is
done only where the result is as exact as before.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from tenfold.dialects import nn
from tenfold.ir import dtypes
from tenfold.ir.dtypes import Array
from tenfold.transforms.exactness import expect_no_step_after, has_short_row, is_power_of_two
from tenfold.transforms.matching import is_constant, known, lies_along, may_overflow
from tenfold.transforms.rewriter import Decline, Patterns, Replacement, Rewriter, commuted

Affine = nn.Conv | nn.MatMul | nn.GroupNorm | nn.LayerNorm | nn.RMSNorm
"""The ops that end by scaling each channel and adding `bias`."""

_WEIGHTS: dict[type[nn.Op], str] = {nn.Conv: "filter", nn.MatMul: "rhs"}

_LARGEST_SHIFT = 64
"""Where a shift of this size cancels, absorbing what follows adds an error of about 4e-6."""

_RANGE = 2.0**100
"""Scaled weights stay below this and above its inverse, so that they keep all their digits."""

pattern = Patterns()


def _channel_axes(op: Affine) -> range:
    rank = op.result.type.rank
    if isinstance(op, nn.LayerNorm | nn.RMSNorm):
        return range(op.axis, rank)
    return (
        range(rank - 1, rank) if isinstance(op, nn.MatMul) or op.is_channels_last else range(1, 2)
    )


def _candidates(op: nn.Binary, b: Rewriter) -> Iterator[tuple[Affine, nn.Value]]:
    """Pairs of an operand's producer, which might absorb `op`, and the other operand, reshaped to a
    scalar or to the shape of that producer's bias."""
    for x, constant in commuted(op):
        inner = nn.producer(x)
        if not (isinstance(inner, Affine) and is_constant(constant) and x.type == op.result.type):
            continue
        # Halves would round, and might overflow, where the model's own arithmetic does not.
        is_first_bias = isinstance(op, nn.Add) and inner.bias is None
        if x.type.dtype not in (dtypes.F32, dtypes.F64) and not is_first_bias:
            continue
        axes = _channel_axes(inner)
        channels = tuple(x.type.shape[axis] for axis in axes)
        per_channel = lies_along(constant, x, axes)
        if not per_channel and constant.type.size != 1:
            continue
        if not x.has_one_use():
            raise Decline(f"{op.name} not absorbed: the result of {inner.name} has another user")
        if inner.bias is None or is_constant(inner.bias):
            yield inner, b.reshape(constant, channels if per_channel else ())


def _weights_by_channel(op: Affine) -> Array | None:
    """The weights or the scale, with a row for each channel, if they are known."""
    if (array := known(getattr(op, _WEIGHTS.get(type(op), "scale")), math.inf)) is None:
        return None
    if isinstance(op, nn.MatMul | nn.Conv):
        array = np.moveaxis(array, -1, 0) if isinstance(op, nn.MatMul) else array
        return array.reshape(len(array), math.prod(array.shape[1:]))
    return array.reshape(array.size, 1)


def _expect_as_exact(op: nn.Binary, inner: Affine, factor: Array | float = 1) -> None:
    """Declines unless `inner` rounds about as much as absorbing `op` would, which scales by `factor`."""
    what, bias = f"{op.name} not absorbed", known(inner.bias, math.inf)
    if bias is not None and not (abs(bias.ravel() * factor) <= _LARGEST_SHIFT).all():
        raise Decline(f"{what}: it follows a large shift, which may cancel")
    rows = _weights_by_channel(inner) if isinstance(inner, nn.MatMul | nn.Conv) else None
    if rows is not None and has_short_row(rows):
        raise Decline(f"{what}: the sums of {inner.name} may be exact")
    expect_no_step_after(op.result, what)


def _expect_sound_scale(op: nn.Mul | nn.Div, inner: Affine, scale: nn.Value) -> None:
    if may_overflow(scale, divides := isinstance(op, nn.Div)):
        raise Decline(f"{op.name} not absorbed: the scale is too large")
    if (numbers := known(scale, math.inf)) is None:
        return _expect_as_exact(op, inner)
    factor = numbers.astype(dtypes.F64).ravel() ** (-1 if divides else 1)
    if not is_power_of_two(numbers):
        _expect_as_exact(op, inner, factor)
    rows, bias = _weights_by_channel(inner), known(inner.bias, math.inf)
    for sizes in None if rows is None else abs(rows).max(1, initial=0), bias:
        scaled = abs(factor * (1 if sizes is None else sizes.ravel()))
        if not ((scaled == 0) | ((scaled > 1 / _RANGE) & (scaled < _RANGE))).all():
            raise Decline(f"{op.name} not absorbed: the weights would leave the range of floats")


@pattern
def absorb_shift(op: nn.Add | nn.Sub, b: Rewriter) -> Replacement:
    for inner, shift in _candidates(op, b):
        if inner.bias is not None:
            _expect_as_exact(op, inner)
            return inner.replace(bias=b(type(op)(inner.bias, shift)))
        if shift.type.rank:
            return inner.replace(bias=shift if isinstance(op, nn.Add) else b(nn.Neg(shift)))


@pattern
def absorb_scale(op: nn.Mul | nn.Div, b: Rewriter) -> Replacement:
    for inner, factor in _candidates(op, b):
        field = _WEIGHTS.get(type(inner), "scale")
        weights: nn.Value | None = getattr(inner, field)
        if not (factor.type.rank if weights is None else is_constant(weights)):
            continue
        is_first_scale = weights is None and inner.bias is None and isinstance(op, nn.Mul)
        if not is_first_scale:
            _expect_sound_scale(op, inner, op.lhs if op.rhs is inner.result else op.rhs)
        if weights is None:
            weights = factor if isinstance(op, nn.Mul) else b(nn.Div(b.like(1, factor), factor))
        else:
            ones = [1] * (weights.type.rank - 1)
            along = (factor.type.size, *ones) if isinstance(inner, nn.Conv) else factor.type.shape
            weights = b(type(op)(weights, b.reshape(factor, along)))
        bias = None if inner.bias is None else b(type(op)(inner.bias, factor))
        return inner.replace(**{field: weights}, bias=bias)
