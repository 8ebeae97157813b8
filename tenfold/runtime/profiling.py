"""Times each kernel call of a compiled model."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tenfold.ir.dtypes import Array
from tenfold.runtime import abi
from tenfold.runtime.native import Native
from tenfold.runtime.signature import parse_dim


@dataclass(frozen=True)
class Timing:
    """One of the model's kernel calls. A cost that depends on data is given as 0."""

    kernel: str
    nodes: tuple[str, ...]
    seconds: float
    flops: int
    traffic: int
    """The bytes that it must read and write."""


def profile(engine: Native, inputs: Sequence[Array], runs: int) -> list[Timing]:
    calls, session = engine.code.calls, engine.new_session()
    events: list[tuple[int, float]] = []

    def observe(observer: object, call: int) -> None:
        events.append((call, time.perf_counter()))

    session.run(inputs)
    session.options.observe = abi.Observer(observe)
    seconds, counts = np.zeros((runs, len(calls))), np.zeros(len(calls), int)
    for row in seconds:
        events.clear()
        counts[:] = 0
        session.run(inputs)
        for (call, start), (_, end) in pairwise(events):
            row[call] += end - start
            counts[call] += 1
    sizes = engine.signature.bind(inputs) | {"tf_threads": engine.threads}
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
    cost = parse_dim(text)
    return cost.evaluate(sizes) if cost.names <= sizes.keys() else 0
