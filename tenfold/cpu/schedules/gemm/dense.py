"""The blocked product of plain floats or integers, which `matmul` and `conv` specialise."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Literal

from tenfold.cpu.builders import KernelBuilder
from tenfold.cpu.panels import packed_panels
from tenfold.cpu.schedules.gemm.blocked import MANY_ROWS, BlockedGemm
from tenfold.cpu.schedules.gemm.integers import Bytes, Words, takes_bytes
from tenfold.cpu.schedules.gemm.operands import Correction, Floats, Operands
from tenfold.dialects import nn
from tenfold.dialects.loop import OperandFormat, Tile
from tenfold.dialects.nn.constants import Recipe
from tenfold.ir import dtypes
from tenfold.lowering.builders.function import Address
from tenfold.lowering.schedules.base import parameter
from tenfold.lowering.weights import Packer, is_weight, narrowed, narrowest
from tenfold.shapes.dims import product

_WORTH_NARROWING = 2**14
"""A smaller weight is cheaper to read as f32 than to widen."""


class DenseGemm(BlockedGemm):
    """Floats and integers differ only in their `Operands`."""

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
    def reads_matrix(self) -> bool:
        """Whether a is the op's first operand as it lies in memory."""

    @abstractmethod
    def right_operand(self) -> tuple[nn.Value, Packer]:
        """The right operand and, in case it is a weight, how to make it [batch, depth, columns]."""

    @cached_property
    def operands(self) -> Operands:
        if isinstance(self.op, nn.MatMul | nn.Conv):
            return Floats(self.op.bias, dtypes.BY_NAME[self.weights or "f32"])
        return Bytes.of(self.op, self.target) if self.integers == "bytes" else Words(self.op)

    @cached_property
    def format(self) -> OperandFormat:  # pyright: ignore[reportIncompatibleMethodOverride]
        return self.operands.format(self.target)

    def candidates(self) -> Iterable[Mapping[str, object]]:
        return *self.scaled("block"), *self.tiles_for("tile")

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

    def staging_repeats(self) -> int:
        """About how often a row of a is staged: once for each block of columns that others take."""
        is_tall = self.nominal(self.shape.rows * product(self.shape.batch)) >= MANY_ROWS
        return 1 if is_tall and self.operands.is_packed(self.right_operand()[0]) else 4

    def tasks_per_thread(self, is_staged: bool) -> int:
        is_packed = self.operands.is_packed(self.right_operand()[0])
        return 8 if is_packed and not (is_staged and self.staging_repeats() > 1) else 2

    def packed(self, b: KernelBuilder) -> list[Address]:
        (operand, as_matrices), format_ = self.right_operand(), self.format

        def pack(recipe: Recipe) -> Recipe:
            return packed_panels(
                as_matrices(narrowed(recipe, format_.rhs, self.op)), self.tile, format_
            )

        return [b.packed(operand, pack, format_.rhs)] if self.operands.is_packed(operand) else []

    def correction(self, b: KernelBuilder) -> Correction:
        return self.operands.correction(b, self.right_operand()[1])
