"""How matrices lie in the stages of a pipeline."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tenfold.cuda.builders import GpuBuilder
from tenfold.cuda.printer.pipelines import ring_bytes
from tenfold.cuda.schedules.sums import PANEL, RUN
from tenfold.cuda.targets import GpuTarget
from tenfold.dialects import nn
from tenfold.dialects.loop import Tile
from tenfold.dialects.loop.pipelines import CHUNK_BYTES, GROUP_ROWS, ROW_BYTES
from tenfold.dialects.nn.constants import Dense, Inline, Recipe
from tenfold.dialects.nn.tensor_floats import rounded_to_tf32
from tenfold.ir import scalar
from tenfold.ir.dtypes import F16, I32, DType
from tenfold.ir.expression import narrowed
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.function import Address
from tenfold.lowering.weights import computed
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim

Element = Callable[[Dim, Dim], Scalar]
"""Takes a row of a tile, and a position in it."""


@dataclass(frozen=True)
class Staging:
    """The types of a product's operands in a stage. A left one that is wider takes two tiles."""

    left: DType
    right: DType
    parts: int = 1

    @property
    def depth(self) -> int:
        return depth_of(self.right)

    @property
    def left_tiles(self) -> int:
        return self.left.itemsize // self.right.itemsize

    def size(self, tile: Tile) -> int:
        return (self.left_tiles * tile.rows + self.parts * tile.columns) * ROW_BYTES


def depth_of(dtype: DType) -> int:
    """The elements in a row of a tile."""
    return ROW_BYTES // dtype.itemsize


def most_stages(target: GpuTarget, size: int, useful: int = 4, taken: int = 0) -> int:
    """How many stages of `size` bytes fit in a block's shared memory, beside the bytes `taken`."""
    return max(n for n in range(useful + 1) if taken + ring_bytes(size, n) <= target.shared_bytes)


def row_of_column(column: Dim) -> Dim:
    """The row of a right operand's tile that holds a column, so that each thread's sums form runs."""
    return column // PANEL * PANEL + column // 2 % 2 * 8 + column // RUN % 4 * 2 + column % 2


def converted(value: Scalar, dtype: DType) -> Scalar:
    """Converts each side of a choice, so that a half which was only widened is a plain load again."""
    if value.kind != "choose":
        return narrowed(value, dtype)
    return Scalar.get("choose", dtype, tuple(converted(x, dtype) for x in value.args), value.data)


def holds_halves(value: Scalar) -> bool:
    """Whether rounding to f16 would change nothing."""
    if value.kind == "choose":
        return all(map(holds_halves, value.args))
    return value is scalar.constant(0, value.dtype) or (
        value.kind == "cast" and value.args[0].dtype == F16
    )


def stage(
    b: GpuBuilder,
    into: Address,
    rows: int,
    element: Element,
    place: Callable[[Dim], Dim] = lambda row: row,
    parts: int = 1,
    run: int = CHUNK_BYTES,
    length: int = ROW_BYTES,
) -> None:
    """Fills a tile, or one for each part. `place` says where a row goes, and `run` is a number of
    elements that lie side by side in the source. Rows are filled up to `length`."""
    dtype, depth = into.dtype, depth_of(into.dtype)
    run = max(math.gcd(run, CHUNK_BYTES // dtype.itemsize), 4)

    def stores(i: Index) -> list[Scalar]:
        # Short rows that are four apart lie in different banks, so neighbouring threads take those.
        row = i[0] if 2 * length > depth else i[0] // 8 * 8 + i[0] % 2 * 4 + i[0] // 2 % 4
        x, at = element(row, k := run * i[1] + i[2]), place(row) * depth + k
        if parts == 1:
            return [into.write(at, converted(x, dtype))]
        high = rounded_to_tf32(x)
        return [into.write(at, high), into.write(rows * depth + at, x - high)]

    b.nest([rows, min(length, depth) // run, run], stores, parallel=True)


@dataclass(frozen=True)
class Packing:
    """A constant right operand as [parts, matrices, steps, columns, depth], for `loop.fetch`."""

    staging: Staging
    matrices: int
    steps: int
    columns: int
    """With the padding that fills the last tile."""

    def pack(self, recipe: Recipe) -> Recipe:
        """Takes [matrices, depth, columns] in the type of the stage."""
        (_, whole, columns), depth = recipe.type.shape, self.staging.depth
        after = dims.shape_of((0, self.steps * depth - whole, self.columns - columns))
        if any(size != 0 for size in after):
            recipe = computed(nn.Pad, recipe, before=(0, 0, 0), after=after)
        outer, pairs = self.matrices * self.steps, self.staging.left_tiles
        shape = outer, depth // (4 * pairs), pairs, 4, self.columns // PANEL, 4, 2, 2
        recipe = computed(nn.Reshape, recipe, shape=shape)
        recipe = computed(nn.Transpose, recipe, perm=(0, 4, 6, 5, 7, 1, 3, 2))
        shape = outer * self.columns // GROUP_ROWS, 64, depth // 8
        recipe, chunks = computed(nn.Reshape, recipe, shape=shape), np.arange(64, dtype=I32)
        recipe = computed(nn.Gather, recipe, Inline(Dense(chunks ^ chunks // 8)), axis=1)
        return computed(nn.SplitFloats, recipe) if self.staging.parts == 2 else recipe

    def offset(self, part: int, matrix: Dim, step: Dim, row: Dim) -> Dim:
        tile = (part * self.matrices + matrix) * self.steps + step
        return (tile * self.columns + row) * self.staging.depth

    def element(self, b: GpuBuilder, packed: Address, matrix: Dim, k: Dim, column: Dim) -> Scalar:
        row, depth = row_of_column(column), self.staging.depth
        own = k % depth
        own = own // 8 * 8 + own % 4 * 2 + own // 4 % 2 if self.staging.left_tiles == 2 else own
        position = b.known_index(scalar.size(own) ^ scalar.size(row % GROUP_ROWS * (depth // 8)))
        high, *low = (
            packed[self.offset(part, matrix, k // depth, row) + position]
            for part in range(self.staging.parts)
        )
        return sum(low, high)
