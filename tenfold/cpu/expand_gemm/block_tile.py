"""The register tile for a right operand in quantized blocks. Each block is a piece of the depth:

    for each block
      for each step: unpack its values in registers; sums += a[row, k] * values
      c += b's scale * (a's scale * sums - b's zero point * the sum of a's block)

Integers multiply the values as they are stored, unsigned, so the zero point costs nothing inside a
block. For floats it is subtracted first, or a large one would drown its block even under a weight of 0.
"""

from __future__ import annotations

from collections.abc import Iterator

from tenfold.cpu.builders import CpuBuilder
from tenfold.cpu.expand_gemm.tile import Microkernel, RegisterTile
from tenfold.cpu.products import block_sums, product_of
from tenfold.dialects import loop
from tenfold.ir.blocks import BLOCK_VALUES
from tenfold.ir.dtypes import F32, I8, I16, I32, U8
from tenfold.lowering.builders.function import Address
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim

_DISTANCE = 2048
"""How many bytes ahead a single row prefetches."""


class BlockTile(RegisterTile):
    def __init__(self, code: CpuBuilder, micro: Microkernel, height: int, panels: int) -> None:
        super().__init__(code, micro, height, panels)
        self.a_scales, self.b_scales, *self.b_zeros = self.scales
        self.values, self.in_floats = BLOCK_VALUES[self.format.bits], self.format.lhs == F32
        self.length, self.jump = dims.shape_of(
            [self.format.block // self.format.group, self.format.block]
        )

    def sum_pieces(self, row: Dim, pieces: Dim) -> None:
        code, zero = self.code, self.code.constant(0, F32, self.lanes)
        with code.loop("r", self.height, unroll=True) as r:
            for v in range(self.vectors):
                code.store_to(zero, self.result(r, v))
        a_scales = code.view(self.a_scales + 2 * row * pieces)
        with code.loop("block", pieces) as block:
            sums = self.zeros(block_sums(code.target, self.format))
            if self.format.paired:
                self._start_at_excess(sums, a_scales + 2 * block, pieces, block)
            parts = range(self.format.group if self.in_floats else self.values.per_element)
            # Given two plain additions to each sum in one loop, gcc regroups them and spills.
            for some in [[part] for part in parts] if self.format.saturate else [parts]:
                # A single row has registers to spare, and too little work in a step to pay for a loop.
                self.take_steps(
                    sums, block, some, unroll=self.height == 1 and int(self.length) <= 4
                )
            with code.loop("r", self.height, unroll=True) as r:
                totals = (
                    code.load_from(sums + (r * self.vectors + v)) for v in range(self.vectors)
                )
                if not self.in_floats:
                    totals = self._scaled(totals, a_scales + 2 * (r * pieces + block), block)
                for v, total in enumerate(totals):
                    scale, place = self._of_block(self.b_scales, block, v), self.result(r, v)
                    before = code.load_from(place, self.lanes)
                    code.store_to(code.arithmetic("fma", total, scale, before), place)

    def _start_at_excess(self, sums: Address, pair: Address, blocks: Dim, block: Dim) -> None:
        """Paired sums start at minus the excess. They may wrap on the way, and still end exact."""
        code, of_rows = self.code, self.code.view(pair, I32)
        with code.loop("r", self.height, unroll=True) as r:
            row = self.broadcast(
                code.arithmetic("neg", code.load_from(of_rows + (2 * r * blocks + 1)))
            )
            for v in range(self.vectors):
                start = code.arithmetic("sub", row, self._of_block(self.b_zeros[0], block, v))
                code.store_to(start, sums + (r * self.vectors + v))

    def _of_block(self, memory: Address, block: Dim, vector: int) -> loop.Value:
        """One vector of a block's scales or zero points, in lanes of 32 bits."""
        offset = block * self.micro.tile.columns + vector * self.lanes
        value = self.code.load_from(memory + offset, self.lanes)
        return (
            value if memory.dtype.itemsize == 4 else self.code.arithmetic("cast", value, dtype=F32)
        )

    def _scaled(
        self, totals: Iterator[loop.Value], pair: Address, block: Dim
    ) -> Iterator[loop.Value]:
        """One row's sums of integers, times its scale and less the share of the zero points."""
        code, lanes = self.code, self.lanes
        scale = offset = self.broadcast(code.load_from(pair))
        if self.values.zero:
            zero = code.constant(-1 if self.b_zeros else -self.values.zero, F32)
            offset = self.broadcast(code.arithmetic("mul", code.load_from(pair + 1), zero))
        for v, total in enumerate(totals):
            if total.type.dtype == I16:
                dot = loop.Dot(
                    code.constant(0, I32, lanes), total, code.constant(1, I16, 2 * lanes)
                )
                total = code.value(dot, I32, lanes)
            total, own = code.arithmetic("cast", total, dtype=F32), offset
            if not self.values.zero:
                yield code.arithmetic("mul", total, scale)
                continue
            if self.b_zeros:
                own = code.arithmetic("mul", offset, self._of_block(self.b_zeros[0], block, v))
            yield code.arithmetic("fma", total, scale, own)

    def prefetch(self, step: Dim) -> None:
        """One row runs at the speed of memory, so it asks for all that it is about to read."""
        if self.height > 1:
            return super().prefetch(step)
        for offset in range(_DISTANCE, _DISTANCE + 4 * self.micro.tile.columns, 64):
            place = step * self.micro.per_step + offset // self.b.dtype.itemsize
            self.code.add(loop.Prefetch(self.right.buffer, place))

    def row(self, r: Dim, piece: Dim, step: Dim, part: int) -> loop.Value:
        """The low nibbles meet the block's even integers, and the high ones its odd ones."""
        if self.in_floats:
            offset, count = step * self.format.group + part, 1
        else:
            count = self.micro.per_column
            offset = part * (self.format.block // 2) + step * count
        return self.broadcast(self.code.load_from(self.in_row(r, piece, offset), count))

    def columns(self, piece: Dim, step: Dim, part: int) -> Iterator[loop.Value]:
        code = self.code
        for v, vector in enumerate(self.vectors_of_b(piece, step)):
            if self.in_floats:
                zero = self._of_block(self.b_zeros[0], piece, v) if self.b_zeros else None
                words = code.load_from(code.view(vector, I32), self.lanes)
                yield self._centred(words, part * 32 // self.format.group, zero)
                continue
            packed = code.load_from(vector, self.lanes * self.micro.per_column)
            if self.values.per_element == 2:
                packed = self._apply("shr", packed, 4) if part else self._apply("and", packed, 15)
            yield packed

    def _apply(self, kind: str, value: loop.Value, number: int) -> loop.Value:
        """With a constant that is given as its bits. For 0 the op is left out."""
        signed = (number + 2**31) % 2**32 - 2**31
        if not number:
            return value
        return self.code.arithmetic(
            kind, value, self.code.constant(signed, value.type.dtype, value.type.lanes)
        )

    def _centred(self, words: loop.Value, shift: int, zero: loop.Value | None) -> loop.Value:
        """The field from the bit `shift` on of each word, less its zero point, as a float."""
        code, bits, apply = self.code, self.format.bits, self._apply
        if zero is not None:
            field = apply("and", apply("shr", words, shift), 2**bits - 1)
            return code.arithmetic("sub", code.arithmetic("cast", field, dtype=F32), zero)
        # With its top bit flipped, a field reads as a signed number that is less the default.
        tops = sum(self.values.zero << start for start in range(0, 32, 32 // self.format.group))
        field = apply("shr", apply("shl", apply("xor", words, tops), 32 - bits - shift), 32 - bits)
        return code.arithmetic("cast", field, dtype=F32)

    def add(self, slot: Address, a: loop.Value, b: loop.Value) -> None:
        """Unsigned bytes come first in a product, unless the instruction takes only signed ones."""
        if b.type.dtype == U8 and (product := product_of(self.code.target, I8)):
            a, b = b if product.lhs == U8 else self.code.arithmetic("bitcast", b, dtype=I8), a
        super().add(slot, a, b)
