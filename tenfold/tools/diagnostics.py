"""How the commands show errors, warnings and remarks."""

from __future__ import annotations

import linecache
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from tenfold.errors import Error, as_lines, printable

_POSITION = re.compile(r"(.*):(\d+):(\d+)")


@dataclass(frozen=True)
class Diagnostic:
    severity: str
    message: str
    place: str = ""
    notes: Sequence[str] = ()

    @staticmethod
    def of(error: Error) -> Diagnostic:
        return Diagnostic("error", error.message, error.place, error.notes)

    @property
    def line(self) -> int | None:
        position = _POSITION.fullmatch(self.place)
        return int(position[2]) if position else None

    def __str__(self) -> str:
        lines = [": ".join(filter(None, [self.severity, self.place, self.message]))]
        if position := _POSITION.fullmatch(self.place):
            lines += _excerpt(position[1], int(position[2]), int(position[3]))
        return as_lines(*lines, *(f"note: {note}" for note in self.notes))


def _excerpt(file: str, line: int, column: int) -> list[str]:
    if not (text := linecache.getline(file, line).rstrip()):
        return []
    start = max(0, column - 100)
    indent = re.sub(r"[^\t]", " ", printable(text[start : column - 1]))
    return [f"{line:5} | {text[start : start + 200]}", f"      | {indent}^"]


def remember_source(name: str, text: str) -> None:
    """Lets diagnostics quote a text that is not in a file."""
    linecache.cache[name] = len(text), None, text.split("\n"), name


def suggestion(name: str, known: Iterable[str]) -> str:
    close = get_close_matches(name, list(known), 1)
    return f"; did you mean '{close[0]}'?" if close else ""


def _show_warning(
    message: Warning | str, category: type[Warning], filename: str, lineno: int, *_: Any, **__: Any
) -> None:
    """Prints a warning like a diagnostic, with its file and line unless those are Tenfold's own."""
    is_ours = Path(filename).is_relative_to(Path(__file__).parents[1])
    place = "" if is_ours else f"{filename}:{lineno}"
    print(Diagnostic("warning", str(message), place), file=sys.stderr)


def exit_status(command: Callable[[], int]) -> int:
    """Runs a command, and reports the failures that a user can cause without a traceback."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status = command()
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        print(Diagnostic("error", "interrupted"), file=sys.stderr)
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Error as error:
        failure = Diagnostic.of(error)
    except OSError as error:
        failure = Diagnostic("error", error.strerror or str(error), str(error.filename or ""))
    except UnicodeEncodeError as error:
        text = ascii(error.object[error.start : error.end])
        failure = Diagnostic(
            "error", f"a name or a path holds {text}, which {error.encoding} lacks"
        )
    except MemoryError:
        failure = Diagnostic("error", "out of memory")
    print(failure, file=sys.stderr)
    return 1
