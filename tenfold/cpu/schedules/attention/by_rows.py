"""The schedule `attention`, in which the keys fill the lanes.

parallel over (batch and head, block of queries)
  pack the head's keys and values, unless the last block did       they stay in L2
  stage the queries, scaled
  scores = queries keys, for the keys that any of them sees        they stay in L1 or L2
  for each query: exponentiate its scores
  sums = scores values; store the epilogue of sums / total
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping

from tenfold.cpu.builders import KernelBuilder, wanted_tasks
from tenfold.cpu.panels import pack_panels
from tenfold.cpu.schedules.attention.base import (
    WEIGHING,
    Attention,
    is_extreme,
    normalize,
    write_probe,
)
from tenfold.cpu.schedules.costs import tile_cycles
from tenfold.dialects.loop import Tile
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.function import Address
from tenfold.lowering.schedules.base import parameter
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, product

_ROWS = 6
"""Queries are dealt out to blocks in multiples of this."""

_FOLDS = 80
"""The cycles that a query waits for its maximum and its total across the lanes."""


class ByRows(Attention):
    name = "attention"

    @parameter
    def tile(self) -> Tile:
        """The register tile of queries times keys."""
        return self.best_tile(self.op.key.type.shape[-2])

    @parameter
    def value_tile(self) -> Tile:
        """The register tile of scores times values."""
        return self.best_tile(self.op.value.type.shape[-1])

    @parameter
    def queries(self) -> int:
        """How many queries a block holds at most."""
        return 24 if self.nominal(self.op.key.type.shape[-2]) * 4 * 48 > self.target.l2 // 2 else 48

    def candidates(self) -> Iterable[Mapping[str, object]]:
        return *self.scaled("queries"), *self.tiles_for("tile"), *self.tiles_for("value_tile")

    def check(self) -> None:
        self.expect_f32()
        self.expect_tile(self.tile)
        self.expect_tile(self.value_tile)
        is_whole = 0 < self.queries < 2**20 and self.queries % _ROWS == 0
        self.expect(is_whole, f"queries must be a positive multiple of {_ROWS}")

    def cost(self) -> float:
        *heads, queries, width = map(self.nominal, self.op.result.type.shape)
        length, depth = map(self.nominal, self.op.key.type.shape[-2:])
        lanes, keys = self.target.lanes, -(-length // self.tile.columns) * self.tile.columns
        scores = tile_cycles(self.target, 1, depth, keys)
        sums = tile_cycles(self.target, 1, length, width)
        softmax = _FOLDS + WEIGHING * -(-length // lanes)
        return math.prod(heads) * queries * (scores + sums + softmax)

    def blocks(self, b: KernelBuilder) -> None:
        op, tile, value_tile = self.op, self.tile, self.value_tile
        *heads, queries, width = op.result.type.shape
        length, depth = op.key.type.shape[-2:]
        key_panels = dims.ceildiv(length, tile.columns)
        value_panels = dims.ceildiv(width, value_tile.columns)
        # One more cache line, so that rows of a power of two do not share cache sets.
        scores_stride, sums_stride = (
            key_panels * tile.columns + 16,
            value_panels * value_tile.columns,
        )
        held = dims.minimum(self.queries, queries)
        sizes = {
            "keys": key_panels * tile.columns * depth,
            "values": sums_stride * length,
            "queries": held * depth,
            "scores": held * scores_stride,
            "sums": held * sums_stride,
            "factors": held,
            "probe": 1,
        }
        wanted = dims.ceildiv(wanted_tasks(1), product(heads))
        tiles = b.let("tiles", dims.ceildiv(queries, _ROWS))
        needed = dims.maximum(dims.ceildiv(queries, self.queries), wanted)
        blocks = b.let("blocks", dims.minimum(needed, tiles))
        with self.each_block(b, blocks, sizes) as (head, block, is_new_head, scratch):
            keys, values, staged, scores, sums, factors, probe = scratch
            with b.when(is_new_head):
                pack_panels(
                    b, keys, (depth,), length, lambda d, t: self.load(b, op.key, head, t, *d), tile
                )
                pack_panels(
                    b,
                    values,
                    (length,),
                    width,
                    lambda t, e: self.load(b, op.value, head, *t, e),
                    value_tile,
                )
                write_probe(b, probe, [sums_stride * length], lambda i: values[i[0]])
            row = b.let("row", block * tiles // blocks * _ROWS)
            rows = b.let("rows", dims.minimum((block + 1) * tiles // blocks * _ROWS, queries) - row)
            b.write_array(
                staged, [rows, depth], lambda i: self.scaled_query(b, head, row + i[0], i[1])
            )
            seen = start, stop = self.seen(b, row, row + rows - 1)
            skipped = start // tile.columns * tile.columns
            b.gemm(
                tile, staged, keys + skipped * depth, scores + skipped, rows=rows, depth=depth,
                panels=dims.ceildiv(stop - skipped, tile.columns), a_stride=depth, c_stride=scores_stride,
            )  # fmt: skip
            with b.loop("r", rows) as r:
                line, own = b.view(scores + r * scores_stride), self.seen(b, row + r, row + r)
                self.weigh(b, line, [*head, row + r], *own, factors + r)
                with b.when(is_extreme(b, probe)):
                    normalize(b, line + own[0], own[1] - own[0], dims.ONE, factors + r)
            for start, stop in self._summed(b, seen, probe) if op.causal else [seen]:
                if op.causal:
                    with b.loop("r", rows) as r:
                        line, own = scores + r * scores_stride, self.seen(b, row + r, row + r)
                        b.fill(line + start, own[0] - start)
                        b.fill(line + own[1], stop - own[1])
                # Part of the depth does not lie together in more than one panel.
                with b.loop("panel", value_panels if op.causal else 1) as panel:
                    right = values + (panel * length + start) * value_tile.columns
                    b.gemm(
                        value_tile, scores + start, right, sums + panel * value_tile.columns,
                        rows=rows, panels=1 if op.causal else value_panels, depth=stop - start,
                        a_stride=scores_stride, c_stride=sums_stride,
                    )  # fmt: skip

            def store(index: Index) -> Scalar:
                r, e = index
                return b.finish([*head, row + r, e], sums[r * sums_stride + e] * factors[r])

            b.nest([rows, width], store)

    def _summed(
        self, b: KernelBuilder, seen: tuple[Dim, Dim], probe: Address
    ) -> Iterator[tuple[Dim, Dim]]:
        """Builds an if, and yields in each branch the range of values that a causal block adds up.

        That is usually the range that the block has `seen`. The others have the weight 0, which
        changes the sum only if one is not finite. So they are added too if the values are extreme.
        """
        for takes_all in b.versions(is_extreme(b, probe)):
            yield self.seen(b, dims.ZERO, self.op.scores_shape[-2] - 1) if takes_all else seen
