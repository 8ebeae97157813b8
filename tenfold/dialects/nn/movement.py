"""Ops that only move data.

Their sizes are parameters. `sources` holds the tensors that the model computed those sizes in: they
are never read, and are kept only until the shape passes have dealt with them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, TypeVar

import numpy as np

from tenfold.dialects.nn.elementwise import broadcast_index
from tenfold.dialects.nn.op import Op, Permutation, Run
from tenfold.dialects.nn.types import TensorType, Value, tensor
from tenfold.ir import scalar
from tenfold.ir.dtypes import I64, Array
from tenfold.ir.scalar import ElementBuilder, Index, Scalar
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, Shape, product
from tenfold.shapes.facts import Condition, Facts, at_least, at_most, equal

T = TypeVar("T")


def permute(items: Sequence[T], perm: Permutation) -> tuple[T, ...]:
    return tuple(items[axis] for axis in perm)


def invert(perm: Permutation) -> Permutation:
    return tuple(perm.index(axis) for axis in range(len(perm)))


def replaced(items: Sequence[T], axis: int, item: T) -> tuple[T, ...]:
    return (*items[:axis], item, *items[axis + 1 :])


def linearize(index: Index, shape: Shape) -> Dim:
    offset = dims.ZERO
    for i, size in zip(index, shape, strict=True):
        offset = offset * size + i
    return offset


def delinearize(offset: Dim, shape: Shape) -> list[Dim]:
    index: list[Dim] = []
    for size in reversed(shape[1:]):
        index.insert(0, offset % size)
        offset //= size
    return [offset, *index] if shape else []


def reshape_groups(source: Shape, target: Shape) -> list[tuple[range, range]]:
    """Pairs the shortest runs of axes that hold the same number of elements in both shapes."""
    groups: list[tuple[range, range]] = []
    i = j = 0
    while i < len(source) or j < len(target):
        ends = [(a, b) for a in range(i, len(source) + 1) for b in range(j, len(target) + 1)]
        ends.sort(key=sum)
        matches = (
            e for e in ends[1:] if product(source[i : e[0]]) == product(target[j : e[1]]) != 0
        )
        a, b = next(matches, ends[-1])
        groups.append((range(i, a), range(j, b)))
        i, j = a, b
    return groups


def reindex(index: Index, old: Shape, new: Shape) -> list[Dim]:
    """The same element's index after a reshape from `old` to `new`."""
    result: list[Dim] = []
    for before, after in reshape_groups(old, new):
        offset = linearize([index[axis] for axis in before], tuple(old[axis] for axis in before))
        result += delinearize(offset, tuple(new[axis] for axis in after))
    return result


