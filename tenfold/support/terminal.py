"""Keeps the control characters in a model's names away from the terminal."""

import sys
from collections.abc import Generator, Iterable
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

from tenfold.errors import printable


class _Escaping:
    """A text stream that escapes control characters, and so is no place for colours."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        self.stream.write(printable(text))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.stream.writelines(map(printable, lines))

    def isatty(self) -> bool:
        return False

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@contextmanager
def escaping() -> Generator[None]:
    """Applies `printable` to all that is written to standard output and standard error."""
    out, err = (cast(TextIO, each and _Escaping(each)) for each in (sys.stdout, sys.stderr))
    with redirect_stdout(out), redirect_stderr(err):
        yield


def unescaped(stream: TextIO) -> TextIO:
    """The stream itself, for those who style their text, and make it printable first."""
    return stream.stream if isinstance(stream, _Escaping) else stream
