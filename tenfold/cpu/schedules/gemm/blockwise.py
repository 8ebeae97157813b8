"""The schedule `block_matmul`: the product of scaled.py, for quantized weights.

They stay compressed until a tile reads them. Each block of a row is rounded, if the op says so.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Literal

from tenfold.cpu.builders import KernelBuilder
from tenfold.cpu.panels import packed_panels
from tenfold.cpu.schedules.costs import gemm_cycles
from tenfold.cpu.schedules.gemm.paired import RUN, excess_of_columns, excess_of_row
from tenfold.cpu.schedules.gemm.scaled import Block, Multiplier, ScaledGemm, Scaler
from tenfold.cpu.tiles import block_format, paired_tile, tile_fault
from tenfold.dialects import nn
from tenfold.dialects.loop import OperandFormat, Tile
from tenfold.dialects.nn.block_matmul import BlockMatMul
from tenfold.dialects.nn.constants import Recipe
from tenfold.ir import dtypes
from tenfold.ir.dtypes import F32, I32, U8, DType
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.function import Address
from tenfold.lowering.schedules.base import parameter
from tenfold.lowering.weights import computed, is_weight, narrowed, narrowest
from tenfold.shapes.dims import Dim, product


class BlockwiseGemm(ScaledGemm):
    name = "block_matmul"
    op: BlockMatMul

    @parameter
    def scales(self) -> Literal["f32", "f16", "bf16"]:
        """The type in which the scales are stored. It must hold them exactly."""
        return narrowest(self.op.scales)

    @parameter
    def paired(self) -> bool | None:
        """Whether words are multiplied in pairs; see paired.py."""
        op, columns = self.op, self.nominal(self.columns)
        is_filled = -columns % paired_tile(self.target).columns <= columns // 20
        is_large = self.nominal(self.rows) >= 32 and min(op.block, columns) >= 128 and is_filled
        return (self.target.adders and op.bits == 13 and op.block % RUN == 0 and is_large) or None

    @parameter
    def tile(self) -> Tile:
        """The sums of one block that stay in registers."""
        if self.paired:
            return paired_tile(self.target)
        tile, target = self.best_tile(self.columns), self.target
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

    @cached_property
    def format(self) -> OperandFormat:  # pyright: ignore[reportIncompatibleMethodOverride]
        plain = block_format(self.target, self.op.bits, self.op.block, self.op.rounded)
        return replace(plain, paired=bool(self.paired))

    @property
    def matrices(self) -> int:
        return self.op.matrices

    @property
    def blocks(self) -> Dim:
        return self.op.blocks

    @property
    def depth(self) -> Dim:
        return self.op.blocks * self.op.block

    @property
    def stride(self) -> Dim:
        return self.depth + 2 * RUN if self.paired else self.depth

    def check(self) -> None:
        op = self.op
        parts = op.data, op.scales, *filter(None, [op.zero_points])
        self.expect(all(map(is_weight, parts)), "the data, scales and zero points must be weights")
        self.expect(all(0 not in x.type.shape for x in op.tensors), "a tensor is empty")
        self.expect(not self.paired or op.block % RUN == 0, f"paired blocks are multiples of {RUN}")
        fault = self.format.fault() or tile_fault(self.tile, self.target, self.format)
        self.expect(not fault, fault or "")

    def cost(self) -> float:
        rows, depth, columns = map(
            self.nominal, (self.rows, self.depth, self.op.data.type.shape[0])
        )
        arithmetic = gemm_cycles(self.target, 1, rows, depth, columns, self.format.lhs.itemsize)
        return min(
            arithmetic,
            rows * depth * columns
            + self.target.memory_cycles(self.nominal(self.op.data.type.size)),
        )

    def multiplier(self, b: KernelBuilder) -> Multiplier:
        op, depth = self.op, self.depth
        weights, per_block = b.packed(op.data, self._pack_data, op.values.dtype), self._per_block(b)

        def multiply(block: Block) -> Callable[[Dim, Dim], Scalar]:
            b.gemm(
                self.tile, block.staged, weights + block.column * (depth // op.values.per_element),
                block.sums.start, format=self.format, rows=block.rows, panels=block.panels,
                depth=depth, a_stride=self.stride, c_stride=block.sums.stride,
                scales=[block.scales, *(each + block.column * op.blocks for each in per_block)],
            )  # fmt: skip
            return lambda row, column: block.sums.at(row, column).start[0]

        return multiply

    def _pack_data(self, data: Recipe) -> Recipe:
        """Each column keeps its values in their order, four bytes at a time."""
        dtype = data.type.dtype
        return self._panels(data, OperandFormat(dtype, dtype, 4 // dtype.itemsize))

    def _panels(self, rows: Recipe, format_: OperandFormat) -> Recipe:
        """The panels of what has a row for each column of each matrix."""
        split = computed(nn.Reshape, rows, shape=(self.matrices, self.columns, rows.type.shape[1]))
        return packed_panels(computed(nn.Transpose, split, perm=(0, 2, 1)), self.tile, format_)

    def _per_block(self, b: KernelBuilder) -> list[Address]:
        """The scales and any zero points or excess, as [panels, blocks, columns of a panel]."""

        def pack(dtype: DType, recipe: Recipe) -> Recipe:
            return self._panels(narrowed(recipe, dtype, self.op), OperandFormat(rhs=dtype))

        types = {self.op.scales: dtypes.BY_NAME[self.scales]}
        if zeros := self.op.zero_points:
            types[zeros] = zeros.type.dtype if zeros.type.dtype == U8 else F32
        parts = [b.packed(value, partial(pack, dtype), dtype) for value, dtype in types.items()]

        def excess(data: Recipe) -> Recipe:
            shape = self.op.scales.type.shape
            blocks = computed(nn.Reshape, data, shape=(product(shape), self.op.block, 1))
            return pack(I32, computed(nn.Reshape, excess_of_columns(blocks, 2), shape=shape))

        return [*parts, b.packed(self.op.data, excess, I32)] if self.paired else parts

    def scaler(self, b: KernelBuilder) -> Scaler:
        """The second number of a block is its sum, or if paired its excess."""
        return partial(self._round if self.op.rounded else self._copy, b)

    def _copy(self, b: KernelBuilder, row: Address, into: Address, scales: Address) -> None:
        b.nest([self.depth], lambda k: into.write(k[0], row[k[0]]))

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
        if self.paired:
            with b.loop("block", blocks) as n:
                excess = excess_of_row(b, into + n * block, block, 2)
                b.compute(b.view(pairs, I32).write(2 * n + 1, excess))
