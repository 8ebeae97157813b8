"""What any op gets without a tuned schedule: one nest over its result, or its own loops."""

from __future__ import annotations

from tenfold.dialects import nn
from tenfold.lowering.access import access_of
from tenfold.lowering.builders.kernel import BaseKernelBuilder
from tenfold.lowering.builders.sequential import SequentialBuilder
from tenfold.lowering.schedules.base import BaseSchedule, reporting_faults


class Generic(BaseSchedule):
    name = "generic"
    op: nn.Op

    def check(self) -> None:
        self.expect(self.op.has("element") or self.op.has("loops"), "the op defines no 'element'")

    def cost(self) -> float:
        """An upper bound: it counts scalar instructions, since vectors are chosen after fusion."""
        self.expect(self.op.has("element"), "nothing is known of what the op's own loops cost")
        access = access_of(self.op, self.facts, self.nominal)
        terms = max([1, *(read.times for read in access.reads)])
        each = sum(read.times for read in access.reads) + access.work * terms
        loaded = sum(self.nominal(x.type.size) * x.type.dtype.itemsize for x in self.op.tensors)
        return each * self.nominal(self.op.result.type.size) + self.target.memory_cycles(loaded)

    def reuse(self, operand: nn.Value) -> float:
        op, nominal = self.op, self.nominal
        reads = access_of(op, self.facts, nominal).reads
        times = sum(read.times for read in reads if op.tensors[read.operand] is operand)
        return times * nominal(op.result.type.size) / nominal(operand.type.size)

    def emit(self, b: BaseKernelBuilder) -> None:
        if self.op.has("loops") and not self.op.has("element"):
            with reporting_faults(type(self.op), self.op):
                self.op.loops(SequentialBuilder(b))
        else:
            b.generic_nest()
