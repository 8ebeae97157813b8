"""Attention in one kernel, which holds the scores of a few queries at a time.

parallel over (batch and head, block of queries)
  pack the head's keys and values, unless the last block did       they stay in L2
  stage the queries, scaled
  scores = queries keys                                            they stay in L1 or L2
  for each query: exponentiate its scores
  sums = scores values; store the epilogue of sums / total
"""

from __future__ import annotations

from tenfold.dialects import nn
from tenfold.dialects.loop import Tile
from tenfold.ir import scalar
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.function import Address, wanted_tasks
from tenfold.lowering.builders.kernel import KernelBuilder
from tenfold.lowering.builders.panels import pack_panels
from tenfold.lowering.schedules.base import Schedule, parameter
from tenfold.lowering.schedules.softmax import CYCLES, exponentiate
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, product
from tenfold.shapes.facts import equal

_ROWS = 6
"""Queries are dealt out to blocks in multiples of this."""


class Attention(Schedule):
    name = "attention"
    op: nn.Attention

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

    def check(self) -> None:
        self.expect_f32()
        self.expect_tile(self.tile)
        self.expect_tile(self.value_tile)
        is_whole = 0 < self.queries < 2**20 and self.queries % _ROWS == 0
        self.expect(is_whole, f"queries must be a positive multiple of {_ROWS}")

    def cost(self) -> float:
        arithmetic = self.nominal(self.flops()) / 4
        return (
            arithmetic + CYCLES * self.nominal(product(self.op.scores_shape))
        ) / self.target.lanes

    def reuse(self, operand: nn.Value) -> float:
        nominal = self.nominal
        if operand in (self.op.mask, self.op.keep):
            return nominal(product(self.op.scores_shape)) / nominal(operand.type.size)
        return self.op.sharing(operand)

    def flops(self) -> Dim:
        depths = self.op.key.type.shape[-1] + self.op.value.type.shape[-1]
        return 2 * product(self.op.scores_shape) * depths

    def emit(self, b: KernelBuilder) -> None:
        op = self.op
        *heads, queries, width = op.result.type.shape
        length, depth = op.key.type.shape[-2:]
        key_panels = dims.ceildiv(length, self.tile.columns)
        value_panels = dims.ceildiv(width, self.value_tile.columns)
        sums_stride = value_panels * self.value_tile.columns
        # One more cache line, so that rows of a power of two do not share cache sets.
        scores_stride = key_panels * self.tile.columns + 16
        held = dims.minimum(self.queries, queries)
        sizes = {
            "keys": key_panels * self.tile.columns * depth,
            "values": sums_stride * length,
            "queries": held * depth,
            "scores": held * scores_stride,
            "sums": held * sums_stride,
            "factors": held,
        }
        scratch = [b.private(name, size) for name, size in sizes.items()]
        wanted = dims.ceildiv(wanted_tasks(1), product(heads))
        tiles = b.let("tiles", dims.ceildiv(queries, _ROWS))
        blocks = b.let(
            "blocks", dims.minimum(dims.maximum(dims.ceildiv(queries, self.queries), wanted), tiles)
        )
        units = (*heads, blocks)
        cost = self.flops() // b.target.lanes
        with b.parallel_for(product(units), cost, per_thread=2) as unit:
            *head, block = b.indices(unit.number, units)
            keys, values, staged, scores, sums, factors = (
                memory(unit.worker) for memory in scratch
            )

            def load(operand: nn.Value, *position: Dim) -> Scalar:
                return b.load(operand, [*op.batch_index(operand, head), *position])

            with b.when(equal(block * (unit.number - unit.first), 0)):
                pack_panels(b, keys, (depth,), length, lambda d, t: load(op.key, t, *d), self.tile)
                pack_panels(
                    b, values, (length,), width, lambda t, e: load(op.value, *t, e), self.value_tile
                )
            row = b.let("row", block * tiles // blocks * _ROWS)
            rows = b.let("rows", dims.minimum((block + 1) * tiles // blocks * _ROWS, queries) - row)
            b.nest(
                [rows, depth],
                lambda i: staged.write(
                    i[0] * depth + i[1], load(op.query, row + i[0], i[1]) * op.scale
                ),
            )
            b.gemm(
                self.tile, staged, keys, scores,
                rows=rows, panels=key_panels, depth=depth, a_stride=depth, c_stride=scores_stride,
            )  # fmt: skip
            with b.loop("r", rows) as r:
                self._weigh(b, b.view(scores + r * scores_stride), [*head, row + r], factors + r)
            b.gemm(
                self.value_tile, scores, values, sums, rows=rows, panels=value_panels, depth=length,
                a_stride=scores_stride, c_stride=sums_stride,
            )  # fmt: skip

            def store(index: Index) -> Scalar:
                r, e = index
                return b.finish([*head, row + r, e], sums[r * sums_stride + e] * factors[r])

            b.nest([rows, width], store)

    def _weigh(self, b: KernelBuilder, scores: Address, query: Index, factor: Address) -> None:
        """Turns one query's scores into weights, which still have to be multiplied by `factor`."""
        op, length = self.op, self.op.key.type.shape[-2]
        total = exponentiate(b, scores, length, lambda t: op.masked(b, scores[t], [*query, t]))
        is_void = total.equals(0) | scalar.is_nan(total) if op.zero_nan else total.equals(0)
        b.compute(factor.write(0, scalar.where(is_void, 1, 1 / total)))
        if op.zero_nan:
            with b.when(b.is_true(b.writer.statement(scalar.is_nan(total)))):
                b.fill(scores, length)
