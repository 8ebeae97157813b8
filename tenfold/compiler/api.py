"""The functions that make models.

A hit in the cache must start quickly. So the modules on its path import xDSL, ONNX, the dialects
and the slower parts of the standard library only inside the functions that need them.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from tenfold.compiler.model import Engines, Model
from tenfold.compiler.pytorch import from_pytorch
from tenfold.compiler.request import (
    EngineName,
    Options,
    Request,
    Source,
    checked_device,
    checked_names,
    checked_outputs,
    checked_sizes,
    checked_state,
    checked_threads,
    checked_tuning,
)
from tenfold.compiler.variants import Variants
from tenfold.runtime.native import open_folder
from tenfold.support.options import Goal, Precision, check_choice
from tenfold.support.selection import Selection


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
    outputs: Iterable[str] | None = None,
    state: Mapping[str, str] | None = None,
    device: int | None = None,
    tuning: str | os.PathLike[str] | None = None,
    keep_float: Iterable[str] | None = None,
) -> Model:
    """Compiles a file (.onnx, .onnxtxt, .mlir), an `onnx.ModelProto`, an xDSL module, or PyTorch's
    `ExportedProgram` or `ONNXProgram`.

    `dims` fixes symbolic sizes, and `hints` says which sizes to be fastest at. By default a run
    uses every core. Only the named `outputs` are computed. `state` pairs inputs with the
    outputs that a `Model.stream` feeds back to them. `device` is the number of a GPU. `tuning` names a
    log of `tenfold tune`. `keep_float` names the nodes that `precision` leaves alone.
    """
    check_choice("engine", engine, EngineName)
    files = (plugins,) if isinstance(plugins, str | os.PathLike) else tuple(plugins)
    pairs = checked_state(state)
    selection = Selection(
        checked_outputs(outputs, pairs), dims=checked_sizes("dims", dims), state=pairs
    )
    sizes, kept = checked_sizes("hints", hints), checked_names("keep_float", keep_float)
    options = Options(target, sizes, optimize, precision, checked_tuning(tuning), kept)
    request = Request(from_pytorch(source), selection, options, files)
    return Model(Variants(request, engine, checked_threads(threads), checked_device(device)))


def load(
    folder: str | os.PathLike[str], *, threads: int | None = None, device: int | None = None
) -> Model:
    """Opens what `Model.save` or `tenfold compile` wrote. Like any library, its code is trusted."""
    return Model(
        Engines(open_folder(Path(folder), checked_threads(threads), checked_device(device)))
    )
