"""Gathers, scatters, and selections whose size depends on data."""

from __future__ import annotations

from typing import Any, get_args

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.dialects.nn.indexing import Combiner
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.registry import converter


@converter("Gather")
def gather(b: NodeBuilder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return b(nn.Gather(x, indices, b.axis(axis, x.type.rank)))


@converter("GatherElements")
def gather_elements(b: NodeBuilder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return b(nn.GatherElements(x, indices, b.axis(axis, x.type.rank)))


@converter("GatherND")
def gather_nd(b: NodeBuilder, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return b(nn.GatherND(x, indices, batch_dims))


def _combiner(b: NodeBuilder, reduction: Any) -> Combiner:
    combine: Any = "replace" if reduction == "none" else reduction
    if combine not in get_args(Combiner):
        b.refuse(f"with the reduction '{reduction}'")
    return combine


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
    axis, combine = b.axis(axis, x.type.rank), _combiner(b, reduction)
    return b(
        nn.ScatterElements(input=x, indices=indices, updates=updates, combine=combine, axis=axis)
    )


@converter("ScatterND")
def scatter_nd(
    b: NodeBuilder, x: Value, indices: Value, updates: Value, *, reduction: str = "none"
) -> Value:
    return b(
        nn.ScatterND(input=x, indices=indices, updates=updates, combine=_combiner(b, reduction))
    )
