"""Reductions, and the ops that work along one axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.frontend.builder import Integers, NodeBuilder
from tenfold.frontend.registry import converter
from tenfold.ir import dtypes
from tenfold.ir.dtypes import F64, I32, I64
from tenfold.shapes import dims
from tenfold.shapes.facts import at_least, at_most

_PLAIN: dict[str, Literal["sum", "mean", "prod", "max", "min"]] = {
    "ReduceSum": "sum",
    "ReduceMean": "mean",
    "ReduceProd": "prod",
    "ReduceMax": "max",
    "ReduceMin": "min",
}


@converter(*_PLAIN, "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp")
def reduction(
    b: NodeBuilder,
    x: Value,
    axes: Integers = (),
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    shape, dtype = x.type.shape, x.type.dtype
    chosen = b.axes(axes, len(shape)) or range(0 if noop_with_empty_axes else len(shape))
    if b.op_type == "ReduceMean" and dtypes.is_integer(dtype):
        return _integer_mean(b, x, chosen, bool(keepdims))
    if b.op_type in _PLAIN:
        return b.reduce(_PLAIN[b.op_type], x, chosen, bool(keepdims))
    exact = dtypes.is_float(dtype) or b.op_type in ("ReduceL1", "ReduceSumSquare")
    x = b.widen(x) if exact else b.cast(x, F64)
    match b.op_type:
        case "ReduceL1":
            y = b.reduce("sum", b(nn.Abs(x)), chosen)
        case "ReduceSumSquare":
            y = b.reduce("sum", b.mul(x, x), chosen)
        case "ReduceL2":
            y = b(nn.Sqrt(b.reduce("sum", b.mul(x, x), chosen)))
        case "ReduceLogSum":
            y = b(nn.Log(b.reduce("sum", x, chosen)))
        case _:
            peak = b.reduce("max", x, chosen)
            peak = b.where(b.less(b(nn.Abs(peak)), math.inf), peak, 0)
            y = b.add(b(nn.Log(b.reduce("sum", b(nn.Exp(b.sub(x, peak))), chosen))), peak)
    kept = [size for axis, size in enumerate(y.type.shape) if keepdims or axis not in chosen]
    return b.reshape(b.cast(y, dtype), kept)


def _integer_mean(b: NodeBuilder, x: Value, axes: Sequence[int], keep: bool) -> Value:
    """The mean, rounded towards 0. It always fits the type, and the sum need not."""
    dtype = x.type.dtype
    count = b.max(b.scalar(dims.product(x.type.shape[a] for a in axes), dtypes.widest(dtype)), 1)
    if dtype.itemsize < 8:
        return b.cast(b.div(b.reduce("sum", b.cast(x, count.type.dtype), axes, keep), count), dtype)
    # No type is wider, so sum the quotients and the remainders apart.
    whole, rest = (b.reduce("sum", part(x, count), axes, keep) for part in (b.div, b.rem))
    whole, rest = b.add(whole, b.div(rest, count)), b.rem(rest, count)
    too_high, too_low = (
        b.both(b.less(0, p), b.less(q, 0)) for p, q in ((whole, rest), (rest, whole))
    )
    return b.add(b.sub(whole, b.cast(too_high, dtype)), b.cast(too_low, dtype))


def _index_type(b: NodeBuilder, x: Value, axis: int) -> dtypes.DType:
    """Lanes of 32 bits are several times as fast as those of 64."""
    return I64 if b.facts.proves(at_least(x.type.shape[axis], 2**31)) else I32


def arg_reduce(
    b: NodeBuilder, kind: Literal["max", "min"], x: Value, axis: int, last: bool
) -> Value:
    """The argmax or argmin along an axis, which is kept with size 1. NaN wins over numbers."""
    size = x.type.shape[axis]
    b.require(at_least(size, 1), f"axis {axis} is empty")
    found = b.equal(x, b.reduce(kind, x, [axis]))
    found = b.either(found, b(nn.IsNaN(x))) if dtypes.is_float(x.type.dtype) else found
    dtype = _index_type(b, x, axis)
    b.require(at_most(size, highest := int(dtypes.limits(dtype)[1])), f"axis {axis} is too long")
    positions = b.where(found, b.iota(size, x.type.rank - 1 - axis, dtype), -1 if last else highest)
    return b.cast(b.reduce("max" if last else "min", positions, [axis]), I64)


@converter("ArgMax", "ArgMin")
def arg_extreme(
    b: NodeBuilder, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    axis, kind = b.axis(axis, x.type.rank), "max" if b.op_type == "ArgMax" else "min"
    y = arg_reduce(b, kind, x, axis, bool(select_last_index))
    return y if keepdims else b.pick(y, axis, 0)


@converter("Softmax", "LogSoftmax", "Hardmax", since=13)
def softmax(b: NodeBuilder, x: Value, *, axis: int = -1) -> Value:
    axis = b.axis(axis, x.type.rank)
    if b.op_type != "Hardmax":
        return b((nn.Softmax if b.op_type == "Softmax" else nn.LogSoftmax)(x, axis))
    best = b.cast(arg_reduce(b, "max", x, axis, last=False), dtype := _index_type(b, x, axis))
    positions = b.iota(x.type.shape[axis], x.type.rank - 1 - axis, dtype)
    return b.where(b.equal(positions, best), b.like(1, x), 0)


@converter("Softmax", "LogSoftmax", "Hardmax")
def flat_softmax(b: NodeBuilder, x: Value, *, axis: int = 1) -> Value:
    """Old opsets take all the axes from `axis` on as one."""
    axis, shape = b.axis(axis, x.type.rank), x.type.shape
    flat = b.reshape(x, (*shape[:axis], dims.product(shape[axis:])))
    return b.reshape(softmax(b, flat, axis=axis), shape)


@converter("CumSum", "CumProd")
def cumulate(
    b: NodeBuilder, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0
) -> Value:
    (chosen,), kind = b.axes(axis, x.type.rank), "sum" if b.op_type == "CumSum" else "prod"
    return b(nn.Cumulate(x, kind, chosen, bool(exclusive), bool(reverse)))
