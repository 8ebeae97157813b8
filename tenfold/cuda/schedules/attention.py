"""Attention: in one kernel on tensor cores, or for few queries and wide heads in three nests."""

from __future__ import annotations

import numpy as np

from tenfold.cuda.builders import KernelBuilder
from tenfold.cuda.schedules.base import FEW_ROWS, GpuSchedule
from tenfold.cuda.schedules.tiles import DEPTH, PANEL, RUN, Sums, most_stages, stage_right
from tenfold.cuda.targets import MICROSECOND
from tenfold.dialects import nn
from tenfold.dialects.loop.pipelines import WARP_GROUP
from tenfold.dialects.nn.movement import linearize
from tenfold.ir import dtypes, scalar
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.compose import Source
from tenfold.lowering.builders.function import Address
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, DimLike, product
from tenfold.shapes.facts import at_most

_QUERIES, _KEYS = 64, DEPTH
_OWN_KEYS = _KEYS // 4
"""Four threads share the scores of a query."""
_WIDEST = 96
"""The queries and the sums of wider heads would not fit in registers."""


class AttentionInParts(GpuSchedule):
    """Stores the scores, then their softmax, and then mixes the values. Each nest spreads over the keys."""

    name = "attention_in_parts"
    op: nn.Attention

    def check(self) -> None:
        self.expect(all(0 not in x.type.shape for x in self.op.tensors), "its tensors are empty")

    def cost(self) -> float:
        return self.nominal(self.op.flops()) * 1.5 + 3 * MICROSECOND

    def reuse(self, operand: nn.Value) -> float:
        return 16

    def emit(self, b: KernelBuilder) -> None:
        self._in_parts(b, product(self.op.scores_shape))

    def _in_parts(self, b: KernelBuilder, room: Dim) -> None:
        """`room` is the most scores that there can be here."""
        op, shape = self.op, self.op.scores_shape
        dtype = dtypes.computed_in(op.query.type.dtype)
        scores, weights = (b.scratch(name, room, dtype) for name in ("scores", "weights"))

        def row_of(tensor: Address, index: Index) -> Source:
            return lambda t: tensor[linearize([*index[:-1], *t], shape)]

        b.write_array(scores, shape, lambda i: op.score(b, i))
        b.write_array(weights, shape, lambda i: op.weights(b, row_of(scores, i))(i[-1:]))
        b.nest(op.result.type.shape, lambda i: b.finish(i, op.mixed(b, row_of(weights, i), i)))


