"""The reference of the loop dialect, which is read off its op classes."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tenfold.dialects import loop
from tenfold.ir.primitives import PRIMITIVES

PREAMBLE = """\
# The loop dialect

Flat buffers, loops and vector arithmetic: what [lowering](passes.md#the-stages-of-lower) turns nn ops
into, and what becomes C. `tenfold ops loop --markdown` writes this page from the classes, and
`tenfold ops loop.gemm` shows one op.

A module has one `loop.entry` and the `loop.kernel`s that it calls. Data is SSA values. Indices are
[dims](ir.md#dims) over lexically scoped symbols: a function's sizes, loop counters, and the names that
`loop.let` and `loop.bind` give. Every symbol is nonnegative. In the entry, `tf_threads` is the number
of workers.

| Type | Is |
|---|---|
| `!loop.value<f32>`, `!loop.value<8xf32>` | A scalar; a vector. Halves are only loaded, cast and stored |
| `!loop.buffer<f32>` | A position in flat memory. A buffer that a function writes overlaps no other that it takes |

Below, `%name` is an operand, `NAME` a parameter, and `(...)?` what may be left out. `TYPE` is the
element of the result, such as `f32` or `8xf32`. `RANGES` reads `[i to m, j to n]`, `TILE` reads `6x16`,
and `FORMAT` reads `<lhs = ui8, rhs = i8, group = 4, saturate = true>`, where the factors are f32 unless
they are given, and `group` consecutive elements of a column lie together.
"""

_KINDS = {"f": "floats", "i": "signed", "u": "unsigned", "b": "i1"}


def syntax(kind: type[loop.Op]) -> str:
    def spelled(match: re.Match[str]) -> str:
        field = kind.fields.get(match[1])
        if field is None or field.role == "param":
            return match[1].upper()
        if field.role == "region":
            return "(%argument: ...) " * kind.has_arguments + "{ ... }"
        return f"%{field.name}" + "..." * (field.role == "variadic")

    optional = re.sub(r"\{\? (.*?)\?\}", r" (\1)?", kind.syntax)
    return kind.name + re.sub(r"\$(\w+)", spelled, optional)


def is_primitive(kind: type[loop.Op]) -> bool:
    return kind.name.removeprefix("loop.") in PRIMITIVES


def primitives_table() -> Iterator[str]:
    yield "## Primitives\n"
    yield (
        "These work lane by lane, as in `%c = loop.add %a, %b : 8xf32`. The operands have one type, "
        "which is\nnever a half. None traps: integers wrap, and an integer division by zero gives 0.\n"
    )
    yield "| Op | Operands | Takes | Gives |\n|---|--:|---|---|"
    for name, primitive in PRIMITIVES.items():
        kinds = ", ".join(_KINDS[kind] for kind in primitive.kinds)
        yield f"| `loop.{name}` | {primitive.arity} | {kinds} | {primitive.meaning} |"
    yield ""
