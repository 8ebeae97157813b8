"""From the nn dialect to the loop dialect."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xdsl.passes import ModulePass


def _lazy(module: str, name: str) -> Callable[[], type[ModulePass]]:
    return lambda: getattr(import_module(f"{__name__}.{module}"), name)


PASSES: dict[str, Callable[[], type[ModulePass]]] = {
    "convert-to-loops": _lazy("convert_to_loops", "ConvertToLoops"),
    "decompose": _lazy("decompose", "Decompose"),
    "fuse-kernels": _lazy("fuse_kernels", "FuseKernels"),
    "lower": _lazy("lower", "Lower"),
    "prepare-integers": _lazy("prepare_integers", "PrepareIntegers"),
    "plan-memory": _lazy("plan_memory", "PlanMemory"),
}
