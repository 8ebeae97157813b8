"""The product with block-quantized weights."""

from __future__ import annotations

import math

import numpy as np

from tenfold.dialects.nn.blocks import dequantized_rows, load_value
from tenfold.dialects.nn.elementwise import widen
from tenfold.dialects.nn.experts import chosen_products
from tenfold.dialects.nn.op import Op, Run
from tenfold.dialects.nn.types import TensorType, Value
from tenfold.ir import dtypes
from tenfold.ir.blocks import BLOCK_VALUES, LEAST_PEAK, LONGEST_WORD_BLOCK, BlockValues
from tenfold.ir.dtypes import F32, Array
from tenfold.ir.scalar import ElementBuilder, Index, Scalar
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import Facts


class BlockMatMul(Op):
    """`input` times the transpose of what nn.dequantize_blocks makes of the rest, plus a bias.

    `input` is [..., K], and `data` has a row for each of the N columns of the result. Values of 7
    bits take a byte each. Those of 13 are signed, in i16, and have no zero points. If `rounded`, each
    block of the input is first rounded to a multiple of its largest magnitude over 127, or over 2047
    against 13 bits. With several `matrices`, their rows follow each other in `data`, and each position
    on the input's first axis has its own. Or else `choice` gives the matrix for each row of the input.
    """

    name = "nn.block_matmul"
    input: Value
    data: Value
    scales: Value
    bits: int
    block: int
    zero_points: Value | None = None
    bias: Value | None = None
    rounded: bool = False
    matrices: int = 1
    choice: Value | None = None

    folds = False

    @property
    def blocks(self) -> Dim:
        return dims.ceildiv(self.input.type.shape[-1], self.block)

    @property
    def values(self) -> BlockValues:
        return BLOCK_VALUES[self.bits]

    def infer_types(self, facts: Facts) -> TensorType:
        self.expect_alike(self.input, self.scales, self.bias, kinds="f")
        self.expect(dtypes.computed_in(self.input.type.dtype) == F32, "it computes in f32")
        self.expect(self.bits in BLOCK_VALUES, f"values have 4, 7, 8 or 13 bits, not {self.bits}")
        self.expect(self.block > 0 and self.block % 8 == 0, "a block must be a multiple of 8")
        self.expect(self.input.type.rank, "the input must have rank 1 or more")
        if self.bits == 13:
            self.expect(self.rounded and not self.zero_points, "13 bits are rounded and signed")
            self.expect(
                self.block <= LONGEST_WORD_BLOCK, "a longer block of 13 bits could overflow"
            )
        is_matrix = (self.data.type.dtype, self.data.type.rank) == (self.values.dtype, 2)
        self.expect(is_matrix, f"data must be a matrix of {dtypes.NAMES[self.values.dtype]}")
        columns = self.data.type.shape[0]
        self.expect_shape(
            facts, "data", (columns, self.blocks * (self.block // self.values.per_element))
        )
        for field in "scales", "zero_points":
            self.expect_shape(facts, field, (columns, self.blocks))
        *outer, _ = self.input.type.shape
        if self.choice:
            self.expect_alike(self.choice, kinds="i")
            self.expect_shape(facts, "choice", tuple(outer))
        is_batch = self.matrices > 1 and (self.choice or outer[:1] == [self.matrices])
        fits = self.matrices == 1 or (is_batch and columns.is_multiple_of(self.matrices))
        self.expect(fits, "matrices must be the input's first size, and divide the rows of data")
        self.expect_shape(facts, "bias", (columns // self.matrices,))
        return self.input.type.with_shape((*outer, columns // self.matrices))

    def evaluate(self, run: Run) -> Array:
        x = widen(run[self.input])
        weights = dequantized_rows(
            run, self.data, self.scales, self.zero_points, self.bits, self.block
        )
        (columns, depth), rows = weights.shape, x.shape[:-1]
        x = np.pad(x, [*[(0, 0)] * len(rows), (0, depth - x.shape[-1])])
        if self.rounded:
            x = x.reshape(*rows, depth // self.block, self.block)
            scale = np.maximum(np.abs(x).max(-1, keepdims=True), LEAST_PEAK) / self.values.steps
            x = (np.rint(x * (1 / scale)) * scale).reshape(*rows, depth)
        count, columns = self.matrices, columns // self.matrices
        weights = weights.reshape(count, columns, depth)
        if self.choice:
            y = chosen_products(x, weights, run[self.choice])
        else:
            left = x.reshape(count, math.prod(rows) // count, depth)
            y = (left @ weights.swapaxes(1, 2)).reshape(*rows, columns)
        return y if self.bias is None else y + widen(run[self.bias])

    def flops(self) -> dims.Dim:
        return 2 * self.result.type.size * self.input.type.shape[-1]

    def matrix(self, b: ElementBuilder, row: Index) -> Dim:
        """The number of the one that a row of the input is multiplied by."""
        if self.choice:
            return b.index(b.load(self.choice, row).to(dtypes.I64), self.matrices)
        return row[0] if self.matrices > 1 else dims.ZERO

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        *row, own = index
        column = own + self.matrix(b, row) * self.result.type.shape[-1]

        def block_sum(block: Index) -> Scalar:
            def x(j: Index) -> Scalar:
                return b.load(self.input, [*row, block[0] * self.block + j[0]], outside=0)

            def term(j: Index) -> Scalar:
                value = load_value(b, self.data, [column, block[0] * self.block + j[0]], self.bits)
                factor = x(j) if scale is None else self.values.rounded(x(j), scale).to(F32) * scale
                return factor * (value.to(F32) - zero)

            scale = (
                self.values.scale(b.reduce("max", [self.block], lambda j: abs(x(j))))
                if self.rounded
                else None
            )
            at = [column, *block]
            zero = b.load(self.zero_points, at).to(F32) if self.zero_points else self.values.zero
            return b.reduce("sum", [self.block], term) * b.load(self.scales, at)

        total = b.reduce("sum", [self.blocks], block_sum)
        return total if self.bias is None else total + b.load(self.bias, [own])
