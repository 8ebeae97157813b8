"""Runs compiled code in this process."""

from __future__ import annotations

import ctypes
import mmap
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from ctypes import addressof, byref, c_char, c_size_t, c_void_p
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from tenfold.backend import abi, toolchain
from tenfold.backend.abi import Status
from tenfold.backend.code import Code
from tenfold.dialects.dtypes import Array
from tenfold.dialects.syntax import Reader, read_all
from tenfold.errors import Error, InputError, ModelError, UnsupportedError
from tenfold.targets import get_target

_LINE = 64
_HUGE_PAGE = 2**21
_SHORT_MEMORY = int(Status.SHORT_MEMORY)
_ERRORS = {Status.BAD_WEIGHTS: ModelError, Status.UNSUPPORTED_CPU: UnsupportedError}


@dataclass(frozen=True)
class Timing:
    """One of the model's kernel calls. A cost that depends on data is given as 0."""

    kernel: str
    nodes: tuple[str, ...]
    seconds: float
    flops: int
    traffic: int
    """The bytes that it must read and write."""


class Native:
    """The engine `c`. Each run that is under way has a session of its own."""

    def __init__(self, code: Code, weights: Array, threads: int) -> None:
        self.code, self.weights, self.threads = code, weights, threads
        self.signature = code.signature
        self._idle: list[_Session] = []
        self._library: _Library | None = None
        # Code for another processor can still be saved.
        if get_target(code.target).is_for_this_machine():
            with suppress(UnsupportedError):
                self._open()

    def __reduce__(self) -> tuple[Callable[..., Native], tuple[object, ...]]:
        return _unpickle, (
            dict(self.code.manifest),
            dict(self.code.files),
            self.weights,
            self.threads,
        )

    def _open(self) -> _Library:
        if self._library is None:
            if not get_target(self.code.target).is_for_this_machine():
                raise UnsupportedError(f"this machine cannot run code for {self.code.target}")
            self._library = _Library(self.code, self.weights)
            _pool(self.threads)
        return self._library

    def _session(self) -> _Session:
        try:
            return self._idle.pop()
        except IndexError:
            return _Session(self, self._open())

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        session = self._session()
        try:
            return session.run(inputs)
        finally:
            self._idle.append(session)

    def workspace_size(self, inputs: Sequence[Array]) -> int:
        session = _Session(self, self._open())
        session.prepare(inputs)
        if not session.report.exact:
            session.run(inputs)
        return session.report.workspace_size

    def profile(self, inputs: Sequence[Array], runs: int) -> list[Timing]:
        calls, session = self.code.calls, _Session(self, self._open())
        session.run(inputs)
        events: list[tuple[int, float]] = []
        observer = abi.Observer(lambda _, call: events.append((call, time.perf_counter())))  # pyright: ignore[reportUnknownLambdaType, reportUnknownArgumentType]
        session.options.observe = observer
        seconds, counts = np.zeros((runs, len(calls))), np.zeros(len(calls), int)
        for row in seconds:
            events.clear()
            counts[:] = 0
            session.run(inputs)
            for (call, start), (_, end) in zip(events, events[1:], strict=False):  # noqa: RUF007
                row[call] += end - start
                counts[call] += 1
        sizes = self.signature.bind(inputs) | {"tf_threads": self.threads}
        return [
            Timing(
                call.kernel,
                tuple(call.nodes),
                float(median),
                *(int(count) * _cost(text, sizes) for text in (call.flops, call.traffic)),
            )
            for call, median, count in zip(calls, np.median(seconds, 0), counts, strict=True)
        ]


def _cost(text: str, sizes: Mapping[str, int]) -> int:
    cost = read_all(text, Reader.dim)
    return cost.evaluate(sizes) if cost.names <= sizes.keys() else 0


def _unpickle(
    manifest: dict[str, Any], files: dict[str, str], weights: Array, threads: int
) -> Native:
    aligned = allocate(weights.size)
    aligned[:] = weights
    return Native(Code(manifest, files), aligned, threads)


class _Library:
    def __init__(self, code: Code, weights: Array) -> None:
        library = toolchain.model_library(code)
        self.query, self.run = (library[f"{code.name}_{name}"] for name in ("query", "run"))
        self.handle, report = abi.Handle(), abi.Report()
        place = c_void_p(weights.ctypes.data), c_size_t(weights.size)
        _check(library[f"{code.name}_open"](byref(self.handle), *place, byref(report)), report)


