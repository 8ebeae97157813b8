"""What the kernels of attention share: a softmax that is taken on the way, so that no score is stored."""

from __future__ import annotations

import math

import numpy as np

from tenfold.cuda.builders import KernelBuilder
from tenfold.dialects import nn
from tenfold.ir import scalar
from tenfold.ir.dtypes import F32
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.function import Address
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import at_most


def first_key(op: nn.Attention, query: Dim = dims.ZERO) -> Dim:
    """The first that lies in a query's window."""
    queries, keys = op.scores_shape[-2:]
    return dims.maximum(keys - queries + query - op.window + 1, 0) if op.window else dims.ZERO


def head_element(
    b: KernelBuilder,
    op: nn.Attention,
    operand: nn.Value,
    at: Index,
    row: Dim,
    column: Dim,
    room: int,
) -> Scalar:
    """An element of query, key or value, whose rows are padded with zeros to `room`."""
    size = int(operand.type.shape[-1])
    tests = [at_most(column, size - 1)] * (size < room)
    return b.choose(tests, lambda: op.load(b, operand, at, row, column), lambda: 0)


class RunningSoftmax:
    """For each of a thread's rows: the peak of the scores so far, and the sum of their exponentials."""

    def __init__(self, b: KernelBuilder, rows: int) -> None:
        self.b = b
        self.peaks = b.registers([rows], lambda _: scalar.constant(-np.inf, F32))
        self.totals = b.registers([rows], lambda _: scalar.constant(0, F32))

    @staticmethod
    def share(score: Scalar, peak: Scalar) -> Scalar:
        """The exponential against a peak. It is 0 if all is masked so far."""
        return scalar.apply(
            "exp2", (score - scalar.where(peak.equals(-np.inf), 0, peak)) * math.log2(math.e)
        )

    @classmethod
    def with_sink(cls, total: Scalar, peak: Scalar, sink: Scalar | None) -> Scalar:
        """What a row's sums are divided by. Beside a far larger sink it is infinite, and they become 0."""
        return total if sink is None else total + cls.share(sink, peak)

    def add(self, row: Dim, scores: Address, count: int, members: int) -> Scalar:
        """Turns scores into their exponentials, with the peak of as many threads as share the row.

        Returns the factor for what was summed before. A NaN need not reach the peak: it spoils the total.
        """
        b = self.b
        largest = b.across("larger", b.reduce("larger", [count], lambda q: scores[q[0]]), members)
        peak = b.compute(scalar.apply("larger", largest, self.peaks[row]))
        shrink = b.compute(self.share(self.peaks[row], peak))
        b.compute(self.peaks.write(row, peak))
        b.write_array(scores, [count], lambda q: self.share(scores[q[0]], peak))
        added = b.compute(b.reduce("sum", [count], lambda q: scores[q[0]]))
        b.compute(self.totals.write(row, self.totals[row] * shrink + added))
        return shrink
