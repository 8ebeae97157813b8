"""Writes compiled folders."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from tenfold.backend.replacement import has_digest, replacing_model
from tenfold.backend.templates import support_file
from tenfold.errors import BuildError
from tenfold.runtime.code import CHECKSUM, EMBEDDED, WEIGHTS, Code, map_weights
from tenfold.runtime.loader import Built
from tenfold.runtime.manifest import (
    MANIFEST,
    Manifest,
    digest_of,
    earlier_manifest,
    encoded,
    manifest_text,
)
from tenfold.runtime.weights import seal
from tenfold.support.files import writing

Chunks = Iterable[bytes | memoryview]


def fill(folder: Path, code: Code, weights: Chunks) -> None:
    """Writes what `Code.read` and `map_weights` need into an empty folder."""
    for name, contents in {**code.files, **code.companions}.items():
        (folder / name).write_bytes(encoded(contents))
    (folder / MANIFEST).write_text(manifest_text(code.manifest))
    with (folder / WEIGHTS).open("wb") as file:
        file.writelines(weights)


def save(folder: Path, code: Code, weights: Chunks, library: Built | None = None) -> None:
    """Replaces an earlier model only once the new one is whole, and leaves other files alone."""
    code = code if library is None else code.with_library(library)
    with writing(folder), replacing_model(folder) as staging:
        _expect_room(folder, code)
        fill(staging, code, weights)
        if library is not None:
            (staging / code.library_name).write_bytes(library.contents)
        (staging / MANIFEST).write_text(manifest_text(_derive(staging, code)))


def _expect_room(folder: Path, code: Code) -> None:
    """A file that the user has added to a language model's folder may be saved over itself."""
    added = code.companions.keys() - code.manifest["digests"].keys()
    new = {*code.manifest["files"]} - {*earlier_manifest(folder)["files"]}
    new -= {name for name in added if has_digest(folder / name, digest_of(code.companions[name]))}
    if foreign := sorted(name for name in new if os.path.lexists(folder / name)):
        message = f"Tenfold did not write {', '.join(foreign)}, and will not overwrite it"
        raise BuildError(message, str(folder), ["choose another folder"])


def _derive(folder: Path, code: Code) -> Manifest:
    """Writes what depends on the values of the weights, and returns the manifest that records it."""
    checksum = seal(folder / WEIGHTS)
    (folder / CHECKSUM).write_text(support_file(CHECKSUM, checksum=f"{checksum:08x}"))
    derived = [CHECKSUM]
    if EMBEDDED in code.manifest["files"]:
        _embed(folder, is_iso=code.architecture is None and not code.has_device)
        derived.append(EMBEDDED)
    digests = {name: digest_of((folder / name).read_bytes()) for name in derived}
    return {**code.manifest, "checksum": checksum, "digests": code.manifest["digests"] | digests}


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
