"""Sampling of images at positions that are data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from itertools import product
from typing import Any

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.converters.windows import filter_window
from tenfold.frontend.registry import converter
from tenfold.ir import dtypes
from tenfold.ir.dtypes import F32, F64, I64
from tenfold.shapes import dims
from tenfold.shapes.facts import equal

Tap = tuple[Value, Value | None]
"""A pixel that a sample reads: its index on one axis, as a float, and its weight, or None for 1."""

_MOST_CELLS = 256


def linear_taps(b: NodeBuilder, position: Value) -> list[Tap]:
    low = b(nn.Floor(position))
    fraction = b.sub(position, low)
    return [(low, b.sub(1, fraction)), (b.add(low, 1), fraction)]


def _cubic_taps(b: NodeBuilder, position: Value) -> list[Tap]:
    def weight(x: Value, *coefficients: float) -> Value:
        first, *rest = (b.like(coefficient, x) for coefficient in coefficients)
        return reduce(lambda total, coefficient: b.add(b.mul(total, x), coefficient), rest, first)

    low = b(nn.Floor(position))
    fraction = b.sub(position, low)
    distances = b.add(fraction, 1), fraction, b.sub(1, fraction), b.sub(2, fraction)
    near, far = (1.25, -2.25, 0, 1), (-0.75, 3.75, -6, 3)
    parts = zip(range(-1, 3), distances, (far, near, near, far), strict=True)
    return [(b.add(low, offset), weight(x, *polynomial)) for offset, x, polynomial in parts]


def interpolated(b: NodeBuilder, x: Value, taps: Sequence[Sequence[Tap]]) -> Value:
    """[N, C, *sizes] at [N, P, 1] places, as [N, P, C]. Outside, the image is 0.

    With the channels last, one index serves a vector of them.
    """
    if math.prod(map(len, taps)) > _MOST_CELLS:
        b.refuse(f"with more than {_MOST_CELLS} cells for each sample")
    n, c, *sizes = x.type.shape
    flat = b.transpose(b.reshape(x, (n, c, dims.product(sizes))), (0, 2, 1))
    choices: list[list[tuple[Value, Value, Value | None]]] = []
    for axis, along in enumerate(taps):
        choices.append([])
        for cell, weight in along:
            index = b.cast(cell, I64)
            held = b.max(b.min(index, b.scalar(sizes[axis] - 1)), 0)
            offset = b.mul(held, b.scalar(dims.product(sizes[axis + 1 :])))
            choices[-1].append((offset, b.equal(held, index), weight))
    terms: list[Value] = []
    for corner in product(*choices):
        offsets, insides, weights = zip(*corner, strict=True)
        cells = b(nn.GatherND(flat, reduce(b.add, offsets), 1))
        cells = b.where(reduce(b.both, insides), cells, 0)
        factors: list[Value] = [weight for weight in weights if weight]
        terms.append(reduce(b.mul, factors, cells))
    return reduce(b.add, terms)


@converter("GridSample")
def grid_sample(
    b: NodeBuilder,
    x: Value,
    grid: Value,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Value:
    mode = mode.removeprefix("bi")
    b.expect(mode in ("nearest", "linear", "cubic"), f"'{mode}' is not a mode")
    b.expect(padding_mode in ("zeros", "border", "reflection"), f"'{padding_mode}' is no padding")
    (n, c, *sizes), (batch, *output, count) = x.type.shape, grid.type.shape
    b.require(equal(count, len(sizes)), "the grid needs a coordinate for each spatial axis")
    b.require(equal(n, batch), "the input and the grid differ in batch")
    wide = F64 if F64 in (x.type.dtype, grid.type.dtype) or dtypes.is_integer(x.type.dtype) else F32
    grid = b.reshape(b.cast(grid, wide), (n, dims.product(output), 1, count))

    def padded(position: Value, size: Value) -> Value:
        last = b.sub(size, 1)
        if padding_mode == "reflection":
            low, span = (0, last) if align_corners else (-0.5, size)
            phase = b.rem(b(nn.Abs(b.sub(position, low))), b.max(b.mul(span, 2), 1))
            position = b.add(b.min(phase, b.sub(b.mul(span, 2), phase)), low)
        return position if padding_mode == "zeros" else b.max(b.min(position, last), 0)

    taps: list[list[Tap]] = []
    for axis, extent in enumerate(sizes):
        size, shifted = b.scalar(extent, wide), b.add(b.pick(grid, 3, len(sizes) - 1 - axis), 1)
        if align_corners:
            position = b.mul(b.div(shifted, 2), b.sub(size, 1))
        else:
            position = b.div(b.sub(b.mul(shifted, size), 1), 2)
        if mode == "cubic":
            taps.append([(padded(cell, size), weight) for cell, weight in _cubic_taps(b, position)])
        elif mode == "linear":
            taps.append(linear_taps(b, padded(position, size)))
        else:
            taps.append([(b(nn.Round(padded(position, size))), None)])
    y = interpolated(b, x if mode == "nearest" else b.cast(x, wide), taps)
    return b.move_axis(b.reshape(b.cast(y, x.type.dtype), (n, *output, c)), len(output) + 1, 1)


@converter("AffineGrid")
def affine_grid(b: NodeBuilder, theta: Value, size: Value, *, align_corners: int = 0) -> Value:
    n, _, *sizes = b.sizes(size)
    dtype, rank = dtypes.computed_in(theta.type.dtype), len(sizes)
    matrix = b.reshape(b.cast(theta, dtype), (n, *[1] * rank, rank, rank + 1))
    grid = b.pick(matrix, rank + 2, rank)
    for axis, extent in enumerate(sizes):
        twice, count = b.mul(b.iota(extent, rank - axis, dtype), 2), b.scalar(extent, dtype)
        if align_corners:
            position = b.div(twice, b.max(b.sub(count, 1), 1))
        else:
            position = b.div(b.add(twice, 1), count)
        grid = b.add(grid, b.mul(b.sub(position, 1), b.pick(matrix, rank + 2, rank - 1 - axis)))
    return b.cast(grid, theta.type.dtype)


@converter("DeformConv")
def deformable_conv(
    b: NodeBuilder,
    x: Value,
    w: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **geometry: Any,
) -> Value:
    """Samples the cells under each tap, and convolves those pointwise."""
    window = filter_window(b, x, w, **geometry)
    kernel = window.kernel
    (n, c, *sizes), rank, count = x.type.shape, window.rank, math.prod(kernel)
    output, images = window.output(tuple(sizes), b.facts), n * offset_group

    def by_places(x: Value) -> Value:
        """[images, taps, outputs] as [images, outputs * taps, 1]."""
        moved = b.transpose(b.reshape(x, (images, count, dims.product(output))), (0, 2, 1))
        return b.reshape(moved, (images, dims.product(output) * count, 1))

    offsets = b.reshape(b.widen(offsets), (images, *kernel, rank, *output))
    taps: list[list[Tap]] = []
    for axis in range(rank):
        tap = b.mul(b.iota(kernel[axis], 2 * rank - 1 - axis), window.all_dilations[axis])
        start = b.mul(b.iota(output[axis], rank - 1 - axis), window.all_strides[axis])
        cell = b.cast(b.sub(b.add(tap, start), b.scalar(window.before[axis])), offsets.type.dtype)
        taps.append(linear_taps(b, by_places(b.add(cell, b.pick(offsets, 1 + rank, axis)))))
    image = b.reshape(b.widen(x), (images, c // offset_group, *sizes))
    cells = interpolated(b, image, taps)
    cells = cells if mask is None else b.mul(cells, by_places(b.widen(mask)))
    # The features of a group are its taps, each with all its channels.
    cells = b.reshape(cells, (n, offset_group, dims.product(output), count, c // offset_group))
    cells = b.reshape(b.transpose(cells, (0, 2, 3, 1, 4)), (n, *output, count, group, c // group))
    cells = b.reshape(b.move_axis(cells, rank + 2, rank + 1), (n, *output, count * c))
    outputs, inputs = w.type.shape[:2]
    w = b.transpose(b.reshape(b.widen(w), (outputs, inputs, count)), (0, 2, 1))
    cells, w = b.move_axis(cells, rank + 1, 1), b.reshape(w, (outputs, count * inputs, *[1] * rank))
    y = b(nn.Conv(cells, w, nn.Window((1,) * rank), bias and b.widen(bias), group))
    return b.cast(y, x.type.dtype)
