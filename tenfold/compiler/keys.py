"""The key under which the cache holds the result of a request."""

from __future__ import annotations

import hashlib
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from tenfold.compiler.request import Request
from tenfold.runtime.cache import stamp
from tenfold.support import host
from tenfold.support.registry import Registry


def key_of(request: Request, registry: Registry) -> object | None:
    """What the compiled folder depends on, apart from the files that compiling reads.

    None if that cannot be told: the source is a module, or the program itself has defined ops,
    converters, patterns or passes.
    """
    if registry.key is None or (source := identity(request.source)) is None:
        return None
    machine = (host.processor(), os.environ.get("CC")) if request.target == "native" else None
    sizes = [sorted(sizes.items()) for sizes in (request.dims, request.hints)]
    plugins = request.plugin_files(), registry.key
    options = request.target, request.optimize, sizes, plugins, request.selection.key()
    step = request.precision, list(request.state.items()), request.decoder
    return _installation(), machine, source, options, step


def identity(source: object) -> object | None:
    """What changes when a model does."""
    if isinstance(source, str | os.PathLike):
        path = Path(source)  # pyright: ignore[reportUnknownArgumentType]
        return (str(path.absolute()), stamp(path)) if os.path.isfile(path) else None
    if "onnx" in sys.modules:
        import onnx

        # Protobuf cannot serialise 2 GB, so the weights are hashed one by one.
        if isinstance(source, onnx.ModelProto):
            return os.getcwd(), _digest(source)
    return None


def _digest(message: Any) -> str:
    digest = hashlib.sha256()
    for descriptor, value in message.ListFields():
        if descriptor.name == "graph":
            parts = [_digest(value).encode()]
        elif descriptor.message_type is None:
            parts = [ascii(value).encode()]
        else:
            items = [value] if hasattr(value, "ListFields") else value
            parts = (item.SerializeToString() for item in items)
        for part in parts:
            digest.update(b"%d %d " % (descriptor.number, len(part)))
            digest.update(part)
    return digest.hexdigest()


@cache
def _installation() -> object:
    """Changes with any file of Tenfold, and with the set of packages, which may bring plugins."""
    files = [
        os.path.join(folder, name)
        for folder, _, names in os.walk(Path(__file__).parent.parent)
        if not folder.endswith("__pycache__")
        for name in names
    ]
    for folder in sys.path:
        with suppress(OSError):
            entries = os.scandir(folder or ".")
            files += [e.path for e in entries if e.name.endswith((".dist-info", ".egg-info"))]
    return sorted({(os.path.basename(file), os.lstat(file).st_mtime_ns) for file in files})
