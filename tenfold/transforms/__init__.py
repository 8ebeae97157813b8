"""Rewrites within the nn dialect, a pass per file."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xdsl.passes import ModulePass


def _lazy(module: str, name: str) -> Callable[[], type[ModulePass]]:
    return lambda: getattr(import_module(f"{__name__}.{module}"), name)


PASSES: dict[str, Callable[[], type[ModulePass]]] = {
    "canonicalize": _lazy("canonicalize", "Canonicalize"),
    "convert-layout": _lazy("convert_layout", "ConvertLayout"),
    "cse": _lazy("cse", "CSE"),
    "fold-constants": _lazy("fold_constants", "FoldConstants"),
    "fuse-resblock": _lazy("fuse_resblock", "FuseResBlock"),
    "fuse-shape-ops": _lazy("shape_ops", "FuseShapeOps"),
    "optimize": _lazy("optimize", "Optimize"),
    "quant-fuse": _lazy("quant_fuse", "QuantFuse"),
    "quant-propagate": _lazy("quant_propagate", "QuantPropagate"),
    "quant-to-asymmetric": _lazy("quant_to_asymmetric", "QuantToAsymmetric"),
    "recognize": _lazy("recognize", "Recognize"),
    "settle": _lazy("optimize", "Settle"),
    "split-shape-ops": _lazy("shape_ops", "SplitShapeOps"),
}
