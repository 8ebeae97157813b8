"""What an ONNX model says of itself, read without its weights and without importing its graph."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

import onnx
from google.protobuf.message import DecodeError

from tenfold.errors import ModelError
from tenfold.frontend.graphs import declared_shape
from tenfold.ir.weights.onnx_file import initializers
from tenfold.ir.weights.onnx_parser import parse_model, wrong_file_notes


class Declared(NamedTuple):
    name: str
    shape: list[int | str | None]
    type: str


class Declarations(NamedTuple):
    inputs: list[Declared]
    defaults: list[Declared]
    """The inputs that need not be fed."""
    outputs: list[Declared]
    about: tuple[str, str, str, str, str, int, dict[str, str]]
    """The producer, the graph's name and description, the domain, description, version and metadata."""


def _declared(value: onnx.ValueInfoProto) -> Declared:
    tensor = value.type.tensor_type
    shape = [None if size == "" else size for size in declared_shape(value) or ()]
    names = {code: name.lower() for name, code in onnx.TensorProto.DataType.items()}
    return Declared(value.name, shape, f"tensor({names.get(tensor.elem_type, 'undefined')})")


def read_declarations(
    given: str | os.PathLike[str] | bytes,
) -> tuple[Path | onnx.ModelProto, Declarations]:
    """The model as `tenfold.compile` takes it, and its declarations."""
    if isinstance(given, bytes):
        try:
            source = model = onnx.ModelProto.FromString(given)
        except DecodeError:
            raise ModelError(
                "this is not an ONNX model", notes=wrong_file_notes(given[:64])
            ) from None
    else:
        model = parse_model(source := Path(given))
    graph, constants = model.graph, dict(initializers(model.graph))
    texts = model.producer_name, graph.name, graph.doc_string, model.domain, model.doc_string
    version = model.model_version if model.HasField("model_version") else 2**63 - 1
    return source, Declarations(
        [_declared(x) for x in graph.input if x.name not in constants],
        [_declared(x) for x in graph.input if x.name in constants and model.ir_version >= 4],
        list(map(_declared, graph.output)),
        (*texts, version, {entry.key: entry.value for entry in model.metadata_props}),
    )
