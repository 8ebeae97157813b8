"""The schedule `attention_by_columns`, in which the queries fill the lanes.

    parallel over (batch and head, panel of queries)
      stage the head's keys, and its values transposed, unless the last panel did     they stay in L2
      pack the queries, scaled
      scores = keys queries, which are a panel themselves                 they stay in L1 or L2
      exponentiate the scores, down the columns
      sums = values scores; store the epilogue of sums / total, transposed

Nothing is summed across lanes, and a narrow head leaves none empty. So it suits few keys or small heads.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

from tenfold.cpu.builders import KernelBuilder
from tenfold.cpu.schedules.attention.base import (
    WEIGHING,
    Attention,
    is_extreme,
    normalize,
    write_probe,
)
from tenfold.cpu.schedules.costs import staging_cycles, tile_cycles
from tenfold.cpu.schedules.softmax import exponentiate_column
from tenfold.dialects.loop import Tile
from tenfold.ir import scalar
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.function import Address
from tenfold.lowering.schedules.base import parameter
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import at_most


class ByColumns(Attention):
    name = "attention_by_columns"

    @parameter
    def tile(self) -> Tile:
        """The register tile of both products. Its columns are the queries of a task."""
        queries = self.op.scores_shape[-2]
        return self.best_tile(queries if queries.constant else 2 * self.target.lanes)

    def candidates(self) -> Iterable[Mapping[str, object]]:
        return self.tiles_for("tile")

    def check(self) -> None:
        self.expect_f32()
        self.expect_tile(self.tile)
        self.expect(not self.op.sinks, "it has sinks")
        self.expect(not self.op.causal, "causal queries see different keys")
        masks = (mask.type.shape[-2:-1] for mask in (self.op.mask, self.op.keep) if mask)
        self.expect(all(shape in ((), (1,)) for shape in masks), "the mask differs between queries")

    def cost(self) -> float:
        *heads, queries, width = map(self.nominal, self.op.result.type.shape)
        length, depth = map(self.nominal, self.op.key.type.shape[-2:])
        target, columns = self.target, self.tile.columns
        self.expect(target.lanes > 1, "the target has no lanes to fill")
        products = tile_cycles(target, length, depth, columns) + tile_cycles(
            target, width, length, columns
        )
        transposes = 2 * staging_cycles(target, columns * (depth + width))
        panel = products + WEIGHING * length * columns / target.lanes + transposes
        return math.prod(heads) * -(-queries // columns) * panel

    def blocks(self, b: KernelBuilder) -> None:
        op, tile, columns = self.op, self.tile, self.tile.columns
        queries, width = op.result.type.shape[-2:]
        length, depth = op.key.type.shape[-2:]
        # An odd number of cache lines, so that the rows of values fall into different cache sets.
        stride = dims.round_up(length, 32) + 16
        sizes = {
            "keys": length * depth,
            "values": width * stride,
            "queries": depth * columns,
            "scores": length * columns,
            "sums": width * columns,
            "totals": columns,
            "probe": 1,
        }
        panels = b.let("panels", dims.ceildiv(queries, columns))
        with self.each_block(b, panels, sizes) as (head, panel, is_new_head, scratch):
            keys, values, packed, scores, sums, totals, probe = scratch
            with b.when(is_new_head):
                b.write_array(keys, [length, depth], lambda i: self.load(b, op.key, head, *i))
                b.write_array(
                    values, [length, width], lambda i: self.load(b, op.value, head, *i), [1, stride]
                )
                write_probe(b, probe, [width, length], lambda i: values[i[0] * stride + i[1]])
            first = panel * columns
            count = b.let("count", dims.minimum(queries - first, columns))
            with b.when(at_most(count, columns - 1)):
                b.fill(packed, depth * columns)

            def query(index: Index) -> Scalar:
                return self.scaled_query(b, head, first + index[0], index[1])

            def store(index: Index) -> Scalar:
                j, e = index
                return b.finish([*head, first + j, e], sums[e * columns + j] * totals[j])

            b.write_array(packed, [count, depth], query, [1, columns])
            b.gemm(
                tile,
                keys,
                packed,
                scores,
                rows=length,
                panels=1,
                depth=depth,
                a_stride=depth,
                c_stride=columns,
            )
            self._weigh_columns(b, scores, totals, head)
            with b.when(is_extreme(b, probe)):
                normalize(b, scores, length, dims.dim(columns), totals)
            b.gemm(
                tile,
                values,
                scores,
                sums,
                rows=width,
                panels=1,
                depth=length,
                a_stride=stride,
                c_stride=columns,
            )
            b.nest([count, width], store)

    def _weigh_columns(
        self, b: KernelBuilder, scores: Address, totals: Address, head: Index
    ) -> None:
        """Turns scores into weights, and leaves in `totals` what they must be multiplied by."""
        op, length, columns = self.op, self.op.key.type.shape[-2], self.tile.columns

        def weigh(j: Index) -> Scalar:
            def biased(t: Dim) -> Scalar:
                return op.biased(b, scores[t * columns + j[0]], [*head, dims.ZERO, t])

            return exponentiate_column(b, scores + j[0], columns, length, biased)

        def cleared(index: Index) -> Scalar:
            t, j = index
            return scalar.where(scalar.is_nan(totals[j]), 0, scores[t * columns + j])

        b.write_array(totals, [columns], weigh)
        if op.zero_nan:
            total = b.reduce("sum", [columns], lambda j: totals[j[0]])
            with b.when(b.holds(scalar.is_nan(total))):
                b.write_array(scores, [length, columns], cleared)
        b.write_array(totals, [columns], lambda j: self.factor(totals[j[0]]))
