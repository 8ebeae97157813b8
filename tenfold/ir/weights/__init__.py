"""Where the weights that IR names are kept: in a safetensors file, or in an ONNX model."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from tenfold.errors import ModelError
from tenfold.ir.dtypes import Array
from tenfold.ir.weights import safetensors_file
from tenfold.support import stamps

Entries = Mapping[str, Callable[[], Array]]


class WeightStore:
    """An immutable mapping from keys to arrays, which is opened only when one is needed."""

    def __init__(
        self,
        path: Path | None,
        entries: Entries | None = None,
        parts: Sequence[Path] = (),
        digest: str | None = None,
    ) -> None:
        """`parts` are the other files that hold entries. With a `digest`, all must match that."""
        self.path = path
        """The file; None for the weights of a model that was given in memory."""
        self.spelling = str(path.absolute()) if path else ""
        """The path as printed IR states it: absolute, since the text may end up anywhere."""
        self._entries, self._parts, self._digest = entries, parts, digest

    def spell_from(self, folder: Path) -> None:
        """Makes the printed path relative to `folder`, where the IR is saved, if the file is
        inside it. The two can then be moved together."""
        if self.path and (path := self.path.absolute()).is_relative_to(folder.absolute()):
            self.spelling = str(path.relative_to(folder.absolute()))

    def digest(self) -> str | None:
        """The digest that the files must have. None if they were never opened and the IR gave
        none, since nothing in the IR can then depend on them."""
        if self._digest is None and self.path and self._entries is not None:
            self._digest = digest_of([self.path, *self._parts])
        return self._digest

    def __getitem__(self, key: str) -> Array:
        if self._entries is None:
            self._entries, self._parts = self._open()
        if (read := self._entries.get(key)) is None:
            raise ModelError(f"there is no weight named '{key}'", str(self.path or ""))
        return read()

    def _open(self) -> tuple[Entries, Sequence[Path]]:
        if self.path is None:
            raise ModelError("this IR names no file that holds its weights")
        if self.path.suffix.lower() == ".safetensors":
            if self._digest is not None and pending(self.path, self._digest).exists():
                return safetensors_file.entries(pending(self.path, self._digest)), []
            entries, parts = safetensors_file.entries(self.path), list[Path]()
        else:
            from tenfold.ir.weights.onnx_file import ModelFile  # Imports onnx, which is slow.

            entries, parts = ModelFile.of(self.path).entries()
        if self._digest is not None and digest_of([self.path, *parts]) != self._digest:
            what = "this file or its external data" if parts else "this file"
            notes = ["make the IR again, or bring back the weights that it was made from"]
            raise ModelError(f"{what} has changed since the IR was saved", str(self.path), notes)
        return entries, parts


def pending(path: Path, digest: str) -> Path:
    """Where new weights wait until the IR that names them is saved. A killed save leaves them there."""
    return path.resolve().with_name(f".{path.name}.{digest.encode().hex()[:32]}")


def digest_of(files: Sequence[Path]) -> str:
    """The SHA-256 of one file. For several, it is that of theirs: sorted, and joined as text."""
    digests = sorted(map(stamps.digest_as_noted, files))
    return digests[0] if len(files) == 1 else hashlib.sha256("".join(digests).encode()).hexdigest()
