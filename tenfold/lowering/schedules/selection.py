"""Asks the schedules what an op would cost, and finds the one that its attribute names."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from tenfold.dialects import nn
from tenfold.dialects.nn.scheduling import SCHEDULE, ScheduleAttr, has_schedule
from tenfold.errors import ModelError
from tenfold.ir.declarative import describe
from tenfold.lowering.machine import machine_of
from tenfold.lowering.schedules import append  # noqa: F401  # pyright: ignore[reportUnusedImport]
from tenfold.lowering.schedules.base import BaseSchedule, reporting_faults
from tenfold.lowering.schedules.generic import Generic
from tenfold.lowering.tuning import Tuning
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import Facts
from tenfold.targets import BaseTarget
from tenfold.transforms.rewriter import Decline


@dataclass(frozen=True)
class Estimate:
    """What one schedule says of an op: a cost, or why it declines."""

    schedule: BaseSchedule
    cost: float | None
    reason: str = ""


def schedules_for(target: BaseTarget) -> Mapping[str, type[BaseSchedule]]:
    return {**BaseSchedule.table, **machine_of(target).schedules}


def candidates(op: nn.Op, target: BaseTarget) -> list[type[BaseSchedule]]:
    """The tuned schedules that serve an op of this kind."""
    kinds = schedules_for(target).values() if len(op.results) == 1 else ()
    return [kind for kind in kinds if kind is not Generic and isinstance(op, kind.serves)]


def _estimate(kind: type[BaseSchedule], op: nn.Op, tuning: Tuning, facts: Facts) -> Estimate:
    with reporting_faults(kind, op):
        schedule = kind(op, tuning, facts)
        try:
            schedule.check()
            cost = schedule.cost()
        except Decline as decline:
            return Estimate(schedule, None, str(decline))
        if isinstance(cost, Dim) or math.isnan(cost):
            raise TypeError(f"its cost is {cost}, not a number; `nominal` evaluates dims")
        return Estimate(schedule, float(cost))


def estimates(op: nn.Op, tuning: Tuning, facts: Facts) -> list[Estimate]:
    """What each schedule says of an op. The list is empty if only the generic one serves it."""
    kinds = candidates(op, tuning.target)
    return [_estimate(kind, op, tuning, facts) for kind in (*kinds, Generic)] if kinds else []


def cheapest(offers: list[Estimate]) -> Estimate | None:
    return min(
        (estimate for estimate in offers if estimate.cost is not None),
        key=lambda estimate: estimate.cost or 0,
        default=None,
    )


def given_schedule(op: nn.Op, tuning: Tuning, facts: Facts) -> BaseSchedule:
    """The schedule in the op's attribute. It is an error at the op if that does not suit it."""
    attribute, place = op.attributes[SCHEDULE], describe(op.location)
    if not isinstance(attribute, ScheduleAttr):
        raise ModelError(f"{op.name}: a schedule has the form #nn.schedule<name, ...>", place)
    name, kinds = attribute.data.name, [*candidates(op, tuning.target), Generic]
    notes = [f"the schedules for {op.name} are {', '.join(kind.name for kind in kinds)}"]
    if name not in (known := schedules_for(tuning.target)):
        raise ModelError(f"{op.name}: there is no schedule '{name}'", place, notes)
    with reporting_faults(kind := known[name], op):
        try:
            if kind not in kinds:
                raise Decline("it is for other ops")
            schedule = kind(op, tuning, facts)
            schedule.set_parameters(attribute.data)
            schedule.check()
        except Decline as decline:
            message = f"{op.name}: the schedule {name} does not suit this op: {decline}"
            raise ModelError(message, place, notes) from None
    return schedule


def tuned_schedule(op: nn.Op, tuning: Tuning, facts: Facts) -> BaseSchedule | None:
    """The schedule in the op's attribute, or None if there is none or it is the generic one."""
    schedule = given_schedule(op, tuning, facts) if has_schedule(op) else None
    return None if isinstance(schedule, Generic) else schedule
