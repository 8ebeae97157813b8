"""Finds two iterations, or threads, that touch one element, of which at least one writes it."""

from __future__ import annotations

from typing import Any

import numpy as np

from tenfold.dialects import loop
from tenfold.dialects.loop.memory import origin
from tenfold.interpreters.memory import invalid
from tenfold.ir.dtypes import Array


class RaceDetector:
    """Logs what one run of an op does to the buffers that it stores to, but for those it `owns`."""

    def __init__(self, op: loop.Op, rival: str = "", owns: tuple[type, ...] = ()) -> None:
        """`rival` ends the message of a race."""
        self._rival = rival or f"another iteration of the {op.name} writes, in no fixed order"
        written = (origin(store.buffer) for store in op.walk() if isinstance(store, loop.Store))
        self._logs: dict[loop.Buffer, list[tuple[loop.Op, Array, Array]]] = {
            buffer: [] for buffer in written if not isinstance(buffer.owner, owns)
        }
        """For each access: its op, the bytes at which its elements start, and their iterations."""

    @property
    def is_needed(self) -> bool:
        return bool(self._logs)

    def record(self, op: loop.Load | loop.Store, index: Array, iteration: Any, mask: Any) -> None:
        if (log := self._logs.get(origin(op.buffer))) is not None:
            index, iteration, mask = np.broadcast_arrays(index, iteration, mask)
            log.append((op, index[mask] * op.buffer.type.dtype.itemsize, iteration[mask]))

    def check(self) -> None:
        """Raises for a race among the accesses so far, and then forgets them."""
        logs, self._logs = self._logs, {buffer: [] for buffer in self._logs}
        for log in logs.values():
            stores = [(at, by) for op, at, by in log if isinstance(op, loop.Store) and at.size]
            if not stores:
                continue
            positions, iterations = map(np.concatenate, zip(*stores, strict=True))
            written, first = np.unique(positions, return_index=True)
            writers = iterations[first]
            for op, at, by in log:
                found = np.searchsorted(written, at).clip(max=written.size - 1)
                if np.any((written[found] == at) & (writers[found] != by)):
                    verb = "writes" if isinstance(op, loop.Store) else "reads"
                    raise invalid(op, f"{verb} an element that {self._rival}")
