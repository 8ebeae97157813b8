"""Takes tensors from other libraries and gives them ours, by DLPack's capsules."""

from __future__ import annotations

import ctypes
import math
import weakref
from ctypes import (
    POINTER,
    Structure,
    c_int32,
    c_int64,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
)
from dataclasses import dataclass
from importlib import import_module
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from tenfold.ir.dtypes import DType

HOST = 1, 0
_VERSION = 1, 0
_IS_COPIED = 2
_BFLOAT = 4
_KINDS = {0: "int", 1: "uint", 2: "float", _BFLOAT: "bfloat", 6: "bool"}


class _Tensor(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


_Deleter = ctypes.PYFUNCTYPE(None, c_void_p)


class _Managed(Structure):
    _fields_ = (("tensor", _Tensor), ("context", c_void_p), ("deleter", _Deleter))


class _Versioned(Structure):
    _fields_ = (
        ("version", c_uint32 * 2),
        ("context", c_void_p),
        ("deleter", _Deleter),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


_LAYOUTS: dict[bytes, Any] = {b"dltensor": _Managed, b"dltensor_versioned": _Versioned}
_USED = {name: ctypes.create_string_buffer(b"used_" + name) for name in _LAYOUTS}
"""A capsule only points to its name."""


def _python(name: str, result: Any, *more: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, *more)((name, ctypes.pythonapi))


_name_of = _python("PyCapsule_GetName", ctypes.c_char_p)
_pointer_of = _python("PyCapsule_GetPointer", c_void_p, ctypes.c_char_p)
_rename = _python("PyCapsule_SetName", ctypes.c_int, ctypes.c_char_p)


def _contents(capsule: object) -> Any:
    if (name := _name_of(capsule)) not in _LAYOUTS:
        raise BufferError("its capsule was used before")
    return _LAYOUTS[name].from_address(_pointer_of(capsule, name))


@dataclass(eq=False)
class Foreign:
    """Another library's tensor, which is given back when this is collected."""

    address: int
    shape: tuple[int, ...]
    dtype: DType
    strides: tuple[int, ...] | None
    """In bytes, unless it is row-major."""


def take(value: Any, stream: int) -> Foreign:
    """Its producer makes `stream` wait until the elements are there."""
    try:
        capsule = value.__dlpack__(stream=stream, max_version=_VERSION)
    except TypeError:  # The protocol's first version has no such keyword.
        capsule = value.__dlpack__(stream=stream)
    managed = _contents(capsule)
    if isinstance(managed, _Versioned) and managed.version[0] != _VERSION[0]:
        raise BufferError(f"it has version {managed.version[0]} of the protocol")
    tensor = managed.tensor
    shape, dtype = tuple(tensor.shape[: tensor.ndim]), _dtype(tensor)
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides and 0 not in shape else ()
    is_dense = all(shape[i] == 1 or n == math.prod(shape[i + 1 :]) for i, n in enumerate(strides))
    in_bytes = None if is_dense else tuple(n * dtype.itemsize for n in strides)
    foreign = Foreign((tensor.data or 0) + tensor.byte_offset, shape, dtype, in_bytes)
    _rename(capsule, _USED[_name_of(capsule)])
    if managed.deleter:
        weakref.finalize(foreign, managed.deleter, ctypes.addressof(managed)).atexit = False
    return foreign


def _dtype(tensor: _Tensor) -> DType:
    if tensor.code not in _KINDS or tensor.lanes != 1 or tensor.bits % 8:
        raise BufferError(f"Tenfold has no type with the code {tensor.code} and {tensor.bits} bits")
    if tensor.code == _BFLOAT:
        import_module("ml_dtypes")  # It tells NumPy of that type.
    kind = _KINDS[tensor.code]
    return np.dtype(kind if kind == "bool" else f"{kind}{tensor.bits}")


def give(
    array: Any,
    address: int,
    device: tuple[int, int],
    max_version: tuple[int, int] | None,
    is_copy: bool,
) -> object:
    """A capsule that keeps a row-major `array` alive.

    NumPy makes it, of a view that is never read, since its deleter is safe in any thread and at exit.
    """
    is_bfloat = array.dtype.name == "bfloat16"
    interface = {"version": 3, "shape": array.shape, "data": (address or 8, False)}
    interface["typestr"] = "<u2" if is_bfloat else array.dtype.str
    view = np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
    managed = _contents(capsule := view.__dlpack__(max_version=max_version))
    managed.tensor.data, managed.tensor.device[:] = address, device
    if is_bfloat:
        managed.tensor.code = _BFLOAT
    if is_copy and isinstance(managed, _Versioned):
        managed.flags |= _IS_COPIED
    return capsule
