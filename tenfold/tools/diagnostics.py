"""How the commands show errors and remarks, and how tests state the ones that they expect."""

from __future__ import annotations

import linecache
import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from tenfold.errors import Error

_POSITION = re.compile(r"(.*):(\d+):(\d+)")
_EXPECTATION = re.compile(r"//\s*expected-(error|remark)\s*(?:@([-+]\d+|below|above))?\s*{{(.*)}}")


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
        return "\n".join([*lines, *(f"note: {note}" for note in self.notes)])


def _excerpt(file: str, line: int, column: int) -> list[str]:
    if not (text := linecache.getline(file, line).rstrip()):
        return []
    start = max(0, column - 100)
    indent = re.sub(r"[^\t]", " ", text[start : column - 1])
    return [f"{line:5} | {text[start : start + 200]}", f"      | {indent}^"]


def remember_source(name: str, text: str) -> None:
    """Lets diagnostics quote a text that is not in a file."""
    linecache.cache[name] = len(text), None, text.split("\n"), name


def suggestion(name: str, known: Iterable[str]) -> str:
    close = get_close_matches(name, list(known), 1)
    return f"; did you mean '{close[0]}'?" if close else ""


def expects_diagnostics(text: str) -> bool:
    return _EXPECTATION.search(text) is not None


def compare(text: str, name: str, first_line: int, seen: Sequence[Diagnostic]) -> list[Diagnostic]:
    """How `seen` departs from the `// expected-error @below {{...}}` comments of `text`."""
    lines = text.split("\n")
    code = [
        i for i, line in enumerate(lines) if line.strip() and not line.lstrip().startswith("//")
    ]
    unexpected, unmet = list(seen), list[Diagnostic]()
    for index, line in enumerate(lines):
        if not (expected := _EXPECTATION.search(line)):
            continue
        severity, offset, part = expected.groups()
        if offset == "below":
            target = min((i for i in code if i > index), default=index)
        elif offset == "above":
            target = max((i for i in code if i < index), default=index)
        else:
            target = index + int(offset or 0)
        for found in unexpected:
            here = found.line in (None, first_line + target)
            if here and found.severity == severity and part in found.message:
                unexpected.remove(found)
                break
        else:
            place = f"{name}:{first_line + index}:{expected.start() + 1}"
            unmet.append(Diagnostic("error", f"the expected {severity} did not occur", place))
    return unmet + [
        Diagnostic("error", f"unexpected error: {found.message}", found.place)
        for found in unexpected
        if found.severity == "error"
    ]


def exit_status(command: Callable[[], int]) -> int:
    """Runs a command, and reports the failures that a user can cause without a traceback."""
    try:
        status = command()
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Error as error:
        failure = Diagnostic.of(error)
    except OSError as error:
        failure = Diagnostic("error", error.strerror or str(error), str(error.filename or ""))
    except MemoryError:
        failure = Diagnostic("error", "out of memory")
    print(failure, file=sys.stderr)
    return 1
