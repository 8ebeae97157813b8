"""The schedule `block_matmul`, for quantized weights, which stay compressed until a tile reads them.

parallel over rows, if there are few
  stage the row with its prologue, and round each block             all rows stay in L2 or L3
parallel over (block of rows, block of panels)
  stage the rows, if there are many, unless the last block did      they stay in L2
  c = a b                                                           the weights stream through
  store the epilogue of c
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import Literal

from tenfold.dialects import loop, nn
from tenfold.dialects.loop import OperandFormat, Tile
from tenfold.dialects.nn.block_matmul import BlockMatMul
from tenfold.dialects.nn.constants import Recipe
from tenfold.dialects.nn.movement import delinearize
from tenfold.ir import dtypes, scalar
from tenfold.ir.dtypes import F32, I32, U8, DType
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.function import Address, Iteration
from tenfold.lowering.builders.kernel import KernelBuilder
from tenfold.lowering.builders.panels import packed_panels
from tenfold.lowering.schedules.base import Schedule, parameter
from tenfold.lowering.schedules.costs import gemm_cycles, memory_cycles
from tenfold.lowering.schedules.gemm.matrices import as_matrix
from tenfold.lowering.tiles import block_format, tile_fault
from tenfold.lowering.weights import computed, is_weight, narrowed, narrowest
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, product
from tenfold.shapes.facts import equal


class BlockwiseGemm(Schedule):
    name = "block_matmul"
    op: BlockMatMul

    @parameter
    def scales(self) -> Literal["f32", "f16", "bf16"]:
        """The type in which the scales are stored. It must hold them exactly."""
        return narrowest(self.op.scales)

    @parameter
    def tile(self) -> Tile:
        """The sums of one block that stay in registers."""
        tile, target = self.best_tile(self.op.data.type.shape[0]), self.target
        # Besides the sums there are the columns, a row, and a mask for nibbles. Saturating takes two more.
        spare = self.op.values.per_element + 2 * self.format.saturate
        rows = (target.registers - spare) // (tile.columns // target.lanes) - 1
        return Tile(max(min(tile.rows, rows), 1), tile.columns)

    @parameter
    def block(self) -> Tile:
        """The most rows and columns of the result that a task computes at a time."""
        size = self.nominal(self.op.data.type.size) * self.op.values.dtype.itemsize
        if self.staging == "private" and size <= self.target.l2 // 2:
            return Tile(2 * self.tile.rows, 256)  # The weights stay in L2, and the sums in L1.
        rows = self.target.l2 // 4 // (self.format.lhs.itemsize * self.nominal(self.depth))
        return Tile(min(max(rows // self.tile.rows, 4), 24) * self.tile.rows, 256)

    @parameter
    def staging(self) -> Literal["shared", "private"]:
        """Whether all rows are staged beforehand, or by each task for itself."""
        is_tall = self.nominal(self.rows) >= max(self.nominal(self.op.data.type.shape[0]), 512)
        return "private" if is_tall else "shared"

    @cached_property
    def format(self) -> OperandFormat:
        return block_format(self.target, self.op.bits, self.op.block, self.op.rounded)

    @property
    def rows(self) -> Dim:
        return product(self.op.input.type.shape[:-1])

    @property
    def depth(self) -> Dim:
        return self.op.blocks * self.op.block

    def check(self) -> None:
        op = self.op
        parts = op.data, op.scales, *filter(None, [op.zero_points])
        self.expect(all(map(is_weight, parts)), "the data, scales and zero points must be weights")
        self.expect(all(0 not in x.type.shape for x in op.tensors), "a tensor is empty")
        self.expect(not (fault := tile_fault(self.tile, self.target, self.format)), fault or "")

    def flops(self) -> Dim:
        return 2 * self.op.result.type.size * self.op.input.type.shape[-1]

    def cost(self) -> float:
        rows, depth, columns = map(
            self.nominal, (self.rows, self.depth, self.op.data.type.shape[0])
        )
        arithmetic = gemm_cycles(self.target, 1, rows, depth, columns, self.format.lhs.itemsize)
        return min(
            arithmetic, rows * depth * columns + memory_cycles(self.nominal(self.op.data.type.size))
        )

    def reuse(self, operand: nn.Value) -> float:
        return self.nominal(self.rows) if operand is self.op.bias else 1

    def emit(self, b: KernelBuilder) -> None:
        op, tile, blocks, depth = self.op, self.tile, self.op.blocks, self.depth
        columns = op.data.type.shape[0]
        panels, most = dims.ceildiv(columns, tile.columns), -(-self.block.columns // tile.columns)
        weights, per_block = b.packed(op.data, self._pack_data, op.values.dtype), self._per_block(b)
        height = dims.minimum(self.block.rows, self.rows)
        rows_of = self._staged(b, height)

        width = dims.minimum(most, panels) * tile.columns
        private = b.private("sums", height * width)
        row_blocks = dims.ceildiv(self.rows, self.block.rows)
        column_blocks = dims.ceildiv(panels, most)
        if self.staging == "shared":
            column_blocks = dims.ceildiv(column_blocks, loop.THREADS) * loop.THREADS
        else:
            row_blocks = dims.minimum(
                dims.ceildiv(row_blocks, loop.THREADS) * loop.THREADS, self.rows
            )
        units = b.let("blocks", row_blocks), b.let("blocks", dims.minimum(column_blocks, panels))
        # Waiting for a weight takes as long as several rows of arithmetic.
        cost = (self.rows + 4) * depth * columns // (4 * self.target.lanes)
        with b.parallel_for(product(units), cost, per_thread=4) as unit:
            i, j = b.indices(unit.number, units)
            row = b.let("row", i * self.rows // units[0])
            rows = b.let("rows", (i + 1) * self.rows // units[0] - row)
            panel = b.let("panel", j * panels // units[1])
            count = b.let("panels", (j + 1) * panels // units[1] - panel)
            sums, column = private(unit.worker), panel * tile.columns
            staged, a_scales = rows_of(unit, j, row, rows)
            b.gemm(
                tile, staged, weights + column * (depth // op.values.per_element), sums,
                format=self.format, rows=rows, panels=count, depth=depth, a_stride=depth, c_stride=width,
                scales=[a_scales, *(each + column * blocks for each in per_block)],
            )  # fmt: skip

            def store(index: Index) -> Scalar:
                total, at = sums[index[0] * width + index[1]], column + index[1]
                total = total if op.bias is None else total + b.load(op.bias, [at])
                return b.finish([*self._position(row + index[0]), at], total)

            present = dims.minimum(count * tile.columns, columns - column)
            b.nest([rows, b.part_size(present, columns, tile.columns)], store)

    def _position(self, row: Dim) -> list[Dim]:
        return delinearize(row, self.op.input.type.shape[:-1])

    def _pack_data(self, data: Recipe) -> Recipe:
        """Each column keeps its values in their order, four bytes at a time."""
        columns, size = data.type.shape
        words = computed(nn.Reshape, data, shape=(1, columns, size))
        matrix = computed(nn.Transpose, words, perm=(0, 2, 1))
        dtype = data.type.dtype
        return packed_panels(matrix, self.tile, OperandFormat(dtype, dtype, 4 // dtype.itemsize))

    def _per_block(self, b: KernelBuilder) -> list[Address]:
        """The scales and any zero points, as [panels, blocks, columns of a panel]."""

        def pack(dtype: DType, recipe: Recipe) -> Recipe:
            matrix = computed(
                nn.Reshape, narrowed(recipe, dtype, self.op), shape=(1, *recipe.type.shape)
            )
            moved = computed(nn.Transpose, matrix, perm=(0, 2, 1))
            return packed_panels(moved, self.tile, OperandFormat(rhs=dtype))

        types = {self.op.scales: dtypes.BY_NAME[self.scales]}
        if zeros := self.op.zero_points:
            types[zeros] = zeros.type.dtype if zeros.type.dtype == U8 else F32
        return [b.packed(value, partial(pack, dtype), dtype) for value, dtype in types.items()]

    def _staged(
        self, b: KernelBuilder, height: Dim
    ) -> Callable[[Iteration, Dim, Dim, Dim], tuple[Address, Address]]:
        """A function from a unit, its block of panels and its rows, to those rows and their scales."""
        depth, pairs, lhs = self.depth, 2 * self.op.blocks, self.format.lhs
        floats = b.private("row", depth)
        if self.staging == "shared":
            staged = b.scratch("staged", self.rows * depth, lhs)
            scales = b.scratch("scales", self.rows * pairs)
            with b.parallel_for(self.rows, self.rows * depth // 2) as unit:
                places = staged + unit.number * depth, scales + unit.number * pairs
                self._stage(b, unit.number, *places, partial(floats, unit.worker))
            return lambda unit, j, row, rows: (staged + row * depth, scales + row * pairs)
        private = b.private("staged", height * depth, lhs), b.private("scales", height * pairs)

        def stage(unit: Iteration, j: Dim, row: Dim, rows: Dim) -> tuple[Address, Address]:
            staged, scales = (each(unit.worker) for each in private)
            with b.when(equal(j * (unit.number - unit.first), 0)), b.loop("r", rows) as r:
                places = staged + r * depth, scales + r * pairs
                self._stage(b, row + r, *places, partial(floats, unit.worker))
            return staged, scales

        return stage

    def _stage(
        self,
        b: KernelBuilder,
        number: Dim,
        into: Address,
        pairs: Address,
        floats: Callable[[], Address],
    ) -> None:
        """Writes a row, and the scale and the sum of each of its blocks."""
        op, size = self.op, self.op.input.type.shape[-1]
        into, pairs = b.view(into), b.view(pairs)
        position = [b.let("p", part) for part in self._position(number)]
        stored = as_matrix(b, dims.ONE, (size,), lambda _, k: b.load(op.input, [*position, *k]))
        if op.rounded and stored and size == self.depth:
            return self._round(b, b.view(stored.start), into, pairs)
        row = floats() if op.rounded else into
        b.nest([size], lambda k: row.write(k[0], b.load(op.input, [*position, *k])))
        b.fill(row + size, self.depth - size)
        if op.rounded:
            return self._round(b, row, into, pairs)

        def totals(n: Index) -> list[Scalar]:
            total = b.reduce("sum", [op.block], lambda j: row[n[0] * op.block + j[0]])
            return [
                pairs.write(2 * n[0], scalar.constant(1, F32)),
                pairs.write(2 * n[0] + 1, total),
            ]

        b.nest([op.blocks], totals)

    def _round(self, b: KernelBuilder, row: Address, into: Address, pairs: Address) -> None:
        """Each step has a loop of its own, so that the latencies of several blocks overlap."""
        block, blocks, values = self.op.block, self.op.blocks, self.op.values
        halves = values.per_element
        with b.loop("block", blocks) as n:
            # Magnitudes have the order of their bits, in which NaN is the largest.
            peak = b.reduce("larger", [block], lambda j: abs(row[n * block + j[0]]).bits_as(I32))
            b.compute(pairs.write(2 * n, values.scale(peak.bits_as(F32))))
        with b.loop("block", blocks) as n:
            cells, out = b.view(row + n * block), b.view(into + n * block)
            scale = b.compute(pairs[2 * n])

            def store(index: Index) -> Scalar:
                half, j = index
                value = values.rounded(cells[halves * j + half], scale)
                return out.write(half * (block // halves) + j, value)

            b.nest([halves, block // halves], store)
        if values.zero:
            with b.loop("block", blocks) as n:
                total = b.reduce("sum", [block], lambda j: into[n * block + j[0]].to(I32))
                b.compute(pairs.write(2 * n + 1, total.to(F32) * pairs[2 * n]))
