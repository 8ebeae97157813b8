"""Attention in one kernel, which holds the scores of a few queries at a time.

parallel over (batch and head, block of queries)
  pack the head's keys and values, unless the last block did       they stay in L2
  stage the queries, scaled
  scores = queries keys                                            they stay in L1 or L2
  for each query: exponentiate its scores
  sums = scores values; store the epilogue of sums / total
"""

from __future__ import annotations

from dataclasses import dataclass

from tenfold.dialects import nn
from tenfold.dialects.nn.movement import delinearize
from tenfold.ir import scalar
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.function import Address
from tenfold.lowering.builders.kernel import KernelBuilder
from tenfold.lowering.schedules.base import Schedule, computes_in_f32
from tenfold.lowering.schedules.gemm.matrices import pack_panels
from tenfold.lowering.schedules.softmax import exponentiate
from tenfold.lowering.schedules.tile import Tile
from tenfold.lowering.tuning import Tuning
from tenfold.lowering.vectorize.nests import fill, nest, parallel_for, wanted_tasks
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, product
from tenfold.shapes.facts import equal


@dataclass(frozen=True)
class Attention(Schedule):
    name = "attention"
    op: nn.Attention
    tuning: Tuning

    @staticmethod
    def match(op: nn.Op, tuning: Tuning) -> Schedule | None:
        return (
            Attention(op, tuning) if isinstance(op, nn.Attention) and computes_in_f32(op) else None
        )

    def reuse(self, operand: nn.Value) -> float:
        nominal = self.tuning.nominal
        if operand in (self.op.mask, self.op.keep):
            return nominal(product(self.op.scores_shape)) / nominal(operand.type.size)
        return self.op.sharing(operand)

    def flops(self) -> Dim:
        depths = self.op.key.type.shape[-1] + self.op.value.type.shape[-1]
        return 2 * product(self.op.scores_shape) * depths

    def emit(self, kernel: KernelBuilder) -> None:
        code, b, op = kernel.code, kernel.b, self.op
        *heads, queries, width = op.result.type.shape
        length, depth = op.key.type.shape[-2:]
        by_key, by_value = (Tile.choose(code.target, n) for n in (length, width))
        key_panels, value_panels = (
            dims.ceildiv(length, by_key.width),
            dims.ceildiv(width, by_value.width),
        )
        # One more cache line, so that rows of a power of two do not share cache sets.
        scores_stride, sums_stride = key_panels * by_key.width + 16, value_panels * by_value.width
        most = 24 if code.nominal(length) * 4 * 48 > code.target.l2 // 2 else 48
        held = dims.minimum(most, queries)
        sizes = {
            "keys": key_panels * by_key.width * depth,
            "values": sums_stride * length,
            "queries": held * depth,
            "scores": held * scores_stride,
            "sums": held * sums_stride,
            "factors": held,
        }
        scratch = [kernel.private(name, size) for name, size in sizes.items()]
        wanted = dims.ceildiv(wanted_tasks(1), product(heads))
        tiles = code.let("tiles", dims.ceildiv(queries, 6))
        blocks = code.let(
            "blocks", dims.minimum(dims.maximum(dims.ceildiv(queries, most), wanted), tiles)
        )
        units = (*heads, blocks)
        cost = self.flops() // code.target.lanes
        for unit, first_unit, worker in parallel_for(code, product(units), cost, per_thread=2):
            *head, block = (code.let("u", part) for part in delinearize(unit, units))
            keys, values, staged, scores, sums, factors = (memory(worker) for memory in scratch)

            def load(operand: nn.Value, *position: Dim) -> Scalar:
                return b.load(operand, [*op.batch_index(operand, head), *position])

            for _ in code.when(equal(block * (unit - first_unit), 0)):
                pack_panels(b, by_key, keys, (depth,), length, lambda d, t: load(op.key, t, *d))
                pack_panels(
                    b, by_value, values, (length,), width, lambda t, e: load(op.value, *t, e)
                )
            row = code.let("row", block * tiles // blocks * 6)
            rows = code.let("rows", dims.minimum((block + 1) * tiles // blocks * 6, queries) - row)
            nest(
                b,
                [rows, depth],
                lambda i: [
                    staged.write(i[0] * depth + i[1], load(op.query, row + i[0], i[1]) * op.scale)
                ],
            )
            by_key.multiply(
                code,
                staged,
                keys,
                scores,
                rows=rows,
                panels=key_panels,
                depth=depth,
                a_stride=depth,
                c_stride=scores_stride,
            )
            with code.loop("r", rows) as r:
                self._weigh(
                    kernel, code.view(scores + r * scores_stride), [*head, row + r], factors + r
                )
            by_value.multiply(
                code,
                scores,
                values,
                sums,
                rows=rows,
                panels=value_panels,
                depth=length,
                a_stride=scores_stride,
                c_stride=sums_stride,
            )

            def store(index: Index) -> list[Scalar]:
                r, e = index
                return [
                    kernel.finish(op, [*head, row + r, e], sums[r * sums_stride + e] * factors[r])
                ]

            nest(b, [rows, width], store)

    def _weigh(self, kernel: KernelBuilder, scores: Address, query: Index, factor: Address) -> None:
        """Turns one query's scores into weights, which still have to be multiplied by `factor`."""
        b, op, length = kernel.b, self.op, self.op.key.type.shape[-2]
        total = exponentiate(b, scores, length, lambda t: op.masked(b, scores[t], [*query, t]))
        is_void = total.equals(0) | scalar.is_nan(total) if op.zero_nan else total.equals(0)
        b.emitter.run(factor.write(0, scalar.where(is_void, 1, 1 / total)))
        if op.zero_nan:
            for is_nan in kernel.code.when_true(b.emitter.emit(scalar.is_nan(total))[0]):
                if is_nan:
                    fill(b, scores, length)
