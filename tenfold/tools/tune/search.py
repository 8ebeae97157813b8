"""Spends the time on the kernels that take most, and keeps the log up to date after each candidate."""

from __future__ import annotations

import sys
import tempfile
import time
from argparse import Namespace
from contextlib import suppress
from typing import Any

from tenfold.errors import BuildError
from tenfold.support import tuning_log
from tenfold.support.tuning_log import Entry
from tenfold.tools.display import milliseconds, print_json, print_table
from tenfold.tools.tune import workbench
from tenfold.tools.tune.isolation import Crashed, Isolated
from tenfold.tools.tune.workbench import Survey

_GAIN = 0.97
"""A candidate must take less than this share of the time, since less of a gain may be noise."""
_PATIENCE = 5
"""One hangs if it takes so many times as long as the default to build and run, and as many seconds more."""


def _winners(entry: Entry) -> dict[str, float]:
    """The best first."""
    times = [(t, text) for text, t in entry.tried.items() if isinstance(t, float) and t < _GAIN]
    return {text: t for t, text in sorted(times)}


def _settle(entry: Entry) -> None:
    """Once the whole model has judged a candidate, only those count that it has."""
    trusted = (text for text in _winners(entry) if text in entry.confirmed or not entry.confirmed)
    entry.schedule = next(trusted, "")


class _Search:
    def __init__(self, args: Namespace, cache: str) -> None:
        self._args, self._cache = args, cache
        self._end = time.monotonic() + args.seconds
        self._bench: Isolated | None = None
        self._build_seconds = 0.0
        """What the whole model takes to build and to time."""
        self._patience: dict[int, float] = {}
        self.kernels: list[Survey] = []

    @property
    def _left(self) -> float:
        return self._end - time.monotonic()

    def close(self) -> None:
        if self._bench:
            self._bench.close()
        self._bench = None

    def _started(self) -> Isolated:
        if self._bench is None:
            start, self._bench = (
                time.monotonic(),
                Isolated(self._cache, workbench.opened, self._args),
            )
            try:
                kernels = self._bench.call(
                    "survey", seconds=max(self._left, 0) if self.kernels else None
                )
            except Crashed:
                raise BuildError("the model crashes as it is, before any tuning") from None
            if not self.kernels:
                self.kernels = kernels
                self._build_seconds = (
                    time.monotonic() - start + 1 + 14 * sum(k.seconds for k in kernels)
                )
        return self._bench

    def _call(self, method: str, *args: Any, seconds: float = float("inf")) -> Any:
        """Gives `Crashed` or `TimeoutError` as a result, and raises the latter at the end of all time."""
        bench = self._started()
        try:
            return bench.call(method, *args, seconds=max(min(seconds, self._left), 0))
        except (Crashed, TimeoutError) as error:
            self.close()
            if self._left <= 0:
                raise TimeoutError from None
            return error

    def run(self) -> None:
        path = self._args.output
        known = {entry.key: entry for entry in tuning_log.read(path)} if path.exists() else {}
        tuning_log.update(path, [])
        print("building and timing the model as it is", file=sys.stderr)
        self._started()
        self.kernels = [k._replace(entry=known.get(k.entry.key, k.entry)) for k in self.kernels]
        tuning_log.update(path, (k.entry for k in self.kernels))
        open_ = {number for number, kernel in enumerate(self.kernels) if kernel.seconds}
        with suppress(TimeoutError):
            while open_ and self._left > self._build_seconds * bool(self._unconfirmed()):
                number = max(open_, key=self._promise)
                if not self._try_next(number):
                    open_.remove(number)
            while self._confirm() and self._left > self._build_seconds:
                pass

    def _promise(self, number: int) -> float:
        kernel = self.kernels[number]
        return kernel.seconds / (1 + len(kernel.entry.tried))

    def _try_next(self, number: int) -> bool:
        entry, label, _ = self.kernels[number]
        best, to_beat = next(iter(_winners(entry).items()), ("", _GAIN))
        candidate = self._call("next_candidate", number, best, list(entry.tried))
        start = time.monotonic()
        if not isinstance(candidate, str) or self._call("prepare", number) is not True:
            return False
        patience = self._patience.setdefault(number, _PATIENCE * (time.monotonic() - start + 2))
        result = self._call("measure", number, candidate, to_beat, seconds=patience)
        if isinstance(result, Exception):
            result = "crashed" if isinstance(result, Crashed) else "hung"
        elif result == "wrong":
            self.close()  # It may have written anywhere.
        self._note(entry, label, candidate, result)
        return True

    def _unconfirmed(self) -> dict[int, str]:
        bests = {n: next(iter(_winners(k.entry)), None) for n, k in enumerate(self.kernels)}
        return {n: c for n, c in bests.items() if c and c not in self.kernels[n].entry.confirmed}

    def _confirm(self) -> bool:
        if not (choices := self._unconfirmed()):
            return False
        ratios = self._call("confirm", choices)
        for number, candidate in choices.items():
            entry, label, _ = self.kernels[number]
            entry.confirmed.append(candidate)
            result = "failed in the model" if isinstance(ratios, Exception) else ratios[number]
            self._note(entry, f"{label} in the model", candidate, result)
        return True

    def _note(self, entry: Entry, label: str, candidate: str, result: float | str) -> None:
        entry.tried[candidate] = round(result, 3) if isinstance(result, float) else result
        _settle(entry)
        tuning_log.update(self._args.output, [entry])
        outcome = f"{result:.2f} of the time" if isinstance(result, float) else f"skipped, {result}"
        print(f"{self._left:4.0f} s left  {label}: <{candidate}> {outcome}", file=sys.stderr)


def _report(kernels: list[Survey], as_json: bool) -> None:
    shares = [_winners(k.entry).get(k.entry.schedule, 1) for k in kernels]
    before, after = (
        sum(k.seconds * s**n for k, s in zip(kernels, shares, strict=True)) for n in (0, 1)
    )
    won = sorted(
        ((k, s) for k, s in zip(kernels, shares, strict=True) if s < 1), key=lambda p: -p[0].seconds
    )
    tried = sum(len(k.entry.tried) for k in kernels)
    if as_json:
        winners = [{"kernel": k.label, "schedule": k.entry.schedule, "share": s} for k, s in won]
        return print_json({"seconds": before, "tuned": after, "tried": tried, "winners": winners})
    if won:
        rows = ([k.label, milliseconds(k.seconds), f"{s:.2f}", k.entry.schedule] for k, s in won)
        print_table(["kernel", ">ms", ">of the time", "schedule"], rows)
    print(
        f"{tried} candidates for {len(kernels)} kernels; {len(won)} won, "
        f"which should take {milliseconds(before)} ms to {milliseconds(after)} ms"
    )


def command(args: Namespace) -> int:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        search = _Search(args, cache)
        try:
            search.run()
        except KeyboardInterrupt:
            print(
                f"note: {args.output} keeps what was found; run this again to go on",
                file=sys.stderr,
            )
            raise
        finally:
            search.close()
    _report(search.kernels, args.json)
    return 0
