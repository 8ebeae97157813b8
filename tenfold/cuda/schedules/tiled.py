"""The product of matrices on tensor cores, at the accuracy of f32.

    a block for each multiprocessor, which takes tiles in turn
      pipeline over the depth, 32 at a time
        feed: stage both operands' tiles          through their prologues; weights come packed
        use:  multiply them                       the sums stay in registers
      store the epilogue of each sum

If there are too few tiles for the GPU, each one's depth is split among several blocks, and a second grid
adds their sums in a fixed order. A thread with a sum that is not finite computes its results again in
plain f32, since tensor cores make NaN of an infinity.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import Literal, NamedTuple

from tenfold.cuda.builders import KernelBuilder
from tenfold.cuda.schedules.base import FEW_ROWS, GpuSchedule
from tenfold.cuda.schedules.tiles import (
    DEPTH,
    PANEL,
    RUN,
    Element,
    Packing,
    Sums,
    most_stages,
    stage_left,
    stage_right,
)
from tenfold.cuda.targets import MICROSECOND
from tenfold.dialects import loop, nn
from tenfold.dialects.loop import Tile
from tenfold.dialects.nn.constants import Recipe
from tenfold.dialects.nn.movement import linearize
from tenfold.ir import dtypes
from tenfold.ir.dtypes import Array
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.function import Address
from tenfold.lowering.schedules.base import parameter
from tenfold.lowering.weights import computed, is_weight, narrowed, narrowest, values_of
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, DimLike, Shape
from tenfold.shapes.facts import at_least, at_most
from tenfold.transforms.exactness import expect_no_step_after, has_short_row

_WIDEST = {64: 160, 128: 96}
"""For each height of a tile: the columns whose sums still fit in a thread's registers."""
_TILES = [
    Tile(rows, columns) for rows, most in _WIDEST.items() for columns in range(32, most + 1, 32)
]
_BLOCK = 128
_MOST_ITEMS = 2**31
_LEAST_STEPS = 4
"""Each part of a split depth has at least this many."""
_LARGER = 32
"""If the rows are not fixed, a second tile serves this many times as many."""


class ProductShape(NamedTuple):
    batch: Shape
    rows: Dim
    depth: Dim
    columns: Dim


