"""The features of a detector's regions of interest."""

from __future__ import annotations

from itertools import product
from typing import Any, Literal

import numpy as np

from tenfold.dialects.nn.op import Op, Run
from tenfold.dialects.nn.types import TensorType, Value
from tenfold.errors import InputError
from tenfold.ir import scalar
from tenfold.ir.dtypes import I64, Array
from tenfold.ir.scalar import ElementBuilder, Index, Scalar
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import Facts, at_least

_MOST_SAMPLES = 2**16
"""How many samples may lie along one side of a bin."""


class RoiAlign(Op):
    """Divides regions of [N, H, W, C] into `bins`, and samples each bin bilinearly: [R, *bins, C].

    `boxes` is [R, 2, 2]: for the rows and the columns, the start and the extent of a bin.
    `samples` is [R, 2], how many lie along each side of a bin. `images` picks each region's image.
    The result is the mean of the samples, or the largest of all their weighted cells. A sample that
    lies more than a cell outside the image is 0.
    """

    name = "nn.roi_align"
    input: Value
    boxes: Value
    samples: Value
    images: Value
    bins: tuple[int, ...]
    kind: Literal["mean", "max"] = "mean"

    def infer_types(self, facts: Facts) -> TensorType:
        self.expect_alike(self.input, self.boxes, kinds="f")
        self.expect_alike(self.samples, self.images, kinds="i")
        self.expect(self.input.type.rank == 4, "the input must have rank 4")
        self.expect(len(self.bins) == 2 and min(self.bins) > 0, "bins must be two positive numbers")
        count = self.images.type.size
        for field, shape in ("images", ()), ("samples", (2,)), ("boxes", (2, 2)):
            self.expect_shape(facts, field, dims.shape_of((count, *shape)))
        for size in self.input.type.shape[:3]:
            facts.require(at_least(size, dims.minimum(count, 1)), "there is no image to sample")
        return self.input.type.with_shape(
            dims.shape_of((count, *self.bins, self.input.type.shape[3]))
        )

    def evaluate(self, run: Run) -> Array:
        x, y = run[self.input], np.zeros(run.shape(self.result.type.shape), self.input.type.dtype)
        for r, (image, counts) in enumerate(zip(run[self.images], run[self.samples], strict=True)):
            if not (0 <= image < len(x) and counts.min() >= 0 and counts.max() < _MOST_SAMPLES):
                raise InputError("an index is out of range")
            if counts.all():
                sides = zip(run[self.boxes][r], self.bins, counts, x.shape[1:3], strict=True)
                (rows, above), (columns, beside) = (_taps(*side) for side in sides)
                cells = np.pad(x[image], [(0, 1), (0, 1), (0, 0)])[rows[..., None, None], columns]
                terms = cells * (above[..., None, None] * beside)[..., None]
                y[r] = (
                    terms.max((1, 3)) if self.kind == "max" else terms.sum((1, 3)) / counts.prod()
                )
        return y

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        r, *bins, channel = index
        batch, *sizes, _ = self.input.type.shape
        image, dtype = b.index(b.load(self.images, [r]), batch), self.boxes.type.dtype
        counts = [b.load(self.samples, [r, dims.dim(axis)]) for axis in range(2)]

        def taps(axis: int, sample: Dim) -> tuple[Scalar, list[tuple[Dim, Scalar]]]:
            start, extent = (b.load(self.boxes, dims.shape_of([r, axis, k])) for k in range(2))
            within = (scalar.size(sample, dtype) + 0.5) * extent / counts[axis].to(dtype)
            at, last = start + scalar.size(bins[axis], dtype) * extent + within, sizes[axis] - 1
            inside = (at >= -1) & (at <= scalar.size(sizes[axis], dtype))
            held = scalar.where(inside, scalar.clamp(at, 0, scalar.size(last, dtype)), 0)
            low = scalar.floor(held)
            high = scalar.minimum(low.to(I64) + 1, scalar.size(last))
            pairs = (low.to(I64), 1 - (held - low)), (high, held - low)
            return inside, [(b.index(cell, sizes[axis]), weight) for cell, weight in pairs]

        def sample(at: Index) -> Scalar:
            (in_height, rows), (in_width, columns) = taps(0, at[0]), taps(1, at[1])
            first, *others = (
                b.load(self.input, [image, row, column, channel]) * (above * beside)
                for (row, above), (column, beside) in product(rows, columns)
            )
            for term in others:
                first = scalar.maximum(first, term) if self.kind == "max" else first + term
            return scalar.where(in_height & in_width, first, 0)

        extents = [b.index(count, _MOST_SAMPLES) for count in counts]
        total = b.reduce("max" if self.kind == "max" else "sum", extents, sample)
        area = (counts[0] * counts[1]).to(dtype)
        return scalar.where(area > 0, total if self.kind == "max" else total / area, 0)


def _taps(region: Array, bins: int, count: Any, size: int) -> tuple[Array, Array]:
    """Along one axis: the cells of each bin and their weights, both as [bins, 2 * count].

    A sample that lies outside has the cell `size`.
    """
    start, extent = region
    steps = [np.arange(n, dtype=region.dtype) for n in (bins, count)]
    at = (start + steps[0] * extent)[:, None] + (steps[1] + 0.5) * extent / int(count)
    inside = (at >= -1) & (at <= size)
    held = np.where(inside, at.clip(0, size - 1), 0)
    low = np.floor(held)
    cells = np.concatenate([low, np.minimum(low + 1, size - 1)], 1).astype(I64)
    return np.where(np.tile(inside, 2), cells, size), np.concatenate(
        [1 - (held - low), held - low], 1
    )
