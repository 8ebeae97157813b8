"""Convolution in groups that are too narrow for a vector, with one group in each lane.

for each band (see band.py), which holds a vector of groups: their first channels, their second, ...
  for each line of its block
    sums[position, output, group] = the sum over taps and a group's channels      these stay in L1
    store their epilogue, with each group's outputs together again
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from tenfold.cpu.builders import KernelBuilder
from tenfold.cpu.schedules.conv.band import Banded
from tenfold.cpu.schedules.costs import staging_cycles
from tenfold.dialects import nn
from tenfold.dialects.loop import Tile
from tenfold.dialects.nn.constants import Recipe
from tenfold.dialects.nn.movement import linearize
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering import filters
from tenfold.lowering.schedules.base import parameter
from tenfold.lowering.weights import computed
from tenfold.shapes import dims
from tenfold.shapes.dims import product


class Grouped(Banded):
    name = "grouped"

    @parameter
    def block(self) -> Tile:
        """The most lines, and positions of a line, that a band serves."""
        return self.default_block(self.op.groups // self.target.lanes, self.target.l2 // 4)

    @property
    def members(self) -> int:
        """The input channels of one group."""
        return int(self.op.filter.type.shape[1])

    @property
    def outputs(self) -> int:
        return int(self.op.filter.type.shape[0]) // self.op.groups

    @property
    def channels(self) -> int:
        return self.members * self.target.lanes

    def candidates(self) -> Iterable[Mapping[str, object]]:
        return self.scaled("block")

    def check(self) -> None:
        self.expect(self.op.groups % self.target.lanes == 0, "the groups must fill whole vectors")
        self.expect(self.members * self.outputs > 1, "it is depthwise")
        super().check()

    def cost(self) -> float:
        """Each multiply-add waits for a load, and both copies are transposes."""
        op, target = self.op, self.target
        self.expect(self.outputs < target.lanes, "one group's outputs would fill the lanes")
        moved = self.nominal(op.input.type.size + op.result.type.size)
        return self.nominal(op.flops()) / (2 * target.lanes) + 4 * staging_cycles(target, moved)

    def emit(self, b: KernelBuilder) -> None:
        op, window, lanes = self.op, self.op.window, self.target.lanes
        members, outputs, parts = self.members, self.outputs, op.groups // lanes
        terms = dims.shape_of([*window.kernel, members])

        def pack(filter_: Recipe) -> Recipe:
            shape = (parts, lanes, product(terms), outputs)
            split = computed(nn.Reshape, filters.as_matrices(filter_, op.groups), shape=shape)
            return computed(nn.Transpose, split, perm=(0, 3, 2, 1))

        weights = b.packed(op.filter, pack)
        block = self.positions(self.block.rows, self.block.columns)
        lines = b.private("sums", block[-1] * outputs * lanes)
        with self.bands(b, block, parts, op.flops() // lanes) as band:
            sums = lines(band.worker)

            def stage(index: Index) -> list[Scalar]:
                *cell, group = index
                first = band.part * self.channels + group * members
                return [
                    band.write(
                        [*cell, k * lanes + group],
                        b.load(op.input, band.source([*cell, dims.dim(k)], first)),
                    )
                    for k in range(members)
                ]

            b.nest([*band.present, lanes], stage)
            with b.loop("line", product(band.counts[:-1])) as line:
                place = b.indices(line, band.counts[:-1], "p")

                def add(index: Index) -> Scalar:
                    x, output, group = index

                    def term(at: Index) -> Scalar:
                        cell = self.tap(band, [*place, x], at[:-1], at[-1] * lanes + group)
                        row = (band.part * outputs + output) * product(terms) + linearize(at, terms)
                        return cell[0] * weights[row * lanes + group]

                    return b.reduce("sum", terms, term)

                def store(index: Index) -> Scalar:
                    x, group, output = index
                    channel = (band.part * lanes + group) * outputs
                    target = band.destination([*place, x, output], channel)
                    total = sums[(x * outputs + output) * lanes + group]
                    return b.finish(target, self.operands.biased(b, total, target[-1]))

                b.write_array(sums, [band.counts[-1], outputs, lanes], add)
                b.nest([band.counts[-1], lanes, outputs], store)
