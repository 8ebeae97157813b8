"""The statistics of a group norm, with the channels in the lanes.

parallel over (image, a few vectors of channels)      the strip stays in L2 for its second reading
  each channel's mean, and then its sum of squared deviations
for each group: combine its channels' by Chan's formula
"""

from __future__ import annotations

from tenfold.cpu.builders import KernelBuilder
from tenfold.cpu.schedules.base import Schedule
from tenfold.dialects import nn
from tenfold.dialects.nn.moments import GroupMoments
from tenfold.dialects.nn.reductions import centre_of, spread_of
from tenfold.ir import scalar
from tenfold.ir.scalar import Index, Scalar
from tenfold.shapes import dims


class Moments(Schedule):
    name = "moments"
    has_epilogue = False
    op: GroupMoments

    def check(self) -> None:
        self.expect_f32()

    def cost(self) -> float:
        return 3 * self.nominal(self.op.input.type.size) / self.target.lanes

    def reuse(self, operand: nn.Value) -> float:
        return 2

    def emit(self, b: KernelBuilder) -> None:
        op = self.op
        images, *sizes, channels = op.input.type.shape
        width, cells = channels // op.groups, scalar.size(dims.product(sizes), op.result.type.dtype)
        means = b.scratch("moments", 2 * images * channels)
        squares = means + images * channels

        def per_channel(index: Index) -> list[Scalar]:
            n, c = index

            def cell(position: Index) -> Scalar:
                return b.load(op.input, [n, *position, c])

            mean = centre_of(b, tuple(sizes), cell)
            spread = spread_of(b, tuple(sizes), cell, mean)
            return [means.write(n * channels + c, mean), squares.write(n * channels + c, spread)]

        def per_group(index: Index) -> list[Scalar]:
            n, group, member = index
            first, count = n * channels + group * width, scalar.size(width, cells.dtype)
            mean = centre_of(b, (width,), lambda m: means[first + m[0]])

            def spread(m: Index) -> Scalar:
                offset = means[first + m[0]] - mean
                return squares[first + m[0]] + cells * offset * offset

            variance = b.reduce("sum", [width], spread) / (count * cells)
            c = group * width + member
            both = mean, op.factor(b, c, variance)
            return [b.finish([dims.dim(part), n, c], both[part]) for part in range(2)]

        b.nest([images, channels], per_channel, parallel=True)
        b.nest([images, op.groups, width], per_group)
