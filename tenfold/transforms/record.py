"""What passes tell the user who asks: how often each rewrite fired, and why one declined.

A record can also limit the number of rewrites, so that bisecting finds the one that does harm.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Generator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from xdsl.ir import Attribute


@dataclass(frozen=True)
class Remark:
    """Why a pattern left alone an op that it nearly matched."""

    pass_name: str
    location: Attribute
    message: str


@dataclass
class Record:
    statistics: Counter[tuple[str, str]] = field(default_factory=Counter[tuple[str, str]])
    """Counts by the names of the pass and of the rewrite."""
    remarks: list[Remark] = field(default_factory=list[Remark])
    limit: float = math.inf
    """No pattern is tried once there have been this many rewrites."""
    rewrites: int = 0
    last_tried: tuple[str, Attribute] | None = None
    """The name of a pattern, and the location of the op that it was given."""


_current: ContextVar[Record | None] = ContextVar("record", default=None)


@contextmanager
def recording(limit: float = math.inf) -> Generator[Record]:
    """Collects the statistics and remarks of the passes that run inside."""
    token = _current.set(record := Record(limit=limit))
    try:
        yield record
    finally:
        _current.reset(token)


def current() -> Record | None:
    return _current.get()


def count(pass_name: str, what: str, times: int = 1) -> None:
    if times and (record := _current.get()) is not None:
        record.statistics[pass_name, what] += times


def remark(pass_name: str, location: Attribute, message: str) -> None:
    if (record := _current.get()) is not None:
        record.remarks.append(Remark(pass_name, location, message))
