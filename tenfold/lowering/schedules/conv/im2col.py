"""Convolution as a blocked product, whose rows are the patches under the window."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from tenfold.dialects import nn
from tenfold.dialects.nn.constants import Recipe
from tenfold.dialects.nn.integer import IntegerConv
from tenfold.dialects.nn.movement import delinearize, linearize
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.compose import Composer
from tenfold.lowering.builders.function import Address
from tenfold.lowering.builders.kernel import KernelBuilder
from tenfold.lowering.schedules.base import Schedule, computes_in_f32
from tenfold.lowering.schedules.conv import filters
from tenfold.lowering.schedules.gemm.blocked import BlockedGemm
from tenfold.lowering.schedules.gemm.operands import Floats, Operands
from tenfold.lowering.tuning import Tuning
from tenfold.lowering.vectorize.nests import nest
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, Shape, product
from tenfold.shapes.facts import at_least


@dataclass(frozen=True)
class ConvProduct(BlockedGemm):
    """The batch is the groups, the rows are all images' positions, and the depth is taps by channels."""

    name = "conv"
    op: nn.Conv | IntegerConv

    @staticmethod
    def match(op: nn.Op, tuning: Tuning) -> Schedule | None:
        if not isinstance(op, nn.Conv) or not computes_in_f32(op):
            return None
        return ConvProduct.of(op, Floats(op.bias), tuning)

    @staticmethod
    def of(op: nn.Conv | IntegerConv, numbers: Operands, tuning: Tuning) -> Schedule | None:
        images, outputs, sizes = op.split(op.result.type.shape)
        depth = dims.shape_of((*op.window.kernel, op.filter.type.shape[1]))
        columns = outputs // op.groups
        if op.groups > 1 and columns == 1:
            return None
        batch = dims.shape_of([op.groups] if op.groups > 1 else [])
        return ConvProduct(tuning, numbers, batch, images * product(sizes), depth, columns, op)

    def reuse(self, operand: nn.Value) -> float:
        if operand is self.op.input:
            window = self.op.window
            return self.staging_repeats() * math.prod(window.kernel) / math.prod(window.all_strides)
        return 1 if operand is self.op.filter else self.tuning.nominal(self.rows)

    def _position(self, row: Dim) -> list[Dim]:
        images, _, sizes = self.op.split(self.op.result.type.shape)
        return delinearize(row, (images, *sizes))

    def _cell(self, batch: Index, n: Dim, cell: Index, channel: Dim) -> Index:
        return self.op.join(n, sum(batch, dims.ZERO) * self.depth[-1] + channel, cell)

    def left(self, b: Composer, batch: Index, row: Dim, k: Index) -> Scalar:
        n, *position = self._position(row)
        index = self._cell(batch, n, self.op.window.source(position, k[:-1]), k[-1])
        border = self.numbers.border(b) if self.op.window.leaves_image else None
        return self.numbers.left(b, b.load(self.op.input, index, border))

    def stage(
        self, b: Composer, into: Address, stride: Dim, batch: Index, row: Dim, rows: Dim
    ) -> None:
        """A window that lies inside the image is copied without tests, a row of taps at a time."""
        code, window, x = b.code, self.op.window, self.op.input
        if math.prod(window.kernel) == 1 and not window.leaves_image:
            return self._stage_pixels(b, into, stride, batch, row, rows)
        _, _, sizes = self.op.split(x.type.shape)
        with code.loop("r", rows) as r:
            n, *position = (code.let("p", part) for part in self._position(row + r))
            patch = code.view(into + r * stride)

            def inside(first: Index, last: Index) -> list[dims.Dim]:
                ends = zip(
                    window.source(position, first),
                    window.source(position, last),
                    sizes,
                    strict=True,
                )
                return [slack for low, high, size in ends for slack in (low, size - 1 - high)]

            def store(k: Index) -> list[Scalar]:
                index = self._cell(batch, n, window.source(position, k[:-1]), k[-1])
                return [
                    patch.write(linearize(k, self.depth), self.numbers.left(b, b.load(x, index)))
                ]

            corners = [dims.ZERO] * window.rank, [size - 1 for size in self.depth[:-1]]
            tests = (
                [at_least(slack, 0) for slack in inside(*corners)] if window.leaves_image else []
            )
            for whole in code.branches(*tests):
                if whole:
                    nest(b, self.depth, store)
                    continue
                with code.loop("tap", math.prod(window.kernel)) as flat:
                    tap = [code.let("t", part) for part in delinearize(flat, self.depth[:-1])]
                    for present in code.branches(
                        *(at_least(slack, 0) for slack in inside(tap, tap))
                    ):
                        if present:
                            nest(b, self.depth[-1:], lambda c: store([*tap, *c]))
                        else:
                            cells, zero = patch + flat * self.depth[-1], self.numbers.padding(b)
                            nest(b, self.depth[-1:], lambda c: [cells.write(c[0], zero)])

    def _stage_pixels(
        self, b: Composer, into: Address, stride: Dim, batch: Index, row: Dim, rows: Dim
    ) -> None:
        """A window of one cell is copied along lines of the image, which takes no division a pixel."""
        code, window = b.code, self.op.window
        images, _, (*sizes, width) = self.op.split(self.op.result.type.shape)
        with code.loop("line", dims.ceildiv(row + rows, width), row // width) as line:
            n, *place = (code.let("p", part) for part in delinearize(line, (images, *sizes)))
            first = code.let("first", dims.maximum(row - line * width, 0))
            count = code.let("count", dims.minimum(row + rows - line * width, width) - first)

            def store(index: Index) -> list[Scalar]:
                pixel, channel = first + index[0], index[1]
                cell = window.source([*place, pixel], [dims.ZERO] * window.rank)
                value = b.load(self.op.input, self._cell(batch, n, cell, channel))
                offset = (line * width + pixel - row) * stride + channel
                return [into.write(offset, self.numbers.left(b, value))]

            nest(b, [count, self.depth[-1]], store)

    def right(self, b: Composer, batch: Index, k: Index, column: Dim) -> Scalar:
        channel = sum(batch, dims.ZERO) * self.columns + column
        return self.numbers.right(b, b.load(self.op.filter, [channel, k[-1], *k[:-1]]), channel)

    def right_batch(self, batch: Index) -> tuple[Index, Shape]:
        return batch, self.batch

    def constant_right(self) -> tuple[nn.Value, Callable[[Recipe], Recipe]]:
        return self.op.filter, lambda filter_: filters.as_matrices(filter_, self.op.groups)

    def finish(
        self, kernel: KernelBuilder, batch: Index, row: Dim, column: Dim, total: Scalar
    ) -> Scalar:
        n, *position = self._position(row)
        channel = sum(batch, dims.ZERO) * self.columns + column
        total = self.numbers.biased(kernel.b, total, channel)
        return kernel.finish(self.op, self.op.join(n, channel, position), total)
