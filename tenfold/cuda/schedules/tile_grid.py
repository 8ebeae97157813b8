"""The loops of a tiled product.

    a block or two for each multiprocessor, which take tiles in turn
      pipeline over the depth, 128 bytes at a time
        feed: stage both operands' tiles          through their prologues; weights come packed
        use:  multiply them                       the sums stay in registers
      store the epilogue of each sum

If there are too few tiles for the GPU, each one's depth is split among several blocks, and the last of
them to end adds their sums in a fixed order. A thread with a sum that is not finite computes its results
again in plain f32, since tensor cores make NaN of an infinity, and halves may overflow.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import NamedTuple

from tenfold.cuda.builders import KernelBuilder
from tenfold.cuda.schedules.sums import PANEL, RUN, Sums
from tenfold.cuda.schedules.tiles import (
    Element,
    Packing,
    Staging,
    depth_of,
    most_stages,
    stage,
)
from tenfold.dialects import loop
from tenfold.dialects.loop import Tile
from tenfold.dialects.loop.grids import WARP
from tenfold.dialects.loop.pipelines import CHUNK_BYTES, ROW_BYTES, WARP_ROWS
from tenfold.ir import scalar
from tenfold.ir.dtypes import F32, I32
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.function import Address
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, Shape
from tenfold.shapes.facts import Condition, at_most

_MOST_ITEMS = 2**31
_MERGED = 64
"""How many sums of other blocks a thread loads at once."""
_LONG_ROW = 1024
"""From this many columns on, the stores of a result matter."""
_PITCH = WARP + PANEL
"""That of rows in shared memory, which keeps two rows' vectors in different banks."""

Matrices = Callable[[Index, Dim, Dim], Scalar]
"""Takes a position in the batch, a row and a column."""


class ProductShape(NamedTuple):
    batch: Shape
    rows: Dim
    depth: Dim
    columns: Dim


@dataclass(frozen=True)
class Packed:
    """Weights that are ready for a stage. As a function, it gives their elements."""

    b: KernelBuilder
    packing: Packing
    address: Address
    matrix: Callable[[Index], Dim]
    """Which one serves a position in the batch."""

    def __call__(self, batch: Index, k: Dim, column: Dim) -> Scalar:
        return self.packing.element(self.b, self.address, self.matrix(batch), k, column)


@dataclass(frozen=True)
class Factors:
    """What one kernel multiplies."""

    staging: Staging
    left: Matrices
    right: Matrices | Packed
    finish: Callable[[Index, Dim, Dim, Scalar], Scalar]
    """The store of a sum."""
    exact_left: Matrices | None = None
    """The left operand before any rounding, unless the tensor cores take both as they are."""
    scale: Callable[[Dim, Dim, Dim], Scalar] | None = None
    """For rounded bytes: the factor of a step's sum, given the step, the row and the column."""
    run: int = CHUNK_BYTES
    """How many of the left operand's elements lie side by side."""


