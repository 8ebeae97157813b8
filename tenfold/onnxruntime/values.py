"""Tensors on the host or on a GPU, and their binding to a session's inputs and outputs."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tenfold.onnxruntime.errors import InvalidArgument, Partial, translated
from tenfold.runtime.devices import Block, Device, DeviceArray, Rows
from tenfold.runtime.dlpack import HOST
from tenfold.targets import part_of

if TYPE_CHECKING:
    from tenfold.ir.dtypes import Array, DType


def type_text(dtype: DType) -> str:
    name = getattr(dtype, "name", "")
    return f"tensor({ {'float32': 'float', 'float64': 'double'}.get(name, name) })"


def _dtype(element_type: Any) -> DType:
    """From one of NumPy's types, or one of ONNX's codes."""
    if isinstance(element_type, int):
        return import_module("onnx.helper").tensor_dtype_to_np_dtype(element_type)
    return np.dtype(element_type)


@cache
def _device(kind: str, number: int | None) -> Device | None:
    """None is the host."""
    if kind not in ("cpu", "cuda"):
        raise NotImplementedError(f"Tenfold has no device of the type '{kind}'")
    with translated():
        return None if kind == "cpu" else part_of(kind, "toolchain").device(number or 0)


def _moved(array: Array | DeviceArray, device: Device | None) -> Any:
    if device is None:
        return np.asarray(array)
    is_there = isinstance(array, DeviceArray) and array.device.number == device.number
    return array if is_there else device.holding(np.asarray(array))


def _at(device: Device | None, element_type: Any, shape: Sequence[int], address: int) -> OrtValue:
    """The tensor in the caller's memory."""
    dtype, shape = _dtype(element_type), tuple(map(int, shape))
    if min(shape, default=0) < 0 or (math.prod(shape) and not address):
        raise InvalidArgument(
            f"there is no tensor of the shape {list(shape)} at the address {address}"
        )
    if device:
        return OrtValue(DeviceArray(device, Block(address), shape, dtype))
    size = math.prod(shape) * dtype.itemsize
    memory: Any = (ctypes.c_char * size).from_address(address) if size else bytearray()
    return OrtValue(np.frombuffer(memory, dtype).reshape(shape))


class OrtValue(Partial):
    def __init__(self, array: Array | DeviceArray) -> None:
        self.array = array

    @staticmethod
    def ortvalue_from_numpy(
        numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        """On the host it shares the array's memory."""
        return OrtValue(_moved(np.asarray(numpy_obj, order="C"), _device(device_type, device_id)))

    @staticmethod
    def ortvalue_from_numpy_with_onnx_type(data: Array, /, onnx_element_type: int) -> OrtValue:
        return OrtValue(np.asarray(data, order="C").view(_dtype(onnx_element_type)))

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        device, dtype = _device(device_type, device_id), _dtype(element_type)
        return OrtValue(device.empty(shape, dtype) if device else np.zeros(shape, dtype))

    @staticmethod
    def from_dlpack(data: Any, /) -> OrtValue:
        kind, number = data.__dlpack_device__()
        device = _device("cpu" if kind == HOST[0] else "cuda", number)
        return OrtValue((device and device.adopt("data", data)) or np.from_dlpack(data))

    def __dlpack__(self, **options: Any) -> object:
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.array.__dlpack_device__() if isinstance(self.array, DeviceArray) else HOST

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        return np.array(self.array, dtype, copy=copy)

    def numpy(self) -> Array:
        return np.asarray(self.array)

    def shape(self) -> list[int]:
        return list(self.array.shape)

    def data_type(self) -> str:
        return type_text(self.array.dtype)

    def element_type(self) -> int:
        return import_module("onnx.helper").np_dtype_to_tensor_dtype(self.array.dtype)

    def tensor_size_in_bytes(self) -> int:
        return self.array.nbytes

    def device_name(self) -> str:
        return "cuda" if isinstance(self.array, DeviceArray) else "cpu"

    def data_ptr(self) -> int:
        return (
            self.array.shared() if isinstance(self.array, DeviceArray) else self.array.ctypes.data
        )

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    has_value, is_tensor_sequence = is_tensor, is_sparse_tensor

    def update_inplace(self, data: Array | OrtValue) -> None:
        old, new = self.array, data.array if isinstance(data, OrtValue) else data
        if (old.dtype, old.shape) != (new.dtype, new.shape):
            both = (f"{x.dtype}{list(x.shape)}" for x in (old, new))
            raise InvalidArgument("a tensor of {} cannot take one of {}".format(*both))
        if isinstance(old, DeviceArray):
            new = new if isinstance(new, DeviceArray) else np.asarray(new, order="C")
            source = new.address if isinstance(new, DeviceArray) else new.ctypes.data
            old.device.copy(Rows(old.address), Rows(source), old.nbytes)
        else:
            old[...] = np.asarray(new)


class _Output(NamedTuple):
    device: Device | None = None
    value: OrtValue | None = None
    """The caller's memory, if there is any."""


class IOBinding(Partial):
    def __init__(self, session: object) -> None:
        self._inputs: dict[str, OrtValue] = {}
        self._outputs: dict[str, _Output] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[name] = OrtValue.ortvalue_from_numpy(arr_on_cpu)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self._inputs[name] = _at(_device(device_type, device_id), element_type, shape, buffer_ptr)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without a `buffer_ptr`, each run gives it new memory on that device."""
        device = _device(device_type, device_id)
        if buffer_ptr is None:
            self._outputs[name] = _Output(device)
        elif element_type is None or shape is None:
            raise ValueError("a buffer_ptr needs an element_type and a shape")
        else:
            self.bind_ortvalue_output(name, _at(device, element_type, shape, buffer_ptr))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        device = ortvalue.array.device if isinstance(ortvalue.array, DeviceArray) else None
        self._outputs[name], self._results[name] = _Output(device, ortvalue), ortvalue

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """A run waits for all work on the GPU's memory before it starts."""

    def synchronize_outputs(self) -> None:
        """A run returns once its outputs are complete."""

    def get_outputs(self) -> list[OrtValue]:
        if missing := self._outputs.keys() - self._results.keys():
            raise InvalidArgument(f"the output '{min(missing)}' has no value before a run")
        return [self._results[name] for name in self._outputs]

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [np.array(value.array) for value in self.get_outputs()]

    def run(
        self, gpu: int | None, run: Callable[[Sequence[str], Mapping[str, Any]], list[Any]]
    ) -> None:
        """For a session on the `gpu`, or else on the host."""
        if not self._outputs:
            raise InvalidArgument("no output is bound")
        feeds: dict[str, Any] = {name: value.array for name, value in self._inputs.items()}
        devices = {x.device for x in feeds.values() if isinstance(x, DeviceArray)}
        devices.update(filter(None, (output.device for output in self._outputs.values())))
        for device in {each.number: each for each in devices}.values():
            device.wait_for_all()  # The caller's own work may still use the memory.
        if gpu is None:
            feeds = {name: np.asarray(x) for name, x in feeds.items()}
        elif devices and feeds:  # With one input on the GPU, the outputs stay there.
            name = max(feeds, key=lambda name: feeds[name].nbytes)
            feeds[name] = _moved(feeds[name], _device("cuda", gpu))
        results = run(list(self._outputs), feeds)
        for (name, output), result in zip(self._outputs.items(), results, strict=True):
            if output.value:
                output.value.update_inplace(result)
            self._results[name] = output.value or OrtValue(_moved(result, output.device))
