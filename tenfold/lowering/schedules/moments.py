"""The statistics of a group norm, from two nests that both read whole rows of channels.

for each image, slice of its cells and channel: their mean, and their sum of squared deviations
for each group: combine those by Chan's formula
"""

from __future__ import annotations

from typing import ClassVar

from tenfold.dialects import nn
from tenfold.dialects.nn.moments import GroupMoments
from tenfold.dialects.nn.movement import delinearize
from tenfold.dialects.nn.reductions import centre_of, spread_of
from tenfold.ir import scalar
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.kernel import BaseKernelBuilder
from tenfold.lowering.schedules.base import BaseSchedule
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim


class BaseMoments(BaseSchedule):
    has_epilogue = False
    op: GroupMoments

    slice_cells: ClassVar[int | None] = None
    """None takes an image's cells as one slice, and its groups in turn."""
    combining: ClassVar[str | None] = None
    """The schedule of the second nest."""

    def check(self) -> None:
        self.expect_f32()

    def reuse(self, operand: nn.Value) -> float:
        return 2

    def emit(self, b: BaseKernelBuilder) -> None:
        op, most, dtype = self.op, self.slice_cells, self.op.result.type.dtype
        images, *sizes, channels = op.input.type.shape
        width, cells = channels // op.groups, dims.product(sizes)
        slices = dims.maximum(dims.ceildiv(cells, most), 1) if most else dims.ONE
        means = b.scratch("moments", 2 * images * slices * channels)
        squares = means + images * slices * channels

        def count(part: Dim) -> Dim:
            return dims.minimum(cells - part * most, most) if most else cells

        def per_channel(index: Index) -> list[Scalar]:
            n, part, c = index
            shape, at = (count(part),) if most else tuple(sizes), (n * slices + part) * channels + c

            def cell(i: Index) -> Scalar:
                position = delinearize(part * most + i[0], tuple(sizes)) if most else i
                return b.load(op.input, [n, *position, c])

            mean = centre_of(b, shape, cell)
            return [means.write(at, mean), squares.write(at, spread_of(b, shape, cell, mean))]

        def per_group(index: Index) -> list[Scalar]:
            n, group, member = index
            shape, total = (slices, width), scalar.size(width, dtype) * scalar.size(cells, dtype)

            def at(i: Index) -> Dim:
                return (n * slices + i[0]) * channels + group * width + i[1]

            def excess(i: Index) -> Scalar:
                return (means[at(i)] - centre) * (scalar.size(count(i[0]), dtype) * (1 / total))

            def spread(i: Index) -> Scalar:
                offset = means[at(i)] - mean
                return squares[at(i)] + scalar.size(count(i[0]), dtype) * offset * offset

            centre = centre_of(b, shape, lambda i: means[at(i)])
            mean = (
                centre + b.reduce("sum", shape, excess) if most else centre
            )  # The last slice is shorter.
            c = group * width + member
            both = mean, op.factor(b, c, b.reduce("sum", shape, spread) / total)
            return [b.finish([dims.dim(part), n, c], both[part]) for part in range(2)]

        b.nest([images, slices, channels], per_channel, parallel=True)
        b.nest([images, op.groups, width], per_group, most is not None, self.combining)
