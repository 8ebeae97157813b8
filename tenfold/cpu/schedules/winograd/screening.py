"""Finds the tiles that Winograd's transforms would spoil.

The transforms mix all pixels of a tile, so each output's rounding is relative to the largest of
them, also to one outside its window. A pixel's size is the largest of its channels, each weighed by
its largest weight. A tile is uneven if a size is not finite, is near overflow, or dwarfs another.

Blank pixels, padding among them, make no tile uneven. An output that sees nothing else is set to 0.
"""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tenfold.cpu.builders import SHORT, CpuBuilder, KernelBuilder
from tenfold.cpu.panels import packed_panels
from tenfold.cpu.schedules.winograd.transform import Transform
from tenfold.dialects import nn
from tenfold.dialects.loop import Tile
from tenfold.dialects.nn.constants import Dense, Inline, Recipe
from tenfold.ir import scalar
from tenfold.ir.dtypes import F32, I32, I64, Array
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.function import Address
from tenfold.lowering.weights import computed
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import at_least, equal

CHUNK = 32
"""The channels that the input transform takes at a time."""

_RATIO = 32
"""How unequal the pixels of a tile may be. In trained networks they differ by up to about 10."""

_LEAST_GAIN, _LARGEST = 2.0**-24, 2.0**90
"""A size below the second is that of inputs which no transform takes beyond the range of floats."""


class Verdict(IntEnum):
    EVEN = 0
    PARTLY_BLANK = 1
    UNEVEN = 2


class TileRow(NamedTuple):
    """A row of tiles: its number in the band, and where its outputs lie."""

    number: Dim
    image: Dim
    top: Dim
    lines: Dim
    tiles: Dim


