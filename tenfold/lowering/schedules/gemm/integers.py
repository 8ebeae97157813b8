"""Integer matmul and conv, on the blocked product of product.py. There are two forms, both exact.

Bytes     sum(a * w) - zero_point * sum(w), the second sum being computed when compiling.
          a is read in place if it has the sign that the instruction wants. It takes constant
          weights of 8 bits and VNNI or Arm's dot product, or narrow weights and AVX2, whose
          instruction for bytes adds pairs of products in 16 bits.
Words     sum((a - zero_point) * w), with a staged as 16-bit words. It takes anything.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tenfold.dialects import nn
from tenfold.dialects.nn.constants import Dense, Inline, Recipe
from tenfold.dialects.nn.integer import IntegerConv, IntegerMatMul
from tenfold.ir.dtypes import I8, I16, I32, U8, DType
from tenfold.ir.scalar import Scalar
from tenfold.lowering.builders.compose import Composer
from tenfold.lowering.builders.kernel import KernelBuilder, Packer, computed, is_weight
from tenfold.lowering.schedules.base import Schedule
from tenfold.lowering.schedules.conv.im2col import ConvProduct
from tenfold.lowering.schedules.conv.integer_winograd import IntegerWinograd
from tenfold.lowering.schedules.gemm.matmul import MatrixProduct
from tenfold.lowering.schedules.gemm.operands import Correction, Operands
from tenfold.lowering.schedules.integer_tile import IntegerTile
from tenfold.lowering.schedules.tile import Tile
from tenfold.lowering.tuning import Tuning
from tenfold.shapes.dims import Dim
from tenfold.targets import Target


def match_integer(op: nn.Op, tuning: Tuning) -> Schedule | None:
    if not isinstance(op, IntegerMatMul | IntegerConv):
        return None
    if any(0 in value.type.shape for value in (*op.tensors, op.result)):
        return None
    numbers, weights, dot = Words(op), op.factors()[1], tuning.target.dot
    has_dot = dot in ("vnni", "sdot")
    if not has_dot and (winograd := IntegerWinograd.of(op, numbers, tuning)):
        return winograd
    has_instruction = has_dot or (dot == "avx2" and op.narrow)
    if has_instruction and numbers.is_packed(weights) and weights.type.dtype == I8:
        numbers = Bytes(op, I8 if dot == "sdot" else U8)
    if isinstance(op, IntegerMatMul):
        return MatrixProduct.of(op, numbers, tuning)
    return ConvProduct.of(op, numbers, tuning)


@dataclass(frozen=True)
class _Integers(Operands):
    op: IntegerMatMul | IntegerConv

    def border(self, b: Composer) -> Scalar:
        return self.op.zero(b)

    def is_packed(self, right: nn.Value) -> bool:
        return is_weight(right) and self.op.weight_zero is None and right.type.dtype != U8


@dataclass(frozen=True)
class Words(_Integers):
    def tile(self, target: Target, columns: Dim) -> Tile:
        shape, weights = Tile.choose(target, columns, spare=1), self.op.factors()[1]
        right = weights.type.dtype if self.is_packed(weights) else I16
        return IntegerTile(shape.rows, shape.vectors, shape.lanes, I16, right)

    def left(self, b: Composer, element: Scalar) -> Scalar:
        zero = self.op.zero(b)
        return element.to(I16) if zero.value == 0 else element.to(I16) - zero.to(I16)

    def right(self, b: Composer, element: Scalar, channel: Dim) -> Scalar:
        return self.op.centred(b, element, channel).to(I16)


@dataclass(frozen=True)
class Bytes(_Integers):
    dtype: DType
    """What the instruction takes for the left operand."""

    def tile(self, target: Target, columns: Dim) -> Tile:
        shape, saturate = Tile.choose(target, columns, spare=1), target.dot == "avx2"
        # Besides the sums there are the columns, a row, a product, and a vector of ones.
        rows = min(shape.rows, (target.registers - 3) // shape.vectors - 1)
        rows = rows if saturate else shape.rows
        return IntegerTile(rows, shape.vectors, shape.lanes, self.dtype, I8, saturate)

    def left(self, b: Composer, element: Scalar) -> Scalar:
        """Flipping the top bit moves all elements, and the zero point, by 128."""
        return element if element.dtype == self.dtype else (element.to(U8) ^ 128).to(self.dtype)

    def correction(self, kernel: KernelBuilder, as_matrices: Packer) -> Correction:
        weights, zero = self.op.factors()[1], self.op.zero(kernel.b)
        shift = int(np.iinfo(self.dtype).min - np.iinfo(zero.dtype).min)
        known = None if zero.value is None else int(zero.value) + shift
        if known == 0:
            return super().correction(kernel, as_matrices)

        def column_sums(recipe: Recipe) -> Recipe:
            wide = computed(nn.Cast, as_matrices(recipe), to=I32)
            sums = computed(nn.Reduce, wide, kind="sum", axes=(1,))
            return computed(nn.Mul, sums, Inline(Dense(np.array(known, I32)))) if known else sums

        memory = kernel.packed(weights, column_sums, I32)
        columns = weights.type.shape[self.op.channel_axis()]
        columns //= self.op.groups if isinstance(self.op, IntegerConv) else 1

        def corrected(total: Scalar, matrix: Dim, column: Dim) -> Scalar:
            excess = memory[matrix * columns + column]
            return total - (excess if known else excess * (zero.to(I32) + shift))

        return corrected
