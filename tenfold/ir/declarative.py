"""Ops declared like dataclasses.

An annotation of `SSAValue`, `SSAValue | None` or `tuple[SSAValue, ...]` declares an operand, one
of `Region` a region, and any other a parameter. The constructor, the accessors, pattern matching,
printing and parsing all follow from these.
"""

from __future__ import annotations

import dataclasses
import inspect
import math
import types
import typing
from abc import ABCMeta
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import MISSING, dataclass
from functools import cache, cached_property, singledispatch
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, TypeVar, dataclass_transform

from xdsl.dialects.builtin import FileLineColLoc, FusedLoc, NameLoc, UnknownLoc
from xdsl.ir import (
    Attribute,
    Block,
    Data,
    Operation,
    OpResult,
    OpTraits,
    Region,
    SSAValue,
    SSAValues,
    Use,
)
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.traits import NoTerminator
from xdsl.utils.exceptions import VerifyException

from tenfold.errors import ModelError
from tenfold.ir.syntax import Codec, Reader, TextError, codec_for, map_dims, quote, read_all
from tenfold.shapes.dims import Dim

T = TypeVar("T")


def read_with(parser: AttrParser, read: Callable[[Reader], T]) -> T:
    """Lets a Reader take over from xDSL's parser for a stretch of the text."""
    reader = Reader(parser.lexer.input.content, parser.pos)
    try:
        value = read(reader)
    except TextError as error:
        parser.raise_error(str(error), error.position, error.position + 1)
    parser._resume_from(reader.position)  # pyright: ignore[reportPrivateUsage]
    return value


def read_attribute(parser: AttrParser, reader: Reader) -> Attribute:
    """Inside `read_with`, hands the text back to xDSL's parser for one of its attributes."""
    parser._resume_from(reader.position)  # pyright: ignore[reportPrivateUsage]
    attribute = parser.parse_attribute()
    reader.move_to(parser.pos)
    return attribute


def parse_operand(parser: Parser) -> SSAValue:
    """Reads a use of a value, whose type is that of its definition."""
    operand = parser.parse_unresolved_operand()
    values = parser.ssa_values.get(operand.operand_name, ())
    if operand.index >= len(values):
        parser.raise_error(f"%{operand.operand_name} is not defined before this use", operand.span)
    return values[operand.index]


def describe(location: Attribute) -> str:
    """A location as an error message names it."""
    match location:
        case FileLineColLoc():
            return f"{location.filename.data}:{location.line.data}:{location.column.data}"
        case NameLoc():
            return ", ".join(
                filter(None, [describe(location.location), f"node '{location.desc.data}'"])
            )
        case FusedLoc():
            return describe(next(iter(typing.cast(Sequence[Attribute], location.locations))))
        case _:
            return ""


def expect(op: Operation, holds: object, message: str) -> None:
    """For the verifiers: unless `holds`, raises an error that names the op and its place."""
    if not holds:
        raise ModelError(f"{op.name}: {message}", describe(op.location))


class Param(Data[Any]):
    """A parameter of an op, held as a plain Python value. Parameters are equal if they print alike.

    In the generic form a parameter is its text in quotes, which the op reads when it is created.
    """

    name = "nn.param"
    codec: Codec | None = None

    @staticmethod
    def of(value: object, codec: Codec) -> Param:
        param = object.__new__(Param)
        vars(param).update(data=codec.coerce(value), codec=codec)
        return param

    @cached_property
    def text(self) -> str:
        return self.codec.show(self.data) if self.codec else self.data

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Param) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        with parser.in_angle_brackets():
            return read_with(parser, Reader.string)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{quote(self.text)}>")


Role = Literal["operand", "optional", "variadic", "region", "param"]


@dataclass(frozen=True)
class Field:
    """One declared part of an op. It is also the descriptor that reads that part."""

    name: str
    role: Role
    default: Any
    annotation: Any

    @cached_property
    def codec(self) -> Codec:
        return codec_for(self.annotation)

    @property
    def is_operand(self) -> bool:
        return self.role not in ("region", "param")

    def is_default(self, value: object) -> bool:
        if isinstance(value, float) and value == self.default == 0:
            return math.copysign(1, value) == math.copysign(1, self.default)
        return value == self.default

    def __get__(self, op: DeclarativeOp | None, owner: type | None = None) -> Any:
        if op is None:
            return self
        if self.role == "param":
            param: Any = op.properties.get(self.name)
            return self.default if param is None else param.data
        start, stop = op.spans[self.name]
        if self.role == "region":
            return op.regions[start]
        operands = op._operands  # pyright: ignore[reportPrivateUsage]
        if self.role == "variadic":
            return tuple(operands[start:stop])
        return operands[start] if stop > start else None


class _Values(SSAValues[Any]):
    """xDSL's own reaches each item through Python."""

    __getitem__: Any = vars(tuple)["__getitem__"]


