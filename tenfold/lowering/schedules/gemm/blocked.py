"""The blocked matrix product, which matmul and convolution specialise.

parallel over (batch, block of rows, block of panels)
  pack b's panels, unless it is a constant and was packed when compiling          stays in L2
  stage the rows of a, unless they lie in memory as a matrix      prologue, im2col; stays in L2
  c = a b                                                         see tile.py; stays in L1 or L2
  store the epilogue of c

What is packed or staged serves the following blocks too. Where b is small, the stores weigh most,
so c is the result's own memory and they overlap with the arithmetic.

Floats and integers differ only in their `Operands`.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tenfold.dialects import loop, nn
from tenfold.dialects.nn.constants import Recipe
from tenfold.dialects.nn.movement import delinearize, linearize
from tenfold.ir import scalar
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.compose import Composer
from tenfold.lowering.builders.function import Address
from tenfold.lowering.builders.kernel import KernelBuilder
from tenfold.lowering.schedules.base import Schedule
from tenfold.lowering.schedules.gemm.matrices import Matrix, as_matrix, pack_panels
from tenfold.lowering.schedules.gemm.operands import Operands
from tenfold.lowering.tuning import Tuning
from tenfold.lowering.vectorize.nests import leading, nest, parallel_for, wanted_tasks
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, Shape, product
from tenfold.shapes.facts import at_least, equal

_MANY_ROWS = 512
"""From here on threads share out the rows, and so each row of a is staged once."""


@dataclass(frozen=True)
class BlockedGemm(Schedule):
    """For each index below `batch`: [rows, depth] times [depth, columns]."""

    tuning: Tuning
    numbers: Operands
    batch: Shape
    rows: Dim
    depth: Shape
    """The factors of the inner size."""
    columns: Dim

    @abstractmethod
    def left(self, b: Composer, batch: Index, row: Dim, k: Index) -> Scalar: ...

    @abstractmethod
    def right(self, b: Composer, batch: Index, k: Index, column: Dim) -> Scalar: ...

    @abstractmethod
    def right_batch(self, batch: Index) -> tuple[Index, Shape]:
        """Which of the right operand's matrices a batch index uses, and how many there are."""

    @abstractmethod
    def constant_right(self) -> tuple[nn.Value, Callable[[Recipe], Recipe]]:
        """The right operand and, in case it is a constant, how to make it [batch, depth, columns]."""

    @abstractmethod
    def finish(
        self, kernel: KernelBuilder, batch: Index, row: Dim, column: Dim, total: Scalar
    ) -> Scalar:
        """The node that stores one element."""

    def flops(self) -> Dim:
        return 2 * product(self.batch) * self.rows * product(self.depth) * self.columns

    def staging_repeats(self) -> int:
        is_tall = self.tuning.nominal(self.rows * product(self.batch)) >= _MANY_ROWS
        return 1 if is_tall and self.numbers.is_packed(self.constant_right()[0]) else 4

    def emit(self, kernel: KernelBuilder) -> None:
        _Emission(self, kernel).emit()

    def stage(
        self, b: Composer, into: Address, stride: Dim, batch: Index, row: Dim, rows: Dim
    ) -> None:
        def store(index: Index) -> list[Scalar]:
            r, *k = index
            return [
                into.write(r * stride + linearize(k, self.depth), self.left(b, batch, row + r, k))
            ]

        nest(b, [rows, *self.depth], store)


