"""The operands of integer matmul and conv. There are two forms, both exact.

bytes     sum(a * w) - zero_point * sum(w), the second sum being computed when compiling.
          a is read in place if it has the sign that the instruction wants. It takes constant
          weights of 8 bits and a product of bytes. If that saturates, they must lie within ±64.
words     sum((a - zero_point) * w), with a staged as 16-bit words. It takes anything.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tenfold.cpu.builders import KernelBuilder
from tenfold.cpu.products import byte_format, word_format
from tenfold.cpu.schedules.gemm.operands import Correction, Operands
from tenfold.cpu.targets.target import Target
from tenfold.dialects import nn
from tenfold.dialects.loop import OperandFormat
from tenfold.dialects.nn.constants import Dense, Inline, Recipe
from tenfold.dialects.nn.integer import IntegerConv, IntegerMatMul
from tenfold.ir.dtypes import I8, I16, I32, U8, DType
from tenfold.ir.scalar import ElementBuilder, Scalar
from tenfold.lowering.weights import Packer, computed, is_weight
from tenfold.shapes.dims import Dim


def takes_bytes(op: IntegerMatMul | IntegerConv, target: Target) -> bool:
    weights = op.factors()[1]
    is_exact = (format_ := byte_format(target)) is not None and (op.narrow or not format_.saturate)
    return is_exact and Words(op).is_packed(weights) and weights.type.dtype == I8


@dataclass(frozen=True)
class _Integers(Operands):
    op: IntegerMatMul | IntegerConv

    def border(self, b: ElementBuilder) -> Scalar:
        return self.op.zero(b)

    def is_packed(self, right: nn.Value) -> bool:
        return is_weight(right) and self.op.weight_zero is None and right.type.dtype != U8


@dataclass(frozen=True)
class Words(_Integers):
    def format(self, target: Target) -> OperandFormat:
        weights = self.op.factors()[1]
        return word_format(target, weights.type.dtype if self.is_packed(weights) else I16)

    def left(self, b: ElementBuilder, element: Scalar) -> Scalar:
        zero = self.op.zero(b)
        return element.to(I16) if zero.value == 0 else element.to(I16) - zero.to(I16)

    def right(self, b: ElementBuilder, element: Scalar, channel: Dim) -> Scalar:
        return self.op.centred(b, element, channel).to(I16)


@dataclass(frozen=True)
class Bytes(_Integers):
    bytes_: OperandFormat

    @staticmethod
    def of(op: IntegerMatMul | IntegerConv, target: Target) -> Bytes:
        return Bytes(op, byte_format(target) or OperandFormat(U8, I8, 4))

    @property
    def dtype(self) -> DType:
        """What the instruction takes for the left operand."""
        return self.bytes_.lhs

    def format(self, target: Target) -> OperandFormat:
        return self.bytes_

    def left(self, b: ElementBuilder, element: Scalar) -> Scalar:
        """Flipping the top bit moves all elements, and the zero point, by 128."""
        return element if element.dtype == self.dtype else (element.to(U8) ^ 128).to(self.dtype)

    def correction(self, b: KernelBuilder, as_matrices: Packer) -> Correction:
        weights, zero = self.op.factors()[1], self.op.zero(b)
        shift = int(np.iinfo(self.dtype).min - np.iinfo(zero.dtype).min)
        known = None if zero.value is None else int(zero.value) + shift
        if known == 0:
            return super().correction(b, as_matrices)

        def column_sums(recipe: Recipe) -> Recipe:
            wide = computed(nn.Cast, as_matrices(recipe), to=I32)
            sums = computed(nn.Reduce, wide, kind="sum", axes=(1,))
            return computed(nn.Mul, sums, Inline(Dense(np.array(known, I32)))) if known else sums

        memory = b.packed(weights, column_sums, I32)
        columns = weights.type.shape[self.op.channel_axis()]
        columns //= self.op.groups if isinstance(self.op, IntegerConv) else 1

        def corrected(total: Scalar, matrix: Dim, column: Dim) -> Scalar:
            excess = memory[matrix * columns + column]
            return total - (excess if known else excess * (zero.to(I32) + shift))

        return corrected