class Screen:
    """Writes the screening into a kernel, for bands of `rows` rows of tiles and groups of `width` outputs."""

    def __init__(
        self,
        b: KernelBuilder,
        op: nn.Conv | nn.IntegerConv,
        transform: Transform,
        tile: Tile,
        width: int,
        rows: Dim,
    ) -> None:
        self.b, self.op, self.transform, self.tile, self.width = b, op, transform, tile, width
        self.columns, self.depth = map(int, op.filter.type.shape[:2])
        self.side, self.chunks = transform.outputs, -(-self.depth // CHUNK)
        self.room = transform.inputs**2 * (self.depth + width)
        """The spare memory that `mend` takes."""
        across = transform.tiles(op.result.type.shape)[2]
        self.sizes = b.scratch("sizes", rows * self.chunks * transform.pixels(across))
        self.windows = b.scratch("windows", rows * self.side**2 * across)
        self.verdicts = b.scratch("verdicts", rows * across, I32)

    def measure(self, strip: Address, row: TileRow, chunk: Dim, channels: Dim) -> None:
        b, pixels, is_whole = self.b, self.transform.pixels(row.tiles), not self.depth % CHUNK
        gains = b.packed(self.op.filter, _gains) + chunk * CHUNK
        sizes = self.sizes + (row.number * self.chunks + chunk) * pixels
        b.call(
            b.routine(_measure, is_whole),
            [strip, gains, sizes],
            [pixels, *[channels] * (not is_whole)],
        )

    def judge(self, row: TileRow) -> None:
        first = row.number * row.tiles
        sizes = self.sizes + row.number * self.chunks * self.transform.pixels(row.tiles)
        buffers = sizes, self.windows + first * self.side**2, self.verdicts + first
        extents = self.chunks, row.tiles, row.lines, self.op.result.type.shape[2]
        self.b.call(self.b.routine(_judge, self.side), buffers, extents)

    def mend(self, patch: Address, spare: Address, row: TileRow, group: Dim) -> None:
        """Corrects one group's outputs of a row of tiles, where the verdicts call for it."""
        b, side = self.b, self.side
        with b.loop("tile", row.tiles) as tile:
            stored = self.verdicts[row.number * row.tiles + tile]
            verdict, into = (
                b.bind("verdict", b.writer.statement(stored.to(I64))),
                patch + side * tile * self.width,
            )
            with b.when(equal(verdict, Verdict.PARTLY_BLANK.value)):
                windows = self.windows + (row.number * side * row.tiles + tile) * side
                b.call(b.routine(_clear_blanks, side, self.width), [into, windows], [row.tiles])
            with b.when(equal(verdict, Verdict.UNEVEN.value)):
                self._convolve(into, spare, row, tile, group)

    def _pack_taps(self, filter_: Recipe) -> Recipe:
        """[lines of taps, panels, taps of a line by depth, width]."""
        taps = computed(nn.Transpose, filter_, perm=(2, 3, 1, 0))
        return packed_panels(
            computed(nn.Reshape, taps, shape=(3, 3 * self.depth, self.columns)), self.tile
        )

    def _convolve(self, into: Address, cells: Address, row: TileRow, tile: Dim, group: Dim) -> None:
        """Computes one tile directly. Its pixels are a matrix, in which a line of taps is a row."""
        b, op, side, width = self.b, self.op, self.side, self.width
        (top, left), span, depth = op.window.before, self.transform.inputs, self.depth
        weights, sums = b.packed(op.filter, self._pack_taps), cells + span * span * depth
        with b.loop("i", span) as i, b.loop("j", span) as j:
            y, x, cell = row.top + i - top, side * tile + j - left, cells + (i * span + j) * depth
            ends = zip((y, x), op.input.type.shape[1:3], strict=True)
            b.if_else(
                [at_least(end, 0) for at, size in ends for end in (at, size - 1 - at)],
                lambda: b.nest(
                    [depth],
                    lambda c: cell.write(c[0], b.load(op.input, [row.image, y, x, *c])),
                    schedule=SHORT,
                ),
                lambda: b.fill(cell, depth),
            )
        with b.loop("i", 3) as i:
            line = weights + (i * -(-self.columns // width) + group) * 3 * depth * width
            b.gemm(
                self.tile, cells + i * span * depth, line, sums, rows=side * span - 2,
                panels=width // self.tile.columns, depth=3 * depth, a_stride=depth, c_stride=width,
                accumulate=i,
            )  # fmt: skip

        def store(at: Index) -> Scalar:
            return into.write(
                at[0] * side * row.tiles * width + at[1], sums[at[0] * span * width + at[1]]
            )

        b.nest([side, side * width], store, schedule=SHORT)


def _gains(filter_: Recipe) -> Recipe:
    """The largest weight of each input channel."""
    largest = computed(nn.Reduce, computed(nn.Abs, filter_), kind="max", axes=(0,))
    largest = computed(nn.Reduce, largest, kind="max", axes=(2, 3))
    return computed(
        nn.Max, computed(nn.Cast, largest, to=F32), Inline(Dense(np.array(_LEAST_GAIN, F32)))
    )


def is_selective(filter_: Array) -> bool:
    """Whether some outputs ignore a channel that others read. Large values in it would then hide
    the outliers of the other channels."""
    if filter_.all():
        return False
    reads = np.asarray(filter_.any((2, 3)))
    return not reads[reads.any(1)][:, reads.any(0)].all()


def _measure(b: CpuBuilder, is_whole: bool) -> str:
    """Writes the size of each pixel, for one chunk of channels."""
    strip, gain, sizes = b.parameter("strip"), b.parameter("gains"), b.parameter("sizes")
    pixels = b.size_parameter("pixels")
    channels = CHUNK if is_whole else b.size_parameter("channels", CHUNK)

    def store(index: Index) -> Scalar:
        def term(c: Index) -> Scalar:
            # Magnitudes have the order of their bits, in which NaN is the largest.
            return abs(strip[index[0] * CHUNK + c[0]] * gain[c[0]]).bits_as(I32)

        return sizes.write(index[0], b.reduce("larger", [channels], term).bits_as(F32))

    b.nest([pixels], store)
    return "winograd_sizes"


def _judge(b: CpuBuilder, side: int) -> str:
    """Writes the size of each output's window and the verdict on each tile, for one row of tiles."""
    sizes, windows, verdicts = (
        b.parameter("sizes"),
        b.parameter("windows"),
        b.parameter("verdicts", I32),
    )
    chunks, tiles, height, width = map(b.size_parameter, ["chunks", "tiles", "height", "width"])
    line = side * tiles + 2
    pixels = (side + 2) * line
    with b.loop("chunk", chunks, 1) as chunk:
        b.nest(
            [pixels],
            lambda i: sizes.write(i[0], scalar.maximum(sizes[i[0]], sizes[chunk * pixels + i[0]])),
        )

    def window(index: Index) -> Scalar:
        y, x = index
        total = b.reduce("sum", [3, 3], lambda t: sizes[(y + t[0]) * line + x + t[1]])
        return windows.write(y * side * tiles + x, total)

    b.nest([side, side * tiles], window, schedule=SHORT)
    with b.loop("tile", tiles) as tile:
        first, inputs = side * tile, [side + 2] * 2
        outputs = height, b.let("columns", dims.minimum(side, width - first))

        def size(at: Index) -> Scalar:
            return sizes[at[0] * line + first + at[1]]

        most = b.reduce("larger", inputs, lambda at: size(at).bits_as(I32) & 0x7FFFFFFF).bits_as(
            F32
        )
        least = b.reduce(
            "min",
            inputs,
            lambda at: scalar.where(size(at).equals(0), _LARGEST, size(at)).bits_as(I32),
        ).bits_as(F32)
        emptiest = b.reduce(
            "min", outputs, lambda at: windows[at[0] * side * tiles + first + at[1]].bits_as(I32)
        )
        has_blank = emptiest.equals(0) & (most > 0)
        # Beside a blank there is nothing to compare with, so a size of 1 counts as ordinary.
        least = scalar.where(has_blank, scalar.minimum(least, 1), least)
        is_even = (most <= least * _RATIO) & (most < _LARGEST)
        b.compute(verdicts.write(tile, scalar.where(is_even, has_blank.to(I32), Verdict.UNEVEN)))
    return f"winograd_verdicts_{side}"


def _clear_blanks(b: CpuBuilder, side: int, width: int) -> str:
    """Sets the outputs of one tile to 0 where their windows are blank."""
    sums, windows = b.parameter("sums"), b.parameter("windows")
    line = side * b.size_parameter("tiles")

    def store(index: Index) -> Scalar:
        y, x, c = index
        place = sums + ((y * line + x) * width + c)
        return place.write(0, scalar.where(windows[y * line + x].equals(0), 0, place[0]))

    b.nest([side, side, width], store)
    return f"winograd_blanks_{side}x{width}"
