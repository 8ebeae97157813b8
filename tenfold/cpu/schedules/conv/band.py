"""What the convolutions that work from a band of padded input share.

parallel over (image, block of positions, set of channels)
  stage the input under the block once: prologue and padding        stays in L1 or L2
  convolve the band, with no tests for borders
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from tenfold.cpu.builders import CpuBuilder, KernelBuilder
from tenfold.cpu.schedules.base import Schedule
from tenfold.cpu.schedules.gemm.operands import Floats, Operands
from tenfold.dialects import loop, nn
from tenfold.dialects.loop import Tile
from tenfold.dialects.nn.movement import delinearize, linearize
from tenfold.ir.dtypes import F32
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.function import Address
from tenfold.lowering.weights import is_weight
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, DimLike, Shape, product

LINE = 120
"""A good number of positions for one line of a block."""


@dataclass(frozen=True)
class Band:
    """A padded copy of the input under one block of output positions, for one set of channels.

    Each `Index` has an entry for each spatial axis. `shape` also has the channels, at its end.
    """

    memory: Address
    shape: Shape
    worker: Dim
    image: Dim
    part: Dim
    """Which set of channels."""
    first: Index
    counts: Index
    """The block of output positions."""
    cell: Index
    skips: Index
    present: Index
    """The part that lies inside the image: its first cell, the padding before it, and its sizes."""

    def write(self, index: Index, value: Scalar) -> Scalar:
        """Stores an element of the input. `index` counts from `cell`, and ends with a channel."""
        held = [skip + i for skip, i in zip([*self.skips, 0], index, strict=True)]
        return self.memory.write(linearize(held, self.shape), value)

    def source(self, index: Index, channel: DimLike) -> list[Dim]:
        """The input's element that belongs at `index`."""
        return [self.image, *(a + i for a, i in zip([*self.cell, channel], index, strict=True))]

    def destination(self, index: Index, channel: DimLike) -> list[Dim]:
        """The result's element for an index into the block."""
        return [self.image, *(a + i for a, i in zip([*self.first, channel], index, strict=True))]


class Banded(Schedule):
    op: nn.Conv

    @property
    def operands(self) -> Operands:
        return Floats(self.op.bias, F32)

    @property
    @abstractmethod
    def channels(self) -> int:
        """How many channels a band holds."""

    def check(self) -> None:
        if isinstance(self.operands, Floats):
            self.expect_f32()
        self.expect(self.op.is_channels_last, "the layout must be nhwc")
        self.expect(is_weight(self.op.filter), "the filter must be a weight")
        self.expect(math.prod(self.op.window.kernel) > 1, "the window has a single cell")

    def reuse(self, operand: nn.Value) -> float:
        return 1 if operand in self.op.tensors[:2] else self.nominal(self.op.result.type.size)

    def under(self, block: Index) -> Shape:
        """The shape of the input under a block of positions."""
        window = self.op.window
        axes = zip(block, window.all_strides, window.spans, strict=True)
        return (*((n - 1) * stride + span for n, stride, span in axes), dims.dim(self.channels))

    def positions(self, lines: int, line: DimLike) -> Shape:
        """The shape of a block of at most `lines` lines of at most `line` positions."""
        *outer, width = self.op.result.type.shape[1:-1]
        heights = [*(dims.ONE for _ in outer[1:]), *(dims.minimum(n, lines) for n in outer[-1:])]
        return *heights, dims.minimum(width, line)

    def default_block(self, parts: int, room: int) -> Tile:
        """The tallest block whose band fits `room` bytes, and that leaves the threads enough blocks."""
        nominal, sizes = self.nominal, self.op.result.type.shape[1:-1]

        def suits(lines: int) -> bool:
            block = self.positions(lines, LINE)
            count = product(map(dims.ceildiv, sizes, block)) * parts
            return 4 * nominal(product(self.under(block))) <= room and nominal(count) >= 8

        return Tile(next(filter(suits, (32, 16, 8, 4, 2) if len(sizes) > 1 else ()), 1), LINE)

    @contextmanager
    def bands(self, b: KernelBuilder, block: Shape, parts: int, cost: Dim) -> Generator[Band]:
        """The parallel loop over bands, each with its padding in place."""
        window = self.op.window
        images, *sizes, _ = self.op.result.type.shape
        # A run of taps that is no whole number of groups is read a little beyond its end.
        format_ = self.operands.format(self.target)
        private = b.private("band", product(self.under(block)) + format_.group - 1, format_.lhs)
        blocks = list(map(dims.ceildiv, sizes, block))
        wanted = dims.ceildiv(loop.THREADS, product((images, *blocks[1:])) * parts)
        blocks[0] = dims.maximum(blocks[0], dims.minimum(wanted, sizes[0]))
        blocks = [b.let("blocks", count) for count in blocks]
        shape = tuple(b.let("held", size) for size in self.under(block))
        units = (images, *blocks, dims.dim(parts))
        with b.parallel_for(product(units), cost) as unit:
            indices = zip(delinearize(unit.number, units), units, strict=True)
            image, *place, part = (dims.ZERO if n == 1 else b.let("u", i) for i, n in indices)
            axes = list(zip(place, sizes, blocks, strict=True))
            first = [b.let("first", i * size // n) for i, size, n in axes]
            counts = [b.let("count", (i + 1) * size // n - i * size // n) for i, size, n in axes]
            origin, needed = window.source(first, [dims.ZERO] * window.rank), self.under(counts)
            skips = [b.let("skip", dims.maximum(-start, 0)) for start in origin]
            cell = [start + skip for start, skip in zip(origin, skips, strict=True)]
            present = [
                b.let("present", dims.maximum(dims.minimum(size - start, length) - skip, 0))
                for start, length, skip, size in zip(
                    origin, needed, skips, self.op.input.type.shape[1:-1], strict=False
                )
            ]
            memory = private(unit.worker)
            band = Band(
                memory, shape, unit.worker, image, part, first, counts, cell, skips, present
            )
            if window.leaves_image:
                _pad(b, band, band.memory, needed, self.operands.padding(b))
            yield band

    def tap(self, band: Band, position: Index, tap: Index, channel: DimLike = 0) -> Address:
        """Where the band holds the input that a tap reads for a position of the block."""
        cell = replace(self.op.window, pads=()).source(position, tap)
        return band.memory + linearize([*cell, dims.dim(channel)], band.shape)

    def stage(self, b: CpuBuilder, band: Band, channel: Dim, channels: DimLike) -> None:
        def store(index: Index) -> Scalar:
            element = b.load(self.op.input, band.source(index, channel))
            return band.write(index, self.operands.left(b, element))

        b.nest([*band.present, channels], store)


def _pad(
    b: CpuBuilder, band: Band, memory: Address, needed: Shape, zero: Scalar, axis: int = 0
) -> None:
    """Fills what lies before and after the input on `axis`, and within it on the later axes."""
    step = product(band.shape[axis + 1 :])
    start = b.let("start", dims.minimum(band.skips[axis], needed[axis]))
    stop = start + band.present[axis]
    b.write_array(memory, [start * step], lambda _: zero)
    rest = b.let("rest", needed[axis] - stop)
    b.write_array(memory + stop * step, [rest * step], lambda _: zero)
    if axis + 1 < len(band.skips):
        with b.loop("line", stop, start) as line:
            _pad(b, band, memory + line * step, needed, zero, axis + 1)
