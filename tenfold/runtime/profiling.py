"""Times each kernel call of a compiled model."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tenfold.ir.dtypes import Array
from tenfold.ir.signature import parse_dim
from tenfold.runtime import abi
from tenfold.runtime.native import Native


@dataclass(frozen=True)
class Timing:
    """One of the model's kernel calls, with all the times that a run makes it."""

    kernel: str
    nodes: tuple[str, ...]
    seconds: float
    flops: int
    traffic: int
    """The bytes that it must read and write."""


def profile(engine: Native, inputs: Sequence[Array], runs: int) -> list[Timing]:
    calls, session = engine.code.calls, engine.new_session()
    names: list[str] = engine.code.manifest.get("bound", [])
    bound = np.zeros(len(names) + 1, np.int64)
    sizes = engine.signature.bind(inputs) | {"tf_threads": engine.threads}
    costs, events = [[0, 0] for _ in calls], list[tuple[int, float]]()

    def count(observer: object, call: int) -> None:
        if call >= 0:
            sizes.update((name, int(n)) for name, n in zip(names, bound, strict=False) if n >= 0)
            for i, text in enumerate((calls[call].flops, calls[call].traffic)):
                costs[call][i] += _cost(text, sizes)

    def observe(observer: object, call: int) -> None:
        events.append((call, time.perf_counter()))

    session.run(inputs)
    bound[:] = -1
    session.options.observe, session.options.bound = abi.Observer(count), bound.ctypes.data
    session.run(inputs)
    session.options.observe = abi.Observer(observe)
    seconds = np.zeros((runs, len(calls)))
    for row in seconds:
        events.clear()
        session.run(inputs)
        for (call, start), (_, end) in pairwise(events):
            row[call] += end - start
    return [
        Timing(call.kernel, tuple(call.nodes), float(median), *cost)
        for call, median, cost in zip(calls, np.median(seconds, 0), costs, strict=True)
        if call.target in ("", engine.target)
    ]


def _cost(text: str, sizes: Mapping[str, int]) -> int:
    cost = parse_dim(text)
    return cost.evaluate(sizes) if cost.names <= sizes.keys() else 0
