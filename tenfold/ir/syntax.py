"""The text of op parameters. A parameter's Python annotation decides how it reads and prints."""

from __future__ import annotations

import dataclasses
import json
import re
import types
import typing
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NoReturn, TypeVar

import numpy as np

from tenfold.ir import dtypes
from tenfold.ir.dtypes import DType
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import Condition, Relation

T = TypeVar("T")

_SPACE = re.compile(r"(?:\s|//[^\n]*)*")
_WORD = re.compile(r"[A-Za-z_][\w.]*", re.ASCII)
_ATTRIBUTE = re.compile(r'schedule\s*=\s*#|"|\w+\.', re.ASCII)
_INTEGER = re.compile(r"-?[0-9]{1,40}")
_FLOAT = re.compile(r"-?(?:inf|nan|[0-9]+\.?[0-9]*(?:[eE][-+]?[0-9]+)?)")
_STRING = re.compile(r'"(?:[^"\\\n]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"')

MAX_NESTING = 64
"""How deeply the brackets of a dim or a recipe may nest."""


class TextError(ValueError):
    def __init__(self, message: str, position: int) -> None:
        super().__init__(message)
        self.position = position


class Reader:
    """A position in a text, and the small grammar that parameters are made of."""

    def __init__(self, text: str, position: int = 0) -> None:
        self.text = text
        self.move_to(position)
        self._depth = 0

    def move_to(self, position: int) -> None:
        space = _SPACE.match(self.text, position)
        self.position = space.end() if space else position

    def fail(self, message: str) -> NoReturn:
        raise TextError(message, self.position)

    def sees(self, token: str) -> bool:
        if token[0].isalpha():
            word = _WORD.match(self.text, self.position)
            return word is not None and word[0] == token
        return self.text.startswith(token, self.position)

    def accept(self, token: str) -> bool:
        if found := self.sees(token):
            self.move_to(self.position + len(token))
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            self.fail(f"expected '{token}'")

    def match(self, pattern: re.Pattern[str], what: str) -> str:
        if (found := pattern.match(self.text, self.position)) is None:
            self.fail(f"expected {what}")
        self.move_to(found.end())
        return found[0]

    def word(self) -> str:
        return self.match(_WORD, "a name")

    def choice(self, options: Iterable[str]) -> str:
        for option in options:
            if self.accept(option):
                return option
        self.fail(f"expected one of {', '.join(options)}")

    def integer(self) -> int:
        return int(self.match(_INTEGER, "an integer"))

    def number(self) -> float:
        return float(self.match(_FLOAT, "a number"))

    def string(self) -> str:
        return json.loads(self.match(_STRING, "a string"), strict=False)

    def name(self) -> str:
        return self.string() if self.sees('"') else self.word()

    def dtype(self) -> DType:
        return dtypes.BY_NAME[self.choice(dtypes.BY_NAME)]

    def items(self, brackets: str) -> Iterator[None]:
        """Steps through a comma-separated list; the caller reads each item."""
        self.expect(brackets[0])
        if not self.accept(brackets[1]):
            yield
            while self.accept(","):
                yield
            self.expect(brackets[1])

    def nested(self, read: Callable[[], T]) -> T:
        self._depth += 1
        if self._depth > MAX_NESTING:
            self.fail(f"nested more than {MAX_NESTING} deep")
        value = read()
        self._depth -= 1
        return value

    def dim(self) -> Dim:
        total = self._term()
        while True:
            if self.accept("+"):
                total += self._term()
            elif not self.sees("->") and self.accept("-"):
                total -= self._term()
            else:
                return total

    def _term(self) -> Dim:
        value = self.nested(self._factor)
        while True:
            if self.accept("*"):
                value *= self.nested(self._factor)
                if sum(map(len, value.terms)) > dims.MOST_TERMS * 4:
                    self.fail("this dim has too many factors")
            elif (is_mod := self.accept("mod")) or self.accept("floordiv"):
                if (divisor := self.nested(self._factor)) == 0:
                    self.fail("division by zero")
                value = value % divisor if is_mod else value // divisor
            else:
                return value

    def _factor(self) -> Dim:
        if self.accept("-"):
            return -self.nested(self._factor)
        if self.accept("("):
            value = self.dim()
            self.expect(")")
            return value
        for name in "min", "max", "broadcast", "scale":
            if self.accept(name):
                return self._function(name)
        if _INTEGER.match(self.text, self.position):
            return dims.dim(self.integer())
        if not (self.sees('"') or _WORD.match(self.text, self.position)):
            self.fail("expected a dim, such as 3 or 2 * n")
        return dims.symbol(self.name())

    def _function(self, name: str) -> Dim:
        self.expect("(")
        first = self.dim()
        self.expect(",")
        if name == "scale":
            if not 0 < (factor := self.number()) < 2**31:
                self.fail("a scale must be positive and below 2^31")
            value = dims.scale(first, factor)
        else:
            build = {"min": dims.minimum, "max": dims.maximum, "broadcast": dims.broadcast}[name]
            value = build(first, self.dim())
        self.expect(")")
        return value

    def condition(self) -> Condition:
        lhs = self.dim()
        relation = typing.cast(Relation, self.choice(typing.get_args(Relation)))
        return Condition(lhs, relation, self.dim())


