"""Says what a long compile is doing: through `logging`, and on a terminal."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Generator
from contextlib import ExitStack, contextmanager

from tenfold.errors import printable
from tenfold.support.terminal import unescaped

_DELAY = 1.0


@contextmanager
def progress() -> Generator[Callable[[str], None]]:
    """Yields a function that takes the current step.

    The logger `tenfold` gets each step. The first, and one a second after that, have the level INFO.
    """
    due = time.monotonic()
    with _on_terminal() as display:

        def show(step: str) -> None:
            nonlocal due
            is_due = time.monotonic() >= due
            due = time.monotonic() + _DELAY if is_due else due
            level = logging.INFO if is_due else logging.DEBUG
            logging.getLogger("tenfold").log(level, "%s", printable(step))
            display(step)

        yield show


@contextmanager
def _on_terminal() -> Generator[Callable[[str], None]]:
    """Quick work shows nothing. Nor does any thread but the main one: there is room for one such line."""
    is_main = threading.current_thread() is threading.main_thread()
    if not (is_main and (stream := unescaped(sys.stderr)) and stream.isatty()):
        yield lambda step: None
        return
    from rich.console import Console
    from rich.text import Text

    status = Console(file=stream).status("")
    timer = threading.Timer(_DELAY, status.start)
    with ExitStack() as stack:
        for action in status.stop, timer.join, timer.cancel:
            stack.callback(action)
        timer.start()
        yield lambda step: status.update(Text(printable(f"tenfold: {step}")))
