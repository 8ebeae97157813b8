"""The named places in `optimize` and `lower` at which plugins add their patterns and passes.

A pipeline offers a place by listing `*plugins_at("its-name")` among its stages. `lower` has one
before and after each of its steps.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeVar, cast, overload

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tenfold.errors import InputError
from tenfold.support.registry import Table
from tenfold.transforms import PASSES
from tenfold.transforms.rewriter import Pattern, PatternPass, rewrite

Extension = TypeVar("Extension", bound=Pattern | type[ModulePass])
Pass = TypeVar("Pass", bound=type[ModulePass])

Stage = Literal["graph", "scheduled", "loops"]
"""What a place sees: nn ops; nn ops that have all been given schedules; the loop dialect."""

PLACES: dict[str, Stage] = dict.fromkeys(
    ("before-optimize", "after-recognize", "after-fuse-resblock", "before-lower"), "graph"
)
"""`tenfold.extend` adds those around the steps of `lower`. docs/plugins.md says what each one sees."""

_ADDED = Table[tuple[str, Any]]("pattern or pass")
"""Each with its place."""


def register_pass(kind: Pass) -> Pass:
    """A decorator that gives a pass its name in `-p`. No compile runs it unasked."""
    PASSES.define(kind.name, lambda: kind)
    return kind


@overload
def optimization(extension: Extension, *, at: str = ...) -> Extension: ...
@overload
def optimization(*, at: str) -> Callable[[Extension], Extension]: ...
def optimization(extension: Any = None, *, at: str = "after-recognize") -> Any:
    """A decorator that adds a pattern, or a pass without required options, to every compile.

    By default it sees the recognized ops in the model's own layout, before resblocks are fused,
    and a pattern is tried again at the end of `optimize`. `@optimization(at=...)` names another
    place.
    """
    stage = _stage_at(at)
    if extension is None:
        return partial(optimization, at=at)
    kind = cast(type[ModulePass], extension) if isinstance(extension, type) else None
    if kind is None or issubclass(kind, PatternPass):
        if stage == "loops":
            notes = ["a ModulePass can change the loop dialect"]
            raise InputError(f"patterns rewrite nn ops, and '{at}' has none", notes=notes)
        if kind and stage == "scheduled":
            kind.keeps_schedules = False
    name = register_pass(kind).name if kind else f"{extension.__module__}.{extension.__qualname__}"
    return _ADDED.define(f"{at} {name}", (at, extension))[1]


def _stage_at(place: str) -> Stage:
    if place not in PLACES:
        notes = [f"the places are: {', '.join(PLACES)}"]
        raise InputError(f"there is no place '{place}' in the pipelines", notes=notes)
    return PLACES[place]


def _added_at(place: str) -> list[Any]:
    return [extension for at, extension in _ADDED.values() if at == place]


@dataclass(frozen=True)
class PluginPatterns(PatternPass):
    """Applies the patterns that plugins have added at one place."""

    name = "plugin-patterns"
    at: str = "after-recognize"

    def patterns(self) -> list[Pattern]:
        return [each for each in _added_at(self.at) if not isinstance(each, type)]

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rewrite(op, self.patterns(), self.name, _stage_at(self.at) == "graph")


def plugins_at(place: str, **options: object) -> list[ModulePass]:
    """The stages that plugins have added at a place: their patterns together, then each pass.

    A pass gets those of the pipeline's `options` for which it has a field.
    """
    patterns = PluginPatterns(place)
    stages: list[ModulePass] = [patterns] if patterns.patterns() else []
    for kind in _added_at(place):
        if isinstance(kind, type) and issubclass(kind, ModulePass):
            names = options.keys() & {field.name for field in dataclasses.fields(kind)}
            stages.append(kind(**{name: options[name] for name in names}))
    return stages
