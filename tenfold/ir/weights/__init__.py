"""Where the weights that IR names are kept: in a safetensors file, or in an ONNX model."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from tenfold.errors import ModelError
from tenfold.ir.dtypes import Array
from tenfold.ir.weights import safetensors_file

Entries = Mapping[str, Callable[[], Array]]


class WeightStore:
    """An immutable mapping from keys to arrays, which is opened only when one is needed."""

    def __init__(
        self, path: Path | None, entries: Entries | None = None, parts: Sequence[Path] = ()
    ) -> None:
        self.path = path
        """The file; None for the weights of a model that was given in memory."""
        self.spelling = str(path.absolute()) if path else ""
        """The path as printed IR states it: absolute, since the text may end up anywhere."""
        if entries is not None:
            self._opened = entries, parts

    def spell_from(self, folder: Path) -> None:
        """For IR that is saved in `folder`: a file in there is named so that both can move."""
        if self.path and (path := self.path.absolute()).is_relative_to(folder.absolute()):
            self.spelling = str(path.relative_to(folder.absolute()))

    @cached_property
    def _opened(self) -> tuple[Entries, Sequence[Path]]:
        """The entries, and the other files that hold parts of them."""
        if self.path is None:
            raise ModelError("this IR names no file that holds its weights")
        if self.path.suffix.lower() == ".safetensors":
            return safetensors_file.entries(self.path), ()
        from tenfold.ir.weights.onnx_file import ModelFile  # Imports onnx, which is slow.

        return ModelFile.of(self.path).entries()

    def files(self) -> list[Path]:
        return [self.path, *self._opened[1]] if self.path else []

    def __getitem__(self, key: str) -> Array:
        if (read := self._opened[0].get(key)) is None:
            raise ModelError(f"there is no weight named '{key}'", str(self.path or ""))
        return read()
