"""Saves a module as IR text and a file of weights."""

from __future__ import annotations

import glob
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file  # pyright: ignore[reportUnknownVariableType]
from xdsl.dialects.builtin import ModuleOp

from tenfold.dialects import text
from tenfold.dialects.nn.constants import WeightsAttr, weight_store
from tenfold.errors import BuildError, InputError
from tenfold.frontend.sources import stored_weights
from tenfold.ir.dtypes import Array
from tenfold.ir.weights import WeightStore, digest_of, pending
from tenfold.support import stamps
from tenfold.support.files import inherit_permissions, replacing, writing

_MARK = {"producer": "tenfold"}


def _is_ours(path: Path) -> bool:
    try:
        file: Any = safe_open(path, "numpy")
    except (OSError, SafetensorError):
        return False
    return file.metadata() == _MARK


def save_module(module: ModuleOp, path: str | os.PathLike[str]) -> None:
    """Writes the IR to `path`, and the weights that it names to a .safetensors file beside it."""
    path, store, saved = Path(path), weight_store(module), module.clone()
    arrays = {w.key: np.require(w.evaluate(store), None, "C") for w in stored_weights(module)}
    saved.attributes.pop(WeightsAttr.name, None)
    if path.suffix.lower() != ".mlir":
        raise InputError("the name of a file of IR must end with .mlir", str(path))
    weights = path.with_suffix(".safetensors")
    if "__metadata__" in arrays:
        raise InputError(
            "safetensors cannot hold a weight named '__metadata__'; rename it", str(path)
        )
    if arrays and weights.exists() and not _is_ours(weights):
        message = "Tenfold did not write this file, and will not replace it"
        raise BuildError(message, str(weights), [f"choose another name than {path.name}"])
    # Renaming keeps earlier files whole if this fails, and valid for whoever has them mapped.
    waiting = None
    with replacing(path) as new_text:
        new_text.touch()
        if arrays:
            digest = _write_pending(arrays, weights, path if path.exists() else new_text)
            beside, waiting = WeightStore(weights, digest=digest), pending(weights, digest)
            beside.spell_from(path.parent)
            saved.attributes[WeightsAttr.name] = WeightsAttr(beside)
        new_text.write_text(text.print_with_names(saved), "utf-8")
        stamps.expect_none_overwritten()
    if waiting:
        with writing(weights):
            inherit_permissions(waiting, weights)
            waiting.replace(weights.resolve())
            for earlier in waiting.parent.glob(glob.escape(waiting.name[:-32]) + "[0-9a-f]" * 32):
                earlier.unlink()


def _write_pending(arrays: dict[str, Array], weights: Path, like: Path) -> str:
    """Writes the arrays to where they wait for the text, with the mode of `like`. Returns the digest."""
    with writing(weights), tempfile.TemporaryDirectory(dir=weights.resolve().parent) as scratch:
        try:
            save_file(arrays, new := Path(scratch, "weights"), _MARK)
        except SafetensorError as error:
            raise OSError(str(error)) from None
        shutil.copymode(like, new)  # safetensors makes the file private.
        digest = digest_of([new])
        stamps.expect_none_overwritten()
        new.replace(pending(weights, digest))
    return digest
