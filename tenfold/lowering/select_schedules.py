"""Gives each op that has tuned schedules the cheapest, with its parameters, as an attribute.

    %y = nn.matmul %x, %w
    ---
    %y = nn.matmul %x, %w {schedule = #nn.schedule<matmul, tile = 6x16, block = 24x256>}

An attribute that is already there is checked and kept, and the parameters that it leaves out are
filled in. The module's `nn.tuning` records the options, so that later steps need none.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from tenfold.dialects import nn
from tenfold.dialects.nn.function import functions
from tenfold.dialects.nn.scheduling import SCHEDULE, ScheduleAttr, has_schedule
from tenfold.dialects.nn.shapes import facts_of, refine_shapes
from tenfold.errors import printable
from tenfold.ir.declarative import describe
from tenfold.lowering.anchors import kernel_schedules, possible_anchors
from tenfold.lowering.decompose import decompose
from tenfold.lowering.schedules.generic import Generic
from tenfold.lowering.schedules.selection import (
    Estimate,
    candidates,
    cheapest,
    estimates,
    given_schedule,
)
from tenfold.lowering.tuning import LoweringPass, Tuning
from tenfold.shapes.facts import Facts
from tenfold.support.faults import is_from_plugin
from tenfold.transforms import record

_NAME = "select-schedules"


def _ops(block: Block, tuning: Tuning, facts: Facts) -> Iterator[tuple[nn.Op, Facts]]:
    for op in block.ops:
        if type(op) is nn.Fused:
            yield from ((inner, facts) for inner in _in_kernel(op.body.block, tuning, facts))
        elif isinstance(op, nn.Op) and not isinstance(op, nn.Extern):
            yield op, facts
            for region in op.regions:
                yield from _ops(region.block, tuning, facts_of(region.block, facts))


def _in_kernel(body: Block, tuning: Tuning, facts: Facts) -> Iterator[nn.Op]:
    """The ops that have a schedule or no loops, and those that may be the anchor until one is."""
    ops = [op for op in body.ops if isinstance(op, nn.Op) and op.operands and op.results]
    yield from [
        op
        for op in ops
        if has_schedule(op) or not (op.has("element") or candidates(op, tuning.target))
    ]
    for op in possible_anchors(body, tuning, facts):
        if not has_schedule(op) and kernel_schedules(body, tuning, facts)[0] is None:
            yield op


def _remark(estimate: Estimate, is_chosen: bool) -> str:
    if estimate.cost is None:
        return f"{estimate.schedule.name} declines: {estimate.reason}"
    if is_chosen:
        return f"selected <{estimate.schedule.choice()}> at a cost of {estimate.cost:,.0f} cycles"
    return f"{estimate.schedule.name} would cost {estimate.cost:,.0f} cycles"


def _select(op: nn.Op, tuning: Tuning, facts: Facts) -> bool:
    """Tells whether the op has a way to become loops, as far as schedules are concerned."""
    if has_schedule(op):
        schedule = given_schedule(op, tuning, facts)
        record.remark(_NAME, op.location, f"{op.name}: kept <{schedule.choice()}>, as given")
    elif offers := estimates(op, tuning, facts):
        best = cheapest(offers)
        for estimate in sorted(offers if record.current() else (), key=lambda e: e is not best):
            record.remark(_NAME, op.location, f"{op.name}: {_remark(estimate, estimate is best)}")
        if best is None and not op.has("loops"):
            return False
        schedule = best.schedule if best else Generic(op, tuning, facts)
        record.count(_NAME, schedule.name)
    else:
        return op.has("element") or op.has("loops")
    op.attributes[SCHEDULE] = ScheduleAttr(schedule.choice())
    is_product = op.has("flops") or schedule.flops() != 0
    if tuning.precision not in ("model", "float") and is_product and is_from_plugin(type(op)):
        message = (
            f"{op.name} is a plugin's op, which the precision '{tuning.precision}' does not round"
        )
        warnings.warn(
            printable(": ".join(filter(None, [describe(op.location), message]))), stacklevel=1
        )
    return True


@dataclass(frozen=True)
class SelectSchedules(LoweringPass):
    """Chooses each op's algorithm and its parameters by cost, and writes them on the op."""

    name = _NAME

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            tuning = self.tuning_for(op, function)
            # An op without loops that no schedule takes is decomposed for another try.
            while declined := [
                inner
                for inner, facts in _ops(function.body.block, tuning, refine_shapes(function))
                if not _select(inner, tuning, facts) and inner.has("decompose")
            ]:
                decompose(op, tuning.target, declined)
            self.record_options(op)
