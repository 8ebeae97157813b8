"""The statistics of a group norm, with the channels in the lanes. A strip stays in L2 for its second reading."""

from __future__ import annotations

from tenfold.cpu.schedules.base import Schedule
from tenfold.lowering.schedules.moments import BaseMoments


class Moments(BaseMoments, Schedule):
    name = "moments"
    # Groups in the lanes would take long code for little work.
    combining = "lanes = none, unroll = []"

    def cost(self) -> float:
        return 3 * self.nominal(self.op.input.type.size) / self.target.lanes
