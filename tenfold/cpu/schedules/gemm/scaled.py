"""The product of a weight and rows that are scaled one by one.

parallel over rows, if there are few
  stage the row with its prologue, and scale it                     all rows stay in L2 or L3
parallel over (block of rows, block of panels)
  stage the rows, if there are many, unless the last block did      they stay in L2
  c = a b                                                           the weights stream through
  store the epilogue of c
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from tenfold.cpu.builders import Iteration, KernelBuilder
from tenfold.cpu.schedules.base import Schedule
from tenfold.cpu.schedules.gemm.matrices import Matrix, as_matrix
from tenfold.dialects import loop, nn
from tenfold.dialects.loop import OperandFormat, Tile
from tenfold.dialects.nn.movement import delinearize
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.function import Address
from tenfold.lowering.schedules.base import parameter
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, product
from tenfold.shapes.facts import equal


@dataclass(frozen=True)
class Block:
    """One unit of work."""

    staged: Address
    scales: Address
    rows: Dim
    column: Dim
    """It counts the columns of all earlier matrices too, in whole panels."""
    panels: Dim
    sums: Matrix


Scaler = Callable[[Address, Address, Address], None]
"""Given a row of floats, writes it as the tile takes it, and then its scales."""

Multiplier = Callable[[Block], Callable[[Dim, Dim], Scalar]]
"""Emits a block's product. What it returns gives the element at a row and a column of the block."""


class ScaledGemm(Schedule):
    """The op has a `bias`, and its result's last axis is the columns."""

    tile: parameter[Tile]
    block: parameter[Tile]

    @parameter
    def staging(self) -> Literal["shared", "private"]:
        """Whether all rows are staged beforehand, or by each task for itself."""
        is_tall = self.nominal(self.rows) >= max(self.nominal(self.columns), 512)
        return "private" if is_tall or self.matrices > 1 else "shared"

    @property
    @abstractmethod
    def format(self) -> OperandFormat: ...

    @property
    @abstractmethod
    def depth(self) -> Dim:
        """The length of a staged row."""

    @property
    @abstractmethod
    def blocks(self) -> Dim:
        """How many scales a row has. A second number goes with each."""

    @abstractmethod
    def scaler(self, b: KernelBuilder) -> Scaler: ...

    @abstractmethod
    def multiplier(self, b: KernelBuilder) -> Multiplier: ...

    @property
    def matrices(self) -> int:
        """How many weights there are, each with rows of its own."""
        return 1

    @property
    def rows(self) -> Dim:
        """Those of one matrix."""
        return product(self.op.result.type.shape[:-1]) // self.matrices

    @property
    def columns(self) -> Dim:
        return self.op.result.type.shape[-1]

    @property
    def stride(self) -> Dim:
        """That of the staged rows."""
        return self.depth

    def left(self, b: KernelBuilder, position: Index, k: Dim) -> Scalar:
        return b.load(self.op.operands[0], [*position, k])

    def flops(self) -> Dim:
        return 2 * self.op.result.type.size * self.op.operands[0].type.shape[-1]

    def reuse(self, operand: nn.Value) -> float:
        return self.nominal(self.rows) if operand is self.op.bias else 1

    def emit(self, b: KernelBuilder) -> None:
        op, tile, columns = self.op, self.tile, self.columns
        panels, most = dims.ceildiv(columns, tile.columns), -(-self.block.columns // tile.columns)
        multiply, height = self.multiplier(b), dims.minimum(self.block.rows, self.rows)
        rows_of = self._staged(b, height)

        width = dims.minimum(most, panels) * tile.columns
        private = b.private("sums", height * width)
        row_blocks = dims.ceildiv(self.rows, self.block.rows)
        column_blocks = dims.ceildiv(panels, most)
        if self.staging == "shared":
            column_blocks = dims.ceildiv(column_blocks, loop.THREADS) * loop.THREADS
        elif self.matrices == 1:
            row_blocks = dims.minimum(
                dims.ceildiv(row_blocks, loop.THREADS) * loop.THREADS, self.rows
            )
        units = b.let("blocks", row_blocks), b.let("blocks", dims.minimum(column_blocks, panels))
        # Waiting for a weight takes as long as several rows of arithmetic.
        cost = self.matrices * (self.rows + 4) * self.depth * columns // (4 * self.target.lanes)
        with b.parallel_for(self.matrices * product(units), cost, per_thread=4) as unit:
            *matrix, i, j = b.indices(unit.number, [*[self.matrices] * (self.matrices > 1), *units])
            number, first = sum(matrix, dims.ZERO), i * self.rows // units[0]
            row = b.let("row", number * self.rows + first)
            rows = b.let("rows", (i + 1) * self.rows // units[0] - first)
            panel = b.let("panel", j * panels // units[1])
            count = b.let("panels", (j + 1) * panels // units[1] - panel)
            sums, column = Matrix(private(unit.worker), width), panel * tile.columns
            start = number * panels * tile.columns + column
            element = multiply(Block(*rows_of(unit, j, row, rows), rows, start, count, sums))

            def store(index: Index) -> Scalar:
                total, at = element(*index), column + index[1]
                total = total if op.bias is None else total + b.load(op.bias, [at])
                return b.finish([*self._position(row + index[0]), at], total)

            present = dims.minimum(count * tile.columns, columns - column)
            b.nest([rows, b.part_size(present, columns, tile.columns)], store)

    def _position(self, row: Dim) -> list[Dim]:
        return delinearize(row, self.op.result.type.shape[:-1])

    def _staged(
        self, b: KernelBuilder, height: Dim
    ) -> Callable[[Iteration, Dim, Dim, Dim], tuple[Address, Address]]:
        """A function from a unit, its block of panels and its rows, to those rows and their scales."""
        stride, pairs, lhs = self.stride, 2 * self.blocks, self.format.lhs
        floats = b.private("row", self.depth)
        if self.staging == "shared":
            count = self.matrices * self.rows
            staged = b.scratch("staged", count * stride, lhs)
            scales = b.scratch("scales", count * pairs)
            with b.parallel_for(count, count * self.depth // 2) as unit:
                places = staged + unit.number * stride, scales + unit.number * pairs
                self._stage(b, unit.number, *places, partial(floats, unit.worker))
            return lambda unit, j, row, rows: (staged + row * stride, scales + row * pairs)
        private = b.private("staged", height * stride, lhs), b.private("scales", height * pairs)

        def stage(unit: Iteration, j: Dim, row: Dim, rows: Dim) -> tuple[Address, Address]:
            staged, scales = (each(unit.worker) for each in private)
            with b.when(equal(j * (unit.number - unit.first), 0)), b.loop("r", rows) as r:
                places = staged + r * stride, scales + r * pairs
                self._stage(b, row + r, *places, partial(floats, unit.worker))
            return staged, scales

        return stage

    def _stage(
        self,
        b: KernelBuilder,
        number: Dim,
        into: Address,
        scales: Address,
        floats: Callable[[], Address],
    ) -> None:
        size, into, scales = self.op.operands[0].type.shape[-1], b.view(into), b.view(scales)
        position = [b.let("p", part) for part in self._position(number)]
        stored = as_matrix(b, dims.ONE, (size,), lambda _, k: self.left(b, position, *k))
        if stored and size == self.depth:
            return self.scaler(b)(b.view(stored.start), into, scales)
        row = floats()
        b.nest([size], lambda k: row.write(k[0], self.left(b, position, *k)))
        b.fill(row + size, self.depth - size)
        self.scaler(b)(row, into, scales)
