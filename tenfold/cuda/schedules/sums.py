"""How the sums of `loop.multiply` lie in registers, and how they are stored."""

from __future__ import annotations

from collections.abc import Callable

from tenfold.cuda.builders import KernelBuilder
from tenfold.dialects.loop.grids import WARP
from tenfold.dialects.loop.pipelines import WARP_ROWS
from tenfold.ir.dtypes import F32, DType
from tenfold.ir.scalar import Index, Scalar
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, DimLike
from tenfold.shapes.facts import Condition, at_most

RUN = 4
"""A thread's sums come in runs of this many neighbouring columns, which are one store."""
PANEL = 4 * RUN
"""The columns that the four threads of a row have one run each of."""


class Sums:
    """One thread's part of a tile of sums: two rows, and a run in each panel of their columns."""

    def __init__(
        self, b: KernelBuilder, thread: Dim, columns: int, dtype: DType = F32, run: int = RUN
    ) -> None:
        """Unless the right operand's rows are in the order of `row_of_column`, a run is only 2."""
        self._b, self.thread, self.columns, self.run = b, thread, columns, run
        self.each_row, self.size = columns // 4, columns // 2
        self.registers = b.local(self.size, dtype)
        b.fill(self.registers, self.size)

    def row(self, r: Dim) -> Dim:
        """The first or the second of its rows in the tile."""
        return self.thread // WARP * WARP_ROWS + self.thread // 4 % 8 + 8 * r

    def column(self, panel: Dim, c: DimLike) -> Dim:
        return (4 * panel + self.thread % 4) * self.run + c

    def are_finite(self) -> Condition:
        """Tests their total, in four chains of additions. Zero times a number is zero, or else NaN."""
        each = self.size // 4
        a, b, c, d = (
            self._b.reduce("sum", [each], lambda i, n=n: self.registers[n * each + i[0]])
            for n in range(4)
        )
        return self._b.holds(((a + b + (c + d)) * 0).equals(0))

    def each(self, store: Callable[[Dim, Dim, Dim], Scalar]) -> None:
        """Does `store(row, column, slot)` for each sum, whose place among the registers is `slot`."""

        def one(i: Index) -> Scalar:
            slot = i[0] * self.each_row + i[1] * self.run + i[2]
            return store(self.row(i[0]), self.column(i[1], i[2]), slot)

        self._b.nest([2, self.each_row // self.run, self.run], one)

    def store(
        self,
        rows: Dim,
        columns: Dim | None,
        finish: Callable[[Dim, Dim, Scalar], Scalar],
    ) -> None:
        """Does the stores that `finish(row, column, sum)` gives, in the first rows and columns, or in all
        columns.

        The loads of as many as the registers hold come first, or each would wait for the store before it.
        """
        b, width = self._b, self.run if columns is None or columns.is_multiple_of(self.run) else 1
        parts, runs, room = self.run // width, self.each_row // width, 64 if self.size <= 96 else 32
        count = max(n for n in range(1, runs + 1) if runs % n == 0 and 2 * n * width <= room)

        def each(batch: Dim, body: Callable[[Dim, Dim, Dim], None]) -> None:
            with b.loop("run", count, unroll=True) as own, b.loop("r", 2, unroll=True) as r:
                run = batch * count + own
                column = self.column(run // parts, run % parts * width)
                body(self.row(r), column, r * self.each_row + run * width)

        def compute(row: Dim, column: Dim, slot: Dim) -> None:
            row = b.let("row", dims.minimum(row, rows - 1))
            if columns is not None:
                column = width * b.let(
                    "column", dims.minimum(column // width, columns // width - 1)
                )

            def kept(c: Index) -> Scalar:
                store = finish(row, column + c[0], self.registers[slot + c[0]])
                return held.write(slot + c[0], store.args[0])

            b.nest([width], kept)

        def write(row: Dim, column: Dim, slot: Dim) -> None:
            def stored(c: Index) -> Scalar:
                store = finish(row, column + c[0], self.registers[slot + c[0]])
                return store.data.write(0, held[slot + c[0]])

            tests = [] if columns is None else [at_most(column, columns - 1)]
            with b.when(at_most(row, rows - 1), *tests):
                b.nest([width], stored)

        dtype = finish(dims.ZERO, dims.ZERO, self.registers[0]).dtype
        held = b.local(self.size, dtype)
        with b.loop("batch", runs // count, unroll=True) as batch:
            each(batch, compute)
            each(batch, write)

    def store_again(
        self, rows: Dim, columns: Dim, store: Callable[[Dim, Dim], Scalar], first: Dim = dims.ZERO
    ) -> None:
        """Replaces the thread's results from the column `first` on, one by one, in loops that stay rolled."""
        b = self._b
        with b.loop("again", self.size) as i:
            row = b.let("row", self.row(i // self.each_row))
            column = b.let("column", self.column(i % self.each_row // self.run, i % self.run))
            with b.when(
                at_most(row, rows - 1), at_most(first, column), at_most(column, columns - 1)
            ):
                b.compute(store(row, column))
