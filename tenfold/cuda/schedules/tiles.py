"""How matrices lie in the stages of a pipeline, and in the registers of `loop.multiply`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tenfold.cuda.builders import GpuBuilder, KernelBuilder
from tenfold.cuda.printer.pipelines import ring_bytes
from tenfold.cuda.targets import GpuTarget
from tenfold.dialects import nn
from tenfold.dialects.loop.grids import WARP
from tenfold.dialects.loop.pipelines import GROUP_ROWS, ROW_BYTES, WARP_ROWS
from tenfold.dialects.nn.constants import Dense, Inline, Recipe
from tenfold.dialects.nn.tensor_floats import rounded_to_tf32
from tenfold.ir import scalar
from tenfold.ir.dtypes import F32, I32
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.function import Address
from tenfold.lowering.weights import computed
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, DimLike
from tenfold.shapes.facts import at_most

DEPTH = ROW_BYTES // F32.itemsize
"""The elements in a row of a staged tile."""
RUN = 4
"""A thread's sums come in runs of this many neighbouring columns, which are one store."""
PANEL = 4 * RUN
"""The columns that the four threads of a row have one run each of."""

Element = Callable[[Dim, Dim], Scalar]


def most_stages(target: GpuTarget, size: int) -> int:
    """How many stages of `size` f32 fit in a block's shared memory, up to the 4 that are of use."""
    fitting = (n for n in range(5) if ring_bytes(size * F32.itemsize, n) <= target.shared_bytes)
    return max(fitting)


def row_of_column(column: Dim) -> Dim:
    """The row of a right operand's tile that holds a column, so that each thread's sums form runs."""
    return column // PANEL * PANEL + column // 2 % 2 * 8 + column // RUN % 4 * 2 + column % 2