def _check(status: int, report: abi.Report) -> None:
    if status:
        message, *notes = report.message.decode(errors="replace").split("\nnote: ")
        error: type[Error] = _ERRORS.get(Status(status), InputError)
        raise error(message, notes=notes)


@cache
def _pool(threads: int) -> tuple[int | None, int | None]:
    """The function and the pool of this size that all models share."""
    if threads == 1:
        return None, None
    library = toolchain.pool_library()
    library.model_pool_create.restype = c_void_p
    return ctypes.cast(library.model_pool_run, c_void_p).value, library.model_pool_create(threads)


# A child process has none of its parent's threads.
os.register_at_fork(after_in_child=_pool.cache_clear)


def allocate(size: int) -> Array:
    """Bytes that start on a page, and on a huge one if they are many."""
    page = _HUGE_PAGE if size >= _HUGE_PAGE // 4 else mmap.PAGESIZE
    try:
        memory = mmap.mmap(-1, size + -size % page + page, mmap.MAP_PRIVATE)
    except (OSError, OverflowError):
        raise InputError(f"cannot get {size} bytes of memory for these inputs") from None
    with suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    whole = np.frombuffer(memory, np.uint8)
    return whole[-whole.ctypes.data % page :][:size]


class _Session:
    """A workspace and the structs of a call, which stay filled in while the shapes stay the same."""

    def __init__(self, engine: Native, library: _Library) -> None:
        self._signature, self._threads, self._library = engine.signature, engine.threads, library
        inputs = (abi.Tensor * len(engine.signature.inputs))()
        outputs = (abi.Tensor * len(engine.signature.outputs))()
        self._inputs: list[abi.Tensor] = list(inputs)
        self._outputs: list[abi.Tensor] = list(outputs)
        self.options, self.report = abi.Options(ctypes.sizeof(abi.Options)), abi.Report()
        handle, options, report = map(byref, (library.handle, self.options, self.report))
        self._arguments = handle, options, inputs, outputs, report
        self._prepared_for: object = None
        self._workspace: Array | None = None
        self._slack = 1

    def prepare(self, inputs: Sequence[Array]) -> None:
        self._signature.bind(inputs)
        for tensor, array in zip(self._inputs, inputs, strict=True):
            tensor.rank, tensor.capacity = array.ndim, array.nbytes
            tensor.shape[: array.ndim] = array.shape
        self.options.threads = self._threads
        self.options.parallel, self.options.pool = _pool(self._threads)
        _check(self._library.query(*self._arguments), self.report)
        # A size that depends on data gets room to grow, since a shortage repeats the run.
        self._slack = 1 if self.report.exact else 2

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        case = [_pool(self._threads), *[(array.shape, array.dtype) for array in inputs]]
        previous, self._prepared_for = self._prepared_for, None
        if case != previous:
            self.prepare(inputs)
        try:
            # The list keeps copies alive for the length of the call.
            inputs = [a if a.flags.carray else np.require(a, None, "CA") for a in inputs]
            for tensor, array in zip(self._inputs, inputs, strict=True):
                tensor.data = array.ctypes.data
            buffers = self._attempt()
            while buffers is None:
                buffers = self._attempt()
            results = zip(self._outputs, self._signature.outputs, buffers, strict=True)
            outputs = [np.ndarray(t.shape[: t.rank], port.dtype, *at) for t, port, at in results]
        except (MemoryError, ValueError) as error:
            raise InputError(f"these inputs need too much memory: {error}") from None
        self._prepared_for = case
        return outputs

    def _attempt(self) -> list[tuple[Array, int]] | None:
        """Runs with as much memory as the last call asked for. None if that was too little."""
        if (size := self.report.workspace_size) > self.options.workspace_size:
            self._workspace, self.options.workspace_size = None, 0
            self._workspace = allocate(size * self._slack)
            self.options.workspace = self._workspace.ctypes.data
            self.options.workspace_size = self._workspace.size
        buffers = [_provide(tensor, tensor.size * self._slack) for tensor in self._outputs]
        if (status := self._library.run(*self._arguments)) == _SHORT_MEMORY:
            return None
        _check(status, self.report)
        return buffers


def _provide(output: abi.Tensor, size: int) -> tuple[Array, int]:
    """Gives an output new memory, and returns the array and the offset at which that starts."""
    buffer = np.empty(size + _LINE, np.uint8)
    address = addressof(c_char.from_buffer(buffer.data))
    output.data, output.capacity = address + -address % _LINE, size
    return buffer, -address % _LINE
