"""The schedule `matmul`: the blocked product of blocked.py, with the op's batch axes as its batch."""

from __future__ import annotations

from functools import cached_property, partial

from tenfold.cpu.builders import KernelBuilder
from tenfold.cpu.schedules.costs import gemm_cycles
from tenfold.cpu.schedules.gemm.blocked import GemmShape
from tenfold.cpu.schedules.gemm.dense import DenseGemm
from tenfold.dialects import nn
from tenfold.dialects.nn.integer import IntegerMatMul
from tenfold.dialects.nn.movement import delinearize
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.matmuls import as_products
from tenfold.lowering.weights import Packer, computed, is_weight
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, Shape, product
from tenfold.shapes.facts import at_most


class BlockedMatMul(DenseGemm):
    name = "matmul"
    op: nn.MatMul | IntegerMatMul

    @cached_property
    def shape(self) -> GemmShape:  # pyright: ignore[reportIncompatibleMethodOverride]
        batch, rows, depth, columns = as_products(self.op)
        return GemmShape(batch, rows, (depth,), columns)

    @property
    def reads_matrix(self) -> bool:
        return True

    def cost(self) -> float:
        batch, rows, (depth,), columns = self.shape
        self.expect(columns != 1, "one column would leave the lanes empty")
        self.expect(rows != 1 or is_weight(self.op.rhs), "one row does not repay packing")
        sizes = map(self.nominal, (product(batch), rows, depth, columns))
        return gemm_cycles(self.target, *sizes, itemsize=self.format.lhs.itemsize)

    def emit(self, b: KernelBuilder) -> None:
        """A single row reads each element of b once, so packing b would double the time."""
        if self.operands.is_packed(self.op.rhs) or not isinstance(self.op, nn.MatMul):
            return super().emit(b)
        b.if_else([at_most(self.shape.rows, 1)], b.generic_nest, partial(super().emit, b))

    def reuse(self, operand: nn.Value) -> float:
        nominal = self.nominal
        if operand is self.op.lhs:
            matrices = nominal(product(self.shape.batch) * self.shape.rows * self.shape.depth[0])
            return self.staging_repeats() * matrices / nominal(operand.type.size)
        return 1 if operand is self.op.rhs else nominal(self.shape.rows)

    def _position(self, batch: Index, row: Dim) -> list[Dim]:
        return [*batch, *delinearize(row, self.op.result.type.shape[len(batch) : -1])]

    def left(self, b: KernelBuilder, batch: Index, row: Dim, k: Index) -> Scalar:
        *leading, last = self._position(batch, row)
        index = [*self.op.batch_index(self.op.lhs, leading), last, *k]
        return self.operands.left(b, b.load(self.op.lhs, index))

    def right(self, b: KernelBuilder, batch: Index, k: Index, column: Dim) -> Scalar:
        return self.operands.right(b, b.load(self.op.rhs, [*batch, *k, column]), column)

    def right_batch(self, batch: Index) -> tuple[Index, Shape]:
        leading = self._position(batch, dims.ZERO)[:-1]
        return self.op.batch_index(self.op.rhs, leading), self.op.rhs.type.shape[:-2]

    def right_operand(self) -> tuple[nn.Value, Packer]:
        *batch, depth, columns = self.op.rhs.type.shape
        return self.op.rhs, lambda w: computed(
            nn.Reshape, w, shape=(product(batch), depth, columns)
        )

    def finish(
        self, b: KernelBuilder, batch: Index, row: Dim, column: Dim, total: Scalar
    ) -> Scalar:
        total = self.operands.biased(b, total, column)
        return b.finish([*self._position(batch, row), column], total)
