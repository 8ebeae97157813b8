"""Runs compiled code in this process."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from ctypes import POINTER, byref, c_char_p, c_size_t, c_void_p, cast
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tenfold.errors import BuildError, ModelError, UnsupportedError
from tenfold.runtime import abi, services
from tenfold.runtime.code import WEIGHTS, Code
from tenfold.runtime.loader import Built
from tenfold.runtime.manifest import Stored
from tenfold.runtime.session import Buffers, Opened, Session, allocate
from tenfold.runtime.weights import load_weights
from tenfold.support import host
from tenfold.support.files import locked

if TYPE_CHECKING:
    from tenfold.ir.dtypes import Array


class Native:
    """The engine `c`: a model's library, opened on its weights. Each run under way has its own session."""

    def __init__(
        self, code: Code, weights: Array, threads: int, built: Built | None = None
    ) -> None:
        """`built` is a shared library of the code, which spares a compiler if it suits this system."""
        self._built = built
        self.code, self.weights, self.threads = code, weights, threads
        self.signature = code.signature
        self._idle: list[Session] = []
        self._opened: Opened | None = None
        # Code for another processor can still be saved.
        with suppress(UnsupportedError):
            self._open()

    def __reduce__(self) -> tuple[Callable[..., Native], tuple[object, ...]]:
        built = self._built if self._opened else None
        return _unpickle, (replace(self.code), self.weights, self.threads, built)

    def _open(self) -> Opened:
        if self._opened is None:
            code, handle, report = self.code, abi.Handle(), abi.Report()
            if code.architecture not in (None, host.architecture()):
                raise UnsupportedError(f"this machine cannot run code for {code.target}")
            library = code.toolchain.load(code, self._built)
            services.offer(library, code.name)
            if code.backends:
                library.pin()
            open_, query, run = (
                library.functions[f"{code.name}_{f}"] for f in ("open", "query", "run")
            )
            release = library.functions[f"{code.name}_release"] if code.backends else None
            place = c_void_p(self.weights.ctypes.data), c_size_t(self.weights.size)
            if status := open_(byref(handle), *place, byref(report)):
                raise abi.error_of(status, report)
            services.shared_pool(self.threads)
            self._built = library.built
            self._opened = Opened(handle, query, run, release, (library, self.weights))
        return self._opened

    @property
    def target(self) -> str:
        """The one that runs here, of those that the code has."""
        return (cast(self._open().handle.info, POINTER(c_char_p))[0] or b"").decode()

    def library_of(self, code: Code) -> Built:
        """The shared library of `code`, which is this engine's under any name."""
        own = self._built if self._opened and code.digest == self.code.digest else None
        return own or code.toolchain.build(code)

    def new_session(self, buffers: Buffers | None = None) -> Session:
        return Session(self.signature, self._open(), self.threads, buffers or {})

    def run(self, inputs: Sequence[Array], seed: int = 0) -> list[Array]:
        try:
            session = self._idle.pop()
        except IndexError:
            session = self.new_session()
        session.options.seed = seed
        try:
            return session.run(inputs)
        finally:
            self._idle.append(session)

    def workspace_size(self, inputs: Sequence[Array]) -> int:
        session = self.new_session()
        session.query(inputs)
        if not session.report.exact:
            session.run(inputs)
        return session.report.workspace_size


def open_folder(folder: Path, threads: int) -> Native:
    try:
        with locked(folder, shared=True):
            code = Code.read(stored := Stored(folder))
            weights = load_weights(stored.path(WEIGHTS), code.manifest.get("checksum"))
            library = code.library_in(stored)
    except OSError as error:
        raise ModelError(f"cannot read this: {error.strerror}", str(error.filename)) from None
    try:
        return Native(code, weights, threads, library)
    except BuildError as error:
        if library is None and "library" in code.manifest:
            error.notes.append("the library that came with the model is missing, damaged or stale")
        raise


def _unpickle(code: Code, weights: Array, threads: int, built: Built | None) -> Native:
    aligned = allocate(weights.size)
    aligned[:] = weights
    return Native(code, aligned, min(threads, host.cores()), built)
