"""Ops that only move data."""

from __future__ import annotations

from collections.abc import Sequence

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.dialects.nn.formulas import is_negative
from tenfold.frontend.builder import Integers, NodeBuilder
from tenfold.frontend.registry import converter
from tenfold.ir.dtypes import I64
from tenfold.shapes import dims
from tenfold.shapes.dims import LIMIT, Dim, DimLike
from tenfold.shapes.facts import Facts, at_least, at_most, equal

_FAR = 10**9
"""Exporters write such a bound of a slice for "to the end". A guard makes sure that it is."""


@converter("Reshape")
def reshape(b: NodeBuilder, x: Value, shape: Integers, *, allowzero: int = 0) -> Value:
    old = x.type.shape
    if not isinstance(shape, Sequence) and None in b.elements(shape):
        return b(nn.Reshape(x, b.sizes(_resolved(b, x, shape, allowzero))))
    new = list(b.sizes(shape))
    for axis, (size, copied) in enumerate(zip(new, () if allowzero else old, strict=False)):
        if size == 0:
            new[axis] = copied
        elif size.constant is None and not _vanishes_with(b, copied, size):
            b.require(at_least(size, 1), f"a size of 0 on axis {axis} would copy that of the input")
    b.expect(new.count(dims.dim(-1)) <= 1, "only one size of a reshape may be -1")
    if -1 in new:
        rest = dims.product(size for size in new if size != -1)
        for size in new:
            if size != -1:
                b.require(at_least(size, 1), "the size -1 is ambiguous beside a size of 0")
        quotient = b.facts.divide(x.type.size, rest)
        new[new.index(dims.dim(-1))] = x.type.size // rest if quotient is None else quotient
    return b(nn.Reshape(x, tuple(new), b.sources(shape)))


def _vanishes_with(b: NodeBuilder, other: Dim, size: Dim) -> bool:
    """Whether `other` is 0 whenever `size` is."""
    ratio = b.facts.divide(size, other)
    return b.facts.divide(other, size) is not None or bool(ratio is not None and ratio.constant)


def _resolved(b: NodeBuilder, x: Value, shape: Value, allowzero: int) -> Value:
    """A shape that depends on data, with its zeros and its -1 replaced at run time."""
    count = len(b.elements(shape))
    if not allowzero:
        copied = b.vector((*x.type.shape, *[0] * count)[:count])
        shape = b.where(b.equal(shape, 0), copied, shape)
    rest = b.reduce("prod", b.where(b.equal(shape, -1), 1, shape), [0])
    return b.where(b.equal(shape, -1), b.div(b.scalar(x.type.size), b.max(rest, 1)), shape)


@converter("Flatten")
def flatten(b: NodeBuilder, x: Value, *, axis: int = 1) -> Value:
    shape = x.type.shape
    b.expect(abs(axis) <= len(shape), f"axis {axis} is out of range for rank {len(shape)}")
    return b(nn.Reshape(x, (dims.product(shape[:axis]), dims.product(shape[axis:]))))


@converter("Squeeze")
def squeeze(b: NodeBuilder, x: Value, axes: Integers | None = None) -> Value:
    shape = tuple(map(b.facts.simplify, x.type.shape))
    if axes is None:
        why, dropped = "without axes, a size of 1 changes the rank", list[int]()
        for axis, size in enumerate(shape):
            distance = dims.maximum(size - 1, 1 - size, b.facts.ranges)
            if not b.choose(why, at_least(distance, 1), equal(size, 1)):
                dropped.append(axis)
    else:
        dropped = b.axes(axes, len(shape))
    for axis in dropped:
        b.require(equal(shape[axis], 1), f"axis {axis} has the size {shape[axis]}, not 1")
    return b.reshape(x, [size for axis, size in enumerate(shape) if axis not in dropped])


@converter("Unsqueeze")
def unsqueeze(b: NodeBuilder, x: Value, axes: Integers) -> Value:
    shape: list[DimLike] = list(x.type.shape)
    for axis in sorted(b.axes(axes, len(shape) + len(b.ints(axes)))):
        shape.insert(axis, 1)
    return b.reshape(x, shape)


