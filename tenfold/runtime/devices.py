"""Tensors in the memory of a device, such as a GPU."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tenfold.errors import InputError
from tenfold.runtime import dlpack

if TYPE_CHECKING:
    from tenfold.ir.dtypes import Array, DType


class Block:
    """Memory on a device, which lasts as long as its `owner` does."""

    def __init__(self, address: int, owner: Any = None) -> None:
        self.address, self.owner = address, owner

    def share(self) -> None:
        """Notes that another library gets it."""

    def settle(self) -> None:
        """Waits for the work that such a library may have queued on it."""


class Rows(NamedTuple):
    """Where rows lie, on the host or on a device."""

    address: int
    pitch: int = 0


class Device(ABC):
    """One model's use of a device. A machine's toolchain makes it."""

    number: int
    dlpack_types: Sequence[int]
    """DLPack's numbers for the memory that it works on. The first is its own."""

    @property
    @abstractmethod
    def name(self) -> str:
        """What its maker calls it."""

    @abstractmethod
    def current(self) -> AbstractContextManager[None]:
        """Makes it the device on which this thread opens models."""

    @property
    @abstractmethod
    def stream(self) -> int:
        """The queue for this thread's work."""

    @abstractmethod
    def wait(self) -> None:
        """Until that queue is empty."""

    @abstractmethod
    def wait_for_all(self) -> None:
        """Until every queue of the device is empty, those of other libraries too."""

    @abstractmethod
    def allocate(self, size: int) -> Block: ...

    @abstractmethod
    def copy(self, target: Rows, source: Rows, width: int, height: int = 1) -> None:
        """Copies rows of `width` bytes after the work in this thread's queue, and waits for that."""

    def empty(self, shape: Sequence[int], dtype: DType) -> DeviceArray:
        return DeviceArray(self, self.allocate(math.prod(shape) * dtype.itemsize), shape, dtype)

    def holding(self, array: Array | DeviceArray) -> DeviceArray:
        """The array, if it is on a device, and else a copy here."""
        if isinstance(array, DeviceArray):
            return array
        dense, result = np.asarray(array, order="C"), self.empty(array.shape, array.dtype)
        self.copy(Rows(result.address), Rows(dense.ctypes.data), dense.nbytes)
        return result

    def adopt(self, name: str, value: Any) -> DeviceArray | None:
        """An input as a `DeviceArray`, or None if it is not on such a device."""
        place = getattr(value, "__dlpack_device__", None)
        if place is None or (found := place())[0] not in self.dlpack_types:
            return None
        if found[1] != self.number:
            message = f"input '{name}' is on GPU {found[1]}, and the model on GPU {self.number}"
            raise InputError(message, notes=["move the tensor, or choose its GPU with `device`"])
        if isinstance(value, DeviceArray):
            return value
        try:
            tensor = dlpack.take(value, self.stream)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"input '{name}' cannot be shared through DLPack: {error}") from None
        if tensor.strides is None:
            return DeviceArray(self, Block(tensor.address, tensor), tensor.shape, tensor.dtype)
        # A view with gaps, or in another order, is gathered on the host.
        ends = [
            (size - 1) * stride for size, stride in zip(tensor.shape, tensor.strides, strict=True)
        ]
        low, high = sum(min(end, 0) for end in ends), sum(max(end, 0) for end in ends)
        span = np.empty(high - low + tensor.dtype.itemsize, np.uint8)
        self.copy(Rows(span.ctypes.data), Rows(tensor.address + low), span.size)
        return self.holding(np.ndarray(tensor.shape, tensor.dtype, span, -low, tensor.strides))


class DeviceArray:
    """A row-major tensor on a GPU. `torch.from_dlpack` and its like take it without a copy, and
    `numpy.asarray` copies it to the host."""

    def __init__(self, device: Device, block: Block, shape: Sequence[int], dtype: DType) -> None:
        self.device, self._block = device, block
        self.shape, self.dtype = tuple(shape), dtype
        self.ndim, self.size = len(self.shape), math.prod(shape)
        self.nbytes = self.size * dtype.itemsize

    @property
    def address(self) -> int:
        """Where the elements are. Asking waits until whoever shares them has written them."""
        self._block.settle()
        return self._block.address

    def shared(self) -> int:
        """The address, for another library, which may queue work on it."""
        self._block.share()
        return self._block.address

    def __repr__(self) -> str:
        return f"DeviceArray({self.dtype}{list(self.shape)} on GPU {self.device.number})"

    def __reduce__(self) -> Any:
        raise TypeError("a DeviceArray does not pickle; numpy.asarray copies it to the host")

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a DeviceArray reaches the host only as a copy")
        array = np.empty(self.shape, self.dtype)
        self.device.copy(Rows(array.ctypes.data), Rows(self.address), self.nbytes)
        return array.astype(dtype or self.dtype, copy=False)

    def copy(self) -> DeviceArray:
        result = self.device.empty(self.shape, self.dtype)
        self.device.copy(Rows(result.address), Rows(self.address), self.nbytes)
        return result

    def resized(self, axis: int, size: int) -> DeviceArray:
        """A copy that is cut short on an axis, or has undefined elements at its end."""
        before, old, after = self.shape[:axis], self.shape[axis], self.shape[axis + 1 :]
        result = self.device.empty((*before, size, *after), self.dtype)
        step = math.prod(after) * self.dtype.itemsize
        sides = Rows(result.address, size * step), Rows(self.address, old * step)
        self.device.copy(*sides, min(old, size) * step, math.prod(before))
        return result

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device.dlpack_types[0], self.device.number

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """The elements are complete once this returns, so no `stream` has to wait."""
        place = self.__dlpack_device__() if dl_device is None else tuple(dl_device)
        if place == dlpack.HOST and copy is not False:
            array = np.asarray(self)
            return dlpack.give(array, array.ctypes.data, dlpack.HOST, max_version, is_copy=True)
        if place != self.__dlpack_device__():
            raise BufferError(f"a DeviceArray cannot be shared with the device {place}")
        given = self.copy() if copy else self
        capsule = dlpack.give(
            given, given.address, self.__dlpack_device__(), max_version, bool(copy)
        )
        given._block.share()
        return capsule


def any_on_device(arrays: Sequence[object]) -> bool:
    return any(isinstance(array, DeviceArray) for array in arrays)
