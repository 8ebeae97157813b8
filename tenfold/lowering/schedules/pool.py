"""Pooling in two passes, so that a k x k window takes 2k steps and no lane meets a border.

parallel over (image, block of lines)                  channels first, each channel is an image
  combine the input's lines under each window          these stay in L1, between their padding
  combine the cells along each line; store the epilogue
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tenfold.dialects import nn
from tenfold.dialects.nn.movement import delinearize
from tenfold.ir import dtypes, scalar
from tenfold.ir.scalar import Index, Operand, Reduction, Scalar
from tenfold.lowering.builders.kernel import KernelBuilder
from tenfold.lowering.schedules.base import Schedule, computes_in_f32
from tenfold.lowering.tuning import Tuning
from tenfold.lowering.vectorize.nests import nest, parallel_for
from tenfold.lowering.vectorize.reductions import identity
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, product
from tenfold.shapes.facts import at_least, equal


@dataclass(frozen=True)
class SeparablePool(Schedule):
    name = "pool"
    op: nn.Pool

    @staticmethod
    def match(op: nn.Op, tuning: Tuning) -> Schedule | None:
        if not isinstance(op, nn.Pool) or not computes_in_f32(op) or op.window.rank < 2:
            return None
        # With channels in the lanes, only windows that overlap much repay a second pass.
        if op.is_channels_last and op.window.kernel[-1] <= 2 * op.window.all_strides[-1]:
            return None
        _, _, sizes = op.split(op.result.type.shape)
        return None if sizes[-1] == 1 else SeparablePool(op)

    def _widths(self, kernel: KernelBuilder, width: Dim) -> Callable[[Dim], Operand]:
        """How many cells along a line a mean counts at each position."""
        op = self.op
        if op.kind != "mean" or not op.window.leaves_image:
            return lambda _: op.window.kernel[-1]
        table = kernel.scratch("widths", width)
        nest(kernel.b, [width], lambda x: [table.write(x[0], scalar.size(op.covered(-1, x[0])))])
        return lambda x: table[x]

    def reuse(self, operand: nn.Value) -> float:
        window = self.op.window
        return max(int(product(window.kernel[:-1])) / int(product(window.all_strides[:-1])), 1)

    def emit(self, kernel: KernelBuilder) -> None:
        code, b, op, window = kernel.code, kernel.b, self.op, self.op.window
        kind: Reduction = "max" if op.kind == "max" else "sum"
        neutral = identity(kind, dtypes.F32)
        images, channels, (*planes, height, width) = op.split(op.result.type.shape)
        *sizes, cells = op.split(op.input.type.shape)[2]
        outer, inner = (dims.ONE, channels) if op.is_channels_last else (channels, dims.ONE)
        stride, gap, before = window.all_strides[-1], window.all_dilations[-1], window.before[-1]
        reach = dims.maximum((width - 1) * stride + window.spans[-1], before + cells)
        padded = reach if window.leaves_image else cells
        fitting = dims.floordiv(code.target.l1 // 8, padded * inner)
        most = dims.minimum(dims.maximum(fitting, 1), height)
        private = kernel.private("lines", most * padded * inner)
        padded, blocks = code.let("padded", padded), code.let("blocks", dims.ceildiv(height, most))
        widths = self._widths(kernel, width)
        units = (images, outer, *planes, blocks)
        for unit, first_unit, worker in parallel_for(code, product(units), op.input.type.size // 2):
            n, c, *place, block = (code.let("u", part) for part in delinearize(unit, units))
            first = code.let("first", block * height // blocks)
            count = code.let("count", (block + 1) * height // blocks - first)
            lines = private(worker)
            for _ in code.when(equal(unit, first_unit)) if window.leaves_image else ():
                nest(b, [most * padded * inner], lambda i: [lines.write(i[0], neutral)])

            def down(index: Index) -> list[Scalar]:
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
                return [lines.write((y * padded + before + x) * inner + channel, total)]

            def across(index: Index) -> list[Scalar]:
                y, x, channel = index
                start, position = lines + (y * padded + x * stride) * inner, [*place, first + y]
                taps = window.kernel[-1:]
                total = b.reduce(kind, taps, lambda t: start[t[0] * gap * inner + channel])
                if op.kind == "mean":
                    rows = product(op.covered(axis, i) for axis, i in enumerate(position))
                    total /= scalar.size(rows, dtypes.F32) * widths(x)
                return [kernel.finish(op, op.join(n, c + channel, [*position, x]), total)]

            nest(b, [count, cells, inner], down)
            nest(b, [count, width, inner], across)