def stage_left(b: GpuBuilder, into: Address, rows: int, element: Element) -> None:
    """`element` takes a row and a position in it."""
    b.nest(
        [rows, DEPTH // 4, 4],
        lambda i: into.write(i[0] * DEPTH + (k := 4 * i[1] + i[2]), element(i[0], k)),
        True,
    )


def stage_right(
    b: GpuBuilder,
    into: Address,
    columns: int,
    element: Element,
    place: Callable[[Dim], Dim] = row_of_column,
) -> None:
    """Stages both parts of each `element(column, position)`. `place` gives a column's row."""

    def stores(i: Index) -> list[Scalar]:
        x, at = element(i[0], k := 4 * i[1] + i[2]), place(i[0]) * DEPTH + k
        high = rounded_to_tf32(x)
        return [into.write(at, high), into.write(columns * DEPTH + at, x - high)]

    b.nest([columns, DEPTH // 4, 4], stores, parallel=True)


@dataclass(frozen=True)
class Packing:
    """A constant right operand as [parts, matrices, steps, columns, DEPTH], for `loop.fetch`."""

    parts: int
    matrices: int
    steps: int
    columns: int
    """With the padding that fills the last tile."""

    def pack(self, recipe: Recipe) -> Recipe:
        """Takes [matrices, depth, columns] in f32."""
        _, depth, columns = recipe.type.shape
        after = dims.shape_of((0, self.steps * DEPTH - depth, self.columns - columns))
        if any(size != 0 for size in after):
            recipe = computed(nn.Pad, recipe, before=(0, 0, 0), after=after)
        outer = self.matrices * self.steps
        recipe = computed(nn.Reshape, recipe, shape=(outer, DEPTH, self.columns // PANEL, 4, 2, 2))
        recipe = computed(nn.Transpose, recipe, perm=(0, 2, 4, 3, 5, 1))
        recipe = computed(nn.Reshape, recipe, shape=(outer * self.columns // GROUP_ROWS, 64, 4))
        chunks = np.arange(64, dtype=I32)
        recipe = computed(nn.Gather, recipe, Inline(Dense(chunks ^ chunks // 8)), axis=1)
        return computed(nn.SplitFloats, recipe) if self.parts == 2 else recipe

    def offset(self, part: int, matrix: Dim, step: Dim, row: Dim) -> Dim:
        return (((part * self.matrices + matrix) * self.steps + step) * self.columns + row) * DEPTH

    def element(self, b: GpuBuilder, packed: Address, matrix: Dim, k: Dim, column: Dim) -> Scalar:
        row = row_of_column(column)
        position = b.known_index(scalar.size(k % DEPTH) ^ scalar.size(row % GROUP_ROWS * 4))
        high, *low = (
            packed[self.offset(part, matrix, k // DEPTH, row) + position]
            for part in range(self.parts)
        )
        return sum(low, high)


class Sums:
    """One thread's part of a tile of sums: two rows, and a run in each panel of their columns."""

    def __init__(self, b: KernelBuilder, thread: Dim, columns: int) -> None:
        self._b, self._thread, self.columns = b, thread, columns
        self.each_row = columns // 4
        self.registers = b.local(2 * self.each_row)
        b.fill(self.registers, 2 * self.each_row)

    def row(self, r: Dim) -> Dim:
        """The first or the second of its rows in the tile."""
        return self._thread // WARP * WARP_ROWS + self._thread // 4 % 8 + 8 * r

    def column(self, panel: Dim, c: DimLike) -> Dim:
        return PANEL * panel + self._thread % 4 * RUN + c

    def are_finite(self) -> Scalar:
        """Zero times a number is zero, and times anything else NaN."""
        probe = self._b.reduce("sum", [2 * self.each_row], lambda i: self.registers[i[0]] * 0)
        return self._b.compute(probe.equals(0))

    def store(
        self, rows: Dim, columns: Dim, finish: Callable[[Dim, Dim, Scalar], Scalar], is_even: bool
    ) -> None:
        """Does the stores that `finish(row, column, sum)` gives, in the first rows and columns.

        All loads come first, or each would wait for the store before it. `is_even` says that whole
        runs make up the columns.
        """
        b, panels = self._b, self.columns // PANEL
        width = RUN if is_even else 1
        runs = RUN // width

        def each(body: Callable[[Dim, Dim, Dim], None]) -> None:
            with b.loop("r", 2, unroll=True) as r, b.loop("run", panels * runs, unroll=True) as run:
                slot = r * self.each_row + run * width
                body(self.row(r), self.column(run // runs, run % runs * width), slot)

        def compute(row: Dim, column: Dim, slot: Dim) -> None:
            row = b.let("row", dims.minimum(row, rows - 1))
            column = width * b.let("column", dims.minimum(column // width, columns // width - 1))

            def kept(c: Index) -> Scalar:
                store = finish(row, column + c[0], self.registers[slot + c[0]])
                return held.write(slot + c[0], store.args[0])

            b.nest([width], kept)

        def write(row: Dim, column: Dim, slot: Dim) -> None:
            def stored(c: Index) -> Scalar:
                store = finish(row, column + c[0], self.registers[slot + c[0]])
                return store.data.write(0, held[slot + c[0]])

            with b.when(at_most(row, rows - 1), at_most(column, columns - 1)):
                b.nest([width], stored)

        dtype = finish(dims.ZERO, dims.ZERO, self.registers[0]).dtype
        held = b.local(2 * self.each_row, dtype)
        each(compute)
        each(write)

    def store_again(self, rows: Dim, columns: Dim, store: Callable[[Dim, Dim], Scalar]) -> None:
        """Replaces the thread's results one by one, in loops that stay rolled."""
        b = self._b
        with b.loop("again", 2 * self.each_row) as i:
            row = b.let("row", self.row(i // self.each_row))
            column = b.let("column", self.column(i % self.each_row // RUN, i % RUN))
            with b.when(at_most(row, rows - 1), at_most(column, columns - 1)):
                b.compute(store(row, column))
