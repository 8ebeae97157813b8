"""Takes models from PyTorch, through its own ONNX exporter. Nothing here imports it first."""

from __future__ import annotations

import sys
from typing import Any

from tenfold.errors import UnsupportedError


def from_pytorch(source: Any) -> Any:
    """The `onnx.ModelProto` of an `ExportedProgram` or an `ONNXProgram`. Other sources stay."""
    if "torch" not in sys.modules:
        return source
    from tenfold.compiler.torch_packages import torch

    if isinstance(source, torch.nn.Module):
        notes = ["pass torch.export.export(module, inputs), or use torch.compile"]
        raise UnsupportedError("a torch.nn.Module does not say what inputs it takes", notes=notes)
    if isinstance(source, torch.export.ExportedProgram):
        source = export(source)
    return source.model_proto if isinstance(source, torch.onnx.ONNXProgram) else source


def export(program: Any, **options: Any) -> Any:
    """Like `torch.onnx.export` of an `ExportedProgram`, but with the results of eager mode."""
    from tenfold.compiler.torch_decompositions import decomposed
    from tenfold.compiler.torch_packages import torch
    from tenfold.compiler.torch_translations import translations

    try:
        # The exporter's optimizer takes 1e-8 for 0, and so drops the epsilon of a norm or a logarithm.
        options |= {"optimize": False, "custom_translation_table": translations()}
        return torch.onnx.export(decomposed(program), dynamo=True, verbose=False, **options)
    except Exception as error:  # Only the exporter has a class for these, and tracing has none.
        cause = error
        while cause.__cause__:
            cause = cause.__cause__
        notes = [str(cause).strip().partition("\n")[0]]
        raise UnsupportedError("PyTorch cannot export this model to ONNX", notes=notes) from error
