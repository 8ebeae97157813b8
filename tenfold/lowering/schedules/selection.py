"""Asks the schedules what an op would cost, and finds the one that its attribute names."""

from __future__ import annotations

import math
from collections.abc import Generator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import cast

from xdsl.dialects.builtin import ModuleOp

from tenfold.dialects import nn
from tenfold.dialects.nn.scheduling import Choice, has_schedule, schedule_of
from tenfold.errors import ModelError
from tenfold.ir.declarative import describe, expect
from tenfold.lowering.machine import Machine, machine_of
from tenfold.lowering.schedules import append  # noqa: F401  # pyright: ignore[reportUnusedImport]
from tenfold.lowering.schedules.base import BaseSchedule, reporting_faults
from tenfold.lowering.schedules.generic import Generic
from tenfold.lowering.tuning import Tuning
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import Facts
from tenfold.targets import KINDS, BaseTarget, part_of
from tenfold.transforms.rewriter import Decline


@dataclass(frozen=True)
class Estimate:
    """What one schedule says of an op: a cost, or why it declines."""

    schedule: BaseSchedule
    cost: float | None
    reason: str = ""


def schedules_for(target: BaseTarget) -> Mapping[str, type[BaseSchedule]]:
    return _schedules_of(machine_of(target))


def _schedules_of(machine: Machine) -> Mapping[str, type[BaseSchedule]]:
    return BaseSchedule.table.latest() | machine.schedules.latest()


def candidates(op: nn.Op, target: BaseTarget) -> list[type[BaseSchedule]]:
    """The tuned schedules that serve an op of this kind."""
    kinds = schedules_for(target).values()
    return [kind for kind in kinds if kind is not Generic and isinstance(op, kind.serves)]


def _estimate(kind: type[BaseSchedule], op: nn.Op, tuning: Tuning, facts: Facts) -> Estimate:
    with reporting_faults(kind, op):
        schedule = kind(op, tuning, facts)
        try:
            schedule.check()
            schedule.check_unasked()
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


def is_as_selected(op: nn.Op, tuning: Tuning, facts: Facts) -> bool:
    """Whether the op has just what `select-schedules` gives it unasked. Anything else is a request."""
    best = cheapest(offers := estimates(op, tuning, facts))
    own = best.schedule.choice() if best else Choice(Generic.name) if offers else None
    return schedule_of(op) in (None, own)


@contextmanager
def _named(
    op: nn.Op, known: Mapping[str, type[BaseSchedule]]
) -> Generator[tuple[type[BaseSchedule], Choice]]:
    """The schedule that the op's attribute names. If that declines inside, it is an error at the op."""
    choice, place = schedule_of(op), describe(op.location)
    if choice is None:
        raise ModelError(f"{op.name}: a schedule has the form #nn.schedule<name, ...>", place)
    kinds = [kind for kind in known.values() if kind is not Generic and isinstance(op, kind.serves)]
    notes = [f"the schedules for {op.name} are {', '.join(k.name for k in (*kinds, Generic))}"]
    if choice.name not in known:
        raise ModelError(f"{op.name}: there is no schedule '{choice.name}'", place, notes)
    with reporting_faults(kind := known[choice.name], op):
        try:
            if not isinstance(op, kind.serves):
                raise Decline("it is for other ops")
            yield kind, choice
        except Decline as decline:
            message = f"{op.name}: the schedule {choice.name} does not suit this op: {decline}"
            raise ModelError(message, place, notes) from None


def given_schedule(op: nn.Op, tuning: Tuning, facts: Facts) -> BaseSchedule:
    """The schedule in the op's attribute. It is an error at the op if that does not suit it."""
    with _named(op, schedules_for(tuning.target)) as (kind, choice):
        schedule = kind(op, tuning, facts)
        schedule.set_parameters(choice)
        schedule.check()
    return schedule


def tuned_schedule(op: nn.Op, tuning: Tuning, facts: Facts) -> BaseSchedule | None:
    """The schedule in the op's attribute, or None if there is none or it is the plain generic one."""
    schedule = given_schedule(op, tuning, facts) if has_schedule(op) else None
    return None if schedule_of(op) == Choice(Generic.name) else schedule


def verify_schedules(module: ModuleOp) -> None:
    """Checks what no rewrite and no target changes: the names, and the syntax of the parameters."""
    for op in filter(has_schedule, module.walk()):
        expect(op, isinstance(op, nn.Op) and not op.regions, "cannot have a schedule")
        choice, machines = schedule_of(op), (part_of(kind, "machine").MACHINE for kind in KINDS)
        tables = map(_schedules_of, machines)
        first = next(tables)
        known = next((t for t in chain([first], tables) if choice and choice.name in t), first)
        with _named(cast(nn.Op, op), known) as (kind, choice):
            kind.read_parameters(choice)
