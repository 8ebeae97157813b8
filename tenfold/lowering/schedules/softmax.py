"""Softmax along the last axis, with one exp for each element.

parallel over rows                 the row stays in L1
  stage the row, and find its maximum
  replace it with exp(x - maximum), and sum that
  store the epilogue of row / sum
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tenfold.dialects import dims, nn
from tenfold.dialects.dims import Dim
from tenfold.dialects.nn.movement import delinearize
from tenfold.dialects.scalar import Scalar
from tenfold.lowering.codegen.code import Memory
from tenfold.lowering.codegen.compose import Composer
from tenfold.lowering.codegen.maths import exp_of_nonpositive
from tenfold.lowering.codegen.nest import nest, shares
from tenfold.lowering.kernel import Kernel
from tenfold.lowering.options import Tuning
from tenfold.lowering.schedules.base import Schedule, computes_in_f32


def exponentiate(b: Composer, row: Memory, length: Dim, element: Callable[[Dim], Scalar]) -> Scalar:
    """Leaves exp(element - maximum) in `row`, and returns the sum. A NaN makes the sum NaN."""

    def staged(i: Dim) -> Scalar:
        return row[i] if element(i) is row[i] else row.write(i, element(i))

    peak = b.emitter.pin(b.reduce("larger", [length], lambda i: staged(*i)))
    total = b.reduce(
        "sum", [length], lambda i: row.write(i[0], exp_of_nonpositive(row[i[0]] - peak))
    )
    return b.emitter.pin(total)


@dataclass(frozen=True)
class RowSoftmax(Schedule):
    name = "softmax"
    op: nn.Softmax

    @staticmethod
    def match(op: nn.Op, tuning: Tuning) -> Schedule | None:
        if not isinstance(op, nn.Softmax) or not computes_in_f32(op):
            return None
        shape = op.input.type.shape
        is_long = tuning.nominal.generous(shape[op.axis]) >= 2 * tuning.target.lanes
        return RowSoftmax(op) if is_long and dims.product(shape[op.axis + 1 :]) == 1 else None

    def emit(self, kernel: Kernel) -> None:
        code, b, op = kernel.code, kernel.b, self.op
        outer, length = op.input.type.shape[: op.axis], op.input.type.shape[op.axis]
        rest = [dims.ZERO] * (op.input.type.rank - op.axis - 1)
        rows = kernel.private("row", length)
        for unit, _, worker in shares(code, dims.product(outer), 3 * op.input.type.size):
            row, index = rows(worker), delinearize(unit, outer)
            total = exponentiate(b, row, length, lambda i: b.load(op.input, [*index, i, *rest]))
            nest(
                b,
                [length],
                lambda i: [kernel.finish(op, [*index, *i, *rest], row[i[0]] * (1 / total))],
            )
