"""Reductions, and the normalizations that are built on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import ClassVar, Literal

import numpy as np

from tenfold.dialects.nn.elementwise import widen
from tenfold.dialects.nn.op import Op, Permutation, Run
from tenfold.dialects.nn.types import TensorType, Value
from tenfold.dialects.nn.window import Layout, Spatial
from tenfold.ir import dtypes, primitives, scalar
from tenfold.ir.dtypes import Array
from tenfold.ir.scalar import ElementBuilder, Index, Reduction, Scalar
from tenfold.shapes import dims
from tenfold.shapes.dims import product
from tenfold.shapes.facts import Facts, at_least

_HEADROOM = 2.0**-32
"""Terms that are scaled by this add up without overflow."""


def reduce_axes(
    b: ElementBuilder,
    kind: Reduction,
    x: Value,
    axes: Sequence[int],
    index: Index,
    term: Callable[[Scalar], Scalar] = lambda value: value,
) -> Scalar:
    """Reduces `term` of the elements of x that share `index` outside `axes`."""

    def at(positions: Index) -> Scalar:
        moved = dict(zip(axes, positions, strict=True))
        return term(b.load(x, [moved.get(axis, i) for axis, i in enumerate(index)]))

    return b.reduce(kind, [x.type.shape[axis] for axis in axes], at)


def centre_of(b: ElementBuilder, shape: dims.Shape, element: Callable[[Index], Scalar]) -> Scalar:
    """The mean that a norm subtracts. Its rounding is relative to the spread of the elements and not
    to their size, so equal elements are centred to exactly 0.

    It sums the differences from one element: the smaller of two, in case the other is an outlier.
    """

    def smaller() -> Scalar:
        first, middle = element([dims.ZERO] * len(shape)), element([n // 2 for n in shape])
        return scalar.where(abs(first) < abs(middle), first, middle)

    pivot = b.choose([at_least(size, 1) for size in shape], smaller, lambda: 0)
    total = b.reduce("sum", shape, lambda index: (element(index) - pivot) * _HEADROOM)
    return pivot + total / (scalar.size(product(shape), total.dtype) * _HEADROOM)


def spread_of(
    b: ElementBuilder, shape: dims.Shape, element: Callable[[Index], Scalar], centre: Scalar
) -> Scalar:
    """The sum of the squared deviations from `centre`."""
    return b.reduce("sum", shape, lambda i: (element(i) - centre) * (element(i) - centre))


def moments_of(
    b: ElementBuilder, shape: dims.Shape, element: Callable[[Index], Scalar]
) -> tuple[Scalar, Scalar]:
    """The mean and the variance."""
    mean = centre_of(b, shape, element)
    return mean, spread_of(b, shape, element, mean) / scalar.size(product(shape), mean.dtype)


class Reduce(Op):
    """Reduces some axes to size 1. NaN propagates; nothing reduces to the identity."""

    name = "nn.reduce"
    input: Value
    kind: Literal["sum", "mean", "prod", "max", "min"]
    axes: tuple[int, ...]

    def infer_types(self, facts: Facts) -> TensorType:
        shape = self.input.type.shape
        for axis in self.axes:
            self.expect_axis(axis, len(shape))
        self.expect(list(self.axes) == sorted(set(self.axes)), "axes must be strictly increasing")
        self.expect_alike(self.input, kinds="fiub" if self.kind in ("max", "min") else "fiu")
        return self.input.type.with_shape(1 if i in self.axes else n for i, n in enumerate(shape))

    def evaluate(self, run: Run) -> Array:
        x = widen(run[self.input])
        low, high = dtypes.limits(x.dtype)
        if self.kind in ("max", "min"):
            function, initial = (np.max, low) if self.kind == "max" else (np.min, high)
            return function(x, self.axes, keepdims=True, initial=initial)
        if self.kind == "prod":
            return x.prod(self.axes, x.dtype, keepdims=True)
        total = x.sum(self.axes, dtypes.F64 if x.dtype == dtypes.F32 else x.dtype, keepdims=True)
        count = np.prod([x.shape[axis] for axis in self.axes]).astype(total.dtype)
        return total if self.kind == "sum" else primitives.divide(total, count)

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        if self.kind != "mean":
            return reduce_axes(b, self.kind, self.input, self.axes, index)
        total = reduce_axes(b, "sum", self.input, self.axes, index)
        return total / scalar.size(
            product(self.input.type.shape[a] for a in self.axes), total.dtype
        )

    def permuted(self, perm: Permutation, move: Callable[[Value], Value]) -> Op:
        return Reduce(move(self.input), self.kind, tuple(sorted(map(perm.index, self.axes))))


def softmax(x: Array, axis: int) -> Array:
    weights = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return weights / weights.sum(axis, keepdims=True)


class _SoftmaxBase(Op):
    input: Value
    axis: int

    def infer_types(self, facts: Facts) -> TensorType:
        self.expect_alike(self.input, kinds="f")
        self.expect_axis(self.axis, self.input.type.rank)
        return self.input.type

    def permuted(self, perm: Permutation, move: Callable[[Value], Value]) -> Op:
        return self.replace(input=move(self.input), axis=perm.index(self.axis))


class Softmax(_SoftmaxBase):
    """exp(x) over its sum along an axis."""

    name = "nn.softmax"

    def evaluate(self, run: Run) -> Array:
        return softmax(widen(run[self.input]), self.axis)

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        peak = reduce_axes(b, "max", self.input, [self.axis], index)
        total = reduce_axes(
            b, "sum", self.input, [self.axis], index, lambda x: scalar.exp(x - peak)
        )
        return scalar.exp(b.load(self.input, index) - peak) * (1 / total)


class LogSoftmax(_SoftmaxBase):
    """The logarithm of nn.softmax.

    The peak's own 1 stays out of the sum, so that a probability near 1 keeps its digits.
    """

    name = "nn.log_softmax"

    def evaluate(self, run: Run) -> Array:
        x = widen(run[self.input])
        x = x - x.max(self.axis, keepdims=True, initial=-np.inf)
        ties = (x == 0).sum(self.axis, keepdims=True) - 1
        return x - np.log1p(np.where(x == 0, 0, np.exp(x)).sum(self.axis, keepdims=True) + ties)

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        peak = reduce_axes(b, "max", self.input, [self.axis], index)

        def total(term: Callable[[Scalar], Scalar]) -> Scalar:
            return reduce_axes(b, "sum", self.input, [self.axis], index, lambda x: term(x - peak))

        return b.load(self.input, index) - peak - self.logarithm(total, scalar.exp)

    @staticmethod
    def logarithm(
        total: Callable[[Callable[[Scalar], Scalar]], Scalar], exp: Callable[[Scalar], Scalar]
    ) -> Scalar:
        """log(sum(exp(x))), where x is the elements less their peak. `total` sums a function of
        x."""
        ties = total(lambda x: x.equals(0).to(x.dtype)) - 1
        rest = total(lambda x: scalar.where(x.equals(0), 0, exp(x)))
        return scalar.apply("log1p", rest + ties)


def _standardize(x: Array, axes: tuple[int, ...], epsilon: float, centre: bool = True) -> Array:
    count = np.prod([x.shape[axis] for axis in axes])
    x = x.astype(dtypes.F64)
    if centre:
        x = x - x.sum(axes, keepdims=True) / count
    return x / np.sqrt((x * x).sum(axes, keepdims=True) / count + epsilon)


def _normalized(
    b: ElementBuilder, op: _AxisNorm | GroupNorm, x: Scalar, variance: Scalar, at: Index
) -> Scalar:
    """x / sqrt(variance + epsilon) * scale + bias, with the op's scale and bias read `at` an index."""
    y = x * (1 / scalar.sqrt(variance + op.epsilon))
    y = y if op.scale is None else y * b.load(op.scale, at)
    return y if op.bias is None else y + b.load(op.bias, at)


