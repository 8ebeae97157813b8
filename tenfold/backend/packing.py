"""The weights file: a header of 64 bytes, then each weight as the code reads it."""

import struct
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tenfold.dialects.nn.constants import Recipe
from tenfold.errors import ModelError
from tenfold.ir.weights import WeightStore

_HEADER = struct.Struct("<8sQQ32s8x")
"""Its last bytes are for the checksum, which a folder gets when it is saved."""
_ALIGNMENT = 64


class Layout:
    """Where each weight lies. Equal recipes share a place."""

    def __init__(self) -> None:
        self.offsets: dict[str, int] = {}
        self.size = _HEADER.size
        self.fingerprint = ""
        self._recipes: list[Recipe] = []

    @staticmethod
    def of(record: Mapping[str, Any]) -> "Layout":
        """That of a file which exists already. Its own file is only a header."""
        layout = Layout()
        layout.offsets, layout.size = dict(record["offsets"]), record["size"]
        layout.fingerprint = record["fingerprint"]
        return layout

    def record(self) -> dict[str, Any]:
        return {"offsets": self.offsets, "size": self.size, "fingerprint": self.fingerprint}

    def place(self, recipe: Recipe) -> int:
        if (key := str(recipe)) not in self.offsets:
            self.offsets[key] = self.size
            self._recipes.append(recipe)
            size = int(recipe.type.size) * recipe.type.dtype.itemsize
            self.size += size + -size % _ALIGNMENT
        return self.offsets[key]

    def chunks(self, store: WeightStore | None) -> Iterator[bytes | memoryview]:
        """The bytes of the file. Only one weight is in memory at a time."""
        yield _HEADER.pack(b"TFWEIGHT", 1, self.size, self.fingerprint.encode())
        for recipe in self._recipes:
            try:
                array = np.ascontiguousarray(recipe.evaluate(store), recipe.type.dtype)
            except MemoryError:
                raise ModelError(f"a constant of {recipe.type} does not fit in memory") from None
            assert array.size == recipe.type.size, f"{recipe} has the shape {array.shape}"
            yield array.reshape(-1).view(np.uint8).data
            yield bytes(-array.nbytes % _ALIGNMENT)