def _role(annotation: Any) -> Role:
    def is_value(hint: Any) -> bool:
        return (typing.get_origin(hint) or hint) is SSAValue

    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    if is_value(annotation):
        return "operand"
    if origin in (types.UnionType, typing.Union) and is_value(args[0]):
        return "optional"
    if origin is tuple and is_value(args[0]):
        return "variadic"
    return "region" if annotation is Region else "param"


_SEGMENTS = codec_for(tuple[int, ...])
_NOWHERE = UnknownLoc()


@dataclass_transform(eq_default=False, field_specifiers=(dataclasses.field,))
class Declarative:
    """Collects the annotations of each subclass into `fields`."""

    fields: ClassVar[dict[str, Field]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.fields = {}
        for base in reversed(cls.__mro__[1:]):
            cls.fields.update(vars(base).get("fields", {}))
        for name, annotation in inspect.get_annotations(cls, eval_str=True).items():
            if annotation is not ClassVar and typing.get_origin(annotation) is not ClassVar:
                _expect_free(cls, name, annotation)
                default = vars(cls).get(name, MISSING)
                cls.fields[name] = Field(name, _role(annotation), default, annotation)
                setattr(cls, name, cls.fields[name])
        for name in cls.fields.keys() & vars(cls).keys():
            # A plain value is a new default. Left as it is, it would hide what each op was given.
            if not hasattr(default := vars(cls)[name], "__get__"):
                cls.fields[name] = dataclasses.replace(cls.fields[name], default=default)
                setattr(cls, name, cls.fields[name])
        setattr(cls, "__match_args__", tuple(cls.fields))  # noqa: B010


_RESERVED = {"name", "segments", *dir(Operation), *(f.name for f in dataclasses.fields(Operation))}


def _expect_free(cls: type, name: str, annotation: Any) -> None:
    """Refuses a field that would hide something which the compiler asks every op for.

    A parameter may take the place of a setting of its own type, such as `commutes`.
    """
    if inspect.isfunction(vars(cls).get(name)):
        raise TypeError(f"{cls.__name__}.{name} is both a field and a method")
    ours = [base for base in cls.__mro__[1:] if base.__module__.startswith("tenfold.")]
    base = next((base for base in ours if name in vars(base)), None)
    hides = base is not None and type(vars(base)[name]) not in (Field, annotation)
    if hides or name in _RESERVED:
        owner = base.__name__ if base else "every op"
        raise TypeError(f"{cls.__name__}.{name}: {owner} already uses this name; choose another")


@singledispatch
def verify_holder(holder: Operation) -> None:
    """Checks a function or a module. The dialects, which lie above this file, register how."""


class _PlainChecks(ABCMeta):
    """Ops have no virtual subclasses, and looking for those makes `isinstance` several times as slow."""

    __instancecheck__ = type.__instancecheck__
    __subclasscheck__ = type.__subclasscheck__


class DeclarativeOp(Operation, Declarative, metaclass=_PlainChecks):
    """The base of the nn and the loop ops, whose fields are declared as annotations.

    An op is constructed without results; whoever inserts it calls `set_result_types`.
    """

    traits: ClassVar[OpTraits] = OpTraits(lambda: (NoTerminator(),))

    if TYPE_CHECKING:
        # Keeps xDSL's own fields out of the constructors that the type checker derives.
        _operands: Any = dataclasses.field(init=False)
        _operand_uses: Any = dataclasses.field(init=False)
        results: SSAValues[OpResult] = dataclasses.field(init=False)  # pyright: ignore[reportGeneralTypeIssues]
        _successors: Any = dataclasses.field(init=False)
        _successor_uses: Any = dataclasses.field(init=False)
        properties: dict[str, Attribute] = dataclasses.field(init=False)
        attributes: dict[str, Attribute] = dataclasses.field(init=False)
        location: Any = dataclasses.field(init=False)
        regions: tuple[Region, ...] = dataclasses.field(init=False)
        parent: Block | None = dataclasses.field(init=False)
        _next_op: Any = dataclasses.field(init=False)
        _prev_op: Any = dataclasses.field(init=False)

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        """It takes the place of xDSL's, which spends most of its time on parts that our ops lack."""
        given = dict(zip(self.fields, args, strict=False), **kwargs)
        if len(given) != len(args) + len(kwargs) or not given.keys() <= self.fields.keys():
            raise TypeError(f"{type(self).__name__} takes {', '.join(self.fields)}")
        operands: list[SSAValue] = []
        segments: list[int] = []
        regions: list[Region] = []
        self.properties, self.attributes, self.location = {}, {}, _NOWHERE
        for name, field in self.fields.items():
            if (value := given.get(name, field.default)) is MISSING:
                raise ModelError(f"{self.name} needs '{name}'")
            if (role := field.role) == "region":
                regions.append(value)
            elif role != "param":
                group = value if role == "variadic" else () if value is None else (value,)
                operands += group
                segments.append(len(group))
            elif value is not field.default:
                self.set_param(name, value)
        sizes = tuple(segments)
        if _flexible_operands(type(self)) > 1:
            self.properties["segments"] = Param.of(sizes, _SEGMENTS)
        self.spans = _spans(type(self), len(operands), len(regions), sizes)
        self._operands = _Values(operands)
        self._operand_uses = tuple([Use(self, number) for number in range(len(operands))])
        for operand, use in zip(operands, self._operand_uses, strict=True):
            operand.add_use(use)
        for region in regions:
            self.add_region(region)

    @classmethod
    def create(cls, **parts: Any) -> Self:  # pyright: ignore[reportIncompatibleMethodOverride]
        """Builds an op from its generic parts, reading the parameters that are still text."""
        op = super().create(**parts)
        codecs = {n: f.codec for n, f in cls.fields.items() if f.role == "param"}
        # Some printers list properties among the attributes.
        for name in [
            name
            for name, value in op.attributes.items()
            if isinstance(value, Param) and (name in codecs or name == "segments")
        ]:
            op.properties[name] = op.attributes.pop(name)
        for name, param in op.properties.items():
            codec = _SEGMENTS if name == "segments" else codecs.get(name)
            if codec is None or not isinstance(param, Param):
                raise ModelError(f"{cls.name} has no parameter '{name}' of this form")
            if param.codec is None:
                try:
                    op.properties[name] = Param.of(read_all(param.data, codec.read), codec)
                except TextError as error:
                    raise ModelError(f"{cls.name}, parameter '{name}': {error}") from None
        for name in codecs:
            if getattr(op, name) is MISSING:
                raise ModelError(f"{cls.name} needs '{name}'")
            if name in op.properties and cls.fields[name].is_default(getattr(op, name)):
                del op.properties[name]
        return op

    @cached_property
    def spans(self) -> Mapping[str, tuple[int, int]]:
        """Where each operand or region field lies among the op's operands or regions."""
        segments = self.properties.get("segments")
        sizes = segments.data if isinstance(segments, Param) else None
        return _spans(type(self), len(self.operands), len(self.regions), sizes)

    def params(self) -> Iterator[tuple[str, Param]]:
        """The parameters that differ from their defaults."""
        for name, param in self.properties.items():
            if name != "segments":
                yield name, typing.cast(Param, param)

    def set_param(self, name: str, value: object) -> None:
        field = self.fields[name]
        self.properties[name] = param = Param.of(value, field.codec)
        if field.default is not MISSING and field.is_default(param.data):
            del self.properties[name]

    def map_param_dims(self, change: Callable[[Dim], Dim]) -> None:
        """Changes every dim in the op's parameters, in place."""
        for name, param in list(self.params()):
            if (changed := map_dims(param.data, change)) != param.data:
                self.set_param(name, changed)

    def set_result_types(self, result_types: Sequence[Attribute]) -> None:
        self.results = _Values([OpResult(type_, self, i) for i, type_ in enumerate(result_types)])

    def replace(self, /, **changes: Any) -> Self:
        """A new op that has the same fields, but for `changes`. Regions and attributes are copied."""
        kept = {name: getattr(self, name) for name in self.fields if name not in changes}
        copies = {name: part.clone() for name, part in kept.items() if isinstance(part, Region)}
        op = type(self)(**kept | copies, **changes)
        op.attributes.update(self.attributes)
        return op

    def verify_(self) -> None:
        """Serves xDSL's `verify`. An op is only valid in the light of its function's guards, so
        the first of our ops in a block at the top has the whole function checked."""
        holder, previous = self.parent_op(), self.prev_op
        while previous is not None and not isinstance(previous, DeclarativeOp):
            previous = previous.prev_op
        if previous is None and holder is not None and not isinstance(holder, DeclarativeOp):
            try:
                verify_holder(holder)
            except ModelError as error:
                raise VerifyException(str(error)) from None

    def __eq__(self, other: object) -> bool:
        return self is other

    __hash__ = object.__hash__


@cache
def _flexible_operands(cls: type[DeclarativeOp]) -> int:
    return sum(field.role in ("optional", "variadic") for field in cls.fields.values())


@cache
def _spans(
    cls: type[DeclarativeOp], operands: int, regions: int, sizes: tuple[int, ...] | None
) -> dict[str, tuple[int, int]]:
    fields = [field for field in cls.fields.values() if field.is_operand]
    if sizes is None:
        spare = operands - sum(field.role == "operand" for field in fields)
        sizes = tuple(1 if field.role == "operand" else spare for field in fields)
    allowed = {"operand": range(1, 2), "optional": range(2), "variadic": range(operands + 1)}
    if (
        len(sizes) != len(fields)
        or sum(sizes) != operands
        or any(size not in allowed[field.role] for field, size in zip(fields, sizes, strict=True))
    ):
        raise ModelError(f"{cls.name} takes the operands ({', '.join(f.name for f in fields)})")
    spans: dict[str, tuple[int, int]] = {}
    start = 0
    for field, size in zip(fields, sizes, strict=True):
        spans[field.name] = start, start + size
        start += size
    names = [name for name, field in cls.fields.items() if field.role == "region"]
    if len(names) != regions:
        raise ModelError(f"{cls.name} takes {len(names)} regions")
    return spans | {name: (index, index + 1) for index, name in enumerate(names)}
