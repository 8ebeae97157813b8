"""The blocked matrix product: the loops around `loop.gemm` in `matmul`, `conv` and `block_matmul`.

    parallel over (batch, block of rows, block of panels)
      pack b's panels, unless it is a weight and was packed when compiling       stays in L2
      stage the rows of a, unless they lie in memory as a matrix      prologue, im2col; stays in L2
      c = a b                                                         loop.gemm; stays in L1 or L2
      store the epilogue of c

What is packed or staged serves the following blocks too. A few rows may instead be staged beforehand,
for all threads. Where b is small, the stores take most of the time, so c is the result's own memory
and they overlap with the arithmetic.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tenfold.cpu.builders import Iteration, KernelBuilder, wanted_tasks
from tenfold.cpu.panels import pack_panels
from tenfold.cpu.schedules.base import Schedule
from tenfold.cpu.schedules.gemm.matrices import Matrix, as_matrix
from tenfold.cpu.schedules.gemm.operands import Correction
from tenfold.dialects import loop
from tenfold.dialects.loop import OperandFormat, Tile
from tenfold.dialects.nn.movement import linearize
from tenfold.ir import scalar
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.function import Address
from tenfold.lowering.schedules.base import parameter
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, Shape, product
from tenfold.shapes.facts import Condition, at_least, equal

MANY_ROWS = 512
"""From here on threads share out the rows, and so each row of a is staged once."""


class GemmShape(NamedTuple):
    """For each index below `batch`: [rows, depth] times [depth, columns]."""

    batch: Shape
    rows: Dim
    depth: Shape
    """The factors of the inner size."""
    columns: Dim


@dataclass(frozen=True)
class Rows:
    """Consecutive rows of a, and where a tile reads them."""

    batch: Index
    first: Dim
    count: Dim
    matrix: Matrix
    scales: Address | None = None
    """For a format in blocks: two numbers for each block of each row."""


_RowSource = Callable[[Iteration, Index, Dim, Dim, Sequence[Condition]], Rows]
"""Gives a unit its rows, by their batch, the first and their count. They are staged if the conditions hold."""


class BlockedGemm(Schedule):
    """A subclass says what the operands are, and this class writes the loops."""

    tile: parameter[Tile]
    block: parameter[Tile]

    @property
    @abstractmethod
    def shape(self) -> GemmShape: ...

    @property
    @abstractmethod
    def format(self) -> OperandFormat: ...

    @abstractmethod
    def left(self, b: KernelBuilder, batch: Index, row: Dim, k: Index) -> Scalar: ...

    @abstractmethod
    def packed(self, b: KernelBuilder) -> list[Address]:
        """The panels of b and any scales of theirs, if it is packed when compiling."""

    def right(self, b: KernelBuilder, batch: Index, k: Index, column: Dim) -> Scalar:
        """An element of a b that is packed at run time."""
        raise NotImplementedError

    def right_batch(self, batch: Index) -> tuple[Index, Shape]:
        """Which of the right operand's matrices a batch index uses, and how many there are."""
        return batch, self.shape.batch

    def chosen(self, b: KernelBuilder, batch: Index) -> tuple[Index, Shape]:
        """Like `right_batch`, but it may read data."""
        return self.right_batch(batch)

    def correction(self, b: KernelBuilder) -> Correction:
        return lambda total, matrix, column: total

    @abstractmethod
    def finish(
        self, b: KernelBuilder, batch: Index, row: Dim, column: Dim, total: Scalar
    ) -> Scalar:
        """The node that stores one element."""

    @abstractmethod
    def tasks_per_thread(self, is_staged: bool) -> int:
        """More tasks even out the threads' speeds, but each repeats some packing or staging."""

    @property
    def shares_rows(self) -> bool:
        """Whether all rows are staged beforehand, and not by each task for itself."""
        return False

    @property
    def padded_depth(self) -> Dim:
        return dims.round_up(product(self.shape.depth), self.format.group)

    @property
    def row_stride(self) -> Dim:
        """That of the staged rows."""
        return dims.round_up(self.padded_depth, self.target.lanes)

    @property
    def column_size(self) -> Dim:
        """The elements that a column of b takes. Blocks have a word for each group."""
        depth, format_ = self.padded_depth, self.format
        return depth // format_.group * (4 // format_.rhs.itemsize) if format_.block else depth

    @property
    def is_resident(self) -> bool:
        """Whether b is small enough to stay in L2 however the blocks are ordered."""
        nominal = self.nominal.generous
        size = self.format.rhs.itemsize * nominal(self.column_size) * nominal(self.shape.columns)
        return size <= self.target.l2 // 2

    def instructions(self) -> Dim:
        """About how many the whole product takes. Waiting for b takes as long as two more rows."""
        batch, rows, depth, columns = self.shape
        return product((*batch, rows + 2, *depth, columns)) // self.target.lanes

    def stage(self, b: KernelBuilder, rows: Rows, worker: Dim) -> None:
        def store(index: Index) -> Scalar:
            r, *k = index
            value = self.left(b, rows.batch, rows.first + r, k)
            return rows.matrix.at(r).start.write(linearize(k, self.shape.depth), value)

        b.nest([rows.count, *self.shape.depth], store)

    def emit(self, b: KernelBuilder) -> None:
        _Emission(self, b).emit()


