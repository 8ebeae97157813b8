"""The op reference, which is read off the op classes."""

from __future__ import annotations

import dataclasses
import inspect
import types
import typing
from argparse import Namespace
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal

from tenfold.dialects import loop, nn
from tenfold.dialects.nn.op import OPS
from tenfold.errors import InputError
from tenfold.ir.declarative import Field
from tenfold.ir.dtypes import DType
from tenfold.tools import loop_ops
from tenfold.tools.diagnostics import suggestion
from tenfold.tools.display import print_json, print_table
from tenfold.tools.passes import summary

_PREAMBLE = """\
# Ops

The ops of the `nn` dialect. `tenfold ops --markdown` writes this page from their classes, and
`tenfold ops NAME` shows one op. [The IR](ir.md) explains the syntax. Below, `?` marks what may be
left out, and a default stands in parentheses.
"""


@dataclass(frozen=True)
class OpDoc:
    name: str
    family: str
    syntax: str
    summary: str
    description: str
    traits: list[str]

    @staticmethod
    def of(kind: type[nn.Op | loop.Op]) -> OpDoc:
        is_built_in = kind.__module__.startswith("tenfold.")
        family = summary(inspect.getmodule(kind)) if is_built_in else "Plugins."
        text = inspect.cleandoc(kind.__doc__ or "")
        if issubclass(kind, loop.Op):
            return OpDoc(kind.name, family, loop_ops.syntax(kind), summary(kind), text, [])
        return OpDoc(kind.name, family, _syntax(kind), summary(kind), text, _traits(kind))

    def __str__(self) -> str:
        return "\n\n".join(filter(None, [self.syntax, self.description, "; ".join(self.traits)]))


def docs_of(names: list[str]) -> list[OpDoc]:
    """The entries of the named ops, or of all nn ops. The name `loop` stands for that dialect."""
    found: list[OpDoc] = []
    for name in names or sorted(OPS):
        if (kind := OPS.get(name) or OPS.get(f"nn.{name}")) is not None:
            found.append(OpDoc.of(kind))
        elif name == "loop" or name in loop.OPS:
            found += [OpDoc.of(loop.OPS[n]) for n in sorted(loop.OPS) if name in ("loop", n)]
        else:
            hint = suggestion(name if "." in name else f"nn.{name}", [*OPS, *loop.OPS])
            raise InputError(f"there is no op '{name}'{hint}")
    return found


def markdown(ops: list[OpDoc]) -> str:
    def module_of(op: OpDoc) -> str:
        return (OPS.get(op.name) or loop.OPS[op.name]).__module__

    is_loop_page = {op.name for op in ops} == loop.OPS.keys()
    parts = [loop_ops.PREAMBLE if is_loop_page else _PREAMBLE]
    if is_loop_page:
        ops = [op for op in ops if not loop_ops.is_primitive(loop.OPS[op.name])]
    for module, members in groupby(sorted(ops, key=module_of), key=module_of):
        group = list(members)
        title = (
            module.rpartition(".")[2].capitalize() if module.startswith("tenfold.") else "Plugin"
        )
        parts.append(f"## {title}\n\n{group[0].family}\n")
        for op in group:
            traits = f"\n*{'; '.join(op.traits)}*\n" if op.traits else ""
            parts.append(f"### {op.name}\n\n```\n{op.syntax}\n```\n\n{op.description}\n{traits}")
    return "\n".join([*parts, *(loop_ops.primitives_table() if is_loop_page else ())])


def command(args: Namespace) -> int:
    ops = docs_of(args.names)
    if args.json:
        print_json(list(map(vars, ops)))
    elif args.markdown:
        print(markdown(ops), end="")
    elif args.names and args.names != ["loop"]:
        print(*ops, sep="\n\n\n")
    else:
        print_table(["op", "summary"], ([op.name, op.summary] for op in ops))
    return 0


def _syntax(kind: type[nn.Op]) -> str:
    fields = kind.fields.values()
    head = [_operand(field) for field in fields if field.is_operand]
    head += [_type(field.annotation) for field in fields if field.name == kind.bare]
    params = [_param(f) for f in fields if f.role == "param" and f.name != kind.bare]
    regions = [f"{field.name}(...) {{ ... }}" for field in fields if field.role == "region"]
    braces = f"{{{', '.join(params)}}}" if params else ""
    return " ".join(filter(None, [kind.name, ", ".join(head), braces, *regions]))


def _operand(field: Field) -> str:
    value = f"%{field.name}{'...' * (field.role == 'variadic')}"
    return value if field.default is dataclasses.MISSING else f"{field.name} {value}?"


def _param(field: Field) -> str:
    text = f"{field.name} = {_type(field.annotation)}"
    if field.default is dataclasses.MISSING:
        return text
    return f"{text}?" if field.default is None else f"{text} ({field.codec.show(field.default)})"


def _type(annotation: Any) -> str:
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Literal:
        return "|".join(args)
    if origin is tuple:
        return f"[{_type(args[0])}, ...]"
    if origin in (types.UnionType, typing.Union):
        return _type(args[0])
    return "TYPE" if annotation == DType else annotation.__name__.upper()


def _traits(kind: type[nn.Op]) -> list[str]:
    traits = {
        "fuses with its neighbours": kind.has("element"),
        "decomposes into other ops": kind.has("decompose"),
        "has loops of its own": kind.has("loops"),
        "lets a transpose through": kind.has("permuted"),
        "only moves data": kind.moves_data,
        "is never removed": not kind.pure,
    }
    return [text for text, holds in traits.items() if holds]
