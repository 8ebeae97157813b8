"""Ops that read or write at positions that are data.

A negative position counts from the end. One that is out of range is an error at run time.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from tenfold.dialects.nn.movement import replaced
from tenfold.dialects.nn.op import Op, Permutation, Run
from tenfold.dialects.nn.types import TensorType, Value
from tenfold.errors import InputError
from tenfold.ir import dtypes, scalar
from tenfold.ir.dtypes import Array
from tenfold.ir.scalar import ElementBuilder, Index, LoopBuilder, Scalar
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, Shape
from tenfold.shapes.facts import Facts, at_least, at_most


class _Indexed(Op):
    input: Value
    indices: Value

    def check_indices(self, facts: Facts, sizes: Shape, reads: Dim) -> None:
        """Checks the type of the indices, and that no indexed axis is empty unless `reads`, the
        number of elements that are read, is 0. `sizes` are those of the indexed axes."""
        self.expect_alike(self.indices, kinds="i")
        for size in sizes:
            facts.require(at_least(size, dims.minimum(reads, 1)), "an empty axis cannot be indexed")

    def position(self, b: ElementBuilder, at: Index, axis: int) -> Dim:
        """The element `at` of the indices, as a position on `axis` of the input."""
        size, given = self.input.type.shape[axis], b.load(self.indices, at).to(dtypes.I64)
        return b.index(scalar.where(given < 0, given + scalar.size(size), given), size)


def _in_range(indices: Array, size: int, reads: int) -> Array:
    if not reads:
        return np.zeros_like(indices)
    if (outside := indices[(indices < -size) | (indices >= size)]).size:
        raise InputError(f"an index is out of range: {outside[0]} on an axis of {size}")
    return indices


class Gather(_Indexed):
    """Whole slices of one axis, which the axes of the indices replace."""

    name = "nn.gather"
    axis: int

    def infer_types(self, facts: Facts) -> TensorType:
        shape = self.input.type.shape
        self.expect_axis(self.axis, len(shape))
        result = (*shape[: self.axis], *self.indices.type.shape, *shape[self.axis + 1 :])
        self.check_indices(facts, shape[self.axis : self.axis + 1], dims.product(result))
        return self.input.type.with_shape(result)

    def evaluate(self, run: Run) -> Array:
        x, shape = run[self.input], run.shape(self.result.type.shape)
        if 0 in shape:
            return np.zeros(shape, x.dtype)
        return x.take(_in_range(run[self.indices], x.shape[self.axis], 1), self.axis)

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        stop = self.axis + self.indices.type.rank
        position = self.position(b, index[self.axis : stop], self.axis)
        return b.load(self.input, [*index[: self.axis], position, *index[stop:]])

    def permuted(self, perm: Permutation, move: Callable[[Value], Value]) -> Op | None:
        if self.indices.type.rank != 1:
            return None
        return Gather(move(self.input), self.indices, perm.index(self.axis))


class _AlongAxis(_Indexed):
    """The base of ops in which each index selects one element: the one at the index's own
    coordinates, with the index's value as the coordinate on `axis`."""

    axis: int

    def check_places(self, facts: Facts) -> None:
        shape = self.input.type.shape
        self.expect_axis(self.axis, len(shape))
        self.expect(self.indices.type.rank == len(shape), "input and indices differ in rank")
        for axis, (size, used) in enumerate(zip(shape, self.indices.type.shape, strict=True)):
            if axis != self.axis:
                facts.require(at_most(used, size), f"indices exceed the input on axis {axis}")
        self.check_indices(facts, shape[self.axis : self.axis + 1], self.indices.type.size)

    def places(self, run: Run) -> tuple[Array, ...]:
        indices = run[self.indices]
        positions = _in_range(indices, run[self.input].shape[self.axis], indices.size)
        return replaced(np.indices(indices.shape, sparse=True), self.axis, positions)

    def place(self, b: ElementBuilder, index: Index) -> Index:
        return replaced(index, self.axis, self.position(b, index, self.axis))


class GatherElements(_AlongAxis):
    """result[i, j] = input[indices[i, j], j], and likewise for other axes and ranks."""

    name = "nn.gather_elements"

    def infer_types(self, facts: Facts) -> TensorType:
        self.check_places(facts)
        return self.input.type.with_shape(self.indices.type.shape)

    def evaluate(self, run: Run) -> Array:
        return run[self.input][self.places(run)]

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        return b.load(self.input, self.place(b, index))


