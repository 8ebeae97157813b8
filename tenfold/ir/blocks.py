"""The integers that block-quantized weights are made of, and those that they are multiplied with."""

from __future__ import annotations

from dataclasses import dataclass

from tenfold.ir import scalar
from tenfold.ir.dtypes import I8, I16, I32, U8, DType
from tenfold.ir.scalar import Scalar

LEAST_PEAK = 2.0**-100
"""A smaller peak counts as this, so that its reciprocal is finite."""

_INTO_LOW_BITS = 1.5 * 2**23
"""Adding this to a small integer is a cast that needs no test of the range."""


@dataclass(frozen=True)
class BlockValues:
    dtype: DType
    """The elements that hold the weights."""
    per_element: int
    zero: int
    """The default zero point."""
    input: DType
    """What the other operand is rounded to,"""
    steps: int
    """and its largest magnitude then."""

    @property
    def per_word(self) -> int:
        """How many values lie in 32 bits."""
        return 4 // self.dtype.itemsize * self.per_element

    def scale(self, peak: Scalar) -> Scalar:
        """That of a block of the other operand whose largest magnitude is `peak`."""
        return scalar.maximum(peak, LEAST_PEAK) / self.steps

    def rounded(self, x: Scalar, scale: Scalar) -> Scalar:
        return (scalar.rint(x * (1 / scale)) + _INTO_LOW_BITS).bits_as(I32).to(self.input)


BLOCK_VALUES = {
    4: BlockValues(U8, 2, 8, I8, 127),
    7: BlockValues(U8, 1, 64, I8, 127),  # Two products of these fit 16 bits, as AVX2 needs.
    8: BlockValues(U8, 1, 128, I8, 127),
    13: BlockValues(I16, 1, 0, I16, 2047),
}
"""By the bits of a weight."""

LONGEST_WORD_BLOCK = 256
"""So many products of 13 bits by 12 cannot overflow a sum of 32."""
