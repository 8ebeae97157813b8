"""Finds or makes the engine that serves a request."""

from __future__ import annotations

import gc
import json
import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tenfold.backend import toolchain
from tenfold.compiler.keys import key_of, setting_of
from tenfold.compiler.request import EngineName, Request
from tenfold.errors import Error, NeedsInputs, UnsupportedError
from tenfold.runtime import cache
from tenfold.runtime.code import Code, map_weights
from tenfold.runtime.native import Native
from tenfold.runtime.stream import Engine
from tenfold.support import host, registry, stamps
from tenfold.support.collector import without_collector

if TYPE_CHECKING:
    from tenfold.ir.dtypes import Array

_NEEDS = "needs.json"


def engine_for(
    request: Request, name: EngineName, threads: int, device: int | None = None
) -> Engine:
    """Notes the files behind it. Raises `NeedsInputs` if it depends on the inputs."""
    if name != "reference":
        request = replace(request, options=request.options.on(device))
    with registry.frozen():
        if name == "c":
            return Native(*_compiled(request), threads, None, device)
        from tenfold.compiler.interpreted import Interpreted

        return Interpreted.of(request, threads, lowered=name == "loop")


def engine_beside(first: Engine, sources: stamps.Stamps, request: Request) -> Engine | None:
    """Another program of the model that `first` was compiled from, on the same packed weights if it can.

    None if the model has no such program, or its files are no longer the `sources`.
    """

    def is_unchanged() -> bool:
        return all(map(stamps.renewed, sources, sources.values()))

    assert isinstance(first, Native)
    options, layout = request.options.on(first.device_number), first.code.manifest["layout"]
    if not is_unchanged():
        return None
    try:
        with registry.frozen():
            code, weights = _compiled(replace(request, options=options, layout=layout))
    except UnsupportedError:
        return None
    if code.manifest["layout"]["fingerprint"] == layout["fingerprint"]:
        weights = first.weights
    gc.collect()  # The IR still maps the file of weights.
    return (
        Native(code, weights, first.threads, None, first.device_number) if is_unchanged() else None
    )


def _compiled(request: Request) -> tuple[Code, Array]:
    path = (
        Path(request.source).absolute() if isinstance(request.source, str | os.PathLike) else None
    )

    def build(folder: Path) -> stamps.Stamps:
        if "native" in request.options.target:
            host.c_compiler()  # Without one, what is native would be cached as generic.
        with stamps.recording() as sources:
            try:
                with toolchain.preparing(), without_collector():
                    from tenfold.backend.folder import fill
                    from tenfold.compiler.driver import generate

                    with generate(request, is_cached=True) as (code, weights):
                        if code.architecture in (None, host.architecture()) and not code.has_device:
                            pending.enter_context(toolchain.building(code))
                        fill(folder, code, weights)
            except NeedsInputs as needs:
                (folder / _NEEDS).write_text(json.dumps(needs.args))
        return sources

    def read(folder: Path) -> tuple[Code, Array] | Error:
        if (folder / _NEEDS).exists():
            return NeedsInputs(*json.loads((folder / _NEEDS).read_bytes()))
        return Code.read(folder), map_weights(folder)

    with ExitStack() as pending:
        if (key := key_of(request)) is None:
            found = cache.uncached(build, read)
        else:
            home = path.parent if path else Path.cwd()
            found = cache.fetch(key, build, read, setting_of(request), home)
    if isinstance(found, Error):
        raise found
    return found
