"""Finds the tiles that Winograd's transforms would spoil.

The transforms mix all pixels of a tile, so each output's rounding is relative to the largest of
them, also to one outside its window. A pixel's size is the largest of its channels, each weighed by
its largest weight. A tile is uneven if a size is not finite, is near overflow, or dwarfs another.

Blank pixels, padding among them, make no tile uneven. An output that sees nothing else is set to 0.
"""

from __future__ import annotations

from enum import IntEnum

import numpy as np

from tenfold.cpu.builders import CpuBuilder
from tenfold.dialects import nn
from tenfold.dialects.nn.constants import Dense, Inline, Recipe
from tenfold.ir import scalar
from tenfold.ir.dtypes import F32, I32, Array
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.weights import computed
from tenfold.shapes import dims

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


def gains(filter_: Recipe) -> Recipe:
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


def measure(b: CpuBuilder, is_whole: bool) -> str:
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


def judge(b: CpuBuilder, side: int) -> str:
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

    b.nest([side, side * tiles], window)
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


def clear_blanks(b: CpuBuilder, side: int, width: int) -> str:
    """Sets the outputs of one tile to 0 where their windows are blank."""
    sums, windows = b.parameter("sums"), b.parameter("windows")
    line = side * b.size_parameter("tiles")

    def store(index: Index) -> Scalar:
        y, x, c = index
        place = sums + ((y * line + x) * width + c)
        return place.write(0, scalar.where(windows[y * line + x].equals(0), 0, place[0]))

    b.nest([side, side, width], store)
    return f"winograd_blanks_{side}x{width}"
