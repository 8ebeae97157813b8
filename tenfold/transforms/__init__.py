"""Rewrites within the nn dialect, a pass per file."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xdsl.passes import ModulePass


def lazy_passes(package: str, places: dict[str, str]) -> dict[str, Callable[[], type[ModulePass]]]:
    """For each pass, a function that imports its class from a place such as `module:Class`."""
    return {name: partial(resolve_name, f"{package}.{place}") for name, place in places.items()}


PASSES = lazy_passes(
    __name__,
    {
        "canonicalize": "canonicalize:Canonicalize",
        "convert-layout": "convert_layout:ConvertLayout",
        "cse": "cse:CSE",
        "fold-constants": "fold_constants:FoldConstants",
        "fuse-resblock": "fuse_resblock:FuseResBlock",
        "fuse-shape-ops": "fuse_shape_ops:FuseShapeOps",
        "optimize": "optimize:Optimize",
        "quant-fuse": "quant_fuse:QuantFuse",
        "quant-propagate": "quant_propagate:QuantPropagate",
        "quant-to-asymmetric": "quant_to_asymmetric:QuantToAsymmetric",
        "recognize": "recognize:Recognize",
        "settle": "optimize:Settle",
        "split-shape-ops": "split_shape_ops:SplitShapeOps",
    },
)
