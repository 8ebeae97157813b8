"""Finds a kernel's anchor: the op whose schedule writes the loops for all the others."""

from __future__ import annotations

from typing import cast

from xdsl.ir import Block

from tenfold.dialects import nn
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
    results = cast(nn.Yield, ops[-1]).values
    chain = (
        pointwise_producers(results[0], facts, tuning.nominal)
        if tuned and len(results) == 1
        else ()
    )
    return next((tuned[op] for op in chain if op in tuned), None), tuned