def read_all(text: str, read: Callable[[Reader], T]) -> T:
    """Reads the whole of `text`. Raises TextError."""
    reader = Reader(text)
    value = read(reader)
    if reader.position != len(text):
        reader.fail("unexpected text")
    return value


def quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def show_float(value: float) -> str:
    """The shortest text that reads back exactly."""
    return repr(float(value))


def show_scalar(value: Any) -> str:
    """The shortest text that reads back as this NumPy scalar. Unlike `str`, it has no options."""
    if value.dtype.kind == "f":
        return show_float(float(np.format_float_scientific(value, unique=True)))
    return str(value.item()).lower()


def _unchanged(value: T) -> T:
    return value


@dataclass(frozen=True)
class Codec:
    read: Callable[[Reader], Any]
    show: Callable[[Any], str]
    coerce: Callable[[Any], Any] = _unchanged
    """Normalises what a constructor is given, such as a list for a tuple or an int for a dim."""


_SIMPLE: dict[object, Codec] = {
    int: Codec(Reader.integer, str, int),
    float: Codec(Reader.number, show_float, float),
    bool: Codec(
        lambda reader: reader.choice(("true", "false")) == "true",
        lambda value: str(value).lower(),
        bool,
    ),
    str: Codec(Reader.string, quote),
    Dim: Codec(Reader.dim, str, dims.dim),
    Condition: Codec(Reader.condition, str),
    DType: Codec(Reader.dtype, dtypes.NAMES.__getitem__, np.dtype),
}


@cache
def codec_for(annotation: Any) -> Codec:
    """Handles the simple types, literals, optionals, tuples, dataclasses of those, and any class
    that has a static `read(reader)` and prints itself with `str`."""
    if annotation in _SIMPLE:
        return _SIMPLE[annotation]
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Literal:
        return Codec(lambda reader: reader.choice(args), str)
    if origin is tuple:
        item = codec_for(args[0])
        return Codec(
            lambda reader: tuple(item.read(reader) for _ in reader.items("[]")),
            lambda values: f"[{', '.join(map(item.show, values))}]",
            lambda values: tuple(map(item.coerce, values)),
        )
    if origin in (types.UnionType, typing.Union) and args[1:] == (type(None),):
        some = codec_for(args[0])
        return Codec(some.read, some.show, lambda v: None if v is None else some.coerce(v))
    if hasattr(annotation, "read"):
        return Codec(annotation.read, str)
    if dataclasses.is_dataclass(annotation):
        return _record_codec(typing.cast(type, annotation))
    raise TypeError(f"{annotation} cannot be the type of a parameter")


def show_attribute_name(name: str) -> str:
    """A discardable attribute's name as it is printed. A dot, as in `my.device`, or else quotes
    tell it from a parameter's.

    `schedule` needs neither, since no parameter has a value that starts with `#`.
    """
    is_plain = name == "schedule" or ("." in name and _WORD.fullmatch(name))
    return name if is_plain else quote(name)


def read_fields(
    reader: Reader,
    codecs: dict[str, Codec],
    brackets: str = "{}",
    attribute: Callable[[str], None] | None = None,
) -> dict[str, Any]:
    """Reads `{name = value, ...}`. `attribute` reads what follows a discardable attribute's name."""
    values: dict[str, Any] = {}
    for _ in reader.items(brackets):
        if attribute and _ATTRIBUTE.match(reader.text, reader.position):
            attribute(reader.name())
            continue
        if not codecs:
            reader.fail("expected no parameters")
        name = reader.choice(codecs)
        if name in values:
            reader.fail(f"'{name}' is given twice")
        reader.expect("=")
        values[name] = codecs[name].read(reader)
    return values


def _record_codec(cls: type) -> Codec:
    hints = typing.get_type_hints(cls)
    defaults = {field.name: field.default for field in dataclasses.fields(cls)}
    codecs = {name: codec_for(hints[name]) for name in defaults}

    def read(reader: Reader) -> object:
        values = read_fields(reader, codecs, "<>")
        for name, default in defaults.items():
            if default is dataclasses.MISSING and name not in values:
                reader.fail(f"'{name}' is missing")
        return cls(**values)

    def show(record: object) -> str:
        values = {name: getattr(record, name) for name in codecs}
        shown = (f"{n} = {codecs[n].show(v)}" for n, v in values.items() if v != defaults[n])
        return f"<{', '.join(shown)}>"

    return Codec(read, show)


def walk_dims(value: object) -> Iterator[Dim]:
    """Every dim inside a parameter."""
    found: list[Dim] = []
    map_dims(value, lambda size: found.append(size) or size)
    return iter(found)


def map_dims(value: T, change: Callable[[Dim], Dim]) -> T:
    """A parameter with every dim inside it changed."""
    if type(value) in (int, float, bool, str):
        return value
    result: Any = value
    if isinstance(value, Dim):
        result = change(value)
    elif isinstance(value, tuple):
        result = tuple(map_dims(item, change) for item in typing.cast("tuple[object, ...]", value))
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
        changed = {name: map_dims(field, change) for name, field in fields.items()}
        if changed != fields:
            result = dataclasses.replace(value, **changed)
    return result
