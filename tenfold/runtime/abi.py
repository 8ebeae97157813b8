"""The types of c/tenfold.h, for ctypes."""

from ctypes import CFUNCTYPE, Structure, c_char, c_int, c_int64, c_size_t, c_uint64, c_void_p
from enum import IntEnum

from tenfold.errors import (
    DeviceError,
    Error,
    InputError,
    LibraryError,
    ModelError,
    UnsupportedError,
)

MAX_RANK = 16

Observer = CFUNCTYPE(None, c_void_p, c_int)


class Status(IntEnum):
    OK = 0
    BAD_ARGUMENT = 1
    BAD_WEIGHTS = 2
    BAD_SHAPE = 3
    BAD_VALUE = 4
    SHORT_MEMORY = 5
    UNSUPPORTED_CPU = 6
    LIBRARY_FAILED = 7
    CANCELLED = 8
    UNSUPPORTED_DEVICE = 9
    DEVICE_FAILED = 10


class Tensor(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("capacity", c_size_t),
        ("size", c_size_t),
        ("rank", c_int64),
        ("shape", c_int64 * MAX_RANK),
    )


class Handles(Structure):
    _fields_ = (("state", c_void_p), ("release", c_void_p))


class Options(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("workspace", c_void_p),
        ("workspace_size", c_size_t),
        ("threads", c_int),
        ("parallel", c_void_p),
        ("pool", c_void_p),
        ("observe", Observer),
        ("observer", c_void_p),
        ("seed", c_uint64),
        ("handles", c_void_p),
        ("cancel", c_void_p),
        ("bound", c_void_p),
        ("choice", c_void_p),
        ("stream", c_void_p),
    )


class Report(Structure):
    _fields_ = (("workspace_size", c_size_t), ("exact", c_int), ("message", c_char * 1000))


class Handle(Structure):
    _fields_ = (("info", c_void_p), ("weights", c_void_p))


def error_of(status: int, report: Report) -> Error:
    message, *notes = report.message.decode(errors="replace").split("\nnote: ")
    return _ERRORS.get(status, InputError)(message, notes=notes)


_ERRORS: dict[int, type[Error]] = {
    Status.BAD_WEIGHTS: ModelError,
    Status.UNSUPPORTED_CPU: UnsupportedError,
    Status.LIBRARY_FAILED: LibraryError,
    Status.UNSUPPORTED_DEVICE: UnsupportedError,
    Status.DEVICE_FAILED: DeviceError,
}