@dataclass(frozen=True)
class _Block:
    """One unit of work, and where its operands start."""

    rows: Rows
    column: Dim
    columns: Dim
    right: Address
    scales: Sequence[Address] = ()


class _Emission:
    def __init__(self, gemm: BlockedGemm, b: KernelBuilder) -> None:
        self.gemm, self.b, self.shape = gemm, b, gemm.shape
        self.tile, self.format, self.depth = gemm.tile, gemm.format, gemm.padded_depth
        self.panels = dims.ceildiv(self.shape.columns, self.tile.columns)
        self.weights, self.corrected = gemm.packed(b), gemm.correction(b)
        self.any_batch = [b.symbol("batch", size) for size in self.shape.batch]
        """Stands for the batch index in `left` and `result`."""
        # Rows that have scales are rounded, and their tiles add to c after each block.
        self.scales = self.depth // self.format.block if self.format.block else dims.ZERO
        """How many a row or a column has."""
        self.left = None if self.format.block else self._left_in_place()
        self.result = (
            self._result_in_place() if gemm.is_resident and not self.format.block else None
        )

    def _left_in_place(self) -> Matrix | None:
        b, (_, rows, depth, _) = self.b, self.shape
        matrix = as_matrix(b, rows, depth, lambda row, k: self.gemm.left(b, self.any_batch, row, k))
        return matrix if self.depth == product(depth) else None

    def _result_in_place(self) -> Matrix | None:
        b, total = self.b, scalar.constant(0, self.format.sums)

        def element(row: Dim, column: Index) -> Scalar:
            return self.gemm.finish(b, self.any_batch, row, column[0], total).data[0]

        is_alike = b.results[0].dtype == total.dtype
        return as_matrix(b, self.shape.rows, (self.shape.columns,), element) if is_alike else None

    def emit(self) -> None:
        gemm, b, shape, tile = self.gemm, self.b, self.shape, self.tile
        most_tiles = max(gemm.block.rows // tile.rows, 1)
        most_panels = -(-gemm.block.columns // tile.columns)
        height = dims.minimum(most_tiles * tile.rows, shape.rows)
        width = dims.minimum(most_panels, self.panels) * tile.columns
        rows_of = self._stage_all() if gemm.shares_rows else self._stager(height)
        packed = b.private("packed", width * self.depth, self.format.rhs)
        sums = b.private("sums", height * width, self.format.sums)

        tiles = b.let("tiles", dims.ceildiv(shape.rows, tile.rows))
        per_thread = gemm.tasks_per_thread(is_staged=self.left is None)
        row_blocks, column_blocks = self._blocks(
            [tiles, self.panels], [most_tiles, most_panels], per_thread
        )
        # The operand that is prepared once has the outer loop.
        order = slice(None, None, 1 if self.weights else -1)
        units = (*shape.batch, *[row_blocks, column_blocks][order])
        with b.parallel_for(product(units), gemm.instructions(), per_thread) as unit:
            *batch, outer, inner = b.indices(unit.number, units)
            i, j = [outer, inner][order]
            is_new = equal(inner * (unit.number - unit.first), 0)
            row = b.let("row", i * tiles // row_blocks * tile.rows)
            stop = dims.minimum((i + 1) * tiles // row_blocks * tile.rows, shape.rows)
            count = b.let("rows", stop - row)
            column = b.let("panel", j * self.panels // column_blocks) * tile.columns
            stop = dims.minimum(
                (j + 1) * self.panels // column_blocks * tile.columns, shape.columns
            )
            columns = b.part_size(stop - column, shape.columns, tile.columns)
            rows = rows_of(unit, batch, row, count, [is_new] if self.weights else [])
            matrix, matrices = gemm.chosen(b, batch)
            if self.weights:
                start = linearize(matrix, matrices) * self.panels * tile.columns + column
                right = self.weights[0] + start * gemm.column_size
                scales = [each + start * self.scales for each in self.weights[1:]]
            else:
                right, scales = packed(unit.worker), []

                def element(k: Index, at: Dim) -> Scalar:
                    return gemm.right(b, matrix, k, column + at)

                with b.when(is_new):
                    pack_panels(b, right, shape.depth, columns, element, tile, self.format)
            block = _Block(rows, column, columns, right, scales)
            self._compute(block, lambda: Matrix(sums(unit.worker), width))

    def _stager(self, height: Dim) -> _RowSource:
        b, stride = self.b, self.gemm.row_stride
        staged = b.private("staged", height * stride, self.format.lhs)
        scales = b.private("scales", height * 2 * self.scales)

        def rows_of(
            unit: Iteration, batch: Index, first: Dim, count: Dim, is_new: Sequence[Condition]
        ) -> Rows:
            if self.left:
                return Rows(
                    batch, first, count, self.left.substitute(self.any_batch, batch).at(first)
                )
            matrix = Matrix(staged(unit.worker), stride)
            rows = Rows(
                batch, first, count, matrix, scales(unit.worker) if self.format.block else None
            )
            with b.when(*is_new):
                self.gemm.stage(b, rows, unit.worker)
            return rows

        return rows_of

    def _stage_all(self) -> _RowSource:
        b, stride, shape = self.b, self.gemm.row_stride, (*self.shape.batch, self.shape.rows)
        staged = Matrix(b.scratch("staged", product(shape) * stride, self.format.lhs), stride)
        scales = b.scratch("scales", product(shape) * 2 * self.scales)

        def held(batch: Index, first: Dim, count: Dim) -> Rows:
            number = linearize([*batch, first], shape)
            return Rows(batch, first, count, staged.at(number), scales + number * 2 * self.scales)

        with b.parallel_for(product(shape), product(shape) * self.depth // 2) as unit:
            *batch, row = b.indices(unit.number, shape)
            self.gemm.stage(b, held(batch, row, dims.ONE), unit.worker)
        return lambda unit, batch, first, count, is_new: held(batch, first, count)

    def _compute(self, block: _Block, sums: Callable[[], Matrix]) -> None:
        """The tile writes whole panels, so a last one that is not whole goes through `sums`."""
        if self.result is None:
            return self._multiply(block, sums())
        b, width, columns, rows = self.b, self.tile.columns, self.shape.columns, block.rows
        whole = b.let("whole", block.columns // width) * width
        result = self.result.substitute(self.any_batch, rows.batch).at(rows.first, block.column)
        if columns.is_multiple_of(width):
            return self._multiply(replace(block, columns=whole), result)
        with b.when(at_least(whole, 1)):
            self._multiply(replace(block, columns=whole), result)
        with b.when(at_least(block.columns - whole, 1)):
            rest = replace(block, column=columns // width * width, columns=columns % width)
            self._multiply(replace(rest, right=block.right + whole * self.depth), sums())

    def _multiply(self, block: _Block, c: Matrix) -> None:
        gemm, b, width, rows = self.gemm, self.b, self.tile.columns, block.rows
        panels = dims.ceildiv(block.columns, width)
        matrix = linearize(*gemm.right_batch(rows.batch))
        following = (self.panels - panels) * width - block.column if self.weights else 0
        b.gemm(
            self.tile, rows.matrix.start, block.right, c.start, format=self.format,
            rows=rows.count, panels=panels, depth=self.depth,
            a_stride=rows.matrix.stride, c_stride=c.stride, prefetch=following * gemm.column_size,
            scales=[rows.scales, *block.scales] if rows.scales else [],
        )  # fmt: skip

        def store(at: Index) -> list[Scalar]:
            row, column = rows.first + at[0], block.column + at[1]
            total = self.corrected(c.at(*at).start[0], matrix, column)
            node = gemm.finish(b, rows.batch, row, column, total)
            is_in_place = node.args[0] is node.data[0]
            return [] if is_in_place else [node]

        b.nest([rows.count, block.columns], store)

    def _blocks(self, sizes: Sequence[Dim], limits: Sequence[int], per_thread: int) -> list[Dim]:
        """How many blocks the tiles and the panels are dealt into, so that threads get equal work."""
        b, shape, nominal = self.b, self.shape, self.b.nominal
        blocks = [dims.ceildiv(size, limit) for size, limit in zip(sizes, limits, strict=True)]
        wanted = b.let("wanted", dims.ceildiv(wanted_tasks(per_thread), product(shape.batch)))
        # Splitting the rows makes each thread read all of b, and splitting the columns all of a.
        first = 0 if nominal(shape.rows) >= min(nominal(shape.columns), MANY_ROWS) else 1
        for axis, goal in (first, wanted), (1 - first, dims.minimum(wanted, loop.THREADS)):
            needed = dims.maximum(blocks[axis], dims.ceildiv(goal, blocks[1 - axis]))
            if axis == first and not shape.batch:
                needed = dims.ceildiv(needed, loop.THREADS) * loop.THREADS
            blocks[axis] = b.let("blocks", dims.minimum(needed, sizes[axis]))
        return blocks
