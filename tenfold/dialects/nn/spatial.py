"""The ops that slide a window over an image."""

from __future__ import annotations

import math
from functools import reduce
from typing import Literal

import numpy as np

from tenfold.dialects.nn.elementwise import widen
from tenfold.dialects.nn.movement import delinearize
from tenfold.dialects.nn.op import Run
from tenfold.dialects.nn.types import TensorType, Value
from tenfold.dialects.nn.window import Layout, Spatial, Window
from tenfold.ir import dtypes, scalar
from tenfold.ir.dtypes import Array
from tenfold.ir.scalar import ElementBuilder, Index, Scalar
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, product, shape_of
from tenfold.shapes.facts import Condition, Facts, at_least, at_most


class Conv(Spatial):
    """Convolution. In either layout the filter is [outputs, inputs / groups, *kernel]."""

    name = "nn.conv"
    filter: Value
    window: Window
    bias: Value | None = None
    groups: int = 1
    layout: Layout = "nchw"

    def infer_types(self, facts: Facts) -> TensorType:
        self.expect_alike(self.input, self.filter, self.bias, kinds="fi")
        batch, channels, sizes = self.split(self.checked_shape(self.window.rank))
        self.expect(self.filter.type.rank == len(sizes) + 2, "input and filter differ in rank")
        self.expect(self.groups > 0, "groups must be positive")
        outputs, inputs, *_ = self.filter.type.shape
        self.expect_shape(facts, "filter", shape_of((outputs, inputs, *self.window.kernel)))
        facts.unify(channels, inputs * self.groups, "input and filter differ in channels")
        facts.unify(outputs % self.groups, dims.ZERO, f"{self.groups} groups leave outputs over")
        self.expect_shape(facts, "bias", (outputs,))
        return self.input.type.with_shape(
            self.join(batch, outputs, self.window.output(sizes, facts))
        )

    def evaluate(self, run: Run) -> Array:
        x, w = widen(self.channels_first(run[self.input])), widen(run[self.filter])
        _, _, output = self.split(self.result.type.shape)
        positions = math.prod(run.shape(output))
        kernels = w.reshape(self.groups, len(w) // self.groups, w.shape[1], math.prod(w.shape[2:]))
        y = sum(
            kernels[..., tap].copy() @ cells.reshape(len(x), self.groups, w.shape[1], positions)
            for tap, cells in enumerate(self.window.taps(run, x, output, 0))
        )
        y = np.reshape(y, (len(x), len(w), positions))
        y = y if self.bias is None else y + widen(run[self.bias])[:, None]
        return self.in_layout(y.reshape(len(x), len(w), *run.shape(output)))

    def flops(self) -> dims.Dim:
        return 2 * self.result.type.size * dims.product(self.filter.type.shape[1:])

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        n, output, position = self.split(index)
        outputs, inputs, *_ = self.filter.type.shape
        first = output // (outputs // self.groups) * inputs if self.groups > 1 else 0

        def term(r: Index) -> Scalar:
            *tap, c = r
            x = b.load(self.input, self.join(n, first + c, self.window.source(position, tap)), 0)
            return x * b.load(self.filter, [output, c, *tap])

        total = b.reduce("sum", [*self.window.kernel, inputs], term)
        return total if self.bias is None else total + b.load(self.bias, [output])


class Pool(Spatial):
    """The maximum or the mean under a window. Padding counts in a mean only with `count_pads`."""

    name = "nn.pool"
    kind: Literal["max", "mean"]
    window: Window
    count_pads: bool = False
    layout: Layout = "nchw"

    def infer_types(self, facts: Facts) -> TensorType:
        self.expect_alike(self.input, kinds="fiu" if self.kind == "max" else "f")
        batch, channels, sizes = self.split(self.checked_shape(self.window.rank))
        return self.input.type.with_shape(
            self.join(batch, channels, self.window.output(sizes, facts))
        )

    def evaluate(self, run: Run) -> Array:
        x, window = widen(self.channels_first(run[self.input])), self.window
        _, _, output = self.split(self.result.type.shape)
        if self.kind == "max":
            lowest, _ = dtypes.limits(x.dtype)
            return self.in_layout(reduce(np.maximum, window.taps(run, x, output, lowest)))
        total = reduce(np.add, window.taps(run, x, output, 0))
        counted = np.ones((1, 1, *x.shape[2:]), x.dtype)
        if self.count_pads:
            pads = zip(run.shape(window.before), run.shape(window.after), strict=True)
            counted = np.pad(counted, [(0, 0), (0, 0), *pads], constant_values=1)
            window = Window(window.kernel, window.strides, window.dilations)
        return self.in_layout(total / reduce(np.add, window.taps(run, counted, output, 0)))

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        n, c, position = self.split(index)
        window = self.window

        def cell(tap: Index, outside: float) -> Scalar:
            at = self.join(n, c, window.source(position, tap))
            return b.load(self.input, at, outside if window.leaves_image else None)

        if self.kind == "max":
            lowest, _ = dtypes.limits(self.input.type.dtype)
            return b.reduce("max", window.kernel, lambda tap: cell(tap, lowest))
        total = b.reduce("sum", window.kernel, lambda tap: cell(tap, 0))
        count = product(self.covered(axis, i) for axis, i in enumerate(position))
        return total / scalar.size(count, total.dtype)

    def covered(self, axis: int, position: Dim) -> Dim:
        """How many cells a mean counts along a spatial axis, with the window at `position`."""
        window = self.window
        if not window.leaves_image or (self.count_pads and not window.ceil):
            return dims.dim(window.kernel[axis])
        low, high = dims.ZERO, self.split(self.input.type.shape)[2][axis]
        if self.count_pads:
            low, high = -window.before[axis], high + window.after[axis]
        start = position * window.all_strides[axis] - window.before[axis]
        gap = window.all_dilations[axis]
        first = dims.maximum(dims.ceildiv(low - start, gap), 0)
        stop = dims.minimum(dims.ceildiv(high - start, gap), window.kernel[axis])
        return dims.maximum(stop - first, 0)


class Unfold(Spatial):
    """The cells under each window position: [N, C * kh * kw, positions], transposed if nhwc.

    Cells outside the image are 0, or the zero point.
    """

    name = "nn.unfold"
    window: Window
    layout: Layout = "nchw"

    moves_data = True

    def positions(self, facts: Facts) -> dims.Shape:
        return self.window.output(self.split(self.input.type.shape)[2], facts)

    def infer_types(self, facts: Facts) -> TensorType:
        self.expect(self.window.rank == 2, "the window must have two axes")
        batch, channels, _ = self.split(self.checked_shape(2))
        features = channels * math.prod(self.window.kernel)
        return self.input.type.with_shape(
            self.join(batch, features, [product(self.positions(facts))])
        )

    def evaluate(self, run: Run) -> Array:
        x, zero = self.channels_first(run[self.input]), self.input.type.zero_point
        cells = np.stack(list(self.window.taps(run, x, self.positions(Facts()), zero)), 2)
        batch, features, positions = self.split(run.shape(self.result.type.shape))
        return self.in_layout(cells.reshape(batch, features, *positions))

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        n, feature, (place,) = self.split(index)
        _, channels, _ = self.split(self.input.type.shape)
        c, *tap = delinearize(feature, shape_of((channels, *self.window.kernel)))
        cell = self.window.source(delinearize(place, self.positions(b.facts)), tap)
        return b.load(self.input, self.join(n, c, cell), self.input.type.zero_point)


class Fold(Spatial):
    """The adjoint of nn.unfold, on any number of axes: adds each cell to its place in an image."""

    name = "nn.fold"
    sizes: tuple[Dim, ...]
    window: Window
    layout: Layout = "nchw"

    def infer_types(self, facts: Facts) -> TensorType:
        self.expect_alike(self.input, kinds="fiu")
        self.expect(len(self.sizes) == self.window.rank, f"expected {self.window.rank} sizes")
        facts.require_nonnegative("size", *self.sizes)
        batch, features, (positions,) = self.split(self.checked_shape(1))
        counts, taps = self.window.output(self.sizes, facts), math.prod(self.window.kernel)
        facts.unify(positions, product(counts), "input and image differ in window positions")
        facts.unify(features % taps, dims.ZERO, f"{taps} taps leave features over")
        return self.input.type.with_shape(self.join(batch, features // taps, self.sizes))

    def evaluate(self, run: Run) -> Array:
        x, sizes = widen(self.channels_first(run[self.input])), run.shape(self.sizes)
        places = np.arange(math.prod(sizes)).reshape(1, 1, *sizes)
        taps = list(self.window.taps(run, places, self.window.output(self.sizes, Facts()), -1))
        channels = x.shape[1] // len(taps)
        image = np.zeros((len(x), channels, places.size + 1), x.dtype)  # The last is the padding.
        for tap, under in enumerate(taps):
            image[..., under.ravel()] += x[:, tap :: len(taps)]
        return self.in_layout(image[..., :-1].reshape(len(x), channels, *sizes))

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        n, c, place = self.split(index)
        window, counts = self.window, self.window.output(self.sizes, b.facts)
        # Without gaps, only every stride-th tap can lie on a given cell.
        pairs = zip(window.all_strides, window.all_dilations, strict=True)
        steps = [stride if gap == 1 else 1 for stride, gap in pairs]

        def term(r: Index) -> Scalar:
            feature, position, conditions = c, dims.ZERO, list[Condition]()
            for axis, size in enumerate(window.kernel):
                cell, stride = place[axis] + window.before[axis], window.all_strides[axis]
                tap = cell % steps[axis] + r[axis] * steps[axis]
                start = cell - tap * window.all_dilations[axis]
                conditions += at_most(tap, size - 1), at_most(start % stride, 0)
                conditions += (
                    at_least(start // stride, 0),
                    at_most(start // stride + 1, counts[axis]),
                )
                feature, position = feature * size + tap, position * counts[axis] + start // stride
            at = self.join(n, feature, [position])
            return b.choose(conditions, lambda: b.load(self.input, at), lambda: 0)

        return b.reduce("sum", list(map(dims.ceildiv, window.kernel, steps)), term)
