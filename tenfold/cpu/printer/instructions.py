"""Turns the entries of a target's table of instructions into C functions.

An entry's key is an op and the distinct types of its operands and result, such as
`cast u8x8 i32x8`. Its text is an expression in `a`, `b` and `c`, or statements if it has a `;`.
"""

import re
from collections.abc import Sequence

from tenfold.backend import spelling
from tenfold.backend.writer import Writer
from tenfold.cpu.targets.target import Target
from tenfold.dialects.loop import Element
from tenfold.errors import InputError
from tenfold.ir import dtypes
from tenfold.ir.primitives import PRIMITIVES

_LANE_TYPES = {spelling.scalar_type(dtype): dtype for dtype in dtypes.NAMES}
_VECTOR_TYPE = re.compile(rf"\b({'|'.join(_LANE_TYPES)})x(\d+)\b")
_ON_TWO_TYPES = "cast", "bitcast", "join", "select", "eq", "lt", "le"
_TYPE_COUNTS = {
    **dict.fromkeys([*PRIMITIVES, "partial_load", "partial_store"], (1,)),
    **dict.fromkeys(_ON_TWO_TYPES, (2,)),
    "dot": (2, 3),
    "saturating_dot": (3,),
}


def check_instructions(target: Target) -> None:
    """A key that is misspelled would never match, and the code would only be slower."""
    for key in target.instructions:
        op, *types = key.split(" ")
        counts = _TYPE_COUNTS.get(op, ())
        are_vectors = all(map(_VECTOR_TYPE.fullmatch, types))
        if not (are_vectors and len(set(types)) == len(types) and len(types) in counts):
            form = "a key is an op and its distinct vector types, such as 'cast u8x4 i32x4'"
            notes = [form if counts else f"the ops are {', '.join(sorted(_TYPE_COUNTS))}"]
            message = f"the target '{target.name}' has the unknown instruction '{key}'"
            raise InputError(message, notes=notes)


class Instructions:
    """Each method returns the name of a function that it has defined, or None if there is no entry."""

    def __init__(self, writer: Writer, target: Target) -> None:
        self._writer = writer
        self._table = target.instructions

    def find(self, op: str, operands: Sequence[Element], result: Element) -> str | None:
        *types, returned = map(self._writer.type, [*operands, result])
        key = " ".join([op, *dict.fromkeys([*types, returned])])
        parameters = (f"{ctype} {name}" for ctype, name in zip(types, "abc", strict=False))
        return self._define(key, returned, ", ".join(parameters))

    def partial_load(self, element: Element) -> str | None:
        """`load(p, count)` reads the first lanes, and zeroes the others."""
        vector = self._writer.type(element)
        parameters = "const void *p, int64_t wanted"
        return self._define(f"partial_load {vector}", vector, parameters, _count(element))

    def partial_store(self, element: Element) -> str | None:
        """`store(p, count, a)` writes the first lanes."""
        vector = self._writer.type(element)
        parameters = f"void *p, int64_t wanted, {vector} a"
        return self._define(f"partial_store {vector}", "void", parameters, _count(element))

    def _define(self, key: str, returned: str, parameters: str, *first: str) -> str | None:
        if (text := self._table.get(key)) is None:
            return None
        name = f"tf_{key.replace(' ', '_')}"
        if name not in self._writer.prelude:
            for lane, lanes in _VECTOR_TYPE.findall(text):
                self._writer.type(Element(_LANE_TYPES[lane], int(lanes)))
            if ";" not in text:
                text = f"{text};" if returned == "void" else f"return ({returned})({text});"
            self._writer.helper(returned, name, parameters, [*first, *text.splitlines()])
        return name


def _count(element: Element) -> str:
    lanes = element.lanes
    return f"const int count = wanted < 0 ? 0 : wanted > {lanes} ? {lanes} : (int)wanted;"
