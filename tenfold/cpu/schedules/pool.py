"""Pooling in two passes, so that a k x k window takes 2k steps and no lane meets a border.

parallel over (image, block of lines)                  channels first, each channel is an image
  combine the input's lines under each window          these stay in L1, between their padding
  combine the cells along each line; store the epilogue
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping

from tenfold.cpu.builders import KernelBuilder
from tenfold.cpu.schedules.base import Schedule
from tenfold.dialects import nn
from tenfold.ir import dtypes, scalar
from tenfold.ir.expression import identity
from tenfold.ir.scalar import Index, Operand, Reduction, Scalar
from tenfold.lowering.schedules.base import parameter
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, product
from tenfold.shapes.facts import at_least, equal


class SeparablePool(Schedule):
    name = "pool"
    op: nn.Pool

    @parameter
    def cells(self) -> int:
        """How many cells the lines of a block hold between the passes. A block has at least one line."""
        return self.target.l1 // 8

    def candidates(self) -> Iterable[Mapping[str, object]]:
        return self.scaled("cells")

    def check(self) -> None:
        self.expect_f32()
        self.expect(self.op.window.rank >= 2, "the window must have two axes or more")
        self.expect(0 < self.cells < 2**30, "cells must be positive and below 2^30")

    def cost(self) -> float:
        op, (*down, across), stride = self.op, self.op.window.kernel, self.op.window.all_strides[-1]
        self.expect(
            not op.is_channels_last or across > 2 * stride,
            "with channels in the lanes, only windows that overlap much repay a second pass",
        )
        self.expect(op.split(op.result.type.shape)[2][-1] != 1, "a line has one window")
        return (
            self.nominal(op.result.type.size)
            * (math.prod(down) * stride + across)
            / self.target.lanes
        )

    def _widths(self, b: KernelBuilder, width: Dim) -> Callable[[Dim], Operand]:
        """How many cells along a line a mean counts at each position."""
        op = self.op
        if op.kind != "mean" or not op.window.leaves_image:
            return lambda _: op.window.kernel[-1]
        table = b.scratch("widths", width)
        b.write_array(table, [width], lambda x: scalar.size(op.covered(-1, x[0])))
        return lambda x: table[x]

    def reuse(self, operand: nn.Value) -> float:
        window = self.op.window
        return max(int(product(window.kernel[:-1])) / int(product(window.all_strides[:-1])), 1)

    def emit(self, b: KernelBuilder) -> None:
        op, window = self.op, self.op.window
        kind: Reduction = "max" if op.kind == "max" else "sum"
        neutral = identity(kind, dtypes.F32)
        images, channels, (*planes, height, width) = op.split(op.result.type.shape)
        *sizes, cells = op.split(op.input.type.shape)[2]
        outer, inner = (dims.ONE, channels) if op.is_channels_last else (channels, dims.ONE)
        stride, gap, before = window.all_strides[-1], window.all_dilations[-1], window.before[-1]
        reach = dims.maximum((width - 1) * stride + window.spans[-1], before + cells)
        padded = reach if window.leaves_image else cells
        fitting = dims.floordiv(self.cells, padded * inner)
        most = dims.minimum(dims.maximum(fitting, 1), height)
        private = b.private("lines", most * padded * inner)
        padded, blocks = b.let("padded", padded), b.let("blocks", dims.ceildiv(height, most))
        widths = self._widths(b, width)
        units = (images, outer, *planes, blocks)
        with b.parallel_for(product(units), op.input.type.size // 2) as unit:
            n, c, *place, block = b.indices(unit.number, units)
            first = b.let("first", block * height // blocks)
            count = b.let("count", (block + 1) * height // blocks - first)
            lines = private(unit.worker)
            if window.leaves_image:
                with b.when(equal(unit.number, unit.first)):
                    b.write_array(lines, [most * padded * inner], lambda _: neutral)

            def down(index: Index) -> Scalar:
                y, x, channel = index

                def cell(tap: Index) -> Scalar:
                    at = window.source([*place, first + y, dims.ZERO], [*tap, dims.ZERO])[:-1]
                    ends = (end for i, n in zip(at, sizes, strict=True) for end in (i, n - 1 - i))
                    return b.choose(
                        [at_least(end, 0) for end in ends if window.leaves_image],
                        lambda: b.load(op.input, op.join(n, c + channel, [*at, x])),
                        lambda: neutral,
                    )

                total = b.reduce(kind, window.kernel[:-1], cell)
                return lines.write((y * padded + before + x) * inner + channel, total)

            def across(index: Index) -> Scalar:
                y, x, channel = index
                start, position = lines + (y * padded + x * stride) * inner, [*place, first + y]
                taps = window.kernel[-1:]
                total = b.reduce(kind, taps, lambda t: start[t[0] * gap * inner + channel])
                if op.kind == "mean":
                    rows = product(op.covered(axis, i) for axis, i in enumerate(position))
                    total /= scalar.size(rows, dtypes.F32) * widths(x)
                return b.finish(op.join(n, c + channel, [*position, x]), total)

            b.nest([count, cells, inner], down)
            b.nest([count, width, inner], across)
