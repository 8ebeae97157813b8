"""A cache of folders that processes share without locks.

An entry is built aside and then renamed into place, so it is whole or absent. It records its own
files and those that it was made from, and is rebuilt if one has changed. Where a file's times cannot
tell, as after a copy, its contents decide.
"""

import hashlib
import json
import os
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from tenfold.errors import Error, InputError
from tenfold.support import host, stamps
from tenfold.support.files import replacing, writing
from tenfold.support.stamps import Stamp, Stamps

T = TypeVar("T")

_STAMPS = "stamps.json"
_DEFAULT_MEGABYTES = 10_000
_ABANDONED_AFTER = 24 * 3600


def directory() -> Path:
    if chosen := os.environ.get("TENFOLD_CACHE_DIR"):
        return Path(chosen).absolute()
    from platformdirs import user_cache_path

    return user_cache_path("tenfold")


def fetch(
    key: object,
    build: Callable[[Path], Stamps],
    read: Callable[[Path], T],
    setting: object = None,
    home: Path | None = None,
) -> T:
    """Reads the entry whose key and setting have these `repr`s.

    If there is none, `build` fills an empty folder and returns the stamps that its sources had
    when it opened them. Either way those sources are noted. The folder may vanish once `read` has
    returned.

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
        if (sources := _sources_if_sound(found, home)) is not None:
            with suppress(OSError, Error):
                value = read(found)
                with suppress(OSError):
                    os.utime(found)
                stamps.note_all(sources)
                return value
    limit = _limit()
    with _scratch() as new:
        stamps.note_all(_record(new, build(new), home))
        value, size = read(new), _size(new)
        _install(new, entry)
    # Measuring the whole cache is slow, so a small entry does it one time in 256.
    if size * 1000 > limit or entry.name.endswith("00"):
        _trim(root, limit, entry)
    return value


def uncached(build: Callable[[Path], Stamps], read: Callable[[Path], T]) -> T:
    """Like `fetch`, for what has no key."""
    with _scratch() as new:
        stamps.note_all(build(new))
        return read(new)


def kept(key: object, build: Callable[[Path], Stamps]) -> Path:
    """Like `fetch`, for a folder that is read later. It is never removed to make room."""
    entry = directory() / f"kept-{_name(key)}"
    if _sources_if_sound(entry, None) is None:
        with _scratch() as new:
            _record(new, build(new), None)
            _install(new, entry)
    return entry


def _install(new: Path, entry: Path) -> None:
    """Of several processes that get here at once, any may win."""
    with suppress(OSError):
        entry.rename(new.with_name("old"))
    with suppress(OSError):
        new.rename(entry)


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


def _record(entry: Path, sources: Stamps, home: Path | None) -> Stamps:
    """Returns the sources' stamps as they were recorded, with digests."""
    from concurrent.futures import ThreadPoolExecutor

    known = {str(file): stamps.as_written(file) for file in entry.iterdir()} | dict(sources)
    with ThreadPoolExecutor() as executor:
        completed = executor.map(stamps.with_digest, known, known.values())
        known = dict(zip(known, completed, strict=True))

    def name(file: Path) -> str:
        if home and file.parent != entry and file.is_relative_to(home):
            return f"./{file.relative_to(home)}"
        return file.name if file.parent == entry else str(file)

    (entry / _STAMPS).write_text(json.dumps({name(Path(file)): known[file] for file in known}))
    return {file: known[file] for file in sources}


def _sources_if_sound(entry: Path, home: Path | None) -> Stamps | None:
    """Renews the stamps for which contents had to be read, so that they need not be again."""
    records, sources = dict[str, Stamp](), dict[str, Stamp]()
    try:
        text = (entry / _STAMPS).read_text()
        for name, known in json.loads(text).items():
            file = (home if home and name.startswith("./") else entry) / name
            if (now := stamps.renewed(file, Stamp(*known))) is None:
                return None
            records[name] = now
            if file.parent != entry:
                sources[str(file)] = now
    except (OSError, ValueError, AttributeError, TypeError):
        return None
    if (renewed := json.dumps(records)) != text:
        with suppress(Error), replacing(entry / _STAMPS) as new:
            new.write_text(renewed)
    return sources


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
