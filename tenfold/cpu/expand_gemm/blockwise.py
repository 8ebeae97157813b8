"""The register tiles of a product whose right operand is blocks of integers.

    for each panel of b                    it stays in L1 or L2, while the next is prefetched
      for each few rows of a
        for each block
          for each word: widen its values in registers; sums += a[row, k] * values
          c += b's scale * (a's scale * sums - b's zero point * the sum of a's block)

Integers multiply the values as they are stored, unsigned, so the zero point costs nothing inside a
block. For floats it is subtracted first, or a large one would drown its block even under a weight of 0.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tenfold.cpu.builders import CpuBuilder
from tenfold.cpu.expand_gemm.steps import Steps
from tenfold.dialects import loop
from tenfold.dialects.loop import OperandFormat, Tile
from tenfold.ir import dtypes
from tenfold.ir.blocks import BLOCK_VALUES
from tenfold.ir.dtypes import F32, I8, I16, I32, U8, DType
from tenfold.lowering.builders.function import Address
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import equal

_DISTANCE = 2048
"""How many bytes ahead a single row prefetches."""


@dataclass(frozen=True)
class _Microkernel:
    tile: Tile
    format: OperandFormat
    types: tuple[DType, ...]
    """The elements of a, b, c, a's scales, b's scales and perhaps b's zero points."""

    def name(self, stem: str, rows: int) -> str:
        factors = f"{dtypes.NAMES[self.format.lhs]}_q{self.format.bits}"
        return f"{stem}_{rows}x{self.tile.columns}_{factors}" + "_paired" * self.format.paired

    def parameters(self, code: CpuBuilder) -> list[Address]:
        names = "a", "b", "c", "a_scales", "b_scales", "b_zeros"
        return list(map(code.parameter, names, self.types))


def call_blockwise(code: CpuBuilder, op: loop.Gemm) -> None:
    buffers = [Address(buffer) for buffer in (op.a, op.b, op.c, *op.scales)]
    micro = _Microkernel(op.tile, op.format, tuple(each.dtype for each in buffers))
    sizes = op.rows, op.panels, op.depth // op.format.block, op.a_stride, op.c_stride
    code.call(code.routine(_product, micro), buffers, sizes)


