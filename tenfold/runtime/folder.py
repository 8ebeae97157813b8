"""Writes compiled folders."""

from __future__ import annotations

import hashlib
import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tenfold.errors import BuildError, ModelError
from tenfold.runtime.code import (
    EMBEDDED,
    MANIFEST,
    WEIGHTS,
    Code,
    map_weights,
    read_manifest,
    support_file,
)
from tenfold.support.files import writing

Chunks = Iterable[bytes | memoryview]


def fill(folder: Path, code: Code, weights: Chunks) -> None:
    """Writes the files into an empty folder."""
    for name, text in code.files.items():
        (folder / name).write_text(text, "utf-8")
    with (folder / WEIGHTS).open("wb") as file:
        file.writelines(weights)
    if EMBEDDED in code.manifest["files"]:
        _embed(folder, is_iso=code.architecture is None)


def _embed(folder: Path, is_iso: bool) -> None:
    """An assembler includes the file in no time. ISO C has to spell it out."""
    with (folder / EMBEDDED).open("w") as file:
        if not is_iso:
            digest = hashlib.sha256(map_weights(folder).data).hexdigest()
            file.write(support_file(EMBEDDED, digest=digest))
            return
        file.write('#include "runtime.h"\n\nstatic const uint64_t words[] = {\n')
        for row in map_weights(folder).view("<u8").reshape(-1, 8):
            file.write("".join(f"{word:#x}," for word in row.tolist()) + "\n")
        file.write("};\n\nconst void *const tf_embedded_weights = words;\n")


def save(folder: Path, code: Code, weights: Chunks, library: bytes | None = None) -> None:
    """Replaces an earlier model only once the new one is whole, and leaves other files alone."""
    code = code if library is None else code.with_library(library)
    with writing(folder):
        is_new = not folder.exists()
        old, new = _written_earlier(folder), set(code.manifest["files"])
        if foreign := sorted(name for name in new - old if os.path.lexists(folder / name)):
            message = f"Tenfold did not write {', '.join(foreign)}, and will not overwrite it"
            raise BuildError(message, str(folder), ["choose another folder"])
        folder.mkdir(parents=True, exist_ok=True)
        try:
            with tempfile.TemporaryDirectory(prefix=".tenfold-", dir=folder) as staging:
                fill(Path(staging), code, weights)
                if library is not None:
                    Path(staging, code.library_name).write_bytes(library)
                try:
                    _move(Path(staging), folder, old - new)
                except KeyboardInterrupt:
                    _move(Path(staging), folder, old - new)
                    raise
        finally:
            if is_new:
                with suppress(OSError):
                    folder.rmdir()


def _written_earlier(folder: Path) -> set[str]:
    try:
        return set(read_manifest(folder)["files"])
    except ModelError:
        return set()


def _move(staging: Path, folder: Path, stale: set[str]) -> None:
    """The manifest goes first, so that it lists every new file that is there."""
    for file in sorted(staging.iterdir(), key=lambda file: file.name != MANIFEST):
        file.replace(folder / file.name)
    for name in stale:
        (folder / name).unlink(missing_ok=True)
