"""Resampling of images."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from tenfold.dialects.nn.elementwise import widen
from tenfold.dialects.nn.op import Op, Run
from tenfold.dialects.nn.types import TensorType, Value
from tenfold.dialects.nn.window import Layout, Spatial
from tenfold.ir import dtypes, scalar
from tenfold.ir.dtypes import F32, I64, Array
from tenfold.ir.scalar import ElementBuilder, Index, Scalar
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import Facts, at_least

Number = Any
"""An array or a scalar of float32: the geometry is written once, for both."""

Mode = Literal["nearest", "linear", "cubic"]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
Coordinates = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]


def _where(condition: Number, a: Number, b: Number | float) -> Number:
    if isinstance(condition, Scalar):
        return scalar.where(condition, a, b)
    return np.where(condition, a, b)


def _floor(x: Number) -> Number:
    return scalar.floor(x) if isinstance(x, Scalar) else np.floor(x)


class Resize(Spatial):
    """Resamples the spatial axes to `sizes`. The parameters mean what they do in ONNX.

    An axis's scale is in `scales`, in the vector `factors`, or else is the ratio of its sizes.
    `region` has the starts and then the ends that tf_crop_and_resize takes; positions outside the
    image give `outside` there.
    """

    name = "nn.resize"
    sizes: tuple[Dim, ...]
    mode: Mode = "nearest"
    coordinates: Coordinates = "half_pixel"
    rounding: Rounding = "round_prefer_floor"
    scales: tuple[float, ...] = ()
    cubic: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False
    region: tuple[float, ...] = ()
    outside: float = 0.0
    layout: Layout = "nchw"
    sources: tuple[Value, ...] = ()
    factors: Value | None = None

    size_sources = "sources"

    def infer_types(self, facts: Facts) -> TensorType:
        rank, crops = len(self.sizes), self.coordinates == "tf_crop_and_resize"
        batch, channels, old = self.split(self.checked_shape(rank))
        self.expect_alike(self.input, kinds="fiub" if self.mode == "nearest" else "f")
        self.expect(len(self.scales) in (0, rank), f"expected {rank} scales")
        self.expect(all(0 < scale < 2**31 for scale in self.scales), "scales must be positive")
        self.expect(len(self.region) == 2 * rank * crops, "region does not suit the coordinates")
        self.expect(not (self.factors and self.scales), "scales and factors exclude each other")
        self.expect(not self.factors or self.factors.type.dtype == F32, "factors must be f32")
        self.expect_shape(facts, "factors", (dims.dim(rank),))
        for before, after in zip(old, self.sizes, strict=True):
            facts.require_nonnegative("size", after)
            if facts.divide(after, before) is None:
                facts.require(at_least(before, dims.minimum(after, 1)), "the image is empty")
        return self.input.type.with_shape(self.join(batch, channels, self.sizes))

    def channels_last(self, move: Callable[[Value], Value]) -> Op:
        return self.replace(input=move(self.input), layout="nhwc", sources=())

    def repeats(self, axis: int, facts: Facts) -> int | None:
        """How often each element of a spatial axis is copied, if that is all that happens to it."""
        old = self.split(self.input.type.shape)[2][axis]
        ratio = facts.divide(self.sizes[axis], old)
        factor = None if ratio is None else ratio.constant
        if not factor or self.factors or (self.scales and self.scales[axis] != factor):
            return None
        if self.coordinates.startswith("tf_"):
            return None
        if self.coordinates == "asymmetric":
            copies = self.rounding == "floor"
        else:
            copies = "half_pixel" in self.coordinates and self.rounding.startswith("round")
        return factor if factor == 1 or (self.mode == "nearest" and copies) else None

    def _strided(self, axis: int) -> tuple[int, list[int]] | None:
        """A stride and offsets, if position i is the mean of the cells at i * stride + offset.

        That holds when an axis shrinks by a power of 2, for which the coordinates are exact.
        """
        old, new = self.split(self.input.type.shape)[2][axis], self.sizes[axis]
        if self.factors or self.antialias or self.mode == "cubic":
            return None
        for stride in 2, 4, 8, 16:
            has_scale = self.scales and self.scales[axis] == 1 / stride and new == old // stride
            is_ratio = not self.scales and old == new * stride
            if (has_scale or is_ratio) and self.coordinates in ("half_pixel", "asymmetric"):
                centre = np.array((stride - 1) / 2 * (self.coordinates == "half_pixel"))
                around = [np.floor(centre), np.ceil(centre)]
                cells = [self._nearest(centre)] if self.mode == "nearest" else around
                # A neighbour of weight 0 still counts where it is not finite.
                if self.mode == "nearest" or cells[0] != cells[1]:
                    return stride, [int(cell) for cell in cells]
        return None

    def _scale(self, axis: int, old: Number, new: Number) -> Number:
        """The scale of an axis, for an op without `factors`, in the type of `old`."""
        return old * 0 + self.scales[axis] if self.scales else new / old

    def _centre(self, axis: int, i: Number, old: Number, new: Number, scale: Number) -> Number:
        """Where the result's position i lies in the input."""
        match self.coordinates:
            case "half_pixel":
                return (i + 0.5) / scale - 0.5
            case "half_pixel_symmetric":
                return (old - new / scale) * 0.5 + (i + 0.5) / scale - 0.5
            case "pytorch_half_pixel":
                return _where(new > 1, (i + 0.5) / scale - 0.5, 0)
            case "align_corners":
                return _where(new > 1, i * (old - 1) / (new - 1), 0)
            case "asymmetric":
                return i / scale
            case "tf_half_pixel_for_nn":
                return (i + 0.5) / scale
            case "tf_crop_and_resize":
                start, end = self.region[axis :: len(self.sizes)]
                spread = (old - 1) * start + i * (end - start) * (old - 1) / (new - 1)
                return _where(new > 1, spread, (old - 1) * (0.5 * (start + end)))

    def _nearest(self, centre: Number) -> Number:
        match self.rounding:
            case "floor":
                return _floor(centre)
            case "ceil":
                return -_floor(-centre)
            case "round_prefer_ceil":
                return _floor(centre + 0.5)
            case "round_prefer_floor":
                return -_floor(0.5 - centre)

    def _reach(self, axis: int) -> Dim:
        """How many cells on each side of a centre may count."""
        radius = 1 if self.mode == "linear" else 2
        if not self.antialias:
            return dims.dim(radius)
        if self.scales:
            return dims.dim(math.ceil(radius / min(self.scales[axis], 1)))
        old = self.split(self.input.type.shape)[2][axis]
        # A size that was rounded up stands for a scale that is smaller than the ratio.
        new = dims.maximum(self.sizes[axis], 1)
        return dims.maximum(dims.ceildiv(old * radius * (2 if self.factors else 1), new), radius)

    def _weight(self, cell: Number, centre: Number, old: Number, scale: Number) -> Number:
        x, a = abs(cell - centre), self.cubic
        if self.antialias:
            x = _where(scale < 1, x * scale, x)
        if self.mode == "linear":
            weight = _where(x < 1, 1 - x, 0)
        else:
            far = _where(x < 2, (((x - 5) * x + 8) * x - 4) * a, 0)
            weight = _where(x < 1, (x * (a + 2) - (a + 3)) * x * x + 1, far)
        return _where((cell >= 0) & (cell < old), weight, 0) if self.exclude_outside else weight

    def evaluate(self, run: Run) -> Array:
        x = self.channels_first(widen(run[self.input]))
        if 0 in (shape := (*x.shape[:2], *run.shape(self.sizes))):
            return self.in_layout(np.zeros(shape, x.dtype))
        beyond = np.zeros((), bool)
        for axis, size in enumerate(shape[2:]):
            if (factor := self.repeats(axis, Facts())) is not None:
                x = x.repeat(factor, axis + 2)
                continue
            old, new = np.array(x.shape[axis + 2], F32), np.array(size, F32)
            scale = run[self.factors][axis] if self.factors else self._scale(axis, old, new)
            centres = self._centre(axis, np.arange(size, dtype=F32), old, new, scale)
            centres = centres + np.zeros(size, F32)
            outside = (centres < 0) | (centres > old - 1)
            beyond = beyond | outside.reshape(size, *[1] * (len(shape) - axis - 3))
            x = self._resample(run, np.moveaxis(x, axis + 2, -1), axis, centres, old, scale)
            x = np.moveaxis(x, -1, axis + 2)
        outside = dtypes.convert(np.array(self.outside), x.dtype)
        return self.in_layout(np.where(beyond, outside, x) if self.region else x)

    def _resample(
        self, run: Run, x: Array, axis: int, centres: Array, old: Array, scale: Array
    ) -> Array:
        if self.mode == "nearest":
            return x.take(self._nearest(centres).astype(I64), -1, mode="clip")
        reach = run.size(self._reach(axis))
        cells = np.floor(centres)[:, None] + np.arange(1 - reach, 1 + reach, dtype=F32)
        weights = self._weight(cells, centres[:, None], old, scale)
        if self.antialias or self.exclude_outside:
            weights = weights / weights.sum(-1, keepdims=True)
        terms = x.take(cells.astype(I64), -1, mode="clip") * weights
        return (np.where(weights == 0, 0, terms) if self.antialias else terms).sum(-1)

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        n, c, position = self.split(index)
        old = self.split(self.input.type.shape)[2]
        inside: list[Scalar] = []

        def sample(source: Index) -> Scalar:
            """Interpolates along the axes that `source` does not hold yet."""
            if (axis := len(source)) == len(position):
                return b.load(self.input, self.join(n, c, source))
            if (factor := self.repeats(axis, b.facts)) is not None:
                return sample([*source, position[axis] // factor])
            if strided := self._strided(axis):
                cells = [sample([*source, position[axis] * strided[0] + k]) for k in strided[1]]
                return cells[0] * 0.5 + cells[1] * 0.5 if len(cells) == 2 else cells[0]
            sizes = scalar.size(old[axis], F32), scalar.size(self.sizes[axis], F32)
            scale = (
                b.load(self.factors, [dims.dim(axis)])
                if self.factors
                else self._scale(axis, *sizes)
            )
            centre = self._centre(axis, scalar.size(position[axis], F32), *sizes, scale)
            inside.append((centre >= 0) & (centre <= sizes[0] - 1))

            def at(cell: Scalar) -> Scalar:
                clamped = scalar.clamp(cell.to(I64), 0, scalar.size(old[axis] - 1))
                return sample([*source, b.index(clamped, old[axis])])

            if self.mode == "nearest":
                return at(self._nearest(centre))
            reach = self._reach(axis)

            def total(term: Callable[[Scalar, Scalar], Scalar]) -> Scalar:
                def tap(offset: Dim) -> Scalar:
                    cell = scalar.floor(centre) + scalar.size(offset + 1 - reach, F32)
                    return term(cell, self._weight(cell, centre, sizes[0], scale))

                if self.antialias:
                    return b.reduce("sum", [2 * reach], lambda r: tap(r[0]))
                first, *rest = (tap(dims.dim(offset)) for offset in range(2 * int(reach)))
                return sum(rest, first)

            dtype = dtypes.computed_in(self.input.type.dtype)

            def weighed(cell: Scalar, weight: Scalar) -> Scalar:
                """Antialiasing may reach beyond the filter, to cells that must not count."""
                term = at(cell) * weight.to(dtype)
                return scalar.where(weight.equals(0), 0, term) if self.antialias else term

            value = total(weighed)
            if self.antialias or self.exclude_outside:
                value = value / total(lambda _, weight: weight).to(dtype)
            return value

        value = sample([])
        outside = scalar.constant(self.outside, dtypes.F64).to(value.dtype)
        for condition in dict.fromkeys(inside) if self.region else ():
            value = scalar.where(condition, value, outside)
        return value
