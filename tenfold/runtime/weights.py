"""The checksum of a folder's weights, and the private copy of them that a loaded model runs on."""

from __future__ import annotations

import os
import struct
import zlib
from io import BufferedIOBase
from pathlib import Path
from typing import TYPE_CHECKING

from tenfold.errors import ModelError
from tenfold.runtime.session import allocate
from tenfold.support import host

if TYPE_CHECKING:
    from tenfold.ir.dtypes import Array

_HEADER = struct.Struct("<8s8xQ32x8s")
"""The magic, the size and the seal. The code checks the other fields when it is opened."""
_SEAL = struct.Struct("<4sI")
_TAG = b"CRC:"
_CHUNK = 2**22


def seal(path: Path) -> int:
    """Writes the checksum into the header, and returns it."""
    with path.open("r+b") as file:
        checksum = _checksum(file)
        file.seek(_HEADER.size - _SEAL.size)
        file.write(_SEAL.pack(_TAG, checksum))
    return checksum


def checksum_of(path: Path) -> int:
    with path.open("rb") as file:
        return _checksum(file)


def load_weights(path: Path, expected: int | None) -> Array:
    """A checked copy. A mapping of the file itself would change, or crash, when that is overwritten."""
    weights, checksum = _read(path)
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


def _read(path: Path) -> tuple[Array, int]:
    """The contents and their checksum. Fresh memory is slow to fill, so all cores read."""
    from concurrent.futures import ThreadPoolExecutor

    with path.open("rb") as file, ThreadPoolExecutor(host.cores()) as executor:
        if not (size := os.fstat(file.fileno()).st_size):
            raise ModelError("the weights are truncated: the file is empty", str(path))
        weights, checksum, stop = allocate(size), 0, 0

        def read(start: int) -> int:
            return os.preadv(file.fileno(), [weights.data[start : start + _CHUNK]], start)

        for count in executor.map(read, range(0, size, _CHUNK)):
            checksum = zlib.crc32(weights.data[max(stop, _HEADER.size) : stop + count], checksum)
            stop += count
    return weights[:stop], checksum


def _checksum(file: BufferedIOBase) -> int:
    """That of all but the header."""
    checksum = 0
    file.seek(_HEADER.size)
    while chunk := file.read(_CHUNK):
        checksum = zlib.crc32(chunk, checksum)
    return checksum
