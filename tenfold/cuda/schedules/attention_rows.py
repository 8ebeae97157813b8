"""Attention for few queries, in one kernel that spreads over the keys.

    a block for each query and each part of the keys, and in it a team of threads for each few keys
      each team: a running softmax over its keys, and their values mixed by it
      join the teams' results, and then in the last block to end those of the parts

A result that is not finite is computed again, as the op defines it.
"""

from __future__ import annotations

import numpy as np

from tenfold.cuda.builders import KernelBuilder
from tenfold.cuda.schedules.base import FEW_ROWS
from tenfold.cuda.schedules.softmax import RunningSoftmax, first_key, head_element
from tenfold.dialects import nn
from tenfold.ir import scalar
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.function import Address
from tenfold.lowering.schedules.base import computes_in_f32
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, product
from tenfold.shapes.facts import at_most

_TEAMS = 32
_KEYS = 4
"""A team loads this many at once."""
_PART = 256
"""The keys that a block takes, as long as the GPU has more blocks."""
_WIDEST = 256


def suits_rows(op: nn.Attention) -> bool:
    widths = [x.type.shape[-1].constant for x in (op.key, op.value)]
    return computes_in_f32(op) and all(n and n <= _WIDEST for n in widths)


class AttentionRows:
    def __init__(self, b: KernelBuilder, op: nn.Attention) -> None:
        self.b, self.op = b, op
        self.depth, self.width = (int(x.type.shape[-1]) for x in (op.key, op.value))
        self.members = 8 if max(self.depth, self.width) <= 64 else 16
        self.runs = [-(-size // (4 * self.members)) for size in (self.depth, self.width)]
        """How many vectors a thread has of a key, and of a value."""
        self.pitch = 4 * self.members * self.runs[1]

    def emit(self) -> None:
        b, op, (*batch, queries, keys) = self.b, self.op, self.op.scores_shape
        items, start = product(batch) * dims.minimum(queries, FEW_ROWS), first_key(op)
        idle = dims.minimum(dims.floordiv(b.target.multiprocessors, dims.maximum(items, 1)), _TEAMS)
        parts = dims.maximum(dims.minimum(dims.ceildiv(keys - start, _PART), idle), 1)
        size = self.pitch + 4
        partials = None if parts == 1 else b.scratch("partials", b.target.multiprocessors * size)
        parts = b.let("parts", parts)
        length = b.let("length", dims.ceildiv(keys - start, parts))
        with b.grid(items * parts, _TEAMS * self.members) as (block, self.thread):
            self.team, self.member = b.unravel(self.thread, (_TEAMS, self.members), "team")
            self.exchange = b.shared("exchange", _TEAMS * (self.pitch + 1))
            item, part = b.unravel(block, (2**31, parts))
            self.index = b.unravel(item, (*batch, queries))
            self.softmax, self.sums = RunningSoftmax(b, 1), b.local(4 * self.runs[1])
            b.fill(self.sums, 4 * self.runs[1])
            first = b.let("first", start + part * length)
            self._attend(first, b.let("stop", dims.minimum(first + length, keys)))
            joined, whole = b.local(3), []
            self._join(joined)
            if partials:
                own = partials + item * parts * size
                whole = b.joined(
                    item,
                    parts,
                    lambda: self._keep(joined, own + part * size),
                    lambda: self._merge(
                        joined, own + dims.minimum(self.team, parts - 1) * size, parts
                    ),
                )
            with b.when(*whole, at_most(self.thread, self.width - 1)):
                total = self.softmax.with_sink(joined[1], joined[0], op.sink(b, self.index))
                index, value = [*self.index, self.thread], b.compute(joined[2] / total)
                for is_finite in b.versions(b.holds((value * 0).equals(0))):
                    b.compute(b.finish(index, value if is_finite else op.element(b, index)))

    def _column(self, i: Index) -> Dim:
        """That of a run and a lane."""
        return 4 * (i[0] * self.members + self.member) + i[1]

    def _rows(self, operand: nn.Value, rows: list[Dim], runs: int) -> list[Address]:
        b, op, at, room = self.b, self.op, self.index[:-1], 4 * self.members * runs
        return [
            b.registers(
                [runs, 4], lambda i: head_element(b, op, operand, at, row, self._column(i), room)
            )
            for row in rows
        ]

    def _attend(self, first: Dim, stop: Dim) -> None:
        b, op, sums, (deep, wide) = self.b, self.op, self.sums, self.runs
        (query,) = self._rows(op.query, [self.index[-1]], deep)
        b.write_array(query, [4 * deep], lambda i: query[i[0]] * op.scales[0])
        with b.strided("round", first, stop, _TEAMS * _KEYS) as base:
            numbers = [base + n * _TEAMS + self.team for n in range(_KEYS)]
            rows = [b.let("key", dims.minimum(number, stop - 1)) for number in numbers]
            keys, values = self._rows(op.key, rows, deep), self._rows(op.value, rows, wide)
            scores = b.local(_KEYS)
            for n, key in enumerate(keys):
                dot = b.reduce("sum", [4 * deep], lambda i: query[i[0]] * key[i[0]])
                score = op.masked(b, b.across("add", dot, self.members), [*self.index, rows[n]])
                exists = scalar.size(numbers[n]) < scalar.size(stop)
                b.compute(scores.write(n, scalar.where(exists, score, -np.inf)))
            shrink = self.softmax.add(dims.ZERO, scores, _KEYS, 1)
            b.write_array(
                sums,
                [4 * wide],
                lambda i: sum(
                    (scores[n] * v[i[0]] for n, v in enumerate(values)), sums[i[0]] * shrink
                ),
            )

    def _join(self, joined: Address) -> None:
        """Gives each thread the teams' peak, their total, and their sum for the column of its number."""
        b, softmax, exchange, pitch = self.b, self.softmax, self.exchange, self.pitch
        peak = b.across("maximum", softmax.peaks[0], _TEAMS, self.members)
        share, totals = b.compute(softmax.share(softmax.peaks[0], peak)), exchange + _TEAMS * pitch
        own = exchange + self.team * pitch
        b.nest(
            [self.runs[1], 4],
            lambda i: own.write(self._column(i), self.sums[4 * i[0] + i[1]] * share),
        )
        with b.when(at_most(self.member, 0)):
            b.compute(totals.write(self.team, softmax.totals[0] * share))
        b.barrier()
        b.compute(joined.write(0, peak))
        with b.when(at_most(self.thread, pitch - 1)):
            b.compute(joined.write(1, b.reduce("sum", [_TEAMS], lambda t: totals[t[0]])))
            b.compute(
                joined.write(
                    2, b.reduce("sum", [_TEAMS], lambda t: exchange[t[0] * pitch + self.thread])
                )
            )

    def _keep(self, joined: Address, into: Address) -> None:
        b = self.b
        with b.when(at_most(self.thread, self.pitch - 1)):
            b.compute(into.write(self.thread, joined[2]))
        with b.when(at_most(self.thread, 0)):
            b.write_array(into + self.pitch, [2], lambda i: joined[i[0]])

    def _merge(self, joined: Address, part: Address, parts: Dim) -> None:
        """Each team takes on the results of one part, and the teams join again."""
        b, softmax = self.b, self.softmax
        peak: Scalar = scalar.where(
            scalar.size(self.team) < scalar.size(parts), part[self.pitch], -np.inf
        )
        b.compute(softmax.peaks.write(0, peak))
        b.compute(softmax.totals.write(0, part[self.pitch + 1]))
        b.write_array(self.sums, [self.runs[1], 4], lambda i: part[self._column(i)])
        self._join(joined)
