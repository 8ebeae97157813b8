"""Finds or makes the engine that serves a request."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tenfold.compiler.keys import key_of, values_key
from tenfold.compiler.request import EngineName, Request
from tenfold.errors import InputError, NeedsValues
from tenfold.runtime import cache, toolchain
from tenfold.runtime.carrier import Engine
from tenfold.runtime.code import Code, map_weights
from tenfold.runtime.model import Deferred
from tenfold.runtime.native import Native
from tenfold.support import host, registry
from tenfold.support.collector import without_collector

if TYPE_CHECKING:
    from tenfold.ir.dtypes import Array
    from tenfold.runtime.model import Feeds

_UNFIXED = "unfixed.json"
_MOST_VARIANTS = 32


def engine_for(request: Request, name: EngineName, threads: int) -> Engine | Variants:
    try:
        with registry.snapshot(request.plugin_files()).activated():
            if name == "c":
                return Native(*_compiled(request, threads), threads)
            from tenfold.compiler.interpreted import Interpreted

            return Interpreted.of(request, threads, lowered=name == "loop")
    except NeedsValues as error:
        return Variants(request.frozen(), name, threads, error.inputs)


def _compiled(request: Request, threads: int) -> tuple[Code, Array]:
    def build(folder: Path) -> cache.Stamps:
        if request.target == "native":
            host.c_compiler()  # Without one, what is native would be cached as generic.
        try:
            with toolchain.preparing(threads), without_collector():
                from tenfold.compiler.driver import generate
                from tenfold.runtime.folder import fill

                with generate(request) as (code, weights, stamps):
                    fill(folder, code, weights)
                    return stamps
        except NeedsValues as error:
            (folder / _UNFIXED).write_text(json.dumps(error.inputs))
            return {}

    def read(folder: Path) -> tuple[Code, Array] | list[str]:
        if (folder / _UNFIXED).exists():
            return json.loads((folder / _UNFIXED).read_bytes())
        return Code.read(folder), map_weights(folder)

    key = key_of(request, registry.current())
    found = cache.uncached(build, read) if key is None else cache.fetch(key, build, read)
    if isinstance(found, list):
        raise NeedsValues(found)
    return found


class Variants(Deferred):
    """For a model whose ranks or scales depend on inputs: compiles for their values on first use."""

    def __init__(self, request: Request, name: EngineName, threads: int, inputs: list[str]) -> None:
        self._request, self._threads, self._inputs = request, threads, inputs
        self._name: EngineName = name
        self._variants: dict[object, Engine | Variants] = {}
        self._last: Engine | None = None

    def select(self, feeds: Feeds | None) -> Engine:
        names = ", ".join(f"'{name}'" for name in self._inputs)
        if feeds is None:
            if self._last is None:
                raise InputError(f"this model is compiled once a run gives the values of {names}")
            return self._last
        if not isinstance(feeds, Mapping) or any(name not in feeds for name in self._inputs):  # pyright: ignore[reportUnnecessaryIsInstance]
            raise InputError(f"an input is missing: the model needs {names}")
        try:
            values = {name: np.array(feeds[name]) for name in self._inputs}
        except ValueError as error:
            raise InputError(f"{names} must be arrays: {error}") from None
        if (variant := self._variants.get(key := values_key(values))) is None:
            request = replace(self._request, fixed={**self._request.fixed, **values})
            variant = engine_for(request, self._name, self._threads)
            self._variants = dict([*self._variants.items(), (key, variant)][-_MOST_VARIANTS:])
        engine = self._last = variant.select(feeds) if isinstance(variant, Variants) else variant
        return engine
