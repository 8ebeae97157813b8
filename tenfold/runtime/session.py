"""One run of compiled code at a time: its memory, its threads and the structs that name them."""

from __future__ import annotations

import ctypes
import mmap
import os
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from ctypes import addressof, byref, c_char
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tenfold.errors import Error, InputError
from tenfold.ir.signature import Signature
from tenfold.runtime import abi
from tenfold.runtime.abi import Status
from tenfold.runtime.services import interruptibly, shared_pool
from tenfold.support import host

if TYPE_CHECKING:
    from tenfold.ir.dtypes import Array, DType

Buffers = Mapping[tuple[int, int], "Array"]
"""The arrays that are updated in place, by the numbers of their input and their output."""

ArrayMaker = Callable[[Sequence[int], "DType"], Any]
"""Makes the array of an output in its memory, given its shape and type."""

_LINE = 64
_HUGE_PAGE = 2**21


class Opened(NamedTuple):
    """A `tenfold_model`, the functions that take it, and what must live as long as they are called."""

    handle: abi.Handle
    query: Callable[..., int]
    run: Callable[..., int]
    release: Callable[..., None] | None
    keeps: object


_handles: dict[int, abi.Handles] = {}
"""Those of each session of a model that calls libraries or has a device, by their addresses."""


def _new_handles(session: Session, model: Opened) -> int:
    """They are released with the session, and keep the weights until then."""

    def release() -> None:
        assert model.release is not None
        model.release(byref(_handles.pop(address)))

    handles = abi.Handles()
    _handles[address := addressof(handles)] = handles
    # At exit, a daemon thread may still be running the model.
    weakref.finalize(session, release).atexit = False
    return address


def _abandon_handles() -> None:
    """A library would wait for threads that a child process does not have."""
    for handles in _handles.values():
        handles.state = handles.release = None


os.register_at_fork(after_in_child=_abandon_handles)


def allocate(size: int, sparse: bool = False) -> Array:
    """Bytes that start on a page, and on a huge one if they are many.

    Memory that is `sparse` keeps to small pages, so that only the parts in use are resident.
    """
    page = _HUGE_PAGE if size >= _HUGE_PAGE // 4 and not sparse else mmap.PAGESIZE
    try:
        memory = mmap.mmap(-1, size + -size % page + page, mmap.MAP_PRIVATE)
    except (OSError, OverflowError):
        raise _no_memory(size) from None
    with suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_NOHUGEPAGE if sparse else mmap.MADV_HUGEPAGE)
    whole = np.frombuffer(memory, np.uint8)
    return whole[-whole.ctypes.data % page :][:size]


def _no_memory(size: int) -> InputError:
    return InputError(f"cannot get {size} bytes of memory for these inputs")