class _AxisNorm(Op):
    """The base of the norms over the axes from `axis` on. Scale and bias have the shape of those
    axes."""

    input: Value
    axis: int
    epsilon: float
    scale: Value | None = None
    bias: Value | None = None

    centres: ClassVar[bool]
    """Whether the mean is subtracted."""

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(range(self.axis, self.input.type.rank))

    def infer_types(self, facts: Facts) -> TensorType:
        self.expect_alike(self.input, self.scale, self.bias, kinds="f")
        self.expect_axis(self.axis, self.input.type.rank)
        for field in "scale", "bias":
            self.expect_shape(facts, field, self.input.type.shape[self.axis :])
        return self.input.type

    def evaluate(self, run: Run) -> Array:
        y = _standardize(run[self.input], self.axes, self.epsilon, self.centres)
        y = y if self.scale is None else y * widen(run[self.scale])
        return y if self.bias is None else y + widen(run[self.bias])

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        shape, own = self.input.type.shape[self.axis :], index[self.axis :]

        def cell(position: Index) -> Scalar:
            return b.load(self.input, [*index[: self.axis], *position])

        if self.centres:
            mean, variance = moments_of(b, shape, cell)
            return _normalized(b, self, cell(own) - mean, variance, own)
        squares = b.reduce("sum", shape, lambda i: cell(i) * cell(i))
        mean_square = squares / scalar.size(product(shape), squares.dtype)
        return _normalized(b, self, cell(own), mean_square, own)

    def permuted(self, perm: Permutation, move: Callable[[Value], Value]) -> Op | None:
        return self.replace(input=move(self.input)) if perm[self.axis :] == self.axes else None


