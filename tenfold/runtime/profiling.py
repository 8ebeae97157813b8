"""Times each kernel call of a compiled model."""

import time
from collections.abc import Callable, Mapping, Sequence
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


class Stopwatch:
    """Runs a model again and again on the same inputs, and times its calls."""

    def __init__(self, engine: Native, inputs: Sequence[Array]) -> None:
        self.calls, self.session, self._inputs = engine.code.calls, engine.new_session(), inputs
        self.outputs = self.session.run(inputs)

    def observed(self, observe: Callable[[object, int], None]) -> None:
        """A run in which `observe` gets the number of each call that starts, and -1 at the end."""
        self.session.options.observe = abi.Observer(observe)
        self.session.run(self._inputs)

    def lap(self) -> Array:
        """The seconds of each call in one run."""
        events, seconds = list[tuple[int, float]](), np.zeros(len(self.calls))
        self.observed(lambda _, call: events.append((call, time.perf_counter())))
        for (call, start), (_, end) in pairwise(events):
            seconds[call] += end - start
        return seconds


def profile(engine: Native, inputs: Sequence[Array], runs: int) -> list[Timing]:
    watch = Stopwatch(engine, inputs)
    names: list[str] = engine.code.manifest.get("bound", [])
    bound = np.full(len(names) + 1, -1, np.int64)
    sizes = engine.signature.bind(inputs) | {"tf_threads": engine.threads}
    calls, costs = watch.calls, [[0, 0] for _ in watch.calls]

    def count(observer: object, call: int) -> None:
        if call >= 0:
            sizes.update((name, int(n)) for name, n in zip(names, bound, strict=False) if n >= 0)
            for i, text in enumerate((calls[call].flops, calls[call].traffic)):
                costs[call][i] += _cost(text, sizes)

    watch.session.options.bound = bound.ctypes.data
    watch.observed(count)
    seconds = np.median([watch.lap() for _ in range(runs)], 0)
    return [
        Timing(call.kernel, tuple(call.nodes), float(median), *cost)
        for call, median, cost in zip(calls, seconds, costs, strict=True)
        if call.target in ("", engine.target)
    ]


def _cost(text: str, sizes: Mapping[str, int]) -> int:
    cost = parse_dim(text)
    return cost.evaluate(sizes) if cost.names <= sizes.keys() else 0