class _ByCoordinates(_Indexed):
    """The base of ops in which the last axis of the indices holds coordinates in the input.

    The first `batch` axes are shared by the input and the indices. The coordinates are for the
    axes that follow.
    """

    def batch(self) -> int:
        return 0

    @property
    def depth(self) -> int:
        return int(self.indices.type.shape[-1])

    def selected_shape(self, facts: Facts) -> Shape:
        shape, given, batch = self.input.type.shape, self.indices.type.shape, self.batch()
        self.expect(0 <= batch < len(given), "indices need an axis after those of the batch")
        self.expect(given[-1].constant, "the last size of the indices must be a positive constant")
        self.expect(batch + self.depth <= len(shape), "there are more coordinates than axes")
        for size, used in zip(shape[:batch], given, strict=False):
            facts.unify(size, used, "input and indices differ in their batch")
        selected = (*given[:-1], *shape[batch + self.depth :])
        self.check_indices(facts, shape[batch : batch + self.depth], dims.product(selected))
        return selected

    def places(self, run: Run) -> tuple[Array, ...]:
        indices, sizes = run[self.indices], run[self.input].shape[self.batch() :]
        reads = indices.size * int(np.prod(sizes[self.depth :]))
        shared = np.indices(indices.shape[:-1], sparse=True)[: self.batch()]
        return (*shared, *(_in_range(indices[..., i], sizes[i], reads) for i in range(self.depth)))

    def place(self, b: ElementBuilder, index: Index) -> Index:
        lead, batch = self.indices.type.rank - 1, self.batch()
        coordinates = [
            self.position(b, [*index[:lead], dims.dim(i)], batch + i) for i in range(self.depth)
        ]
        return [*index[:batch], *coordinates, *index[lead:]]


class GatherND(_ByCoordinates):
    """The slices at the coordinates that the last axis of the indices holds."""

    name = "nn.gather_nd"
    batch_axes: int = 0

    def batch(self) -> int:
        return self.batch_axes

    def infer_types(self, facts: Facts) -> TensorType:
        return self.input.type.with_shape(self.selected_shape(facts))

    def evaluate(self, run: Run) -> Array:
        x, shape = run[self.input], run.shape(self.result.type.shape)
        return np.zeros(shape, x.dtype) if 0 in shape else x[self.places(run)]

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        return b.load(self.input, self.place(b, index))


Combiner = Literal["replace", "add", "mul", "max", "min"]

_COMBINERS: dict[Combiner, tuple[np.ufunc, Callable[[Scalar, Scalar], Scalar]]] = {
    "add": (np.add, Scalar.__add__),
    "mul": (np.multiply, Scalar.__mul__),
    "max": (np.maximum, scalar.maximum),
    "min": (np.minimum, scalar.minimum),
}


class _Scatter(Op):
    """Copies the input, and combines the updates into it in row-major order."""

    input: Value
    indices: Value
    updates: Value
    combine: Combiner = "replace"

    def places(self, run: Run) -> tuple[Array, ...]:
        raise NotImplementedError

    def place(self, b: ElementBuilder, index: Index) -> Index:
        raise NotImplementedError

    def checked_type(self, facts: Facts, shape: Shape) -> TensorType:
        kinds = "fiu" if self.combine in ("add", "mul") else "fiub"
        self.expect_alike(self.input, self.updates, kinds=kinds)
        self.expect_shape(facts, "updates", shape)
        return self.input.type

    def evaluate(self, run: Run) -> Array:
        result, updates = run[self.input].copy(), run[self.updates]
        if updates.size and self.combine == "replace":
            result[self.places(run)] = updates
        elif updates.size:
            _COMBINERS[self.combine][0].at(result, self.places(run), updates)
        return result

    def loops(self, b: LoopBuilder) -> None:
        result = b.output(self.result)

        def copy(index: Index) -> None:
            result[index] = b.load(self.input, index)

        b.each(self.input.type.shape, copy)
        self._update(b, [], self.updates.type.shape)

    def _update(self, b: LoopBuilder, index: Sequence[Dim], extents: Shape) -> None:
        if extents:
            with b.loop(extents[0]) as i:
                self._update(b, [*index, i], extents[1:])
            return
        result, place, value = (
            b.output(self.result),
            self.place(b, index),
            b.load(self.updates, index),
        )
        if self.combine != "replace":
            value = _COMBINERS[self.combine][1](result[place], value)
        result[place] = value


class ScatterElements(_AlongAxis, _Scatter):
    """The input with updates at the places that nn.gather_elements would read."""

    name = "nn.scatter_elements"

    def infer_types(self, facts: Facts) -> TensorType:
        self.check_places(facts)
        return self.checked_type(facts, self.indices.type.shape)


class ScatterND(_ByCoordinates, _Scatter):
    """The input with updates at the places that nn.gather_nd would read."""

    name = "nn.scatter_nd"

    def infer_types(self, facts: Facts) -> TensorType:
        return self.checked_type(facts, self.selected_shape(facts))
