"""The ops of object detectors."""

from __future__ import annotations

import math
from functools import reduce

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.converters.ordering import coordinates, true_positions
from tenfold.frontend.converters.sampling import Tap, linear_taps, weighted_cells
from tenfold.frontend.registry import converter
from tenfold.ir.dtypes import BOOL, I64
from tenfold.shapes import dims
from tenfold.shapes.facts import equal


@converter("NonMaxSuppression")
def non_max_suppression(
    b: NodeBuilder,
    boxes: Value,
    scores: Value,
    limit: Value | None = None,
    overlap: Value | None = None,
    least_score: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    batch, classes, size = scores.type.shape
    for actual, wanted in zip(boxes.type.shape, (batch, size, 4), strict=True):
        b.require(equal(actual, wanted), "the boxes and the scores differ in shape")
    first, second = b.slice(boxes, 2, 0, 2), b.slice(boxes, 2, 2, 2)
    if center_point_box:
        first, second = b.sub(first, b.div(second, 2)), b.add(first, b.div(second, 2))
    corners = b.concat([b.min(first, second), b.max(first, second)], 2)
    passes = b.full(scores.type.shape, True, BOOL)
    if least_score is not None:  # Few boxes pass, and only as many need sorting.
        passes = b.less(b.reshape(least_score, ()), scores)
        most = b.reduce("max", b.reduce("sum", b.cast(passes, I64), [2]), [0, 1])
        (size,) = b.sizes(b.max(most, 0))
    order = b(nn.TopK(b.where(passes, scores, -math.inf), 2, size))
    ordered = b(nn.GatherND(corners, b.unsqueeze(order, 3), 1))
    candidates = b(nn.GatherElements(passes, order, 2))
    stays = nn.Suppress(
        b.reshape(ordered, (batch * classes, size, 4)),
        b.reshape(candidates, (batch * classes, size)),
        b.like(0, boxes) if overlap is None else b.reshape(overlap, ()),
        b.constant(0, I64) if limit is None else b.reshape(limit, ()),
    )
    positions = true_positions(b, b(stays))
    image, class_, _ = coordinates(b, positions, order.type.shape)
    return b.stack([image, class_, b.take(b.flatten(order), positions)], 1)


@converter("RoiAlign")
def roi_align(
    b: NodeBuilder,
    x: Value,
    regions: Value,
    images: Value,
    *,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    coordinate_transformation_mode: str = "half_pixel",
) -> Value:
    """Every bin gets as many samples as the largest needs, and the spare ones are masked."""
    b.expect(mode in ("avg", "max"), f"'{mode}' is not a mode")
    centred = b.opset >= 16 and coordinate_transformation_mode == "half_pixel"
    corners = b.sub(b.mul(b.widen(regions), spatial_scale), 0.5 if centred else 0)
    count, dtype = regions.type.shape[0], corners.type.dtype
    positions: list[Value] = []
    used: list[Value] = []
    for axis, bins in enumerate((output_height, output_width)):
        start, end = (b.reshape(b.pick(corners, 1, k - axis), (count, 1, 1, 1, 1)) for k in (1, 3))
        width = b.div(b.sub(end, start) if centred else b.max(b.sub(end, start), 1), bins)
        samples = b.like(sampling_ratio, width) if sampling_ratio > 0 else b(nn.Ceil(width))
        (most,) = b.sizes(b.max(b.reduce("max", b.cast(samples, I64), range(samples.type.rank)), 1))
        bin_, sample = b.iota(bins, 3 - axis, dtype), b.iota(most, 1 - axis, dtype)
        within = b.div(b.mul(b.add(sample, 0.5), width), samples)
        positions.append(b.add(b.add(start, b.mul(bin_, width)), within))
        used.append(b.less(sample, samples))
    shape = b.facts.broadcast(position.type.shape for position in positions)
    with_iteration = inside = b.expand(b.both(*used), shape)
    taps: list[list[Tap]] = []
    for position, extent in zip(positions, x.type.shape[2:], strict=True):
        size = b.scalar(extent, dtype)
        inside = b.both(inside, b.both(b.less_equal(-1, position), b.less_equal(position, size)))
        held = b.expand(b.max(b.min(position, b.sub(size, 1)), 0), shape)
        taps.append(linear_taps(b, b.reshape(held, (count, 1, dims.product(shape[1:])))))
    terms = weighted_cells(b, b.take(b.widen(x), images), taps)
    values = reduce(b.add if mode == "avg" else b.max, terms)
    values = b.reshape(values, (count, x.type.shape[1], *shape[1:]))
    values, with_iteration = (
        b.where(b.unsqueeze(inside, 1), values, 0),
        b.unsqueeze(with_iteration, 1),
    )
    samples = b.reduce("sum", b.cast(with_iteration, dtype), (4, 5), keep=False)
    if mode == "avg":
        y = b.div(b.reduce("sum", values, (4, 5), keep=False), samples)
    else:
        y = b.reduce("max", b.where(with_iteration, values, -math.inf), (4, 5), keep=False)
    return b.cast(b.where(b.equal(samples, 0), 0, y), x.type.dtype)
