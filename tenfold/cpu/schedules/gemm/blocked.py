"""The blocked matrix product, which the schedules `matmul` and `conv` specialise.

    parallel over (batch, block of rows, block of panels)
      pack b's panels, unless it is a weight and was packed when compiling       stays in L2
      stage the rows of a, unless they lie in memory as a matrix      prologue, im2col; stays in L2
      c = a b                                                         loop.gemm; stays in L1 or L2
      store the epilogue of c

What is packed or staged serves the following blocks too. Where b is small, the stores take most of
the time, so c is the result's own memory and they overlap with the arithmetic.

Floats and integers differ only in their `Operands`.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from tenfold.cpu.builders import KernelBuilder, wanted_tasks
from tenfold.cpu.panels import pack_panels, packed_panels
from tenfold.cpu.schedules.base import Schedule
from tenfold.cpu.schedules.gemm.integers import Bytes, Words, takes_bytes
from tenfold.cpu.schedules.gemm.matrices import Matrix, as_matrix
from tenfold.cpu.schedules.gemm.operands import Floats, Operands
from tenfold.dialects import loop, nn
from tenfold.dialects.loop import OperandFormat, Tile
from tenfold.dialects.nn.movement import linearize
from tenfold.ir import dtypes, scalar
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.function import Address
from tenfold.lowering.schedules.base import parameter
from tenfold.lowering.weights import Packer, is_weight, narrowed, narrowest
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, Shape, product
from tenfold.shapes.facts import at_least, equal

_MANY_ROWS = 512
"""From here on threads share out the rows, and so each row of a is staged once."""

_WORTH_NARROWING = 2**14
"""A smaller weight is cheaper to read as f32 than to widen."""


class GemmShape(NamedTuple):
    """For each index below `batch`: [rows, depth] times [depth, columns]."""

    batch: Shape
    rows: Dim
    depth: Shape
    """The factors of the inner size."""
    columns: Dim


class BlockedGemm(Schedule):
    @parameter
    def integers(self) -> Literal["bytes", "words"] | None:
        """The form of an integer product; see integers.py."""
        if not isinstance(self.op, nn.IntegerMatMul | nn.IntegerConv):
            return None
        return "bytes" if takes_bytes(self.op, self.target) else "words"

    @parameter
    def weights(self) -> Literal["f16", "bf16"] | None:
        """The halves in which a matmul's weight is stored, if they hold it exactly."""
        if not isinstance(self.op, nn.MatMul) or not is_weight(self.op.rhs):
            return None
        found = narrowest(self.op.rhs)
        return (
            None
            if found == "f32" or self.nominal(self.op.rhs.type.size) < _WORTH_NARROWING
            else found
        )

    @parameter
    def tile(self) -> Tile:
        """The sums that stay in registers."""
        return self.operands.tile(self.target, self.shape.columns)

    @parameter
    def block(self) -> Tile:
        """The most rows and columns of the result that a task computes at a time."""
        target, nominal = self.target, self.nominal.generous
        depth, a_size = nominal(self.padded_depth), self.format.lhs.itemsize
        if self.is_resident:
            # The sums stay in L1. A short depth wants long lines of the result instead.
            is_streamed = depth <= 32 and self.op.result.type.dtype == dtypes.F32
            columns = min(nominal(self.shape.columns), 1024 if is_streamed else 256)
            rows = min(max(target.l1 // 2 // (4 * columns), 24 if columns <= 256 else 12), 96)
        else:
            # Each pass over b costs a trip to memory, so a block has as many rows as L2 allows.
            columns, rows = 128, min(target.l2 // 2 // (a_size * min(depth, 256)), 384)
            if not self.reads_matrix or self.integers == "words":
                rows = min(rows, max(target.l3 // 8 // (a_size * depth), 48))
        tile = self.tile
        return Tile(
            max(rows // tile.rows, 1) * tile.rows, -(-columns // tile.columns) * tile.columns
        )

    @property
    @abstractmethod
    def shape(self) -> GemmShape: ...

    @property
    @abstractmethod
    def reads_matrix(self) -> bool:
        """Whether a is the op's first operand as it lies in memory."""

    @abstractmethod
    def left(self, b: KernelBuilder, batch: Index, row: Dim, k: Index) -> Scalar: ...

    @abstractmethod
    def right(self, b: KernelBuilder, batch: Index, k: Index, column: Dim) -> Scalar: ...

    @abstractmethod
    def right_batch(self, batch: Index) -> tuple[Index, Shape]:
        """Which of the right operand's matrices a batch index uses, and how many there are."""

    @abstractmethod
    def right_operand(self) -> tuple[nn.Value, Packer]:
        """The right operand and, in case it is a weight, how to make it [batch, depth, columns]."""

    @abstractmethod
    def finish(
        self, b: KernelBuilder, batch: Index, row: Dim, column: Dim, total: Scalar
    ) -> Scalar:
        """The node that stores one element."""

    @cached_property
    def operands(self) -> Operands:
        if isinstance(self.op, nn.MatMul | nn.Conv):
            return Floats(self.op.bias, dtypes.BY_NAME[self.weights or "f32"])
        return Bytes.of(self.op, self.target) if self.integers == "bytes" else Words(self.op)

    @cached_property
    def format(self) -> OperandFormat:
        return self.operands.format(self.target)

    @property
    def padded_depth(self) -> Dim:
        return dims.round_up(product(self.shape.depth), self.format.group)

    @property
    def is_resident(self) -> bool:
        """Whether b is small enough to stay in L2 however the blocks are ordered."""
        nominal = self.nominal.generous
        size = self.format.rhs.itemsize * nominal(self.padded_depth) * nominal(self.shape.columns)
        return size <= self.target.l2 // 2

    def check(self) -> None:
        if isinstance(self.op, nn.MatMul | nn.Conv):
            self.expect(self.integers is None, "the op multiplies no integers")
            self.expect_f32()
        else:
            values = *self.op.tensors, self.op.result
            self.expect(all(0 not in x.type.shape for x in values), "a tensor is empty")
            self.expect(
                self.integers == "words" or takes_bytes(self.op, self.target),
                "bytes need weights of i8 and a target that multiplies them exactly",
            )
        has_floats = isinstance(self.op, nn.MatMul | nn.Conv) and is_weight(self.right_operand()[0])
        self.expect(self.weights is None or has_floats, "the op has no weight of floats")
        self.expect_tile(self.tile)

    def flops(self) -> Dim:
        batch, rows, depth, columns = self.shape
        return 2 * product(batch) * rows * product(depth) * columns

    def staging_repeats(self) -> int:
        """About how often a row of a is staged: once for each block of columns that others take."""
        is_tall = self.nominal(self.shape.rows * product(self.shape.batch)) >= _MANY_ROWS
        return 1 if is_tall and self.operands.is_packed(self.right_operand()[0]) else 4

    def emit(self, b: KernelBuilder) -> None:
        _Emission(self, b).emit()

    def stage(
        self, b: KernelBuilder, into: Address, stride: Dim, batch: Index, row: Dim, rows: Dim
    ) -> None:
        def store(index: Index) -> Scalar:
            r, *k = index
            offset = r * stride + linearize(k, self.shape.depth)
            return into.write(offset, self.left(b, batch, row + r, k))

        b.nest([rows, *self.shape.depth], store)


@dataclass(frozen=True)
class _Block:
    """One unit of work, and where its operands start."""

    batch: Index
    row: Dim
    rows: Dim
    column: Dim
    columns: Dim
    left: Matrix
    right: Address


class _Emission:
    def __init__(self, gemm: BlockedGemm, b: KernelBuilder) -> None:
        self.gemm, self.b, self.shape = gemm, b, gemm.shape
        self.tile, self.format, self.depth = gemm.tile, gemm.format, gemm.padded_depth
        self.panels = dims.ceildiv(self.shape.columns, self.tile.columns)
        operand, as_matrices = gemm.right_operand()
        self.weights = None
        if gemm.operands.is_packed(operand):
            self.weights = b.packed(
                operand,
                lambda recipe: packed_panels(
                    as_matrices(narrowed(recipe, self.format.rhs, gemm.op)), self.tile, self.format
                ),
                self.format.rhs,
            )
        self.corrected = gemm.operands.correction(b, as_matrices)
        self.any_batch = [b.symbol("batch", size) for size in self.shape.batch]
        """Stands for the batch index in `left` and `result`."""
        self.left = self._left_in_place()
        self.result = self._result_in_place() if gemm.is_resident else None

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
        a_stride = dims.round_up(self.depth, b.target.lanes)
        staged = b.private("staged", height * a_stride, self.format.lhs)
        packed = b.private("packed", width * self.depth, self.format.rhs)
        sums = b.private("sums", height * width, self.format.sums)

        tiles = b.let("tiles", dims.ceildiv(shape.rows, tile.rows))
        is_repeated = not self.weights or (not self.left and gemm.staging_repeats() > 1)
        per_thread = 2 if is_repeated else 8
        row_blocks, column_blocks = self._blocks(
            [tiles, self.panels], [most_tiles, most_panels], per_thread
        )
        # The operand that is prepared once has the outer loop.
        order = slice(None, None, 1 if self.weights else -1)
        units = (*shape.batch, *[row_blocks, column_blocks][order])
        cost = gemm.flops() // (2 * b.target.lanes)
        with b.parallel_for(product(units), cost, per_thread) as unit:
            *batch, outer, inner = b.indices(unit.number, units)
            i, j = [outer, inner][order]
            is_new = equal(inner * (unit.number - unit.first), 0)
            row = b.let("row", i * tiles // row_blocks * tile.rows)
            stop = dims.minimum((i + 1) * tiles // row_blocks * tile.rows, shape.rows)
            rows = b.let("rows", stop - row)
            column = b.let("panel", j * self.panels // column_blocks) * tile.columns
            stop = dims.minimum(
                (j + 1) * self.panels // column_blocks * tile.columns, shape.columns
            )
            columns = b.part_size(stop - column, shape.columns, tile.columns)
            if self.left:
                left = self.left.substitute(self.any_batch, batch).at(row)
            else:
                left = Matrix(staged(unit.worker), a_stride)
                with b.when(*[is_new] if self.weights else []):
                    gemm.stage(b, left.start, a_stride, batch, row, rows)
            matrix, matrices = gemm.right_batch(batch)
            if self.weights:
                start = linearize(matrix, matrices) * self.panels * tile.columns + column
                right = self.weights + start * self.depth
            else:
                right = packed(unit.worker)

                def element(k: Index, at: Dim) -> Scalar:
                    return gemm.right(b, matrix, k, column + at)

                with b.when(is_new):
                    pack_panels(b, right, shape.depth, columns, element, tile, self.format)
            block = _Block(batch, row, rows, column, columns, left, right)
            self._compute(block, lambda: Matrix(sums(unit.worker), width))

    def _compute(self, block: _Block, sums: Callable[[], Matrix]) -> None:
        """The tile writes whole panels, so a last one that is not whole goes through `sums`."""
        if self.result is None:
            return self._multiply(block, sums())
        b, width, columns = self.b, self.tile.columns, self.shape.columns
        whole = b.let("whole", block.columns // width) * width
        result = self.result.substitute(self.any_batch, block.batch).at(block.row, block.column)
        if columns.is_multiple_of(width):
            return self._multiply(replace(block, columns=whole), result)
        with b.when(at_least(whole, 1)):
            self._multiply(replace(block, columns=whole), result)
        with b.when(at_least(block.columns - whole, 1)):
            rest = replace(block, column=columns // width * width, columns=columns % width)
            self._multiply(replace(rest, right=block.right + whole * self.depth), sums())

    def _multiply(self, block: _Block, c: Matrix) -> None:
        gemm, b, width = self.gemm, self.b, self.tile.columns
        panels = dims.ceildiv(block.columns, width)
        matrix = linearize(*gemm.right_batch(block.batch))
        following = (self.panels - panels) * width - block.column if self.weights else 0
        b.gemm(
            self.tile, block.left.start, block.right, c.start, format=self.format,
            rows=block.rows, panels=panels, depth=self.depth,
            a_stride=block.left.stride, c_stride=c.stride, prefetch=following * self.depth,
        )  # fmt: skip

        def store(at: Index) -> list[Scalar]:
            row, column = block.row + at[0], block.column + at[1]
            total = self.corrected(c.at(*at).start[0], matrix, column)
            node = gemm.finish(b, block.batch, row, column, total)
            is_in_place = node.args[0] is node.data[0]
            return [] if is_in_place else [node]

        b.nest([block.rows, block.columns], store)

    def _blocks(self, sizes: Sequence[Dim], limits: Sequence[int], per_thread: int) -> list[Dim]:
        """How many blocks the tiles and the panels are dealt into, so that threads get equal work."""
        b, shape, nominal = self.b, self.shape, self.b.nominal
        blocks = [dims.ceildiv(size, limit) for size, limit in zip(sizes, limits, strict=True)]
        wanted = b.let("wanted", dims.ceildiv(wanted_tasks(per_thread), product(shape.batch)))
        # Splitting the rows makes each thread read all of b, and splitting the columns all of a.
        first = 0 if nominal(shape.rows) >= min(nominal(shape.columns), _MANY_ROWS) else 1
        for axis, goal in (first, wanted), (1 - first, dims.minimum(wanted, loop.THREADS)):
            needed = dims.maximum(blocks[axis], dims.ceildiv(goal, blocks[1 - axis]))
            if axis == first and not shape.batch:
                needed = dims.ceildiv(needed, loop.THREADS) * loop.THREADS
            blocks[axis] = b.let("blocks", dims.minimum(needed, sizes[axis]))
        return blocks
