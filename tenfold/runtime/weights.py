"""The checksum of a folder's weights, and the private copy of them that a loaded model runs on."""

from __future__ import annotations

import os
import struct
import zlib
from collections.abc import Callable
from contextlib import suppress
from io import BufferedIOBase
from pathlib import Path
from typing import TYPE_CHECKING

from tenfold.errors import ModelError
from tenfold.runtime.code import map_descriptor
from tenfold.runtime.session import allocate

if TYPE_CHECKING:
    from tenfold.ir.dtypes import Array

_HEADER = struct.Struct("<8s8xQ32x8s")
"""The magic, the size and the seal. The code checks the other fields when it is opened."""
_SEAL = struct.Struct("<4sI")
_TAG = b"CRC:"
_CHUNK = 2**21


def seal(path: Path) -> int:
    """Writes the checksum into the header, and returns it."""
    with path.open("r+b") as file:
        checksum = _scan(file)
        file.seek(_HEADER.size - _SEAL.size)
        file.write(_SEAL.pack(_TAG, checksum))
    return checksum


def checksum_of(path: Path) -> int:
    with path.open("rb") as file:
        return _scan(file)


def load_weights(path: Path, expected: int | None) -> Array:
    """A checked copy. A mapping of the file itself would change, or crash, when that is overwritten.

    The copy is a file without a name, so that only the pages which runs read are resident. Small
    weights go to memory, as do all where no such file can be written.
    """
    with path.open("rb") as file:
        if not (found := os.fstat(file.fileno()).st_size):
            raise ModelError("the weights are truncated: the file is empty", str(path))
        weights, checksum = (found >= _CHUNK and _in_file(file)) or _in_memory(file, found)
    magic, size, sealed = _HEADER.unpack(weights[: _HEADER.size].tobytes().ljust(_HEADER.size))
    if magic != b"TFWEIGHT" or weights.size < _HEADER.size:
        cause = "these are not the weights of a Tenfold model"
    elif weights.size < size:
        cause = f"the weights are truncated or damaged: there are {weights.size} of {size} bytes"
    elif expected is None and not any(sealed):
        return weights  # The first releases wrote no checksum.
    elif sealed != _SEAL.pack(_TAG, checksum):
        cause = "the weights are damaged: their checksum is wrong"
    elif expected not in (None, checksum):
        cause = "the weights belong to another model: compile and copy the whole folder"
    else:
        return weights
    raise ModelError(cause, str(path))


def _in_file(file: BufferedIOBase) -> tuple[Array, int] | None:
    import tempfile

    with suppress(OSError), tempfile.TemporaryFile() as copy:
        checksum = _scan(file, copy.write)
        copy.flush()
        return map_descriptor(copy.fileno()), checksum


def _in_memory(file: BufferedIOBase, size: int) -> tuple[Array, int]:
    weights = allocate(size)
    file.seek(0)
    weights = weights[: file.readinto(weights.data)]
    return weights, zlib.crc32(weights.data[_HEADER.size :])


def _scan(file: BufferedIOBase, take: Callable[[memoryview], object] = len) -> int:
    """Passes the whole file to `take` in chunks, and returns the checksum of all but the header."""
    checksum, start, buffer = 0, _HEADER.size, memoryview(bytearray(_CHUNK))
    while count := file.readinto(buffer):
        checksum, start = zlib.crc32(buffer[start:count], checksum), 0
        take(buffer[:count])
    return checksum
