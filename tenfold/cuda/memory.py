"""A GPU's memory, for the tensors that a model returns there and for the states of its streams."""

from __future__ import annotations

import itertools
import sys
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from ctypes import Structure, byref, c_int, c_size_t, c_uint64, c_void_p
from dataclasses import dataclass

from tenfold.cuda.driver import OUT_OF_MEMORY, Gpu, call
from tenfold.errors import DeviceError
from tenfold.runtime.devices import Block, Device, Rows

_MOST_IDLE, _LARGEST_IDLE = 64, 2**28
_LONGEST_PITCH = 2**31 - 1
_UNIFIED = 4


_moments = itertools.count()


@dataclass(eq=False)
class _Allocation:
    gpu: Gpu
    address: int
    size: int
    is_shared: bool = False
    """Whether another library has had it. That may have work queued on it, on any stream."""
    idle_since: int = 0

    def settle(self) -> None:
        if self.is_shared:
            with self.gpu.current():
                call("cuCtxSynchronize")

    def __del__(self, is_ending: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_ending():
            with suppress(DeviceError):
                self.settle()
            self.gpu.free("cuMemFree_v2", self.address)


class _OwnBlock(Block):
    owner: _Allocation

    def share(self) -> None:
        self.owner.is_shared = True

    def settle(self) -> None:
        self.owner.settle()


class _Side(Structure):
    _fields_ = (
        *((name, c_size_t) for name in ("x", "y")),
        ("memory_type", c_int),
        *((name, c_uint64) for name in ("host", "device", "array", "pitch")),
    )


class _Copy2D(Structure):
    """CUDA_MEMCPY2D."""

    _fields_ = (("source", _Side), ("target", _Side), ("width", c_size_t), ("height", c_size_t))


class GpuMemory(Device):
    """Memory that a model's outputs no longer need serves its next ones, and goes with the model."""

    dlpack_types = 2, 13  # kDLCUDA and kDLCUDAManaged

    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self.number = gpu, gpu.number
        self._idle: dict[int, _Allocation] = {}
        self._settled = -1
        """All work that was queued before this moment is done."""

    @property
    def name(self) -> str:
        return self.gpu.name()

    def current(self) -> AbstractContextManager[None]:
        return self.gpu.current()

    @property
    def stream(self) -> int:
        return self.gpu.stream.value or 0

    def wait(self) -> None:
        with self.current():
            call("cuStreamSynchronize", self.gpu.stream)

    def wait_for_all(self) -> None:
        with self.current():
            call("cuCtxSynchronize")

    def allocate(self, size: int) -> Block:
        if not size:
            return Block(0)
        found = self._reused(size) or self._new(size)
        block = _OwnBlock(found.address, found)
        if found.size <= _LARGEST_IDLE:
            weakref.finalize(block, _put_back, weakref.ref(self), found).atexit = False
        return block

    def _reused(self, size: int) -> _Allocation | None:
        for found in sorted(self._idle.copy().values(), key=lambda each: each.size):
            if size <= found.size <= 2 * size + 512 and self._idle.pop(found.address, None):
                if found.is_shared and found.idle_since > self._settled:
                    now = next(_moments)
                    found.settle()
                    self._settled = now
                found.is_shared = False
                return found

    def _new(self, size: int) -> _Allocation:
        self._idle.clear()
        address, free, total = c_uint64(), c_size_t(), c_size_t()
        with self.current():
            if size >= 2**63 or call(
                "cuMemAlloc_v2", byref(address), c_size_t(size), allowed=OUT_OF_MEMORY
            ):
                call("cuMemGetInfo_v2", byref(free), byref(total))
                raise DeviceError(
                    f"the GPU has too little memory for a tensor: {size} bytes are needed, "
                    f"and {free.value} of {total.value} are free",
                    notes=[
                        "free some, or choose smaller inputs, a shorter context or another device"
                    ],
                )
        return _Allocation(self.gpu, address.value, size)

    def copy(self, target: Rows, source: Rows, width: int, height: int = 1) -> None:
        stream = self.gpu.stream
        with self.current():
            if not (width and height):
                return
            if height > 1 and max(target.pitch, source.pitch) <= _LONGEST_PITCH:
                # Only this form takes any pitch, and it works on the default stream.
                sides = (
                    _Side(memory_type=_UNIFIED, device=at, pitch=pitch)
                    for at, pitch in (source, target)
                )
                call("cuStreamSynchronize", stream)
                call("cuMemcpy2DUnaligned_v2", byref(_Copy2D(*sides, width, height)))
                stream = c_void_p()
            else:
                for row in range(height):
                    ends = (c_uint64(at + row * pitch) for at, pitch in (target, source))
                    call("cuMemcpyAsync", *ends, c_size_t(width), stream)
            call("cuStreamSynchronize", stream)


def _put_back(owner: weakref.ref[GpuMemory], allocation: _Allocation) -> None:
    idle = memory._idle if (memory := owner()) else None  # pyright: ignore[reportPrivateUsage]
    if idle is not None and len(idle) < _MOST_IDLE:
        allocation.idle_since = next(_moments)
        idle[allocation.address] = allocation
