"""Matmul as a blocked product."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tenfold.dialects import nn
from tenfold.dialects.nn.constants import Recipe
from tenfold.dialects.nn.integer import IntegerMatMul
from tenfold.dialects.nn.movement import delinearize
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.compose import Composer
from tenfold.lowering.builders.kernel import KernelBuilder, computed, is_weight
from tenfold.lowering.schedules.base import Schedule, computes_in_f32
from tenfold.lowering.schedules.gemm.blocked import BlockedGemm
from tenfold.lowering.schedules.gemm.operands import Floats, Operands
from tenfold.lowering.tuning import Tuning
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, Shape, product
from tenfold.shapes.facts import at_most


@dataclass(frozen=True)
class MatrixProduct(BlockedGemm):
    name = "matmul"
    op: nn.MatMul | IntegerMatMul

    @staticmethod
    def match(op: nn.Op, tuning: Tuning) -> Schedule | None:
        if not isinstance(op, nn.MatMul) or not computes_in_f32(op):
            return None
        return MatrixProduct.of(op, Floats(op.bias), tuning)

    @staticmethod
    def of(op: nn.MatMul | IntegerMatMul, numbers: Operands, tuning: Tuning) -> Schedule | None:
        *batch, rows, columns = op.result.type.shape
        # Trailing batch axes that the right operand lacks are just more rows.
        own = list(op.rhs.type.shape[:-2])
        while batch and (not own or own.pop() == 1):
            rows *= batch.pop()
        depth = op.rhs.type.shape[-2]
        if columns == 1 or (rows == 1 and not is_weight(op.rhs)):
            return None
        return MatrixProduct(tuning, numbers, tuple(batch), rows, (depth,), columns, op)

    def emit(self, kernel: KernelBuilder) -> None:
        """A single row reads each element of b once, so packing b would double the time."""
        if self.numbers.is_packed(self.op.rhs) or not isinstance(self.op, nn.MatMul):
            return super().emit(kernel)
        for is_single in kernel.code.branches(at_most(self.rows, 1)):
            if is_single:
                kernel.emit_nest()
            else:
                super().emit(kernel)

    def reuse(self, operand: nn.Value) -> float:
        nominal = self.tuning.nominal
        if operand is self.op.lhs:
            matrices = nominal(product(self.batch) * self.rows * self.depth[0])
            return self.staging_repeats() * matrices / nominal(operand.type.size)
        return 1 if operand is self.op.rhs else nominal(self.rows)

    def _position(self, batch: Index, row: Dim) -> list[Dim]:
        return [*batch, *delinearize(row, self.op.result.type.shape[len(batch) : -1])]

    def left(self, b: Composer, batch: Index, row: Dim, k: Index) -> Scalar:
        *leading, last = self._position(batch, row)
        index = [*self.op.batch_index(self.op.lhs, leading), last, *k]
        return self.numbers.left(b, b.load(self.op.lhs, index))

    def right(self, b: Composer, batch: Index, k: Index, column: Dim) -> Scalar:
        return self.numbers.right(b, b.load(self.op.rhs, [*batch, *k, column]), column)

    def right_batch(self, batch: Index) -> tuple[Index, Shape]:
        leading = self._position(batch, dims.ZERO)[:-1]
        return self.op.batch_index(self.op.rhs, leading), self.op.rhs.type.shape[:-2]

    def constant_right(self) -> tuple[nn.Value, Callable[[Recipe], Recipe]]:
        *batch, depth, columns = self.op.rhs.type.shape
        return self.op.rhs, lambda w: computed(
            nn.Reshape, w, shape=(product(batch), depth, columns)
        )

    def finish(
        self, kernel: KernelBuilder, batch: Index, row: Dim, column: Dim, total: Scalar
    ) -> Scalar:
        total = self.numbers.biased(kernel.b, total, column)
        return kernel.finish(self.op, [*self._position(batch, row), column], total)
