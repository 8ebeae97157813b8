"""A kernel as the search and its log see it: its description, and the schedules that it might take."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from xdsl.ir import Block, SSAValue

from tenfold.dialects import nn
from tenfold.dialects.nn.scheduling import SCHEDULE, Choice, ScheduleAttr, schedule_of
from tenfold.dialects.nn.shapes import facts_of
from tenfold.ir.syntax import map_dims
from tenfold.lowering.anchors import kernel_schedules
from tenfold.lowering.outlining import ends_of, parts_of
from tenfold.lowering.schedules.base import BaseSchedule, reporting_faults
from tenfold.lowering.schedules.generic import Generic
from tenfold.lowering.schedules.selection import candidates, is_as_selected, schedules_for
from tenfold.lowering.tuning import Tuning
from tenfold.lowering.weights import is_weight
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import Facts
from tenfold.transforms.rewriter import Decline

_HOPELESS = 16
"""A schedule that costs so many times the least is tried after all others."""


@dataclass(frozen=True, eq=False)
class Tunable:
    op: nn.Op
    """An nn.fused, or an op that is a kernel on its own."""
    tuning: Tuning
    facts: Facts

    @cached_property
    def subject(self) -> nn.Op:
        """The op whose schedule writes the loops."""
        if not isinstance(self.op, nn.Fused):
            return self.op
        anchor, _ = kernel_schedules(self.op.body.block, self.tuning, self.facts)
        scheduled = (op for op in reversed(parts_of(self.op)) if schedule_of(op))
        return anchor.op if anchor else next(scheduled, parts_of(self.op)[-1])

    @property
    def is_open(self) -> bool:
        """Whether nobody has asked for a schedule of their own."""
        return is_as_selected(self.subject, self.tuning, self.facts)

    @cached_property
    def symbols(self) -> list[str]:
        sizes = [size for x in self.op.tensors for size in x.type.shape]
        sizes += (size for part in parts_of(self.op) for size in part.dims())
        return list(dict.fromkeys(name for size in sizes for name in sorted(size.names)))

    @cached_property
    def text(self) -> str:
        """Its operands and ops, without the names that are its model's own."""
        names = {name: dims.symbol(f"s{n}") for n, name in enumerate(self.symbols)}

        def renamed(size: Dim) -> Dim:
            return size.substitute(names)

        def type_of(x: nn.Value) -> str:
            return f"{'weight ' * is_weight(x)}{x.type.element_text}{[*map(renamed, x.type.shape)]}"

        inputs, parts = list(dict.fromkeys(ends_of(self.op)[0])), parts_of(self.op)
        values: list[SSAValue] = [*inputs, *(y for part in parts for y in part.results)]
        lines = [", ".join(map(type_of, inputs))]
        for part in parts:
            operands = (f"%{values.index(x)}" for x in part.operands)
            params = (
                f"{name} = {part.fields[name].codec.show(map_dims(param.data, renamed))}"
                for name, param in sorted(part.params())
            )
            lines.append(f"{part.name}({', '.join([*operands, *params])})")
        return "; ".join(lines)

    def schedule(self, choice: Choice, tuning: Tuning | None = None) -> BaseSchedule:
        """Raises `Decline` unless it may be given to the kernel unasked."""
        op, kind = self.subject, schedules_for(self.tuning.target).get(choice.name)
        if kind is None or not isinstance(op, kind.serves):
            raise Decline(f"there is no schedule {choice.name} for {op.name}")
        schedule, parts = kind(op, tuning or self.tuning, self.facts), parts_of(self.op)
        schedule.set_parameters(choice)
        schedule.check()
        schedule.check_unasked()
        others = (
            p for p in parts if p is not op and schedule_of(p) not in (None, Choice(Generic.name))
        )
        schedule.expect(
            all(map(schedule.absorbs, others)), "it cannot take the kernel's other product"
        )
        schedule.expect(schedule.has_epilogue or op is parts[-1], "it takes no epilogue")
        return schedule

    def give(self, choice: Choice) -> None:
        self.subject.attributes[SCHEDULE] = ScheduleAttr(self.schedule(choice).choice())

    def candidates(self, best: Choice | None, actual: Tuning) -> list[Choice]:
        """Every schedule that suits, then the variations of each; those of `best` start from it.

        Costs, and one more set of defaults, are taken at the `actual` sizes.
        """
        costs, found = dict[str, float](), dict[Choice, Choice]()
        for kind in *candidates(self.subject, self.tuning.target), Generic:
            start = best if best and best.name == kind.name else Choice(kind.name)
            with reporting_faults(kind, self.subject):
                for choice in self._variations(start, actual, costs):
                    if (whole := self._completed(choice)) is not None:
                        found.setdefault(whole, choice)
        found.pop(schedule_of(self.subject) or Choice(Generic.name), None)
        limit = _HOPELESS * min(costs.values(), default=0)

        def rank(choice: Choice) -> tuple[object, ...]:
            cost, is_behind = costs[choice.name], best is not None and choice.name != best.name
            return (
                cost > limit and is_behind,
                math.inf > cost > limit,
                bool(choice.parameters),
                is_behind,
                cost,
            )

        return sorted(found.values(), key=rank)

    def _completed(self, choice: Choice) -> Choice | None:
        try:
            return self.schedule(choice).choice()
        except Decline:
            return None

    def _variations(
        self, start: Choice, actual: Tuning, costs: dict[str, float]
    ) -> Iterator[Choice]:
        try:
            usual, near = self.schedule(Choice(start.name)).choice(), self.schedule(start, actual)
        except Decline:
            return
        try:
            costs[start.name] = near.cost()
        except Decline:
            costs[start.name] = math.inf
        yield Choice(start.name)
        fitted = dict(start.parameters) | dict(
            p for p in near.choice().parameters if p not in usual.parameters
        )
        for changes in dict[str, object](), *near.candidates():
            shown = {
                name: near.parameters[name].codec.show(value) for name, value in changes.items()
            }
            yield Choice(start.name, tuple(sorted((fitted | shown).items())))


def tunables(block: Block, tuning: Tuning, facts: Facts) -> Iterator[Tunable]:
    """The kernels of a function that `fuse-kernels` has been through, also those in its regions."""
    for op in block.ops:
        if type(op) is nn.Fused or (isinstance(op, nn.Op) and _is_kernel(op)):
            yield Tunable(op, tuning, facts)
        elif not isinstance(op, nn.Extern):
            for region in op.regions:
                yield from tunables(region.block, tuning, facts_of(region.block, facts))


def _is_kernel(op: nn.Op) -> bool:
    has_code = op.has("element") or op.has("loops") or schedule_of(op) is not None
    return has_code and not isinstance(op, nn.Reshape | nn.Constant | nn.Weight)
