"""Direct convolution with few outputs a group, where copying every patch would cost too much.

for each band (see band.py), which holds one group
  for each line of its block
    sums = the band, read in place in runs of taps, times the weights      these stay in L2
    store the epilogue of the sums
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from tenfold.dialects import nn
from tenfold.dialects.nn.constants import Recipe
from tenfold.dialects.nn.movement import delinearize, linearize, replaced
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.kernel import KernelBuilder, computed
from tenfold.lowering.schedules.base import Schedule
from tenfold.lowering.schedules.conv import filters
from tenfold.lowering.schedules.conv.band import LINE, Banded, has_window
from tenfold.lowering.schedules.tile import Tile
from tenfold.lowering.tuning import Tuning
from tenfold.lowering.vectorize.nests import nest
from tenfold.shapes import dims
from tenfold.shapes.dims import product


@dataclass(frozen=True)
class DirectConv(Banded):
    name = "direct_conv"
    columns: int
    """The outputs of one group."""

    @staticmethod
    def match(op: nn.Op, tuning: Tuning) -> Schedule | None:
        if not isinstance(op, nn.Conv) or not has_window(op):
            return None
        outputs, channels = map(int, op.filter.type.shape[:2])
        columns, line = outputs // op.groups, tuning.nominal(op.result.type.shape[-2])
        is_resident = 4 * columns * channels * math.prod(op.window.kernel) <= tuning.target.l2 // 2
        suits = columns <= 16 * tuning.target.lanes and line >= (12 if is_resident else 48)
        return DirectConv(op, tuning, channels, columns) if suits else None

    def emit(self, kernel: KernelBuilder) -> None:
        code, b, op, window = kernel.code, kernel.b, self.op, self.op.window
        tile = Tile.choose(code.target, self.columns)
        panels = -(-self.columns // tile.width)
        # Undilated taps of the last axis lie together. The tile steps through one more axis itself.
        together = window.kernel[-1] if window.all_dilations[-1] == 1 else 1
        taps = [*window.kernel[:-1], window.kernel[-1] // together]
        axis = max((axis for axis, count in enumerate(taps) if count > 1), default=0)
        rounds, length = dims.shape_of(replaced(taps, axis, 1)), together * self.channels
        depth, c_stride = taps[axis] * length, panels * tile.width

        def pack(filter_: Recipe) -> Recipe:
            matrices = filters.as_matrices(filter_, op.groups)
            shape = (op.groups * product(rounds), depth, self.columns)
            return tile.pack(computed(nn.Reshape, matrices, shape=shape))

        weights, block = (
            kernel.packed(op.filter, pack),
            self.block(LINE, op.groups, code.target.l2 // 4),
        )
        lines = kernel.private("sums", block[-1] * c_stride)
        for band in self.bands(kernel, block, op.groups, self.flops() // tile.lanes):
            sums = lines(band.worker)
            self.stage(b, band, band.part * self.channels, self.channels)
            with code.loop("line", product(band.counts[:-1])) as line:
                place = [code.let("p", part) for part in delinearize(line, tuple(band.counts[:-1]))]
                with code.loop("round", product(rounds)) as round_:
                    cells = window.source([*place, dims.ZERO], delinearize(round_, rounds))
                    start = [cell + pad for cell, pad in zip(cells, window.before, strict=True)]
                    tile.multiply(
                        code, band.memory + linearize([*start, dims.ZERO], band.shape),
                        weights + (band.part * product(rounds) + round_) * depth * c_stride, sums,
                        rows=band.counts[-1], panels=panels, depth=depth, adds=round_,
                        a_stride=window.all_strides[-1] * self.channels, c_stride=c_stride,
                        runs=(length, window.all_dilations[axis] * product(band.shape[axis + 1 :])),
                    )  # fmt: skip

                def store(index: Index) -> list[Scalar]:
                    target = band.target([*place, *index], band.part * self.columns)
                    total = sums[index[0] * c_stride + index[1]]
                    total = total if op.bias is None else total + b.load(op.bias, target[-1:])
                    return [kernel.finish(op, target, total)]

                nest(b, [band.counts[-1], self.columns], store)
