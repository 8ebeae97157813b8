"""Finds or makes the engine that serves a request."""

from __future__ import annotations

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tenfold.backend import toolchain
from tenfold.compiler.keys import key_of, setting_of
from tenfold.compiler.request import EngineName, Request
from tenfold.errors import Error, NeedsInputs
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

                    with generate(request) as (code, weights):
                        fill(folder, code, weights)
            except NeedsInputs as needs:
                (folder / _NEEDS).write_text(json.dumps(needs.args))
        return sources

    def read(folder: Path) -> tuple[Code, Array] | Error:
        if (folder / _NEEDS).exists():
            return NeedsInputs(*json.loads((folder / _NEEDS).read_bytes()))
        return Code.read(folder), map_weights(folder)

    if (key := key_of(request)) is None:
        found = cache.uncached(build, read)
    else:
        found = cache.fetch(
            key, build, read, setting_of(request), path.parent if path else Path.cwd()
        )
    if isinstance(found, Error):
        raise found
    return found
