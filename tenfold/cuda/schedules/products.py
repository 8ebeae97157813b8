"""The tiled products of floats and of bytes: matmul, and conv as the product of its patches."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np

from tenfold.cuda.builders import KernelBuilder
from tenfold.cuda.schedules.base import FEW_ROWS
from tenfold.cuda.schedules.inputs import Input, ready_input
from tenfold.cuda.schedules.tile_grid import Factors, Packed, ProductShape
from tenfold.cuda.schedules.tiled import Operands, TiledProduct
from tenfold.cuda.schedules.tiles import Packing, Staging
from tenfold.dialects import nn
from tenfold.dialects.loop.pipelines import CHUNK_BYTES
from tenfold.dialects.nn.constants import Recipe
from tenfold.dialects.nn.integer import IntegerConv, IntegerMatMul, IntegerProduct
from tenfold.dialects.nn.movement import delinearize, linearize
from tenfold.ir import dtypes
from tenfold.ir.dtypes import F16, F32, I8, I32, Array
from tenfold.ir.expression import inside
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering import filters
from tenfold.lowering.builders.compose import Source
from tenfold.lowering.matmuls import as_products
from tenfold.lowering.schedules.base import parameter
from tenfold.lowering.weights import computed, is_weight, narrowed, narrowest, values_of
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, product
from tenfold.transforms.exactness import expect_no_step_after, has_short_row


class DenseProduct(TiledProduct):
    """The op's first operand is the input, and its second often a weight."""

    @abstractmethod
    def input(self, b: KernelBuilder) -> Input: ...

    @abstractmethod
    def left(self, b: KernelBuilder, load: Source, batch: Index, row: Dim, k: Dim) -> Scalar: ...

    @abstractmethod
    def right(self, b: KernelBuilder, batch: Index, k: Dim, column: Dim) -> Scalar: ...

    @abstractmethod
    def place(self, batch: Index, row: Dim, column: Dim) -> tuple[Index, Dim]:
        """The index in the result, and that in the bias."""

    @abstractmethod
    def as_matrices(self, recipe: Recipe) -> Recipe:
        """A weight as [matrices, depth, columns]."""

    @abstractmethod
    def as_columns(self, values: Array) -> Array:
        """A weight's values, with a row for each column of the product."""

    @abstractmethod
    def matrix(self, batch: Index) -> Dim:
        """Which of the weight's matrices serves this part of the batch."""

    @property
    def run(self) -> int:
        """How many elements of a row lie side by side in the input."""
        return CHUNK_BYTES

    @property
    def _weight(self) -> nn.Value | None:
        return self.op.tensors[1] if is_weight(self.op.tensors[1]) else None

    @parameter
    def operands(self) -> Operands:
        """What the tensor cores multiply. Only two parts of TF32 are as exact as f32."""
        if isinstance(self.op, IntegerProduct):
            return "i8"
        values = values_of(self._weight) if self._weight and self.may_round else None
        return "f16" if self.may_round and (values is None or _suit_halves(values)) else "tf32"

    @parameter
    def weights(self) -> Literal["f32", "f16", "bf16", "i8"] | None:
        """What holds a packed weight. Halves need no second part in TF32. None packs nothing."""
        if self._weight is None:
            return None
        form = narrowest(self._weight) if self.operands == "tf32" else self.operands
        return None if form == "f32" and self.optimize == "size" else form

    @property
    def staging(self) -> Staging:
        if self.operands == "tf32":
            return Staging(F32, F32, 2 if self.weights in (None, "f32") else 1)
        return (
            Staging(F16, F16)
            if self.operands == "f16"
            else Staging(self.op.tensors[0].type.dtype, I8)
        )

    @property
    def has_row_version(self) -> bool:
        return not self.weights

    def check(self) -> None:
        if isinstance(op := self.op, IntegerProduct):
            is_centred = op.tensors[1].type.dtype == I8 and not op.zero_points()[1]
            self.expect(
                is_centred and self.weights, "it takes constants of i8 without a zero point"
            )
        else:
            self.expect_f32()
        self.expect((self.operands == "i8") == isinstance(op, IntegerProduct), "i8 is for integers")
        self.expect(self._weight or not self.weights, "it has no weight to pack")
        forms = ("f32", "f16", "bf16") if self.operands == "tf32" else (self.operands,)
        self.expect(self.weights in (None, *forms), "its weights do not suit its operands")
        super().check()

    def cost(self) -> float:
        self.expect(self.shape.rows.bounds()[1] > FEW_ROWS, "it has too few rows for a tile")
        values = values_of(self._weight) if self._weight and self.operands != "i8" else None
        if values is not None and has_short_row(self.as_columns(values.astype(F32, copy=False))):
            expect_no_step_after(self.op.result, "weights that pick features give exact sums")
        return super().cost()

    def reuse(self, operand: nn.Value) -> float:
        """With weights, the input's prologue is computed once. Otherwise little should fuse."""
        return 1 if self.weights and operand is self.op.tensors[0] else 16

    def factors(self, b: KernelBuilder) -> Factors:
        source, staging = self.input(b), self.staging
        left, exact = (partial(self.left, b, load) for load in (source.load, source.exact))
        right, addend = partial(self.right, b), self._addend(b)
        if self.weights:
            staging = replace(staging, left=source.dtype)
            right = self._packed(b, staging)

        def finish(batch: Index, row: Dim, column: Dim, total: Scalar) -> Scalar:
            index, channel = self.place(batch, row, column)
            return b.finish(index, total + addend(batch, column, channel) if addend else total)

        is_exact = self.operands == "i8" or (
            self.weights == self.operands == "f16" and source.is_half
        )
        return Factors(staging, left, right, finish, None if is_exact else exact, run=self.run)

    def _addend(self, b: KernelBuilder) -> Callable[[Index, Dim, Dim], Scalar] | None:
        """The bias, or for integers what the input's zero point takes away."""
        if not isinstance(op := self.op, IntegerProduct):
            return op.bias and (lambda _, __, channel: b.load(op.bias, [channel]))

        def pack(recipe: Recipe) -> Recipe:
            wide = computed(nn.Cast, self.as_matrices(recipe), to=I32)
            return computed(nn.Reduce, wide, kind="sum", axes=(1,))

        zero = op.zero(b).to(I32)
        if zero.kind == "constant" and not zero.value:
            return None
        totals, columns = b.packed(op.tensors[1], pack, I32), self.shape.columns
        return lambda batch, column, _: -zero * totals[self.matrix(batch) * columns + column]

    def _packed(self, b: KernelBuilder, staging: Staging) -> Packed:
        form, weight = self.weights, self.op.tensors[1]
        steps = int(dims.ceildiv(self.shape.depth, staging.depth))
        packing = Packing(staging, self.matrices, steps, self.padded_columns)

        def pack(recipe: Recipe) -> Recipe:
            if staging.right == F32 and (staging.parts == 1 or recipe.type.dtype != F32):
                recipe = narrowed(recipe, dtypes.BY_NAME[str(form)], self.op)
            if recipe.type.dtype != staging.right:
                recipe = computed(nn.Cast, recipe, to=staging.right)
            return packing.pack(self.as_matrices(recipe))

        return Packed(b, packing, b.packed(weight, pack, staging.right), self.matrix)

    @property
    @abstractmethod
    def matrices(self) -> int: ...


