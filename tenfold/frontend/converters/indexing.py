"""Gathers and scatters."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import get_args

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.dialects.nn.indexing import Combiner
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.converters.arithmetic import modulo
from tenfold.frontend.registry import converter
from tenfold.ir import dtypes
from tenfold.ir.dtypes import BOOL, I64


@converter("Gather")
def gather(b: NodeBuilder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return b(nn.Gather(x, indices, b.axis(axis, x.type.rank)))


@converter("GatherElements")
def gather_elements(b: NodeBuilder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return b(nn.GatherElements(x, indices, b.axis(axis, x.type.rank)))


@converter("GatherND")
def gather_nd(b: NodeBuilder, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    b.expect(_depth(b, indices), "the indices hold no coordinates")
    return b(nn.GatherND(x, indices, batch_dims))


def _depth(b: NodeBuilder, indices: Value) -> int:
    return b.static(indices.type.shape[-1], "the last size of the indices")


def _scatter(
    b: NodeBuilder,
    kind: Callable[..., nn.Op],
    x: Value,
    indices: Value,
    updates: Value,
    reduction: str,
) -> Value:
    dtype = x.type.dtype
    if reduction in ("add", "mul") and dtypes.computed_in(dtype) != dtype:
        return b.cast(_scatter(b, kind, b.widen(x), indices, b.widen(updates), reduction), dtype)
    if reduction == "mean":
        wide = dtypes.widest(dtype) if dtypes.is_integer(dtype) else dtypes.computed_in(dtype)
        one = b.constant(1, wide)
        ones = b.expand(one, x.type.shape), indices, b.expand(one, updates.type.shape)
        total = _scatter(b, kind, b.cast(x, wide), indices, b.cast(updates, wide), "add")
        count = _scatter(b, kind, *ones, "add")
        if total.type.dtype.kind == "i":  # Integers round down.
            total = b.sub(total, modulo(b, total, count))
        return b.cast(b.div(total, count), x.type.dtype)
    combine = "replace" if reduction == "none" else reduction
    b.expect(combine in get_args(Combiner), f"'{reduction}' is not a reduction")
    if x.type.dtype == BOOL:
        combine = {"add": "max", "mul": "min"}.get(combine, combine)
    return b(kind(input=x, indices=indices, updates=updates, combine=combine))


@converter("Scatter", "ScatterElements")
def scatter_elements(
    b: NodeBuilder,
    x: Value,
    indices: Value,
    updates: Value,
    *,
    axis: int = 0,
    reduction: str = "none",
) -> Value:
    kind = partial(nn.ScatterElements, axis=b.axis(axis, x.type.rank))
    return _scatter(b, kind, x, indices, updates, reduction)


@converter("ScatterND")
def scatter_nd(
    b: NodeBuilder, x: Value, indices: Value, updates: Value, *, reduction: str = "none"
) -> Value:
    if _depth(b, indices):
        return _scatter(b, nn.ScatterND, x, indices, updates, reduction)
    # Without coordinates each update is for the whole tensor.
    zeros = b.full((*indices.type.shape[:-1], 1), 0, I64)
    return b.pick(_scatter(b, nn.ScatterND, b.unsqueeze(x, 0), zeros, updates, reduction), 0, 0)


@converter("TensorScatter")
def tensor_scatter(
    b: NodeBuilder,
    cache: Value,
    update: Value,
    starts: Value | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Value:
    b.expect(mode in ("linear", "circular"), f"'{mode}' is not a mode")
    rank = cache.type.rank
    axis = b.axis(axis, rank)
    places = b.iota(update.type.shape[axis], rank - 1 - axis)
    if starts is not None:
        places = b.add(places, b.reshape(starts, [starts.type.size, *[1] * (rank - 1)]))
    if mode == "circular":
        places = b.rem(places, b.scalar(cache.type.shape[axis]))
    return scatter_elements(b, cache, b.expand(places, update.type.shape), update, axis=axis)


@converter("ReverseSequence")
def reverse_sequence(
    b: NodeBuilder, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0
) -> Value:
    b.expect({batch_axis, time_axis} == {0, 1}, "the batch and the time are the first two axes")
    rank = x.type.rank
    time = b.iota(x.type.shape[time_axis], rank - 1 - time_axis)
    lengths = b.reshape(lengths, [x.type.shape[batch_axis], *[1] * (rank - 1 - batch_axis)])
    source = b.where(b.less(time, lengths), b.sub(b.sub(lengths, 1), time), time)
    return b(nn.GatherElements(x, b.expand(source, x.type.shape), time_axis))
