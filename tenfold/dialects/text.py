"""Reads, verifies and prints whole modules."""

from __future__ import annotations

import io
import re
from bisect import bisect_right
from difflib import get_close_matches
from itertools import accumulate

from xdsl.context import Context
from xdsl.dialects import get_all_dialects
from xdsl.dialects.builtin import (
    Builtin,
    FileLineColLoc,
    IntAttr,
    ModuleOp,
    NameLoc,
    NoneAttr,
    StringAttr,
    UnknownLoc,
)
from xdsl.dialects.func import Func, FuncOp
from xdsl.ir import Dialect, Operation
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import DiagnosticException, ParseError
from xdsl.utils.lexer import Input, Span, Token
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRToken, MLIRTokenKind, StringLiteral

from tenfold.dialects import loop
from tenfold.dialects.loop.verifier import is_lowered, verify_loops
from tenfold.dialects.migrations import migrate
from tenfold.dialects.nn.calls import callees_first
from tenfold.dialects.nn.constants import WeightsAttr
from tenfold.dialects.nn.function import functions
from tenfold.dialects.nn.op import OPS
from tenfold.dialects.nn.scheduling import ScheduleAttr, TuningAttr
from tenfold.dialects.nn.state import StateAttr
from tenfold.dialects.nn.types import TensorType
from tenfold.dialects.nn.verifier import verify_function
from tenfold.dialects.signature import signature_of
from tenfold.errors import Error, ModelError
from tenfold.ir.declarative import DeclarativeOp, Param, describe, verify_holder
from tenfold.ir.locations import names_of


def nn_dialect() -> Dialect:
    attributes = TensorType, Param, WeightsAttr, ScheduleAttr, StateAttr, TuningAttr
    return Dialect("nn", list(OPS.values()), list(attributes))


def loop_dialect() -> Dialect:
    return Dialect("loop", list(loop.OPS.values()), [loop.ValueType, loop.BufferType])


def new_context() -> Context:
    context = Context()
    for dialect in Builtin, Func, nn_dialect(), loop_dialect():
        context.load_dialect(dialect)
    context.register_dialect("pdl", get_all_dialects()["pdl"])
    return context


def pass_context() -> Context:
    """It has xDSL's other dialects too, which its passes may read patterns in or bring in."""
    context = new_context()
    for name, load in get_all_dialects().items():
        if name not in context.registered_dialect_names:
            context.register_dialect(name, load)
    return context


_STRING = re.compile(r'"(?:[^"\\\n]++|\\.)*+"')


class _Lexer(MLIRLexer):
    """xDSL's lexer takes exponential time on a string that never ends, refuses the escapes of our
    parameters when it looks ahead, and reads as bytes the non-ASCII text that its printer escapes."""

    def _lex_string_literal(self, start_pos: int) -> MLIRToken:
        if (match := _STRING.match(self.input.content, start_pos)) is None:
            raise ParseError(Span(start_pos, self.pos, self.input), "this string never ends")
        self.pos = match.end()
        return Token(MLIRTokenKind.STRING_LIT, StringLiteral(start_pos, self.pos, self.input))


class _Located(ModelError):
    """An error whose place in the text is settled."""


_LINE_END = re.compile(r"(?<=\S)[ \t]*(?://.*)?(?:\n[ \t]*(?://.*)?)+\Z")