class TiledAttention(AttentionInParts):
    """The softmax is taken on the way, so no score is stored.

        a block for each 64 queries of a head              they stay in registers, as do the sums
          pipeline over the keys, 32 at a time
            feed: stage the keys, and the values transposed
            use:  scores, their exponentials less the peak so far, and the product with the values

    A thread with a result that is not finite computes its own again, as the op defines them.
    """

    name = "tiled_attention"

    def check(self) -> None:
        self.expect_f32()
        widths = [x.type.shape[-1].constant for x in (self.op.key, self.op.value)]
        self.expect(
            all(n and n <= _WIDEST for n in widths), f"a head has a fixed size, up to {_WIDEST}"
        )

    def cost(self) -> float:
        *batch, queries, keys = self.op.scores_shape
        self.expect(queries.bounds()[1] > FEW_ROWS, "it has too few queries for a tile")
        blocks = self.nominal(product(batch) * dims.ceildiv(queries, _QUERIES))
        waves = -(-blocks // self.target.multiprocessors)
        return MICROSECOND * (2 + waves * self.nominal(dims.ceildiv(keys, _KEYS)))

    def emit(self, b: KernelBuilder) -> None:
        *batch, queries, keys = self.op.scores_shape
        for is_few in b.versions(at_most(queries, FEW_ROWS)):
            if not is_few:
                counts = (*batch, dims.ceildiv(queries, _QUERIES))
                with b.grid(product(counts), WARP_GROUP) as (block, thread):
                    *at, down = b.unravel(block, counts)
                    _Block(self, b, at, down * _QUERIES, thread).emit()
            else:
                self._in_parts(b, product(batch) * dims.minimum(queries, FEW_ROWS) * keys)


class _Block:
    """Writes what one block does. `top` is its first query."""

    def __init__(
        self, schedule: TiledAttention, b: KernelBuilder, at: Index, top: Dim, thread: Dim
    ) -> None:
        self.op, self.b, self.at, self.top, self.quarter = schedule.op, b, at, top, thread % 4
        self.queries, self.keys = self.op.scores_shape[-2:]
        self.depth, self.width = (int(x.type.shape[-1]) for x in (self.op.key, self.op.value))
        self.chunks = -(-self.depth // DEPTH)
        self.sums = Sums(b, thread, int(dims.round_up(self.width, PANEL)))
        self.query, self.peaks, self.totals = b.local(16 * self.chunks), b.local(2), b.local(2)
        self.size = 2 * (self.chunks * _KEYS + self.sums.columns) * DEPTH
        self.stages = min(most_stages(schedule.target, self.size), 3)

    def _row(self, r: Dim) -> Dim:
        """Rows beyond the last query repeat it."""
        return dims.minimum(self.top + self.sums.row(r), self.queries - 1)

    def _element(self, operand: nn.Value, row: Dim, column: Dim, size: int, room: int) -> Scalar:
        tests = [at_most(column, size - 1)] * (size < room)
        return self.b.choose(
            tests, lambda: self.op.load(self.b, operand, self.at, row, column), lambda: 0
        )

    def emit(self) -> None:
        b, op = self.b, self.op

        def query(i: Index) -> Scalar:
            column = i[0] * DEPTH + 4 * i[2] + self.quarter
            return (
                self._element(op.query, self._row(i[1]), column, self.depth, self.chunks * DEPTH)
                * op.scales[0]
            )

        b.write_array(self.query, [self.chunks, 2, 8], query)
        b.write_array(self.peaks, [2], lambda _: scalar.constant(-np.inf, dtypes.F32))
        b.fill(self.totals, 2)
        b.pipeline(dims.ceildiv(self.keys, _KEYS), self.size, self.stages, self._feed, self._use)
        self._finish()

    def _tile(self, stage: Address, chunk: DimLike) -> Address:
        """That of a chunk of the keys. The values' comes after the last."""
        return stage + chunk * 2 * _KEYS * DEPTH

    def _feed(self, step: Dim, stage: Address) -> None:
        b, op = self.b, self.op

        def key(number: Dim) -> Dim:
            return dims.minimum(step * _KEYS + number, self.keys - 1)

        # The scores must come out in the order in which the next product takes its left operand.
        def place(number: Dim) -> Dim:
            return number // 8 * 8 + number % 4 * 2 + number // 4 % 2

        for chunk in range(self.chunks):
            stage_right(
                b,
                self._tile(stage, chunk),
                _KEYS,
                lambda t, d: self._element(
                    op.key, key(t), chunk * DEPTH + d, self.depth, (chunk + 1) * DEPTH
                ),
                place,
            )
        columns = self.sums.columns
        values = self._tile(stage, self.chunks)
        stage_right(
            b, values, columns, lambda e, t: self._element(op.value, key(t), e, self.width, columns)
        )

    def _use(self, step: Dim, stage: Address) -> None:
        b, sums = self.b, self.sums
        b.fill(scores := b.local(2 * _OWN_KEYS), 2 * _OWN_KEYS)
        for chunk in range(self.chunks):
            b.multiply(scores, self.query + 16 * chunk, self._tile(stage, chunk), _KEYS)
        with b.loop("r", 2, unroll=True) as r:
            own, row = scores + r * _OWN_KEYS, b.let("row", self._row(r))

            def masked(q: Index) -> Scalar:
                key = step * _KEYS + 4 * q[0] + self.quarter
                score = self.op.masked(
                    b, own[q[0]], [*self.at, row, dims.minimum(key, self.keys - 1)]
                )
                return scalar.where(scalar.size(key) < scalar.size(self.keys), score, -np.inf)

            b.write_array(own, [_OWN_KEYS], masked)
            largest = b.across("maximum", b.reduce("max", [_OWN_KEYS], lambda q: own[q[0]]), 4)
            peak = b.compute(scalar.maximum(largest, self.peaks[r]))
            base = b.compute(scalar.where(peak.equals(-np.inf), 0, peak))
            shrink = b.compute(scalar.exp(self.peaks[r] - base))
            b.compute(self.peaks.write(r, peak))
            b.write_array(own, [_OWN_KEYS], lambda q: scalar.exp(own[q[0]] - base))
            added = b.compute(b.reduce("sum", [_OWN_KEYS], lambda q: own[q[0]]))
            b.compute(self.totals.write(r, self.totals[r] * shrink + added))
            earlier = sums.registers + r * sums.each_row
            b.write_array(earlier, [sums.each_row], lambda i: earlier[i[0]] * shrink)
        b.multiply(sums.registers, scores, self._tile(stage, self.chunks), sums.columns)

    def _finish(self) -> None:
        b, op, sums, top = self.b, self.op, self.sums, self.top
        with b.loop("r", 2, unroll=True) as r:
            total, own = b.across("add", self.totals[r], 4), sums.registers + r * sums.each_row
            factor = b.compute(
                1 / (scalar.where(total.equals(0), 1, total) if op.zero_nan else total)
            )
            b.write_array(own, [sums.each_row], lambda i: own[i[0]] * factor)

        def store(row: Dim, column: Dim, value: Scalar | None = None) -> Scalar:
            index = [*self.at, top + row, column]
            return b.finish(index, op.element(b, index) if value is None else value)

        rows, columns = self.queries - top, dims.dim(self.width)
        for are_finite in b.versions(b.holds(sums.are_finite())):
            if are_finite:
                sums.store(rows, columns, store, self.width % RUN == 0)
            else:
                sums.store_again(rows, columns, store)
