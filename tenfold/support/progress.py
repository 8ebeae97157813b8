"""Says on a terminal what a long compile is doing."""

import sys
import threading
from collections.abc import Callable, Generator
from contextlib import ExitStack, contextmanager

from tenfold.errors import printable
from tenfold.support.terminal import unescaped

_DELAY = 1.0


@contextmanager
def progress() -> Generator[Callable[[str], None]]:
    """Yields a function that takes the current step. A quick compile shows nothing.

    Nor does another thread than the main one, since a terminal has room for one such line.
    """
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
