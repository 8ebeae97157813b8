"""The schedule `conv`: the blocked product of gemm/blocked.py, on patches that it copies (im2col)."""

from __future__ import annotations

import math
from functools import cached_property

from tenfold.cpu.builders import KernelBuilder
from tenfold.cpu.schedules.costs import gemm_cycles, staging_cycles
from tenfold.cpu.schedules.gemm.blocked import GemmShape, Rows
from tenfold.cpu.schedules.gemm.dense import DenseGemm
from tenfold.dialects import nn
from tenfold.dialects.nn.integer import IntegerConv
from tenfold.dialects.nn.movement import delinearize, linearize
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering import filters
from tenfold.lowering.builders.function import Address
from tenfold.lowering.weights import Packer
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, product
from tenfold.shapes.facts import Condition, at_least


class Im2col(DenseGemm):
    """The batch is the groups, the rows are all images' positions, and the depth is taps by channels."""

    name = "conv"
    op: nn.Conv | IntegerConv

    @cached_property
    def shape(self) -> GemmShape:  # pyright: ignore[reportIncompatibleMethodOverride]
        op = self.op
        images, outputs, sizes = op.split(op.result.type.shape)
        depth = dims.shape_of((*op.window.kernel, op.filter.type.shape[1]))
        batch = dims.shape_of([op.groups] if op.groups > 1 else [])
        return GemmShape(batch, images * product(sizes), depth, outputs // op.groups)

    @property
    def reads_matrix(self) -> bool:
        window = self.op.window
        return self.op.is_channels_last and window == nn.Window((1,) * window.rank)

    def cost(self) -> float:
        batch, rows, (*taps, channels), columns = self.shape
        self.expect(not batch or columns != 1, "one output a group would leave the lanes empty")
        count, rows, channels, columns = map(
            self.nominal, (product((*batch, *taps)), rows, channels, columns)
        )
        size = self.format.lhs.itemsize
        staging = 0 if self.reads_matrix else staging_cycles(self.target, count * rows * channels)
        return gemm_cycles(self.target, count, rows, channels, columns, size) + staging

    def reuse(self, operand: nn.Value) -> float:
        if operand is self.op.input:
            window = self.op.window
            return self.staging_repeats() * math.prod(window.kernel) / math.prod(window.all_strides)
        return 1 if operand is self.op.filter else self.nominal(self.shape.rows)

    def _position(self, row: Dim) -> list[Dim]:
        images, _, sizes = self.op.split(self.op.result.type.shape)
        return delinearize(row, (images, *sizes))

    def _cell(self, batch: Index, n: Dim, cell: Index, channel: Dim) -> Index:
        return self.op.join(n, sum(batch, dims.ZERO) * self.shape.depth[-1] + channel, cell)

    def left(self, b: KernelBuilder, batch: Index, row: Dim, k: Index) -> Scalar:
        n, *position = self._position(row)
        index = self._cell(batch, n, self.op.window.source(position, k[:-1]), k[-1])
        border = self.operands.border(b) if self.op.window.leaves_image else None
        return self.operands.left(b, b.load(self.op.input, index, border))

    def stage(self, b: KernelBuilder, rows: Rows, worker: Dim) -> None:
        if math.prod(self.op.window.kernel) == 1 and not self.op.window.leaves_image:
            return self._stage_pixels(b, rows)
        with b.loop("r", rows.count) as r:
            n, *position = (b.let("p", part) for part in self._position(rows.first + r))
            self._stage_patch(b, b.view(rows.matrix.at(r).start), rows.batch, n, position)

    def _stage_patch(
        self, b: KernelBuilder, patch: Address, batch: Index, n: Dim, position: Index
    ) -> None:
        """A window that lies inside the image is copied without tests, a row of taps at a time."""
        window, x, (*kernel, channels) = self.op.window, self.op.input, self.shape.depth
        _, _, sizes = self.op.split(x.type.shape)

        def inside(first: Index, last: Index) -> list[Condition]:
            ends = zip(
                window.source(position, first), window.source(position, last), sizes, strict=True
            )
            return [
                at_least(slack, 0) for low, high, size in ends for slack in (low, size - 1 - high)
            ]

        def store(k: Index) -> Scalar:
            value = b.load(x, self._cell(batch, n, window.source(position, k[:-1]), k[-1]))
            return patch.write(linearize(k, self.shape.depth), self.operands.left(b, value))

        def tap_by_tap() -> None:
            with b.loop("tap", product(kernel)) as flat:
                tap, cells = b.indices(flat, kernel, "t"), patch + flat * channels
                b.if_else(
                    inside(tap, tap),
                    lambda: b.nest([channels], lambda c: store([*tap, *c])),
                    lambda: b.write_array(cells, [channels], lambda _: self.operands.padding(b)),
                )

        corners = [dims.ZERO] * window.rank, [size - 1 for size in kernel]
        tests = inside(*corners) if window.leaves_image else []
        b.if_else(tests, lambda: b.nest(self.shape.depth, store), tap_by_tap)

    def _stage_pixels(self, b: KernelBuilder, rows: Rows) -> None:
        """A window of one cell is copied along lines of the image, which takes no division a pixel."""
        window, row, stop = self.op.window, rows.first, rows.first + rows.count
        images, _, (*sizes, width) = self.op.split(self.op.result.type.shape)
        with b.loop("line", dims.ceildiv(stop, width), row // width) as line:
            n, *place = b.indices(line, (images, *sizes), "p")
            first = b.let("first", dims.maximum(row - line * width, 0))
            count = b.let("count", dims.minimum(stop - line * width, width) - first)

            def store(index: Index) -> Scalar:
                pixel, channel = first + index[0], index[1]
                cell = window.source([*place, pixel], [dims.ZERO] * window.rank)
                value = b.load(self.op.input, self._cell(rows.batch, n, cell, channel))
                into = rows.matrix.at(line * width + pixel - row).start
                return into.write(channel, self.operands.left(b, value))

            b.nest([count, self.shape.depth[-1]], store)

    def right(self, b: KernelBuilder, batch: Index, k: Index, column: Dim) -> Scalar:
        channel = sum(batch, dims.ZERO) * self.shape.columns + column
        return self.operands.right(b, b.load(self.op.filter, [channel, k[-1], *k[:-1]]), channel)

    def right_operand(self) -> tuple[nn.Value, Packer]:
        return self.op.filter, lambda filter_: filters.as_matrices(filter_, self.op.groups)

    def finish(
        self, b: KernelBuilder, batch: Index, row: Dim, column: Dim, total: Scalar
    ) -> Scalar:
        n, *position = self._position(row)
        channel = sum(batch, dims.ZERO) * self.shape.columns + column
        total = self.operands.biased(b, total, channel)
        return b.finish(self.op.join(n, channel, position), total)
