"""Depthwise convolution, together with the 1x1 conv that widens the channels before it.

for each band (see band.py), which holds a few vectors of channels
  stage it; with a 1x1 conv in the prologue, a few lines at a time:
    sums = the lines times these channels' weights      the wide tensor never leaves L2
  for a few neighbouring positions at once, sharing the filter: store the epilogue of the taps' sum
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from tenfold.dialects import nn
from tenfold.dialects.nn.constants import Recipe
from tenfold.dialects.nn.movement import linearize
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.access import producers_in_step
from tenfold.lowering.builders.kernel import KernelBuilder, computed, is_weight
from tenfold.lowering.schedules.base import Schedule, computes_in_f32
from tenfold.lowering.schedules.conv import filters
from tenfold.lowering.schedules.conv.band import LINE, Band, Banded, has_window
from tenfold.lowering.schedules.gemm.matrices import as_matrix
from tenfold.lowering.schedules.tile import Tile
from tenfold.lowering.tuning import Tuning
from tenfold.lowering.vectorize.nests import leading, nest
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim


@dataclass(frozen=True)
class Depthwise(Banded):
    name = "depthwise"
    tile: Tile

    @staticmethod
    def match(op: nn.Op, tuning: Tuning) -> Schedule | None:
        if not isinstance(op, nn.Conv) or not has_window(op) or op.groups == 1:
            return None
        if op.filter.type.shape[:2] != (op.groups, 1):
            return None
        tile = Tile.choose(tuning.target, op.groups)
        return Depthwise(op, tuning, tile.width * max(min(32, op.groups) // tile.width, 1), tile)

    def absorbs(self, op: nn.Op) -> bool:
        return (
            isinstance(op, nn.Conv)
            and (op.window, op.groups, op.layout) == (nn.Window((1, 1)), 1, "nhwc")
            and op.result.type.shape == self.op.input.type.shape
            and is_weight(op.filter)
            and computes_in_f32(op)
        )

    def emit(self, kernel: KernelBuilder) -> None:
        code, b, op, window = kernel.code, kernel.b, self.op, self.op.window
        parts = -(-op.groups // self.channels)
        before = (
            ()
            if op.input in kernel.inputs
            else producers_in_step(op.input, b.facts, self.tuning.nominal)
        )
        inner = next((p for p in before if isinstance(p, nn.Conv) and self.absorbs(p)), None)
        # Whole lines of the input lie together, as the rows of one matrix.
        line = op.result.type.shape[-2] if inner else LINE
        block = self.block(line, parts, code.target.l2 // 2)
        filter_ = kernel.packed(op.filter, filters.outputs_last, op.filter.type.dtype)
        cost = self.flops() + (2 * inner.input.type.size * op.groups if inner else 0)
        for band in self.bands(kernel, block, parts, cost // self.tile.lanes):
            channel, channels = band.part * self.channels, dims.dim(self.channels)
            if op.groups % self.channels:
                count = dims.minimum(channels, op.groups - channel)
                channels = leading(code, count, dims.dim(op.groups), self.channels)
            if inner is None:
                self.stage(b, band, channel, channels)
            else:
                self._widen(kernel, inner, band, channel, channels)

            def store(index: Index) -> list[Scalar]:
                *position, c = index

                def term(tap: Index) -> Scalar:
                    cell = replace(window, pads=()).source(position, tap)
                    weight = filter_[
                        linearize(tap, dims.shape_of(window.kernel)) * op.groups + channel + c
                    ]
                    return band.memory[linearize([*cell, c], band.shape)] * weight

                total = b.reduce("sum", window.kernel, term)
                total = total if op.bias is None else total + b.load(op.bias, [channel + c])
                return [kernel.finish(op, band.target(index, channel), total)]

            nest(b, [*band.counts, channels], store)

    def _widen(
        self, kernel: KernelBuilder, conv: nn.Conv, band: Band, channel: Dim, channels: Dim
    ) -> None:
        """Stages the band from the input of the 1x1 conv."""
        code, b, tile = kernel.code, kernel.b, self.tile
        _, height, width, depth = conv.input.type.shape
        most = dims.maximum(dims.floordiv(2 * LINE, width), 1)

        def pack(filter_: Recipe) -> Recipe:
            matrix = computed(nn.Reshape, filter_, shape=(1, self.op.groups, depth))
            return tile.pack(computed(nn.Transpose, matrix, perm=(0, 2, 1)))

        def element(row: Dim, k: Index) -> Scalar:
            return b.load(
                conv.input, [row // width // height, row // width % height, row % width, *k]
            )

        weights = kernel.packed(conv.filter, pack) + channel * depth
        sums = kernel.private("sums", most * width * self.channels)(band.worker)
        matrix = as_matrix(b, conv.input.type.shape[0] * height * width, (depth,), element)
        panels = dims.ceildiv(channels, tile.width)
        pieces = code.let("pieces", dims.ceildiv(band.present[0], most))
        with code.loop("piece", pieces) as piece:
            first = code.let("first", piece * band.present[0] // pieces)
            lines = code.let("lines", (piece + 1) * band.present[0] // pieces - first)
            row = code.let("row", (band.image * height + band.cell[0] + first) * width)
            if matrix is None:
                left, stride = kernel.private("staged", most * width * depth)(band.worker), depth
                nest(
                    b,
                    [lines * width, depth],
                    lambda i: [left.write(i[0] * depth + i[1], element(row + i[0], i[1:]))],
                )
            else:
                left, stride = matrix.at(row).start, matrix.stride
            tile.multiply(
                code, left, weights, sums, rows=lines * width, panels=panels, depth=depth,
                a_stride=stride, c_stride=self.channels,
                beyond=(dims.round_up(self.op.groups, tile.width) - channel - panels * tile.width) * depth,
            )  # fmt: skip

            def store(index: Index) -> list[Scalar]:
                y, x, c = index
                total = sums[(y * width + band.cell[1] + x) * self.channels + c]
                kernel.supply(
                    conv, total if conv.bias is None else total + b.load(conv.bias, [channel + c])
                )
                held = [first + y, x, c]
                return [band.write(held, b.load(self.op.input, band.source(held, channel)))]

            nest(b, [lines, band.present[1], channels], store)
        b.withdraw(conv.result)
