"""Finds a language model by its name on the Hugging Face hub, and downloads what is needed of it."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Sequence
from glob import escape
from pathlib import Path, PurePosixPath
from typing import Any

from tenfold.errors import ModelError
from tenfold.generation.companions import EXPORTED, USUAL_GRAPHS, library, without_graph
from tenfold.runtime.code import COMPANIONS
from tenfold.support.options import check_type

_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)((?:/\w[\w.-]*)*)", re.ASCII)
"""An owner and a model, and perhaps a folder or a graph of that model."""


def located(path: str | os.PathLike[str]) -> Path:
    """The path itself, unless it is text in the form of a name whose start is no folder here."""
    check_type("path", path, str | os.PathLike, "a path or a name")
    match = _NAME.fullmatch(path) if isinstance(path, str) else None
    if not match or match[1].endswith(".onnx") or os.path.lexists(match[1].partition("/")[0]):
        return Path(path)
    note = "note: there is no folder %s, so it is taken as a name on the Hugging Face hub"
    logging.getLogger("tenfold").warning(note, path)
    hub, name, inner = library("huggingface_hub", "text"), match[1], match[2].lstrip("/")
    try:
        patterns = _needed(_listing(hub, name), PurePosixPath(inner), str(path))
        return Path(hub.snapshot_download(name, allow_patterns=patterns), inner)
    except ModelError:
        raise
    except Exception as error:  # Those of the hub's HTTP library come through too.
        message = "there is no such folder, and the Hugging Face hub does not give this model"
        notes = [line for line in str(error).splitlines()[:4] if line]
        raise ModelError(message, str(path), notes) from None


def _listing(hub: Any, name: str) -> list[str]:
    """The model's files. If the hub cannot be asked, those that were downloaded before."""
    try:
        return hub.list_repo_files(name)
    except Exception:
        if not isinstance(known := hub.try_to_load_from_cache(name, "tokenizer_config.json"), str):
            raise
    folder = Path(known).parent
    return [file.relative_to(folder).as_posix() for file in folder.rglob("*")]


def _needed(files: Sequence[str], inner: PurePosixPath, place: str) -> list[str]:
    """Patterns for one graph or else the safetensors, and the configuration. No code is among them."""
    folder = inner.parent if inner.suffix == ".onnx" else inner
    graphs = [path for path in map(PurePosixPath, files) if path.suffix == ".onnx"]
    near = [path for path in graphs if path.parent in (folder, folder / "onnx")]
    if inner.suffix == ".onnx":
        chosen = [path for path in near if path == inner]
    elif str(folder / "genai_config.json") in files:
        chosen = near
    else:
        usual = [path for name in USUAL_GRAPHS for path in near if path.name == name]
        chosen = usual[:1] or (near if len(near) == 1 else [])
    companions = [str(each / name) for each in (folder, folder.parent) for name in COMPANIONS]
    if chosen:  # The files of a graph's weights have its name at their start.
        return [*companions, *(f"{escape(str(path))}*" for path in chosen)]
    own = [path for path in map(PurePosixPath, files) if path.parent == inner]
    if not any(path.match("model*.safetensors") for path in own):
        raise without_graph(place, files)
    return [*companions, *(str(p) for p in own if any(map(p.match, EXPORTED)))]
