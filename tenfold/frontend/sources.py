"""Turns whatever a user gives as a model into a module."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from tenfold.dialects import text
from tenfold.dialects.loop.verifier import is_lowered
from tenfold.dialects.nn.constants import Recipe, Stored
from tenfold.dialects.nn.state import state_of
from tenfold.errors import InputError, ModelError
from tenfold.frontend.specialization import keep_outputs, substitute_dims
from tenfold.ir.declarative import DeclarativeOp
from tenfold.shapes.dims import LIMIT
from tenfold.support import stamps
from tenfold.support.selection import Selection

if TYPE_CHECKING:
    import onnx

    Source = str | os.PathLike[str] | onnx.ModelProto | ModuleOp

_NOTHING: Mapping[str, Any] = MappingProxyType({})
_WHOLE = Selection()


def load_module(
    source: Source, dims: Mapping[str, int] = _NOTHING, selection: Selection = _WHOLE
) -> ModuleOp:
    """A new, valid module with `dims` substituted."""
    for name, size in dims.items():
        if not isinstance(size, int | np.integer) or not 0 <= size <= LIMIT:  # pyright: ignore[reportUnnecessaryIsInstance]
            raise InputError(f"the dim '{name}' must be an integer from 0 to 2^48, not {size!r}")
    if isinstance(source, ModuleOp):
        module = source.clone()
    elif isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".mlir":
        stamps.note(source)
        try:
            data = Path(source).read_bytes()
        except OSError as error:
            raise ModelError(f"cannot read the model: {error.strerror}", str(source)) from None
        module = text.parse_module(text.decode(data, str(source)), str(source))
    else:
        # These import onnx, which is slow, and which IR text does not need.
        from tenfold.frontend.importer import import_model
        from tenfold.ir.weights.onnx_file import ModelFile

        return import_model(ModelFile.of(source), dims, selection)
    text.verify_module(module)
    if selection.shapes:
        raise InputError("the shapes of inputs can be replaced only in an ONNX model")
    if selection.outputs is not None:
        if is_lowered(module) or state_of(module):
            raise InputError("outputs cannot be chosen from IR that is lowered or has state")
        keep_outputs(module, selection.outputs)
    if dims:
        substitute_dims(module, dims)
    return module


def stored_weights(module: ModuleOp) -> Iterator[Stored]:
    """The arrays of the weight store that the module's recipes read."""
    for op in module.walk():
        for _, param in op.params() if isinstance(op, DeclarativeOp) else ():
            if isinstance(param.data, Recipe):
                yield from (part for part in param.data.walk() if isinstance(part, Stored))
