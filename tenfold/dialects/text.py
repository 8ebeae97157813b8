"""Reads, verifies and prints whole modules."""

from __future__ import annotations

import io
from bisect import bisect_right
from difflib import get_close_matches
from itertools import accumulate

from xdsl.context import Context
from xdsl.dialects.builtin import Builtin, FileLineColLoc, IntAttr, ModuleOp, StringAttr, UnknownLoc
from xdsl.dialects.func import Func
from xdsl.ir import Dialect, Operation
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import DiagnosticException, ParseError

from tenfold.dialects import loop
from tenfold.dialects.declarative import Param
from tenfold.dialects.nn.constants import WeightsAttr
from tenfold.dialects.nn.function import functions
from tenfold.dialects.nn.op import OPS
from tenfold.dialects.nn.shapes import verify_function
from tenfold.dialects.nn.types import TensorType
from tenfold.errors import ModelError


def nn_dialect() -> Dialect:
    return Dialect("nn", list(OPS.values()), [TensorType, Param, WeightsAttr])


def loop_dialect() -> Dialect:
    return Dialect("loop", list(loop.OPS.values()), [loop.ValueType, loop.BufferType])


def new_context() -> Context:
    context = Context()
    for dialect in Builtin, Func, nn_dialect(), loop_dialect():
        context.load_dialect(dialect)
    return context


class _LocatingParser(Parser):
    """Gives every op the place where it was written."""

    def __init__(self, text: str, name: str, first_line: int) -> None:
        self._starts = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
        self._first_line = first_line
        self._file = StringAttr(name)
        super().__init__(new_context(), text, name)

    def line_and_column(self, position: int) -> tuple[int, int]:
        line = bisect_right(self._starts, position) - 1
        return line + self._first_line, position - self._starts[line] + 1

    def parse_operation(self) -> Operation:
        start = self.pos
        try:
            op = super().parse_operation()
        except (ModelError, DiagnosticException) as error:
            self.raise_error(str(error), start, start + 1)
        if isinstance(op.location, UnknownLoc):
            op.location = FileLineColLoc(self._file, *map(IntAttr, self.line_and_column(start)))
        return op

    def _get_op_by_name(self, name: str) -> type[Operation]:
        if self.ctx.get_optional_op(name, dialect_stack=self._parser_state.dialect_stack) is None:
            close = get_close_matches(name, [*OPS, *loop.OPS], 1)
            hint = f"; did you mean '{close[0]}'?" if close else ""
            start = self.lexer.input.content.rfind(name, 0, self.pos)
            self.raise_error(f"there is no op '{name}'{hint}", start, start + 1)
        return super()._get_op_by_name(name)


def parse_module(text: str, name: str = "<text>", first_line: int = 1) -> ModuleOp:
    """Parses without verifying. `name` is the file, from whose folder weights are found."""
    parser = _LocatingParser("\n" + text, name, first_line - 1)
    try:
        return parser.parse_module()
    except ParseError as error:
        line, column = parser.line_and_column(error.span.start)
        raise ModelError(error.msg, f"{name}:{line}:{column}") from None


def verify_module(module: ModuleOp) -> None:
    for function in functions(module):
        verify_function(function)


def print_module(module: Operation, generic: bool = False, locations: bool = False) -> str:
    stream = io.StringIO()
    Printer(stream, print_generic_format=generic, print_debuginfo=locations).print_op(module)
    return stream.getvalue() + "\n"
