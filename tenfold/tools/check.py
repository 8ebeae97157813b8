"""Runs a model after each pass, and finds the first pass and value that go wrong."""

from __future__ import annotations

import os
import sys
import traceback
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from tenfold.compiler.passes import apply_pass, verify
from tenfold.dialects import loop, nn
from tenfold.dialects.loop.verifier import entry_of, is_lowered
from tenfold.dialects.nn.blocks import DequantizeBlocks
from tenfold.dialects.signature import signature_of
from tenfold.errors import BuildError, Error, InputError, UnsupportedError
from tenfold.interpreters import loop as loop_interpreter
from tenfold.interpreters import reference
from tenfold.ir.dtypes import Array, is_float
from tenfold.lowering.nominal import Nominal
from tenfold.runtime.buffers import from_buffers, to_buffers
from tenfold.tools import blame, rounding
from tenfold.tools.diagnostics import Diagnostic
from tenfold.tools.differences import agree, difference
from tenfold.tools.display import print_json, print_table, show_shapes
from tenfold.tools.subject import Subject

LOOP_BUDGET = 1_000_000
"""The flops and bytes of a model above which the loop interpreter would take too long."""

_SHOWN_LOSSES = 8


@dataclass(frozen=True)
class Verdict:
    stage: str
    engine: str
    status: Literal["agrees", "rounds", "skipped", "differs", "fails"]
    difference: float | None = None
    detail: str = ""
    notes: list[str] = field(default_factory=list[str])
    pattern: str | None = None

    @property
    def is_fault(self) -> bool:
        return self.status in ("differs", "fails")

    def diagnostic(self) -> Diagnostic:
        culprit = {"onnxruntime": "the imported model", "c": "the C code"}.get(self.engine)
        culprit = "the edited IR" if self.stage == "edit" else culprit
        return Diagnostic("error", self.detail, culprit or f"pass '{self.stage}'", self.notes)


@dataclass(frozen=True, eq=False)
class Trial:
    """One set of inputs, and the outputs that the model as imported gives for it."""

    feeds: Mapping[str, Array]
    inputs: Sequence[Array]
    expected: Sequence[Array]


