"""The few calls of CUDA's driver that Python makes itself. A model's C makes all others."""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from collections.abc import Generator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_void_p
from functools import cache

from tenfold.errors import DeviceError, InputError, UnsupportedError

OUT_OF_MEMORY = 2
_NOT_INITIALIZED = 3
_OLDEST_DRIVER = 13000
_OLDEST_GPU = 80
_KILOHERTZ, _MULTIPROCESSORS, _MEMORY_KILOHERTZ, _BUS_BITS, _MAJOR, _MINOR = 13, 16, 36, 37, 75, 76
_NON_BLOCKING = 1


@cache
def _started() -> tuple[ctypes.CDLL, int]:
    """The driver, and the process that has started it."""
    try:
        library, version = ctypes.CDLL("libcuda.so.1"), c_int()
    except OSError:
        notes = ["install it, or compile the model for a CPU"]
        raise UnsupportedError(
            "NVIDIA's driver was not found: there is no libcuda.so.1", notes=notes
        ) from None
    if not library.cuDriverGetVersion(byref(version)) and 0 < version.value < _OLDEST_DRIVER:
        message = f"NVIDIA's driver is too old: it runs CUDA {version.value // 1000}, and not 13"
        raise UnsupportedError(message, notes=["install version 580 or later"])
    if (result := library.cuInit(0)) == _NOT_INITIALIZED:
        raise _forked()
    if result:
        notes = ["see that nvidia-smi lists a GPU, and that CUDA_VISIBLE_DEVICES does not hide it"]
        raise UnsupportedError(
            f"NVIDIA's driver cannot start: {_text(library, result)}", notes=notes
        )
    return library, os.getpid()


def _forked() -> DeviceError:
    notes = ["start the process with spawn, or fork before a GPU is used"]
    return DeviceError(
        "CUDA cannot be used after a fork from a process that had used it", notes=notes
    )


def _text(library: ctypes.CDLL, result: int) -> str:
    library.cuGetErrorString(result, byref(text := c_char_p()))
    return (text.value or b"unknown error").decode()


def is_inherited() -> bool:
    """Whether this process was forked from the one that started the driver."""
    return _started()[1] != os.getpid()


def call(name: str, *arguments: object, allowed: int = 0) -> int:
    """Calls a function by its symbol. It may return the result that is `allowed`."""
    if is_inherited():
        raise _forked()
    library = _started()[0]
    if (result := getattr(library, name)(*arguments)) not in (0, allowed):
        notes = ["free some of its memory"] * (result == OUT_OF_MEMORY)
        raise DeviceError(f"the GPU failed in {name}: {_text(library, result)}", notes=notes)
    return result


class Gpu:
    """A device with its primary context, which PyTorch, CuPy and JAX use too."""

    def __init__(self, number: int) -> None:
        self.number, self._threads = number, threading.local()
        self._context: c_void_p | None = None
        self.capability = 10 * self.attribute(_MAJOR) + self.attribute(_MINOR)
        if self.capability < _OLDEST_GPU:
            message = (
                f"this GPU has the compute capability {self.capability / 10}, and Tenfold needs 8.0"
            )
            raise UnsupportedError(message, notes=["choose another device, or compile for a CPU"])

    def attribute(self, which: int) -> int:
        call("cuDeviceGetAttribute", byref(value := c_int()), which, self.number)
        return value.value

    def name(self) -> str:
        call("cuDeviceGetName", text := ctypes.create_string_buffer(256), len(text), self.number)
        return text.value.decode(errors="replace")

    def peak(self) -> tuple[float, float]:
        """By its clocks: the flops of f32 without tensor cores, and the bytes from memory, a second."""
        lanes = 64 if self.capability == 80 else 128
        flops = 2e3 * lanes * self.attribute(_MULTIPROCESSORS) * self.attribute(_KILOHERTZ)
        return flops, 2e3 * self.attribute(_MEMORY_KILOHERTZ) * self.attribute(_BUS_BITS) / 8

    @contextmanager
    def current(self) -> Generator[None]:
        if self._context is None:
            call("cuDevicePrimaryCtxRetain", byref(context := c_void_p()), self.number)
            self._context = context
        call("cuCtxPushCurrent_v2", self._context)
        try:
            yield
        finally:
            call("cuCtxPopCurrent_v2", byref(c_void_p()))

    @property
    def stream(self) -> c_void_p:
        """This thread's own."""
        if (stream := getattr(self._threads, "stream", None)) is None:
            with self.current():
                call("cuStreamCreate", byref(stream := c_void_p()), _NON_BLOCKING)
            weakref.finalize(stream, self.free, "cuStreamDestroy_v2", stream.value).atexit = False
            self._threads.stream = stream
        return stream

    def free(self, function: str, handle: int | None) -> None:
        """For finalizers, which may run in a child process or after the context has failed."""
        try:
            with self.current():
                call(function, c_void_p(handle))
        except DeviceError:
            pass


_gpus: dict[int, Gpu] = {}


def gpu(number: int | None = None) -> Gpu:
    """By default that of this thread's context, or else the first."""
    call("cuDeviceGetCount", byref(count := c_int()))
    if number is None:
        current, context = c_int(), c_void_p()
        call("cuCtxGetCurrent", byref(context))
        if context:
            call("cuCtxGetDevice", byref(current))
        number = current.value
    if not 0 <= number < count.value:
        raise InputError(
            f"there is no GPU with the number {number}; this machine has {count.value}"
        )
    return _gpus.get(number) or _gpus.setdefault(number, Gpu(number))
