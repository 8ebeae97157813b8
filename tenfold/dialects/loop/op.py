"""The types of the loop dialect, and the base of its ops, which prints and parses them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Self, cast

from xdsl.ir import Block, Data, Operation, Region, SSAValue, TypeAttribute
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer

from tenfold.errors import ModelError
from tenfold.ir import dtypes
from tenfold.ir.declarative import DeclarativeOp, parse_operand, read_with
from tenfold.ir.dtypes import DType
from tenfold.ir.syntax import Reader, walk_dims
from tenfold.shapes.dims import Dim


@dataclass(frozen=True)
class Element:
    """A scalar, `f32`, or a vector, `8xf32`."""

    dtype: DType
    lanes: int = 1

    def __str__(self) -> str:
        return f"{self.lanes}x" * (self.lanes > 1) + dtypes.NAMES[self.dtype]

    @staticmethod
    def read(reader: Reader) -> Element:
        lanes = reader.match(re.compile(r"(?:(?:2|4|8|16|32|64)x)?"), "lanes")
        return Element(reader.dtype(), int(lanes[:-1] or 1))


class _ElementType(Data[Element], TypeAttribute):
    @property
    def dtype(self) -> DType:
        return self.data.dtype

    @property
    def lanes(self) -> int:
        return self.data.lanes

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Element:
        def read(reader: Reader) -> Element:
            reader.expect("<")
            element = Element.read(reader)
            reader.expect(">")
            return element

        return read_with(parser, read)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


class ValueType(_ElementType):
    """A scalar or a vector. Halves are only loaded, cast and stored."""

    name = "loop.value"


class BufferType(_ElementType):
    """A position in flat memory. Only `loop.local` makes buffers whose elements are vectors."""

    name = "loop.buffer"


@cache
def _type(kind: type[_ElementType], dtype: DType, lanes: int) -> _ElementType:
    return kind(Element(dtype, lanes))


Value = SSAValue[ValueType]
Buffer = SSAValue[BufferType]

OPS: dict[str, type[Op]] = {}


class Op(DeclarativeOp):
    """The base of the loop ops, which prints and parses them by their `syntax`.

    In that string, `$field` stands for a field, `$type` for the result's element, and `{? ... ?}`
    for an optional part. Such a part starts with a keyword, and is left out when its field has
    its default. Discardable attributes follow all of it.
    """

    syntax: ClassVar[str]
    returns: ClassVar[type[ValueType] | type[BufferType] | None] = None
    defining: ClassVar[tuple[str, ...]] = ()
    """The fields that are symbols which the op defines."""
    has_arguments: ClassVar[bool] = False
    """Whether its region takes arguments."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" in vars(cls):
            OPS[cls.name] = cls

    def typed(self, dtype: DType, lanes: int = 1) -> Self:
        """Gives the op its result."""
        assert self.returns is not None
        self.set_result_types([_type(self.returns, dtype, lanes)])
        return self

    @property
    def element(self) -> Element:
        """The element type and the lanes of the result."""
        return cast(_ElementType, self.results[0].type).data

    def defined_symbols(self) -> Sequence[Dim]:
        return [getattr(self, name) for name in self.defining]

    def used_dims(self) -> Iterator[Dim]:
        """The dims that are evaluated where the op stands."""
        for name, param in self.params():
            if name not in self.defining:
                yield from [param.data] if isinstance(param.data, Dim) else walk_dims(param.data)

    def print(self, printer: Printer) -> None:
        for part in _parts(self.syntax):
            names = [token[1:] for token in part if token[0] == "$"]
            if part[0] == "{?" and all(self._is_default(name) for name in names):
                continue
            for token in part:
                if token[0] == "$":
                    self._print_field(printer, token[1:])
                elif token not in ("{?", "?}"):
                    printer.print_string(token)
        printer.print_op_attributes(self.attributes)

    def _is_default(self, name: str) -> bool:
        value = getattr(self, name)
        return (
            not value.block.ops if isinstance(value, Region) else value == self.fields[name].default
        )

    def _print_field(self, printer: Printer, name: str) -> None:
        if name == "type":
            return printer.print_string(str(self.element))
        field, value = self.fields[name], getattr(self, name)
        if field.role == "param":
            printer.print_string(field.codec.show(value))
        elif field.role == "region":
            if self.has_arguments:
                printer.print_string("(")
                printer.print_list(value.block.args, printer.print_block_argument)
                printer.print_string(") ")
            printer.print_region(value, print_entry_block_args=False, print_empty_block=False)
        else:
            printer.print_list(
                value if field.role == "variadic" else [value], printer.print_ssa_value
            )

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        given: dict[str, Any] = {
            n: Region(Block()) for n, f in cls.fields.items() if f.role == "region"
        }
        for part in _parts(cls.syntax):
            tokens = [token for token in part if token.strip() not in ("", "{?", "?}")]
            if part[0] == "{?" and not read_with(parser, lambda r, t=tokens[0]: r.sees(t)):
                continue
            for token in tokens:
                if token[0] == "$":
                    given[token[1:]] = cls._parse_field(parser, token[1:])
                else:
                    read_with(parser, lambda reader, token=token: reader.expect(token))
        element = given.pop("type", None)
        try:
            op = cls(**given)
        except ModelError as error:
            parser.raise_error(error.message)
        op.attributes.update(parser.parse_optional_attr_dict())
        return op.typed(element.dtype, element.lanes) if element else op

    @classmethod
    def _parse_field(cls, parser: Parser, name: str) -> object:
        if name == "type":
            return read_with(parser, Element.read)
        match (field := cls.fields[name]).role:
            case "param":
                return read_with(parser, field.codec.read)
            case "region" if cls.has_arguments:
                args = parser.parse_comma_separated_list(
                    parser.Delimiter.PAREN, lambda: _parse_argument(parser)
                )
                return parser.parse_region(args)
            case "region":
                return parser.parse_region([])
            case "variadic":
                if not parser.lexer.input.content.startswith("%", parser.pos):
                    return ()
                return parser.parse_comma_separated_list(
                    parser.Delimiter.NONE, lambda: parse_operand(parser)
                )
            case _:
                return parse_operand(parser)


class Function(Op):
    """The base of kernels and the entry. The body takes buffers, and one that it writes overlaps
    no other that it takes."""

    has_arguments = True
    body: Region


def function_of(op: Operation) -> Operation:
    """The kernel or the entry that holds `op`; failing that, its outermost op."""
    while not isinstance(op, Function) and (parent := op.parent_op()):
        op = parent
    return op


def _parse_argument(parser: Parser) -> Parser.Argument:
    argument = parser.parse_argument()
    parser.parse_optional_location()
    return argument


def _parts(syntax: str) -> list[list[str]]:
    parts = filter(None, re.split(r"(\{\?.*?\?\})", syntax))
    return [re.findall(r"\{\?|\?\}|\$?\w+| |.", part) for part in parts]
