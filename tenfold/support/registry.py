"""What a compile can find by name: ops, converters, passes, and whatever else a plugin may add.

Each kind has a `Table`, which is a line in the module that reads it:

    OPS = Table[type[Op]]("op", lasting=True)

Everyone adds to a table in the same way, with `define`. Who did so decides where it holds:

    Tenfold, while one of its modules is imported     everywhere
    a plugin, while it is loaded (see `collecting`)   in the compiles that name the plugin
    anyone else, that is, the program itself          in every compile that starts later

A compile takes a `Registry` of what it sees beyond the built-in definitions, and activates it. The
active one is in a context variable, so each thread has its own.
"""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any, Generic, NamedTuple, TypeVar

T = TypeVar("T")


class Table(Mapping[str, T], Generic[T]):
    """The definitions of one kind that the current compile sees. The latest of a name wins.

    Those of a `lasting` kind outlive the compile that named their plugin, so that its IR can still
    be read. There they supply only the names that nobody else defines.
    """

    def __init__(self, kind: str, *, lasting: bool = False) -> None:
        self.kind, self.lasting = kind, lasting
        self._built_in: dict[str, list[T]] = {}

    def define(self, name: str, value: T) -> T:
        """Warns if this replaces a built-in definition, which must have been imported by then."""
        module, level = _importing()
        if module.startswith("tenfold."):
            self._built_in.setdefault(name, []).append(value)
            return value
        if name in self._built_in:
            warnings.warn(f"this replaces the built-in {self.kind} '{name}'", stacklevel=level)
        _collected.get(_program).append(Definition(self, name, value, module))
        return value

    def all(self, name: str) -> list[T]:
        """Every definition of a name, the latest last."""
        registry = current()
        found = [*self._built_in.get(name, ()), *self._named(name, registry.definitions)]
        return found or self._named(name, registry.leftovers)

    def _named(self, name: str, definitions: Iterable[Definition]) -> list[T]:
        return [each.value for each in definitions if each.table is self and each.name == name]

    def __getitem__(self, name: str) -> T:
        if not (found := self.all(name)):
            raise KeyError(name)
        return found[-1]

    def __iter__(self) -> Iterator[str]:
        registry = current()
        added = (*registry.definitions, *registry.leftovers)
        names = [*self._built_in, *(each.name for each in added if each.table is self)]
        return iter(dict.fromkeys(names))

    def __len__(self) -> int:
        return sum(1 for _ in self)


class Definition(NamedTuple):
    table: Table[Any]
    name: str
    value: Any
    module: str
    """The module whose import made it, if any did."""


@dataclass(frozen=True)
class Registry:
    """What one compile sees beyond the built-in definitions."""

    definitions: tuple[Definition, ...]
    """The program's own, then those of the compile's plugins."""
    leftovers: tuple[Definition, ...]
    """The lasting definitions of other plugins that this process has loaded."""
    key: object | None
    """What the cache must know besides the compile's plugins. It is None if the program has
    definitions of its own, which may depend on any of its variables."""

    def extended(self, definitions: Iterable[Definition]) -> Registry:
        return replace(self, definitions=(*self.definitions, *definitions))

    @contextmanager
    def activated(self) -> Generator[None]:
        with _setting(_active, self):
            yield


_program: list[Definition] = []
_kept: dict[str, tuple[object, list[Definition]]] = {}
_active: ContextVar[Registry | None] = ContextVar("registry", default=None)
_collected: ContextVar[list[Definition]] = ContextVar("definitions")


def snapshot(plugins: Collection[str] = ()) -> Registry:
    """The registry for a new compile, without the definitions of the `plugins` that it names."""
    own = (*_program, *_collected.get(()))
    kept = {plugin: each for plugin, each in _kept.copy().items() if plugin not in plugins}
    leftovers = tuple(each for _, definitions in kept.values() for each in definitions)
    versions = [version for version, _ in kept.values()]
    return Registry(own, leftovers, None if own else versions)


def current() -> Registry:
    return _active.get() or snapshot()


@contextmanager
def collecting() -> Generator[list[Definition]]:
    """Sets aside what is defined inside, as a plugin's. It sees no other plugin meanwhile."""
    definitions: list[Definition] = []
    with _setting(_collected, definitions), _setting(_active, None):
        yield definitions


def keep(plugin: str, version: object, definitions: Iterable[Definition]) -> None:
    """Lets a plugin's lasting definitions stay. `version` changes whenever they may."""
    _kept.pop(plugin, None)
    if lasting := [each for each in definitions if each.table.lasting]:
        _kept[plugin] = version, lasting


@contextmanager
def _setting(variable: ContextVar[T], value: T) -> Generator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def _importing() -> tuple[str, int]:
    """The innermost module whose top level is running, and the first stack level that lies
    outside Tenfold, as `warnings.warn` counts them in our caller."""
    frame: FrameType | None = inspect.currentframe()
    depth = level = 0
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if not level and not module.startswith(("tenfold.", "abc")):
            level = depth
        if frame.f_code.co_name == "<module>":
            return module, level
        frame, depth = frame.f_back, depth + 1
    return "", level
