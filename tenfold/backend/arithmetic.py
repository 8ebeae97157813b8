"""The loop dialect's arithmetic on scalars, in C."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tenfold.backend import spelling
from tenfold.backend.writer import Writer
from tenfold.dialects.loop import Element
from tenfold.ir import dtypes
from tenfold.ir.dtypes import BF16, BOOL, F16, F32, U32, U64, Array, DType

WRAPPING = {"add": "+", "sub": "-", "mul": "*"}
BITWISE = {"and": "&", "or": "|", "xor": "^"}
COMPARISONS = {"eq": "==", "lt": "<", "le": "<="}
PARTIAL = {"div": "/", "rem": "%", "shl": "<<", "shr": ">>"}
"""The operators that C leaves undefined for some second operands."""
_LIBM = {"abs": "fabs", "rem": "fmod", "sigmoid": "tf_sigmoid"}


@dataclass(frozen=True)
class CValue:
    """A C variable, or another expression that binds as tightly and costs as little."""

    text: str
    element: Element
    integer: int | None = None
    """What every lane holds, if that is a known integer."""

    def __str__(self) -> str:
        return self.text

    @property
    def dtype(self) -> DType:
        return self.element.dtype

    @property
    def lanes(self) -> int:
        return self.element.lanes


def literal(array: Array) -> CValue:
    known = int(array.item()) if dtypes.is_integer(array.dtype) else None
    return CValue(spelling.literal(array.reshape(())), Element(array.dtype), known)


class ArithmeticPrinter:
    """Prints the arithmetic of one function. Each result is a new C variable. A machine adds vectors."""

    def __init__(self, writer: Writer, has_fma: bool) -> None:
        self._writer, self._type, self._fuses = writer, writer.type, has_fma

    def define(self, element: Element, expression: str) -> CValue:
        return CValue(self._writer.define(self._type(element), expression), element)

    def constant(self, array: Array, lanes: int) -> CValue:
        value = literal(array)
        return replace(self.define(value.element, value.text), integer=value.integer)

    def apply(self, kind: str, args: Sequence[CValue], result: Element) -> CValue:
        """`kind` is a primitive, select, cast or bitcast."""
        if kind in ("cast", "bitcast") and args[0].element == result:
            return args[0]
        return self.define(result, self.expression(kind, args, result))

    def cast(self, value: CValue, dtype: DType) -> CValue:
        return self.apply("cast", [value], Element(dtype, value.lanes))

    def all_of(self, flags: CValue) -> CValue:
        return flags

    def expression(self, kind: str, args: Sequence[CValue], element: Element) -> str:
        a, b, dtype, result = args[0], args[-1], args[0].dtype, element.dtype
        ctype = spelling.scalar_type(result)
        match kind:
            case "select":
                return f"{a} ? {args[1]} : {b}"
            case "cast":
                return _scalar_cast(a.text, dtype, result)
            case "bitcast":
                bits = f"TF_BITCAST({spelling.scalar_type(dtype)}, {ctype}, {a})"
                return f"{bits} != 0" if result == BOOL else bits
            case "larger" | "smaller":
                return f"{a} {'>' if kind == 'larger' else '<'} {b} ? {a} : {b}"
            case "maximum" | "minimum":
                return f"{a} {'>' if kind == 'maximum' else '<'} {b} || {a} != {a} ? {a} : {b}"
            case "not":
                return f"!{a}" if dtype == BOOL else f"({ctype})~{a}"
            case _ if operator := COMPARISONS.get(kind) or BITWISE.get(kind):
                return f"{a} {operator} {b}"
            case _ if dtype.kind != "f":
                return f"({ctype})({_scalar_integer(kind, a, b)})"
            case _:
                formula = float_formula(kind, args) if kind != "fma" or not self._fuses else None
                function = _LIBM.get(kind, kind) + "f" * (dtype == F32)
                return formula or f"{function}({', '.join(map(str, args))})"


def float_formula(kind: str, args: Sequence[CValue]) -> str | None:
    if kind in ("add", "sub", "mul", "div"):
        return f"{args[0]} {WRAPPING.get(kind, '/')} {args[1]}"
    if kind == "fma":
        return f"{args[0]} * {args[1]} + {args[2]}"
    return f"-{args[0]}" if kind == "neg" else None


def is_defined(kind: str, b: CValue) -> bool:
    """Whether C's operator is right for this second operand."""
    if kind not in PARTIAL or b.integer is None:
        return False
    return b.integer > 0 if kind in ("div", "rem") else 0 <= b.integer < 8 * b.dtype.itemsize


def _scalar_integer(kind: str, a: CValue, b: CValue) -> str:
    """Integer arithmetic that wraps. It is done unsigned, in a type too wide to be promoted to int."""
    unsigned = spelling.scalar_type(U64 if a.dtype.itemsize == 8 else U32)
    if kind in WRAPPING:
        return f"({unsigned}){a} {WRAPPING[kind]} ({unsigned}){b}"
    if kind == "neg":
        return f"0 - ({unsigned}){a}"
    if kind == "abs":
        negated = f"{a} < 0 ? 0 - ({unsigned}){a} : ({unsigned}){a}"
        return negated if a.dtype.kind == "i" else a.text
    if kind in ("div", "rem") and is_defined(kind, b):
        return f"{a} {PARTIAL[kind]} {b}"
    return f"tf_{kind}_{a.dtype.kind}({a}, {b})"


def _scalar_cast(text: str, source: DType, dtype: DType) -> str:
    ctype = spelling.scalar_type(dtype)
    if source in (F16, BF16):
        text, source = f"tf_from_{spelling.scalar_type(source)}({text})", F32
    if dtype in (F16, BF16):
        return f"tf_to_{ctype}({text if source.kind == 'f' else f'(f32){text}'})"
    if dtype == BOOL:
        return f"{text} != 0"
    if source.kind == "f" and dtype.kind != "f":
        highest = spelling.literal(np.array(np.iinfo(dtype).max, dtype))
        return f"({ctype})tf_saturate_{dtype.kind}({text}, {highest})"
    return f"({ctype}){text}"
