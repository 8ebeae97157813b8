"""The number formats of a product with block-quantized weights.

A block is a run of neighbouring weights that share a scale. To multiply in integers, the other
operand is rounded too, block by block, with a scale that follows from each block's largest magnitude.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tenfold.ir import scalar
from tenfold.ir.dtypes import I8, I16, I32, U8, Array, DType
from tenfold.ir.scalar import Scalar

LEAST_PEAK = 2.0**-100
"""A block's largest magnitude counts as at least this, so that its scale has a finite reciprocal."""

_INTO_LOW_BITS = 1.5 * 2**23
"""Added to a small whole f32, this puts it in the low bits: a cast that needs no test of the range."""


@dataclass(frozen=True)
class BlockValues:
    """How weights of some number of bits are stored, and how the other operand is rounded for them."""

    dtype: DType
    """The type of the elements that hold the weights."""
    per_element: int
    """How many weights one element holds."""
    zero: int
    """The default zero point."""
    input: DType
    """The integer type that the other operand is rounded to."""
    steps: int
    """The integer that the largest magnitude in a block of the other operand becomes."""

    @property
    def per_word(self) -> int:
        """How many values lie in 32 bits."""
        return 4 // self.dtype.itemsize * self.per_element

    def scale(self, peak: Scalar) -> Scalar:
        """The scale of a block of the other operand whose largest magnitude is `peak`."""
        return scalar.maximum(peak, LEAST_PEAK) / self.steps

    def rounded(self, x: Scalar, scale: Scalar) -> Scalar:
        """An element of the other operand as an integer, given its block's scale."""
        return (scalar.rint(x * (1 / scale)) + _INTO_LOW_BITS).bits_as(I32).to(self.input)


BLOCK_VALUES = {
    4: BlockValues(U8, 2, 8, I8, 127),
    7: BlockValues(U8, 1, 64, I8, 127),  # Two products of these fit 16 bits, as AVX2 needs.
    8: BlockValues(U8, 1, 128, I8, 127),
    13: BlockValues(I16, 1, 0, I16, 2047),
}
"""The format for each number of bits that a weight may have."""

LONGEST_WORD_BLOCK = 256
"""The most weights in a block of the 13-bit format, whose other operand has 12 bits. The sum of a
longer block's products could overflow an i32."""


def unpacked(data: Array, bits: int) -> Array:
    """The values with an element for each. A byte holds two of 4 bits, the low nibble first."""
    if bits != 4:
        return data
    return np.stack([data & 15, data >> 4], -1).reshape(*data.shape[:-1], 2 * data.shape[-1])
