"""Times the runtimes on one case: outputs are checked first, then they take turns."""

import statistics
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import numpy as np

from benchmarks.cases import Array, Case
from benchmarks.runtimes import OPENERS, PEERS, Failure, Worker

TOLERANCE = 2e-4
"""Of the largest output."""

QUANTIZED_SLACK = 1.5
"""How much further from the float model than onnxruntime's a quantized model's outputs may be."""


@dataclass
class Result:
    name: str
    shape: str
    threads: int
    seconds: dict[str, float] = field(default_factory=dict)
    """The median time of a call, by runtime."""
    errors: dict[str, float] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    ratio: float | None = None
    """The faster peer's time over Tenfold's."""


@contextmanager
def workers(*bystanders: str) -> Generator[dict[str, Worker]]:
    """Bystanders are timed too, but count in no ratio and may round as they like."""
    with ExitStack() as stack:
        yield {name: stack.enter_context(Worker(name)) for name in (*OPENERS, *bystanders)}


def distance(actual: Sequence[Array], expected: Sequence[Array], order: float) -> float:
    """The worst relative norm of an output's difference. NaN and a wrong shape are infinitely far."""
    if [(a.shape, a.dtype) for a in actual] != [(e.shape, e.dtype) for e in expected]:
        return np.inf
    worst = 0.0
    for a, e in zip(actual, expected, strict=True):
        e = e.ravel().astype(np.float64)
        error = np.linalg.norm(a.ravel() - e, order) / (np.linalg.norm(e, order) or 1)
        worst = max(worst, np.inf if np.isnan(error) else float(error))
    return worst


def race(
    case: Case, threads: int, team: dict[str, Worker], seconds: float, rounds: int
) -> Iterator[Result]:
    """A result for each of the case's shapes, from about `seconds` of timing each."""
    floats: dict[str, Sequence[Array]] = {}
    if case.float_model:
        team["onnxruntime"]("open", case.float_model, threads)
        floats = {shape: team["onnxruntime"]("run", feeds) for shape, feeds in case.feeds.items()}
    failed: dict[str, str] = {}
    _ask(team, team, failed, "open", case.path, threads)
    for shape, feeds in case.feeds.items():
        result = Result(case.name, shape, threads, notes=dict(failed))
        outputs = _ask(team, team.keys() - failed.keys(), result.notes, "run", feeds)
        times: dict[str, list[float]] = {r: [] for r in _check(outputs, floats.get(shape), result)}
        for turn in range(rounds):
            order = np.roll(list(times), turn).tolist()
            share = seconds / rounds / len(team)
            answers = _ask(team, order, result.notes, "time", share)
            times = {r: times[r] + answers[r] for r in times if r in answers}
        result.seconds = {runtime: statistics.median(each) for runtime, each in times.items()}
        if "tenfold" in times and (peers := [result.seconds[r] for r in PEERS if r in times]):
            result.ratio = min(peers) / result.seconds["tenfold"]
        yield result


def _ask(
    team: dict[str, Worker], who: Iterable[str], notes: dict[str, str], *request: object
) -> dict:
    answers = {}
    for runtime in who:
        try:
            answers[runtime] = team[runtime](*request)
        except Failure as failure:
            notes[runtime] = str(failure)
    return answers


def _check(
    outputs: dict[str, Sequence[Array]], floats: Sequence[Array] | None, result: Result
) -> list[str]:
    """The runtimes to time. A peer that is off keeps its time, with a note; Tenfold does not."""
    if "onnxruntime" not in outputs:
        return []
    expected, order = (outputs["onnxruntime"], np.inf) if floats is None else (floats, 2)
    result.errors = {runtime: distance(each, expected, order) for runtime, each in outputs.items()}
    limit = TOLERANCE if floats is None else QUANTIZED_SLACK * result.errors["onnxruntime"]
    for runtime, error in result.errors.items():
        if error > limit and runtime in OPENERS:
            result.notes[runtime] = f"the outputs are off by {error:.1e}; the limit is {limit:.1e}"
    return [r for r in sorted(outputs) if r in PEERS or r not in result.notes]
