"""Finds a language model's graph in its folder, and reads what its configuration says.

There are two layouts. onnxruntime-genai's has genai_config.json, which names the graph beside it.
Hugging Face's has config.json and generation_config.json, and the graphs in the folder onnx.
A folder of safetensors is exported first. A compiled folder has the same files beside its C.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from tenfold.compiler.request import Request
from tenfold.errors import ModelError
from tenfold.generation.companions import EXPORTED, USUAL_GRAPHS, Companions, without_graph
from tenfold.runtime.code import WEIGHTS
from tenfold.runtime.manifest import PENDING

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp

_HINTS = {"new": 128, "past": 256}
"""How many tokens a step is tuned to read, and to have read before."""

_GENAI, _CONFIG, _GENERATION = "genai_config.json", "config.json", "generation_config.json"


@dataclass(frozen=True)
class DecoderPorts:
    """What the graph alone does not say about its inputs and outputs."""

    names: tuple[tuple[str, str], ...] = ()
    """The name of a port by its role, as genai_config.json has them. `%d` stands for a layer."""
    head_size: int | None = None
    sequences: int = 1

    def __call__(self, path: Path, sizes: Mapping[str, int]) -> ModuleOp:
        """Imports the graph as a step on one sequence, or on several that get a token each."""
        from tenfold.generation.step import import_decoder

        return import_decoder(path, dict(self.names), self.head_size, sizes, self.sequences)


def _section(config: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    return config[name] if isinstance(config.get(name), dict) else {}


def _integers(*values: object) -> list[int]:
    lists = [cast(list[object], v) if isinstance(v, list) else [v] for v in values]
    return [number for each in lists for number in each if type(number) is int]


def is_compiled(path: str | os.PathLike[str]) -> bool:
    return any(os.path.exists(Path(path, name)) for name in (WEIGHTS, PENDING))


def is_source_folder(path: Path) -> bool:
    """Whether it looks like the folder of a language model that is yet to be compiled."""
    patterns = "*.onnx", "onnx/*.onnx", "*.gguf", EXPORTED[0], _GENAI
    return path.is_dir() and not is_compiled(path) and any(any(path.glob(p)) for p in patterns)


class DecoderFiles:
    def __init__(self, path: str | os.PathLike[str], files: Companions | None = None) -> None:
        """`files` are those that came with a compiled model."""
        if not (path := Path(path).absolute()).exists():
            notes = ["a name on the Hugging Face hub has the form owner/model"]
            raise ModelError("there is no such file or folder", str(path), notes)
        if path.suffix == ".gguf":
            raise without_graph(str(path), [path.name])
        self.folder = path if path.is_dir() else path.parent
        if self.folder.name == "onnx" and not (self.folder / "tokenizer.json").exists():
            self.folder = self.folder.parent
        self.files, self.graph = files or Companions.read(self.folder), path
        if path.suffix == ".safetensors":
            self.graph = self._export()
        elif path.is_dir() and not is_compiled(path):
            self.graph = self._find_graph()
        genai = _section(self.files.json(_GENAI), "model")
        decoder, config = _section(genai, "decoder"), self.files.json(_CONFIG)
        config = {**config, **_section(config, "text_config")}

        names = {**_section(decoder, "inputs"), **_section(decoder, "outputs")}
        sizes = _integers(decoder.get("head_size"), config.get("head_dim"))
        roles = tuple((role, name) for role, name in names.items() if isinstance(name, str))
        self.ports = DecoderPorts(roles, next(iter(sizes), None))

        search = {**genai, **_section(self.files.json(_GENAI), "search")}
        sources = {_GENERATION: self.files.json(_GENERATION), _GENAI: search, _CONFIG: config}
        name = next((name for name in sources if name in self.files.contents), _CONFIG)
        self.settings = sources[name], self.files.place(name)
        """For generating, and their file: as in transformers, the first replaces the others."""
        ends = (_integers(each.get("eos_token_id")) for each in sources.values())
        self.end_tokens = frozenset(next(filter(None, ends), ()))
        limits = _integers(
            genai.get("context_length"),
            config.get("max_position_embeddings"),
            config.get("n_positions"),
        )
        self.longest_context = next((limit for limit in limits if limit > 0), None)

    def request(self, plain: Request, sequences: int = 1) -> Request:
        """For the step of this model, with the options of `plain`."""
        hints = {**_HINTS, **plain.options.hints} if sequences == 1 else {"sequences": sequences}
        selection = replace(plain.selection, importer=replace(self.ports, sequences=sequences))
        options = replace(plain.options, hints=hints)
        return replace(plain, source=self.graph, selection=selection, options=options)

    def companions(self) -> dict[str, str]:
        """The configuration and the tokenizer, by their files' names."""
        return {name: self.files.text(name) for name in self.files.contents}

    def _find_graph(self) -> Path:
        decoder = _section(_section(self.files.json(_GENAI), "model"), "decoder")
        if isinstance(named := decoder.get("filename"), str):
            return self.folder / named
        found = [*sorted(self.folder.glob("*.onnx")), *sorted(self.folder.glob("onnx/*.onnx"))]
        usual = [file for name in USUAL_GRAPHS for file in found if file.name == name]
        if usual or len(found) == 1:
            return (usual or found)[0]
        if any(self.folder.glob(EXPORTED[0])):
            return self._export()
        others = [*found, *self.folder.glob("*.gguf")]
        raise without_graph(str(self.folder), [str(f.relative_to(self.folder)) for f in others])

    def _export(self) -> Path:
        """The exporter's files fill in for those that the model lacks."""
        from tenfold.generation.export import exported

        folder = exported(self.files)
        contents = {**Companions.read(folder).contents, **self.files.contents}
        self.files = Companions(self.folder, contents)
        return folder / USUAL_GRAPHS[0]
