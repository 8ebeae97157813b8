"""Appends to a buffer in place.

for each element of the part: store it at its place in the result

`bufferize` sees to it that the result's memory already holds the rest of the buffer.
"""

from __future__ import annotations

from tenfold.dialects.nn.movement import linearize, replaced
from tenfold.dialects.nn.state import Append
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.kernel import BaseKernelBuilder
from tenfold.lowering.schedules.base import BaseSchedule


class AppendInPlace(BaseSchedule):
    name = "append"
    op: Append

    has_epilogue = False

    def cost(self) -> float:
        return 0  # However small the buffer is said to be, no call may touch all of it.

    def emit(self, b: BaseKernelBuilder) -> None:
        op = self.op
        if b.outputs != (op.result,):  # The memory holds another op's result, and not the buffer.
            return b.generic_nest()

        def store(index: Index) -> Scalar:
            place = replaced(index, op.axis, op.start + index[op.axis])
            offset = linearize(place, op.result.type.shape)
            return b.results[0].write(offset, b.load(op.part, index))

        b.nest(op.part.type.shape, store, parallel=True)
