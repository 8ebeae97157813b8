"""The interface of onnxruntime, for programs that were written against it.

    import tenfold.onnxruntime
    tenfold.onnxruntime.install()  # From here on, `import onnxruntime` gives this module.

Options that cannot change results are accepted and ignored. Whatever else is missing raises an error
that says so.
"""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from tenfold.compiler.request import why_no_gpu
from tenfold.errors import UnsupportedError
from tenfold.onnxruntime import errors, session, type_helper
from tenfold.onnxruntime.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from tenfold.onnxruntime.session import CPU, CUDA, InferenceSession, ModelMetadata, NodeArg
from tenfold.onnxruntime.values import IOBinding, OrtValue

__all__ = [
    "ExecutionMode", "ExecutionOrder", "GraphOptimizationLevel", "IOBinding", "InferenceSession",
    "ModelMetadata", "NodeArg", "OrtValue", "RunOptions", "SessionOptions", "disable_telemetry_events",
    "get_all_providers", "get_available_providers", "get_device", "install", "preload_dlls",
    "set_default_logger_severity", "set_default_logger_verbosity", "set_seed",
]  # fmt: skip

__version__ = "1.32.0"
"""That of the release whose interface this follows."""


def __getattr__(name: str) -> Any:
    raise errors.Missing(name)


def get_available_providers() -> list[str]:
    return [CPU] if why_no_gpu() else [CUDA, CPU]


def get_all_providers() -> list[str]:
    return [CUDA, CPU]


def get_device() -> str:
    return "CPU" if why_no_gpu() else "GPU"


def disable_telemetry_events() -> None:
    """Tenfold sends none."""


def set_default_logger_severity(severity: int) -> None:
    """Tenfold reports through `logging`."""


def set_default_logger_verbosity(level: int) -> None:
    """Tenfold reports through `logging`."""


def preload_dlls(*arguments: object, **options: object) -> None:
    """Tenfold needs none."""


def set_seed(seed: int) -> None:
    """For the random ops without a seed of their own, in the sessions that are made from now on."""
    session.SEEDS[:] = [seed % 2**64]


def _add_module(name: str, contents: dict[str, Any], path: list[str] | None = None) -> None:
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(contents, __spec__=ModuleSpec(name, None), __path__=path or [])
    parent, _, child = name.rpartition(".")
    setattr(sys.modules[parent], child, module)


def install() -> None:
    """Makes `import onnxruntime` give this module. The real one must not have been imported.

    If that is installed, its tools in Python are still found, such as `onnxruntime.quantization`.
    """
    this = sys.modules[__name__]
    if sys.modules.get("onnxruntime") is this:
        return
    if sys.modules.setdefault("onnxruntime", this) is not this:
        raise UnsupportedError("onnxruntime is imported already; call install() before that")
    real = list(
        getattr(PathFinder.find_spec("onnxruntime"), "submodule_search_locations", None) or ()
    )
    this.__path__.extend(real)
    # Programs name the classes, and onnxruntime's errors, by the modules that define them there.
    names = {name: vars(this)[name] for name in __all__} | {"__getattr__": __getattr__}
    names |= {kind.__name__: kind for kind in errors.CLASSES}
    _add_module("onnxruntime.capi", {})
    for name in "onnxruntime_pybind11_state", "onnxruntime_inference_collection", "_pybind_state":
        _add_module(f"onnxruntime.capi.{name}", names)
    if not real:
        _add_module("onnxruntime.transformers", {})
        _add_module(
            "onnxruntime.transformers.io_binding_helper", {"TypeHelper": type_helper.TypeHelper}
        )
