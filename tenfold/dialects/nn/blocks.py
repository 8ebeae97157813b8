"""Weights of 4 or 8 bits, with a scale for each block of neighbours along the last axis.

    %w = nn.dequantize_blocks %bytes, %scales {size = 576, bits = 4, block = 32}
    %t = nn.transpose %w {perm = [1, 0]}
    %y = nn.matmul %x, %t

The weight is never stored as floats: whatever reads it widens the part that it needs.
"""

from __future__ import annotations

import numpy as np

from tenfold.dialects.nn.elementwise import widen
from tenfold.dialects.nn.op import Op, Run
from tenfold.dialects.nn.types import TensorType, Value, tensor
from tenfold.ir import dtypes, scalar
from tenfold.ir.blocks import BLOCK_VALUES, unpacked
from tenfold.ir.dtypes import I8, I32, U8, Array
from tenfold.ir.scalar import ElementBuilder, Index, Scalar
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import Facts


def _row_bytes(op: PackBlocks | DequantizeBlocks, size: Dim) -> Dim:
    """How many bytes hold `size` values, in whole blocks."""
    op.expect(op.bits in (4, 8), f"values have 4 or 8 bits, not {op.bits}")
    op.expect(op.block > 0, f"the size of a block must be positive, not {op.block}")
    return dims.ceildiv(dims.ceildiv(size, op.block) * op.block, 8 // op.bits)


def dequantized_rows(
    run: Run, data: Value, scales: Value, zero_points: Value | None, bits: int, block: int
) -> Array:
    """(value - zero point) * scale, for all the blocks of each row of `data`."""
    values, factors = unpacked(run[data], bits), widen(run[scales])
    *rows, blocks = factors.shape
    y = values[..., : blocks * block].reshape(*rows, blocks, block).astype(factors.dtype)
    y -= run[zero_points].astype(y.dtype)[..., None] if zero_points else BLOCK_VALUES[bits].zero
    y *= factors[..., None]
    return y.reshape(*rows, blocks * block)


def load_value(b: ElementBuilder, data: Value, index: Index, bits: int) -> Scalar:
    """One value of packed `data`, as an i32. On the last axis, `index` counts values."""
    *row, column = index
    value = b.load(data, [*row, column // BLOCK_VALUES[bits].per_element]).to(I32)
    return (value >> scalar.size(column % 2 * 4, I32)) & 15 if bits == 4 else value


class DequantizeBlocks(Op):
    """(value - zero point) * scale, in the scales' type, for unsigned values packed into bytes.

    A row of `data` holds whole blocks of `block` values of `bits` bits, the low nibble first. The
    result keeps the first `size` of them. `scales` and `zero_points` are [..., blocks]. Zero points
    are ui8 or floats, and by default 2^(bits - 1). `int8_products` allows a product with the result
    to round its other operand to 8 bits.
    """

    name = "nn.dequantize_blocks"
    data: Value
    scales: Value
    size: Dim
    bits: int
    block: int
    zero_points: Value | None = None
    int8_products: bool = False

    folds = False

    def infer_types(self, facts: Facts) -> TensorType:
        self.expect(self.data.type.dtype == U8, "data must have elements of type ui8")
        self.expect(self.data.type.rank, "data must have rank 1 or more")
        self.expect_alike(self.scales, kinds="f")
        dtype = self.zero_points.type.dtype if self.zero_points else U8
        self.expect(dtype == U8 or dtypes.is_float(dtype), "zero points must be ui8 or floats")
        facts.require_nonnegative("size", self.size)
        rows = self.data.type.shape[:-1]
        self.expect_shape(facts, "data", (*rows, _row_bytes(self, self.size)))
        for field in "scales", "zero_points":
            self.expect_shape(facts, field, (*rows, dims.ceildiv(self.size, self.block)))
        return self.scales.type.with_shape((*rows, self.size))

    def evaluate(self, run: Run) -> Array:
        rows = dequantized_rows(
            run, self.data, self.scales, self.zero_points, self.bits, self.block
        )
        return rows[..., : run.size(self.size)]

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        *row, column = index
        value = load_value(b, self.data, index, self.bits)
        block = [*row, column // self.block]
        scale = b.load(self.scales, block)
        if self.zero_points is None:
            return (value - 2 ** (self.bits - 1)).to(scale.dtype) * scale
        return (value.to(scale.dtype) - b.load(self.zero_points, block).to(scale.dtype)) * scale


class PackBlocks(Op):
    """The low `bits` bits of each i8 or ui8, as the data of an nn.dequantize_blocks.

    Signed values are raised by 2^(bits - 1). Zeros fill the last block.
    """

    name = "nn.pack_blocks"
    input: Value
    bits: int
    block: int

    @property
    def _offset(self) -> int:
        return 2 ** (self.bits - 1) if self.input.type.dtype == I8 else 0

    def infer_types(self, facts: Facts) -> TensorType:
        self.expect(self.input.type.dtype in (I8, U8), "elements must be of type i8 or ui8")
        self.expect(self.input.type.rank, "the input must have rank 1 or more")
        *rows, size = self.input.type.shape
        return tensor((*rows, _row_bytes(self, size)), U8)

    def evaluate(self, run: Run) -> Array:
        x, (*rows, count) = run[self.input], run.shape(self.result.type.shape)
        values = np.zeros((*rows, count * 8 // self.bits), U8)
        values[..., : x.shape[-1]] = x.view(U8) ^ np.uint8(self._offset)
        return values if self.bits == 8 else values[..., ::2] & 15 | values[..., 1::2] << 4

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        *row, byte = index

        def value(column: Dim) -> Scalar:
            given = b.load(self.input, [*row, column], outside=-self._offset)
            return (given.to(I32) + self._offset) & (2**self.bits - 1)

        packed = value(byte) if self.bits == 8 else value(2 * byte) | value(2 * byte + 1) << 4
        return packed.to(U8)
