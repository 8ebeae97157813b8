"""The loops of a nest once its schedule has split and ordered them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tenfold.dialects.loop import NestSchedule
from tenfold.lowering.vectors.loops import Loop
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.transforms.rewriter import Decline


@dataclass(frozen=True)
class Level:
    """One of the nested loops: over the tiles of a counter, or over its values."""

    name: str
    over: Loop
    span: Dim
    """How many of the counter's values it goes through: all, or those of the tile around it."""
    tile: int | None = None

    @property
    def count(self) -> Dim:
        return dims.ceildiv(self.span, self.tile or 1)


def levels_of(loops: Sequence[Loop], asked: NestSchedule, first: Sequence[str] = ()) -> list[Level]:
    """Where the schedule is silent, tiles come first, and both they and the `loops` keep their order."""
    tiles, values = list[Level](), list[Level]()
    for over in loops:
        span = over.extent
        for split in asked.sizes(over.name):
            tiles.append(Level(split.name, over, span, split.size))
            span = dims.dim(split.size)
        values.append(Level(over.name, over, span))
    levels = {level.name: level for level in (*tiles, *values)}
    if (order := asked.ordered([*levels], first)) is None:
        raise Decline("the loops of threads must be the outermost, in the order of their list")
    return [levels[name] for name in order]


def fits_tiles(asked: NestSchedule, over: Loop, step: int) -> bool:
    """Whether whole steps make up each tile of the loop."""
    return all(split.size % step == 0 for split in asked.sizes(over.name))
