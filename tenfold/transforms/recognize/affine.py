"""Absorbs a constant scale or shift per channel, and so a batch norm, into the op before it.

    %c = nn.conv %x, %w {window = <kernel = [3, 3]>}
    %s = nn.mul %c, %gamma
    %y = nn.add %s, %beta
    ---
    %y = nn.conv %x, %w_times_gamma, bias %beta {window = <kernel = [3, 3]>}

The arithmetic on the weights is built from ordinary ops, which constant folding makes recipes.
"""

from __future__ import annotations

from collections.abc import Iterator

from tenfold.dialects import nn
from tenfold.ir import dtypes
from tenfold.transforms.matching import is_constant, lies_along, may_overflow
from tenfold.transforms.rewriter import Decline, Patterns, Replacement, Rewriter, commuted

Affine = nn.Conv | nn.MatMul | nn.GroupNorm | nn.LayerNorm | nn.RMSNorm
"""The ops that end by scaling each channel and adding `bias`."""

_WEIGHTS: dict[type[nn.Op], str] = {nn.Conv: "filter", nn.MatMul: "rhs"}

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
        if isinstance(op, nn.Mul | nn.Div) and may_overflow(constant, isinstance(op, nn.Div)):
            raise Decline(f"{op.name} not absorbed: the scale is too large")
        if inner.bias is None or is_constant(inner.bias):
            yield inner, b.reshape(constant, channels if per_channel else ())


@pattern
def absorb_shift(op: nn.Add | nn.Sub, b: Rewriter) -> Replacement:
    for inner, shift in _candidates(op, b):
        if inner.bias is not None:
            return inner.replace(bias=b(type(op)(inner.bias, shift)))
        if shift.type.rank:
            return inner.replace(bias=shift if isinstance(op, nn.Add) else b(nn.Neg(shift)))


@pattern
def absorb_scale(op: nn.Mul | nn.Div, b: Rewriter) -> Replacement:
    for inner, factor in _candidates(op, b):
        field = _WEIGHTS.get(type(inner), "scale")
        weights: nn.Value | None = getattr(inner, field)
        if weights is None and factor.type.rank:
            weights = factor if isinstance(op, nn.Mul) else b(nn.Div(b.like(1, factor), factor))
        elif weights is not None and is_constant(weights):
            ones = [1] * (weights.type.rank - 1)
            along = (factor.type.size, *ones) if isinstance(inner, nn.Conv) else factor.type.shape
            weights = b(type(op)(weights, b.reshape(factor, along)))
        else:
            continue
        bias = None if inner.bias is None else b(type(op)(inner.bias, factor))
        return inner.replace(**{field: weights}, bias=bias)
