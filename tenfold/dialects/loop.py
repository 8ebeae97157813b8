"""The loop dialect: flat buffers, loops and vector arithmetic. It is what becomes C.

Data is SSA values. Indices are dims over lexically scoped symbols: a function's sizes, loop
counters, and the names that `loop.let` and `loop.bind` give. Every symbol is nonnegative. Addresses
thus need no ops of their own, which keeps the IR small and readable.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self, cast

from xdsl.ir import Block, Data, Region, SSAValue, TypeAttribute
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer

from tenfold.dialects import dims, dtypes
from tenfold.dialects.declarative import DeclarativeOp, parse_operand, read_with
from tenfold.dialects.dims import Dim
from tenfold.dialects.dtypes import DType
from tenfold.dialects.facts import Condition
from tenfold.dialects.nn.constants import Dense, Recipe
from tenfold.dialects.nn.types import TensorType
from tenfold.dialects.primitives import PRIMITIVES
from tenfold.dialects.syntax import Reader, quote
from tenfold.errors import ModelError

THREADS = dims.symbol("tf_threads")
"""In the entry function: the number of workers, at least 1."""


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


Value = SSAValue[ValueType]
Buffer = SSAValue[BufferType]

OPS: dict[str, type[Op]] = {}


class Op(DeclarativeOp):
    """`syntax` spells the op: `$field`, `$type` for the result's element, `{? optional ?}`.

    An optional part starts with a keyword, and is left out when its field has its default.
    """

    syntax: ClassVar[str]
    returns: ClassVar[type[ValueType] | type[BufferType] | None] = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" in vars(cls):
            OPS[cls.name] = cls

    def typed(self, dtype: DType, lanes: int = 1) -> Self:
        """Gives the op its result."""
        assert self.returns is not None
        self.set_result_types([self.returns(Element(dtype, lanes))])
        return self

    @property
    def element(self) -> Element:
        """That of the result."""
        return cast(_ElementType, self.results[0].type).data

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
            if isinstance(self, Function):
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
        return op.typed(element.dtype, element.lanes) if element else op

    @classmethod
    def _parse_field(cls, parser: Parser, name: str) -> object:
        if name == "type":
            return read_with(parser, Element.read)
        match (field := cls.fields[name]).role:
            case "param":
                return read_with(parser, field.codec.read)
            case "region" if issubclass(cls, Function):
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


def _parse_argument(parser: Parser) -> Parser.Argument:
    argument = parser.parse_argument()
    parser.parse_optional_location()
    return argument


def _parts(syntax: str) -> list[list[str]]:
    parts = filter(None, re.split(r"(\{\?.*?\?\})", syntax))
    return [re.findall(r"\{\?|\?\}|\$?\w+| |.", part) for part in parts]


@dataclass(frozen=True)
class Port:
    """An input or an output of the model."""

    name: str
    type: TensorType

    def __str__(self) -> str:
        return f"{quote(self.name)} : {self.type}"

    @staticmethod
    def read(reader: Reader) -> Port:
        name = reader.string()
        reader.expect(":")
        return Port(name, TensorType.read(reader))


# Functions


class Function(Op):
    """Its body takes buffers. A buffer that it writes overlaps no other that it takes."""

    body: Region


class Kernel(Function):
    """A function of buffers and sizes. The comment, such as its source nodes, goes into the C."""

    name = "loop.kernel"
    symbol: str
    sizes: tuple[Dim, ...]
    comment: str = ""

    syntax = " $symbol $sizes{? comment $comment?} $body"


class Entry(Function):
    """The model. Its body takes the inputs, whose shapes give their symbols values.

    `target` names the processor that the code was scheduled for.
    """

    name = "loop.entry"
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    target: str

    syntax = " $inputs -> $outputs target $target $body"


class Call(Op):
    """Calls a kernel. In the entry function, `nodes` names the source nodes and `flops` counts work."""

    name = "loop.call"
    callee: str
    buffers: tuple[Buffer, ...]
    sizes: tuple[Dim, ...]
    flops: Dim = dims.ZERO
    traffic: Dim = dims.ZERO
    nodes: tuple[str, ...] = ()

    syntax = " $callee($buffers) $sizes{? flops $flops?}{? traffic $traffic?}{? nodes $nodes?}"


# Control


class For(Op):
    """Counts from `start` to below `stop`. With `unroll`, which needs constant bounds, C has no loop."""

    name = "loop.for"
    counter: Dim
    start: Dim
    stop: Dim
    body: Region
    step: int = 1
    unroll: bool = False

    syntax = " $counter = $start to $stop{? step $step?}{? unroll $unroll?} $body"


class Parallel(Op):
    """Runs `count` tasks on any threads, and waits for them. It does not nest, even through calls.

    `worker` is below the number of threads, and no two tasks have the same at one time. Only
    buffers and symbols are used from outside; buffers from `loop.local` are not.
    """

    name = "loop.parallel"
    counter: Dim
    count: Dim
    worker: Dim
    body: Region

    syntax = " $counter to $count worker $worker $body"


class If(Op):
    """Branches on conditions on indices, all of which must hold."""

    name = "loop.if"
    conditions: tuple[Condition, ...]
    then: Region
    otherwise: Region

    syntax = " $conditions $then{? else $otherwise?}"


class Let(Op):
    """Names a nonnegative dim."""

    name = "loop.let"
    symbol: Dim
    value: Dim

    syntax = " $symbol = $value"


class Bind(Op):
    """Names a nonnegative i64 scalar, so that dims can use it."""

    name = "loop.bind"
    symbol: Dim
    value: Value

    syntax = " $symbol = $value"


class Guard(Op):
    """In the entry function: fails the run at once unless the condition holds."""

    name = "loop.guard"
    condition: Condition
    reason: str

    syntax = " $condition, $reason"


class Check(Op):
    """If a lane is false, the run fails once the kernel is done. The code after it must be safe."""

    name = "loop.check"
    condition: Value
    reason: str

    syntax = " $condition, $reason"


# Memory


class Local(Op):
    """Undefined memory on the stack. Indexed by constants, it is registers."""

    name, returns = "loop.local", BufferType
    size: int

    syntax = " $size : $type"


class View(Op):
    """A buffer from `offset` of its own elements on, seen with any scalar element type."""

    name, returns = "loop.view", BufferType
    buffer: Buffer
    offset: Dim

    syntax = " $buffer[$offset] : $type"


class Alloc(Op):
    """In the entry function: undefined memory. Planning turns it into a view of the workspace."""

    name, returns = "loop.alloc", BufferType
    size: Dim

    syntax = " $size : $type"


class Workspace(Op):
    """In the entry function: the caller's workspace, aligned to 64 bytes.

    The run ends here, reporting the need, if it has fewer than `size` bytes. There is one of these
    for each stage of sizes, and all give the same memory.
    """

    name, returns = "loop.workspace", BufferType
    size: Dim

    syntax = " $size : $type"


class Output(Op):
    """In the entry function: the memory of an output, once its shape is known.

    The run ends at the next call, reporting the need, if the caller gave too little.
    """

    name, returns = "loop.output", BufferType
    number: int

    syntax = " $number : $type"


class Weight(Op):
    """In the entry function: a constant in row-major order, aligned to 64 bytes."""

    name, returns = "loop.weight", BufferType
    recipe: Recipe

    syntax = " $recipe : $type"


class Load(Op):
    """Reads lanes that are `stride` elements apart. Those from `count` on are 0 and touch nothing.

    From a buffer of vectors it reads one whole element.
    """

    name, returns = "loop.load", ValueType
    buffer: Buffer
    index: Dim
    stride: Dim = dims.ONE
    count: Dim | None = None

    syntax = " $buffer[$index]{? stride $stride?}{? count $count?} : $type"


class Store(Op):
    """Writes what `loop.load` would read."""

    name = "loop.store"
    value: Value
    buffer: Buffer
    index: Dim
    stride: Dim = dims.ONE
    count: Dim | None = None

    syntax = " $value, $buffer[$index]{? stride $stride?}{? count $count?}"


class Prefetch(Op):
    """Asks for a line to be brought into the second-level cache. The index may be anywhere."""

    name = "loop.prefetch"
    buffer: Buffer
    index: Dim

    syntax = " $buffer[$index]"


# Arithmetic


class Constant(Op):
    """A scalar, which fills every lane, or one value for each lane."""

    name, returns = "loop.constant", ValueType
    value: Dense

    syntax = " $value : $type"


class Size(Op):
    """A dim as an i64 scalar."""

    name, returns = "loop.size", ValueType
    value: Dim

    syntax = " $value : $type"


class Splat(Op):
    """A scalar in every lane."""

    name, returns = "loop.splat", ValueType
    value: Value

    syntax = " $value : $type"


class Shuffle(Op):
    """Picks lanes from two vectors of one type, laid end to end."""

    name, returns = "loop.shuffle", ValueType
    first: Value
    second: Value
    picks: tuple[int, ...]

    syntax = " $first, $second $picks : $type"


class Fold(Op):
    """Combines the lanes of a vector with a primitive: each lane with the one half a vector on,
    until one is left."""

    name, returns = "loop.fold", ValueType
    kind: Literal["add", "mul", "larger", "smaller", "maximum", "minimum"]
    value: Value

    syntax = " $kind $value : $type"


class Arithmetic(Op):
    """An op that works lane by lane. Its operands have as many lanes as its result."""

    returns = ValueType
    args: tuple[Value, ...]

    syntax = " $args : $type"


class Select(Arithmetic):
    """The second operand where the first is true, and else the third."""

    name = "loop.select"


class Cast(Arithmetic):
    """Converts as `dtypes.convert` does."""

    name = "loop.cast"


class Bitcast(Arithmetic):
    """The same bits as another type of the same size."""

    name = "loop.bitcast"


ARITHMETIC = cast(
    dict[str, type[Arithmetic]],
    {name: type(name.title(), (Arithmetic,), {"name": f"loop.{name}"}) for name in PRIMITIVES}
    | {"select": Select, "cast": Cast, "bitcast": Bitcast},
)
"""The op for each kind of scalar node: `loop.add`, `loop.sqrt` and the other primitives."""
