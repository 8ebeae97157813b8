"""Brings IR text that earlier releases stored up to date, as it is read."""

from __future__ import annotations

from xdsl.dialects.builtin import ModuleOp

from tenfold.dialects import nn
from tenfold.dialects.nn.scheduling import SCHEDULE, Choice, ScheduleAttr


def migrate(module: ModuleOp) -> ModuleOp:
    """An op with the schedule `matmul_paired`, which was inexact, gets the plain product."""
    for op in module.walk():
        schedule = op.attributes.get(SCHEDULE)
        if isinstance(schedule, ScheduleAttr) and schedule.data.name == "matmul_paired":
            plain = "conv" if isinstance(op, nn.Conv) else "matmul"
            op.attributes[SCHEDULE] = ScheduleAttr(Choice(plain))
    return module
