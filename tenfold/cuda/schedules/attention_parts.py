"""Any attention, as three nests."""

from __future__ import annotations

from tenfold.cuda.builders import KernelBuilder
from tenfold.cuda.schedules.attention_rows import AttentionRows, suits_rows
from tenfold.cuda.schedules.base import FEW_ROWS, GpuSchedule
from tenfold.cuda.targets import MICROSECOND
from tenfold.dialects import nn
from tenfold.dialects.nn.movement import linearize
from tenfold.ir import dtypes
from tenfold.ir.scalar import Index
from tenfold.lowering.builders.compose import Source
from tenfold.lowering.builders.function import Address
from tenfold.shapes.dims import product
from tenfold.shapes.facts import at_most


class AttentionInParts(GpuSchedule):
    """Stores the scores, then their softmax, and then mixes the values. Few queries take one kernel."""

    name = "attention_in_parts"
    op: nn.Attention

    def check(self) -> None:
        self.expect(all(0 not in x.type.shape for x in self.op.tensors), "its tensors are empty")

    def cost(self) -> float:
        return self.nominal(self.op.flops()) * 1.5 + 3 * MICROSECOND

    def reuse(self, operand: nn.Value) -> float:
        return 16

    def emit(self, b: KernelBuilder) -> None:
        is_few = at_most(self.op.scores_shape[-2], FEW_ROWS)
        for by_rows in b.versions(is_few) if suits_rows(self.op) else [False]:
            if by_rows:
                AttentionRows(b, self.op).emit()
            else:
                self.emit_many(b)

    def emit_many(self, b: KernelBuilder) -> None:
        op, shape = self.op, self.op.scores_shape
        dtype = dtypes.computed_in(op.query.type.dtype)
        scores, weights = (b.scratch(name, product(shape), dtype) for name in ("scores", "weights"))

        def row_of(tensor: Address, index: Index) -> Source:
            return lambda t: tensor[linearize([*index[:-1], *t], shape)]

        b.write_array(scores, shape, lambda i: op.score(b, i))
        b.write_array(weights, shape, lambda i: op.weights(b, i[:-1], row_of(scores, i))(i[-1:]))
        b.nest(op.result.type.shape, lambda i: b.finish(i, op.mixed(b, row_of(weights, i), i)))