class LayerNorm(_AxisNorm):
    """Gives the axes from `axis` on mean 0 and variance 1, then scales and shifts them."""

    name, centres = "nn.layer_norm", True


class RMSNorm(_AxisNorm):
    """Divides the axes from `axis` on by their root mean square, then scales and shifts them."""

    name, centres = "nn.rms_norm", False


class GroupNorm(Spatial):
    """Gives each group of channels mean 0 and variance 1, then scales and shifts each channel."""

    name = "nn.group_norm"
    groups: int
    epsilon: float
    scale: Value | None = None
    bias: Value | None = None
    layout: Layout = "nchw"

    def infer_types(self, facts: Facts) -> TensorType:
        self.expect_alike(self.input, self.scale, self.bias, kinds="f")
        _, channels, _ = self.split(self.checked_shape())
        self.expect(self.groups > 0, "groups must be positive")
        facts.unify(channels % self.groups, dims.ZERO, f"{self.groups} groups leave channels over")
        for field in "scale", "bias":
            self.expect_shape(facts, field, (channels,))
        return self.input.type

    def evaluate(self, run: Run) -> Array:
        x = self.channels_first(run[self.input])
        width = int(np.prod(x.shape[1:])) // self.groups
        y = _standardize(x.reshape(len(x), self.groups, width), (2,), self.epsilon).reshape(x.shape)
        per_channel = (x.shape[1],) + (1,) * (x.ndim - 2)
        y = y if self.scale is None else y * widen(run[self.scale]).reshape(per_channel)
        y = y if self.bias is None else y + widen(run[self.bias]).reshape(per_channel)
        return self.in_layout(y)

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        n, c, _ = self.split(index)
        _, channels, sizes = self.split(self.input.type.shape)
        width = channels // self.groups

        def cell(r: Index) -> Scalar:
            return b.load(self.input, self.join(n, c // width * width + r[0], r[1:]))

        mean, variance = moments_of(b, (width, *sizes), cell)
        return _normalized(b, self, b.load(self.input, index) - mean, variance, [c])
