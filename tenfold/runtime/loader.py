"""Loads shared libraries into this process, once each, and unloads them when no model needs them."""

from __future__ import annotations

import ctypes
import hashlib
import os
import re
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tenfold.errors import BuildError
from tenfold.runtime.dependencies import Dependencies


class Built(NamedTuple):
    """A shared library of a model's code."""

    contents: bytes
    dependencies: Dependencies


class SharedLibrary:
    """Its `functions` may be called for as long as it lives."""

    def __init__(self, functions: ctypes.CDLL, built: Built) -> None:
        self.functions, self.built = functions, built
        # At exit, a daemon thread may still be running the model.
        weakref.finalize(self, _dlclose, ctypes.c_void_p(functions._handle)).atexit = False

    def pin(self) -> None:
        """Keeps it for good, as code needs that has started threads."""
        _pinned.add(self)


_dlclose = ctypes.CDLL(None).dlclose
_loaded = weakref.WeakValueDictionary[str, SharedLibrary]()
_pinned: set[SharedLibrary] = set()


def load_library(built: Built, file: Path | None = None) -> SharedLibrary:
    """From a `file` with these contents that nobody will overwrite, or else from a private copy."""
    digest = hashlib.sha256(built.contents).hexdigest()
    if (library := _loaded.get(key := f"{digest} {built.dependencies}")) is None:

        def load(path: Path) -> ctypes.CDLL:
            return ctypes.CDLL(_spelled(path, digest))

        try:
            functions = load(file) if file else _load_copy(built.contents, load)
        except OSError as error:
            cause = re.sub(r"/(\.?/)+", "/", str(error))
            raise BuildError(f"cannot load the compiled model: {cause}") from None
        library = _loaded[key] = SharedLibrary(functions, built)
    return library


def _spelled(path: Path, digest: str) -> str:
    """The system hands back the library that it has loaded under a name, whatever the file now
    holds. So the name spells the digest, in steps that lead nowhere: `./` for 1 and `/` for 0."""
    steps = f"{int(digest[:16], 16):064b}".replace("0", "/").replace("1", "./")
    return f"{path.absolute().parent}/{steps}{path.name}"


def _load_copy(contents: bytes, load: Callable[[Path], ctypes.CDLL]) -> ctypes.CDLL:
    """Linux has files in memory, for which nothing needs to be writable."""
    with suppress(AttributeError, OSError), open(os.memfd_create("tenfold"), "wb") as file:
        file.write(contents)
        file.flush()
        # A debugger would take /proc/self for its own process.
        return load(Path("/proc/self/fd").resolve() / str(file.fileno()))
    import tempfile

    with tempfile.NamedTemporaryFile(suffix=".so") as file:
        file.write(contents)
        file.flush()
        return load(Path(file.name))