class TileGrid:
    def __init__(self, b: KernelBuilder, shape: ProductShape, factors: Factors, tile: Tile) -> None:
        self.b, self.shape, self.factors, self.tile = b, shape, factors, tile
        self.staging, self.exchange = factors.staging, None
        self.run, size = RUN if isinstance(factors.right, Packed) else 2, self.staging.size(tile)
        exchange = tile.rows * _PITCH * F32.itemsize
        is_long = (shape.columns.constant or 0) >= _LONG_ROW and tile.columns % WARP == 0
        is_ragged = is_long and self.run == RUN and not shape.columns.is_multiple_of(RUN)
        self._is_unaligned = is_ragged and most_stages(b.target, size, 3, exchange) == 3
        taken = exchange * self._is_unaligned
        self.stages = most_stages(b.target, size, 4 if self.staging.parts > 1 else 6, taken)
        beside = most_stages(b.target, size, self.stages, taken + b.target.shared_bytes // 2 + 1024)
        self.resident = (
            2 if tile.rows * tile.columns <= 64 * 64 and beside >= min(self.stages, 4) else 1
        )
        """Small tiles leave room for a second block, which fills the first one's waits."""
        self.stages = beside if self.resident == 2 else self.stages

    def emit(self, tiles: Dim, splits: Dim) -> None:
        b, tile, (batch, rows, _, columns) = self.b, self.tile, self.shape
        dtype = F32 if self.staging.right.kind == "f" or self.factors.scale else I32
        area, room = (
            tile.rows * tile.columns,
            dims.minimum(tiles * splits, b.target.multiprocessors),
        )
        partials = None if splits == 1 else b.scratch("partials", room * area, dtype)
        splits = b.let("splits", splits)
        items = b.let("items", b.let("tiles", tiles) * splits)
        # Items or rows that 32 bits cannot count become as many blocks, which the launch refuses.
        excess = dims.maximum(items, rows + 2 * tile.rows) // _MOST_ITEMS * _MOST_ITEMS
        blocks = b.let("blocks", dims.minimum(items, self.resident * loop.THREADS) + excess)
        counts = *batch, dims.ceildiv(rows, tile.rows), dims.ceildiv(columns, tile.columns)
        with b.grid(blocks, 2 * tile.rows) as (block, thread):
            if self._is_unaligned:
                self.exchange = b.shared("exchange", tile.rows * _PITCH, dtype)
            turns = b.let("turns", dims.maximum(items - block - 1, 0) // blocks + 1)
            with b.loop("turn", turns) as turn:
                item = dims.minimum(turn * blocks + block, _MOST_ITEMS - 1)
                number, split = b.unravel(item, (_MOST_ITEMS, splits))
                *at, down, across = b.unravel(number, counts)
                down = b.bounded(
                    "down", dims.minimum(down, most := _MOST_ITEMS // tile.rows - 2), most + 1
                )
                corner = down * tile.rows, across * tile.columns
                sums = Sums(b, thread, tile.columns, dtype, self.run)
                self._multiply(sums, at, corner, split, splits)
                whole = []
                if partials:
                    own = partials + number * splits * area + 4 * thread
                    keep = partial(self._keep, sums, own + split * area)
                    whole = b.joined(number, splits, keep, partial(self._merge, sums, own, splits))
                with b.when(*whole):
                    self._finish(sums, at, corner)

    def _multiply(self, sums: Sums, at: Index, corner: Index, split: Dim, splits: Dim) -> None:
        b, factors, tile, staging = self.b, self.factors, self.tile, self.staging
        (top, left), (_, rows, depth, columns) = corner, self.shape
        split = dims.minimum(split, b.target.multiprocessors)  # This shows that it is small.
        steps = dims.ceildiv(depth, staging.depth)
        first = b.bounded("first", dims.minimum(split * steps // splits, steps), steps + 1)
        count = b.bounded(
            "steps", dims.minimum((split + 1) * steps // splits - first, steps), steps + 1
        )
        left_bytes = staging.left_tiles * tile.rows * ROW_BYTES

        def padded(element: Element, start: Dim, size: Dim, ahead: Dim, i: Dim, k: Dim) -> Scalar:
            tests = [at_most(start + i, size - 1)]
            tests += [at_most(ahead + k, depth - 1)] * (depth % staging.depth != 0)
            return b.choose(tests, lambda: element(start + i, ahead + k), lambda: 0)

        def feed(step: Dim, into: Address) -> None:
            ahead, right = (first + step) * staging.depth, b.view(into + left_bytes, staging.right)
            if isinstance(weights := factors.right, Packed):
                size = tile.columns * staging.depth
                for part in range(staging.parts):
                    offset = weights.packing.offset(part, weights.matrix(at), first + step, left)
                    b.fetch_packed(weights.address + offset, right + part * size, size)
            else:
                element = partial(padded, lambda j, k: weights(at, k, j), left, columns, ahead)
                stage(b, right, tile.columns, element, parts=staging.parts)
            for part in range(staging.left_tiles):
                own = b.view(into + part * tile.rows * ROW_BYTES, staging.left)
                further = ahead + part * depth_of(staging.left)
                element = partial(padded, partial(factors.left, at), top, rows, further)
                stage(b, own, tile.rows, element, run=factors.run)

        def use(step: Dim, staged: Address) -> None:
            a, right = b.view(staged, staging.left), b.view(staged + left_bytes, staging.right)
            part = Sums(b, sums.thread, tile.columns, I32) if factors.scale else sums
            b.multiply(part.registers, a, right, tile.columns, parts=staging.parts)
            if scale := factors.scale:

                def add_scaled(row: Dim, column: Dim, slot: Dim) -> Scalar:
                    term = part.registers[slot].to(F32) * scale(
                        first + step, top + row, left + column
                    )
                    return sums.registers.write(slot, sums.registers[slot] + term)

                sums.each(add_scaled)

        b.pipeline(count, staging.size(tile), self.stages, feed, use)

    def _keep(self, sums: Sums, into: Address) -> None:
        runs, apart = [sums.size // 4, 4], [8 * self.tile.rows, 1]
        self.b.write_array(into, runs, lambda i: sums.registers[4 * i[0] + i[1]], apart)

    def _merge(self, sums: Sums, parts: Address, splits: Dim) -> None:
        b, area = self.b, self.tile.rows * self.tile.columns
        together = min(max(_MERGED // sums.size, 1), 4)
        b.fill(sums.registers, sums.size)
        with b.strided("part", 0, splits, together) as first:

            def total(i: Index) -> Scalar:
                def part(n: int) -> Scalar:
                    offset = dims.minimum(first + n, splits - 1) * area
                    value = parts[offset + 8 * self.tile.rows * i[0] + i[1]]
                    exists = scalar.size(first + n) < scalar.size(splits)
                    return scalar.where(exists, value, 0) if n else value

                return reduce(add, map(part, range(together)), sums.registers[4 * i[0] + i[1]])

            b.write_array(sums.registers, [sums.size // 4, 4], total)

    def _finish(self, sums: Sums, at: Index, corner: Index) -> None:
        b, factors, (top, left) = self.b, self.factors, corner
        rows, columns = self.shape.rows - top, self.shape.columns - left

        def store(i: Dim, j: Dim, total: Scalar) -> Scalar:
            return factors.finish(at, top + i, left + j, total)

        def plain(i: Dim, j: Dim) -> Scalar:
            def term(k: Index) -> Scalar:
                assert factors.exact_left
                return factors.exact_left(at, top + i, k[0]) * factors.right(at, k[0], left + j)

            return b.reduce("sum", [self.shape.depth], term)

        are_finite = [sums.are_finite()] if factors.exact_left else []
        if self.exchange:
            return self._store_by_rows(sums, rows, columns, store, plain, are_finite)
        for holds in b.versions(*are_finite):
            if holds:
                is_even = self.shape.columns.is_multiple_of(self.tile.columns)
                sums.store(rows, None if is_even else columns, store)
            else:
                sums.store_again(rows, columns, lambda i, j: store(i, j, plain(i, j)))

    def _store_by_rows(
        self,
        sums: Sums,
        rows: Dim,
        columns: Dim,
        store: Callable[[Dim, Dim, Scalar], Scalar],
        plain: Element,
        are_finite: list[Condition],
    ) -> None:
        """Rows that are not aligned take no vectors. So the sums pass through shared memory, 32 columns
        at a time, after which a warp has neighbouring elements."""
        b, exchange, warps = self.b, self.exchange, 2 * self.tile.rows // WARP
        assert exchange
        warp, lane = b.unravel(sums.thread, (warps, WARP), "lane")
        with b.loop("part", self.tile.columns // WARP, unroll=True) as part:
            first = part * WARP

            def keep(i: Index) -> Scalar:
                value = sums.registers[i[0] * sums.each_row + (2 * part + i[1]) * RUN + i[2]]
                return exchange.write(sums.row(i[0]) * _PITCH + sums.column(i[1], i[2]), value)

            def again(i: Dim, j: Dim) -> Scalar:
                return exchange.write(i * _PITCH + j - first, plain(i, j))

            b.barrier()
            b.nest([2, 2, RUN], keep)
            for holds in b.versions(*are_finite):
                if not holds:
                    sums.store_again(rows, dims.minimum(columns, first + WARP), again, first)
            b.barrier()
            column = b.let("column", dims.minimum(first + lane, columns - 1))

            def node(n: Dim) -> Scalar:
                row = dims.minimum(n * warps + warp, rows - 1)
                return store(row, column, exchange[(n * warps + warp) * _PITCH + lane])

            values = b.registers([WARP_ROWS], lambda n: node(n[0]).args[0], node(dims.ZERO).dtype)
            with (
                b.when(at_most(first + lane, columns - 1)),
                b.loop("n", WARP_ROWS, unroll=True) as n,
                b.when(at_most(n * warps + warp, rows - 1)),
            ):
                b.compute(node(n).data.write(0, values[n]))
