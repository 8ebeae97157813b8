"""What the CPU's schedules share. The built-in ones and those of plugins are defined alike."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping

from tenfold.cpu.builders import KernelBuilder
from tenfold.cpu.products import best_tile, tile_fault
from tenfold.cpu.targets.target import Target
from tenfold.dialects.loop import Tile
from tenfold.lowering.schedules.base import BaseSchedule
from tenfold.shapes.dims import DimLike
from tenfold.support.registry import Table

SCHEDULES = Table[type[BaseSchedule]]("schedule")


class Schedule(BaseSchedule):
    """One way to compute an op on a CPU. Defining a subclass with a `name` registers it."""

    table = SCHEDULES
    target: Target  # pyright: ignore[reportIncompatibleVariableOverride]

    @abstractmethod
    def emit(self, b: KernelBuilder) -> None: ...  # pyright: ignore[reportIncompatibleMethodOverride]

    def best_tile(self, columns: DimLike) -> Tile:
        """The target's best register tile for a matrix of f32 with this many columns."""
        return best_tile(self.target, columns)

    def expect_tile(self, tile: Tile) -> None:
        self.expect(not (fault := tile_fault(tile, self.target)), fault or "")

    def tiles_for(self, name: str) -> Iterator[Mapping[str, object]]:
        """Candidates in which a parameter is another register tile: the tallest of each width."""
        target = self.target
        for vectors in range(1, min(target.registers // 3, 6) + 1) if target.lanes > 1 else ():
            for spare in 1, 1 + vectors:
                rows = min((target.registers - spare) // vectors - 1, 14)
                yield {name: Tile(max(rows, 1), vectors * target.lanes)}
