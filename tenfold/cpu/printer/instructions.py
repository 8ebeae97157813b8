"""Turns the entries of a target's table of instructions into C functions.

An entry's text is an expression in `a`, `b` and `c`, or statements if it has a `;`.
"""

from collections.abc import Sequence

from tenfold.backend.writer import Writer
from tenfold.cpu.targets.instructions import LANE_TYPES, VECTOR_TYPE
from tenfold.cpu.targets.target import Target
from tenfold.dialects.loop import Element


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
            for lane, lanes in VECTOR_TYPE.findall(text):
                self._writer.type(Element(LANE_TYPES[lane], int(lanes)))
            if ";" not in text:
                text = f"{text};" if returned == "void" else f"return ({returned})({text});"
            self._writer.helper(returned, name, parameters, [*first, *text.splitlines()])
        return name


def _count(element: Element) -> str:
    lanes = element.lanes
    return f"const int count = wanted < 0 ? 0 : wanted > {lanes} ? {lanes} : (int)wanted;"
