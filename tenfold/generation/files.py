"""Finds a language model's graph in its folder, and reads what its configuration says.

There are two layouts. onnxruntime-genai's has genai_config.json, which names the graph beside it.
Hugging Face's has config.json and generation_config.json, and the graphs in the folder onnx.
A compiled folder has the same files beside its C.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from tenfold.compiler.request import Request
from tenfold.errors import ModelError
from tenfold.runtime.code import WEIGHTS, read_companions
from tenfold.runtime.manifest import PENDING
from tenfold.support.options import check_type

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp

_HINTS = {"new": 128, "past": 256}
"""How many tokens a step is tuned to read, and to have read before."""

_GENAI, _CONFIG = "genai_config.json", "config.json"
_USUAL_GRAPHS = "model.onnx", "decoder_model_merged.onnx"


@dataclass(frozen=True)
class Companions:
    """The tokenizer and the configuration. They are read along with the model, since the folder may later hold another one."""

    folder: Path
    contents: Mapping[str, bytes]

    @staticmethod
    def read(folder: Path) -> Companions:
        try:
            return Companions(folder, read_companions(folder.joinpath))
        except OSError as error:
            raise ModelError(f"cannot read the file: {error.strerror}", error.filename) from None

    def text(self, name: str) -> str:
        try:
            return self.contents[name].decode("utf-8-sig").replace("\r\n", "\n")
        except KeyError:
            raise ModelError("there is no such file", str(self.folder / name)) from None
        except UnicodeDecodeError:
            raise ModelError("this is not UTF-8 text", str(self.folder / name)) from None

    def json(self, name: str) -> dict[str, Any]:
        """A file that does not exist is empty."""
        try:
            content: object = json.loads(self.text(name)) if name in self.contents else {}
        except ValueError as error:
            raise ModelError(f"this is not valid JSON: {error}", str(self.folder / name)) from None
        if not isinstance(content, dict):
            raise ModelError("this JSON must be an object", str(self.folder / name))
        return cast(dict[str, Any], content)


@dataclass(frozen=True)
class DecoderPorts:
    """What the graph alone does not say about its inputs and outputs."""

    names: tuple[tuple[str, str], ...] = ()
    """The name of a port by its role, as genai_config.json has them. `%d` stands for a layer."""
    head_size: int | None = None

    def __call__(self, path: Path, sizes: Mapping[str, int]) -> ModuleOp:
        """Imports the graph as a step on one sequence."""
        from tenfold.generation.step import import_decoder

        return import_decoder(path, dict(self.names), self.head_size, sizes)


def _section(config: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    return config[name] if isinstance(config.get(name), dict) else {}


def _integers(*values: object) -> list[int]:
    lists = [cast(list[object], v) if isinstance(v, list) else [v] for v in values]
    return [number for each in lists for number in each if type(number) is int]


def is_compiled(path: str | os.PathLike[str]) -> bool:
    check_type("path", path, str | os.PathLike, "a path")
    return any(os.path.exists(Path(path, name)) for name in (WEIGHTS, PENDING))


class DecoderFiles:
    def __init__(self, path: str | os.PathLike[str], files: Companions | None = None) -> None:
        """`files` are those that came with a compiled model."""
        if not (path := Path(path).absolute()).exists():
            raise ModelError("there is no such file or folder", str(path))
        self.folder = path if path.is_dir() else path.parent
        if self.folder.name == "onnx" and not (self.folder / "tokenizer.json").exists():
            self.folder = self.folder.parent
        self.files = files = files or Companions.read(self.folder)
        genai = _section(files.json(_GENAI), "model")
        decoder, config = _section(genai, "decoder"), files.json(_CONFIG)
        config = {**config, **_section(config, "text_config")}
        is_searched = path.is_dir() and not is_compiled(path)
        self.graph = self._find_graph(decoder.get("filename")) if is_searched else path

        names = {**_section(decoder, "inputs"), **_section(decoder, "outputs")}
        sizes = _integers(decoder.get("head_size"), config.get("head_dim"))
        roles = tuple((role, name) for role, name in names.items() if isinstance(name, str))
        self.ports = DecoderPorts(roles, next(iter(sizes), None))

        sources = genai, files.json("generation_config.json"), config
        self.end_tokens = frozenset(_integers(*(each.get("eos_token_id") for each in sources)))
        limits = _integers(
            genai.get("context_length"),
            config.get("max_position_embeddings"),
            config.get("n_positions"),
        )
        self.longest_context = next((limit for limit in limits if limit > 0), None)

    def request(self, plain: Request) -> Request:
        """For the step of this model, with the options of `plain`."""
        options = replace(plain.options, hints={**_HINTS, **plain.options.hints})
        selection = replace(plain.selection, importer=self.ports)
        return replace(plain, source=self.graph, selection=selection, options=options)

    def companions(self) -> dict[str, str]:
        """The configuration and the tokenizer, by their files' names."""
        return {name: self.files.text(name) for name in self.files.contents}

    def _find_graph(self, named: object) -> Path:
        if isinstance(named, str):
            return self.folder / named
        found = [*sorted(self.folder.glob("*.onnx")), *sorted(self.folder.glob("onnx/*.onnx"))]
        usual = [file for name in _USUAL_GRAPHS for file in found if file.name == name]
        if usual or len(found) == 1:
            return (usual or found)[0]
        listed = ", ".join(str(file.relative_to(self.folder)) for file in found)
        notes = [f"give the path of one of these: {listed}"] if found else []
        raise ModelError("there is no model.onnx here or in onnx/", str(self.folder), notes)
