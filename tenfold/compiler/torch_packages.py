"""PyTorch and its exporter's packages. They are optional, so only their first use imports them."""

from __future__ import annotations

from pkgutil import resolve_name
from typing import Any

TORCHLIB = "onnxscript.function_libs.torch_lib.ops"
"""The package of the exporter's own translations."""


class _Lazy:
    def __init__(self, path: str) -> None:
        self._path = path

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, found := getattr(resolve_name(self._path), name))
        return found


torch: Any = _Lazy("torch")
ir: Any = _Lazy("onnxscript:ir")
op: Any = _Lazy("onnxscript:opset18")
core: Any = _Lazy(f"{TORCHLIB}.core")
