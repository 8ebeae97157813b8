"""The graph pipeline, and the way for a plugin to join it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeVar, cast

from xdsl.passes import ModulePass

from tenfold.transforms import PASSES
from tenfold.transforms.canonicalize import Canonicalize
from tenfold.transforms.cse import CSE
from tenfold.transforms.pipeline import Pipeline
from tenfold.transforms.rewriter import Pattern, PatternPass

Extension = TypeVar("Extension", bound=Pattern | type[ModulePass])

_patterns: dict[str, Pattern] = {}
_passes: dict[str, type[ModulePass]] = {}


def optimization(extension: Extension) -> Extension:
    """A decorator that adds a pattern, or a pass without required options, to `optimize`.

    Both see canonical IR in the model's own layout, before resblocks are fused.
    """
    if isinstance(extension, type):
        kind = cast(type[ModulePass], extension)
        _passes[kind.name], PASSES[kind.name] = kind, lambda: kind
    else:
        function = cast(Any, extension)
        _patterns[f"{function.__module__}.{function.__qualname__}"] = function
    return extension


@dataclass(frozen=True)
class PluginPatterns(PatternPass):
    """Applies the patterns of plugins."""

    name = "plugin-patterns"

    def patterns(self) -> list[Pattern]:
        return list(_patterns.values())


@dataclass(frozen=True)
class Optimize(Pipeline):
    """Simplifies the graph, recognizes large ops, and moves images to channels-last."""

    name = "optimize"

    def stages(self) -> list[ModulePass]:
        plugins = [PluginPatterns()] if _patterns else []
        return [Canonicalize(), CSE(), *plugins, *(kind() for kind in _passes.values())]
