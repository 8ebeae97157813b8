"""Builds, checks and times kernels for the search. It lives in a process of its own."""

from __future__ import annotations

import time
from argparse import Namespace
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np
from xdsl.dialects.builtin import ModuleOp, NameLoc, NoneAttr, StringAttr, UnknownLoc

from tenfold.compiler import plugins
from tenfold.compiler.engines import engine_for
from tenfold.compiler.passes import apply_pass
from tenfold.compiler.request import Request
from tenfold.dialects.loop.verifier import is_lowered
from tenfold.dialects.nn.function import main_function
from tenfold.dialects.nn.op import arguments
from tenfold.dialects.nn.scheduling import Choice, schedule_of
from tenfold.dialects.nn.shapes import refine_shapes
from tenfold.errors import Error, InputError
from tenfold.ir import dtypes
from tenfold.ir.dtypes import Array
from tenfold.ir.syntax import TextError, read_all
from tenfold.lowering.fuse_kernels import FuseKernels
from tenfold.lowering.nominal import Nominal
from tenfold.lowering.tunable import Tunable, tunables
from tenfold.lowering.weights import is_weight
from tenfold.runtime.buffers import to_buffers
from tenfold.runtime.native import Native
from tenfold.runtime.profiling import Stopwatch
from tenfold.support import host, stamps
from tenfold.support.collector import without_collector
from tenfold.support.tuning_log import Entry
from tenfold.tools.differences import agree
from tenfold.tools.subject import Subject
from tenfold.tools.tune import alone
from tenfold.transforms.rewriter import Decline

_LARGEST_CACHE = 2**27
_LAP_SECONDS = 0.1
"""How long a candidate is timed at first. One that looks better gets four times that again."""
_HOPELESS = 1.5


class Survey(NamedTuple):
    """One distinct kernel of the model."""

    entry: Entry
    label: str
    seconds: float
    """Of all its calls in a run."""


@dataclass
class _Default:
    """A kernel alone, under the schedule that it has."""

    inputs: Sequence[Array]
    watch: Stopwatch
    is_cold: bool


@contextmanager
def opened(args: Namespace) -> Generator[Workbench]:
    with stamps.recording(), plugins.using(args.plugin):
        yield Workbench(Subject(args))


def _kernels(module: ModuleOp) -> list[Tunable]:
    function = main_function(module)
    tuning = FuseKernels().tuning_for(module, function)
    return list(tunables(function.body.block, tuning, refine_shapes(function)))


def _choice(text: str) -> Choice:
    return read_all(text, Choice.read)


