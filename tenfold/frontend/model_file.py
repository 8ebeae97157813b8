"""Reads an ONNX model, leaving its large tensors where they are until they are needed."""

from __future__ import annotations

import math
import mmap
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
from google.protobuf.message import DecodeError
from onnx import SparseTensorProto, TensorProto, numpy_helper

from tenfold.dialects import dtypes, text
from tenfold.dialects.dims import LIMIT, DimLike, dim
from tenfold.dialects.dtypes import Array, DType
from tenfold.errors import ModelError, UnsupportedError
from tenfold.weights import WeightStore

AnyTensor = TensorProto | SparseTensorProto

ELEMENT_TYPES: dict[int, DType] = {
    onnx.helper.np_dtype_to_tensor_dtype(dtype): dtype for dtype in dtypes.NAMES
}

_LARGE = 1024
"""The bytes from which a tensor is mapped instead of parsed."""

_DEEPEST = 100
"""How deeply protobuf lets messages nest."""


def element_type(code: int) -> DType:
    if code not in ELEMENT_TYPES:
        if not code or code not in TensorProto.DataType.values():
            raise ModelError(f"{code} is not an element type")
        name = TensorProto.DataType.Name(code).lower()
        raise UnsupportedError(f"the element type {name} is not supported")
    return ELEMENT_TYPES[code]


def expect_possible(shape: Sequence[DimLike]) -> None:
    sizes = [constant for size in shape if (constant := dim(size).constant)]
    if min(sizes, default=0) < 0 or math.prod(sizes) > LIMIT:
        raise ModelError(f"no tensor can have the shape {list(shape)}")


def tensor_type(tensor: AnyTensor) -> tuple[tuple[int, ...], DType]:
    expect_possible(shape := tuple(tensor.dims))
    return shape, element_type(_values(tensor).data_type)


def _values(tensor: AnyTensor) -> TensorProto:
    return tensor.values if isinstance(tensor, SparseTensorProto) else tensor


def initializers(graph: onnx.GraphProto) -> Iterator[tuple[str, AnyTensor]]:
    return ((_values(t).name, t) for t in (*graph.initializer, *graph.sparse_initializer))


class ModelFile:
    """A model, and a key for each of its tensors."""

    def __init__(self, model: onnx.ModelProto, path: Path | None) -> None:
        self.model = model
        self.path = path
        self._maps: dict[Path, Array] = {}
        self._tensors: dict[str, AnyTensor] = {}
        self._keys: dict[int, str] = {}
        if not model.HasField("graph"):
            raise ModelError("this is not an ONNX model: it has no graph", str(path or ""))
        bodies = (_tensors_in(function.node) for function in model.functions)
        for tensors in initializers(model.graph), _tensors_in(model.graph.node), *bodies:
            for name, tensor in tensors:
                key = f"{name}#{len(self._tensors)}" if name in self._tensors else str(name)
                # Holding the message keeps its identity, which protobuf gives to every accessor.
                self._tensors[key], self._keys[id(tensor)] = tensor, key

    @staticmethod
    def of(source: object) -> ModelFile:
        if isinstance(source, onnx.ModelProto):
            # A copy, since weights are read later, when the caller may have changed them.
            model = onnx.ModelProto()
            model.CopyFrom(source)
            return ModelFile(model, None)
        if not isinstance(source, str | os.PathLike):
            kinds = "a path, an onnx.ModelProto or an xDSL module"
            raise ModelError(f"a model is {kinds}, not {type(source).__name__}")
        path = Path(source)  # pyright: ignore[reportUnknownArgumentType]
        try:
            model = _parse_text(path) if path.suffix == ".onnxtxt" else _parse_binary(path)
        except OSError as error:
            raise ModelError(f"cannot read the file: {error.strerror}", str(path)) from None
        return ModelFile(model, path)

    def key(self, tensor: AnyTensor) -> str | None:
        """The tensor's key in the store, if it is part of this model."""
        return self._keys.get(id(tensor))

    def store(self) -> WeightStore:
        """The store of all tensors. Those in other files are checked now, though not read."""
        for key, tensor in self._tensors.items():
            if isinstance(tensor, TensorProto) and tensor.data_location == TensorProto.EXTERNAL:
                self._external_bytes(tensor, key)
        entries = {key: partial(self.read, tensor) for key, tensor in self._tensors.items()}
        return WeightStore(self.path, entries, [part for part in self._maps if part != self.path])

    def read(self, tensor: AnyTensor) -> Array:
        shape, dtype = tensor_type(tensor)
        name = self.key(tensor) or _values(tensor).name
        try:
            if isinstance(tensor, SparseTensorProto):
                dense, places = np.zeros(shape, dtype), self.read(tensor.indices)
                flat = np.ravel_multi_index(tuple(places.T), shape) if places.ndim == 2 else places
                dense.flat[flat] = self.read(tensor.values)
                return dense
            if tensor.data_location == TensorProto.EXTERNAL:
                return self._external_bytes(tensor, name).view(dtype).reshape(shape)
            return numpy_helper.to_array(tensor)
        except (ValueError, IndexError, TypeError, MemoryError):
            message = f"the data of '{name}' does not make {dtype}{list(shape)}"
            raise ModelError(message, str(self.path or "")) from None

    def _external_bytes(self, tensor: TensorProto, name: str) -> Array:
        fields = {entry.key: entry.value for entry in tensor.external_data}
        path = self._external_path(fields.get("location", ""), name)
        shape, dtype = tensor_type(tensor)
        size = math.prod(shape) * dtype.itemsize
        try:
            if path not in self._maps:
                self._maps[path] = np.frombuffer(_map(path), np.uint8)
            offset, length = int(fields.get("offset", 0)), int(fields.get("length", size))
        except OSError as error:
            raise ModelError(f"cannot read '{name}': {error.strerror}", str(path)) from None
        except ValueError:
            raise ModelError(f"the place of '{name}' is invalid", str(self.path)) from None
        if length != size or offset < 0:
            message = f"'{name}' takes {size} bytes, not {length} at offset {offset}"
            raise ModelError(message, str(self.path))
        if offset + size > len(data := self._maps[path]):
            message = f"the file has {len(data)} bytes, but '{name}' ends at byte {offset + size}"
            raise ModelError(message, str(path), _explain(data[:64].tobytes()))
        return data[offset : offset + size]

    def _external_path(self, location: str, name: str) -> Path:
        if self.path is None:
            message = f"'{name}' is in another file, so the model must be given by its path"
            raise ModelError(message)
        if not location:
            return self.path
        # A model that is itself a link, as in Hugging Face's cache, may have its data beside its
        # target too.
        folders = self.path.parent.resolve(), self.path.resolve().parent
        path = self.path.parent / str(location).replace("\0", "")
        if not any(map(Path(os.path.realpath(path)).is_relative_to, folders)):
            message = f"the data of '{name}' is outside the model's folder, in '{location}'"
            raise ModelError(message, str(self.path))
        return path


