"""The tensors of a safetensors file."""

import json
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from tenfold.errors import ModelError
from tenfold.ir import dtypes
from tenfold.ir.dtypes import Array
from tenfold.support import stamps

_TYPES = {
    name.upper().replace("UI", "U") if name != "i1" else "BOOL": dtype
    for name, dtype in dtypes.BY_NAME.items()
}


def entries(path: Path) -> dict[str, Callable[[], Array]]:
    """Maps the file; the safetensors package would copy each array."""
    stamps.note(path)
    try:
        data = np.memmap(path, np.uint8, "r")
        start = 8 + int.from_bytes(data[:8].tobytes(), "little")
        header = json.loads(data[8:start].tobytes())
        header.pop("__metadata__", None)
        readers: dict[str, Callable[[], Array]] = {}
        for key, entry in header.items():
            dtype, shape = _TYPES[entry["dtype"]], entry["shape"]
            array = np.frombuffer(data, dtype, math.prod(shape), start + entry["data_offsets"][0])
            readers[key] = partial(array.reshape, shape)
    except OSError as error:
        raise ModelError(f"cannot read the weights: {error.strerror}", str(path)) from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ModelError("this is not a whole safetensors file", str(path)) from None
    return readers
