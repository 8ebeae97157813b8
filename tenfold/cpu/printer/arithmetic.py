"""Arithmetic on vectors, in C.

An op is an instruction if the target has one, else an operator of the vector extensions if one means
the same, and else the scalar op on each lane.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tenfold.backend import spelling
from tenfold.backend.arithmetic import (
    BITWISE,
    COMPARISONS,
    PARTIAL,
    WRAPPING,
    ArithmeticPrinter,
    CValue,
    float_formula,
    is_defined,
    literal,
)
from tenfold.backend.writer import Writer, size_of
from tenfold.cpu.printer.instructions import Instructions
from tenfold.cpu.targets.target import Target
from tenfold.dialects.loop import Element
from tenfold.ir import dtypes
from tenfold.ir.dtypes import BF16, BOOL, F16, F32, F64, I32, U16, U32, Array


def _integers(kind: str, like: Element) -> Element:
    """Signed or unsigned lanes of the same width."""
    return Element(np.dtype(f"{kind}{size_of(like) // like.lanes}"), like.lanes)


class VectorArithmetic(ArithmeticPrinter):
    def __init__(self, writer: Writer, target: Target) -> None:
        super().__init__(writer, target.has_fma)
        self.instructions = Instructions(writer, target)

    def constant(self, array: Array, lanes: int) -> CValue:
        if array.size > 1:
            masks = -array.astype(I32) if array.dtype == BOOL else array
            text = f"{{{', '.join(map(spelling.literal, masks.flat))}}}"
            return self.define(Element(array.dtype, lanes), text)
        return self.splat(literal(array), lanes) if lanes > 1 else super().constant(array, lanes)

    def splat(self, scalar: CValue, lanes: int) -> CValue:
        if lanes == 1:
            return scalar
        element = Element(scalar.dtype, lanes)
        name = f"TF_SPLAT{lanes}"
        self._writer.prelude[name] = f"#define {name}(x) {{{', '.join('x' * lanes)}}}"
        lane = f"-{scalar}" if scalar.dtype == BOOL else scalar
        return replace(self.define(element, f"{name}({lane})"), integer=scalar.integer)

    def shuffle(self, first: CValue, second: CValue, picks: Sequence[int]) -> CValue:
        if len(picks) != first.lanes:
            lanes = ", ".join(
                f"{(first, second)[i // first.lanes]}[{i % first.lanes}]" for i in picks
            )
            result, joins = Element(first.dtype, len(picks)), [*picks] == [*range(2 * first.lanes)]
            joined = joins and self._instruction("join", [first, second], result)
            return self.define(result, joined or f"{{{lanes}}}")
        numbers = ", ".join(map(str, picks))
        picks_type = self._type(_integers("i", first.element))
        return self.define(first.element, f"TF_SHUFFLE({picks_type}, {first}, {second}, {numbers})")

    def fold(self, kind: str, value: CValue) -> CValue:
        if (half := value.lanes) == 1:
            return value
        while half := half // 2:
            other = self.shuffle(
                value, value, [lane ^ half for lane in range(max(half, min(value.lanes, 4)))]
            )
            if other.lanes != value.lanes:
                value = self.shuffle(value, value, range(half))
            value = self.apply(kind, [value, other], value.element)
        return self.define(Element(value.dtype), _lane(value, "0").text)

    def all_of(self, flags: CValue) -> CValue:
        return self.fold("and", flags)

    def expression(self, kind: str, args: Sequence[CValue], element: Element) -> str:
        if element.lanes == 1:
            return super().expression(kind, args, element)
        if text := self._instruction(kind, args, element) or self._vector(kind, args, element):
            return text
        lane = super().expression(kind, [_lane(arg, "tf_l") for arg in args], element)
        lane = f"-({lane})" if element.dtype == BOOL else lane
        return f"TF_LANES({self._type(element)}, {element.lanes}, {lane})"

    def _instruction(self, kind: str, args: Sequence[CValue], result: Element) -> str | None:
        name = self.instructions.find(kind, [arg.element for arg in args], result)
        return name and f"{name}({', '.join(map(str, args))})"

    def _vector(self, kind: str, args: Sequence[CValue], result: Element) -> str | None:
        a, b, ctype = args[0], args[-1], self._type(result)
        match kind:
            case "cast":
                return self._vector_cast(a, result)
            case "bitcast":
                return None if BOOL in (a.dtype, result.dtype) else f"({ctype}){a}"
            case "select":
                masks = _integers("i", result)
                mask, bits = self._resized(a, masks), self._type(masks)
                return f"({ctype})(({mask} & ({bits}){args[1]}) | (~{mask} & ({bits}){b}))"
            case "larger" | "smaller" if a.dtype.kind in "iu":
                # The mask keeps the width of the lanes, where a select's would take 32 bits.
                mask = f"({ctype})({a} {'>' if kind == 'larger' else '<'} {b})"
                return f"({a} & {mask}) | ({b} & ~{mask})"
            case "larger" | "smaller":
                ordered = [b, a] if kind == "larger" else [a, b]
                first = self.apply("lt", ordered, Element(BOOL, a.lanes))
                return self.apply("select", [first, a, b], result).text
            case "maximum" | "minimum":
                # A NaN in b comes through, and one in a sets every bit, which is a NaN.
                plain = self.apply("larger" if kind == "maximum" else "smaller", args, result)
                bits = self._type(_integers("i", result))
                return f"({ctype})(({bits}){plain} | ({bits})({a} != {a}))"
            case "not":
                return f"~{a}"
            case _ if kind in BITWISE:
                return f"{a} {BITWISE[kind]} {b}"
            case _ if kind in COMPARISONS:
                # A true mask is -1, which turns the order round.
                a, b = (b, a) if a.dtype == BOOL else (a, b)
                return f"__builtin_convertvector({a} {COMPARISONS[kind]} {b}, {ctype})"
            case "abs" if a.dtype.kind == "f":
                magnitude = hex(2 ** (8 * a.dtype.itemsize - 1) - 1)
                return f"({ctype})(({self._type(_integers('i', result))}){a} & {magnitude})"
            case _ if a.dtype.kind == "f":
                return float_formula(kind, args)
            case _:
                return self._vector_integer(kind, a, b)

    def _vector_integer(self, kind: str, a: CValue, b: CValue) -> str | None:
        ctype, unsigned = self._type(a.element), self._type(_integers("u", a.element))
        if kind in WRAPPING:
            return f"({ctype})(({unsigned}){a} {WRAPPING[kind]} ({unsigned}){b})"
        if kind == "neg":
            return f"({ctype})-({unsigned}){a}"
        if not is_defined(kind, b):
            return None
        if kind == "shl":
            return f"({ctype})(({unsigned}){a} << {b.integer})"
        return f"{a} >> {b.integer}" if kind == "shr" else f"{a} {PARTIAL[kind]} {b}"

    def _resized(self, value: CValue, result: Element) -> CValue:
        """Converts integers or masks to another width, by factors of two, which gcc can vectorize."""
        while (size := size_of(value.element)) != size_of(result):
            width = (size * 2 if size < size_of(result) else size // 2) // value.lanes
            step = Element(np.dtype(f"i{width}"), value.lanes)
            value = self.define(step, f"__builtin_convertvector({value}, {self._type(step)})")
        return CValue(f"({self._type(result)}){value}", result)

    def _vector_cast(self, a: CValue, result: Element) -> str | None:
        source, dtype, lanes, ctype = a.dtype, result.dtype, a.lanes, self._type(result)
        if source == BF16 and dtype == F32:
            bits = self.apply("bitcast", [a], Element(U16, lanes))
            return f"({ctype})({self.cast(bits, U32)} << 16)"
        if source in (F16, BF16):
            return None if dtype == F32 else self.cast(self.cast(a, F32), dtype).text
        if dtype in (F16, BF16):
            return None if source in (F32, F64) else self.cast(self.cast(a, F32), dtype).text
        if dtype == BOOL:
            wide = self.cast(a, I32) if source.itemsize < 4 else a
            return f"__builtin_convertvector({wide} != 0, {ctype})"
        if source == BOOL:
            return self.cast(self.define(Element(I32, lanes), f"{a} & 1"), dtype).text
        if source.kind == "f" and dtype.kind != "f":
            return self._saturated(a, result) if source == F32 else None
        if source.itemsize < 4 <= dtype.itemsize and dtype != I32:
            return self.cast(self.cast(a, I32), dtype).text
        if dtype.kind == "f":
            return f"__builtin_convertvector({a}, {ctype})"
        return self._resized(a, result).text

    def _saturated(self, a: CValue, result: Element) -> str | None:
        """From f32 to an integer. C defines that only within range, so the clamp comes first."""
        words = Element(I32, a.lanes)
        bits, floats = self._type(words), self._type(a.element)
        if result.dtype == I32:
            low = self._bounded(a, "larger", -(2**31))
            fitting = f"({floats})(({bits}){low} & ({a} < 0x1p31f))"
            return f"__builtin_convertvector({fitting}, {bits}) | (({a} >= 0x1p31f) & INT32_MAX)"
        if result.dtype.itemsize >= 4:
            return None
        # An instruction for i32 saturates, and takes NaN to zero, by itself.
        direct = self._instruction("cast", [a], words)
        numbers = f"({floats})(({bits}){a} & ({a} == {a}))"
        value = self.define(words, direct) if direct else self.define(a.element, numbers)
        for kind, limit in zip(("larger", "smaller"), dtypes.limits(result.dtype), strict=True):
            value = self._bounded(value, kind, limit)
        if not direct:
            value = self.define(words, f"__builtin_convertvector({value}, {bits})")
        return self.cast(value, result.dtype).text

    def _bounded(self, value: CValue, kind: str, limit: float) -> CValue:
        bound = self.constant(np.array(limit, value.dtype), value.lanes)
        return self.apply(kind, [value, bound], value.element)


def _lane(value: CValue, lane: str) -> CValue:
    text = f"({value}[{lane}] & 1)" if value.dtype == BOOL else f"{value}[{lane}]"
    return CValue(text, Element(value.dtype), value.integer)
