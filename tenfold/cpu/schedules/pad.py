"""A pad of the last axis, whose rows would otherwise be read a lane at a time.

for each row: copy its middle, in vectors
for each row: gather or fill the borders
"""

from __future__ import annotations

from tenfold.cpu.builders import KernelBuilder
from tenfold.cpu.schedules.base import Schedule
from tenfold.dialects import nn
from tenfold.ir.scalar import Index, Scalar
from tenfold.shapes.facts import at_least


class Pad(Schedule):
    name = "pad"
    op: nn.Pad

    def check(self) -> None:
        op = self.op
        self.expect(op.before and (op.before[-1], op.after[-1]) != (0, 0), "rows stay as they are")
        grows = (self.facts.proves(at_least(n, 0)) for n in (op.before[-1], op.after[-1]))
        self.expect(all(grows), "rows may be cropped")

    def cost(self) -> float:
        lanes, shape = self.target.lanes, self.op.input.type.shape
        self.expect(self.nominal.generous(shape[-1]) >= lanes, "a row would not fill the lanes")
        is_read = any(isinstance(use.operation, nn.Op) for use in self.op.result.uses)
        self.expect(self.op.mode != "constant" or not is_read, "its readers can compute it")
        return self.nominal(self.op.result.type.size) / lanes

    def emit(self, b: KernelBuilder) -> None:
        op = self.op
        rows, width, left = op.result.type.shape[:-1], op.input.type.shape[-1], op.before[-1]

        def middle(index: Index) -> Scalar:
            at = [*index[:-1], index[-1] + left]
            return b.finish(at, op.read(b, [*op.source(at)[:-1], index[-1]]))

        def border(index: Index) -> Scalar:
            return b.finish(index, op.element(b, index))

        b.nest([*rows, width], middle, parallel=True)
        b.nest([*rows, left], border, parallel=True)
        b.nest(
            [*rows, op.after[-1]], lambda i: border([*i[:-1], i[-1] + left + width]), parallel=True
        )
