"""Pauses Python's cycle collector.

IR, and the classes that importing xDSL makes, are full of cycles that stay alive. Scanning them again
and again takes a long time.
"""

import gc
from collections.abc import Generator
from contextlib import contextmanager


@contextmanager
def without_collector() -> Generator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
