"""The ops of object detectors."""

from __future__ import annotations

import math

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.converters.ordering import coordinates, true_positions
from tenfold.frontend.registry import converter
from tenfold.ir.dtypes import BOOL, I64
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import equal

_FEW = 512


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
    overlap = b.like(0, boxes) if overlap is None else b.reshape(overlap, ())
    limit = b.constant(0, I64) if limit is None else b.reshape(limit, ())

    def among_the_best(count: Dim) -> tuple[Value, Value]:
        """Their order, and which of them stay."""
        order = b(nn.TopK(b.where(passes, scores, -math.inf), 2, count))
        ordered = b(nn.GatherND(corners, b.unsqueeze(order, 3), 1))
        candidates = b.reshape(b(nn.GatherElements(passes, order, 2)), (batch * classes, count))
        rows = b.reshape(ordered, (batch * classes, count, 4))
        return order, b(nn.Suppress(rows, candidates, overlap, limit))

    if least_score is None and (known := b.known(limit)) is not None and 0 < known < _FEW:
        # Sorting all would take longest. A trial shows whether the best few reach the limit.
        few = dims.minimum(2 * int(known) + 16, size)
        stayed = b.reduce("sum", b.cast(among_the_best(few)[1], I64), [1])
        is_enough = b.less_equal(limit, b.reduce("min", stayed, [0, 1], keep=False))
        (size,) = b.sizes(b.where(is_enough, b.scalar(few), b.scalar(size)))
    order, stays = among_the_best(size)
    positions = true_positions(b, stays)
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
    b.expect(mode in ("avg", "max"), f"'{mode}' is not a mode")
    b.expect(x.type.rank == 4 and regions.type.rank == 2, "X must have rank 4, and rois rank 2")
    centred = b.opset >= 16 and coordinate_transformation_mode == "half_pixel"
    corners = b.sub(b.mul(b.widen(regions), spatial_scale), 0.5 if centred else 0)
    start, end = (b.flip(b.slice(corners, 1, first, 2), 1) for first in (0, 2))
    bins = output_height, output_width
    extent = b.sub(end, start) if centred else b.max(b.sub(end, start), 1)
    extent = b.div(extent, b.constant(bins, extent.type.dtype))
    samples = b.max(b.cast(b(nn.Ceil(extent)), I64), 0)
    samples = b.full(extent.type.shape, sampling_ratio, I64) if sampling_ratio > 0 else samples
    image, placed = b.transpose(b.widen(x), (0, 2, 3, 1)), b.stack([start, extent], 2)
    kind = "mean" if mode == "avg" else "max"
    y = b(nn.RoiAlign(image, placed, samples, b.cast(images, I64), bins, kind))
    return b.cast(b.transpose(y, (0, 3, 1, 2)), x.type.dtype)
