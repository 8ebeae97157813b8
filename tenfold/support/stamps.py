"""Tells whether a file still holds what it did, and collects the files that a result depends on.

A file's size and times usually tell without reading it. They can miss a write in three cases:

    it falls in the same tick of the clock as the one before     so a young file is judged by its contents
    it goes to a mapped page that is dirty already               so the pages are written back first
    it goes to a mapped file that lives in memory, as on tmpfs   so that is always judged by its contents
"""

from __future__ import annotations

import fcntl
import hashlib
import io
import os
import stat
import time
from collections.abc import Generator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from tenfold.errors import ModelError
from tenfold.support.context import setting

File = str | os.PathLike[str]

_SECOND = 10**9
_CHANGED = "the file changed while it was being read"


class Stamp(NamedTuple):
    status: list[int] | None
    """The size, the times and the inode, or the first of those. It is empty if there is no file."""
    is_settled: bool
    """Whether any later write changes the status."""
    digest: str | None = None
    """Of the contents, if they have been read."""


Stamps = Mapping[str, Stamp]
"""By absolute path."""

UNKNOWN = Stamp(None, False)
"""Of a file that was read at some unknown time. It never holds."""


def stamp(file: File) -> Stamp:
    """To be taken before the file is read."""
    if not _status(file):
        return Stamp([], True)
    with suppress(OSError), io.FileIO(file) as opened:
        with suppress(OSError):  # A read-only file system may refuse, and has no dirty pages.
            os.fsync(opened)
        now, status = time.time_ns(), _status(opened.fileno())
        # A time in whole seconds may be FAT's, whose tick is two of them.
        tick = _SECOND // 10 if (changed := status[2]) % _SECOND else 3 * _SECOND
        if now - changed > tick and not _is_in_memory(opened):
            return Stamp(status, True)
        return Stamp(status, False, _digest(file))
    return UNKNOWN


def as_written(file: File) -> Stamp:
    """Of a file that its only writer has closed. It also holds for a copy that keeps the time."""
    return Stamp(_status(file)[:2], True)


def with_digest(file: File, known: Stamp) -> Stamp:
    """One that outlasts a change of the file's times. If the file has changed, it never holds."""
    if known.status and known.is_settled and known.digest is None:
        digest = _digest(file)
        return known._replace(digest=digest) if renewed(file, known) else known
    return renewed(file, known) or Stamp(known.status, False)


def renewed(file: File, known: Stamp) -> Stamp | None:
    """The file's stamp of today if it holds what it did, and else None."""
    if known.status is None:
        return None
    status = _status(file)[: len(known.status) or None]
    if known.is_settled and status == known.status:
        return known
    if known.digest is None or status[:1] != known.status[:1]:
        return None
    now = stamp(file)
    if now.status and (now.digest or _digest(file)) == known.digest:
        return Stamp(now.status[: len(known.status)], now.is_settled, known.digest)
    return None


def _status(file: File | int) -> list[int]:
    with suppress(OSError, ValueError):
        if stat.S_ISREG((status := os.stat(file)).st_mode):
            return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
    return []


def _digest(file: File) -> str | None:
    with suppress(OSError), io.FileIO(file) as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def _is_in_memory(file: io.FileIO) -> bool:
    """Only such files have seals, and only on Linux."""
    with suppress(OSError, AttributeError):
        fcntl.fcntl(file, fcntl.F_GET_SEALS)
        return True
    return False


_recorded: ContextVar[dict[str, Stamp]] = ContextVar("stamps")


@contextmanager
def recording() -> Generator[dict[str, Stamp]]:
    """Collects the files that are noted inside."""
    with setting(_recorded, stamps := dict[str, Stamp]()):
        yield stamps


def recorded() -> Stamps:
    """What the innermost recording has so far."""
    return _recorded.get({})


def note(file: File) -> None:
    """Says that the result which is being made depends on a file that is about to be read."""
    stamps, path = _recorded.get(None), str(Path(file).absolute())
    if stamps is not None and path not in stamps:
        stamps[path] = stamp(path)


def note_all(stamps: Stamps) -> None:
    """Like `note`, for files that were read earlier."""
    _recorded.get({}).update(stamps)


def digest_as_noted(file: File) -> str:
    """Of the contents, which are refused unless they are still those that were noted."""
    noted = recorded().get(path := str(Path(file).absolute()))
    if (now := with_digest(path, noted or stamp(path))).digest is None:
        raise ModelError(_CHANGED, str(file))
    if noted:
        note_all({path: now})
    return now.digest


def expect_none_overwritten() -> None:
    """Refuses a noted file that has changed in place, since its readers may have mapped it."""
    for file, known in recorded().items():
        then, now = known.status, _status(file)
        if not then or now[3:] != then[3:]:
            continue  # Another file has taken its name, which leaves the mapped one as it was.
        if not (renewed(file, known) if known.digest else now[:2] == then[:2]):
            raise ModelError(_CHANGED, file)
