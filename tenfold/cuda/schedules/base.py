"""What the GPU's schedules share."""

from __future__ import annotations

from abc import abstractmethod

from tenfold.cuda.builders import KernelBuilder
from tenfold.cuda.targets import GpuTarget
from tenfold.lowering.schedules.base import BaseSchedule
from tenfold.support.registry import Table

SCHEDULES = Table[type[BaseSchedule]]("schedule")

FEW_ROWS = 4
"""Up to this many rows do not repay a tile of 64 on tensor cores."""


class GpuSchedule(BaseSchedule):
    """One way to compute an op on a GPU. Its cost is a time, in units of `targets.MICROSECOND`."""

    table = SCHEDULES
    target: GpuTarget  # pyright: ignore[reportIncompatibleVariableOverride]

    @abstractmethod
    def emit(self, b: KernelBuilder) -> None: ...  # pyright: ignore[reportIncompatibleMethodOverride]
