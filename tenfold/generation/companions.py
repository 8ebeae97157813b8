"""The files that come with a language model, and the libraries that read them."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, cast

from tenfold.errors import ModelError, UnsupportedError
from tenfold.runtime.code import read_companions

USUAL_GRAPHS = "model.onnx", "decoder_model_merged.onnx"
EXPORTED = "model*.safetensors", "model*.index.json", "vocab.json", "merges.txt", "tokenizer.model"
"""What an exporter reads, besides the companions."""


def library(name: str, extra: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        message = f"this needs the package {name.partition('.')[0]}"
        raise UnsupportedError(message, notes=[f"pip install 'tenfold[{extra}]'"]) from None


def without_graph(place: str, files: Sequence[str]) -> ModelError:
    """The error for a model that has only these files."""
    if graphs := [name for name in files if name.endswith(".onnx")]:
        notes = [f"give the path of one of these: {', '.join(graphs)}"]
    elif any(name.endswith(".gguf") for name in files):
        notes = ["name the model that it was made from, and choose the precision int4"]
        return ModelError("Tenfold does not read GGUF", place, notes)
    else:
        notes = ["nor is there a model.safetensors, which could be exported"]
    return ModelError("there is no model.onnx here or in onnx/", place, notes)


@dataclass(frozen=True)
class Companions:
    """The tokenizer and the configuration.

    They are read along with the model, since the folder may later hold another one.
    """

    folder: Path
    contents: Mapping[str, bytes]

    @staticmethod
    def read(folder: Path) -> Companions:
        try:
            return Companions(folder, read_companions(folder.joinpath))
        except OSError as error:
            raise ModelError(f"cannot read the file: {error.strerror}", error.filename) from None

    def place(self, name: str) -> str:
        return str(self.folder / name)

    def text(self, name: str) -> str:
        try:
            return self.contents[name].decode("utf-8-sig").replace("\r\n", "\n")
        except KeyError:
            raise ModelError("there is no such file", self.place(name)) from None
        except UnicodeDecodeError:
            raise ModelError("this is not UTF-8 text", self.place(name)) from None

    def json(self, name: str) -> dict[str, Any]:
        """A file that does not exist is empty."""
        try:
            content: object = json.loads(self.text(name)) if name in self.contents else {}
        except ValueError as error:
            raise ModelError(f"this is not valid JSON: {error}", self.place(name)) from None
        if not isinstance(content, dict):
            raise ModelError("this JSON must be an object", self.place(name))
        return cast(dict[str, Any], content)
