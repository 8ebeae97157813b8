"""Replaces the model in a folder, so that a process which is killed leaves the old one or the new.

The folder itself must stay, for the user's files in it and for shells that work in it. So:

1. The new files are written to a private folder within it.
2. That is renamed to `PENDING`. From this moment the model is the new one, as `Stored` reads it.
3. The files move to their places, the manifest last. The next save takes this up if need be.

Saves hold the folder's lock throughout, and loads share it.
"""

import os
import shutil
import tempfile
import warnings
from collections.abc import Generator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from tenfold.runtime.code import WEIGHTS
from tenfold.runtime.manifest import (
    MANIFEST,
    PENDING,
    Manifest,
    digest_of,
    earlier_manifest,
    own_digest,
    read_manifest,
)
from tenfold.runtime.weights import checksum_of
from tenfold.support.files import inherit_permissions, locked

KEPT = "tenfold-kept"
"""A folder within the folder, for files that a save would destroy but the user may have changed."""

_STAGING = ".tenfold-"
_KEYSTONE = "runtime.h"
"""Every object depends on it. It is absent while files move, so that no mixture can be built."""


@contextmanager
def replacing_model(folder: Path) -> Generator[Path]:
    """Yields an empty folder to write the new model into."""
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        try:
            _finish(folder)
            _remove_unfinished(folder)
            yield (staging := Path(tempfile.mkdtemp(prefix=_STAGING, dir=folder)))
            _inherit(staging, folder)
            staging.rename(folder / PENDING)
            try:
                _finish(folder)
            except KeyboardInterrupt:
                _finish(folder)
                raise
        finally:
            _remove_unfinished(folder)
            if is_new:
                with suppress(OSError):
                    folder.rmdir()


def has_digest(file: Path, digest: str | None) -> bool:
    try:
        return file.is_file() and digest_of(file.read_bytes()) == digest
    except OSError:
        return False


def _remove_unfinished(folder: Path) -> None:
    for staging in folder.glob(_STAGING + "?" * 8):
        shutil.rmtree(staging, ignore_errors=True)


def _inherit(staging: Path, folder: Path) -> None:
    """A file that replaces none is as private as the library was, if it is one, or as the weights."""
    libraries = [name for name in earlier_manifest(folder)["files"] if name.endswith(".so")]
    for file in staging.iterdir():
        names = file.name, *libraries * (file.suffix == ".so"), WEIGHTS
        if earlier := [folder / name for name in names if (folder / name).is_file()]:
            inherit_permissions(file, earlier[0])
    inherit_permissions(staging, folder)


def _finish(folder: Path) -> None:
    """Moves the pending files into place. It may be killed at any point, and run again."""
    pending, kept = folder / PENDING, list[str]()
    if (pending / MANIFEST).exists():
        old, new = earlier_manifest(folder), read_manifest(pending)
        names = {name for name in new["files"] if (pending / name).exists()}
        removed = {*old["files"]} - {*new["files"]}

        def clear(name: str) -> None:
            if os.path.lexists(file := folder / name) and _is_precious(file, old, pending / name):
                kept.append(_keep(file))

        if _KEYSTONE in names:
            clear(_KEYSTONE)
            (folder / _KEYSTONE).unlink(missing_ok=True)
            os.utime(pending / _KEYSTONE)  # It is newer than objects that were built meanwhile.
        for name in sorted(removed):
            clear(name)
            (folder / name).unlink(missing_ok=True)
        for name in sorted(names, key=lambda name: (name == MANIFEST, name == _KEYSTONE, name)):
            clear(name)
            (pending / name).replace(folder / name)
    with suppress(FileNotFoundError):
        shutil.rmtree(pending)
    if kept:
        listed = ", ".join(kept)
        message = f"files that may hold changes of yours are now in {folder / KEPT}: {listed}"
        warnings.warn(message, stacklevel=1)


def _is_precious(file: Path, old: Manifest, successor: Path) -> bool:
    """Whether the file may hold something that neither Tenfold wrote nor its successor has.

    The first releases recorded no digests. Any text of theirs may have been edited.
    """
    digests = old.get("digests", {})
    if file.name in old["files"]:
        if file.name == WEIGHTS and file.is_file():
            return "checksum" in old and checksum_of(file) != old["checksum"]
        if file.name == MANIFEST:
            return own_digest(old) != digests.get(MANIFEST)
        if has_digest(file, digests.get(file.name)) or (file.suffix == ".so" and not digests):
            return False
    return not (successor.exists() and has_digest(file, digest_of(successor.read_bytes())))


def _keep(file: Path) -> str:
    """Its new name ends in a number, so that no build takes it for a source."""
    (kept := file.with_name(KEPT)).mkdir(exist_ok=True)
    places = (kept / f"{file.name}.{number}" for number in count(1))
    return file.rename(next(place for place in places if not os.path.lexists(place))).name