class Session:
    """While the inputs' shapes stay the same, a run only fills in addresses.

    A run neither takes nor returns the `buffers`, which are set once.
    """

    def __init__(self, signature: Signature, model: Opened, threads: int, buffers: Buffers) -> None:
        self._model, self._threads, self._buffers = model, threads, buffers
        inputs = (abi.Tensor * len(signature.inputs))()
        outputs = (abi.Tensor * len(signature.outputs))()
        for (old, new), array in buffers.items():
            inputs[old] = outputs[new] = abi.Tensor(
                self._address(array, []), array.nbytes, 0, array.ndim, array.shape
            )
        passed = sorted(set(range(len(inputs))) - {old for old, _ in buffers})
        returned = sorted(set(range(len(outputs))) - {new for _, new in buffers})
        self._inputs: list[abi.Tensor] = [inputs[number] for number in passed]
        self._outputs: list[abi.Tensor] = [outputs[number] for number in returned]
        self._signature = Signature(
            tuple(signature.inputs[number] for number in passed),
            tuple(signature.outputs[number] for number in returned),
        )
        self._growth = 2 if signature.states else 1
        """A state that grows needs a little more workspace in every call."""
        self.options, self.report = abi.Options(ctypes.sizeof(abi.Options)), abi.Report()
        self._choice = ctypes.c_int()
        self.options.choice = addressof(self._choice)
        if model.release is not None:
            self.options.handles = _new_handles(self, model)
        self._arguments = tuple(
            map(byref, (model.handle, self.options, inputs, outputs, self.report))
        )
        self._workspace: Array | None = None
        self._case: object = None
        self._exact = True
        self._plans: list[tuple[abi.Tensor, int, tuple[int, ...], DType]] = []
        """Each output with its capacity, shape and type."""

    def query(self, inputs: Sequence[Array]) -> None:
        """The code checks the sizes. `bind` is slower, but words a fault as every engine does."""
        for tensor, array, port in zip(self._inputs, inputs, self._signature.inputs, strict=True):
            if array.dtype != port.dtype or array.ndim != len(port.shape):
                self._signature.bind(inputs)
            tensor.rank, tensor.capacity = array.ndim, array.nbytes
            tensor.shape[: array.ndim] = array.shape
        self.options.threads = self._threads
        self.options.parallel, self.options.pool = shared_pool(self._threads)
        if status := self._model.query(*self._arguments):
            self._signature.bind(inputs)
            raise self._error(status)
        self._exact = bool(self.report.exact)

    def run(self, inputs: Sequence[Array], resident: Collection[int] = ()) -> list[Array]:
        """If there is a device, the outputs at the positions in `resident` stay on it."""
        case: list[object] = [shared_pool(self._threads)]
        copies: list[Array] = []
        previous, self._case = self._case, None
        try:
            for tensor, array in zip(self._inputs, inputs, strict=True):
                case += array.shape, array.dtype
                tensor.data = self._address(array, copies)
            if case != previous:
                self.query(inputs)
                self._plan()
            outputs = self._run_planned() if self._exact else self._run_until_it_fits()
        except (MemoryError, ValueError) as error:
            for tensor in self._outputs:
                tensor.capacity = 0
            raise InputError(f"these inputs need too much memory: {error}") from None
        self._case = case
        return outputs

    def _error(self, status: int) -> Error:
        if isinstance(error := abi.error_of(status, self.report), InputError):
            error.choice, self._choice.value = self._choice.value, 0
        return error

    def _plan(self, slack: int = 1) -> None:
        """Follows the sizes that the last call reported."""
        slack = self._reserve(slack)
        self._plans = []
        for tensor, port in zip(self._outputs, self._signature.outputs, strict=True):
            # Where a size is not known yet, the best guess is what earlier inputs needed.
            if -1 not in (shape := tuple(tensor.shape[: tensor.rank])):
                tensor.capacity = tensor.size * slack
            self._plans.append((tensor, tensor.capacity, shape, port.dtype))

    def _reserve(self, slack: int) -> int:
        """Provides the workspace, and returns the slack that there is room for."""
        # The system grants more than it has, and kills the process that then uses it.
        needed = self.report.workspace_size + sum(tensor.size for tensor in self._outputs)
        if needed > host.memory():
            raise _no_memory(needed)
        slack = min(slack, host.memory() // (needed or 1))
        if (size := self.report.workspace_size) > self.options.workspace_size:
            self._workspace, self.options.workspace_size = None, 0
            self._workspace = allocate(min(size * max(slack, self._growth), host.memory()))
            self.options.workspace = self._workspace.ctypes.data
            self.options.workspace_size = self._workspace.size
        return slack

    def _run_planned(self) -> list[Array]:
        outputs: list[Array] = []
        for tensor, size, shape, dtype in self._plans:
            outputs.append(self._provide(tensor, size)(shape, dtype))
        if status := interruptibly(self._model.run, self.options, self._arguments):
            raise self._error(status)
        return outputs

    def _run_until_it_fits(self) -> list[Array]:
        """Sizes that depend on data get room to grow, since a shortage repeats the run."""
        while True:
            self._plan(slack=2)
            makers = [self._provide(tensor, size) for tensor, size, _, _ in self._plans]
            status = interruptibly(self._model.run, self.options, self._arguments)
            if status != Status.SHORT_MEMORY:
                if status:
                    raise self._error(status)
                results = zip(self._outputs, self._signature.outputs, makers, strict=True)
                return [make(t.shape[: t.rank], port.dtype) for t, port, make in results]

    def _address(self, array: Array, copies: list[Array]) -> int:
        """That of the array, or of a copy which C can read, and which `copies` then keeps alive."""
        try:
            # This is several times as quick as `array.ctypes`, but takes only the usual arrays.
            if not (address := addressof(_first_byte(array))) % array.itemsize:
                return address
        except (TypeError, ValueError):
            pass
        copies.append(np.require(array, None, ("C", "A")))
        return copies[-1].ctypes.data

    def _provide(self, output: abi.Tensor, size: int) -> ArrayMaker:
        """Gives an output new memory."""
        buffer = np.empty(size + _LINE, np.uint8)
        address = addressof(_first_byte(buffer))
        output.data = address + (offset := -address % _LINE)
        return lambda shape, dtype: np.ndarray(shape, dtype, buffer, offset)


_first_byte: Callable[[Any], c_char] = c_char.from_buffer
