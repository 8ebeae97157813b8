"""Writes files so that a full disk or an interrupt loses nothing."""

import os
from collections.abc import Generator, Iterable
from contextlib import contextmanager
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
    """Yields a file to write, which takes the place of `path` once it is whole."""
    with writing(path):
        if path.exists() and not path.is_file():
            yield path  # A device or a pipe.
            return
        real = Path(os.path.realpath(path))
        new = real.with_name(f".tenfold-{os.urandom(8).hex()}")
        try:
            yield new
            new.replace(real)
        finally:
            new.unlink(missing_ok=True)