class _LocatingParser(Parser):
    """Gives every op the place where it was written."""

    def __init__(self, context: Context, text: str, name: str, first_line: int) -> None:
        self._starts = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
        self._first_line = first_line
        self._file = StringAttr(name)
        super().__init__(context, "", name)
        self._parser_state.lexer = _Lexer(Input(text, name))
        self._resume_from(0)

    def line_and_column(self, position: int) -> tuple[int, int]:
        line = bisect_right(self._starts, position) - 1
        return line + self._first_line, position - self._starts[line] + 1

    def _error(self, message: str, position: int) -> ModelError:
        line, column = self.line_and_column(position)
        return _Located(message, f"{self._file.data}:{line}:{column}")

    def parse_operation(self) -> Operation:
        start = self.pos
        try:
            op = super().parse_operation()
            if isinstance(op, DeclarativeOp):
                _ = op.spans  # The generic form may give any number of operands and regions.
        except _Located:
            raise
        except (Error, DiagnosticException, ValueError) as error:
            raise self._error(str(error), start) from None
        except ParseError as error:
            # What is missing at the end of a line is only noticed at the next one.
            before = self.lexer.input.content[start : error.span.start]
            gap = _LINE_END.search(before)
            raise self._error(error.msg, start + (gap.start() if gap else len(before))) from None
        place = FileLineColLoc(self._file, *map(IntAttr, self.line_and_column(start)))
        if isinstance(op.location, UnknownLoc):
            op.location = place
        elif isinstance(op.location, NameLoc) and isinstance(op.location.location, NoneAttr):
            op.location = NameLoc(op.location.desc, place)
        return op

    def _get_op_by_name(self, name: str) -> type[Operation]:
        if self.ctx.get_optional_op(name, dialect_stack=self._parser_state.dialect_stack) is None:
            close = get_close_matches(name, [*OPS, *loop.OPS], 1)
            hint = f"; did you mean '{close[0]}'?" if close else ""
            start = self.lexer.input.content.rfind(name, 0, self.pos)
            self.raise_error(f"there is no op '{name}'{hint}", start, start + 1)
        return super()._get_op_by_name(name)


def decode(data: bytes, name: str) -> str:
    """The text of an IR file."""
    try:
        return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise ModelError("this is not UTF-8 text", name) from None


def parse_module(
    text: str,
    name: str = "<text>",
    first_line: int = 1,
    *,
    allow_unregistered: bool = False,
    implicit_module: bool = True,
) -> ModuleOp:
    """Parses without verifying. `name` is the file, from whose folder weights are found."""
    context = new_context()
    context.allow_unregistered = allow_unregistered
    try:
        parser = _LocatingParser(context, text, name, first_line)
        return migrate(parser.parse_module(implicit_module))
    except ParseError as error:
        if not text.strip():
            raise ModelError("there is no IR: the text is empty", name) from None
        start = min(error.span.start, len(text))
        line, column = text.count("\n", 0, start), start - text.rfind("\n", 0, start)
        raise ModelError(error.msg, f"{name}:{first_line + line}:{column}") from None
    except ValueError as error:
        raise ModelError(str(error), name) from None
    except RecursionError:
        raise ModelError("the text is nested too deeply", name) from None


def verify_module(module: ModuleOp) -> None:
    names: set[str] = set()
    for op in module.ops:
        if isinstance(op, FuncOp):
            if op.sym_name.data in names:
                raise ModelError(f"@{op.sym_name.data} is defined twice", describe(op.location))
            names.add(op.sym_name.data)
            verify_function(op)
        elif not (isinstance(op, loop.Function) or op.name == "pdl.pattern"):
            raise ModelError(f"{op.name} must be inside a function", describe(op.location))
    callees_first(functions(module))
    if is_lowered(module):
        verify_loops(module)
    if StateAttr.name in module.attributes:
        signature_of(module)


verify_holder.register(FuncOp, verify_function)
verify_holder.register(ModuleOp, verify_module)


def print_module(module: Operation, generic: bool = False, locations: bool = False) -> str:
    stream = io.StringIO()
    Printer(stream, print_generic_format=generic, print_debuginfo=locations).print_op(module)
    return stream.getvalue() + "\n"


class NamingPrinter(Printer):
    """Prints the names of the nodes that each op stands for, after the op."""

    def print_op(self, op: Operation) -> None:
        super().print_op(op)
        if not self.print_debuginfo and (names := names_of(op.location)) != UnknownLoc():
            self.print_string(" ")
            self.print_attribute(names)


def print_with_names(module: ModuleOp) -> str:
    """The text to save: of the locations, only the names of nodes still mean something there."""
    stream = io.StringIO()
    NamingPrinter(stream).print_op(module)
    return stream.getvalue() + "\n"
