"""Rewrites within the nn dialect, a pass per file."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from tenfold.support.registry import Table

if TYPE_CHECKING:
    from xdsl.passes import ModulePass

PASSES = Table["Callable[[], type[ModulePass]]"]("pass")
"""For each name that `-p` knows, a function that gives the pass's class."""


def define_passes(package: str, classes: dict[str, str]) -> None:
    """Names passes without importing them. A class is given as `module:Class`."""
    for name, where in classes.items():
        assert name not in PASSES, f"two folders define the pass {name}"
        PASSES.define(name, partial(resolve_name, f"{package}.{where}"))


define_passes(
    __name__,
    {
        "batch-sequences": "batch_sequences:BatchSequences",
        "canonicalize": "canonicalize:Canonicalize",
        "convert-layout": "convert_layout:ConvertLayout",
        "cse": "cse:CSE",
        "fold-constants": "fold_constants:FoldConstants",
        "fuse-resblock": "fuse_resblock:FuseResBlock",
        "fuse-shape-ops": "fuse_shape_ops:FuseShapeOps",
        "hoist-slices": "hoist_slices:HoistSlices",
        "inline": "inline:InlineCalls",
        "optimize": "optimize:Optimize",
        "plugin-patterns": "places:PluginPatterns",
        "quant-fuse": "quant_fuse:QuantFuse",
        "quant-propagate": "quant_propagate:QuantPropagate",
        "quant-to-asymmetric": "quant_to_asymmetric:QuantToAsymmetric",
        "recognize": "recognize:Recognize",
        "select-main": "inline:SelectMain",
        "settle": "optimize:Settle",
        "split-shape-ops": "split_shape_ops:SplitShapeOps",
    },
)