@converter("Transpose")
def transpose(b: NodeBuilder, x: Value, *, perm: Sequence[int] | None = None) -> Value:
    return b(nn.Transpose(x, tuple(range(x.type.rank)[::-1] if perm is None else perm)))


@converter("Concat")
def concat(b: NodeBuilder, *inputs: Value, axis: int = 1) -> Value:
    return b(nn.Concat(inputs, b.axis(axis, inputs[0].type.rank)))


@converter("Split")
def split(
    b: NodeBuilder,
    x: Value,
    split: Integers | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
) -> list[Value]:
    axis, count = b.axis(axis, x.type.rank), len(b.wanted)
    total = x.type.shape[axis]
    b.expect(num_outputs in (None, count), f"there are {count} outputs, not {num_outputs}")
    if split is not None and (sizes := b.sizes(split)):
        b.expect(len(sizes) == count, f"there are {count} outputs, but {len(sizes)} sizes")
    elif num_outputs:
        part = dims.ceildiv(total, count)
        sizes = [*[part] * (count - 1), total - part * (count - 1)]
    else:
        sizes = [total // count] * count
    b.require(equal(sum(sizes), total), f"the parts {list(sizes)} do not add up to {total}")
    results: list[Value] = []
    start = dims.ZERO
    for size in sizes:
        results.append(b(nn.Slice(x, axis, start, size, sources=b.sources(split))))
        start += size
    return results


@converter("Slice")
def slice_(
    b: NodeBuilder,
    x: Value,
    starts: Integers,
    ends: Integers,
    axes: Integers | None = None,
    steps: Integers | None = None,
) -> Value:
    count = len(b.elements(starts))
    chosen = b.axes(range(count) if axes is None else axes, x.type.rank)
    strides = [1] * count if steps is None else b.ints(steps)
    given = zip(chosen, b.elements(starts), b.elements(ends), strides, strict=True)
    for number, (axis, start, end, step) in enumerate(given):
        b.expect(step, "the step of a slice must not be 0")
        size, step = x.type.shape[axis], max(min(step, LIMIT), -LIMIT)
        if start is None or end is None:
            assert not isinstance(starts, Sequence) and not isinstance(ends, Sequence)
            bounds = (b.cast(b.pick(b.flatten(v), 0, number), I64) for v in (starts, ends))
            extent = _extent_from_data(b, b.scalar(size), step, *bounds)
        else:
            extent = _extent(b.facts, size, b.facts.simplify(start), b.facts.simplify(end), step)
        x = b(nn.Slice(x, axis, *extent, step, b.sources(starts, ends)))
    return x


def _extent_from_data(
    b: NodeBuilder, size: Value, step: int, start: Value, end: Value
) -> tuple[Dim, Dim]:
    """Like `_extent`, at run time."""

    def clamp(position: Value, low: int) -> Value:
        position = b.where(b.less(position, 0), b.add(position, size), position)
        return b.min(b.max(position, low), size if step > 0 else b.sub(size, 1))

    first, stop = clamp(start, 0), clamp(end, 0 if step > 0 else -1)
    count = b.max(b.div(b.add(b.sub(stop, first), step - 1 if step > 0 else step + 1), step), 0)
    return b.sizes(b.max(first, 0))[0], b.sizes(count)[0]


def _extent(facts: Facts, size: Dim, start: Dim, end: Dim, step: int) -> tuple[Dim, Dim]:
    """The first position and the number of elements.

    With a step of 1 constant bounds become minima alone, so that x[:k] and x[k:] add up to x.
    """

    def at_least_zero(value: Dim) -> Dim:
        return value if facts.proves(at_least(value, 0)) else dims.maximum(value, 0, facts.ranges)

    def smaller(a: Dim, b: Dim) -> Dim:
        return a if facts.proves(at_most(a, b)) else dims.minimum(a, b, facts.ranges)

    def clamp(position: Dim, low: int, high: Dim) -> Dim:
        if size.constant is None and (far := position.constant) and abs(far) >= _FAR:
            facts.require(at_most(size, abs(far) + min(low, 0) * (far < 0)), "the axis is too long")
            return high if far > 0 else dims.minimum(low, high, facts.ranges)
        if step == 1 and (position.constant or 0) < 0:
            return size - smaller(-position, size)
        position = at_least_zero(position + size * is_negative(position, facts) - low) + low
        return smaller(position, high)

    size = facts.simplify(size)
    if step > 0:
        first, stop = clamp(start, 0, size), clamp(end, 0, size)
        is_plain = step == 1 and end.constant is not None and 0 < (start.constant or 0) < _FAR
        span = stop - smaller(start, stop) if is_plain else at_least_zero(stop - first)
    else:
        first = clamp(start, 0, size - 1)
        span = at_least_zero(first - clamp(end, -1, size - 1))
    return first, dims.ceildiv(span, abs(step))


@converter("Expand")
def expand(b: NodeBuilder, x: Value, shape: Value) -> Value:
    sizes = b.sizes(shape)
    for size in sizes:
        b.require(at_least(size, 0), f"the size {size} is negative")
    return b(nn.Expand(x, b.facts.broadcast([x.type.shape, sizes]), b.sources(shape)))


@converter("Tile", since=6)
def tile(b: NodeBuilder, x: Value, repeats: Value) -> Value:
    return b(nn.Tile(x, b.sizes(repeats), b.sources(repeats)))


@converter("Pad", since=2)
def pad(
    b: NodeBuilder,
    x: Value,
    pads: Integers,
    value: Value | float | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
) -> Value:
    b.expect(mode in ("constant", "edge", "reflect", "wrap"), f"'{mode}' is not a mode of padding")
    rank = x.type.rank
    chosen = b.axes(range(rank) if axes is None else axes, rank)
    amounts = b.elements(pads)
    b.expect(len(amounts) == 2 * len(chosen), f"expected {2 * len(chosen)} pads")
    before, after = [dims.ZERO] * rank, [dims.ZERO] * rank
    for position, axis in enumerate(chosen):
        low = b.size_at(pads, position, signed=True)
        # If the pad depends on data, the new size gets the symbol, and so stays simple.
        high = b.size_at(pads, len(chosen) + position, least=-low - x.type.shape[axis])
        if mode != "constant":
            cut, rest = (dims.maximum(-amount, 0, b.facts.ranges) for amount in (low, high))
            x = b.slice(x, axis, cut, x.type.shape[axis] - cut - rest)
            low, high = (dims.maximum(amount, 0, b.facts.ranges) for amount in (low, high))
        before[axis], after[axis] = low, high
    if isinstance(value, int | float):
        value = b.like(value, x)
    border = None if value is None or value.type.size == 0 or mode != "constant" else value
    border = border and b.reshape(border, ())
    return b(nn.Pad(x, tuple(before), tuple(after), mode, border, b.sources(pads)))  # pyright: ignore[reportArgumentType]


@converter("DepthToSpace")
def depth_to_space(b: NodeBuilder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    b.expect(blocksize > 0 and mode in ("DCR", "CRD"), "the block size or the mode is invalid")
    n, c, h, w = x.type.shape
    depth = c // blocksize**2
    if mode == "DCR":
        x = b.transpose(b.reshape(x, (n, blocksize, blocksize, depth, h, w)), (0, 3, 4, 1, 5, 2))
    else:
        x = b.transpose(b.reshape(x, (n, depth, blocksize, blocksize, h, w)), (0, 1, 4, 2, 5, 3))
    return b.reshape(x, (n, depth, h * blocksize, w * blocksize))


@converter("SpaceToDepth")
def space_to_depth(b: NodeBuilder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    b.expect(blocksize > 0 and mode in ("DCR", "CRD"), "the block size or the mode is invalid")
    n, c, h, w = x.type.shape
    for size in h, w:
        b.require(equal(size % blocksize, 0), f"blocks of {blocksize} do not fill {size}")
    x = b.reshape(x, (n, c, h // blocksize, blocksize, w // blocksize, blocksize))
    x = b.transpose(x, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return b.reshape(x, (n, c * blocksize**2, h // blocksize, w // blocksize))
