"""Takes models from PyTorch, through its own ONNX exporter. Nothing here imports it first."""

from __future__ import annotations

import sys
from typing import Any

from tenfold.errors import UnsupportedError


def from_pytorch(source: Any) -> Any:
    """The `onnx.ModelProto` of an `ExportedProgram` or an `ONNXProgram`. Other sources stay."""
    torch: Any = sys.modules.get("torch")
    if torch is None:
        return source
    if isinstance(source, torch.nn.Module):
        notes = ["pass torch.export.export(module, inputs), or use torch.compile"]
        raise UnsupportedError("a torch.nn.Module does not say what inputs it takes", notes=notes)
    if isinstance(source, torch.export.ExportedProgram):
        source = export(torch, source)
    return source.model_proto if isinstance(source, torch.onnx.ONNXProgram) else source


def export(torch: Any, *arguments: Any, **options: Any) -> Any:
    try:
        return torch.onnx.export(*arguments, dynamo=True, verbose=False, **options)
    except (ImportError, torch.onnx.OnnxExporterError) as error:
        notes = [str(error.__cause__ or error).strip().partition("\n")[0]]
        raise UnsupportedError("PyTorch cannot export this model to ONNX", notes=notes) from error
