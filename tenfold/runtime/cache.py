"""A cache of folders that processes share without locks.

An entry is built aside and then renamed into place, so it is whole or absent. It records its own
files and those that it was made from, and is rebuilt if one has changed. Where a file's times have
changed, as they do when it is copied, its contents decide.
"""

import hashlib
import json
import os
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from tenfold.errors import Error, InputError
from tenfold.support import host
from tenfold.support.files import replacing, writing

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


def fetch(
    key: object,
    build: Callable[[Path], Stamps],
    read: Callable[[Path], T],
    setting: object = None,
    home: Path | None = None,
) -> T:
    """Reads the entry whose key and setting have these `repr`s.

    If there is none, `build` fills an empty folder and returns the stamps that its sources had
    when it opened them. The folder may vanish once `read` has returned.

    The `setting` is what makes an entry the best, not what makes it right: the compiler, say. Where
    nothing can be built, one from another setting will do. So will one whose sources lay in
    another `home`, if this one has the same.
    """
    root, family = directory(), f"entry-{_name(key)}"
    entry = root / f"{family}{_name((setting, home))}"

    def candidates() -> Iterator[Path]:
        yield entry
        others = sorted(set(root.glob(f"{family}*")) - {entry})
        if others and not (os.access(root, os.W_OK) and host.has_c_compiler()):
            yield from others

    for found in candidates():
        if _is_sound(found, home):
            with suppress(OSError, Error):
                value = read(found)
                with suppress(OSError):
                    os.utime(found)
                return value
    limit = _limit()
    with _scratch() as new:
        _record(new, build(new), home)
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


def _name(key: object) -> str:
    return hashlib.sha256(ascii(key).encode()).hexdigest()[:16]


def _digest(file: Path, expected: list[int]) -> str | None:
    """Of the contents, if the file still has the expected stamp once they are read."""
    with suppress(OSError), file.open("rb") as opened:
        digest = hashlib.file_digest(opened, "sha256").hexdigest()
        return digest if stamp(file)[: len(expected)] == expected else None


def _record(entry: Path, sources: Stamps, home: Path | None) -> None:
    """An entry's own files keep their size and time when it is renamed."""
    from concurrent.futures import ThreadPoolExecutor

    stamps = {entry / name: stamp(entry / name)[:2] for name in os.listdir(entry)}
    stamps |= {Path(name): known for name, known in sources.items()}
    with ThreadPoolExecutor() as executor:
        digests = list(executor.map(_digest, stamps, stamps.values()))

    def name(file: Path) -> str:
        if home and file.parent != entry and file.is_relative_to(home):
            return f"./{file.relative_to(home)}"
        return file.name if file.parent == entry else str(file)

    records = {name(f): [stamps[f], digest] for f, digest in zip(stamps, digests, strict=True)}
    (entry / _STAMPS).write_text(json.dumps(records))


def _is_sound(entry: Path, home: Path | None) -> bool:
    try:
        text = (entry / _STAMPS).read_text()
        records: dict[str, tuple[list[int], str | None]] = json.loads(text)
        for name, (known, digest) in records.items():
            file = (home if home and name.startswith("./") else entry) / name
            if (now := stamp(file)[: len(known)]) != known:
                if digest is None or now[0] != known[0] or _digest(file, now) != digest:
                    return False
                records[name] = now, digest
    except (OSError, ValueError, AttributeError, TypeError):
        return False
    if (renewed := json.dumps(records)) != text:
        with suppress(Error), replacing(entry / _STAMPS) as new:
            new.write_text(renewed)
    return True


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
