"""A compiled folder's manifest, and where the files that it lists lie."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tenfold.errors import ModelError

MANIFEST = "model.json"
FORMAT = "tenfold-folder"
VERSION = 1
PENDING = ".tenfold-new"
"""A folder within the folder. It holds the files of a finished save that have yet to be moved."""

Manifest = Mapping[str, Any]


class Stored:
    """The model in a folder. After a save was killed, some of its files may be pending."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._pending = folder, folder / PENDING
        is_pending = (self._pending / MANIFEST).exists()
        self.manifest = read_manifest(self._pending if is_pending else folder)
        earlier = earlier_manifest(folder) if is_pending else self.manifest
        self._removed = {*earlier["files"]} - {*self.manifest["files"]}

    def path(self, name: str) -> Path:
        pending = self._pending / name
        return pending if name in self._removed or pending.exists() else self.folder / name


def read_manifest(folder: Path) -> Manifest:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        is_ours = manifest["format"] == FORMAT and isinstance(manifest.get("digests", {}), dict)
        is_safe = all(re.fullmatch(r"\w[\w.]*", name) for name in manifest["files"])
        version = manifest["version"]
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        is_ours = is_safe = False
        manifest, version = dict[str, Any](), None
    if not (is_ours and is_safe):
        raise ModelError(f"this is no compiled folder: it lacks a valid {MANIFEST}", str(folder))
    if version != VERSION:
        message = f"this folder has version {version} of the format, and Tenfold knows {VERSION}"
        raise ModelError(message, str(folder))
    return manifest


def earlier_manifest(folder: Path) -> Manifest:
    """That of the model which a save replaces. It lists no files if there is none."""
    try:
        return read_manifest(folder)
    except ModelError:
        return {"files": []}


def manifest_text(manifest: Manifest) -> str:
    """It holds a digest of itself, so that an edit of it shows like that of any other file."""
    digests = {**manifest["digests"], MANIFEST: own_digest(manifest)}
    return json.dumps({**manifest, "digests": dict(sorted(digests.items()))}, indent=1) + "\n"


def own_digest(manifest: Manifest) -> str:
    others = {key: value for key, value in manifest.items() if key != "digests"}
    return digest_of(json.dumps(others, sort_keys=True))


def digest_of(contents: str | bytes) -> str:
    """Tells whether a file has been edited. That git has converted its line ends is no edit."""
    return hashlib.sha256(encoded(contents).replace(b"\r\n", b"\n")).hexdigest()


def encoded(contents: str | bytes) -> bytes:
    """An edit in another encoding than UTF-8 keeps its bytes."""
    return contents.encode(errors="surrogateescape") if isinstance(contents, str) else contents
