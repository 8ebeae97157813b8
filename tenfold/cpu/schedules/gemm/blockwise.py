"""The schedule `block_matmul`: the product of blocked.py, for weights that are quantized in blocks.

They stay compressed until a tile reads them. Each block of a row is rounded, if the op says so.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Literal

from tenfold.cpu.builders import KernelBuilder
from tenfold.cpu.panels import packed_panels
from tenfold.cpu.products import best_tile, block_format, step_time, tile_fault
from tenfold.cpu.schedules.costs import gemm_cycles, staging_cycles
from tenfold.cpu.schedules.gemm.blocked import MANY_ROWS, BlockedGemm, GemmShape, Rows
from tenfold.cpu.schedules.gemm.matrices import as_matrix
from tenfold.cpu.schedules.gemm.paired import RUN, excess_of_columns, excess_of_row
from tenfold.dialects import nn
from tenfold.dialects.loop import OperandFormat, Tile
from tenfold.dialects.nn.block_matmul import BlockMatMul
from tenfold.dialects.nn.constants import Recipe
from tenfold.dialects.nn.movement import delinearize
from tenfold.ir import dtypes
from tenfold.ir.dtypes import F32, I32, U8, DType
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.function import Address
from tenfold.lowering.schedules.base import parameter
from tenfold.lowering.weights import Packer, computed, is_weight, narrowed, narrowest
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, Shape, product

_ROUNDING = 4
"""Rounding an element takes as long as copying it this many times."""


class BlockwiseGemm(BlockedGemm):
    name = "block_matmul"
    op: BlockMatMul

    @parameter
    def staging(self) -> Literal["shared", "private"]:
        """Whether all rows are staged beforehand, or by each task for itself."""
        batch, rows, _, columns = self.shape
        is_tall = self.nominal(rows) >= max(self.nominal(columns), MANY_ROWS)
        return "private" if is_tall or batch else "shared"

    @parameter
    def scales(self) -> Literal["f32", "f16", "bf16"]:
        """The type in which the scales are stored. It must hold them exactly."""
        return narrowest(self.op.scales)

    @parameter
    def paired(self) -> bool | None:
        """Whether words are multiplied in pairs; see paired.py."""
        op, rows, columns = self.op, self.nominal(self.shape.rows), self.nominal(self.shape.columns)
        if not (self.target.adders and op.bits == 13 and op.block % RUN == 0):
            return None
        width = best_tile(self.target, columns, self._format(paired=True)).columns
        is_filled = -columns % width <= columns // 20
        return (rows >= 32 and min(op.block, columns) >= 128 and is_filled) or None

    @parameter
    def tile(self) -> Tile:
        """The sums of one block that stay in registers."""
        return best_tile(self.target, self.shape.columns, self.format)

    @parameter
    def block(self) -> Tile:
        """The most rows and columns of the result that a task computes at a time."""
        size = self.nominal(self.op.data.type.size) * self.op.values.dtype.itemsize
        if self.staging == "private" and size <= self.target.l2 // 2:
            return Tile(2 * self.tile.rows, 256)  # The weights stay in L2, and the sums in L1.
        rows = self.target.l2 // 4 // (self.format.lhs.itemsize * self.nominal(self.padded_depth))
        return Tile(min(max(rows // self.tile.rows, 4), 24) * self.tile.rows, 256)

    @cached_property
    def shape(self) -> GemmShape:  # pyright: ignore[reportIncompatibleMethodOverride]
        op, (*rows, columns) = self.op, self.op.result.type.shape
        if op.choice:  # Each row is a product of its own.
            return GemmShape((product(rows),), dims.ONE, (op.blocks * op.block,), columns)
        batch = dims.shape_of([op.matrices] * (op.matrices > 1))
        return GemmShape(batch, product(rows) // op.matrices, (op.blocks * op.block,), columns)

    def chosen(self, b: KernelBuilder, batch: Index) -> tuple[Index, Shape]:
        if not self.op.choice:
            return self.right_batch(batch)
        matrix = b.writer.size(self.op.matrix(b, self._position(batch, dims.ZERO)))
        return [matrix], (dims.dim(self.op.matrices),)

    @cached_property
    def format(self) -> OperandFormat:  # pyright: ignore[reportIncompatibleMethodOverride]
        return self._format(bool(self.paired))

    def _format(self, paired: bool) -> OperandFormat:
        op = self.op
        return replace(block_format(self.target, op.bits, op.block, op.rounded), paired=paired)

    @property
    def shares_rows(self) -> bool:
        return self.staging == "shared"

    @property
    def row_stride(self) -> Dim:
        return self.padded_depth + 2 * RUN * bool(self.paired)

    def candidates(self) -> Iterable[Mapping[str, object]]:
        return (
            {"staging": "shared"},
            {"staging": "private"},
            *self.scaled("block"),
            *self.tiles_for("tile"),
        )

    def check(self) -> None:
        op = self.op
        parts = op.data, op.scales, *filter(None, [op.zero_points])
        self.expect(all(map(is_weight, parts)), "the data, scales and zero points must be weights")
        self.expect(all(0 not in x.type.shape for x in op.tensors), "a tensor is empty")
        self.expect(not self.paired or op.block % RUN == 0, f"paired blocks are multiples of {RUN}")
        fault = self.format.fault() or tile_fault(self.tile, self.target, self.format)
        self.expect(not fault, fault or "")

    def cost(self) -> float:
        """Starting and ending the blocks costs about as much as 16 more elements."""
        target, format_, count = self.target, self.format, self.nominal(product(self.shape.batch))
        rows, depth, columns = map(
            self.nominal, (self.shape.rows, self.padded_depth, self.shape.columns)
        )
        steps = gemm_cycles(target, count, rows, depth + 16, columns, format_.lhs.itemsize)
        rounding = self.op.rounded * _ROUNDING * staging_cycles(target, count * rows * depth)
        reading = target.memory_cycles(self.nominal(self.op.data.type.size))
        return min(
            steps * step_time(target, format_) + rounding, count * rows * depth * columns + reading
        )

    def reuse(self, operand: nn.Value) -> float:
        return self.nominal(self.shape.rows) if operand in (self.op.bias, self.op.choice) else 1

    def tasks_per_thread(self, is_staged: bool) -> int:
        return 4 if self.shares_rows else 2

    def instructions(self) -> Dim:
        """Waiting for a weight takes as long as several rows of arithmetic."""
        batch, rows, depth, columns = self.shape
        return product((*batch, rows + 4, *depth, columns)) // (4 * self.target.lanes)

    def _position(self, batch: Index, row: Dim) -> list[Dim]:
        number = sum(batch, dims.ZERO) * self.shape.rows + row
        return delinearize(number, self.op.result.type.shape[:-1])

    def left(self, b: KernelBuilder, batch: Index, row: Dim, k: Index) -> Scalar:
        return b.load(self.op.tensors[0], [*self._position(batch, row), *k])

    def finish(
        self, b: KernelBuilder, batch: Index, row: Dim, column: Dim, total: Scalar
    ) -> Scalar:
        total = total if self.op.bias is None else total + b.load(self.op.bias, [column])
        return b.finish([*self._position(batch, row), column], total)

    def packers(self) -> dict[nn.Value, Packer]:
        """The scales and any zero points become [panels, blocks, columns of a panel]."""
        per_block = {x: partial(self._pack_per_block, dtype) for x, dtype in self._types.items()}
        return {self.op.data: self._pack_data, **per_block}

    @cached_property
    def _types(self) -> dict[nn.Value, DType]:
        types = {self.op.scales: dtypes.BY_NAME[self.scales]}
        if zeros := self.op.zero_points:
            types[zeros] = zeros.type.dtype if zeros.type.dtype == U8 else F32
        return types

    def packed(self, b: KernelBuilder) -> list[Address]:
        types = {self.op.data: self.op.values.dtype, **self._types}
        parts = [b.packed(x, pack, types[x]) for x, pack in self.packers().items()]
        return [*parts, b.packed(self.op.data, self._excess, I32)] if self.paired else parts

    def _pack_data(self, data: Recipe) -> Recipe:
        """Each column keeps its values in their order, four bytes at a time."""
        dtype = data.type.dtype
        return self._panels(data, OperandFormat(dtype, dtype, 4 // dtype.itemsize))

    def _panels(self, rows: Recipe, format_: OperandFormat) -> Recipe:
        """The panels of what has a row for each column of each matrix."""
        split = computed(
            nn.Reshape, rows, shape=(self.op.matrices, self.shape.columns, rows.type.shape[1])
        )
        return packed_panels(computed(nn.Transpose, split, perm=(0, 2, 1)), self.tile, format_)

    def _pack_per_block(self, dtype: DType, recipe: Recipe) -> Recipe:
        return self._panels(narrowed(recipe, dtype, self.op), OperandFormat(rhs=dtype))

    def _excess(self, data: Recipe) -> Recipe:
        shape = self.op.scales.type.shape
        blocks = computed(nn.Reshape, data, shape=(product(shape), self.op.block, 1))
        return self._pack_per_block(
            I32, computed(nn.Reshape, excess_of_columns(blocks, 2), shape=shape)
        )

    def stage(self, b: KernelBuilder, rows: Rows, worker: Dim) -> None:
        size, depth, spare = (
            self.op.tensors[0].type.shape[-1],
            self.padded_depth,
            b.private("row", self.padded_depth),
        )
        assert rows.scales is not None
        with b.loop("r", rows.count) as r:
            into, scales = (
                b.view(rows.matrix.at(r).start),
                b.view(rows.scales + 2 * r * self.op.blocks),
            )
            row = b.let("row", rows.first + r)

            def element(k: Index) -> Scalar:
                return self.left(b, rows.batch, row, k)

            stored = as_matrix(b, dims.ONE, (size,), lambda _, k: element(k))
            if self.op.rounded and stored and size == depth:
                floats = b.view(stored.start)
            else:
                floats = spare(worker) if self.op.rounded else into
                b.nest([size], lambda k: floats.write(k[0], element(k)))
                b.fill(floats + size, depth - size)
            if self.op.rounded:
                self._round(b, floats, into, scales)

    def _round(self, b: KernelBuilder, row: Address, into: Address, pairs: Address) -> None:
        """Rounds a row, and writes each block's scale and its sum or, if paired, its excess.

        Each step has a loop of its own, so that the latencies of several blocks overlap.
        """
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
