"""The functions that make models.

A hit in the cache must start quickly. So the modules on its path import xDSL, ONNX, the dialects
and the slower parts of the standard library only inside the functions that need them.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from tenfold.compiler.engines import engine_for
from tenfold.compiler.request import (
    EngineName,
    Goal,
    Request,
    Source,
    checked_sizes,
    checked_state,
    checked_threads,
)
from tenfold.errors import ModelError
from tenfold.runtime.code import Code, map_weights
from tenfold.runtime.model import Model
from tenfold.runtime.native import Native
from tenfold.support.options import Precision, check_choice


def compile(
    source: Source,
    *,
    dims: Mapping[str, int] | None = None,
    threads: int | None = None,
    engine: EngineName = "c",
    hints: Mapping[str, int] | None = None,
    target: str = "native",
    optimize: Goal = "speed",
    plugins: Iterable[str | os.PathLike[str]] = (),
    precision: Precision = "model",
    state: Mapping[str, str] | None = None,
) -> Model:
    """Compiles a file (.onnx, .onnxtxt, .mlir), an `onnx.ModelProto` or an xDSL module.

    `dims` fixes symbolic sizes, and `hints` says which sizes to be fastest at. By default a run
    uses every core. `state` pairs inputs with the outputs that a `Model.stream` feeds back to them.
    """
    check_choice("engine", engine, EngineName)
    sizes = checked_sizes("dims", dims), checked_sizes("hints", hints)
    files = (plugins,) if isinstance(plugins, str | os.PathLike) else tuple(plugins)
    request = Request(
        source, *sizes, target, optimize, files, precision=precision, state=checked_state(state)
    )
    return Model(engine_for(request, engine, checked_threads(threads)))


def load(folder: str | os.PathLike[str], *, threads: int | None = None) -> Model:
    """Opens what `Model.save` or `tenfold compile` wrote. Like any library, its code is trusted."""
    try:
        code, weights = Code.read(Path(folder)), map_weights(Path(folder))
    except OSError as error:
        raise ModelError(f"cannot read this: {error.strerror}", str(error.filename)) from None
    return Model(Native(code, weights, checked_threads(threads)))
