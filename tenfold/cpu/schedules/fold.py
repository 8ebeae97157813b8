"""A fold with channels first, which adds whole rows of cells where the generic nest would test each.

parallel over (image, channel)
  for each tap: add its cells to the plane, which has room for the padding       stays in L1 or L2
  store the epilogue of the plane
"""

from __future__ import annotations

import math

from tenfold.cpu.builders import KernelBuilder
from tenfold.cpu.schedules.base import Schedule
from tenfold.dialects import nn
from tenfold.dialects.nn.movement import linearize
from tenfold.ir.scalar import Index, Scalar
from tenfold.shapes.dims import product


class Fold(Schedule):
    name = "fold"
    op: nn.Fold

    def check(self) -> None:
        self.expect_f32()
        self.expect(not self.op.is_channels_last, "with channels last, those fill the lanes")

    def cost(self) -> float:
        return self.nominal(self.op.input.type.size) / self.target.lanes

    def emit(self, b: KernelBuilder) -> None:
        op, window = self.op, self.op.window
        counts, taps = window.output(op.sizes, self.facts), math.prod(window.kernel)
        geometry = list(zip(window.all_strides, window.all_dilations, strict=True))
        borders = zip(op.sizes, window.before, window.after, strict=True)
        *outer, last = (n + p + q for n, p, q in borders)
        # A load would wait for a masked store that reaches into its row.
        padded = *outer, last + self.target.lanes
        private, planes = b.private("plane", product(padded)), op.result.type.shape[:2]
        with b.parallel_for(product(planes), op.input.type.size // 4) as unit:
            (image, channel), plane = b.indices(unit.number, planes), private(unit.worker)
            b.fill(plane, product(padded))
            with b.loop("tap", taps) as tap:
                offsets = b.indices(tap, window.kernel, "t")

                def add(position: Index) -> Scalar:
                    axes = zip(position, offsets, geometry, strict=True)
                    cell = linearize([i * step + t * gap for i, t, (step, gap) in axes], padded)
                    at = [image, channel * taps + tap, linearize(position, counts)]
                    return plane.write(cell, plane[cell] + b.load(op.input, at))

                b.nest(counts, add)

            def store(place: Index) -> Scalar:
                cell = [i + before for i, before in zip(place, window.before, strict=True)]
                return b.finish([image, channel, *place], plane[linearize(cell, padded)])

            b.nest(op.sizes, store)