def _suit_halves(values: Array) -> bool:
    """Whether rounding to f16 costs no more than its last digit, against the largest value."""
    peak = float(max(values.max(), -values.min()))
    return 2**-14 <= peak <= float(np.finfo(F16).max)


class TiledMatMul(DenseProduct):
    name = "tiled_matmul"
    op: nn.MatMul | IntegerMatMul

    @cached_property
    def shape(self) -> ProductShape:  # pyright: ignore[reportIncompatibleMethodOverride]
        return ProductShape(*as_products(self.op))

    def _position(self, batch: Index, row: Dim) -> list[Dim]:
        return [*batch, *delinearize(row, self.op.result.type.shape[len(batch) : -1])]

    def _right_batch(self, batch: Index) -> list[Dim]:
        return self.op.batch_index(self.op.rhs, self._position(batch, dims.ZERO)[:-1])

    def input(self, b: KernelBuilder) -> Input:
        lhs = self.op.lhs
        return ready_input(b, lhs, self.staging.left, lhs.type.rank - 1, lhs.type.shape[-1])

    def left(self, b: KernelBuilder, load: Source, batch: Index, row: Dim, k: Dim) -> Scalar:
        *leading, last = self._position(batch, row)
        return load([*self.op.batch_index(self.op.lhs, leading), last, k])

    def right(self, b: KernelBuilder, batch: Index, k: Dim, column: Dim) -> Scalar:
        return b.load(self.op.rhs, [*self._right_batch(batch), k, column])

    def place(self, batch: Index, row: Dim, column: Dim) -> tuple[Index, Dim]:
        return [*self._position(batch, row), column], column

    def as_matrices(self, recipe: Recipe) -> Recipe:
        return computed(nn.Reshape, recipe, shape=(self.matrices, *recipe.type.shape[-2:]))

    def as_columns(self, values: Array) -> Array:
        return values.reshape(-1, values.shape[-1]).T

    @property
    def matrices(self) -> int:
        return int(product(self.op.rhs.type.shape[:-2]))

    def matrix(self, batch: Index) -> Dim:
        return linearize(self._right_batch(batch), self.op.rhs.type.shape[:-2])