class Checker:
    """Holds the outputs of a module as it is now, which its later forms must give too."""

    def __init__(
        self, module: ModuleOp, feeds: Sequence[Mapping[str, Array]], subject: Subject
    ) -> None:
        """The model must take the first of the `feeds`. Others that it refuses are left out."""
        if is_lowered(module):
            notes = ["for lowered IR, name the model that it stems from: check IR --against MODEL"]
            raise InputError("this needs a model of nn ops, which say what is right", notes=notes)
        self.module, self.subject, self.signature = module, subject, signature_of(module)
        self.trials = [self._trial(feeds[0])]
        for other in feeds[1:]:
            with suppress(InputError):
                self.trials.append(self._trial(other))
        self.trial = self.trials[0]
        """The one that ran last, and so shows the fault if there is one."""
        self.sound = module
        """The last nn module that was right."""
        self.applied = 0
        """How many passes led to `sound`."""
        self.allowance = 0.0
        """What the rounding of products may add to the tolerance, from the pass that brought it."""
        self.losses: list[rounding.Loss] = []
        self.deviations: list[rounding.Deviation] = []
        """Those of the float outputs on the first inputs, at the last stage that rounds."""

    def _trial(self, feeds: Mapping[str, Array]) -> Trial:
        inputs = self.signature.arrange(feeds)
        return Trial(feeds, inputs, reference.run(self.module, inputs))

    def adopt(self, edited: ModuleOp) -> Verdict:
        """Goes on with IR of any stage, which must give the same outputs."""
        ports = [
            [(port.name, port.dtype, len(port.shape)) for port in (*each.inputs, *each.outputs)]
            for each in (signature_of(edited).declared, self.signature)
        ]
        if ports[0] != ports[1]:
            raise InputError("the two models differ in their inputs or outputs")
        self.module = edited
        return _or_failure("edit", "", partial(self._judged, "edit", edited))

    def _run(
        self, run: Callable[..., Sequence[Array]], module: ModuleOp, trial: Trial
    ) -> Sequence[Array]:
        """Edited IR may hold its states in buffers."""
        signature = signature_of(module)
        if not signature.lengths:
            return run(module, trial.inputs)
        outputs = run(module, to_buffers(signature, trial.inputs, None, None))
        return from_buffers(signature, outputs, are_outputs=True)

    def verdicts(self, stages: Sequence[ModulePass]) -> Iterator[Verdict]:
        """Applies the passes to the module in turn, and then compiles it, until one goes wrong."""
        for number, stage in enumerate(stages):
            earlier: dict[SSAValue, SSAValue] = {}
            if not is_lowered(self.module):
                self.sound, self.applied = self.module.clone(earlier), number
            verdict = _or_failure(stage.name, "", partial(self._after, stage, self.module))
            if verdict.status == "differs" and verdict.engine == "reference":
                modules = self.sound, self.module
                note = blame.first_wrong_value(*modules, earlier, self.trial.inputs, self._agree)
                verdict.notes.extend(filter(None, [note]))
            yield verdict
            if verdict.is_fault:
                return
        if is_lowered(self.module) and not any(
            isinstance(op, loop.Alloc) for op in self.module.walk()
        ):
            yield _or_failure("emit", "c", self._compiled)

    def explained(self, fault: Verdict, stages: Sequence[ModulePass]) -> Verdict:
        """The last verdict on `stages`, with the inputs that show it and the pattern to blame."""
        notes, stage = list(fault.notes), stages[self.applied] if stages else None
        if len(self.trials) > 1:
            notes.append(f"the inputs are {show_shapes(self.trial.feeds)}")
        if stage is None or is_lowered(self.module):
            return replace(fault, notes=notes)
        trials, self.trials = self.trials, [self.trial]
        found = blame.first_wrong_rewrite(
            lambda: _or_failure("", "", partial(self._after, stage, self.sound.clone())).is_fault
        )
        self.trials = trials
        notes += [f"the pattern at fault is '{found[0]}', on the op at {found[1]}"] if found else []
        return replace(fault, notes=notes, pattern=found and found[0])

    def _after(self, stage: ModulePass, module: ModuleOp) -> Verdict:
        apply_pass(stage, module)
        verify(module)
        return self._judged(stage.name, module)

    def _judged(self, stage: str, module: ModuleOp) -> Verdict:
        if rounding.newly_rounded(self.sound, module) and (
            stage == "edit" or not is_lowered(module)
        ):
            return self._rounded(stage, module)
        return self._interpreted(stage, module)

    def _interpreted(self, stage: str, module: ModuleOp) -> Verdict:
        if not is_lowered(module):
            return self._compare(stage, "reference", partial(self._run, reference.run, module))
        works = [self._work(module, trial) for trial in self.trials]
        if min(works) > LOOP_BUDGET:
            detail = f"{min(works):,} flops and bytes; its budget is {LOOP_BUDGET:,}"
            return Verdict(stage, "loop", "skipped", None, detail)
        small = [t for t, work in zip(self.trials, works, strict=True) if work <= LOOP_BUDGET]
        run = partial(loop_interpreter.run, threads=self.subject.threads)
        return self._compare(stage, "loop", partial(self._run, run, module), small)

    def _rounded(self, stage: str, module: ModuleOp) -> Verdict:
        """Judges a pass that rounds products, and sets the allowance for the stages after it.

        Those round other sums up or down, so they may be twice as far off as this one.
        """
        earlier, self.allowance = self.allowance, 1.0
        verdict = self._interpreted(stage, module)
        self.allowance = max(2 * (verdict.difference or 0), earlier)
        if stage != "edit":
            self.losses += rounding.losses(self.sound, module, self.trials[0].inputs)
        return verdict if verdict.is_fault else replace(verdict, status="rounds")

    def _compiled(self) -> Verdict:
        model = self.subject.built(self.module)
        try:
            return self._compare("emit", "c", lambda trial: model.run(None, trial.feeds, seed=0))
        except UnsupportedError as error:  # The code is for another processor.
            return Verdict("emit", "c", "skipped", None, error.message)

    def _work(self, module: ModuleOp, trial: Trial) -> int:
        sizes = Nominal()  # It has a guess for the sizes that depend on data.
        sizes.update(self.signature.bind(trial.inputs))
        calls = [op for op in entry_of(module).walk() if isinstance(op, loop.Call)]
        return sum(sizes(call.flops + call.traffic) for call in calls)

    def _agree(self, actual: Array, expected: Array) -> bool:
        return agree(actual, expected, self.subject.args.tolerance + self.allowance)

    def _compare(
        self,
        stage: str,
        engine: str,
        run: Callable[[Trial], Sequence[Array]],
        trials: Sequence[Trial] = (),
    ) -> Verdict:
        """Only what is within the tolerance itself agrees. What needs the allowance rounds."""
        largest, is_exact = 0.0, True
        for trial in trials or self.trials:
            self.trial = trial
            outputs = list(zip(self.signature.outputs, run(trial), trial.expected, strict=True))
            for port, actual, expected in outputs:
                largest = max(largest, gap := difference(actual, expected))
                if not self._agree(actual, expected):
                    detail = f"output '{port.name}' {_explain(actual, expected)}"
                    return Verdict(stage, engine, "differs", gap, detail)
                is_exact &= agree(actual, expected, self.subject.args.tolerance)
            if self.allowance and trial is self.trials[0]:
                floats = (each for each in outputs if is_float(each[0].dtype) and each[2].size)
                self.deviations = [rounding.Deviation.of(p.name, *pair) for p, *pair in floats]
        return Verdict(stage, engine, "agrees" if is_exact else "rounds", largest)

    def against_onnxruntime(self, path: Path) -> Verdict:
        def skipped(why: str) -> Verdict:
            return Verdict("import", "onnxruntime", "skipped", None, why)

        if path.suffix.lower() != ".onnx":
            return skipped("it reads only .onnx")
        if any(isinstance(op, nn.Random) for op in self.sound.walk()):
            return skipped("it draws other random numbers")
        if any(isinstance(op, DequantizeBlocks) and op.int8_products for op in self.sound.walk()):
            return skipped("it rounds activations to int8")
        if not find_spec("onnxruntime"):
            return skipped("it is not installed")
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        peer = import_module("onnxruntime")
        peer.set_default_logger_severity(4)
        options = peer.SessionOptions()
        options.graph_optimization_level = peer.GraphOptimizationLevel.ORT_DISABLE_ALL
        outputs: dict[Trial, list[Array]] = {}
        try:
            session = peer.InferenceSession(path, options)
            for trial in self.trials:
                outputs[trial] = [*map(_as_tensor, session.run(None, dict(trial.feeds)))]
        except Exception as error:
            if not outputs:
                return skipped(f"it refuses: {str(error).splitlines()[0]}")
        return self._compare("import", "onnxruntime", outputs.__getitem__, list(outputs))


