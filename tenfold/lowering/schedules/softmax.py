"""Softmax, with one exp for each element.

parallel over rows, or strips of neighbouring columns             they stay in L1 or L2
  stage them, and find their maxima
  replace them with exp(x - maximum), and sum that
  store the epilogue of each over its sum
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tenfold.dialects import nn
from tenfold.dialects.nn.movement import delinearize
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.compose import Composer
from tenfold.lowering.builders.function import Address, atom_of
from tenfold.lowering.builders.kernel import KernelBuilder
from tenfold.lowering.maths import exp_of_nonpositive
from tenfold.lowering.schedules.base import Schedule, computes_in_f32
from tenfold.lowering.tuning import Tuning
from tenfold.lowering.vectorize.nests import leading, nest, parallel_for
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, Shape

_STRIP = 32
"""The columns of a strip are a multiple of this."""


def exponentiate(
    b: Composer, row: Address, length: Dim, element: Callable[[Dim], Scalar]
) -> Scalar:
    """Leaves exp(element - maximum) in `row`, and returns the sum. A NaN makes the sum NaN."""

    def staged(i: Dim) -> Scalar:
        return row[i] if element(i) is row[i] else row.write(i, element(i))

    peak = b.emitter.pin(b.reduce("larger", [length], lambda i: staged(*i)))
    total = b.reduce(
        "sum", [length], lambda i: row.write(i[0], exp_of_nonpositive(row[i[0]] - peak))
    )
    return b.emitter.pin(total)


@dataclass(frozen=True)
class Softmax(Schedule):
    name = "softmax"
    op: nn.Softmax

    @staticmethod
    def match(op: nn.Op, tuning: Tuning) -> Schedule | None:
        if not isinstance(op, nn.Softmax) or not computes_in_f32(op):
            return None
        shape, lanes = op.input.type.shape, tuning.target.lanes
        columns = dims.product(shape[op.axis + 1 :])
        in_lanes, least = (shape[op.axis], 2 * lanes) if columns == 1 else (columns, lanes // 2)
        return Softmax(op) if tuning.nominal.generous(in_lanes) >= least else None

    def emit(self, kernel: KernelBuilder) -> None:
        shape, axis = self.op.input.type.shape, self.op.axis
        emit = self._rows if dims.product(shape[axis + 1 :]) == 1 else self._strips
        emit(kernel, shape[:axis], shape[axis], shape[axis + 1 :])

    def _rows(self, kernel: KernelBuilder, outer: Shape, length: Dim, inner: Shape) -> None:
        code, b, op = kernel.code, kernel.b, self.op
        rows, rest = kernel.private("row", length), [dims.ZERO] * len(inner)
        for unit, _, worker in parallel_for(code, dims.product(outer), 3 * op.input.type.size):
            row, index = rows(worker), delinearize(unit, outer)
            total = exponentiate(b, row, length, lambda i: b.load(op.input, [*index, i, *rest]))
            nest(
                b,
                [length],
                lambda i: [kernel.finish(op, [*index, *i, *rest], row[i[0]] * (1 / total))],
            )

    def _strips(self, kernel: KernelBuilder, outer: Shape, length: Dim, inner: Shape) -> None:
        code, b, op = kernel.code, kernel.b, self.op
        # A strip crosses the later axes if the elements lie that way, and else takes one of them.
        *others, columns = inner
        flat = code.symbol("column", dims.product(inner))
        probe = b.load(
            op.input, [*(dims.ZERO for _ in (*outer, length)), *delinearize(flat, inner)]
        )
        if probe.kind == "load" and b.graph.stride(probe.data.offset, atom_of(flat)) == 1:
            others, columns = [], dims.product(inner)
        width = _STRIP * max(min(code.target.l1 // (8 * _STRIP * code.nominal(length)), 8), 1)
        private = kernel.private("strip", (length + 1) * width)
        units = (*outer, *others, code.let("strips", dims.ceildiv(columns, width)))
        for unit, _, worker in parallel_for(code, dims.product(units), 3 * op.input.type.size):
            *place, part = (code.let("u", i) for i in delinearize(unit, units))
            count = leading(code, dims.minimum(width, columns - part * width), columns, width)
            totals = private(worker)
            strip = totals + width

            def index(i: Dim, j: Dim) -> Index:
                rest = delinearize(part * width + j, inner[len(others) :])
                return [*place[: len(outer)], i, *place[len(outer) :], *rest]

            def stage(at: Index) -> list[Scalar]:
                return [strip.write(at[0] * width + at[1], b.load(op.input, index(*at)))]

            def weigh(j: Index) -> list[Scalar]:
                cells = strip + j[0]
                peak = b.reduce("larger", [length], lambda i: cells[i[0] * width])

                def weight(i: Index) -> Scalar:
                    return cells.write(i[0] * width, exp_of_nonpositive(cells[i[0] * width] - peak))

                return [totals.write(j[0], 1 / b.reduce("sum", [length], weight))]

            def store(at: Index) -> list[Scalar]:
                return [kernel.finish(op, index(*at), strip[at[0] * width + at[1]] * totals[at[1]])]

            nest(b, [length, count], stage)
            nest(b, [count], weigh)
            nest(b, [length, count], store)
