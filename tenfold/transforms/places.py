"""The named places in `optimize` and `lower` at which plugins add their patterns and passes.

A pipeline offers a place by listing `*plugins_at("its-name")` among its stages.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeVar, cast, get_args, overload

from xdsl.passes import ModulePass

from tenfold.errors import InputError
from tenfold.support.registry import Table
from tenfold.transforms import PASSES
from tenfold.transforms.rewriter import Pattern, PatternPass

Place = Literal[
    "before-optimize",
    "after-recognize",
    "after-fuse-resblock",
    "before-lower",
    "before-select-schedules",
    "after-select-schedules",
]
"""In the order in which a compile reaches them. docs/plugins.md says what each one sees."""

Extension = TypeVar("Extension", bound=Pattern | type[ModulePass])

_PATTERNS = {place: Table[Pattern]("pattern") for place in get_args(Place)}
_PASSES = {place: Table[type[ModulePass]]("pass") for place in get_args(Place)}


@overload
def optimization(extension: Extension, *, at: Place = ...) -> Extension: ...
@overload
def optimization(*, at: Place) -> Callable[[Extension], Extension]: ...
def optimization(extension: Any = None, *, at: Place = "after-recognize") -> Any:
    """A decorator that adds a pattern, or a pass without required options, to every compile.

    By default it sees the recognized ops in the model's own layout, before resblocks are fused,
    and a pattern is tried again at the end of `optimize`. `@optimization(at=...)` names another
    place.
    """
    _expect_place(at)
    if extension is None:
        return partial(optimization, at=at)
    if isinstance(extension, type):
        kind = cast(type[ModulePass], extension)
        PASSES.define(kind.name, lambda: kind)
        return _PASSES[at].define(kind.name, kind)
    return _PATTERNS[at].define(f"{extension.__module__}.{extension.__qualname__}", extension)


def _expect_place(name: str) -> None:
    if name not in get_args(Place):
        notes = [f"the places are: {', '.join(get_args(Place))}"]
        raise InputError(f"there is no place '{name}' in the pipelines", notes=notes)


@dataclass(frozen=True)
class PluginPatterns(PatternPass):
    """Applies the patterns that plugins have added at one place."""

    name = "plugin-patterns"
    at: str = "after-recognize"

    def patterns(self) -> list[Pattern]:
        _expect_place(self.at)
        return list(_PATTERNS[self.at].values())


def plugins_at(place: Place, **options: object) -> list[ModulePass]:
    """The stages that plugins have added at a place: their patterns together, then each pass.

    A pass gets those of the pipeline's `options` for which it has a field.
    """
    stages: list[ModulePass] = [PluginPatterns(place)] if _PATTERNS[place] else []
    for kind in _PASSES[place].values():
        names = options.keys() & {field.name for field in dataclasses.fields(kind)}
        stages.append(kind(**{name: options[name] for name in names}))
    return stages
