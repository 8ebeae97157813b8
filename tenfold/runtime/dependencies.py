"""The files that a back end's C is built from, besides the model's own: headers and archives.

They are recorded by their digests. Unlike a cache entry's sources they need not exist, since a
library is also shipped to machines that could not build it.
"""

import hashlib
import os
import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

Dependencies = Mapping[str, str]
"""A digest for each absolute path."""

_SHARED_LIBRARY = re.compile(r"\.(so(\.\d+)*|dylib|tbd)$")
_OF_THE_SYSTEM = re.compile(r"/(lib\w*|usr/(?!local/)\w+)/")


def record(listings: Iterable[str], folder: Path, started: int) -> Dependencies:
    """Of the files that a compiler and a linker have listed, one in a line, while run in `folder`.

    Shared libraries are left out, since they are read anew whenever the model is loaded. A file
    that has changed since the build `started` gets a digest that nothing has.
    """
    lines = (line.removesuffix(":") for listing in listings for line in listing.splitlines())
    names = {re.sub(r"\\(?=[ #])|\$(?=\$)", "", line) for line in lines}
    found: dict[str, str] = {}
    for file in (folder / name for name in sorted(names) if not _SHARED_LIBRARY.search(name)):
        if os.path.isfile(file) and not file.resolve().is_relative_to(folder.resolve()):
            digest = _digest(file) or ""
            is_settled = not started < file.stat().st_ctime_ns <= time.time_ns()
            # zig lists paths that lead through `folder`, which will not last.
            found[str(file.resolve() if ".." in file.parts else file)] = digest * is_settled
    return found


def without_the_systems(dependencies: Dependencies) -> Dependencies:
    """Those that a user may edit. The others differ from one machine to the next."""
    return {path: digest for path, digest in dependencies.items() if not _OF_THE_SYSTEM.match(path)}


def compare(dependencies: Dependencies) -> tuple[bool, bool]:
    """Whether any has changed, and whether any is missing."""
    pairs = [(_digest(Path(path)), digest) for path, digest in dependencies.items()]
    return any(now not in (None, then) for now, then in pairs), any(not now for now, _ in pairs)


def _digest(file: Path) -> str | None:
    with suppress(OSError), file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
