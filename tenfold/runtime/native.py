"""Runs compiled code in this process."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from ctypes import POINTER, byref, c_char_p, c_size_t, c_void_p, cast
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tenfold.errors import BuildError, ModelError, UnsupportedError
from tenfold.runtime import abi, services
from tenfold.runtime.code import WEIGHTS, Code
from tenfold.runtime.device_session import DeviceSession
from tenfold.runtime.devices import Device, any_on_device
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
        self,
        code: Code,
        weights: Array,
        threads: int,
        built: Built | None = None,
        device_number: int | None = None,
    ) -> None:
        """`built` is a shared library of the code, which spares a compiler if it suits this system."""
        self._built, self.device_number = built, device_number
        self.code, self.weights, self.threads = code, weights, 1 if code.has_device else threads
        self.signature = code.signature
        self._idle: list[Session] = []
        self._opened: Opened | None = None
        self._device: Device | None = None
        # Code for another processor can still be saved.
        with suppress(UnsupportedError):
            self._open()

    def __reduce__(self) -> tuple[Callable[..., Native], tuple[object, ...]]:
        built = self._built if self._opened else None
        return _unpickle, (
            replace(self.code),
            self.weights,
            self.threads,
            built,
            self.device_number,
        )

    def _open(self) -> Opened:
        if self._opened is None:
            code, handle, report = self.code, abi.Handle(), abi.Report()
            if code.architecture not in (None, host.architecture()):
                raise UnsupportedError(f"this machine cannot run code for {code.target}")
            device = code.toolchain.device(self.device_number)
            library = code.toolchain.load(code, self._built)
            services.offer(library, code.name)
            if code.backends:
                library.pin()

            def function(name: str) -> Callable[..., Any]:
                return library.functions[f"{code.name}_{name}"]

            place = c_void_p(self.weights.ctypes.data), c_size_t(self.weights.size)
            with device.current() if device else nullcontext():
                if status := function("open")(byref(handle), *place, byref(report)):
                    raise abi.error_of(status, report)
            if device:
                copy = abi.Handle(handle.info, handle.weights)
                weakref.finalize(handle, lambda: function("close")(byref(copy))).atexit = False
            services.shared_pool(self.threads)
            release = function("release") if code.backends or device else None
            self._built, self._device = library.built, device
            keeps = library, self.weights
            self._opened = Opened(handle, function("query"), function("run"), release, keeps)
        return self._opened

    @property
    def device(self) -> Device | None:
        """What runs the kernels, unless that is the host."""
        self._open()
        return self._device

    @property
    def target(self) -> str:
        """The one that runs here, of those that the code has."""
        return (cast(self._open().handle.info, POINTER(c_char_p))[0] or b"").decode()

    def library_of(self, code: Code) -> Built:
        """The shared library of `code`, which is this engine's under any name."""
        own = self._built if self._opened and code.digest == self.code.digest else None
        return own or code.toolchain.build(code)

    def new_session(self, buffers: Buffers | None = None) -> Session:
        if device := self.device:
            return DeviceSession(self.signature, self._open(), buffers or {}, device)
        return Session(self.signature, self._open(), self.threads, buffers or {})

    def run(self, inputs: Sequence[Array], seed: int = 0) -> list[Array]:
        """The outputs stay on the device if any input is there."""
        try:
            session = self._idle.pop()
        except IndexError:
            session = self.new_session()
        session.options.seed = seed
        try:
            stay = self._device and any_on_device(inputs)
            return session.run(inputs, range(len(self.signature.outputs)) if stay else ())
        finally:
            self._idle.append(session)

    def workspace_size(self, inputs: Sequence[Array]) -> int:
        session = self.new_session()
        session.query(inputs)
        if not session.report.exact:
            session.run(inputs)
        return session.report.workspace_size


def open_folder(folder: Path, threads: int, device: int | None = None) -> Native:
    try:
        with locked(folder, shared=True):
            code = Code.read(stored := Stored(folder))
            weights = load_weights(stored.path(WEIGHTS), code.manifest.get("checksum"))
            library = code.library_in(stored)
    except OSError as error:
        raise ModelError(f"cannot read this: {error.strerror}", str(error.filename)) from None
    try:
        return Native(code, weights, threads, library, device)
    except BuildError as error:
        if library is None and "library" in code.manifest:
            error.notes.append("the library that came with the model is missing, damaged or stale")
        raise


def _unpickle(
    code: Code, weights: Array, threads: int, built: Built | None, device: int | None = None
) -> Native:
    aligned = allocate(weights.size)
    aligned[:] = weights
    return Native(code, aligned, min(threads, host.cores()), built, device)
