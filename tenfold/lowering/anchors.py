"""Finds a kernel's anchor: the op whose schedule writes the loops for all the others."""

from __future__ import annotations

from collections.abc import Iterable
from typing import cast

from xdsl.ir import Block

from tenfold.dialects import nn
from tenfold.errors import ModelError
from tenfold.ir.declarative import describe
from tenfold.lowering.access import pointwise_producers
from tenfold.lowering.schedules.base import BaseSchedule
from tenfold.lowering.schedules.selection import tuned_schedule
from tenfold.lowering.tuning import Tuning
from tenfold.shapes.facts import Facts


def kernel_schedules(
    body: Block, tuning: Tuning, facts: Facts
) -> tuple[BaseSchedule | None, dict[nn.Op, BaseSchedule]]:
    """The anchor's schedule, and that of each op that has a tuned one.

    The anchor is the last of those whose elements reach the result only at their own position.
    """
    ops = [op for op in body.ops if isinstance(op, nn.Op)]
    tuned = {op: found for op in ops if (found := tuned_schedule(op, tuning, facts))}
    anchors = possible_anchors(body, tuning, facts) if tuned else ()
    anchor = next((tuned[op] for op in anchors if op in tuned), None)
    for op, schedule in tuned.items():
        if schedule is not anchor and not (anchor and anchor.absorbs(op)):
            message = f"{op.name}: the schedule {schedule.name} cannot write this kernel's loops"
            rule = "one op of a kernel has a schedule, and only elementwise ops follow it"
            raise ModelError(message, describe(op.location), [rule])
    return anchor, tuned


def possible_anchors(body: Block, tuning: Tuning, facts: Facts) -> Iterable[nn.Op]:
    """Last to first."""
    *parts, end = (op for op in body.ops if isinstance(op, nn.Op))
    results = cast(nn.Yield, end).values
    if len(results) == 1:
        return pointwise_producers(results[0], facts, tuning.nominal)
    return parts if len(parts) == 1 and tuple(parts[0].outputs) == results else ()
