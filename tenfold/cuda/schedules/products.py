"""The ops that are tiled products of floats: matmul, and conv as the product of its patches."""

from __future__ import annotations

from functools import cached_property

from tenfold.cuda.builders import KernelBuilder
from tenfold.cuda.schedules.tiled import ProductShape, TiledProduct
from tenfold.dialects import nn
from tenfold.dialects.nn.constants import Recipe
from tenfold.dialects.nn.movement import delinearize, linearize
from tenfold.ir.dtypes import Array
from tenfold.ir.expression import inside
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering import filters
from tenfold.lowering.weights import computed
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, product


class TiledMatMul(TiledProduct):
    name = "tiled_matmul"
    op: nn.MatMul

    @cached_property
    def shape(self) -> ProductShape:  # pyright: ignore[reportIncompatibleMethodOverride]
        *batch, rows, columns = self.op.result.type.shape
        # Trailing batch axes that the right operand lacks are just more rows.
        own = list(self.op.rhs.type.shape[:-2])
        while batch and (not own or own.pop() == 1):
            rows *= batch.pop()
        return ProductShape(tuple(batch), rows, self.op.rhs.type.shape[-2], columns)

    def check(self) -> None:
        self.expect_f32()
        super().check()

    def _position(self, batch: Index, row: Dim) -> list[Dim]:
        return [*batch, *delinearize(row, self.op.result.type.shape[len(batch) : -1])]

    def _right_batch(self, batch: Index) -> list[Dim]:
        return self.op.batch_index(self.op.rhs, self._position(batch, dims.ZERO)[:-1])

    def left(self, b: KernelBuilder, batch: Index, row: Dim, k: Dim) -> Scalar:
        *leading, last = self._position(batch, row)
        return b.load(self.op.lhs, [*self.op.batch_index(self.op.lhs, leading), last, k])

    def right(self, b: KernelBuilder, batch: Index, k: Dim, column: Dim) -> Scalar:
        return b.load(self.op.rhs, [*self._right_batch(batch), k, column])

    def right_operand(self) -> nn.Value:
        return self.op.rhs

    def as_matrices(self, recipe: Recipe) -> Recipe:
        *batch, depth, columns = recipe.type.shape
        return computed(nn.Reshape, recipe, shape=(product(batch), depth, columns))

    def as_columns(self, values: Array) -> Array:
        return values.reshape(-1, values.shape[-1]).T

    def matrix(self, batch: Index) -> Dim:
        return linearize(self._right_batch(batch), self.op.rhs.type.shape[:-2])

    def finish(
        self, b: KernelBuilder, batch: Index, row: Dim, column: Dim, total: Scalar
    ) -> Scalar:
        total = total if self.op.bias is None else total + b.load(self.op.bias, [column])
        return b.finish([*self._position(batch, row), column], total)


class TiledConv(TiledProduct):
    """A row is the patch under one window, which is never stored. The groups are the batch."""

    name = "tiled_conv"
    op: nn.Conv

    @cached_property
    def shape(self) -> ProductShape:  # pyright: ignore[reportIncompatibleMethodOverride]
        images, outputs, sizes = self.op.split(self.op.result.type.shape)
        depth, groups = product(self.op.filter.type.shape[1:]), dims.dim(self.op.groups)
        return ProductShape((groups,), images * product(sizes), depth, outputs // groups)

    def check(self) -> None:
        self.expect_f32()
        super().check()

    def _place(self, row: Dim) -> list[Dim]:
        images, _, sizes = self.op.split(self.op.result.type.shape)
        return delinearize(row, (images, *sizes))

    def _tap(self, k: Dim) -> list[Dim]:
        """The tap, and last the channel."""
        return delinearize(k, dims.shape_of((*self.op.window.kernel, self.op.filter.type.shape[1])))

    def left(self, b: KernelBuilder, batch: Index, row: Dim, k: Dim) -> Scalar:
        op, (image, *position), (*tap, c) = self.op, self._place(row), self._tap(k)
        cell, sizes = op.window.source(position, tap), op.split(op.input.type.shape)[2]
        index = op.join(image, batch[0] * op.filter.type.shape[1] + c, cell)
        tests = inside(cell, sizes) if op.window.leaves_image else []
        return b.choose(tests, lambda: b.load(op.input, index), lambda: 0)

    def right(self, b: KernelBuilder, batch: Index, k: Dim, column: Dim) -> Scalar:
        *tap, c = self._tap(k)
        return b.load(self.op.filter, [batch[0] * self.shape.columns + column, c, *tap])

    def right_operand(self) -> nn.Value:
        return self.op.filter

    def as_matrices(self, recipe: Recipe) -> Recipe:
        return filters.as_matrices(recipe, self.op.groups)

    def as_columns(self, values: Array) -> Array:
        return values.reshape(len(values), -1)

    def matrix(self, batch: Index) -> Dim:
        return batch[0]

    def finish(
        self, b: KernelBuilder, batch: Index, row: Dim, column: Dim, total: Scalar
    ) -> Scalar:
        (image, *position), output = self._place(row), batch[0] * self.shape.columns + column
        total = total if self.op.bias is None else total + b.load(self.op.bias, [output])
        return b.finish(self.op.join(image, output, position), total)
