"""Another library's tensors on a GPU, as far as DLPack shows them. It uses the driver alone."""

import ctypes
from ctypes import byref, c_size_t, c_uint64, c_void_p

import numpy as np

from tenfold.cuda import driver
from tenfold.runtime import dlpack


def free_bytes():
    with driver.gpu().current():
        driver.call("cuMemGetInfo_v2", byref(free := c_size_t()), byref(c_size_t()))
    return free.value


class Foreign:
    """A view of `base`, whose elements are still on their way there, on a stream of its own."""

    def __init__(self, base, view=lambda x: x, is_versioned=True, number=0):
        self.is_versioned, self.number, self.exports = is_versioned, number, 0
        self.expected, self._stream, self._event = view(base), c_void_p(), c_void_p()
        size, address, pinned = c_size_t(base.nbytes + 1), c_uint64(), c_void_p()
        with driver.gpu().current():
            driver.call("cuStreamCreate", byref(self._stream), 1)
            driver.call("cuEventCreate", byref(self._event), 2)
            driver.call("cuMemAlloc_v2", byref(address), size)
            driver.call("cuMemAllocHost_v2", byref(pinned), size)
            ctypes.memmove(pinned, base.ctypes.data, base.nbytes)
            driver.call("cuMemcpyHtoDAsync_v2", address, pinned, size, self._stream)
        self.address = address.value + self.expected.ctypes.data - base.ctypes.data

    def __dlpack_device__(self):
        return 2, self.number

    def __dlpack__(self, *, stream, **later_keywords):
        if later_keywords and not self.is_versioned:
            raise TypeError("unexpected keyword")
        assert stream not in (None, 0, -1)
        with driver.gpu().current():
            driver.call("cuEventRecord", self._event, self._stream)
            driver.call("cuStreamWaitEvent", c_void_p(stream), self._event, 0)
        capsule = np.asarray(_Export(self)).__dlpack__(**later_keywords)
        tensor = dlpack._contents(capsule).tensor
        tensor.device[:], tensor.data, tensor.byte_offset = (2, 0), self.address - 16, 16
        return capsule


class _Export:
    """It lives until the consumer calls the deleter."""

    def __init__(self, owner):
        self.owner, self.__array_interface__ = owner, owner.expected.__array_interface__
        owner.exports += 1

    def __del__(self):
        self.owner.exports -= 1


def consumed(array, **keywords):
    """What a consumer finds in the capsule: its place, and the elements there."""
    tensor = dlpack._contents(capsule := array.__dlpack__(stream=1, **keywords)).tensor
    host = np.empty(tensor.shape[: tensor.ndim], array.dtype)
    with driver.gpu().current():
        driver.call(
            "cuMemcpyDtoH_v2",
            c_void_p(host.ctypes.data),
            c_uint64(tensor.data or 0),
            c_size_t(host.nbytes),
        )
    found = tuple(tensor.device), tensor.data, (tensor.code, tensor.bits)
    del capsule
    return found, host


def fill_later(array, byte):
    """Takes an array as a consumer would, and queues a write to it on the default stream."""
    tensor = dlpack._contents(capsule := array.__dlpack__(stream=1)).tensor
    with driver.gpu().current():
        driver.call("cuMemsetD8Async", c_uint64(tensor.data), byte, c_size_t(array.nbytes), None)
    return capsule
