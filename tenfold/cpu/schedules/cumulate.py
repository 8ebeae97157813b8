"""Running sums or products down columns, with neighbouring columns in the lanes.

parallel over strips of columns        their totals stay in L1
  for each row: add it to the totals, and store their epilogue
"""

from __future__ import annotations

from tenfold.cpu.builders import KernelBuilder
from tenfold.cpu.schedules.base import Schedule
from tenfold.dialects import nn
from tenfold.ir import dtypes, scalar
from tenfold.ir.scalar import Index, Scalar
from tenfold.shapes import dims

_STRIP = 256


class Cumulate(Schedule):
    name = "cumulate"
    op: nn.Cumulate

    def check(self) -> None:
        shape = self.op.input.type.shape
        self.expect(0 not in shape, "the tensor is empty")
        self.expect(self.op.axis < len(shape) - 1, "the last axis has no columns beside it")

    def cost(self) -> float:
        columns, lanes = self.op.input.type.shape[-1], self.target.lanes
        self.expect(self.nominal.generous(columns) >= 4, "too few columns would fill the lanes")
        return 3 * self.nominal(self.op.input.type.size) / lanes

    def emit(self, b: KernelBuilder) -> None:
        op, shape = self.op, self.op.input.type.shape
        dtype, length = dtypes.computed_in(op.input.type.dtype), shape[op.axis]
        private = b.private("totals", _STRIP, dtype)
        others = (*shape[: op.axis], *shape[op.axis + 1 : -1])
        units = (*others, b.let("strips", dims.ceildiv(shape[-1], _STRIP)))
        with b.parallel_for(dims.product(units), 3 * op.input.type.size) as unit:
            *place, part = b.indices(unit.number, units)
            count = b.part_size(dims.minimum(_STRIP, shape[-1] - part * _STRIP), shape[-1], _STRIP)
            totals = private(unit.worker)
            b.write_array(totals, [count], lambda _: scalar.constant(int(op.kind == "prod"), dtype))
            with b.loop("row", length) as i:
                row = length - 1 - i if op.reverse else i

                def index(j: Index) -> Index:
                    return [*place[: op.axis], row, *place[op.axis :], part * _STRIP + j[0]]

                def add(j: Index) -> Scalar:
                    total, x = totals[j[0]], b.load(op.input, index(j))
                    return totals.write(j[0], total + x if op.kind == "sum" else total * x)

                def store(j: Index) -> Scalar:
                    return b.finish(index(j), totals[j[0]])

                for step in (store, add) if op.exclusive else (add, store):
                    b.nest([count], step)
