"""Runs compiled code in this process."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from tenfold.errors import UnsupportedError
from tenfold.runtime.code import Code
from tenfold.runtime.session import Buffers, Library, Session, allocate, shared_pool
from tenfold.support import host

if TYPE_CHECKING:
    from tenfold.ir.dtypes import Array


class Native:
    """The engine `c`. Each run that is under way has a session of its own."""

    def __init__(self, code: Code, weights: Array, threads: int) -> None:
        self.code, self.weights, self.threads = code, weights, threads
        self.signature = code.signature
        self._idle: list[Session] = []
        self._library: Library | None = None
        # Code for another processor can still be saved.
        with suppress(UnsupportedError):
            self._open()

    def __reduce__(self) -> tuple[Callable[..., Native], tuple[object, ...]]:
        return _unpickle, (
            dict(self.code.manifest),
            dict(self.code.files),
            self.weights,
            self.threads,
        )

    def _open(self) -> Library:
        if self._library is None:
            if self.code.architecture not in (None, host.architecture()):
                raise UnsupportedError(f"this machine cannot run code for {self.code.target}")
            self._library = Library(self.code, self.weights)
            shared_pool(self.threads)
        return self._library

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


def _unpickle(
    manifest: dict[str, Any], files: dict[str, str], weights: Array, threads: int
) -> Native:
    aligned = allocate(weights.size)
    aligned[:] = weights
    return Native(Code(manifest, files), aligned, threads)
