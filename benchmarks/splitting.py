"""Estimates how well the work splits for more threads than this machine has.

A pool of our own runs each task on one thread and times it. The tasks are then dealt out, on paper,
to the first free worker. Memory bandwidth and the cost of barriers are left out.
"""

import heapq
import time
from ctypes import CFUNCTYPE, c_int, c_int64, c_void_p, cast
from unittest import mock

import numpy as np

import tenfold
from benchmarks import cases
from benchmarks.results import progress, save, table
from tenfold.runtime import session
from tenfold.support import host

Task = CFUNCTYPE(None, c_void_p, c_int64, c_int)
Parallel = CFUNCTYPE(None, c_void_p, Task, c_void_p, c_int64)


def makespan(tasks: np.ndarray, workers: int) -> float:
    ends = [0.0] * workers
    for seconds in tasks:
        heapq.heapreplace(ends, ends[0] + seconds)
    return max(ends)


def timed_steps(case: cases.Case, threads: int, runs: int) -> list[np.ndarray]:
    """The shortest times of the tasks in each step of a run. A serial stretch is a step of one."""
    (feeds,) = case.feeds.values()
    marks: list[list[float]] = []

    @Parallel
    def parallel(_: int, task: Task, context: int, count: int) -> None:
        marks[-1].append(time.perf_counter())
        marks.append([time.perf_counter()])
        for index in range(count):
            task(context, index, 0)
            marks[-1].append(time.perf_counter())
        marks.append([time.perf_counter()])

    pool = cast(parallel, c_void_p).value, None
    with (
        mock.patch.object(host, "cores", lambda: threads),
        mock.patch.object(session, "shared_pool", lambda _: pool),
    ):
        model, steps = tenfold.compile(case.path, threads=threads), []
        for _ in range(runs):
            marks[:] = [[time.perf_counter()]]
            model.run(None, feeds)
            marks[-1].append(time.perf_counter())
            steps.append([np.diff(step) for step in marks])
    return [np.min(each, 0) for each in zip(*steps, strict=True)]


def main() -> None:
    parser = cases.argument_parser("splitting", __doc__)
    parser.add_argument("--threads", type=cases.numbers, default="8,64", help="counts")
    parser.add_argument("--runs", type=int, default=4, help="to take each task's best time from")
    args = parser.parse_args()
    results: dict[str, dict[str, float]] = {}
    for name in args.models:
        case, results[name] = cases.zoo_case(name, ["first"]), {}
        alone = sum(map(np.sum, timed_steps(case, 2, args.runs)))
        for threads in args.threads:
            steps = timed_steps(case, threads, args.runs)
            results[name][f"{threads} threads"] = alone / sum(makespan(s, threads) for s in steps)
        progress(row(name, results[name]))
    save(args.output, results, table([row(*item) for item in results.items()]))


def row(name: str, gains: dict[str, float]) -> dict[str, str]:
    return {"model": name} | {count: f"{gain:.1f}" for count, gain in gains.items()}


if __name__ == "__main__":
    main()