class _Emission:
    def __init__(self, product_: BlockedGemm, kernel: KernelBuilder) -> None:
        self.product, self.kernel, self.code, self.b = product_, kernel, kernel.code, kernel.b
        self.tile = tile = product_.numbers.tile(self.code.target, product_.columns)
        self.depth = dims.round_up(product(product_.depth), tile.group)
        self.panels = dims.ceildiv(product_.columns, tile.width)
        operand, as_matrices = product_.constant_right()
        self.weights = None
        if product_.numbers.is_packed(operand):
            self.weights = kernel.packed(
                operand, lambda w: tile.pack(as_matrices(w)), tile.types[1]
            )
        self.corrected = product_.numbers.correction(kernel, as_matrices)
        self.anywhere = [self.code.symbol("batch", size) for size in product_.batch]
        """Stands for the batch index in `left` and `result`."""
        nominal = self.code.nominal.generous
        size = tile.types[1].itemsize * nominal(self.depth) * nominal(product_.columns)
        self.is_resident = size <= self.code.target.l2 // 2
        """Whether b stays in L2 whatever we do."""
        self.left = self._left_in_place()
        self.result = self._result_in_place() if self.is_resident else None

    def _left_in_place(self) -> Matrix | None:
        p, b = self.product, self.b
        matrix = as_matrix(b, p.rows, p.depth, lambda row, k: p.left(b, self.anywhere, row, k))
        return matrix if self.depth == product(p.depth) else None

    def _result_in_place(self) -> Matrix | None:
        p, total = self.product, scalar.constant(0, self.tile.types[2])

        def element(row: Dim, column: Index) -> Scalar:
            return p.finish(self.kernel, self.anywhere, row, column[0], total).data[0]

        is_alike = self.kernel.results[0].dtype == total.dtype
        return as_matrix(self.b, p.rows, (p.columns,), element) if is_alike else None

    def emit(self) -> None:
        p, kernel, code, tile = self.product, self.kernel, self.code, self.tile
        (a_type, b_type, c_type), (most_rows, most_panels) = tile.types, self._limits()
        height = dims.minimum(most_rows, p.rows)
        width = dims.minimum(most_panels, self.panels) * tile.width
        a_stride = dims.round_up(self.depth, tile.lanes)
        staged = kernel.private("staged", height * a_stride, a_type)
        packed = kernel.private("packed", width * self.depth, b_type)
        sums = kernel.private("sums", height * width, c_type)

        tiles = code.let("tiles", dims.ceildiv(p.rows, tile.rows))
        is_repeated = not self.weights or (not self.left and p.staging_repeats() > 1)
        per_thread = 2 if is_repeated else 8
        row_blocks, column_blocks = self._blocks(
            [tiles, self.panels], [most_rows // tile.rows, most_panels], per_thread
        )
        # The operand that is prepared once has the outer loop.
        order = slice(None, None, 1 if self.weights else -1)
        units = (*p.batch, *[row_blocks, column_blocks][order])
        cost = p.flops() // (2 * tile.lanes)
        for unit, first_unit, worker in parallel_for(code, product(units), cost, per_thread):
            *batch, outer, inner = (code.let("u", part) for part in delinearize(unit, units))
            i, j = [outer, inner][order]
            is_new = equal(inner * (unit - first_unit), 0)
            row = code.let("row", i * tiles // row_blocks * tile.rows)
            stop = dims.minimum((i + 1) * tiles // row_blocks * tile.rows, p.rows)
            rows = code.let("rows", stop - row)
            column = code.let("panel", j * self.panels // column_blocks) * tile.width
            stop = dims.minimum((j + 1) * self.panels // column_blocks * tile.width, p.columns)
            columns = leading(code, stop - column, p.columns, tile.width)
            if self.left:
                left = self.left.substitute(self.anywhere, batch).at(row)
            else:
                left = Matrix(staged(worker), a_stride)
                for _ in code.when(*[is_new] if self.weights else []):
                    p.stage(self.b, left.start, a_stride, batch, row, rows)
            matrix, matrices = p.right_batch(batch)
            if self.weights:
                start = linearize(matrix, matrices) * self.panels * tile.width + column
                right = self.weights + start * self.depth
            else:
                right = packed(worker)
                for _ in code.when(is_new):
                    pack_panels(
                        self.b, tile, right, p.depth, columns,
                        lambda k, at: p.right(self.b, matrix, k, column + at),
                    )  # fmt: skip
            block = _Block(batch, row, rows, column, columns, left, right)
            self._compute(block, lambda: Matrix(sums(worker), width))

    def _compute(self, block: _Block, sums: Callable[[], Matrix]) -> None:
        """The tile writes whole panels, so a last one that is not whole goes through `sums`."""
        if self.result is None:
            return self._multiply(block, sums())
        code, width, columns = self.code, self.tile.width, self.product.columns
        whole = code.let("whole", block.columns // width) * width
        result = self.result.substitute(self.anywhere, block.batch).at(block.row, block.column)
        if columns.is_multiple_of(width):
            return self._multiply(replace(block, columns=whole), result)
        for _ in code.when(at_least(whole, 1)):
            self._multiply(replace(block, columns=whole), result)
        for _ in code.when(at_least(block.columns - whole, 1)):
            rest = replace(block, column=columns // width * width, columns=columns % width)
            self._multiply(replace(rest, right=block.right + whole * self.depth), sums())

    def _multiply(self, block: _Block, c: Matrix) -> None:
        p, tile = self.product, self.tile
        panels = dims.ceildiv(block.columns, tile.width)
        matrix = linearize(*p.right_batch(block.batch))
        following = (self.panels - panels) * tile.width - block.column if self.weights else 0
        tile.multiply(
            self.code, block.left.start, block.right, c.start,
            rows=block.rows, panels=panels, depth=self.depth,
            a_stride=block.left.stride, c_stride=c.stride, beyond=following * self.depth,
        )  # fmt: skip

        def store(at: Index) -> list[Scalar]:
            row, column = block.row + at[0], block.column + at[1]
            total = self.corrected(c.at(*at).start[0], matrix, column)
            node = p.finish(self.kernel, block.batch, row, column, total)
            is_in_place = node.args[0] is node.data[0]
            return [] if is_in_place else [node]

        nest(self.b, [block.rows, block.columns], store)

    def _limits(self) -> tuple[int, int]:
        """The most rows and panels of a block."""
        tile, target, nominal = self.tile, self.code.target, self.code.nominal.generous
        depth, a_size = nominal(self.depth), tile.types[0].itemsize
        if self.is_resident:
            # The sums stay in L1. A short depth wants long lines of the result instead.
            width = min(nominal(self.product.columns), 1024 if self.result and depth <= 32 else 256)
            rows = min(max(target.l1 // 2 // (4 * width), 24 if width <= 256 else 12), 96)
        else:
            # Each pass over b costs a trip to memory, so a block has as many rows as L2 allows.
            width, rows = 128, target.l2 // 2 // (a_size * min(depth, 256))
            rows = min(rows, 384 if self.left else max(target.l3 // 8 // (a_size * depth), 48), 384)
        return max(rows // tile.rows, 1) * tile.rows, -(-width // tile.width)

    def _blocks(self, sizes: Sequence[Dim], limits: Sequence[int], per_thread: int) -> list[Dim]:
        """How many blocks the tiles and the panels are dealt into, so that threads get equal work."""
        p, code, nominal = self.product, self.code, self.code.nominal
        blocks = [dims.ceildiv(size, limit) for size, limit in zip(sizes, limits, strict=True)]
        wanted = code.let("wanted", dims.ceildiv(wanted_tasks(per_thread), product(p.batch)))
        # Splitting the rows makes each thread read all of b, and splitting the columns all of a.
        first = 0 if nominal(p.rows) >= min(nominal(p.columns), _MANY_ROWS) else 1
        for axis, goal in (first, wanted), (1 - first, dims.minimum(wanted, loop.THREADS)):
            needed = dims.maximum(blocks[axis], dims.ceildiv(goal, blocks[1 - axis]))
            if axis == first and not p.batch:
                needed = dims.ceildiv(needed, loop.THREADS) * loop.THREADS
            blocks[axis] = code.let("blocks", dims.minimum(needed, sizes[axis]))
        return blocks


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
