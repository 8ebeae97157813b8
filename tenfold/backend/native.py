"""Runs compiled code in this process."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenfold.backend import abi
from tenfold.backend.code import Code
from tenfold.backend.session import Library, Session, allocate, shared_pool
from tenfold.dialects.dtypes import Array
from tenfold.dialects.syntax import Reader, read_all
from tenfold.errors import UnsupportedError
from tenfold.targets import get_target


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
        self._idle: list[Session] = []
        self._library: Library | None = None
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

    def _open(self) -> Library:
        if self._library is None:
            if not get_target(self.code.target).is_for_this_machine():
                raise UnsupportedError(f"this machine cannot run code for {self.code.target}")
            self._library = Library(self.code, self.weights)
            shared_pool(self.threads)
        return self._library

    def _new_session(self) -> Session:
        return Session(self.signature, self._open(), self.threads)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        try:
            session = self._idle.pop()
        except IndexError:
            session = self._new_session()
        try:
            return session.run(inputs)
        finally:
            self._idle.append(session)

    def workspace_size(self, inputs: Sequence[Array]) -> int:
        session = self._new_session()
        session.query(inputs)
        if not session.report.exact:
            session.run(inputs)
        return session.report.workspace_size

    def profile(self, inputs: Sequence[Array], runs: int) -> list[Timing]:
        calls, session = self.code.calls, self._new_session()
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