class Workbench:
    """Kernels go by their numbers in the survey."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._module, self._feeds = module, _ = subject.imported(keeps_state=True)
        if is_lowered(module):
            raise InputError("this IR is lowered, so its schedules cannot change any more")
        stages = subject.stages(module)
        middle = next(n for n, stage in enumerate(stages, 1) if isinstance(stage, FuseKernels))
        with without_collector():
            for stage in stages[:middle]:
                apply_pass(stage, module)
        self._later, self._all = stages[middle:], _kernels(module)
        self._kernels = list({k.text: k for k in self._all if k.is_open}.values())
        self._defaults: dict[int, _Default] = {}
        self._whole: Stopwatch | None = None
        self._sizes, self._ballast = Nominal(), np.zeros(0, np.uint64)

    def _built(self, module: ModuleOp) -> Native:
        with without_collector():
            for stage in self._later:
                apply_pass(stage, module)
        subject = self._subject
        return cast(Native, engine_for(Request(module), "c", subject.threads, subject.device))

    def _model(self, choices: Mapping[int, str]) -> tuple[Native, list[Array]]:
        """The whole model and its inputs. The nodes of a call are the numbers of its kernels."""
        module, numbers = self._module.clone(), {k.text: n for n, k in enumerate(self._kernels)}
        for op in module.walk():
            op.location = UnknownLoc()
        for kernel in _kernels(module):
            if (number := numbers.get(kernel.text)) is not None and kernel.is_open:
                kernel.op.location = NameLoc(StringAttr(str(number)), NoneAttr())
                with suppress(Decline):  # Its weights may not allow what an equal kernel's do.
                    if number in choices:
                        kernel.give(_choice(choices[number]))
        signature = (engine := self._built(module)).signature
        return engine, to_buffers(signature, signature.declared.arrange(self._feeds), None, None)

    def _lap(self, watch: Stopwatch) -> Array:
        """The seconds of each kernel. Those that share a launch share its time."""
        seconds = np.zeros(len(self._kernels))
        for call, own in zip(watch.calls, watch.lap(), strict=True):
            for node in call.nodes:
                seconds[int(node)] += own / len(call.nodes)
        return seconds

    def survey(self) -> list[Survey]:
        engine, inputs = self._model({})
        self._whole = whole = Stopwatch(engine, inputs)
        self._sizes.update(self._all[0].tuning.nominal if self._all else {})
        self._sizes.update(engine.signature.bind(inputs))
        # A run reads all weights before it comes back to those of one kernel.
        ballast = 0 if engine.device else min(engine.weights.size, _LARGEST_CACHE)
        self._ballast = np.ones(ballast // 8, np.uint64)
        (times,) = _laps([lambda: self._lap(whole)], 3 * _LAP_SECONDS)
        processor = engine.device.name if engine.device else host.processor_name()
        found: list[Survey] = []
        for kernel, seconds in zip(self._kernels, np.median(times, 0), strict=True):
            tuning, op = kernel.tuning, kernel.subject
            options = (
                tuning.target.name,
                processor,
                engine.threads,
                tuning.precision,
                tuning.optimize,
            )
            entry = Entry(kernel.text, *options, [self._sizes[name] for name in kernel.symbols])
            shape = [self._sizes(size) for size in op.outputs[0].type.shape]
            found.append(Survey(entry, f"{op.name} {shape}", float(seconds)))
        return found

    def next_candidate(self, number: int, best: str, tried: Sequence[str]) -> str | None:
        kernel = self._kernels[number]
        try:
            start = _choice(best) if best else None
        except TextError:
            start = None
        own = schedule_of(kernel.subject)
        actual = replace(kernel.tuning, nominal=self._sizes)
        found = kernel.candidates(start or (own and Choice(own.name)), actual)
        return next((text for text in map(str, found) if text not in tried), None)

    def prepare(self, number: int) -> bool:
        """Builds the default, and tells whether there are made-up inputs on which it runs."""
        if number not in self._defaults:
            module = alone.module_of(kernel := self._kernels[number], self._module)
            types = [x.type for x in arguments(main_function(module).body.block)]
            engine, is_cold = self._built(module), any(map(is_weight, kernel.op.tensors))
            for caution in alone.CAUTIONS:
                inputs = [alone.noise(type_, self._sizes, caution) for type_ in types]
                with suppress(InputError):
                    self._defaults[number] = own = _Default(
                        inputs, Stopwatch(engine, inputs), is_cold
                    )
                    floats = (y for y in own.watch.outputs if dtypes.is_float(y.dtype))
                    if not any(np.isnan(y).any() for y in floats):
                        break
        return number in self._defaults

    def measure(self, number: int, candidate: str, to_beat: float) -> float | str:
        """Its time as a share of the default's, or why it has none."""
        default, module = (
            self._defaults[number],
            alone.module_of(self._kernels[number], self._module),
        )
        try:
            _kernels(module)[0].give(_choice(candidate))
            watch = Stopwatch(self._built(module), default.inputs)
        except (Error, Decline) as error:
            return f"refused: {error.message if isinstance(error, Error) else error}"
        if not all(map(agree, watch.outputs, default.watch.outputs)):
            return "wrong"

        def lap(timed: Stopwatch) -> Array:
            if default.is_cold:
                for array in self._ballast[::8], *default.inputs:
                    array.any() if array.dtype == bool else array.sum()
            return timed.lap().sum()

        def ratio(seconds: float, least: int) -> float:
            usual, own = _laps([lambda: lap(default.watch), lambda: lap(watch)], seconds, least)
            return float(np.median(own / np.maximum(usual, 1e-9)))

        if (found := ratio(0, 2)) > _HOPELESS or (found := ratio(_LAP_SECONDS, 3)) >= to_beat:
            return found
        return ratio(4 * _LAP_SECONDS, 7)

    def confirm(self, choices: Mapping[int, str]) -> dict[int, float]:
        """The times of these candidates in the whole model, as shares of the defaults'."""
        default, tuned = self._whole, Stopwatch(*self._model(choices))
        assert default is not None
        usual, own = _laps(
            [lambda: self._lap(default), lambda: self._lap(tuned)], 10 * _LAP_SECONDS, 7
        )
        ratios = np.median(own / np.maximum(usual, 1e-9), 0)
        return {number: float(ratios[number]) for number in choices}


def _laps(runs: Sequence[Callable[[], Array]], seconds: float, least: int = 3) -> list[Array]:
    """They take turns, so that a change in the machine's load meets all alike."""
    times, end = [list[Array]() for _ in runs], time.perf_counter() + seconds
    while len(times[0]) < least or time.perf_counter() < end:
        for own, run in zip(times, runs, strict=True):
            own.append(run())
    return [np.array(own) for own in times]
