"""What any op gets without a tuned schedule: one nest over its result, or its own loops."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import combinations

from tenfold.dialects import nn
from tenfold.dialects.loop.nest_schedule import NONE, Name, NestSchedule, Split, Unroll
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.access import access_of
from tenfold.lowering.builders.compose import element_of
from tenfold.lowering.builders.kernel import BaseKernelBuilder
from tenfold.lowering.builders.nests import axis_names
from tenfold.lowering.schedules.base import BaseSchedule, parameter, reporting_faults
from tenfold.lowering.sequential.recorder import Recorder
from tenfold.lowering.sequential.writer import StatementWriter


class Generic(BaseSchedule):
    name = "generic"
    op: nn.Op

    @parameter
    def split(self) -> tuple[Split, ...] | None:
        """This and the others are those of a nest's schedule. The result's axes are i0, i1..."""

    @parameter
    def order(self) -> tuple[Name, ...] | None: ...

    @parameter
    def unroll(self) -> tuple[Unroll, ...] | None: ...

    @parameter
    def lanes(self) -> Name | None: ...

    @parameter
    def threads(self) -> tuple[Name, ...] | None: ...

    @parameter
    def blocks(self) -> tuple[Name, ...] | None: ...

    @property
    def asked(self) -> NestSchedule:
        lists = self.split or (), self.order or (), self.unroll
        return NestSchedule(*lists, self.lanes, self.threads, self.blocks)

    @property
    def fuses(self) -> bool:
        return self.op.has("element")

    def check(self) -> None:
        self.expect(self.op.has("element") or self.op.has("loops"), "the op defines no 'element'")
        if self.op.has("element"):
            fault = self.asked.fault(axis_names(self.op.result.type.rank), is_parallel=True)
            self.expect(not fault, fault or "")
        else:
            is_plain = self.asked == NestSchedule(unroll=self.unroll, lanes=self.lanes)
            self.expect(
                is_plain, "an op's own loops take only lanes and unroll, for those of `each`"
            )

    def candidates(self) -> Iterator[Mapping[str, object]]:
        shape = self.op.outputs[0].type.shape
        sizes = {
            Name(name): self.nominal(size)
            for name, size in zip(axis_names(len(shape)), shape, strict=True)
        }
        axes = [name for name, size in sizes.items() if size > 1][-3:][::-1]
        yield from ({"lanes": name} for name in (*axes, Name(NONE)))
        for name in axes:
            yield from ({"unroll": (Unroll(name, n),)} for n in (4, 2, 8) if n <= sizes[name])
        for inner, outer in combinations(axes, 2):
            yield {"unroll": (Unroll(outer, 4), Unroll(inner, 2))}
            yield {"order": (inner, outer)}
            for n in (n for n in (64, 16) if n < min(sizes[inner], sizes[outer])):
                yield {"split": (Split("t0", outer, n), Split("t1", inner, n))}
        yield {"unroll": ()}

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
        op = self.op
        if not op.has("element"):
            with reporting_faults(type(op), op):
                op.loops(recorder := Recorder(b))
                StatementWriter(b, self.asked).write(recorder.statements)
        elif self.asked == NestSchedule():
            b.generic_nest()
        else:

            def store(index: Index) -> Scalar:
                return b.finish(index, element_of(op, b, index))

            b.nest(op.result.type.shape, store, True, self.asked)
