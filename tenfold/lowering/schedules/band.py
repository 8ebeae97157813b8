"""Direct convolution with few outputs a group, where copying every patch would cost too much.

parallel over (image, block of positions, group)
  stage the input under the block once: prologue and padding       stays in L1 or L2
  for each line of the block
    sums = the band, read in place in runs of taps, times weights  the weights stay in L2
    store the epilogue of the sums
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from tenfold.dialects import dims, nn
from tenfold.dialects.dims import Dim, Shape, product
from tenfold.dialects.facts import at_most
from tenfold.dialects.nn.constants import Recipe
from tenfold.dialects.nn.movement import delinearize, linearize, replaced
from tenfold.dialects.scalar import Index, Scalar
from tenfold.lowering.codegen.code import Memory
from tenfold.lowering.codegen.compose import Composer
from tenfold.lowering.codegen.nest import fill, nest, shares
from tenfold.lowering.kernel import Kernel, computed, is_constant
from tenfold.lowering.options import Tuning
from tenfold.lowering.schedules.base import Schedule, computes_in_f32
from tenfold.lowering.schedules.tile import Tile

_LINE = 120
"""The most positions of a line."""


@dataclass(frozen=True)
class BandConv(Schedule):
    name = "band_conv"
    op: nn.Conv
    tuning: Tuning
    columns: int
    channels: int
    """Of one group, as are the columns."""

    @staticmethod
    def match(op: nn.Op, tuning: Tuning) -> Schedule | None:
        if not isinstance(op, nn.Conv) or not op.is_channels_last or not computes_in_f32(op):
            return None
        if not is_constant(op.filter) or math.prod(op.window.kernel) == 1:
            return None
        outputs, channels = map(int, op.filter.type.shape[:2])
        columns, line = outputs // op.groups, tuning.nominal(op.result.type.shape[-2])
        is_resident = 4 * columns * channels * math.prod(op.window.kernel) <= tuning.target.l2 // 2
        suits = columns <= 16 * tuning.target.lanes and line >= (12 if is_resident else 48)
        is_depthwise = op.groups > 1 and columns == 1
        return BandConv(op, tuning, columns, channels) if suits and not is_depthwise else None

    def reuse(self, operand: nn.Value) -> float:
        return 1 if operand is not self.op.bias else self.tuning.nominal(self.op.result.type.size)

    def flops(self) -> Dim:
        return 2 * self.op.result.type.size * self.channels * math.prod(self.op.window.kernel)

    def _band(self, block: Index) -> Shape:
        """The shape of the input under a block of positions."""
        window = self.op.window
        axes = zip(block, window.all_strides, window.spans, strict=True)
        return (
            *((count - 1) * stride + span for count, stride, span in axes),
            dims.dim(self.channels),
        )

    def _block(self, sizes: Shape) -> Shape:
        """A line, or several as long as their band is small and enough blocks are left for threads."""
        nominal, line = self.tuning.nominal, dims.minimum(sizes[-1], _LINE)
        if len(sizes) == 1:
            return (line,)
        blocks = [
            (*[dims.ONE] * (len(sizes) - 2), dims.minimum(sizes[-2], n), line)
            for n in (16, 8, 4, 2, 1)
        ]
        for block in blocks:
            count = product(map(dims.ceildiv, sizes, block)) * self.op.groups
            if (
                4 * nominal(product(self._band(block))) <= self.tuning.target.l2 // 4
                and nominal(count) >= 8
            ):
                return block
        return blocks[-1]

    def emit(self, kernel: Kernel) -> None:
        code, b, op, window = kernel.code, kernel.b, self.op, self.op.window
        images, _, sizes = op.split(op.result.type.shape)
        tile = Tile.choose(code.target, self.columns)
        panels = -(-self.columns // tile.width)
        # Undilated taps of the last axis lie together. The tile steps through one more axis itself.
        together = window.kernel[-1] if window.all_dilations[-1] == 1 else 1
        taps = [*window.kernel[:-1], window.kernel[-1] // together]
        axis = max((axis for axis, count in enumerate(taps) if count > 1), default=0)
        runs, length = dims.shape_of(replaced(taps, axis, 1)), together * self.channels
        depth, c_stride = taps[axis] * length, panels * tile.width

        def pack(filter_: Recipe) -> Recipe:
            split = computed(
                nn.Reshape,
                filter_,
                shape=(op.groups, self.columns, self.channels, math.prod(window.kernel)),
            )
            moved = computed(nn.Transpose, split, perm=(0, 3, 2, 1))
            return tile.pack(
                computed(nn.Reshape, moved, shape=(op.groups * product(runs), depth, self.columns))
            )

        weights, block = kernel.packed(op.filter, pack), self._block(sizes)
        bands = kernel.private("band", product(self._band(block)))
        lines = kernel.private("sums", block[-1] * c_stride)
        blocks = [
            code.let("blocks", dims.ceildiv(size, most))
            for size, most in zip(sizes, block, strict=True)
        ]
        shape = tuple(code.let("held", size) for size in self._band(block))
        units = (images, *blocks, dims.dim(op.groups))
        for unit, _, worker in shares(code, product(units), self.flops() // tile.lanes):
            n, *parts, group = (code.let("u", part) for part in delinearize(unit, units))
            axes = list(zip(parts, sizes, blocks, strict=True))
            first = [code.let("first", part * size // count) for part, size, count in axes]
            counts = [code.let("count", (p + 1) * size // c - p * size // c) for p, size, c in axes]
            band, sums = bands(worker), lines(worker)
            self._stage(b, band, shape, [n, *first, group * self.channels], counts)
            with code.loop("line", product(counts[:-1])) as line:
                place = [code.let("p", part) for part in delinearize(line, tuple(counts[:-1]))]
                with code.loop("run", product(runs)) as run:
                    cells = window.source([*place, dims.ZERO], delinearize(run, runs))
                    start = [cell + pad for cell, pad in zip(cells, window.before, strict=True)]
                    tile.multiply(
                        code, band + linearize([*start, dims.ZERO], shape),
                        weights + (group * product(runs) + run) * depth * c_stride, sums,
                        rows=counts[-1], panels=panels, depth=depth, adds=run,
                        a_stride=window.all_strides[-1] * self.channels, c_stride=c_stride,
                        runs=(length, window.all_dilations[axis] * product(shape[axis + 1 :])),
                    )  # fmt: skip

                def store(index: Index) -> list[Scalar]:
                    x, c = index
                    total, channel = sums[x * c_stride + c], group * self.columns + c
                    total = total if op.bias is None else total + b.load(op.bias, [channel])
                    position = [a + i for a, i in zip(first, [*place, x], strict=True)]
                    return [kernel.finish(op, [n, *position, channel], total)]

                nest(b, [counts[-1], self.columns], store)

    def _stage(self, b: Composer, band: Memory, shape: Shape, first: Index, counts: Index) -> None:
        """Copies the part of the block's input that lies in the image, over zeros if that is not all."""
        code, window, x = b.code, self.op.window, self.op.input
        n, *position, channel = first
        origin, needed = window.source(position, [dims.ZERO] * window.rank), self._band(counts)[:-1]
        skips = [code.let("skip", dims.maximum(-start, 0)) for start in origin]
        present = [
            code.let("present", dims.maximum(dims.minimum(size - start, length) - skip, 0))
            for start, length, skip, size in zip(
                origin, needed, skips, x.type.shape[1:-1], strict=True
            )
        ]
        if window.pads:
            for _ in code.when(at_most(product(present), product(needed) - 1)):
                fill(b, band, product(shape))

        def store(index: Index) -> list[Scalar]:
            held = [skip + i for skip, i in zip(skips, index, strict=False)]
            cell = [start + i for start, i in zip(origin, held, strict=True)]
            value = b.load(x, [n, *cell, channel + index[-1]])
            return [band.write(linearize([*held, index[-1]], shape), value)]

        nest(b, [*present, self.channels], store)