class TiledConv(DenseProduct):
    """A row is the patch under one window, which is never stored. The groups are the batch."""

    name = "tiled_conv"
    op: nn.Conv | IntegerConv

    @cached_property
    def _channels(self) -> Dim:
        """Those of a group. An image's few are padded, so that a pixel is one copy."""
        channels = self.op.filter.type.shape[1]
        is_padded = self.op.groups == 1 and self._weight and channels != 1
        return dims.round_up(channels, 4) if is_padded else channels

    @cached_property
    def shape(self) -> ProductShape:  # pyright: ignore[reportIncompatibleMethodOverride]
        images, outputs, sizes = self.op.split(self.op.result.type.shape)
        depth, groups = product(self.op.window.kernel) * self._channels, dims.dim(self.op.groups)
        return ProductShape((groups,), images * product(sizes), depth, outputs // groups)

    @property
    def run(self) -> int:
        return self._channels.constant or 1

    @property
    def heights(self) -> tuple[int, ...]:
        """A feeder keeps each of its copies' places in registers, so it cannot have many short ones."""
        is_whole = self.run * self.staging.left.itemsize % CHUNK_BYTES == 0
        return super().heights if is_whole else (64,)

    def _place(self, row: Dim) -> list[Dim]:
        images, _, sizes = self.op.split(self.op.result.type.shape)
        return delinearize(row, (images, *sizes))

    def _tap(self, k: Dim) -> list[Dim]:
        """The tap, and last the channel."""
        return delinearize(k, dims.shape_of((*self.op.window.kernel, self._channels)))

    def input(self, b: KernelBuilder) -> Input:
        op, channels = self.op, self._channels * self.op.groups
        axis = op.input.type.rank - 1 if op.is_channels_last else 1
        return ready_input(b, op.input, self.staging.left, axis, channels, self.run % 4 == 0)

    def left(self, b: KernelBuilder, load: Source, batch: Index, row: Dim, k: Dim) -> Scalar:
        op, (image, *position), (*tap, c) = self.op, self._place(row), self._tap(k)
        cell, sizes = op.window.source(position, tap), op.split(op.input.type.shape)[2]
        index = op.join(image, batch[0] * self._channels + c, cell)
        tests = inside(cell, sizes) if op.window.leaves_image else []
        border: Any = op.zero(b) if isinstance(op, IntegerConv) else 0
        return b.choose(tests, lambda: load(index), lambda: border)

    def right(self, b: KernelBuilder, batch: Index, k: Dim, column: Dim) -> Scalar:
        (*tap, c), outside = (
            self._tap(k),
            None if self._channels == self.op.filter.type.shape[1] else 0,
        )
        return b.load(self.op.filter, [batch[0] * self.shape.columns + column, c, *tap], outside)

    def place(self, batch: Index, row: Dim, column: Dim) -> tuple[Index, Dim]:
        (image, *position), output = self._place(row), batch[0] * self.shape.columns + column
        return self.op.join(image, output, position), output

    def as_matrices(self, recipe: Recipe) -> Recipe:
        if (missing := self._channels - recipe.type.shape[1]) != 0:
            none = (dims.ZERO,) * recipe.type.rank
            recipe = computed(nn.Pad, recipe, before=none, after=(dims.ZERO, missing, *none[2:]))
        return filters.as_matrices(recipe, self.op.groups)

    def as_columns(self, values: Array) -> Array:
        return values.reshape(len(values), -1)

    @property
    def matrices(self) -> int:
        return self.op.groups

    def matrix(self, batch: Index) -> Dim:
        return batch[0]
