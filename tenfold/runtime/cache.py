"""A cache of folders that processes share without locks.

An entry is built aside and then renamed into place, so it is whole or absent. It records the
identity of its own files and of those that it was made from, and is rebuilt if one has changed.
"""

import hashlib
import json
import os
import time
from collections.abc import Callable, Generator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from tenfold.errors import Error, InputError
from tenfold.support.files import writing

T = TypeVar("T")
Stamps = Mapping[str, list[int]]
"""The `stamp` of some files, by their absolute paths."""

_STAMPS = "stamps.json"
_DEFAULT_MEGABYTES = 10_000
_ABANDONED_AFTER = 24 * 3600


def directory() -> Path:
    if chosen := os.environ.get("TENFOLD_CACHE_DIR"):
        return Path(chosen).absolute()
    from platformdirs import user_cache_path

    return user_cache_path("tenfold")


def stamp(file: str | Path) -> list[int]:
    """What changes when a file does."""
    status = os.stat(file)
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def fetch(key: object, build: Callable[[Path], Stamps], read: Callable[[Path], T]) -> T:
    """Reads the entry whose key has this `repr`.

    If there is none, `build` fills an empty folder and returns the stamps that its sources had
    when it opened them. The folder may vanish once `read` has returned.
    """
    root = directory()
    entry = root / f"entry-{hashlib.sha256(ascii(key).encode()).hexdigest()[:32]}"
    if _is_sound(entry):
        with suppress(OSError, Error):
            value = read(entry)
            with suppress(OSError):
                os.utime(entry)
            return value
    limit = _limit()
    with _scratch() as new:
        stamps = dict(build(new))
        # The entry's own files keep their size and time when the cache is moved.
        stamps |= {file.name: stamp(file)[:2] for file in new.iterdir()}
        (new / _STAMPS).write_text(json.dumps(stamps))
        value, size = read(new), _size(new)
        # Of several processes that get here at once, any may win.
        with suppress(OSError):
            entry.rename(new.with_name("old"))
        with suppress(OSError):
            new.rename(entry)
    # Measuring the whole cache is slow, so a small entry does it one time in 256.
    if size * 1000 > limit or entry.name.endswith("00"):
        _trim(root, limit, entry)
    return value


def uncached(build: Callable[[Path], Stamps], read: Callable[[Path], T]) -> T:
    """Like `fetch`, for what has no key."""
    with _scratch() as new:
        build(new)
        return read(new)


@contextmanager
def _scratch() -> Generator[Path]:
    import tempfile

    with writing(root := directory(), ["this is the cache; TENFOLD_CACHE_DIR chooses another"]):
        root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="unfinished-", dir=root) as scratch:
            (new := Path(scratch) / "new").mkdir()
            yield new


def _is_sound(entry: Path) -> bool:
    try:
        stamps: dict[str, list[int]] = json.loads((entry / _STAMPS).read_bytes())
        return all(stamp(entry / name)[: len(known)] == known for name, known in stamps.items())
    except (OSError, ValueError, AttributeError, TypeError):
        return False


def _limit() -> int:
    text = os.environ.get("TENFOLD_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    if not text.isdecimal():
        raise InputError(f"TENFOLD_CACHE_MB must be a whole number, not '{text}'")
    return int(text) * 10**6


def _size(entry: Path) -> int:
    return sum(file.stat().st_size for file in os.scandir(entry))


def _trim(root: Path, limit: int, newest: Path) -> None:
    """Removes the least recently used entries, and what killed processes left behind.

    The newest stays even if it alone is over the limit, or it would be rebuilt on every use.
    """
    import shutil

    entries: list[tuple[float, int, Path]] = []
    for entry in root.glob("entry-" + "[0-9a-f]" * 32):
        with suppress(OSError):
            entries.append((entry.stat().st_mtime, _size(entry), entry))
    for _, size, entry in sorted(entries, reverse=True):
        if size <= limit:
            limit -= size
        elif entry != newest:
            shutil.rmtree(entry, ignore_errors=True)
    for new in root.glob("unfinished-????????/new"):
        with suppress(OSError):
            if time.time() - new.stat().st_mtime > _ABANDONED_AFTER:
                shutil.rmtree(new.parent)
