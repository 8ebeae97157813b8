"""What the schedules of attention share, and their loops for a single query.

One query, as in a step of a decoder, would not repay packing the keys and values:

parallel over (batch, heads that share their keys and values)
  scores = dot products with the keys, which are read once where they lie
  for each head: turn its scores into weights
  for each run of values: add it to each head's sums               the run stays in L1
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Generator, Mapping
from contextlib import contextmanager

from tenfold.cpu.builders import SHORT, KernelBuilder
from tenfold.cpu.schedules.base import Schedule
from tenfold.cpu.schedules.softmax import exponentiate
from tenfold.dialects import nn
from tenfold.ir import scalar
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.compose import Source
from tenfold.lowering.builders.function import Address, atom_of
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, DimLike, product
from tenfold.shapes.facts import Condition, at_most, equal

WEIGHING = 10
"""The cycles that turn one vector of scores into weights."""

_RUN = 64
"""How many values a single query adds up at a time."""

_LEAST_NORMAL = 2.0**-126


def write_probe(b: KernelBuilder, probe: Address, shape: Index, value: Source) -> None:
    """Records in `probe` whether a head's values are extreme, which `is_extreme` reads back.

    They are if their sum, with weights of at most 1, might not be finite. The record is then NaN.
    """
    total = b.reduce("sum", shape, lambda index: abs(value(index)))
    b.compute(probe.write(0, total * 2 * 0))


def is_extreme(b: KernelBuilder, probe: Address) -> Condition:
    return b.holds(scalar.is_nan(probe[0]))


def normalize(
    b: KernelBuilder, weights: Address, length: Dim, queries: Dim, factors: Address
) -> None:
    """Multiplies each query's column of weights by its factor, so that no sum exceeds its values.

    That costs a pass, which a block of queries spares itself unless its values are extreme.
    """

    def store(index: Index) -> Scalar:
        place, factor = weights + (index[0] * queries + index[1]), factors[index[1]]
        # Subnormal weights would be slow.
        return place.write(0, scalar.where(place[0] < _LEAST_NORMAL / factor, 0, place[0]) * factor)

    b.nest([length, queries], store, schedule=SHORT)
    b.write_array(factors, [queries], lambda j: factors[j[0]] / factors[j[0]])


class Attention(Schedule):
    """The base of both schedules, which differ in how `blocks` takes several queries."""

    op: nn.Attention

    @abstractmethod
    def blocks(self, b: KernelBuilder) -> None:
        """Writes the loops for any number of queries."""

    def reuse(self, operand: nn.Value) -> float:
        nominal = self.nominal
        if operand in (self.op.mask, self.op.keep, self.op.sinks):
            return nominal(product(self.op.scores_shape)) / nominal(operand.type.size)
        return self.op.sharing(operand)

    @property
    def group(self) -> int:
        """How many neighbouring heads share their keys and values."""
        op = self.op
        heads = (op.result.type.shape[-3].constant or 1) if op.result.type.rank > 2 else 1
        shapes = {x: x.type.shape[-3:-2] for x in (op.key, op.value)}
        return math.gcd(
            *(heads if shape in ((), (1,)) else op.sharing(x) for x, shape in shapes.items())
        )

    def emit(self, b: KernelBuilder) -> None:
        queries, length = self.op.scores_shape[-2:]
        # The case of one query hardly matters where the keys are as few, or queries are pixels.
        if queries == length or any(len(term) > 1 for term in queries.terms):
            return self.blocks(b)
        b.if_else([at_most(queries, 1)], lambda: self._single(b), lambda: self.blocks(b))

    def load(self, b: KernelBuilder, operand: nn.Value, head: Index, *position: Dim) -> Scalar:
        return b.load(operand, [*self.op.batch_index(operand, head), *position])

    def scaled_query(self, b: KernelBuilder, head: Index, query: Dim, d: Dim) -> Scalar:
        return self.load(b, self.op.query, head, query, d) * self.op.scales[0]

    @contextmanager
    def each_block(
        self, b: KernelBuilder, blocks: Dim, sizes: Mapping[str, DimLike]
    ) -> Generator[tuple[Index, Dim, Condition, list[Address]]]:
        """The parallel loop over the heads, and over the `blocks` of queries of each.

        It gives the head, the number of the block, the condition under which the head's keys and
        values are not staged yet, and the worker's scratch memory for each of the `sizes`.
        """
        scratch = [b.private(name, size) for name, size in sizes.items()]
        units = (*self.op.result.type.shape[:-2], blocks)
        cost = self.op.flops() // b.target.lanes
        with b.parallel_for(product(units), cost, per_thread=2) as unit:
            *head, block = b.indices(unit.number, units)
            member = head[-1] % self.group if head else 0
            # Either the task has just begun, or this is the first block of a group of heads.
            is_new_head = equal((block + member) * (unit.number - unit.first), 0)
            yield head, block, is_new_head, [each(unit.worker) for each in scratch]

    def seen(self, b: KernelBuilder, first: Dim, last: Dim) -> tuple[Dim, Dim]:
        """The start and the stop of the keys that any of the queries from `first` to `last` sees."""
        op, (queries, length) = self.op, self.op.scores_shape[-2:]
        if not op.causal:
            return dims.ZERO, length
        start = dims.maximum(length - queries + first + 1 - op.window, 0) if op.window else 0
        return b.let("start", start), b.let("stop", dims.maximum(length - queries + last + 1, 0))

    def _single(self, b: KernelBuilder) -> None:
        op, group, query = self.op, self.group, dims.ZERO
        *heads, _, width = op.result.type.shape
        length, depth = op.key.type.shape[-2:]
        sizes = {"query": depth, "line": length, "sum": width, "factor": 1}
        scratch = [b.private(name, group * size) for name, size in sizes.items()]
        units = (*heads[:-1], *(count // group for count in heads[-1:]))
        start, stop = self.seen(b, query, query)
        with b.parallel_for(product(units), product(heads) * length * (depth + width) // 4) as unit:
            place = b.indices(unit.number, units)
            staged, scores, sums, factors = (each(unit.worker) for each in scratch)

            def head(member: DimLike) -> list[Dim]:
                return [*place[:-1], *(last * group + member for last in place[-1:])]

            def score(index: Index) -> Scalar:
                t, g = start + index[0], index[1]

                def term(d: Index) -> Scalar:
                    return staged[g * depth + d[0]] * self.load(b, op.key, head(0), t, *d)

                return scores.write(g * length + t, b.reduce("sum", [depth], term))

            b.write_array(
                staged, [group, depth], lambda i: self.scaled_query(b, head(i[0]), query, i[1])
            )
            dots = self._along_rows(
                b, op.key, "lanes = none, unroll = [i0 by {steps}, i1 by {heads}]", 4
            )
            b.nest([stop - start, group], score, schedule=dots)
            with b.loop("g", group) as g:
                line = b.view(scores + g * length)
                self.weigh(b, line, [*head(g), query], start, stop, factors + g)
                normalize(b, line + start, stop - start, dims.ONE, factors + g)
            b.fill(sums, group * width)
            with b.loop("run", dims.ceildiv(stop - start, _RUN)) as run:
                first = b.let("first", start + run * _RUN)
                count = b.let("count", dims.minimum(stop - first, _RUN))

                def add(index: Index) -> Scalar:
                    g, e = index

                    def term(t: Index) -> Scalar:
                        value = self.load(b, op.value, head(0), first + t[0], e)
                        return scores[g * length + first + t[0]] * value

                    return sums.write(
                        g * width + e, sums[g * width + e] + b.reduce("sum", [count], term)
                    )

                mixes = "lanes = i1, unroll = [i0 by {heads}, i1 by {steps}]"
                b.nest([group, width], add, schedule=self._along_rows(b, op.value, mixes, 12))

            def store(index: Index) -> Scalar:
                g, e = index
                return b.finish([*head(g), query, e], sums[g * width + e] * factors[g])

            b.nest([group, width], store)

    def _along_rows(
        self, b: KernelBuilder, operand: nn.Value, schedule: str, sums: int
    ) -> str | None:
        """The schedule of a single query's nest, if the operand's rows can fill the lanes.

        Several `{heads}` share each load, and with `{steps}` of the other loop they have about `sums` sums.
        """
        *outer, size = operand.type.shape
        column = b.symbol("column", size)
        nodes = b.graph.walk([b.load(operand, [*(dims.ZERO for _ in outer), column])])
        strides = {
            b.graph.stride(n.data.offset, atom_of(column)) for n in nodes if n.kind == "load"
        }
        heads = next(n for n in (4, 3, 2, 1) if self.group % n == 0)
        is_dense = strides <= {dims.ZERO, dims.ONE} and size.is_multiple_of(4 * self.target.lanes)
        return (
            schedule.format(heads=heads, steps=4 if heads * 4 <= sums else 2) if is_dense else None
        )

    def weigh(
        self,
        b: KernelBuilder,
        scores: Address,
        query: Index,
        start: Dim,
        stop: Dim,
        factor: Address,
    ) -> None:
        """Turns one query's scores into weights, which still have to be multiplied by `factor`."""
        op, seen = self.op, scores + start
        total = exponentiate(
            b,
            seen,
            stop - start,
            lambda t: op.biased(b, seen[t], [*query, start + t]),
            op.sink(b, query),
        )
        b.compute(factor.write(0, self.factor(total)))
        if op.zero_nan:
            with b.when(b.holds(scalar.is_nan(total))):
                b.fill(seen, stop - start)

    def factor(self, total: Scalar) -> Scalar:
        """What a query's sums are multiplied by, given the total of its weights."""
        op, length = self.op, self.op.key.type.shape[-2]
        is_void = total.equals(0) | scalar.is_nan(total) if op.zero_nan else total.equals(0)
        if op.causal and not op.zero_nan:
            is_void &= scalar.size(length).equals(0)  # To see none of some keys gives NaN.
        return scalar.where(is_void, 1, 1 / total)
