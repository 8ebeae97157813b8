"""Sorting, and selections whose size depends on data."""

from __future__ import annotations

from collections.abc import Sequence

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.converters.scans import scan
from tenfold.frontend.registry import converter
from tenfold.ir.dtypes import BOOL, I64
from tenfold.shapes import dims
from tenfold.shapes.dims import Shape


@converter("TopK")
def top_k(
    b: NodeBuilder, x: Value, k: Value | int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Value]:
    """Any order will do without `sorted`, so the result is always sorted."""
    axis, (count,) = b.axis(axis, x.type.rank), b.sizes([k] if isinstance(k, int) else k)
    positions = b(nn.TopK(x, axis, count, bool(largest)))
    return [b(nn.GatherElements(x, positions, axis)), positions]


def true_positions(b: NodeBuilder, mask: Value) -> Value:
    """The row-major positions of the true elements."""
    mask = b.flatten(mask)
    (count,) = b.sizes(b.reduce("sum", b.cast(mask, I64), [0]))
    return b(nn.NonZero(mask, count))


def coordinates(b: NodeBuilder, positions: Value, shape: Shape) -> list[Value]:
    """The index on each axis, for row-major positions."""
    found: list[Value] = []
    for size in reversed(shape[1:]):
        divisor = b.scalar(dims.maximum(size, 1, b.facts.ranges))
        found.insert(0, b.rem(positions, divisor))
        positions = b.div(positions, divisor)
    return [positions, *found]


@converter("NonZero")
def non_zero(b: NodeBuilder, x: Value) -> Value:
    positions = true_positions(b, b.cast(x, BOOL))
    if not x.type.rank:
        return b.full((0, *positions.type.shape), 0, I64)
    return b.stack(coordinates(b, positions, x.type.shape), 0)


@converter("Compress")
def compress(b: NodeBuilder, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    x = b.flatten(x) if axis is None else x
    return b.take(x, true_positions(b, condition), b.axis(axis or 0, x.type.rank))


def _sorting(b: NodeBuilder, keys: Value) -> Value:
    return b(nn.TopK(keys, 0, keys.type.size, largest=False))


def _inverse(b: NodeBuilder, order: Value, values: Value) -> Value:
    """The vector that has values[i] at order[i]."""
    return b(nn.ScatterElements(input=values, indices=order, updates=values, axis=0))


@converter("Unique")
def unique(b: NodeBuilder, x: Value, *, axis: int | None = None, sorted: int = 1) -> list[Value]:
    x = b.flatten(x) if axis is None else x
    axis = b.axis(axis or 0, x.type.rank)
    size, *rest = (moved := b.move_axis(x, axis, 0)).type.shape
    rows = b.reshape(moved, (size, width := dims.product(rest)))

    def by_column(b: NodeBuilder, i: Value, now: Sequence[Value]) -> list[Value]:
        """Stable sorts, from the last column to the first, order the rows."""
        keys = b.take(b.take(rows, b.sub(b.scalar(width - 1), i), 1), now[0])
        return [b.take(now[0], _sorting(b, keys))]

    ranks = b.iota(size)
    order = ranks if rest else _sorting(b, x)
    (order,) = scan(b, [order], width, by_column) if rest and width != 0 else [order]
    ordered = b.take(rows, order)
    same = b.reduce("min", b.equal(ordered, b.take(ordered, b.sub(ranks, 1))), [1], keep=False)
    is_first = b.either(b(nn.Not(same)), b.equal(ranks, 0))
    starts = true_positions(b, is_first)
    ends = b.slice(b.concat([starts, b.vector([size])], 0), 0, 1, starts.type.size)
    firsts, counts = b.take(order, starts), b.sub(ends, starts)
    groups = _inverse(b, order, b.sub(b(nn.Cumulate(b.cast(is_first, I64), "sum", 0)), 1))
    if not sorted:
        appearance = _sorting(b, firsts)
        firsts, counts = b.take(firsts, appearance), b.take(counts, appearance)
        groups = b.take(_inverse(b, appearance, b.iota(starts.type.size)), groups)
    return [b.take(x, firsts, axis), firsts, groups, counts]
