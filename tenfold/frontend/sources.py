"""Turns whatever a user gives as a model into a module."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
from xdsl.dialects.builtin import FileLineColLoc, ModuleOp

from tenfold.dialects import text
from tenfold.dialects.nn import Guard, Op, TensorType
from tenfold.dialects.nn.constants import Recipe, Stored, weight_store
from tenfold.dialects.nn.function import main_function
from tenfold.dialects.nn.op import arguments
from tenfold.dialects.nn.shapes import refine_shapes, retype
from tenfold.errors import InputError, ModelError, UnsupportedError
from tenfold.ir.declarative import DeclarativeOp
from tenfold.ir.dtypes import Array
from tenfold.ir.syntax import map_dims
from tenfold.shapes.dims import LIMIT
from tenfold.shapes.facts import Condition, Facts

if TYPE_CHECKING:
    import onnx

    Source = str | os.PathLike[str] | onnx.ModelProto | ModuleOp

_NOTHING: Mapping[str, Any] = MappingProxyType({})


class NeedsValues(UnsupportedError):
    """The values of these inputs decide a rank or a scale, so they are needed when compiling.

    `inputs` includes those that were already given. Another attempt may ask for more.
    """

    def __init__(self, inputs: list[str], place: str = "") -> None:
        names = ", ".join(f"'{name}'" for name in inputs)
        note = "make them constants of the model, or run it from Python, which fixes them then"
        super().__init__(f"the values of {names} must be known when compiling", place, [note])
        self.inputs = inputs


def load_module(
    source: Source, dims: Mapping[str, int] = _NOTHING, fixed: Mapping[str, Array] = _NOTHING
) -> ModuleOp:
    """A new, valid module with `dims` substituted. See `NeedsValues` for `fixed`."""
    for name, size in dims.items():
        if not isinstance(size, int | np.integer) or not 0 <= size <= LIMIT:  # pyright: ignore[reportUnnecessaryIsInstance]
            raise InputError(f"the dim '{name}' must be an integer from 0 to 2^48, not {size!r}")
    if isinstance(source, ModuleOp):
        module = source.clone()
    elif isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".mlir":
        try:
            data = Path(source).read_bytes()
        except OSError as error:
            raise ModelError(f"cannot read the model: {error.strerror}", str(source)) from None
        module = text.parse_module(text.decode(data, str(source)), str(source))
    else:
        from tenfold.frontend.importer import import_model
        from tenfold.ir.weights.onnx_file import ModelFile

        return import_model(ModelFile.of(source), dims, fixed)
    text.verify_module(module)
    if dims:
        _substitute(module, dims)
    return module


def expect_dims(dims: Mapping[str, int], symbols: set[str]) -> None:
    if unknown := dims.keys() - symbols:
        note = f"its dims are {', '.join(sorted(symbols)) or 'all static'}"
        raise InputError(f"the model has no dim '{min(unknown)}'", notes=[note])


def _substitute(module: ModuleOp, dims: Mapping[str, int]) -> None:
    function = main_function(module)
    inputs = arguments(function.body.block)
    expect_dims(dims, {name for x in inputs for size in x.type.shape for name in size.names})
    for op in function.walk():
        values = [*op.results, *(arg for region in op.regions for arg in region.block.args)]
        for value in values:
            if isinstance(value.type, TensorType):
                retype(value, value.type.map_dims(lambda size: size.substitute(dims)))
        if isinstance(op, Op):
            for name, param in list(op.params()):
                op.set_param(name, map_dims(param.data, lambda size: size.substitute(dims)))
                if isinstance(op, Guard) and op.parent_op() is function:
                    _expect_possible(op, param.data)
    refine_shapes(function)


def _expect_possible(guard: Guard, before: object) -> None:
    if isinstance(before, Condition) and Facts().refutes(guard.condition):
        message = guard.reason or "the given dims do not suit the model"
        raise InputError(message, notes=[f"the model needs {before}"])


def source_files(module: ModuleOp) -> list[Path]:
    """Every file that the module was read from or takes weights from."""
    store = weight_store(module)
    files = store.files() if store else []
    locations = (op.location for op in (module, *module.ops))
    names = [at.filename.data for at in locations if isinstance(at, FileLineColLoc)]
    return list(dict.fromkeys([*filter(Path.is_file, map(Path, names)), *files]))


def stored_weights(module: ModuleOp) -> Iterator[Stored]:
    for op in module.walk():
        for _, param in op.params() if isinstance(op, DeclarativeOp) else ():
            if isinstance(param.data, Recipe):
                yield from (part for part in param.data.walk() if isinstance(part, Stored))
