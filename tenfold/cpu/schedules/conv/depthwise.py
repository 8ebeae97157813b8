"""Depthwise convolution, together with the 1x1 conv that widens the channels before it.

for each band (see band.py), which holds a few vectors of channels
  stage it; with a 1x1 conv in the prologue, a few lines at a time:
    sums = the lines times these channels' weights      the wide tensor never leaves L2
  for a few neighbouring positions at once, sharing the filter: store the epilogue of the taps' sum
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from tenfold.cpu.builders import KernelBuilder
from tenfold.cpu.panels import packed_panels
from tenfold.cpu.schedules.conv.band import LINE, Band, Banded
from tenfold.cpu.schedules.costs import staging_cycles
from tenfold.cpu.schedules.gemm.matrices import as_matrix
from tenfold.cpu.schedules.gemm.operands import Floats
from tenfold.dialects import nn
from tenfold.dialects.loop import Tile
from tenfold.dialects.nn.constants import Recipe
from tenfold.dialects.nn.movement import linearize
from tenfold.ir.dtypes import F32
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering import filters
from tenfold.lowering.access import pointwise_producers
from tenfold.lowering.schedules.base import computes_in_f32, parameter
from tenfold.lowering.weights import computed, is_weight
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim


class Depthwise(Banded):
    name = "depthwise"

    @parameter
    def tile(self) -> Tile:
        """The register tile of the 1x1 conv. A band holds whole tiles of channels."""
        return self.best_tile(self.op.groups)

    @parameter
    def block(self) -> Tile:
        """The most lines, and positions of a line, that a band serves."""
        return self.default_block(self.parts, self.target.l2 // 2)

    @property
    def channels(self) -> int:
        return self.tile.columns * max(min(32, self.op.groups) // self.tile.columns, 1)

    @property
    def parts(self) -> int:
        return -(-self.op.groups // self.channels)

    def candidates(self) -> Iterable[Mapping[str, object]]:
        return *self.scaled("block"), *self.tiles_for("tile")

    def check(self) -> None:
        is_depthwise = self.op.groups > 1 and self.op.filter.type.shape[:2] == (self.op.groups, 1)
        self.expect(is_depthwise, "each channel must be a group with one output")
        super().check()
        self.expect_tile(self.tile)

    def cost(self) -> float:
        size = self.nominal(self.op.result.type.size)
        return self.nominal(self.op.flops()) / (2 * self.target.lanes) + staging_cycles(
            self.target, size
        )

    def absorbs(self, op: nn.Op) -> bool:
        return (
            isinstance(op, nn.Conv)
            and (op.window, op.groups, op.layout) == (nn.Window((1, 1)), 1, "nhwc")
            and op.result.type.shape == self.op.input.type.shape
            and is_weight(op.filter)
            and computes_in_f32(op)
        )

    def emit(self, b: KernelBuilder) -> None:
        op, window = self.op, self.op.window
        before = (
            () if op.input in b.inputs else pointwise_producers(op.input, b.facts, self.nominal)
        )
        inner = next((p for p in before if isinstance(p, nn.Conv) and self.absorbs(p)), None)
        lines, line = self.block.rows, dims.dim(self.block.columns)
        if inner:
            # Only whole lines of the input are the rows of one matrix, so longer ones must be fewer.
            line = op.result.type.shape[-2]
            lines = max(lines // -(-self.nominal(line) // self.block.columns), 1)
        block = self.positions(lines, line)
        filter_ = b.packed(op.filter, filters.outputs_last, op.filter.type.dtype)
        cost = self.op.flops() + (2 * inner.input.type.size * op.groups if inner else 0)
        with self.bands(b, block, self.parts, cost // b.target.lanes) as band:
            channel, channels = band.part * self.channels, dims.dim(self.channels)
            if op.groups % self.channels:
                count = dims.minimum(channels, op.groups - channel)
                channels = b.part_size(count, dims.dim(op.groups), self.channels)
            if inner is None:
                self.stage(b, band, channel, channels)
            else:
                self._widen(b, inner, band, channel, channels)

            def store(index: Index) -> Scalar:
                *position, c = index

                def term(tap: Index) -> Scalar:
                    row = linearize(tap, dims.shape_of(window.kernel))
                    weight = filter_[row * op.groups + channel + c]
                    return self.tap(band, position, tap, c)[0] * weight

                total = self.operands.biased(b, b.reduce("sum", window.kernel, term), channel + c)
                return b.finish(band.destination(index, channel), total)

            b.nest([*band.counts, channels], store)

    def _widen(
        self, b: KernelBuilder, conv: nn.Conv, band: Band, channel: Dim, channels: Dim
    ) -> None:
        """Stages the band from the input of the 1x1 conv."""
        tile = self.tile
        _, height, width, depth = conv.input.type.shape
        most = dims.maximum(dims.floordiv(2 * LINE, width), 1)

        def pack(filter_: Recipe) -> Recipe:
            matrix = computed(nn.Reshape, filter_, shape=(1, self.op.groups, depth))
            return packed_panels(computed(nn.Transpose, matrix, perm=(0, 2, 1)), tile)

        def element(row: Dim, k: Index) -> Scalar:
            return b.load(
                conv.input, [row // width // height, row // width % height, row % width, *k]
            )

        weights = b.packed(conv.filter, pack) + channel * depth
        sums = b.private("sums", most * width * self.channels)(band.worker)
        matrix = as_matrix(b, conv.input.type.shape[0] * height * width, (depth,), element)
        panels = dims.ceildiv(channels, tile.columns)
        pieces = b.let("pieces", dims.ceildiv(band.present[0], most))
        with b.loop("piece", pieces) as piece:
            first = b.let("first", piece * band.present[0] // pieces)
            lines = b.let("lines", (piece + 1) * band.present[0] // pieces - first)
            row = b.let("row", (band.image * height + band.cell[0] + first) * width)
            if matrix is None:
                left, stride = b.private("staged", most * width * depth)(band.worker), depth
                b.write_array(left, [lines * width, depth], lambda i: element(row + i[0], i[1:]))
            else:
                left, stride = matrix.at(row).start, matrix.stride
            b.gemm(
                tile, left, weights, sums, rows=lines * width, panels=panels, depth=depth,
                a_stride=stride, c_stride=self.channels,
                prefetch=(dims.round_up(self.op.groups, tile.columns) - channel - panels * tile.columns) * depth,
            )  # fmt: skip

            def store(index: Index) -> Scalar:
                y, x, c = index
                total = sums[(y * width + band.cell[1] + x) * self.channels + c]
                b.supply(conv, Floats(conv.bias, F32).biased(b, total, channel + c))
                held = [first + y, x, c]
                return band.write(held, b.load(self.op.input, band.source(held, channel)))

            b.nest([lines, band.present[1], channels], store)
        b.withdraw(conv.result)