def _product(code: CpuBuilder, micro: _Microkernel) -> str:
    """c = a b, where b is panels of quantized blocks."""
    a, b, c, a_scales, *b_scales = micro.parameters(code)
    names = "rows", "panels", "blocks", "a_stride", "c_stride"
    rows, panels, blocks, a_stride, c_stride = map(code.size_parameter, names)
    width, line = micro.tile.columns, 64 // b.dtype.itemsize
    word, words = 4 // b.dtype.itemsize * width, blocks * (micro.format.block // micro.format.group)
    tiles = code.let("tiles", dims.ceildiv(rows, micro.tile.rows))
    # Together the tiles prefetch as much as they read, at no more than a cache line a step.
    pace = code.let("pace", dims.minimum(dims.ceildiv(word, tiles), line))
    with code.loop("panel", panels) as panel, code.loop("tile", tiles) as tile:
        row = code.let("row", tile * rows // tiles)
        height = code.let("height", (tile + 1) * rows // tiles - row)
        buffers = [
            *(a + row * a_stride, b + panel * words * word),
            *(c + (row * c_stride + panel * width), a_scales + 2 * row * blocks),
            *(each + panel * blocks * width for each in b_scales),
        ]
        views = [code.view(buffer) for buffer in buffers]
        sizes = [blocks, a_stride, c_stride, code.let("ahead", words * (word + tile * pace)), pace]
        for h in range(1, micro.tile.rows + 1):
            with code.when(equal(height, h)):
                code.call(code.routine(_tile, micro, h), views, sizes)
    return micro.name("product", micro.tile.rows)


def _tile(code: CpuBuilder, micro: _Microkernel, height: int) -> str:
    """One register tile, over all blocks."""
    _Tile(code, micro, height).emit()
    return micro.name("tile", height)


class _Tile:
    def __init__(self, code: CpuBuilder, micro: _Microkernel, height: int) -> None:
        self.code, self.format, self.height = code, micro.format, height
        self.lanes, self.width = code.target.lanes, micro.tile.columns
        self.vectors = self.width // self.lanes
        self.a, self.b, self.c, self.a_scales, self.b_scales, *self.b_zeros = micro.parameters(code)
        sizes = map(code.size_parameter, ("blocks", "a_stride", "c_stride", "ahead", "pace"))
        self.blocks, self.a_stride, self.c_stride, self.ahead, self.pace = sizes
        self.values, self.in_integers = BLOCK_VALUES[self.format.bits], self.format.lhs != F32
        self.per_lane = 4 // self.format.rhs.itemsize
        """The elements of b in a lane of the sums."""

    def emit(self) -> None:
        code, lanes, words = self.code, self.lanes, self.format.block // self.format.group
        zero = code.constant(0, F32, lanes)
        with code.loop("r", self.height, unroll=True) as r:
            for v in range(self.vectors):
                code.store_to(zero, self.c + (r * self.c_stride + v * lanes))
        with code.loop("block", self.blocks) as block:
            element = self.sums
            sums = code.local(self.height * self.vectors, element.dtype, element.lanes)
            left = code.view(self.a + block * self.format.block)
            right = code.view(self.b + block * words * self.width * self.per_lane)
            (self._pair if self.format.paired else self._multiply)(sums, left, right, block)
            self._add_block(sums, block)

    def _multiply(self, sums: Address, left: Address, right: Address, block: Dim) -> None:
        code, words = self.code, self.format.block // self.format.group
        zero = code.constant(0, self.sums.dtype, self.sums.lanes)
        with code.loop("s", self.height * self.vectors, unroll=True) as s:
            code.store_to(zero, sums + s)
        # Given two plain additions to each sum in one loop, gcc regroups them and spills.
        # A single row has registers to spare, and too little work in a word to pay for a loop.
        is_short, halves = self.height == 1 and words <= 4, range(self.values.per_element)
        for part in [[half] for half in halves] if self.format.saturate else [halves]:
            with code.loop("word", words, unroll=is_short) as word:
                packed = code.view(right + word * self.width * self.per_lane)
                if 0 in part:
                    self._prefetch(packed, block * words + word)
                if self.in_integers:
                    self._multiply_integers(sums, left, packed, word, part)
                else:
                    self._multiply_floats(sums, left, packed, word, block)

    def _pair(self, sums: Address, left: Address, right: Address, block: Dim) -> None:
        """The sums start at minus the excess. They may wrap on the way, and still end exact."""
        code, lanes, (length, group) = self.code, self.lanes, (self.format.block, self.format.group)
        of_rows, (of_columns,) = code.view(self.a_scales, I32), self.b_zeros
        with code.loop("r", self.height, unroll=True) as r:
            row = code.load_from(of_rows + (2 * (r * self.blocks + block) + 1))
            row = self._splat(code.arithmetic("neg", row))
            for v in range(self.vectors):
                column = code.load_from(of_columns + (block * self.width + v * lanes), lanes)
                code.store_to(code.arithmetic("sub", row, column), sums + (r * self.vectors + v))
        columns = [right + v * lanes * group for v in range(self.vectors)]
        steps = Steps(
            code, self.format, sums, self.height, left, self.a_stride, columns, self.width
        )
        steps.emit(
            length,
            lambda k: self._prefetch(
                code.view(right + k * self.width), (block * length + k) // group
            ),
        )

    def _prefetch(self, packed: Address, step: Dim) -> None:
        """One row runs at the speed of memory, so it asks for all that it is about to read."""
        if self.height > 1:
            return self.code.add(loop.Prefetch(self.b.buffer, self.ahead + step * self.pace))
        for offset in range(_DISTANCE, _DISTANCE + 4 * self.width, 64):
            self.code.add(loop.Prefetch(packed.buffer, dims.dim(offset // packed.dtype.itemsize)))

    @property
    def sums(self) -> loop.Element:
        """That of one block. Up to 32 products of 4 bits by 8 fit two lanes of 16 bits."""
        is_short = self.format.bits == 4 and self.format.block <= 32
        if self.format.saturate and is_short and self.code.target.adds_byte_pairs:
            return loop.Element(I16, 2 * self.lanes)
        return loop.Element(I32 if self.in_integers else F32, self.lanes)

    def _splat(self, value: loop.Value) -> loop.Value:
        is_vector = self.lanes > 1
        return (
            self.code.value(loop.Splat(value), value.type.dtype, self.lanes) if is_vector else value
        )

    def _field(self, packed: loop.Value, shift: int) -> loop.Value:
        """The low or the high nibble of each byte, or else the elements as they are."""
        if self.values.per_element == 1:
            return packed
        operand = self.code.constant(shift or 15, U8, packed.type.lanes)
        return self.code.arithmetic("shr" if shift else "and", packed, operand)

    def _multiply_integers(
        self, sums: Address, left: Address, right: Address, word: Dim, halves: Iterable[int]
    ) -> None:
        """The low nibbles meet the block's even elements, and the high ones its odd ones."""
        code, per_lane, count = self.code, self.per_lane, self.per_lane * self.lanes
        for half in halves:
            loads = (code.load_from(right + v * count, count) for v in range(self.vectors))
            columns = [self._field(packed, 4 * half) for packed in loads]
            with code.loop("r", self.height, unroll=True) as r:
                at = r * self.a_stride + half * (self.format.block // 2) + per_lane * word
                row = code.value(
                    loop.Repeat(code.load_from(left + at, per_lane)), left.dtype, count
                )
                for v, column in enumerate(columns):
                    slot = sums + (r * self.vectors + v)
                    if code.target.dot == "sdot" and left.dtype == I8:
                        column = code.arithmetic("bitcast", column, dtype=I8)
                    dot = loop.Dot(code.load_from(slot), column, row, self.format.saturate)
                    code.store_to(code.value(dot, self.sums.dtype, self.sums.lanes), slot)

    def _centred(self, words: loop.Value, shift: int, zero: loop.Value | None) -> loop.Value:
        """The field from the bit `shift` on of each word, less its zero point, as a float."""
        code, bits = self.code, self.format.bits

        def apply(kind: str, value: loop.Value, number: int) -> loop.Value:
            signed = (number + 2**31) % 2**32 - 2**31
            return (
                code.arithmetic(kind, value, code.constant(signed, I32, self.lanes))
                if number
                else value
            )

        if zero is not None:
            field = apply("and", apply("shr", words, shift), 2**bits - 1)
            return code.arithmetic("sub", code.arithmetic("cast", field, dtype=F32), zero)
        # With its top bit flipped, a field reads as a signed number that is less the default.
        tops = sum(self.values.zero << start for start in range(0, 32, 32 // self.format.group))
        field = apply("shr", apply("shl", apply("xor", words, tops), 32 - bits - shift), 32 - bits)
        return code.arithmetic("cast", field, dtype=F32)

    def _multiply_floats(
        self, sums: Address, left: Address, right: Address, word: Dim, block: Dim
    ) -> None:
        code, lanes, words = self.code, self.lanes, self.code.view(right, I32)
        zeros = [
            self._floats(self.b_zeros[0], block, v) if self.b_zeros else None
            for v in range(self.vectors)
        ]
        for k in range(self.format.group):
            loads = (code.load_from(words + v * lanes, lanes) for v in range(self.vectors))
            shift = k * 32 // self.format.group
            columns = [
                self._centred(each, shift, zero) for each, zero in zip(loads, zeros, strict=True)
            ]
            with code.loop("r", self.height, unroll=True) as r:
                row = self._splat(
                    code.load_from(left + (r * self.a_stride + word * self.format.group + k))
                )
                for v, column in enumerate(columns):
                    slot = sums + (r * self.vectors + v)
                    code.store_to(code.arithmetic("fma", row, column, code.load_from(slot)), slot)

    def _floats(self, address: Address, block: Dim, vector: int) -> loop.Value:
        value = self.code.load_from(
            address + (block * self.width + vector * self.lanes), self.lanes
        )
        return value if address.dtype == F32 else self.code.arithmetic("cast", value, dtype=F32)

    def _add_block(self, sums: Address, block: Dim) -> None:
        code = self.code
        with code.loop("r", self.height, unroll=True) as r:
            totals = (code.load_from(sums + (r * self.vectors + v)) for v in range(self.vectors))
            for v, total in enumerate(
                self._scaled(totals, r, block) if self.in_integers else totals
            ):
                place = self.c + (r * self.c_stride + v * self.lanes)
                factor, before = (
                    self._floats(self.b_scales, block, v),
                    code.load_from(place, self.lanes),
                )
                code.store_to(code.arithmetic("fma", total, factor, before), place)

    def _scaled(self, totals: Iterable[loop.Value], r: Dim, block: Dim) -> Iterator[loop.Value]:
        """One row's sums of integers, times its scale and less the share of the zero points."""
        code, pair = self.code, self.a_scales + 2 * (r * self.blocks + block)
        scale = offset = self._splat(code.load_from(pair))
        if self.values.zero:
            zero = code.constant(-1 if self.b_zeros else -self.values.zero, F32)
            offset = self._splat(code.arithmetic("mul", code.load_from(pair + 1), zero))
        for v, total in enumerate(totals):
            own = offset
            if total.type.dtype == I16:
                ones = code.constant(1, I16, 2 * self.lanes)
                total = code.value(
                    loop.Dot(code.constant(0, I32, self.lanes), total, ones), I32, self.lanes
                )
            if self.b_zeros and self.values.zero:
                own = code.arithmetic("mul", offset, self._floats(self.b_zeros[0], block, v))
            total = code.arithmetic("cast", total, dtype=F32)
            if self.values.zero:
                yield code.arithmetic("fma", total, scale, own)
            else:
                yield code.arithmetic("mul", total, scale)
