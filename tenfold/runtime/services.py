"""What all compiled code in this process shares: thread pools, and the ways to end a run early."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable, Generator
from contextlib import contextmanager
from contextvars import ContextVar
from ctypes import c_int, c_void_p
from functools import cache
from typing import Any

from tenfold.errors import InputError
from tenfold.runtime import abi
from tenfold.runtime.loader import SharedLibrary
from tenfold.support.context import setting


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


class Cancellation:
    """A flag by which any thread ends the runs that watch it."""

    def __init__(self) -> None:
        self.flag, self._in_main = c_int(), False

    @property
    def is_set(self) -> bool:
        return bool(self.flag.value)

    def set(self, is_set: bool) -> None:
        self.flag.value = int(is_set)
        if is_set and self._in_main and _services:  # That thread's runs read the flag of Ctrl-C.
            _services[0].interrupted.value = 1

    @contextmanager
    def watched(self) -> Generator[None]:
        """By this thread's runs inside."""
        is_main = threading.current_thread() is threading.main_thread()
        self._in_main |= is_main
        try:
            with setting(_watched, self):
                yield
        finally:
            self._in_main &= not is_main


_watched: ContextVar[Cancellation | None] = ContextVar("cancellation", default=None)


def _expect_uncancelled(cancellation: Cancellation | None) -> None:
    if cancellation and cancellation.is_set:
        raise InputError("the run was told to terminate")


def interruptibly(run: Callable[..., int], options: abi.Options, arguments: tuple[Any, ...]) -> int:
    """In the main thread, Ctrl-C cancels the run, and Python then raises what it would."""
    _expect_uncancelled(cancellation := _watched.get())
    if threading.get_ident() != threading.main_thread().ident:
        options.cancel = cancellation and ctypes.addressof(cancellation.flag)
        if (status := run(*arguments)) == abi.Status.CANCELLED:
            _expect_uncancelled(cancellation)
        return status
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
        _expect_uncancelled(cancellation)


@cache
def shared_pool(threads: int) -> tuple[int | None, int | None]:
    """The function and the pool of this size that all models share."""
    if threads == 1:
        return None, None
    return ctypes.cast(_services[0].run_pool, c_void_p).value, _services[0].create_pool(threads)


# A child process has none of its parent's threads.
os.register_at_fork(after_in_child=shared_pool.cache_clear)
