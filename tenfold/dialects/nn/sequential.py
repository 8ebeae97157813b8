"""Ops whose elements depend on each other, so that they are written as loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from tenfold.dialects.nn.elementwise import widen
from tenfold.dialects.nn.movement import replaced
from tenfold.dialects.nn.op import Op, Permutation, Run
from tenfold.dialects.nn.types import TensorType, Value, tensor
from tenfold.ir import dtypes, scalar
from tenfold.ir.dtypes import BOOL, I32, I64, Array
from tenfold.ir.scalar import Index, LoopBuilder, Scalar
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import Facts, at_least, at_most

_RUN = 64


class Cumulate(Op):
    """Running sums or products along an axis. With `exclusive`, each leaves its own element out."""

    name = "nn.cumulate"
    input: Value
    kind: Literal["sum", "prod"]
    axis: int
    exclusive: bool = False
    reverse: bool = False

    def infer_types(self, facts: Facts) -> TensorType:
        self.expect_alike(self.input, kinds="fiu")
        self.expect_axis(self.axis, self.input.type.rank)
        return self.input.type

    def evaluate(self, run: Run) -> Array:
        order = slice(None, None, -1 if self.reverse else 1)
        x = np.moveaxis(widen(run[self.input]), self.axis, 0)[order]
        function = np.cumulative_sum if self.kind == "sum" else np.cumulative_prod
        y = function(x, axis=0, dtype=x.dtype, include_initial=True)
        return np.moveaxis((y[:-1] if self.exclusive else y[1:])[order], 0, self.axis)

    def loops(self, b: LoopBuilder) -> None:
        shape, result = self.input.type.shape, b.output(self.result)
        size = shape[self.axis]

        def line(index: Index) -> None:
            total = b.scratch((), dtypes.computed_in(self.input.type.dtype))
            total[()] = 0 if self.kind == "sum" else 1
            with b.loop(size) as i:
                at = replaced(index, self.axis, size - 1 - i if self.reverse else i)
                before, x = total[()], b.load(self.input, at)
                total[()] = after = before + x if self.kind == "sum" else before * x
                result[at] = before if self.exclusive else after

        b.each(replaced(shape, self.axis, dims.ONE), line)

    def permuted(self, perm: Permutation, move: Callable[[Value], Value]) -> Op:
        return self.replace(input=move(self.input), axis=perm.index(self.axis))


class TopK(Op):
    """The positions of the `count` largest or smallest elements of an axis, best first.

    Equal elements keep their order, and NaN is larger than any number.
    """

    name = "nn.top_k"
    input: Value
    axis: int
    count: Dim
    largest: bool = True

    def infer_types(self, facts: Facts) -> TensorType:
        shape = self.input.type.shape
        self.expect_axis(self.axis, len(shape))
        for condition in at_least(self.count, 0), at_most(self.count, shape[self.axis]):
            facts.require(condition, f"cannot take {self.count} of {shape[self.axis]} elements")
        return tensor(replaced(shape, self.axis, self.count), I64)

    def evaluate(self, run: Run) -> Array:
        x = np.moveaxis(widen(run[self.input]), self.axis, -1)
        order = np.argsort(x, stable=True)
        if self.largest:
            order = x.shape[-1] - 1 - np.argsort(x[..., ::-1], stable=True)[..., ::-1]
        return np.moveaxis(order[..., : run.size(self.count)], -1, self.axis)

    def loops(self, b: LoopBuilder) -> None:
        lines = replaced(self.input.type.shape, self.axis, dims.minimum(self.count, 1))
        is_most = scalar.size(8 * self.count) > scalar.size(self.input.type.shape[self.axis] + 64)

        def line(index: Index) -> None:
            with b.when(is_most):
                self._sort(b, index)
            with b.when(~is_most):
                self._select(b, index)

        b.each(lines, line)

    def _sort(self, b: LoopBuilder, index: Index) -> None:
        """Merges runs of 1, 2, 4... between two copies, with no branch that depends on the data.

        Each step waits for the one before, so two runs are merged from both ends at once.
        """
        size, result = self.input.type.shape[self.axis], b.output(self.result)
        keys = b.scratch([2, size], dtypes.computed_in(self.input.type.dtype))
        places, heads = b.scratch([2, size], I64), [b.scratch((), I64) for _ in range(4)]
        with b.loop(size) as i:
            keys[[dims.ZERO, i]] = b.load(self.input, replaced(index, self.axis, i))
            places[[dims.ZERO, i]] = scalar.size(i)
        levels, end = _bit_length(b, size - 1), scalar.size(size)

        def merge(old: Dim, start: Scalar, middle: Scalar, stop: Scalar) -> None:
            def is_better(j: Scalar, i: Scalar) -> Scalar:
                x, y = (keys[[old, b.index(at, size)]] for at in (i, j))
                return _is_below(x, y) if self.largest else _is_below(y, x)

            def move(source: Scalar, target: Scalar) -> None:
                taken, k = b.index(source, size), b.index(target, size)
                keys[[1 - old, k]], places[[1 - old, k]] = keys[[old, taken]], places[[old, taken]]

            for head, first in zip(heads, (start, middle, middle - 1, stop - 1), strict=True):
                head[()] = first
            with b.loop(b.index((stop - start + 1) >> 1, size + 1)) as step:
                i, j, p, q = (head[()] for head in heads)
                front = ((j < stop) & is_better(scalar.minimum(j, stop - 1), i)).to(I64)
                back = ((q < middle) | is_better(q, p)).to(I64)
                move(i + front * (j - i), start + scalar.size(step))
                move(q + back * (p - q), stop - 1 - scalar.size(step))
                following = i + 1 - front, j + front, p - back, q - 1 + back
                for head, position in zip(heads, following, strict=True):
                    head[()] = position

        with b.loop(levels) as level:
            width = scalar.constant(1, I64) << scalar.size(level)
            with b.loop(b.index(((end - 1) >> scalar.size(level + 1)) + 1, size + 1)) as pair:
                start = 2 * width * scalar.size(pair)
                merge(level % 2, start, *(scalar.minimum(start + n * width, end) for n in (1, 2)))
        with b.loop(self.count) as i:
            result[replaced(index, self.axis, i)] = places[[levels % 2, i]]

    def _select(self, b: LoopBuilder, index: Index) -> None:
        """Heap selection: keeps the k best so far in a heap with the worst on top, then pops them."""
        size, count, result = self.input.type.shape[self.axis], self.count, b.output(self.result)
        heap, hole = b.scratch([count], I64), b.scratch((), I64)
        top = scalar.constant(0, I64)
        levels = _bit_length(b, count)

        def slot(position: Scalar) -> Index:
            return [b.index(position, count)]

        def key(position: Scalar) -> Scalar:
            return b.load(self.input, replaced(index, self.axis, b.index(position, size)))

        def precedes(i: Scalar, j: Scalar) -> Scalar:
            x, y = (key(j), key(i)) if self.largest else (key(i), key(j))
            return _is_below(x, y) | (~_is_below(y, x) & (i < j))

        def sink(item: Scalar, start: Scalar, length: Dim) -> None:
            hole[()], last = start, scalar.size(length - 1)
            with b.loop(levels):
                left = hole[()] * 2 + 1
                with b.when(left <= last):
                    right = scalar.minimum(left + 1, last)
                    worse = scalar.where(precedes(heap[slot(left)], heap[slot(right)]), right, left)
                    with b.when(precedes(item, child := heap[slot(worse)])):
                        heap[slot(hole[()])] = child
                        hole[()] = worse
            heap[slot(hole[()])] = item

        with b.loop(count) as i:
            sink(scalar.size(count - 1 - i), scalar.size(count - 1 - i), count)
        worst = b.scratch((), dtypes.computed_in(self.input.type.dtype))
        worst[()] = key(heap[slot(top)])

        def is_better(i: Dim) -> Scalar:
            x = b.load(self.input, replaced(index, self.axis, i))
            return _is_below(worst[()], x) if self.largest else _is_below(x, worst[()])

        # Few elements are better than the worst so far, and vectors rule out whole runs.
        with b.loop(dims.ceildiv(size - count, _RUN)) as run:
            first = count + run * _RUN
            length = dims.minimum(_RUN, size - first)
            found = b.reduce("sum", [length], lambda i: is_better(first + i[0]).to(I32))
            with b.when(found > 0), b.loop(length) as i, b.when(is_better(first + i)):
                sink(scalar.size(first + i), top, count)
                worst[()] = key(heap[slot(top)])
        with b.loop(count) as i:
            result[replaced(index, self.axis, count - 1 - i)] = heap[slot(top)]
            sink(heap[[count - 1 - i]], top, count - 1 - i)


def _bit_length(b: LoopBuilder, size: Dim) -> Dim:
    if size.constant is not None:
        return dims.dim(size.constant.bit_length())
    bits = b.scratch((), I64)
    bits[()] = 0
    with b.loop(63) as shift:
        bits[()] = bits[()] + (scalar.size(size) >> scalar.size(shift) > 0).to(I64)
    return b.index(bits[()], 64)


def _is_below(x: Scalar, y: Scalar) -> Scalar:
    if not dtypes.is_float(x.dtype):
        return x < y
    return (x < y) | (scalar.is_nan(y) & ~scalar.is_nan(x))


class NonZero(Op):
    """The positions of the first `count` true elements of a vector, filled up with zeros."""

    name = "nn.nonzero"
    mask: Value
    count: Dim

    def infer_types(self, facts: Facts) -> TensorType:
        self.expect_alike(self.mask, kinds="b")
        self.expect(self.mask.type.rank == 1, "mask must have rank 1")
        facts.require_nonnegative("count", self.count)
        return tensor([self.count], I64)

    def evaluate(self, run: Run) -> Array:
        count = run.size(self.count)
        return np.pad(np.flatnonzero(run[self.mask]), (0, count))[:count]

    def loops(self, b: LoopBuilder) -> None:
        result, found = b.output(self.result), b.scratch((), I64)
        with b.loop(self.count) as i:
            result[[i]] = 0
        found[()] = 0
        with b.loop(self.mask.type.size) as i:
            position = found[()]
            with b.when(b.load(self.mask, [i]) & (position < scalar.size(self.count))):
                result[[b.index(position, self.count)]] = scalar.size(i)
                found[()] = position + 1


class Suppress(Op):
    """Non-maximum suppression: which boxes stay, in each row of boxes that are ordered by score.

    `boxes` is [rows, n, 4], with the low corner and then the high one. A candidate stays unless its
    intersection over union with an earlier box that stayed is above `threshold`, or `limit` stayed.
    """

    name = "nn.suppress"
    boxes: Value
    candidates: Value
    threshold: Value
    limit: Value

    def infer_types(self, facts: Facts) -> TensorType:
        self.expect_alike(self.boxes, self.threshold, kinds="f")
        self.expect_alike(self.candidates, kinds="b")
        self.expect(self.candidates.type.rank == 2, "candidates must have rank 2")
        self.expect_shape(facts, "boxes", (*self.candidates.type.shape, dims.dim(4)))
        self.expect_shape(facts, "threshold", ())
        self.expect(self.limit.type == tensor((), I64), "limit must be a scalar of type i64")
        return tensor(self.candidates.type.shape, BOOL)

    def evaluate(self, run: Run) -> Array:
        stays = np.zeros_like(run[self.candidates])
        for row, i in np.argwhere(run[self.candidates]):
            box, others = widen(run[self.boxes][row, i]), widen(run[self.boxes][row, stays[row]])
            sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
            shared = np.maximum(sides, 0).prod(1)
            union = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(1) - shared
            covered = (shared / union > run[self.threshold]).any()
            stays[row, i] = len(others) < run[self.limit] and not covered
        return stays

    def loops(self, b: LoopBuilder) -> None:
        (rows, size), stays = self.candidates.type.shape, b.output(self.result)

        dtype = dtypes.computed_in(self.boxes.type.dtype)

        def line(index: Index) -> None:
            """The boxes that stay are kept side by side, and so compared a vector at a time."""
            (row,), count, kept = index, b.scratch((), I64), b.scratch([4, size], dtype)
            count[()] = 0
            with b.loop(size) as i:
                stays[row, i] = False
                with b.when(
                    b.load(self.candidates, [row, i]) & (count[()] < b.load(self.limit, ()))
                ):
                    box = [b.load(self.boxes, [row, i, dims.dim(k)]) for k in range(4)]
                    end = b.index(count[()], size)

                    def covers(j: Index) -> Scalar:
                        other = [kept[[dims.dim(k), *j]] for k in range(4)]
                        return (_overlap(box, other) > b.load(self.threshold, ())).to(I32)

                    with b.when(b.reduce("sum", [end], covers).equals(0)):
                        for k in range(4):
                            kept[[dims.dim(k), end]] = box[k]
                        stays[row, i], count[()] = True, count[()] + 1

        b.each([rows], line)


def _overlap(p: Sequence[Scalar], q: Sequence[Scalar]) -> Scalar:
    """The intersection of two boxes over their union."""
    height, width = (
        scalar.maximum(scalar.minimum(p[k + 2], q[k + 2]) - scalar.maximum(p[k], q[k]), 0)
        for k in range(2)
    )
    areas = (p[2] - p[0]) * (p[3] - p[1]) + (q[2] - q[0]) * (q[3] - q[1])
    return height * width / (areas - height * width)
