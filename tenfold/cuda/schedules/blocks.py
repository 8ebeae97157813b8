"""The product with block-quantized weights, which stay packed in memory.

They lie as [words of 32 bits, columns], so that neighbouring threads read neighbouring words. For
many rows, the feeders of a tiled product expand them. For few, one nest reads each word once:

    for each row and column: the sum over its words, each a short dot product times its scale
"""

from __future__ import annotations

from functools import cached_property, reduce
from operator import add

from tenfold.cuda.builders import KernelBuilder
from tenfold.cuda.schedules.base import FEW_ROWS
from tenfold.cuda.schedules.tiled import ProductShape, TiledProduct
from tenfold.dialects import nn
from tenfold.dialects.nn.block_matmul import BlockMatMul
from tenfold.dialects.nn.constants import Recipe
from tenfold.dialects.nn.movement import delinearize
from tenfold.ir import scalar
from tenfold.ir.dtypes import F32, U8, U32
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.function import Address
from tenfold.lowering.weights import computed, is_weight
from tenfold.shapes.dims import Dim, ceildiv, product

_ONES_FROM = 2**23
"""From this f32 on, the low bits count in ones. So an integer becomes a float without a conversion."""
_ITS_BITS = 0x4B000000


def _by_words(data: Recipe) -> Recipe:
    columns, size = data.type.shape
    words = computed(nn.Reshape, data, shape=(columns, size // 4, 4))
    return computed(nn.Transpose, words, perm=(1, 0, 2))


def _by_blocks(numbers: Recipe) -> Recipe:
    return computed(nn.Transpose, numbers, perm=(1, 0))


class TiledBlocks(TiledProduct):
    name = "tiled_blocks"
    op: BlockMatMul

    _words: Address
    _per_block: list[Address]
    """The scales, and any zero points."""

    @cached_property
    def shape(self) -> ProductShape:  # pyright: ignore[reportIncompatibleMethodOverride]
        *rows, columns = self.op.result.type.shape
        return ProductShape((), product(rows), self.op.input.type.shape[-1], columns)

    @property
    def _constants(self) -> list[nn.Value]:
        return [x for x in (self.op.data, self.op.scales, self.op.zero_points) if x]

    def check(self) -> None:
        self.expect(
            not self.op.rounded and self.op.matrices == 1, "it multiplies floats by one matrix"
        )
        self.expect(all(map(is_weight, self._constants)), "its weights must be constants")
        self.expect(0 not in self.shape[1:], "its tensors are empty")
        super().check()

    def cost(self) -> float:
        if self.shape.rows.bounds()[1] <= FEW_ROWS:
            return self.target.memory_cycles(self.nominal(self.op.data.type.size))
        return super().cost()

    def emit(self, b: KernelBuilder) -> None:
        data, *others = self._constants
        self._words = b.view(b.packed(data, _by_words, U8), U32)
        self._per_block = [b.packed(x, _by_blocks, x.type.dtype) for x in others]
        super().emit(b)

    def _place(self, row: Dim) -> list[Dim]:
        return delinearize(row, self.op.result.type.shape[:-1])

    def _centred(self, word: Dim, position: Dim | int, column: Dim) -> Scalar:
        """A value of a word, less its zero point."""
        values, columns = self.op.values, self.shape.columns
        bits = 32 // values.per_word
        value = (
            self._words[word * columns + column] >> scalar.size(position * bits, U32) & 2**bits - 1
        )
        raised = (value | _ITS_BITS).bits_as(F32)
        if self.op.zero_points is None:
            return raised - (_ONES_FROM + values.zero)
        return raised - _ONES_FROM - self._of_block(1, word, column).to(F32)

    def _of_block(self, which: int, word: Dim, column: Dim) -> Scalar:
        block = word // (self.op.block // self.op.values.per_word)
        return self._per_block[which][block * self.shape.columns + column]

    def left(self, b: KernelBuilder, batch: Index, row: Dim, k: Dim) -> Scalar:
        return b.load(self.op.input, [*self._place(row), k])

    def right(self, b: KernelBuilder, batch: Index, k: Dim, column: Dim) -> Scalar:
        each = self.op.values.per_word
        return self._centred(k // each, k % each, column) * self._of_block(0, k // each, column)

    def finish(
        self, b: KernelBuilder, batch: Index, row: Dim, column: Dim, total: Scalar
    ) -> Scalar:
        total = total if self.op.bias is None else total + b.load(self.op.bias, [column])
        return b.finish([*self._place(row), column], total)

    def emit_few_rows(self, b: KernelBuilder) -> None:
        each, depth = self.op.values.per_word, self.shape.depth

        def store(index: Index) -> Scalar:
            row, column = index

            def term(word: Index) -> Scalar:
                places = ([*self._place(row), word[0] * each + i] for i in range(each))
                xs = (b.load(self.op.input, at, None if depth % each == 0 else 0) for at in places)
                dot = reduce(add, (x * self._centred(word[0], i, column) for i, x in enumerate(xs)))
                return dot * self._of_block(0, word[0], column)

            return self.finish(b, (), row, column, b.reduce("sum", [ceildiv(depth, each)], term))

        b.nest([self.shape.rows, self.shape.columns], store)
