"""What an ONNX model says of itself, read without its weights and without importing its graph."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from tenfold.errors import InputError, ModelError
from tenfold.frontend.graphs import declared_shape, in_order
from tenfold.ir.dtypes import Array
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
    maps: dict[str, list[int | str]]
    """The labels of each output that a ZipMap gives."""


def _declared(value: onnx.ValueInfoProto) -> Declared:
    tensor = value.type.tensor_type
    shape = [None if size == "" else size for size in declared_shape(value) or ()]
    names = {code: name.lower() for name, code in onnx.TensorProto.DataType.items()}
    if (entry := value.type.sequence_type.elem_type.map_type).key_type:
        return Declared(value.name, [], f"seq(map({names[entry.key_type]},tensor(float)))")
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
        _maps(graph),
    )


def _maps(graph: onnx.GraphProto) -> dict[str, list[int | str]]:
    found: dict[str, list[int | str]] = {}
    for node in in_order(graph.node) if any(n.op_type == "ZipMap" for n in graph.node) else ():
        if node.op_type == "ZipMap":
            strings = (text.decode(errors="replace") for a in node.attribute for text in a.strings)
            found[node.output[0]] = [*(n for a in node.attribute for n in a.ints), *strings]
        elif node.op_type == "Identity" and node.input[0] in found:
            found[node.output[0]] = found[node.input[0]]
    return found


def with_weights(
    source: Path | onnx.ModelProto, arrays: Mapping[str, Array], folder: str | None
) -> onnx.ModelProto:
    """The whole model in memory. `arrays` replace initializers, and `folder` has the external data."""
    is_file = isinstance(source, Path)
    model = onnx.ModelProto.FromString(source.read_bytes()) if is_file else source
    for tensor in model.graph.initializer:
        if tensor.name in arrays:
            new = numpy_helper.from_array(arrays[tensor.name], tensor.name)
            if (new.dims, new.data_type) != (tensor.dims, tensor.data_type):
                raise InputError(f"the initializer '{tensor.name}' has another shape or type")
            tensor.CopyFrom(new)
    if folder := folder or (isinstance(source, Path) and str(source.absolute().parent)) or None:
        try:
            onnx.load_external_data_for_model(model, folder)
        except (OSError, ValueError, onnx.checker.ValidationError) as error:
            raise ModelError(f"cannot read the external data: {error}", folder) from None
    return model
