"""Direct convolution with few outputs a group, where copying every patch would cost too much.

for each band (see band.py), which holds one group
  for each line of its block
    sums = the band, read in place in runs of taps, times the weights      these stay in L2
    store the epilogue of the sums
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

from tenfold.cpu.builders import KernelBuilder
from tenfold.cpu.panels import packed_panels
from tenfold.cpu.schedules.conv.band import Banded
from tenfold.cpu.schedules.costs import gemm_cycles, staging_cycles
from tenfold.cpu.schedules.gemm.integers import Bytes, takes_bytes
from tenfold.cpu.schedules.gemm.operands import Operands
from tenfold.dialects import nn
from tenfold.dialects.loop import Tile
from tenfold.dialects.nn.constants import Recipe
from tenfold.dialects.nn.movement import delinearize, replaced
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering import filters
from tenfold.lowering.schedules.base import parameter
from tenfold.lowering.weights import computed
from tenfold.shapes import dims
from tenfold.shapes.dims import product


class DirectConv(Banded):
    name = "direct_conv"
    op: nn.Conv | nn.IntegerConv  # pyright: ignore[reportIncompatibleVariableOverride]

    @parameter
    def tile(self) -> Tile:
        """The sums that stay in registers: positions of a line, by outputs."""
        return self.operands.tile(self.target, dims.dim(self.columns))

    @parameter
    def block(self) -> Tile:
        """The most lines, and positions of a line, that a band serves."""
        return self.default_block(self.op.groups, self.target.l2 // 4)

    @property
    def operands(self) -> Operands:
        return super().operands if isinstance(self.op, nn.Conv) else Bytes.of(self.op, self.target)

    @property
    def channels(self) -> int:
        return int(self.op.filter.type.shape[1])

    @property
    def columns(self) -> int:
        """The outputs of one group."""
        return int(self.op.filter.type.shape[0]) // self.op.groups

    def candidates(self) -> Iterable[Mapping[str, object]]:
        return *self.scaled("block"), *self.tiles_for("tile")

    def check(self) -> None:
        if isinstance(op := self.op, nn.IntegerConv):
            self.expect(takes_bytes(op, self.target), "the target has no product of such bytes")
            self.expect(
                all(0 not in x.type.shape for x in (op.input, op.filter, op.result)),
                "a tensor is empty",
            )
        super().check()
        self.expect_tile(self.tile)

    def cost(self) -> float:
        op, target, taps = self.op, self.target, math.prod(self.op.window.kernel)
        self.expect(self.columns <= 16 * target.lanes, "so many outputs repay copying the patches")
        size = self.operands.format(target).lhs.itemsize
        is_resident = size * self.columns * self.channels * taps <= target.l2 // 2
        line = self.nominal(op.result.type.shape[-2])
        self.expect(
            line >= (12 if is_resident else 48), "a line is too short to repay reading the weights"
        )
        rows = self.nominal(product(op.result.type.shape[:-1]))
        staging = staging_cycles(target, rows * op.groups * self.channels)
        return staging + gemm_cycles(
            target, op.groups * taps, rows, self.channels, self.columns, size
        )

    def emit(self, b: KernelBuilder) -> None:
        op, window, tile = self.op, self.op.window, self.tile
        format_ = self.operands.format(self.target)
        panels = -(-self.columns // tile.columns)
        # Undilated taps of the last axis lie together. The tile steps through one more axis itself.
        together = window.kernel[-1] if window.all_dilations[-1] == 1 else 1
        taps = [*window.kernel[:-1], window.kernel[-1] // together]
        axis = max((axis for axis, count in enumerate(taps) if count > 1), default=0)
        rounds, run = dims.shape_of(replaced(taps, axis, 1)), together * self.channels
        length = -(-run // format_.group) * format_.group
        depth, c_stride = taps[axis] * length, panels * tile.columns

        def pack(filter_: Recipe) -> Recipe:
            matrices = filters.as_matrices(filter_, op.groups)
            if length != run:
                runs = computed(
                    nn.Reshape, matrices, shape=(op.groups * math.prod(taps), run, self.columns)
                )
                matrices = computed(nn.Pad, runs, before=(0, 0, 0), after=(0, length - run, 0))
            shape = (op.groups * product(rounds), depth, self.columns)
            return packed_panels(computed(nn.Reshape, matrices, shape=shape), tile, format_)

        weights = b.packed(op.filter, pack, format_.rhs)
        corrected = self.operands.correction(b, lambda w: filters.as_matrices(w, op.groups))
        block = self.positions(self.block.rows, self.block.columns)
        lines = b.private("sums", block[-1] * c_stride, format_.sums)
        with self.bands(b, block, op.groups, op.flops() // b.target.lanes) as band:
            sums = lines(band.worker)
            self.stage(b, band, band.part * self.channels, self.channels)
            with b.loop("line", product(band.counts[:-1])) as line:
                place = b.indices(line, band.counts[:-1], "p")
                with b.loop("round", product(rounds)) as round_:
                    left = self.tap(band, [*place, dims.ZERO], delinearize(round_, rounds))
                    b.gemm(
                        tile, left,
                        weights + (band.part * product(rounds) + round_) * depth * c_stride, sums,
                        rows=band.counts[-1], panels=panels, depth=depth, accumulate=round_, format=format_,
                        a_stride=window.all_strides[-1] * self.channels, c_stride=c_stride,
                        runs=(length, window.all_dilations[axis] * product(band.shape[axis + 1 :])),
                    )  # fmt: skip

                def store(index: Index) -> Scalar:
                    target = band.destination([*place, *index], band.part * self.columns)
                    total = corrected(sums[index[0] * c_stride + index[1]], band.part, index[1])
                    return b.finish(target, self.operands.biased(b, total, target[-1]))

                b.nest([band.counts[-1], self.columns], store)
