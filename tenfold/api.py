"""The functions that make models. A hit in the cache imports neither xDSL nor ONNX."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from tenfold import host
from tenfold.backend import cache
from tenfold.backend import folder as folders
from tenfold.backend.code import Code, check_name
from tenfold.backend.native import Native
from tenfold.dialects.dtypes import Array
from tenfold.errors import InputError, ModelError
from tenfold.model import Engine, Feeds, Model
from tenfold.request import (
    EngineName,
    Goal,
    Request,
    Source,
    Unfixed,
    check_choice,
    check_integer,
    values_key,
)

_UNFIXED = "unfixed.json"
_MOST_VARIANTS = 32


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
) -> Model:
    """Compiles a file (.onnx, .onnxtxt, .mlir), an `onnx.ModelProto` or an xDSL module.

    `dims` fixes symbolic sizes, and `hints` says which sizes to be fastest at. By default a run
    uses every core.
    """
    check_choice("engine", engine, EngineName)
    request = Request(source, dict(dims or {}), dict(hints or {}), target, optimize, tuple(plugins))
    return Model(_engines(request, engine, _threads(threads)))


def load(folder: str | os.PathLike[str], *, threads: int | None = None) -> Model:
    """Opens what `Model.save` or `tenfold compile` wrote. Like any library, its code is trusted."""
    try:
        code, weights = Code.read(Path(folder)), folders.map_weights(Path(folder))
    except OSError as error:
        raise ModelError(f"cannot read this: {error.strerror}", str(error.filename)) from None
    return Model(_Only(Native(code, weights, _threads(threads))))


def export(
    request: Request, folder: Path, *, name: str = "model", embed_weights: bool = False
) -> None:
    """Writes a compiled folder, with neither a C compiler nor the cache."""
    from tenfold.driver import generate

    check_name(name)
    with generate(request) as (code, weights, _):
        folders.save(folder, code.configured(name, embed_weights), weights)


def _threads(wanted: int | None) -> int:
    """More threads than cores could only take turns."""
    if wanted is not None:
        check_integer("threads", wanted, 1, 2**31 - 1)
    return min(int(wanted or host.cores()), host.cores())


def _engines(request: Request, engine: EngineName, threads: int) -> _Only | _Variants:
    try:
        if engine == "c":
            return _Only(Native(*_compiled(request), threads))
        from tenfold.driver import Interpreted

        return _Only(Interpreted(request, threads, lowered=engine == "loop"))
    except Unfixed as error:
        return _Variants(request, engine, threads, error.inputs)


def _compiled(request: Request) -> tuple[Code, Array]:
    def build(folder: Path) -> list[Path]:
        from tenfold.driver import generate

        if request.target == "native":
            host.c_compiler()  # Without one, what is native would be cached as generic.
        try:
            with generate(request) as (code, weights, files):
                folders.fill(folder, code, weights)
                return files
        except Unfixed as error:
            (folder / _UNFIXED).write_text(json.dumps(error.inputs))
            return []

    def read(folder: Path) -> tuple[Code, Array] | list[str]:
        if (folder / _UNFIXED).exists():
            return json.loads((folder / _UNFIXED).read_bytes())
        return Code.read(folder), folders.map_weights(folder)

    key = request.key()
    found = cache.uncached(build, read) if key is None else cache.fetch(key, build, read)
    if isinstance(found, list):
        raise Unfixed("some inputs must be fixed", "", [], found)
    return found


class _Only:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def select(self, feeds: Feeds | None) -> Engine:
        return self._engine


class _Variants:
    """For a model whose ranks or scales depend on inputs: compiles for their values on first use."""

    def __init__(self, request: Request, engine: EngineName, threads: int, inputs: list[str]):
        self._request, self._threads, self._inputs = request, threads, inputs
        self._engine: EngineName = engine
        self._variants: dict[object, _Only | _Variants] = {}
        self._last: Engine | None = None

    def select(self, feeds: Feeds | None) -> Engine:
        names = ", ".join(f"'{name}'" for name in self._inputs)
        if feeds is None:
            if self._last is None:
                raise InputError(f"this model is compiled once a run gives the values of {names}")
            return self._last
        if not isinstance(feeds, Mapping) or any(name not in feeds for name in self._inputs):  # pyright: ignore[reportUnnecessaryIsInstance]
            raise InputError(f"an input is missing: the model needs {names}")
        values = {name: np.array(feeds[name]) for name in self._inputs}
        if (variant := self._variants.get(key := values_key(values))) is None:
            request = replace(self._request, fixed={**self._request.fixed, **values})
            variant = _engines(request, self._engine, self._threads)
            self._variants = dict([*self._variants.items(), (key, variant)][-_MOST_VARIANTS:])
        engine = self._last = variant.select(feeds)
        return engine