class TiledProduct(GpuSchedule):
    """A subclass says how its op is a product."""

    @property
    @abstractmethod
    def shape(self) -> ProductShape: ...

    @abstractmethod
    def left(self, b: KernelBuilder, batch: Index, row: Dim, k: Dim) -> Scalar: ...

    @abstractmethod
    def right(self, b: KernelBuilder, batch: Index, k: Dim, column: Dim) -> Scalar: ...

    @abstractmethod
    def finish(
        self, b: KernelBuilder, batch: Index, row: Dim, column: Dim, total: Scalar
    ) -> Scalar: ...

    def right_operand(self) -> nn.Value | None:
        """The tensor that `as_matrices` rearranges, if it is a weight."""
        return None

    def as_matrices(self, recipe: Recipe) -> Recipe:
        """The right operand as [matrices, depth, columns]."""
        raise NotImplementedError

    def matrix(self, batch: Index) -> Dim:
        """Which of those serves this part of the batch."""
        raise NotImplementedError

    @parameter
    def tiles(self) -> tuple[Tile, ...]:
        """One, or two of which a launch takes the second if that fills the GPU."""
        rows, is_fixed = self.nominal(self.shape.rows), self.shape.rows.constant is not None
        small, large = (
            min(_TILES, key=lambda t: self._microseconds(t, n)) for n in (rows, rows * _LARGER)
        )
        gain = self._microseconds(small, rows * _LARGER) / self._microseconds(large, rows * _LARGER)
        return (small,) if is_fixed or gain < 1.1 or self.optimize == "size" else (small, large)

    @parameter
    def weights(self) -> Literal["f32", "f16", "bf16"] | None:
        """What holds a packed weight exactly. Halves need no second part. None packs nothing."""
        if (operand := self.right_operand()) is None or not is_weight(operand):
            return None
        form = narrowest(operand)
        return None if form == "f32" and self.optimize == "size" else form

    @cached_property
    def _parts(self) -> int:
        return 2 if self.weights in (None, "f32") else 1

    def _stage_size(self, tile: Tile) -> int:
        return (tile.rows + self._parts * tile.columns) * DEPTH

    def check(self) -> None:
        self.expect(len(self.tiles) in (1, 2), "it takes one tile or two")
        for tile in self.tiles:
            fits = tile.columns % PANEL == 0 and tile.columns <= _WIDEST.get(tile.rows, 0)
            self.expect(fits, "a tile is up to 64x160 or 128x96, with a multiple of 16 columns")
        operand = self.right_operand()
        self.expect(
            not self.weights or (operand and is_weight(operand)), "it has no weight to pack"
        )

    def _count(self, tile: Tile, rows: DimLike) -> Dim:
        each = dims.ceildiv(rows, tile.rows) * dims.ceildiv(self.shape.columns, tile.columns)
        return dims.product(self.shape.batch) * each

    def _splits(self, tiles: DimLike) -> Dim:
        """Into how many parts to split the depth. It does not depend on the GPU at hand."""
        idle = dims.floordiv(self.target.multiprocessors, dims.maximum(tiles, 1))
        return dims.maximum(dims.minimum(idle, self.shape.depth // (_LEAST_STEPS * DEPTH)), 1)

    def _microseconds(self, tile: Tile, rows: int) -> float:
        """A fit to the times of such kernels on an H100."""
        tiles = self.nominal(self._count(tile, rows))
        splits, area = self.nominal(self._splits(tiles)), tile.rows * tile.columns / 4096
        waves = math.ceil(tiles * splits / self.target.multiprocessors)
        steps = math.ceil(self.nominal(self.shape.depth) / DEPTH / splits)
        merging = (1.5 + 0.13 * splits * area) * (splits > 1)
        return 1.1 + 0.06 * steps + waves * (steps * (0.125 + 0.21 * area) + 0.57 * area) + merging

    def cost(self) -> float:
        self.expect(self.shape.rows.bounds()[1] > FEW_ROWS, "it has too few rows for a tile")
        operand = self.right_operand()
        if operand and (values := values_of(operand)) is not None:
            columns = self.as_columns(values.astype(dtypes.F32, copy=False))
            if has_short_row(columns):
                expect_no_step_after(self.op.result, "weights that pick features give exact sums")
        return MICROSECOND * self._microseconds(self.tiles[0], self.nominal(self.shape.rows))

    def as_columns(self, values: Array) -> Array:
        """A weight's values, with a row for each column of the product."""
        raise NotImplementedError

    def reuse(self, operand: nn.Value) -> float:
        """Feeders must wait for what they compute, but not for what they copy. So little should fuse."""
        return 16

    def emit_few_rows(self, b: KernelBuilder) -> None:
        b.generic_nest()

    def emit(self, b: KernelBuilder) -> None:
        product, rows = _Product(self, b, self._parts), self.shape.rows
        # With few rows, reading the right operand once is all that counts.
        is_few = [] if self.weights else [at_most(rows, FEW_ROWS)]
        for takes_nest in b.versions(*is_few) if is_few else [False]:
            if takes_nest:
                self.emit_few_rows(b)
                continue
            small, *large = self.tiles
            fills = [
                at_least(4 * self._count(t, rows), 3 * self.target.multiprocessors) for t in large
            ]
            for is_large in b.versions(*fills) if large else [False]:
                tile = large[0] if is_large else small
                count = b.let("tiles", self._count(tile, rows))
                stages = most_stages(self.target, self._stage_size(tile))
                splits = dims.ONE if is_large else self._splits(self._count(tile, rows))
                product.emit(tile, count, splits, stages)


class _Product:
    """Writes the grids of one schedule."""

    def __init__(self, schedule: TiledProduct, b: KernelBuilder, parts: int) -> None:
        self.schedule, self.b, self.parts = schedule, b, parts
        self.shape = shape = schedule.shape
        self.steps = dims.ceildiv(shape.depth, DEPTH)
        self.packed: tuple[Packing, Address] | None = None
        if (form := schedule.weights) and (operand := schedule.right_operand()):
            columns = max(int(dims.round_up(shape.columns, t.columns)) for t in schedule.tiles)
            matrices = int(operand.type.size // (shape.depth * shape.columns))
            packing = Packing(parts, matrices, int(self.steps), columns)

            def pack(recipe: Recipe) -> Recipe:
                if parts == 1 or recipe.type.dtype != dtypes.F32:
                    recipe = narrowed(recipe, dtypes.BY_NAME[form], schedule.op)
                    recipe = computed(nn.Cast, recipe, to=dtypes.F32)
                return packing.pack(schedule.as_matrices(recipe))

            self.packed = packing, b.packed(operand, pack)

    def emit(self, tile: Tile, tiles: Dim, splits: Dim, stages: int) -> None:
        b, (batch, rows, _, columns) = self.b, self.shape
        plane = dims.product((*batch, rows, columns))
        most = self.schedule.target.multiprocessors * tile.rows * tile.columns
        partials = (
            None if splits == 1 else b.scratch("partials", dims.minimum(splits * plane, most))
        )
        splits = b.let("splits", splits)
        items = b.let("items", tiles * splits)
        # Items that 32 bits cannot count become as many blocks, which the launch refuses.
        blocks = b.let(
            "blocks", dims.minimum(items, loop.THREADS) + items // _MOST_ITEMS * _MOST_ITEMS
        )
        counts = (
            *batch,
            dims.ceildiv(rows, tile.rows),
            dims.ceildiv(columns, tile.columns),
            splits,
        )
        with b.grid(blocks, 2 * tile.rows) as (block, thread):
            turns = b.let("turns", dims.maximum(items - block - 1, 0) // blocks + 1)
            with b.loop("turn", turns) as turn:
                *at, down, across, split = b.unravel(
                    dims.minimum(turn * blocks + block, _MOST_ITEMS - 1), counts
                )
                corner = down * tile.rows, across * tile.columns
                sums = Sums(b, thread, tile.columns)
                self._multiply(sums, tile, at, corner, split, splits, stages)
                for is_whole in b.versions(at_most(splits, 1)):
                    if is_whole:
                        self._finish(sums, at, corner)
                    elif partials:
                        self._keep(sums, at, corner, partials + split * plane)
        if partials:
            with b.when(at_least(splits, 2)):
                self._merge(partials, splits, plane)

    def _multiply(
        self, sums: Sums, tile: Tile, at: Index, corner: Index, split: Dim, splits: Dim, stages: int
    ) -> None:
        b, schedule, (_, rows, depth, columns) = self.b, self.schedule, self.shape
        split = dims.minimum(split, schedule.target.multiprocessors)  # This shows that it is small.
        first = b.let("first", split * self.steps // splits)
        count = b.let("steps", (split + 1) * self.steps // splits - first)

        def padded(position: Dim, size: Dim, step: Dim, k: Dim, element: Element) -> Scalar:
            k += (first + step) * DEPTH
            tests = [at_most(position, size - 1)] + [at_most(k, depth - 1)] * (depth % DEPTH != 0)
            return b.choose(tests, lambda: element(position, k), lambda: 0)

        def feed(step: Dim, stage: Address) -> None:
            right, size = stage + tile.rows * DEPTH, tile.columns * DEPTH
            if self.packed:
                packing, weights = self.packed
                for part in range(self.parts):
                    offset = packing.offset(part, schedule.matrix(at), first + step, corner[1])
                    b.fetch_packed(weights + offset, right + part * size, size)
            else:
                source: Element = lambda column, k: schedule.right(b, at, k, column)  # noqa: E731
                stage_right(
                    b,
                    right,
                    tile.columns,
                    lambda j, k: padded(corner[1] + j, columns, step, k, source),
                )
            left = partial(schedule.left, b, at)
            stage_left(b, stage, tile.rows, lambda i, k: padded(corner[0] + i, rows, step, k, left))

        def use(step: Dim, stage: Address) -> None:
            b.multiply(sums.registers, stage, stage + tile.rows * DEPTH, tile.columns, self.parts)

        b.pipeline(count, (tile.rows + self.parts * tile.columns) * DEPTH, stages, feed, use)

    def _plain(self, at: Index, row: Dim, column: Dim, depth: Dim) -> Scalar:
        """The sum of the first terms, in plain f32."""
        b, schedule = self.b, self.schedule

        def term(k: Index) -> Scalar:
            left = schedule.left(b, at, row, k[0])
            if self.packed:
                return left * self.packed[0].element(
                    b, self.packed[1], schedule.matrix(at), k[0], column
                )
            return left * schedule.right(b, at, k[0], column)

        return b.reduce("sum", [depth], term)

    def _store(
        self, sums: Sums, corner: Index, store: Callable[[Dim, Dim, Scalar], Scalar]
    ) -> None:
        (top, left), (_, rows, _, columns) = corner, self.shape
        sums.store(
            rows - top,
            columns - left,
            lambda i, j, total: store(top + i, left + j, total),
            columns.is_multiple_of(RUN),
        )

    def _finish(self, sums: Sums, at: Index, corner: Index) -> None:
        b, (top, left), (_, rows, depth, columns) = self.b, corner, self.shape
        finish, are_finite = partial(self.schedule.finish, b, at), sums.are_finite()

        def again(i: Dim, j: Dim) -> Scalar:
            return finish(top + i, left + j, self._plain(at, top + i, left + j, depth))

        for holds in b.versions(b.holds(are_finite)):
            if holds:
                self._store(sums, corner, finish)
            else:
                sums.store_again(rows - top, columns - left, again)

    def _keep(self, sums: Sums, at: Index, corner: Index, into: Address) -> None:
        shape = (*self.shape.batch, self.shape.rows, self.shape.columns)
        self._store(
            sums, corner, lambda i, j, total: into.write(linearize([*at, i, j], shape), total)
        )

    def _merge(self, partials: Address, splits: Dim, plane: Dim) -> None:
        b, (batch, rows, depth, columns) = self.b, self.shape
        with b.grid(dims.ceildiv(plane, _BLOCK), _BLOCK) as (block, thread):
            item = b.let("item", block * _BLOCK + thread)
            with b.when(at_most(item, plane - 1)):
                *at, row, column = b.unravel(item, (*batch, rows, columns))
                total = b.compute(
                    b.reduce("sum", [splits], lambda i: partials[i[0] * plane + item])
                )
                for is_finite in b.versions(b.holds((total * 0).equals(0))):
                    value = total if is_finite else self._plain(at, row, column, depth)
                    b.compute(self.schedule.finish(b, at, row, column, value))
