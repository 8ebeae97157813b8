"""What the products on tensor cores choose: their tiles, and how to split their depth."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Literal

from tenfold.cuda.builders import KernelBuilder
from tenfold.cuda.schedules.base import FEW_ROWS, GpuSchedule
from tenfold.cuda.schedules.sums import PANEL
from tenfold.cuda.schedules.tile_grid import Factors, ProductShape, TileGrid
from tenfold.cuda.schedules.tiles import Staging, most_stages
from tenfold.cuda.targets import MICROSECOND
from tenfold.dialects.loop import Tile
from tenfold.ir.dtypes import F16, F32
from tenfold.lowering.schedules.base import parameter
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, DimLike
from tenfold.shapes.facts import at_least, at_most

Operands = Literal["tf32", "f16", "i8"]

_WIDTHS = 32, 64, 96, 128, 160, 192, 256
_MOST_SPLITS = 16
_LARGER = 32
"""If the rows are not fixed, a second tile serves this many times as many."""
_HALF_DEPTHS = range(16, 2**16)
"""A shallower product gains nothing from halves. A deeper one would show that tensor cores truncate."""


class TiledProduct(GpuSchedule):
    """A subclass says how its op is a product."""

    @property
    @abstractmethod
    def shape(self) -> ProductShape: ...

    @property
    @abstractmethod
    def staging(self) -> Staging:
        """`factors` may still choose to stage an input of f32 as it is."""

    @abstractmethod
    def factors(self, b: KernelBuilder) -> Factors: ...

    @property
    def has_row_version(self) -> bool:
        """Whether `emit_rows` serves few rows, where reading the right operand once is all that counts."""
        return False

    def emit_rows(self, b: KernelBuilder) -> None:
        b.generic_nest()

    @property
    def may_round(self) -> bool:
        """Whether the operands may be halves."""
        return self.precision in ("half", "int8") and self.nominal(self.shape.depth) in _HALF_DEPTHS

    @property
    def flushes(self) -> bool:
        """Whether each step's sums take registers of their own."""
        return self.staging.right == F32

    @property
    def heights(self) -> tuple[int, ...]:
        return 64, 128

    @parameter
    def tiles(self) -> tuple[Tile, ...]:
        """One, or two of which a launch takes the second for many rows."""
        rows, is_fixed = self.nominal(self.shape.rows), self.shape.rows.constant is not None
        tiles = self._possible_tiles()
        small, large = (
            min(tiles, key=lambda t: self._microseconds(t, n)) for n in (rows, rows * _LARGER)
        )
        gain = self._microseconds(small, rows * _LARGER) / self._microseconds(large, rows * _LARGER)
        return (small,) if is_fixed or gain < 1.1 or self.optimize == "size" else (small, large)

    def _possible_tiles(self) -> list[Tile]:
        widest = {n: self._widest(n) for n in self.heights}
        return [Tile(n, width) for n in widest for width in _WIDTHS if width <= widest[n]]

    def _widest(self, rows: int) -> int:
        """The columns whose sums fit in a thread's registers, and of which two stages fit in memory."""
        registers = 160 if rows == 64 or self.target.moves_registers else 96
        staging = replace(self.staging, left=F32) if self.staging.right == F16 else self.staging
        return max(
            n
            for n in _WIDTHS
            if n * (1 + self.flushes) <= 2 * registers
            and most_stages(self.target, staging.size(Tile(rows, n))) >= 2
        )

    def candidates(self) -> Iterable[Mapping[str, object]]:
        """Another tile for the rows at hand, the likeliest first. That for many more rows stays."""
        rows = self.nominal(self.shape.rows)
        tiles = sorted(self._possible_tiles(), key=lambda tile: self._microseconds(tile, rows))
        return [{"tiles": (tile, *{*self.tiles[1:]} - {tile})} for tile in tiles]

    def check(self) -> None:
        self.expect(all(0 not in x.type.shape for x in self.op.tensors), "its tensors are empty")
        self.expect(len(self.tiles) in (1, 2), "it takes one tile or two")
        widest = {rows: self._widest(rows) for rows in (64, 128)}
        limits = " or ".join(f"{rows}x{columns}" for rows, columns in widest.items())
        for tile in self.tiles:
            fits = tile.columns % PANEL == 0 and tile.columns <= widest.get(tile.rows, 0)
            self.expect(fits, f"a tile is up to {limits}, with a multiple of 16 columns")

    @property
    def padded_columns(self) -> int:
        """For weights: the columns of all tiles."""
        return max(int(dims.round_up(self.shape.columns, tile.columns)) for tile in self.tiles)

    def _count(self, tile: Tile, rows: DimLike) -> Dim:
        each = dims.ceildiv(rows, tile.rows) * dims.ceildiv(self.shape.columns, tile.columns)
        return dims.product(self.shape.batch) * each

    def _splits(self, tiles: DimLike) -> Dim:
        """Into how many parts to split the depth. It does not depend on the GPU at hand."""
        idle = dims.floordiv(self.target.multiprocessors, dims.maximum(tiles, 1))
        least = self.staging.depth * (4 if self.staging.right == F32 else 8)
        return dims.maximum(
            dims.minimum(dims.minimum(idle, _MOST_SPLITS), self.shape.depth // least), 1
        )

    def _microseconds(self, tile: Tile, rows: int) -> float:
        """A fit to the times of such kernels on an H100."""
        tiles = self.nominal(self._count(tile, rows))
        splits, area = self.nominal(self._splits(tiles)), tile.rows * tile.columns / 4096
        waves = math.ceil(tiles * splits / self.target.multiprocessors)
        steps = math.ceil(self.nominal(self.shape.depth) / self.staging.depth / splits)
        if self.staging.right == F32:
            each, merging = steps * (0.125 + 0.21 * area) + 0.57 * area, 1.5 + 0.13 * splits * area
            return 1.1 + 0.06 * steps + waves * each + merging * (splits > 1)
        each, merging = steps * (0.142 + 0.08 * area) + 0.25 * area, 1.4 + 0.2 * splits * area
        return 0.8 - 0.037 * steps + waves * each + merging * (splits > 1)

    def cost(self) -> float:
        return MICROSECOND * self._microseconds(self.tiles[0], self.nominal(self.shape.rows))

    def emit(self, b: KernelBuilder) -> None:
        rows, (small, *large) = self.shape.rows, self.tiles
        for is_few in b.versions(at_most(rows, FEW_ROWS)) if self.has_row_version else [False]:
            if is_few:
                self.emit_rows(b)
                continue
            factors, enough = self.factors(b), self._turning_point() if large else 0
            for is_large in b.versions(at_least(rows, enough)) if large else [False]:
                tile = large[0] if is_large else small
                count, least = self._count(tile, rows), self._count(tile, enough if is_large else 1)
                may_split = least.constant is None or self._splits(least) != 1
                splits = self._splits(count) if may_split else dims.ONE
                TileGrid(b, self.shape, factors, tile).emit(count, splits)

    def _turning_point(self) -> int:
        """The rows from which on the second tile is the faster."""
        small, large, rows = self.tiles[0], self.tiles[-1], 2**20
        while rows > 64 and self._microseconds(large, rows) <= 1.05 * self._microseconds(
            small, rows
        ):
            rows = rows * 7 // 8
        return rows + 1