def _tensors_in(nodes: Iterable[onnx.NodeProto]) -> Iterator[tuple[str, AnyTensor]]:
    for node in nodes:
        for attribute in node.attribute:
            if attribute.type in (attribute.TENSOR, attribute.SPARSE_TENSOR):
                tensor = attribute.t if attribute.HasField("t") else attribute.sparse_tensor
                yield next(iter(node.output), attribute.name), tensor
            elif attribute.type == attribute.GRAPH:
                yield from initializers(attribute.g)
                yield from _tensors_in(attribute.g.node)


def _map(path: Path) -> mmap.mmap | bytes:
    with path.open("rb") as file:
        if not os.fstat(file.fileno()).st_size:
            return file.read()
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _explain(start: bytes) -> list[str]:
    if start.startswith(b"version https://git-lfs"):
        return ["it is a Git LFS pointer: fetch the real file with 'git lfs pull'"]
    if start.lstrip().lower().startswith((b"<!doctype", b"<html")):
        return ["it is a web page: download the file itself, not the page that shows it"]
    return [] if start else ["it is empty"]


def _parse_text(path: Path) -> onnx.ModelProto:
    source = text.decode(path.read_bytes(), str(path))
    try:
        return onnx.parser.parse_model(source)
    except (onnx.parser.ParseError, ValueError, IndexError, DecodeError) as error:
        cause: Any = error.args[0]
        lines = (cause.decode(errors="replace") if isinstance(cause, bytes) else cause).splitlines()
        raise ModelError("this is not valid ONNX text", str(path), lines) from None


def _parse_binary(path: Path) -> onnx.ModelProto:
    data = _map(path)
    try:
        model = onnx.ModelProto.FromString(_hollow(data, 0, len(data), onnx.ModelProto.DESCRIPTOR))
    except (DecodeError, IndexError):
        model = onnx.ModelProto()
    if not model.HasField("graph"):
        notes = _explain(data[:64]) or ["it may be cut short, or in another format"]
        raise ModelError("this is not an ONNX model", str(path), notes)
    return model


def _hollow(data: mmap.mmap | bytes, at: int, end: int, kind: Any, depth: int = 0) -> bytes:
    """A message's bytes, with each large tensor's data replaced by its place in this very file.

    `kind` is the message's descriptor.
    """
    parts: list[bytes] = []
    place = TensorProto()
    while at < end:
        start = at
        tag, at = _varint(data, at)
        if tag & 7 not in (0, 1, 2, 5):
            raise DecodeError
        value, at = _varint(data, at) if tag & 7 in (0, 2) else (0, at + (8 if tag & 7 == 1 else 4))
        length = value if tag & 7 == 2 else 0
        field = kind.fields_by_number.get(tag >> 3 & 0x1FFFFFFF) if length >= _LARGE else None
        if at + length > end or depth > _DEEPEST:
            raise DecodeError
        if field and field.full_name == "onnx.TensorProto.raw_data":
            place.data_location = TensorProto.EXTERNAL
            for key, entry in ("location", ""), ("offset", at), ("length", length):
                place.external_data.add(key=key, value=str(entry))
        elif field and field.message_type:
            inner = _hollow(data, at, at + length, field.message_type, depth + 1)
            parts += _encode_varint(tag), _encode_varint(len(inner)), inner
        else:
            parts.append(data[start : at + length])
        at += length
    return b"".join([*parts, place.SerializeToString()])  # Later fields override earlier ones.


def _varint(data: mmap.mmap | bytes, at: int) -> tuple[int, int]:
    value = 0
    for count in range(10):
        value |= (data[at + count] & 0x7F) << 7 * count
        if data[at + count] < 0x80:
            return value, at + count + 1
    raise DecodeError


def _encode_varint(value: int) -> bytes:
    return (
        bytes([value])
        if value < 0x80
        else bytes([value & 0x7F | 0x80]) + _encode_varint(value >> 7)
    )
