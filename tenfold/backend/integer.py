"""`loop.repeat` and `loop.dot` in C."""

from __future__ import annotations

from collections.abc import Sequence

from tenfold.backend.arithmetic import Value
from tenfold.backend.instructions import size_of
from tenfold.backend.writer import Writer
from tenfold.dialects.loop import Dot, Element, IntegerOp
from tenfold.ir.dtypes import I8, I16, I32, U8
from tenfold.targets import Target


def integer_expression(op: IntegerOp, args: Sequence[Value], writer: Writer, target: Target) -> str:
    if not isinstance(op, Dot):
        words = Element(I32, size_of(op.element) // 4)
        copies = ", ".join([f"(i32){args[0]}"] * words.lanes)
        return f"({writer.type(op.element)})({writer.type(words)}){{{copies}}}"
    sums, lhs, rhs = (writer.type(arg.element) for arg in args)
    name = "_".join(["tf_dot", lhs, rhs, *["saturate"] * op.saturate])
    head = f"static inline TF_TARGET {sums} {name}({sums} s, {lhs} a, {rhs} b) {{"
    body = _instructions(op, writer, target) or _lane_by_lane(op)
    writer.prelude[name] = "\n    ".join([head, *body, "return s;"]) + "\n}"
    return f"{name}({', '.join(map(str, args))})"


def _assembly(lines: Sequence[str], outputs: str, inputs: str) -> str:
    text = "; ".join(lines)
    return f'__asm__("{text}" : {outputs} : {inputs});'


def _instructions(op: Dot, writer: Writer, target: Target) -> list[str] | None:
    """Several instructions are one statement, or the compiler would reorder them and spill."""
    if op.element.lanes != target.lanes:
        return None
    dtype, r = (
        op.lhs.type.dtype,
        "w" if target.family == "arm" else "x" if target.lanes < 16 else "v",
    )
    sums, factors = f'"+{r}"(s)', f'"{r}"(a), "{r}"(b)'
    if target.family == "arm":
        if dtype == I8 and target.dot == "sdot":
            return [_assembly(["sdot %0.4s, %1.16b, %2.16b"], sums, factors)]
        if dtype != I16:
            return None
        # Even lanes go to the low half, odd ones to the high. Dots that share an operand share that.
        picks = ", ".join(
            str(2 * lane + byte) for lane in (0, 2, 4, 6, 1, 3, 5, 7) for byte in (0, 1)
        )
        lookup = ["tbl %0.16b, {%1.16b}, %2.16b"]
        return [
            f"const {writer.type(Element(U8, 16))} picks = {{{picks}}};",
            *(_assembly(lookup, f'"=w"({x})', f'"w"({x}), "w"(picks)') for x in "ab"),
            _assembly(["smlal %0.4s, %1.4h, %2.4h"], sums, factors),
            _assembly(["smlal2 %0.4s, %1.8h, %2.8h"], sums, factors),
        ]
    spare = f"{writer.type(op.element)} t;"
    with_spare = f'{sums}, "=&{r}"(t)'
    if op.saturate:
        ones = f"({writer.type(op.element)}){{0}} + 0x10001"
        lines = ["vpmaddubsw %3, %2, %1", "vpmaddwd %4, %1, %1", "vpaddd %1, %0, %0"]
        return [spare, _assembly(lines, with_spare, f'{factors}, "{r}"({ones})')]
    if target.dot == "vnni" and dtype != I8:
        prefix = "%{vex%} " * (target.lanes < 16)
        name = "vpdpbusd" if dtype == U8 else "vpdpwssd"
        return [_assembly([f"{prefix}{name} %2, %1, %0"], sums, factors)]
    if dtype == I16:
        return [spare, _assembly(["vpmaddwd %3, %2, %1", "vpaddd %1, %0, %0"], with_spare, factors)]
    return None


def _lane_by_lane(op: Dot) -> list[str]:
    lanes, pair = op.lhs.type.lanes, "(i64)a[i] * b[i] + (i64)a[i + 1] * b[i + 1]"
    pair = f"tf_max(tf_min({pair}, INT16_MAX), INT16_MIN)" if op.saturate else pair
    lane = f"s[i / {lanes // op.element.lanes}]"
    return [f"for (int i = 0; i < {lanes}; i += 2) {lane} = (i32)({lane} + {pair});"]