def _as_tensor(output: Array | list[dict[object, float]]) -> Array:
    """onnxruntime gives the result of a ZipMap as a dict for each row."""
    return np.array([[*r.values()] for r in output], "f") if isinstance(output, list) else output


def _or_failure(stage: str, engine: str, judge: Callable[[], Verdict]) -> Verdict:
    """The verdict of `judge`, or else one that holds the exception that a faulty pass raised."""
    try:
        return judge()
    except BuildError:
        raise
    except Error as error:
        return Verdict(stage, engine, "fails", None, str(error))
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        notes = [f"raised at {frame.filename}:{frame.lineno}"]
        return Verdict(stage, engine, "fails", None, f"{type(error).__name__}: {error}", notes)


def _explain(actual: Array, expected: Array) -> str:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return f"is {actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
    a, b = actual.astype(np.float64), expected.astype(np.float64)
    with np.errstate(invalid="ignore"):
        gaps = np.where((a == b) | (np.isnan(a) & np.isnan(b)), actual != expected, np.abs(a - b))
    worst = int(np.argmax(np.where(np.isnan(a) & np.isnan(b), 0, gaps)))
    index = list(map(int, np.unravel_index(worst, a.shape)))
    return f"is {actual.flat[worst]!s} at {index}, where the reference has {expected.flat[worst]!s}"


def command(args: Namespace) -> int:
    subject = Subject(args)
    original = (
        Subject(Namespace(**vars(args) | {"model": args.against})) if args.against else subject
    )
    module, trials = original.imported_with_trials()
    checker = Checker(module, trials, subject)
    verdicts = [checker.against_onnxruntime(original.args.model)]
    if args.against:
        module = subject.module()
        verdicts.append(checker.adopt(module))
    stages, start = subject.stages(module, args.passes), len(verdicts)
    if not (args.against and verdicts[-1].is_fault):
        verdicts += checker.verdicts(stages)
    if len(verdicts) > start and verdicts[-1].is_fault:
        verdicts[-1] = checker.explained(verdicts[-1], stages)
    faults = [verdict for verdict in verdicts if verdict.is_fault]
    losses = sorted(checker.losses, reverse=True)
    if args.json:
        report: dict[str, object] = {
            "ok": not faults,
            "stages": [vars(verdict) for verdict in verdicts],
        }
        report["outputs"] = [each._asdict() for each in checker.deviations]
        print_json(report | {"rounding": [loss._asdict() for loss in losses]})
    else:
        print_table(["stage", "engine", "result", "difference"], map(_cells, verdicts))
        if deviations := checker.deviations[:_SHOWN_LOSSES]:
            heads = "relative error", "least cosine", "same largest", "divergence as logits"
            print("\nWhat rounding does to the outputs:")
            print_table(["output", *(f">{h}" for h in heads)], (d.cells() for d in deviations))
        if losses:
            rows = ([f"{error:.1e}", place] for error, place in losses[:_SHOWN_LOSSES])
            print(f"\n{len(losses)} ops round their operands. These lose most:")
            print_table(["relative error", "nodes"], rows)
    for fault in faults:
        if fault.engine != "onnxruntime" and not args.against:
            fault.notes.append("tenfold reduce, with the same arguments, makes a small test of it")
        print(fault.diagnostic(), file=sys.stderr)
    return int(bool(faults))


def _cells(verdict: Verdict) -> list[str]:
    figure = "" if verdict.difference is None else f"{verdict.difference:.1e}"
    note = verdict.detail if verdict.status == "skipped" else figure
    return [verdict.stage, verdict.engine, verdict.status, note]
