"""What a compile can find by name: ops, converters, passes, and whatever else a plugin may add.

Each kind has a `Table`, which is a line in the module that reads it:

    OPS = Table[type[Op]]("op")

Everyone adds to a table in the same way, with `define`. When that happens decides where it holds:

    before `tenfold.extend` has called `seal`   everywhere: it is built in
    inside `collecting`, where plugins run      until that block ends, and only in its thread
    at any other time                           in every later compile: it is the program's own
"""

from __future__ import annotations

import warnings
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from tenfold.errors import printable
from tenfold.support.context import setting

T = TypeVar("T")


class Table(Mapping[str, T], Generic[T]):
    """The definitions of one kind that the current compile sees. The latest of a name wins."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self._built_in: dict[str, list[T]] = {}

    def define(self, name: str, value: T) -> T:
        """Warns if this replaces a built-in definition."""
        if not _is_sealed:
            self._built_in.setdefault(name, []).append(value)
            return value
        owner, definitions = _collected.get(("the program", _program))
        if name in self._built_in:
            message = f"{owner} replaces the built-in {self.kind} '{name}'"
            warnings.warn(printable(message), stacklevel=1)
        definitions.append(Definition(self, name, value))
        return value

    def all(self, name: str) -> list[T]:
        """Every definition of a name, the latest last."""
        named = (each.value for each in added() if each.table is self and each.name == name)
        return [*self._built_in.get(name, ()), *named]

    def __getitem__(self, name: str) -> T:
        if not (found := self.all(name)):
            raise KeyError(name)
        return found[-1]

    def latest(self) -> dict[str, T]:
        """All that the table holds here and now."""
        found = {name: values[-1] for name, values in self._built_in.items()}
        return found | {each.name: each.value for each in added() if each.table is self}

    def __iter__(self) -> Iterator[str]:
        return iter(self.latest())

    def __len__(self) -> int:
        return sum(1 for _ in self)


@dataclass(frozen=True, eq=False)
class Definition:
    table: Table[Any]
    name: str
    value: Any


_is_sealed = False
_program: list[Definition] = []
_inherited: ContextVar[Sequence[Definition]] = ContextVar("inherited")
_collected: ContextVar[tuple[str, list[Definition]]] = ContextVar("collected")


def seal() -> None:
    """Ends the built-in definitions."""
    global _is_sealed
    _is_sealed = True


def added() -> list[Definition]:
    """What is seen here beyond the built-in definitions: the program's own, then the plugins'."""
    return [*_inherited.get(_program), *_collected.get(("", ()))[1]]


@contextmanager
def frozen() -> Generator[None]:
    """Hides what the program defines meanwhile, in other threads too."""
    with setting(_inherited, tuple(_inherited.get(_program))):
        yield


@contextmanager
def collecting(
    owner: str = "a plugin", definitions: list[Definition] | None = None
) -> Generator[None]:
    """Makes the tables hold `definitions` too, and adds to those what is defined inside."""
    collected = owner, [] if definitions is None else definitions
    with setting(_inherited, added()), setting(_collected, collected):
        yield
