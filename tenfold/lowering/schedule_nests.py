"""Writes on each nest the schedule that the machine would give it, for a person to edit.

    loop.nest [i to m, j to n] parallel true { ... }
    ---
    loop.nest [i to m, j to n] parallel true
        schedule <order = [i, j], unroll = [i by 8], lanes = j, threads = [i]> { ... }

The code stays the same. No compile runs this pass, since it would read every nest twice.
"""

from __future__ import annotations

from dataclasses import asdict, dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from tenfold.dialects import loop
from tenfold.lowering.machine import machine_of
from tenfold.lowering.tuning import LoweringPass
from tenfold.lowering.vectors.nest_pass import NestPass


@dataclass(frozen=True)
class ScheduleNests(LoweringPass):
    """Writes on each loop.nest the schedule that vectorize or distribute would give it."""

    name = "schedule-nests"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        late = machine_of(self.tuning_for(op).target).late_passes
        (step,) = (kind for kind in late if issubclass(kind, NestPass))
        pairs = list(zip(op.walk(), (copy := op.clone()).walk(), strict=True))
        chosen = step(**asdict(self)).emit_kernels(copy)
        for nest, twin in pairs:
            if isinstance(nest, loop.Nest) and (schedule := chosen.get(twin)):
                nest.set_param("schedule", schedule)
