"""What all compiled code in this process shares: thread pools, and Ctrl-C."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable
from ctypes import c_int, c_void_p
from functools import cache
from typing import Any

from tenfold.runtime import abi
from tenfold.runtime.loader import SharedLibrary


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


def offer(library: SharedLibrary, name: str) -> None:
    if not _services:
        _services.append(_Services(library, name))


def interruptibly(run: Callable[..., int], options: abi.Options, arguments: tuple[Any, ...]) -> int:
    """In the main thread, Ctrl-C cancels the run, and Python then raises what it would."""
    if threading.get_ident() != threading.main_thread().ident:
        options.cancel = None
        return run(*arguments)
    services = _services[0]
    options.cancel = services.flag
    while True:
        try:
            services.catch_interrupts()
            status = run(*arguments)
        finally:
            services.release_interrupts()
        if status != abi.Status.CANCELLED:
            return status
        # The signal was an old one, or the program's handler lets the work go on.
        services.interrupted.value = 0


@cache
def shared_pool(threads: int) -> tuple[int | None, int | None]:
    """The function and the pool of this size that all models share."""
    if threads == 1:
        return None, None
    return ctypes.cast(_services[0].run_pool, c_void_p).value, _services[0].create_pool(threads)


# A child process has none of its parent's threads.
os.register_at_fork(after_in_child=shared_pool.cache_clear)
