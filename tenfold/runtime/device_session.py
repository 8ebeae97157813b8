"""One run at a time of code whose kernels are on a device."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial
from typing import TYPE_CHECKING

from tenfold.errors import InputError
from tenfold.ir.signature import Signature
from tenfold.runtime import abi
from tenfold.runtime.devices import Device, DeviceArray
from tenfold.runtime.session import ArrayMaker, Buffers, Opened, Session
from tenfold.support import host

if TYPE_CHECKING:
    from tenfold.ir.dtypes import Array


class DeviceSession(Session):
    """A run returns once the device is done, so its inputs may then be changed or freed."""

    def __init__(
        self, signature: Signature, model: Opened, buffers: Buffers, device: Device
    ) -> None:
        super().__init__(signature, model, 1, buffers)
        self._device, self._resident = device, set[int]()

    def run(self, inputs: Sequence[Array], resident: Collection[int] = ()) -> list[Array]:
        self._resident = {id(self._outputs[position]) for position in resident}
        self.options.stream = self._device.stream
        try:
            return super().run(inputs)
        finally:
            self._device.wait()

    def _reserve(self, slack: int) -> int:
        """The code keeps its own workspace."""
        sizes = (tensor.size for tensor in self._outputs if id(tensor) not in self._resident)
        if (needed := sum(sizes)) > host.memory():
            raise InputError(f"cannot get {needed} bytes of memory for these inputs")
        return slack

    def _address(self, array: Array, copies: list[Array]) -> int:
        return array.address if isinstance(array, DeviceArray) else super()._address(array, copies)

    def _provide(self, output: abi.Tensor, size: int) -> ArrayMaker:
        if id(output) not in self._resident:
            return super()._provide(output, size)
        block = self._device.allocate(size)
        output.data = block.address
        return partial(DeviceArray, self._device, block)
