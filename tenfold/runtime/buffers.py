"""Converts between states as a model declares them, and the buffers that its code appends to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tenfold.ir.signature import Signature, dims_of
from tenfold.runtime.devices import Device, DeviceArray
from tenfold.runtime.session import allocate

if TYPE_CHECKING:
    from tenfold.ir.dtypes import Array


def length_of(count: int) -> Array:
    """The tensor that carries a length."""
    return np.empty((0, count), np.uint8)


def _used(buffer: Any, axis: int, count: int) -> Any:
    """A view of its start, or on a device a copy."""
    if isinstance(buffer, DeviceArray):
        return buffer.resized(axis, count)
    return buffer[(*[slice(None)] * axis, slice(count))]


def _longer(old: Array, axis: int, capacity: int, device: Device | None) -> Any:
    if device:
        return device.holding(old).resized(axis, capacity)
    shape = [capacity if i == axis else n for i, n in enumerate(old.shape)]
    size = int(np.prod(shape, dtype=object)) * old.itemsize
    buffer = allocate(size, sparse=True).view(old.dtype).reshape(shape)
    _used(buffer, axis, old.shape[axis])[...] = old
    return buffer


def final_lengths(signature: Signature, inputs: Sequence[Array]) -> dict[str, int]:
    """The lengths after a call. This checks the inputs, which are as the model declares them."""
    sizes = signature.declared.bind(inputs)
    return {n: dims_of(signature.output(n))[1].evaluate(sizes) for n in signature.lengths}


def to_buffers(
    signature: Signature,
    inputs: Sequence[Array],
    capacity: int | None = None,
    device: Device | None = None,
) -> list[Array]:
    """The code's inputs. By default, the buffers have just the room that this call needs."""
    if not signature.lengths:
        return list(inputs)
    if capacity is None:
        capacity = max(final_lengths(signature, inputs).values())
    arrays = dict(zip((port.name for port in signature.inputs), inputs, strict=False))
    for state in signature.states:
        if state.axis is not None and state.length is not None:
            old = arrays[state.input]
            count = old.shape[state.axis]
            buffer = _longer(old, state.axis, max(capacity, count), device)
            arrays |= {state.input: buffer, state.length: length_of(count)}
    return [arrays[port.name] for port in signature.inputs]


def from_buffers(signature: Signature, values: Sequence[Array], are_outputs: bool) -> list[Array]:
    """The code's inputs or outputs as the model declares them. On the host, states are views of their buffers."""
    if not signature.lengths:
        return list(values)
    names = [port.name for port in (signature.outputs if are_outputs else signature.inputs)]
    arrays = list(values)
    for state in signature.states:
        if state.axis is not None and state.length is not None:
            number = names.index(state.output if are_outputs else state.input)
            count = arrays[names.index(state.length)].shape[1]
            arrays[number] = _used(arrays[number], state.axis, count)
    return arrays[: -len(signature.lengths)]
