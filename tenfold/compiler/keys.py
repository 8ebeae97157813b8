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
from tenfold.support import registry
from tenfold.targets import parts


def key_of(request: Request) -> object | None:
    """What the compiled folder depends on, apart from the files that compiling reads.

    None if that cannot be told: the source is a module, or the program itself has defined ops,
    converters, patterns or passes, which may depend on any of its variables.
    """
    if registry.added():
        return None
    if isinstance(request.source, str | os.PathLike) and os.path.isfile(request.source):
        source = os.path.basename(request.source), os.path.getsize(request.source)
    elif (source := digest_of(request.source)) is None:
        return None
    options = request.selection.key(), request.options.of_passes(), request.plugin_files()
    return installation(), source, options, request.layout and request.layout["fingerprint"]


def setting_of(request: Request) -> object:
    """What a target such as `native` depends on."""
    return [toolchain.setting(request.options.target) for toolchain in parts("toolchain")]


def digest_of(source: object) -> str | None:
    """Of the contents of an `onnx.ModelProto`."""
    if "onnx" in sys.modules:
        import onnx

        # Protobuf cannot serialise 2 GB, so the weights are hashed one by one.
        if isinstance(source, onnx.ModelProto):
            return _digest(source)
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
def installation() -> object:
    """Changes with the contents of Tenfold, with its libraries, and with packages that bring plugins."""
    digest, packages = hashlib.sha256(), set[str]()
    for folder, inner, names in os.walk(Path(__file__).parent.parent):
        inner[:] = sorted(name for name in inner if name != "__pycache__")
        for name in sorted(names):
            with open(os.path.join(folder, name), "rb", buffering=0) as file:
                digest.update(file.read() + b"\0")
    for folder in sys.path:
        with suppress(OSError):
            names = (
                n for n in os.listdir(folder or ".") if n.endswith((".dist-info", ".egg-info"))
            )
            packages.update(n for n in names if _matters(os.path.join(folder, n)))
    return digest.hexdigest(), sorted(packages)


def _matters(package: str) -> bool:
    if os.path.basename(package).partition("-")[0] in ("xdsl", "onnx"):
        return True
    with suppress(OSError), open(os.path.join(package, "entry_points.txt"), "rb") as file:
        return b"[tenfold.plugins]" in file.read()
    return False
