"""Keeps an object in a process of its own, so that a call which crashes or hangs costs only that call."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

from tenfold.errors import Error


class Crashed(Exception):
    """The process has ended during a call."""


class Isolated:
    def __init__(
        self, cache: str, opener: Callable[..., AbstractContextManager[Any]], *args: Any
    ) -> None:
        """The object is what `opener(*args)` enters. The process has `cache` as Tenfold's cache."""
        self._connection, theirs = Pipe()
        settings = {"PYTHONPATH": os.pathsep.join(sys.path), "TENFOLD_CACHE_DIR": cache}
        # In a session of its own it gets no Ctrl-C, and its compilers can be ended with it.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            env=os.environ | settings,
            start_new_session=True,
        )
        theirs.close()
        self._connection.send((opener, args))

    def call(self, method: str, *args: Any, seconds: float | None = None) -> Any:
        """Raises what the method raises, `Crashed`, or `TimeoutError`."""
        try:
            with suppress(BrokenPipeError):  # It may have left an error to read.
                self._connection.send((method, args))
            is_done = self._connection.poll(seconds)
            result = self._connection.recv() if is_done else None
        except (EOFError, OSError):
            raise Crashed from None
        if not is_done:
            raise TimeoutError
        if isinstance(result, Error):
            raise result
        return result

    def close(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()
        self._connection.close()


def _end_with_parent() -> None:
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


def _serve(connection: Connection[Any, Any]) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    warnings.simplefilter("ignore")
    opener, args = connection.recv()
    try:
        with opener(*args) as target:
            while True:
                method, args = connection.recv()
                connection.send(getattr(target, method)(*args))
    except Error as error:
        connection.send(error)
        _end_with_parent()


if __name__ == "__main__":
    with suppress(EOFError):
        _serve(Connection(int(sys.argv[1])))
