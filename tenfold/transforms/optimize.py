"""The graph pipeline, and the way for a plugin to join it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeVar, cast

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tenfold.transforms import PASSES, convert_layout, quant_fuse, quant_propagate
from tenfold.transforms.canonicalize import Canonicalize
from tenfold.transforms.convert_layout import ConvertLayout
from tenfold.transforms.cse import CSE, merge_equal_ops
from tenfold.transforms.fuse_resblock import FuseResBlock
from tenfold.transforms.fuse_shape_ops import FuseShapeOps, fuse_sizes
from tenfold.transforms.pipeline import Pipeline
from tenfold.transforms.quant_fuse import QuantFuse
from tenfold.transforms.recognize import Recognize
from tenfold.transforms.rewriter import Pattern, PatternPass

Extension = TypeVar("Extension", bound=Pattern | type[ModulePass])

_patterns: dict[str, Pattern] = {}
_passes: dict[str, type[ModulePass]] = {}


def optimization(extension: Extension) -> Extension:
    """A decorator that adds a pattern, or a pass without required options, to `optimize`.

    Both see the recognized ops in the model's own layout, before resblocks are fused. A pattern
    is also tried at the very end.
    """
    if isinstance(extension, type):
        kind = cast(type[ModulePass], extension)
        _passes[kind.name], PASSES[kind.name] = kind, lambda: kind
    else:
        function = cast(Any, extension)
        _patterns[f"{function.__module__}.{function.__qualname__}"] = function
    return cast(Extension, extension)


@dataclass(frozen=True)
class PluginPatterns(PatternPass):
    """Applies the patterns of plugins."""

    name = "plugin-patterns"

    def patterns(self) -> list[Pattern]:
        return list(_patterns.values())


@dataclass(frozen=True)
class Settle(FuseResBlock):
    """Applies all the rewrites of optimize together, until none has anything left to do."""

    name = "settle"

    def patterns(self) -> list[Pattern]:
        others = fuse_sizes, *quant_propagate.pattern, *quant_fuse.pattern, *convert_layout.pattern
        return [*_patterns.values(), *super().patterns(), *others]

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        super().apply(ctx, op)
        while merge_equal_ops(op):
            super().apply(ctx, op)


@dataclass(frozen=True)
class Optimize(Pipeline):
    """Simplifies the graph, recognizes large ops, and moves images to channels-last."""

    name = "optimize"

    def stages(self) -> list[ModulePass]:
        plugins: list[ModulePass] = [PluginPatterns()] if _patterns else []
        plugins += [kind() for kind in _passes.values()]
        early = [Canonicalize(), FuseShapeOps(), CSE(), QuantFuse(), Recognize()]
        return [*early, *plugins, FuseResBlock(), ConvertLayout(), Settle()]
