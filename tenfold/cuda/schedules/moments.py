"""The statistics of a group norm, in slices that are short enough to fill a GPU."""

from __future__ import annotations

from tenfold.cuda.schedules.base import GpuSchedule
from tenfold.lowering.schedules.moments import BaseMoments


class Moments(BaseMoments, GpuSchedule):
    name, slice_cells = "moments", 32

    def cost(self) -> float:
        return self.target.memory_cycles(4 * self.nominal(self.op.input.type.size))
