"""What the convolutions that work from a band of padded input share.

parallel over (image, block of positions, set of channels)
  stage the input under the block once: prologue and padding        stays in L1 or L2
  convolve the band, with no tests for borders
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from tenfold.dialects import loop, nn
from tenfold.dialects.nn.movement import delinearize, linearize
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.compose import Composer
from tenfold.lowering.builders.function import Address
from tenfold.lowering.builders.kernel import KernelBuilder, is_weight
from tenfold.lowering.schedules.base import Schedule, computes_in_f32
from tenfold.lowering.tuning import Tuning
from tenfold.lowering.vectorize.nests import fill, nest, parallel_for
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, DimLike, Shape, product

LINE = 120
"""A good number of positions for one line of a block."""


def has_window(op: nn.Conv) -> bool:
    """Whether the conv is of the kind that a band serves."""
    is_plain = op.is_channels_last and computes_in_f32(op) and is_weight(op.filter)
    return is_plain and math.prod(op.window.kernel) > 1


@dataclass(frozen=True)
class Band:
    """One unit of work. Apart from `shape`, which ends with the channels, all are per spatial axis."""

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
    """The input that is there: its first cell, the padding before it, and its sizes."""

    def write(self, index: Index, value: Scalar) -> Scalar:
        """`index` counts from `cell`, and ends with a channel."""
        held = [skip + i for skip, i in zip([*self.skips, 0], index, strict=True)]
        return self.memory.write(linearize(held, self.shape), value)

    def source(self, index: Index, channel: DimLike) -> list[Dim]:
        """The input's element that belongs at `index`."""
        return [self.image, *(a + i for a, i in zip([*self.cell, channel], index, strict=True))]

    def target(self, index: Index, channel: DimLike) -> list[Dim]:
        """The result's element for an index into the block."""
        return [self.image, *(a + i for a, i in zip([*self.first, channel], index, strict=True))]


@dataclass(frozen=True)
class Banded(Schedule):
    op: nn.Conv
    tuning: Tuning
    channels: int
    """How many a band holds."""

    def reuse(self, operand: nn.Value) -> float:
        return 1 if operand is not self.op.bias else self.tuning.nominal(self.op.result.type.size)

    def flops(self) -> Dim:
        return 2 * self.op.result.type.size * product(self.op.filter.type.shape[1:])

    def under(self, block: Index) -> Shape:
        """The shape of the input under a block of positions."""
        window = self.op.window
        axes = zip(block, window.all_strides, window.spans, strict=True)
        return (*((n - 1) * stride + span for n, stride, span in axes), dims.dim(self.channels))

    def block(self, line: DimLike, parts: int, room: int) -> Shape:
        """A line, or several as long as their band fits `room` and threads have enough blocks."""
        nominal, sizes = self.tuning.nominal, self.op.result.type.shape[1:-1]
        block = (*[dims.ONE] * (len(sizes) - 1), dims.minimum(sizes[-1], line))
        for lines in (2, 4, 8, 16, 32) if len(sizes) > 1 else ():
            larger = (*block[:-2], dims.minimum(self.op.result.type.shape[-3], lines), block[-1])
            count = product(map(dims.ceildiv, sizes, larger)) * parts
            if 4 * nominal(product(self.under(larger))) <= room and nominal(count) >= 8:
                block = larger
        return block

    def bands(self, kernel: KernelBuilder, block: Shape, parts: int, cost: Dim) -> Iterator[Band]:
        """Yields inside the parallel loops, with the band's padding in place."""
        code, window = kernel.code, self.op.window
        images, *sizes, _ = self.op.result.type.shape
        private = kernel.private("band", product(self.under(block)))
        blocks = list(map(dims.ceildiv, sizes, block))
        wanted = dims.ceildiv(loop.THREADS, product((images, *blocks[1:])) * parts)
        blocks[0] = dims.maximum(blocks[0], dims.minimum(wanted, sizes[0]))
        blocks = [code.let("blocks", count) for count in blocks]
        shape = tuple(code.let("held", size) for size in self.under(block))
        units = (images, *blocks, dims.dim(parts))
        for unit, _, worker in parallel_for(code, product(units), cost):
            indices = zip(delinearize(unit, units), units, strict=True)
            image, *place, part = (dims.ZERO if n == 1 else code.let("u", i) for i, n in indices)
            axes = list(zip(place, sizes, blocks, strict=True))
            first = [code.let("first", i * size // n) for i, size, n in axes]
            counts = [code.let("count", (i + 1) * size // n - i * size // n) for i, size, n in axes]
            origin, needed = window.source(first, [dims.ZERO] * window.rank), self.under(counts)
            skips = [code.let("skip", dims.maximum(-start, 0)) for start in origin]
            cell = [start + skip for start, skip in zip(origin, skips, strict=True)]
            present = [
                code.let("present", dims.maximum(dims.minimum(size - start, length) - skip, 0))
                for start, length, skip, size in zip(
                    origin, needed, skips, self.op.input.type.shape[1:-1], strict=False
                )
            ]
            band = Band(
                private(worker), shape, worker, image, part, first, counts, cell, skips, present
            )
            if window.leaves_image:
                _pad(kernel.b, band, band.memory, needed, 0)
            yield band

    def stage(self, b: Composer, band: Band, channel: Dim, channels: DimLike) -> None:
        def store(index: Index) -> list[Scalar]:
            return [band.write(index, b.load(self.op.input, band.source(index, channel)))]

        nest(b, [*band.present, channels], store)


def _pad(b: Composer, band: Band, memory: Address, needed: Shape, axis: int) -> None:
    """Zeroes what lies before and after the input on `axis`, and within it on the later axes."""
    code, step = b.code, product(band.shape[axis + 1 :])
    start = code.let("start", dims.minimum(band.skips[axis], needed[axis]))
    stop = start + band.present[axis]
    fill(b, memory, start * step)
    fill(b, memory + stop * step, code.let("rest", needed[axis] - stop) * step)
    if axis + 1 < len(band.skips):
        with code.loop("line", stop, start) as line:
            _pad(b, band, memory + line * step, needed, axis + 1)
