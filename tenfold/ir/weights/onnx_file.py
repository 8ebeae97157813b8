"""The tensors of an ONNX model, which are read when they are needed."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from tenfold.errors import ModelError, UnsupportedError
from tenfold.ir import dtypes
from tenfold.ir.dtypes import Array, DType
from tenfold.ir.weights.onnx_parser import map_file, parse_model, wrong_file_notes
from tenfold.shapes.dims import expect_possible

AnyTensor = TensorProto | SparseTensorProto

_HOLD_TENSORS = {
    f"{kind}Proto" for kind in ("Graph", "Function", "Node", "Attribute", "SparseTensor", "Tensor")
}

_SPELLINGS = {dtypes.F32: "FLOAT", dtypes.F64: "DOUBLE"}
ELEMENT_TYPES: dict[int, DType] = {
    TensorProto.DataType.Value(_SPELLINGS.get(dtype, dtype.name.upper())): dtype
    for dtype in dtypes.NAMES
}
TYPE_CODES = {dtype: code for code, dtype in ELEMENT_TYPES.items()}

FOUR_BIT_TYPES: dict[int, DType] = {TensorProto.INT4: dtypes.I8, TensorProto.UINT4: dtypes.U8}
"""Files pack two of these into a byte. They are read with a byte for each."""
_FLOAT8 = "E4M3FN", "E4M3FNUZ", "E5M2", "E5M2FNUZ"
FLOAT8_TYPES = frozenset(TensorProto.DataType.Value(f"FLOAT8{name}") for name in _FLOAT8)
"""These are read as f32."""


def type_name(code: int) -> str:
    return "int4 or uint4" if code in FOUR_BIT_TYPES else TensorProto.DataType.Name(code).lower()


def element_type(code: int) -> DType:
    if code not in ELEMENT_TYPES:
        if not code or code not in TensorProto.DataType.values():
            raise ModelError(f"{code} is not an element type")
        name = TensorProto.DataType.Name(code).lower()
        raise UnsupportedError(f"the element type {name} is not supported")
    return ELEMENT_TYPES[code]


def tensor_type(tensor: AnyTensor) -> tuple[tuple[int, ...], DType]:
    expect_possible(shape := tuple(tensor.dims))
    code = _values(tensor).data_type
    if code in FLOAT8_TYPES:
        return shape, dtypes.F32
    return shape, FOUR_BIT_TYPES[code] if code in FOUR_BIT_TYPES else element_type(code)


def narrow_type(tensor: AnyTensor) -> int | None:
    """The code of its type, if that is read as a wider one."""
    code = _values(tensor).data_type
    return code if code in FOUR_BIT_TYPES or code in FLOAT8_TYPES else None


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
                key = str(name)
                while key in self._tensors:
                    key = f"{key}#{len(self._tensors)}"
                # While we hold a message, protobuf returns that same object, so its id is a key.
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
        return ModelFile(parse_model(path), path)

    def key(self, tensor: AnyTensor) -> str | None:
        """The tensor's key in the store, if it is part of this model."""
        return self._keys.get(id(tensor))

    def entries(self) -> tuple[dict[str, Callable[[], Array]], list[Path]]:
        """A reader for each key, and the other files that hold data, which are checked now."""
        for tensor in _all_tensors(self.model):
            if tensor.data_location == TensorProto.EXTERNAL:
                self._external_bytes(tensor, self.key(tensor) or tensor.name)
        entries = {key: partial(self.read, tensor) for key, tensor in self._tensors.items()}
        return entries, [part for part in self._maps if part != self.path]

    def read(self, tensor: AnyTensor) -> Array:
        shape, dtype = tensor_type(tensor)
        name = self.key(tensor) or _values(tensor).name
        try:
            if isinstance(tensor, SparseTensorProto):
                dense, places = np.zeros(shape, dtype), self.read(tensor.indices)
                flat = np.ravel_multi_index(tuple(places.T), shape) if places.ndim == 2 else places
                dense.flat[flat] = self.read(tensor.values)
                return dense
            if tensor.data_type in FOUR_BIT_TYPES:
                return self._nibbles(tensor, name)
            if tensor.data_location == TensorProto.EXTERNAL:
                stored = helper.tensor_dtype_to_np_dtype(tensor.data_type)
                array = self._external_bytes(tensor, name).view(stored).reshape(shape)
            else:
                array = numpy_helper.to_array(tensor)
            return array.astype(dtype, copy=False)
        except (ValueError, IndexError, TypeError, MemoryError, OverflowError):
            message = f"the data of '{name}' does not make {dtype}{list(shape)}"
            raise ModelError(message, str(self.path or "")) from None

    def _nibbles(self, tensor: TensorProto, name: str) -> Array:
        shape, dtype = tensor_type(tensor)
        if tensor.data_location == TensorProto.EXTERNAL:
            data = self._external_bytes(tensor, name)
        elif tensor.raw_data:
            data = np.frombuffer(tensor.raw_data, dtypes.U8)
        else:
            data = np.array(tensor.int32_data, dtypes.I32).astype(dtypes.U8)
        pairs = np.stack([data << 4, data], -1).view(dtype)
        pairs >>= 4  # This extends the sign of an i8.
        return pairs.ravel()[: pairs.size - math.prod(shape) % 2].reshape(shape)

    def _external_bytes(self, tensor: TensorProto, name: str) -> Array:
        fields = {entry.key: entry.value for entry in tensor.external_data}
        path = self._external_path(fields.get("location", ""), name)
        shape, dtype = tensor_type(tensor)
        bits = 4 if tensor.data_type in FOUR_BIT_TYPES else 8 * dtype.itemsize
        size = -(-math.prod(shape) * (8 if tensor.data_type in FLOAT8_TYPES else bits) // 8)
        try:
            if path not in self._maps:
                self._maps[path] = np.frombuffer(map_file(path), np.uint8)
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
            raise ModelError(message, str(path), wrong_file_notes(data[:64].tobytes()))
        return data[offset : offset + size]

    def _external_path(self, location: str, name: str) -> Path:
        if self.path is None:
            message = f"'{name}' is in another file, so the model must be given by its path"
            raise ModelError(message)
        if not location:
            return self.path
        path = self.path.parent / str(location).replace("\0", "")
        if path not in self._maps and not _may_hold_data(path, self.path):
            message = f"the data of '{name}' is outside the model's folder, in '{location}'"
            raise ModelError(message, str(self.path))
        return path


def _may_hold_data(path: Path, model: Path) -> bool:
    """Whether `path` leads into the model's folder, or into the store that the model is linked to."""
    folder = model.parent.resolve()
    allowed = [folder, model.resolve().parent]
    if Path(os.path.abspath(path)).is_relative_to(os.path.abspath(model.parent)):
        # Hugging Face links <cache>/<repository>/snapshots/<revision>/... to a file in
        # <cache>/<repository>/blobs, which may be a link to <cache>/blobs/<2 hex digits>/<hash>.
        repositories = [each.parent for each in folder.parents if each.name == "snapshots"]
        allowed += [root / "blobs" for each in repositories for root in (each, each.parent)]
    return any(map(Path(os.path.realpath(path)).is_relative_to, allowed))


def _all_tensors(message: Any) -> Iterator[TensorProto]:
    """Every dense tensor in a message at any depth, with the parts of sparse ones."""
    for field, value in message.ListFields():
        if field.message_type and field.message_type.name in _HOLD_TENSORS:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield from [part] if isinstance(part, TensorProto) else _all_tensors(part)


def _tensors_in(nodes: Iterable[onnx.NodeProto]) -> Iterator[tuple[str, AnyTensor]]:
    for node in nodes:
        for attribute in node.attribute:
            if attribute.type in (attribute.TENSOR, attribute.SPARSE_TENSOR):
                tensor = attribute.t if attribute.HasField("t") else attribute.sparse_tensor
                yield next(iter(node.output), attribute.name), tensor
            elif attribute.type == attribute.GRAPH:
                yield from initializers(attribute.g)
                yield from _tensors_in(attribute.g.node)
