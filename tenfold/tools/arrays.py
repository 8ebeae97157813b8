"""Named arrays in .npz files."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tenfold.errors import InputError
from tenfold.ir import dtypes
from tenfold.ir.dtypes import Array
from tenfold.support.files import replacing


def read_arrays(path: Path) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(path) as archive:
            arrays = {
                name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name))
                for name in archive.namelist()
            }
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError):
        note = "numpy.savez(file, name=array, ...) writes one"
        raise InputError("this is not an .npz file of numbers", str(path), [note]) from None
    # NumPy's format knows bfloat16 only as two bytes.
    return {k: a.view(dtypes.BF16) if a.dtype == "V2" else a for k, a in arrays.items()}


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Writes a .npz file. Unlike numpy.savez, it takes any names."""
    with replacing(path) as new, zipfile.ZipFile(new, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, array)
