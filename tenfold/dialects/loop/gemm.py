"""The block product on buffers. The pass `expand-gemm` replaces it with register tiles."""

from __future__ import annotations

import re
from dataclasses import dataclass

from tenfold.dialects.loop.op import Buffer, Op
from tenfold.ir.blocks import BLOCK_VALUES
from tenfold.ir.dtypes import BF16, F16, F32, I8, I16, I32, NAMES, U8, DType
from tenfold.ir.syntax import Reader
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim

_RIGHT = {F32: (F32, F16, BF16), U8: (I8,), I8: (I8,), I16: (I8, I16)}
"""The right factors that each left one takes."""

_RECTANGLE = re.compile(r"[1-9][0-9]{0,5}x[1-9][0-9]{0,5}\b")


@dataclass(frozen=True)
class Tile:
    """A rectangle of a matrix, written `6x64`."""

    rows: int
    columns: int

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}"

    @staticmethod
    def read(reader: Reader) -> Tile:
        return Tile(
            *map(int, reader.match(_RECTANGLE, "rows and columns, such as 6x16").split("x"))
        )


@dataclass(frozen=True)
class OperandFormat:
    """The element types of a product's factors, and how the right one is packed."""

    lhs: DType = F32
    rhs: DType = F32
    group: int = 1
    """How many consecutive elements of a column lie together. It divides the depth."""
    saturate: bool = False
    """Whether pairs of products may be added in 16 bits, which the values must make safe."""
    bits: int = 0
    block: int = 0
    """If not 0, b holds values of 4, 7, 8 or 13 `bits`, with a scale for each `block` of a column."""
    paired: bool = False
    """Whether half of the products are taken two at a time; see `loop.gemm`."""

    @property
    def sums(self) -> DType:
        """The elements of c."""
        return F32 if self.lhs == F32 or self.block else I32

    def fault(self) -> str | None:
        """What is wrong with it, if anything."""
        can_pair = self.bits == 13 or (self.lhs, self.rhs, self.bits) == (F32, F32, 0)
        if self.paired and not can_pair:
            return "only f32 and 13 bits can be paired"
        if self.block or self.bits:
            return self._fault_of_blocks()
        if self.rhs not in _RIGHT.get(self.lhs, ()):
            return "the factors must be f32 by floats, ui8 or i8 by i8, or i16 by i8 or i16"
        if self.group not in (1, 4 // self.lhs.itemsize):
            return f"the group must be 1 or {4 // self.lhs.itemsize}"
        return "only ui8 by i8 saturates" if self.saturate and self.lhs != U8 else None

    def _fault_of_blocks(self) -> str | None:
        values = BLOCK_VALUES.get(self.bits)
        if values is None or self.block <= 0 or self.block % 8:
            return "blocks are multiples of 8 values, of 4, 7, 8 or 13 bits"
        if (self.rhs, self.group) != (values.dtype, values.per_word):
            return f"values of {self.bits} bits lie in {NAMES[values.dtype]}, in groups of 4 bytes"
        if self.lhs != values.input and (self.lhs, self.rhs) != (F32, U8):
            return "bytes are multiplied by f32 or i8, and words by i16"
        can_saturate = self.lhs == I8 and self.bits < 8
        return "only 4 or 7 bits by i8 saturate" if self.saturate and not can_saturate else None


class Gemm(Op):
    """c = a b, or c += a b unless `accumulate` is 0.

    a has `rows` rows of `depth` elements, `a_stride` apart. With `run`, each row lies in pieces of
    that length, `jump` apart. b is `panels` panels as wide as the tile, packed as
    [panels, depth / group, columns, group]. c has room for whole panels, in rows `c_stride` apart.
    The `prefetch` elements that follow b are needed next. Integer sums wrap.

    In a format with blocks, an element of b stands for (value - zero point) * scale. The `scales`
    are those of a, those of b and perhaps b's zero points, which are otherwise 2^(bits - 1), or 0 for
    13 bits. b's are [panels, blocks, columns]. a's are [rows, blocks, 2]: the block's scale, and the
    sum of its scaled elements, which 13 bits do not need. For f32 neither is read. Against 4 bits, a
    block of i8 lists its even elements first.

    A `paired` format takes four groups at a time. For each k in the first, and l = k + group, it adds
    (a[k] + b[l]) * (a[l] + b[k]) in place of two products. That leaves an excess of a[k] * a[l] for
    the row and of b[k] * b[l] for the column, which in f32 stays in c. With blocks it is taken off:
    a's second number is then the bits of the row's excess, and the zero points are the columns',
    both in i32.
    """

    name = "loop.gemm"
    a: Buffer
    b: Buffer
    c: Buffer
    tile: Tile
    rows: Dim
    panels: Dim
    depth: Dim
    a_stride: Dim
    c_stride: Dim
    format: OperandFormat = OperandFormat()
    accumulate: Dim = dims.ZERO
    prefetch: Dim = dims.ZERO
    run: Dim | None = None
    jump: Dim = dims.ZERO
    scales: tuple[Buffer, ...] = ()

    syntax = (
        " $a, $b, $c tile $tile{? format $format?}{? scales $scales?}"
        " rows $rows panels $panels depth $depth strides [$a_stride, $c_stride]{? run $run?}{? jump $jump?}"
        "{? accumulate $accumulate?}{? prefetch $prefetch?}"
    )
