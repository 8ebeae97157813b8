"""Where the weights that IR names are kept."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from tenfold.dialects import dtypes
from tenfold.dialects.dtypes import Array
from tenfold.errors import ModelError

Entries = Mapping[str, Callable[[], Array]]


class WeightStore:
    """An immutable mapping from keys to arrays, which is opened only when one is needed."""

    def __init__(
        self, path: Path | None, entries: Entries | None = None, parts: Sequence[Path] = ()
    ) -> None:
        self.path = path
        """The file; None for the weights of a model that was given in memory."""
        self.spelling = str(path or "")
        """The path as the IR states it."""
        if entries is not None:
            self._opened = entries, parts

    @cached_property
    def _opened(self) -> tuple[Entries, Sequence[Path]]:
        """The entries, and the other files that hold parts of them."""
        if self.path is None:
            raise ModelError("this IR names no file that holds its weights")
        if self.path.suffix == ".safetensors":
            return _read_safetensors(self.path), ()
        from tenfold.frontend.model_file import ModelFile  # Imports onnx, which is slow.

        return ModelFile.of(self.path).store()._opened

    @property
    def entries(self) -> Entries:
        return self._opened[0]

    def files(self) -> list[Path]:
        return [self.path, *self._opened[1]] if self.path else []

    def __getitem__(self, key: str) -> Array:
        if key not in self.entries:
            raise ModelError(f"there is no weight named '{key}'", str(self.path or ""))
        return self.entries[key]()


_SAFETENSORS_TYPES = {
    name.upper().replace("UI", "U") if name != "i1" else "BOOL": dtype
    for name, dtype in dtypes.BY_NAME.items()
}


def _read_safetensors(path: Path) -> Entries:
    """Maps the file; the safetensors package would copy each array."""
    try:
        data = np.memmap(path, np.uint8, "r")
        start = 8 + int.from_bytes(data[:8].tobytes(), "little")
        header = json.loads(data[8:start].tobytes())
        header.pop("__metadata__", None)
        entries: dict[str, Callable[[], Array]] = {}
        for key, entry in header.items():
            dtype, shape = _SAFETENSORS_TYPES[entry["dtype"]], entry["shape"]
            array = np.frombuffer(data, dtype, math.prod(shape), start + entry["data_offsets"][0])
            entries[key] = partial(array.reshape, shape)
    except OSError as error:
        raise ModelError(f"cannot read the weights: {error.strerror}", str(path)) from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ModelError("this is not a whole safetensors file", str(path)) from None
    return entries