def choose_part(
    b: ElementBuilder, sizes: Sequence[Dim], position: Dim, element: Callable[[int, Dim], Scalar]
) -> Scalar:
    """Finds `position` among parts of these `sizes` that lie end to end, by a binary search.

    `element` gives the result, from the number of the part and the position within it.
    """

    def among(first: int, stop: int, position: Dim) -> Scalar:
        if (middle := (first + stop) // 2) == first:
            return element(first, position)
        border = sum(sizes[first:middle], dims.ZERO)
        return b.choose(
            [at_most(position, border - 1)],
            lambda: among(first, middle, position),
            lambda: among(middle, stop, position - border),
        )

    return among(0, len(sizes), position)


class Reshape(Op):
    """The same elements in the same order, in another shape. It also squeezes and unsqueezes."""

    name = "nn.reshape"
    input: Value
    shape: tuple[Dim, ...]
    sources: tuple[Value, ...] = ()

    size_sources = "sources"
    moves_data = True

    def infer_types(self, facts: Facts) -> TensorType:
        facts.require_nonnegative("size", *self.shape)
        old, new = self.input.type.size, product(self.shape)
        if old != new:
            # Leaving out what both sides share makes for a plainer fact.
            left, right = list(self.input.type.shape), list(self.shape)
            for size in self.shape:
                if size in left and facts.bounds(size)[0] > 0:
                    left.remove(size)
                    right.remove(size)
            message = f"cannot reshape {list(self.input.type.shape)} to {list(self.shape)}"
            if not facts.same(old, new):
                facts.require(equal(product(left), product(right)), message)
        return self.input.type.with_shape(self.shape)

    def evaluate(self, run: Run) -> Array:
        return run[self.input].reshape(run.shape(self.shape))

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        return b.load(self.input, reindex(index, self.result.type.shape, self.input.type.shape))


class Transpose(Op):
    """Axis i of the result is axis perm[i] of the input."""

    name = "nn.transpose"
    input: Value
    perm: tuple[int, ...]

    moves_data = True

    def infer_types(self, facts: Facts) -> TensorType:
        rank = self.input.type.rank
        message = f"{list(self.perm)} is not a permutation of {rank} axes"
        self.expect(sorted(self.perm) == list(range(rank)), message)
        return self.input.type.with_shape(permute(self.input.type.shape, self.perm))

    def evaluate(self, run: Run) -> Array:
        return run[self.input].transpose(self.perm)

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        return b.load(self.input, permute(index, invert(self.perm)))


class Slice(Op):
    """`size` elements of one axis, from `start` and `step` apart. All must lie inside."""

    name = "nn.slice"
    input: Value
    axis: int
    start: Dim
    size: Dim
    step: int = 1
    sources: tuple[Value, ...] = ()

    size_sources = "sources"
    moves_data = True

    def infer_types(self, facts: Facts) -> TensorType:
        shape = self.input.type.shape
        self.expect_axis(self.axis, len(shape))
        self.expect(self.step, "step must not be 0")
        message = f"{self.size} elements from {self.start} do not fit in {shape[self.axis]}"
        facts.require(at_least(self.size, 0), message)
        # An empty slice may start anywhere, so the ends are weighed by min(size, 1).
        some = dims.minimum(self.size, 1, facts.ranges)
        low, high = (self.start, self.start + (self.size - 1) * self.step)[:: np.sign(self.step)]
        for slack in low, shape[self.axis] - 1 - high:
            if not facts.proves(at_least(slack, 0)):
                facts.require(at_least(slack * some, 0), message)
        return self.input.type.with_shape(replaced(shape, self.axis, self.size))

    def evaluate(self, run: Run) -> Array:
        outer, start = (slice(None),) * self.axis, run.size(self.start)
        onward = run[self.input][(*outer, slice(start, None, self.step))]
        return onward[(*outer, slice(run.size(self.size)))]

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        position = self.start + index[self.axis] * self.step
        return b.load(self.input, replaced(index, self.axis, position))

    def permuted(self, perm: Permutation, move: Callable[[Value], Value]) -> Op:
        return self.replace(input=move(self.input), axis=perm.index(self.axis), sources=())


class Concat(Op):
    """Joins tensors along an axis."""

    name = "nn.concat"
    inputs: tuple[Value, ...]
    axis: int

    moves_data = True

    def infer_types(self, facts: Facts) -> TensorType:
        self.expect(self.inputs, "there must be an input")
        self.expect_alike(*self.inputs)
        shape = list(self.inputs[0].type.shape)
        self.expect_axis(self.axis, len(shape))
        for other in self.inputs[1:]:
            self.expect(other.type.rank == len(shape), "inputs differ in rank")
            for axis, size in enumerate(other.type.shape):
                if axis == self.axis:
                    shape[axis] += size
                else:
                    shape[axis] = facts.unify(shape[axis], size, f"inputs differ on axis {axis}")
        return self.inputs[0].type.with_shape(shape)

    def evaluate(self, run: Run) -> Array:
        return np.concatenate([run[x] for x in self.inputs], self.axis)

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        def load(number: int, position: Dim) -> Scalar:
            return b.load(self.inputs[number], replaced(index, self.axis, position))

        sizes = [x.type.shape[self.axis] for x in self.inputs]
        return choose_part(b, sizes, index[self.axis], load)

    def permuted(self, perm: Permutation, move: Callable[[Value], Value]) -> Op:
        return Concat(tuple(map(move, self.inputs)), perm.index(self.axis))


class Expand(Op):
    """Broadcasts to `shape`, which is the shape of the result."""

    name = "nn.expand"
    input: Value
    shape: tuple[Dim, ...]
    sources: tuple[Value, ...] = ()

    size_sources = "sources"
    moves_data = True

    def infer_types(self, facts: Facts) -> TensorType:
        old = self.input.type.shape
        message = f"cannot broadcast {list(old)} to {list(self.shape)}"
        self.expect(len(old) <= len(self.shape), message)
        facts.require_nonnegative("size", *self.shape)
        for size, full in zip(reversed(old), reversed(self.shape), strict=False):
            if not facts.same(facts.broadcast([(size,), (full,)])[0], full):
                facts.require(Condition(size, "broadcasts_to", full), message)
        return self.input.type.with_shape(self.shape)

    def evaluate(self, run: Run) -> Array:
        return np.broadcast_to(run[self.input], run.shape(self.shape))

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        return b.load(self.input, broadcast_index(index, self.shape, self.input.type.shape))

    def permuted(self, perm: Permutation, move: Callable[[Value], Value]) -> Op:
        return Expand(move(self.input), permute(self.shape, perm))


class Tile(Op):
    """Repeats each axis. The shorter of the shape and `repeats` is padded with leading ones."""

    name = "nn.tile"
    input: Value
    repeats: tuple[Dim, ...]
    sources: tuple[Value, ...] = ()

    size_sources = "sources"
    moves_data = True

    def _padded(self, sizes: Shape) -> Shape:
        return (dims.ONE,) * (max(self.input.type.rank, len(self.repeats)) - len(sizes)) + sizes

    def infer_types(self, facts: Facts) -> TensorType:
        facts.require_nonnegative("repeat count", *self.repeats)
        pairs = zip(self._padded(self.input.type.shape), self._padded(self.repeats), strict=True)
        return self.input.type.with_shape(size * count for size, count in pairs)

    def evaluate(self, run: Run) -> Array:
        return np.tile(run[self.input], run.shape(self.repeats))

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        shape = self.input.type.shape
        own = index[len(index) - len(shape) :]
        return b.load(self.input, [i % size for i, size in zip(own, shape, strict=True)])

    def permuted(self, perm: Permutation, move: Callable[[Value], Value]) -> Op:
        return Tile(move(self.input), permute(self._padded(self.repeats), perm))


class Pad(Op):
    """Adds a border, or crops where a pad is negative. A constant border is `value`, or else 0."""

    name = "nn.pad"
    input: Value
    before: tuple[Dim, ...]
    after: tuple[Dim, ...]
    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant"
    value: Value | None = None
    sources: tuple[Value, ...] = ()

    size_sources = "sources"
    moves_data = True

    def _axes(self) -> list[tuple[Dim, Dim, Dim]]:
        return list(zip(self.input.type.shape, self.before, self.after, strict=True))

    def infer_types(self, facts: Facts) -> TensorType:
        rank = self.input.type.rank
        self.expect(len(self.before) == len(self.after) == rank, f"expected {rank} pads a side")
        self.expect_alike(self.input, self.value)
        self.expect_shape(facts, "value", ())
        for axis, (size, before, after) in enumerate(self._axes()):
            facts.require(at_least(size + before + after, 0), f"axis {axis} is cropped below 0")
            if self.mode != "constant" and (before, after) != (0, 0):
                facts.require(at_least(size, 1), f"axis {axis} is empty, so it has no {self.mode}")
                for pad in before, after:
                    facts.require(at_least(pad, 0), "only the constant mode crops")
        return self.input.type.with_shape(size + a + b for size, a, b in self._axes())

    def evaluate(self, run: Run) -> Array:
        x = run[self.input]
        pads = list(zip(run.shape(self.before), run.shape(self.after), strict=True))
        if not pads:
            return x
        if self.mode != "constant":
            return np.pad(x, pads, self.mode)
        border = self.input.type.zero_point if self.value is None else run[self.value]
        y = np.pad(x, np.maximum(pads, 0), constant_values=np.asarray(border, x.dtype))
        kept = (slice(max(-a, 0), n + min(b, 0)) for n, (a, b) in zip(y.shape, pads, strict=True))
        return y[tuple(kept)]

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        return self.read(b, self.source(index))

    def source(self, index: Index) -> Index:
        """Where in the input an element of the result lies. A constant border lies outside it."""
        return [
            self._fold_back(i - before, size)
            if self.mode != "constant" and (before, after) != (0, 0)
            else i - before
            for i, (size, before, after) in zip(index, self._axes(), strict=True)
        ]

    def read(self, b: ElementBuilder, source: Index) -> Scalar:
        if self.mode != "constant":
            return b.load(self.input, source)
        border = self.input.type.zero_point if self.value is None else b.load(self.value, ())
        return b.load(self.input, source, outside=border)

    def _fold_back(self, position: Dim, size: Dim) -> Dim:
        if self.mode == "edge":
            return dims.minimum(dims.maximum(position, 0), size - 1)
        if self.mode == "wrap":
            return position % size
        period = dims.maximum(2 * size - 2, 1)
        return dims.minimum(position % period, period - position % period)

    def permuted(self, perm: Permutation, move: Callable[[Value], Value]) -> Op:
        before, after = permute(self.before, perm), permute(self.after, perm)
        return self.replace(input=move(self.input), before=before, after=after, sources=())


class Iota(Op):
    """The 64-bit integers from 0 to below `size`."""

    name = "nn.iota"
    size: Dim
    sources: tuple[Value, ...] = ()

    size_sources = "sources"

    def infer_types(self, facts: Facts) -> TensorType:
        facts.require_nonnegative("size", self.size)
        return tensor([self.size], I64)

    def evaluate(self, run: Run) -> Array:
        return np.arange(run.size(self.size), dtype=I64)

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        return scalar.size(index[0])
