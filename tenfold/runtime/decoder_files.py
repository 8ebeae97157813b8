"""Finds a language model's graph in its folder, and reads what its configuration says.

There are two layouts. onnxruntime-genai's has genai_config.json, which names the graph beside it.
Hugging Face's has config.json and generation_config.json, and the graphs in the folder onnx.
A compiled folder has the same files beside its C.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from tenfold.errors import ModelError
from tenfold.runtime.code import WEIGHTS
from tenfold.support.options import check_type

_GENAI, _CONFIG = "genai_config.json", "config.json"
_USUAL_GRAPHS = "model.onnx", "decoder_model_merged.onnx"
_COMPANIONS = (
    *(_GENAI, _CONFIG, "generation_config.json", "tokenizer.json", "tokenizer_config.json"),
    *("special_tokens_map.json", "chat_template.jinja", "chat_template.json"),
)


@dataclass(frozen=True)
class DecoderPorts:
    """What the graph alone does not say about its inputs and outputs."""

    names: tuple[tuple[str, str], ...] = ()
    """The name of a port by its role, as genai_config.json has them. `%d` stands for a layer."""
    head_size: int | None = None


def read_text(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig")
    except OSError as error:
        raise ModelError(f"cannot read the file: {error.strerror}", str(file)) from None
    except UnicodeDecodeError:
        raise ModelError("this is not UTF-8 text", str(file)) from None


def read_json(file: Path) -> dict[str, Any]:
    """A file that does not exist is empty."""
    try:
        content: object = json.loads(read_text(file)) if os.path.lexists(file) else {}
    except ValueError as error:
        raise ModelError(f"this is not valid JSON: {error}", str(file)) from None
    if not isinstance(content, dict):
        raise ModelError("this JSON must be an object", str(file))
    return cast(dict[str, Any], content)


def _section(config: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    return config[name] if isinstance(config.get(name), dict) else {}


def _integers(*values: object) -> list[int]:
    lists = [cast(list[object], v) if isinstance(v, list) else [v] for v in values]
    return [number for each in lists for number in each if type(number) is int]


class DecoderFiles:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        check_type("path", path, str | os.PathLike, "a path")
        if not (path := Path(path).absolute()).exists():
            raise ModelError("there is no such file or folder", str(path))
        self.folder = path if path.is_dir() else path.parent
        if self.folder.name == "onnx" and not (self.folder / "tokenizer.json").exists():
            self.folder = self.folder.parent
        genai = _section(read_json(self.folder / _GENAI), "model")
        decoder, config = _section(genai, "decoder"), read_json(self.folder / _CONFIG)
        config = {**config, **_section(config, "text_config")}
        self.is_compiled = path.is_dir() and (path / WEIGHTS).exists()
        is_searched = path.is_dir() and not self.is_compiled
        self.graph = self._find_graph(decoder.get("filename")) if is_searched else path

        names = {**_section(decoder, "inputs"), **_section(decoder, "outputs")}
        sizes = _integers(decoder.get("head_size"), config.get("head_dim"))
        roles = tuple((role, name) for role, name in names.items() if isinstance(name, str))
        self.ports = DecoderPorts(roles, next(iter(sizes), None))

        sources = genai, read_json(self.folder / "generation_config.json"), config
        self.end_tokens = frozenset(_integers(*(each.get("eos_token_id") for each in sources)))
        limits = _integers(
            genai.get("context_length"),
            config.get("max_position_embeddings"),
            config.get("n_positions"),
        )
        self.longest_context = next((limit for limit in limits if limit > 0), None)

    def companions(self) -> dict[str, str]:
        """The configuration and the tokenizer, by their files' names."""
        files = (self.folder / name for name in _COMPANIONS)
        return {file.name: read_text(file) for file in files if file.exists()}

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
