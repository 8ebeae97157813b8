"""Compiled code in this process, and what all of it shares: thread pools and Ctrl-C."""

from __future__ import annotations

import ctypes
import os
import threading
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_void_p
from functools import cache
from typing import TYPE_CHECKING, Any

from tenfold.errors import Error, InputError, LibraryError, ModelError, UnsupportedError
from tenfold.runtime import abi, toolchain
from tenfold.runtime.abi import Status
from tenfold.runtime.code import Built, Code
from tenfold.runtime.loader import SharedLibrary

if TYPE_CHECKING:
    from tenfold.ir.dtypes import Array

_ERRORS = {
    Status.BAD_WEIGHTS: ModelError,
    Status.UNSUPPORTED_CPU: UnsupportedError,
    Status.LIBRARY_FAILED: LibraryError,
}


class _Services:
    """Every library has these functions. Those of the first to be loaded serve all."""

    def __init__(self, library: SharedLibrary, name: str) -> None:
        library.pin()
        functions = library.functions
        self.create_pool, self.run_pool = (functions[f"{name}_pool_{f}"] for f in ("create", "run"))
        self.create_pool.restype = c_void_p
        self.catch_interrupts = functions["tf_catch_interrupts"]
        # A library that an earlier release has built leaves its handler set.
        self.release_interrupts = getattr(functions, "tf_release_interrupts", lambda: None)
        self.interrupted = c_int.in_dll(functions, "tf_interrupted")
        self.flag = ctypes.addressof(self.interrupted)


_services: list[_Services] = []


class Library:
    """A model's code, loaded, and opened on its weights."""

    def __init__(self, code: Code, weights: Array, built: Built | None = None) -> None:
        self.shared = toolchain.load(code, built)
        functions = self.shared.functions
        if code.backends:
            self.shared.pin()
        if not _services:
            _services.append(_Services(self.shared, code.name))
        self.query, self._run = (functions[f"{code.name}_{name}"] for name in ("query", "run"))
        self.weights = weights
        self.release = functions[f"{code.name}_release"] if code.backends else None
        self.handle, report = abi.Handle(), abi.Report()
        place = c_void_p(weights.ctypes.data), c_size_t(weights.size)
        check(functions[f"{code.name}_open"](byref(self.handle), *place, byref(report)), report)
        self.target = (ctypes.cast(self.handle.info, POINTER(c_char_p))[0] or b"").decode()

    def run(self, options: abi.Options, arguments: tuple[Any, ...]) -> int:
        """In the main thread, Ctrl-C cancels the run, and Python then raises what it would."""
        if threading.get_ident() != threading.main_thread().ident:
            options.cancel = None
            return self._run(*arguments)
        services = _services[0]
        options.cancel = services.flag
        while True:
            try:
                services.catch_interrupts()
                status = self._run(*arguments)
            finally:
                services.release_interrupts()
            if status != Status.CANCELLED:
                return status
            # The signal was an old one, or the program's handler lets the work go on.
            services.interrupted.value = 0


def check(status: int, report: abi.Report) -> None:
    if status:
        message, *notes = report.message.decode(errors="replace").split("\nnote: ")
        error: type[Error] = _ERRORS.get(Status(status), InputError)
        raise error(message, notes=notes)


@cache
def shared_pool(threads: int) -> tuple[int | None, int | None]:
    """The function and the pool of this size that all models share."""
    if threads == 1:
        return None, None
    return ctypes.cast(_services[0].run_pool, c_void_p).value, _services[0].create_pool(threads)


# A child process has none of its parent's threads.
os.register_at_fork(after_in_child=shared_pool.cache_clear)
