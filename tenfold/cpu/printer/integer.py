"""`loop.repeat` and `loop.dot` in C."""

from __future__ import annotations

from collections.abc import Sequence

from tenfold.backend.arithmetic import CValue
from tenfold.backend.writer import Writer, size_of
from tenfold.cpu.printer.instructions import Instructions
from tenfold.dialects.loop import Dot, Element, IntegerOp
from tenfold.ir.dtypes import I32


def integer_expression(
    op: IntegerOp, args: Sequence[CValue], writer: Writer, instructions: Instructions
) -> str:
    if not isinstance(op, Dot):
        words = Element(I32, size_of(op.element) // 4)
        copies = ", ".join([f"(i32){args[0]}"] * words.lanes)
        return f"({writer.type(op.element)})({writer.type(words)}){{{copies}}}"
    kind, operands = "saturating_dot" if op.saturate else "dot", [arg.element for arg in args]
    name = instructions.find(kind, operands, op.element) or _lane_by_lane(op, kind, writer)
    return f"{name}({', '.join(map(str, args))})"


def _lane_by_lane(op: Dot, kind: str, writer: Writer) -> str:
    sums, lhs, rhs = map(writer.type, (op.element, op.lhs.type.data, op.rhs.type.data))
    lanes, pair = op.lhs.type.lanes, "(i64)b[i] * c[i] + (i64)b[i + 1] * c[i + 1]"
    pair = f"tf_max(tf_min({pair}, INT16_MAX), INT16_MIN)" if op.saturate else pair
    lane = f"a[i / {lanes // op.element.lanes}]"
    body = [f"for (int i = 0; i < {lanes}; i += 2) {lane} = (i32)({lane} + {pair});", "return a;"]
    return writer.helper(sums, f"tf_{kind}_{lhs}_{rhs}", f"{sums} a, {lhs} b, {rhs} c", body)
