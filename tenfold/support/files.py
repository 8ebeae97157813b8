"""Writes files so that a full disk or an interrupt loses nothing, and private ones stay private."""

import fcntl
import os
import stat
from collections.abc import Generator, Iterable
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tenfold.errors import BuildError


@contextmanager
def writing(place: Path, notes: Iterable[str] = ()) -> Generator[None]:
    """Reports a failure of the file system."""
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise BuildError(f"cannot write here: {cause}", str(place), list(notes)) from None


@contextmanager
def replacing(path: Path) -> Generator[Path]:
    """Yields a file to write, which takes the place and the permissions of `path` once it is whole."""
    with writing(path):
        if path.exists() and not path.is_file():
            yield path  # A device or a pipe.
            return
        real = Path(os.path.realpath(path))
        new = real.with_name(f".tenfold-{os.urandom(8).hex()}")
        try:
            if real.exists():
                new.touch(0o600)
            yield new
            inherit_permissions(new, real)
            new.replace(real)
        finally:
            new.unlink(missing_ok=True)


def inherit_permissions(new: Path, old: Path) -> None:
    """Gives `new` the owner, group, mode and access list of `old`, if that exists."""
    import shutil

    if not old.exists():
        return
    status = old.stat()
    for owner, group in (-1, status.st_gid), (status.st_uid, -1):
        with suppress(OSError):  # Only root may give a file away.
            os.chown(new, owner, group)
    with suppress(OSError):  # Some file systems have no modes.
        shutil.copystat(old, new)
        if new.stat().st_gid != status.st_gid:
            # What the old group might do is not for another one.
            new.chmod(stat.S_IMODE(status.st_mode) & ~stat.S_IRWXG | (status.st_mode & 0o7) << 3)
    os.utime(new)


@contextmanager
def locked(folder: Path, *, shared: bool = False) -> Generator[None]:
    """Waits for the folder's lock, which ends with its process. Some file systems have none."""
    with ExitStack() as stack:
        with suppress(OSError):
            stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
            fcntl.flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
            # Closing would not end it if another thread has forked meanwhile.
            stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
        yield
