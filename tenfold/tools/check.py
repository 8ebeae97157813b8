"""Runs a model after each pass, and finds the first pass and value that go wrong."""

from __future__ import annotations

import math
import os
import sys
import traceback
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

import tenfold
from tenfold.compiler.driver import signature_of
from tenfold.dialects import loop, nn
from tenfold.dialects.loop.verifier import entry_of, is_lowered
from tenfold.dialects.nn.function import main_function
from tenfold.dialects.text import verify_module
from tenfold.errors import BuildError, Error, InputError
from tenfold.interpreters import loop as loop_interpreter
from tenfold.interpreters import reference
from tenfold.ir import dtypes
from tenfold.ir.declarative import describe
from tenfold.ir.dtypes import Array
from tenfold.lowering.nominal import Nominal
from tenfold.tools import passes
from tenfold.tools.diagnostics import Diagnostic
from tenfold.tools.display import print_json, print_table
from tenfold.tools.subject import Subject

LOOP_BUDGET = 1_000_000
"""The flops and bytes of a model above which the loop interpreter would take too long."""


@dataclass(frozen=True)
class Verdict:
    stage: str
    engine: str
    status: Literal["agrees", "skipped", "differs", "fails"]
    difference: float | None = None
    detail: str = ""
    notes: list[str] = field(default_factory=list[str])

    @property
    def is_fault(self) -> bool:
        return self.status in ("differs", "fails")

    def diagnostic(self) -> Diagnostic:
        culprit = {"onnxruntime": "the imported model", "c": "the C code"}.get(self.engine)
        return Diagnostic("error", self.detail, culprit or f"pass '{self.stage}'", self.notes)


def difference(actual: Array, expected: Array) -> float:
    """As a share of the largest finite value. What must be equal and is not is infinitely far."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return math.inf
    if not dtypes.is_float(expected.dtype):
        return 0.0 if np.array_equal(actual, expected) else math.inf
    a, b = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(a) & np.isfinite(b)
    if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
        return math.inf
    gap, largest = (float(np.abs(x).max(initial=0)) for x in (a[finite] - b[finite], b[finite]))
    return gap / (largest or 1)


class Checker:
    """Holds the outputs of a module as it is now, which its later forms must give too."""

    def __init__(
        self, module: ModuleOp, feeds: Mapping[str, Array], tolerance: float, threads: int
    ) -> None:
        if is_lowered(module):
            raise InputError("this needs a model of nn ops, which say what is right")
        self.module, self.feeds, self.tolerance, self.threads = module, feeds, tolerance, threads
        self.signature = signature_of(module)
        self.inputs = self.signature.arrange(feeds)
        self.expected = reference.run(module, self.inputs)
        self.sound = module
        """The last nn module that was right."""
        self.applied = 0
        """How many passes led to `sound`."""

    def verdicts(self, stages: Sequence[ModulePass]) -> Iterator[Verdict]:
        """Applies the passes to the module in turn, and then compiles it, until one goes wrong."""
        for number, stage in enumerate(stages):
            earlier: dict[SSAValue, SSAValue] = {}
            if not is_lowered(self.module):
                self.sound, self.applied = self.module.clone(earlier), number
            yield (verdict := self._judge(stage, earlier))
            if verdict.is_fault:
                return
        if is_lowered(self.module) and not any(
            isinstance(op, loop.Alloc) for op in self.module.walk()
        ):
            yield self._judge(None, {})

    def _judge(self, stage: ModulePass | None, earlier: dict[SSAValue, SSAValue]) -> Verdict:
        """Without a stage, it is the turn of the C code."""
        name, engine = (stage.name, "") if stage else ("emit", "c")
        try:
            if stage is None:
                model = tenfold.compile(self.module, threads=self.threads)
                return self._compare(name, engine, model.run(None, self.feeds, seed=0))
            passes.apply(stage, self.module)
            verify_module(self.module)
            engine = "loop" if is_lowered(self.module) else "reference"
            if engine == "reference":
                verdict = self._compare(name, engine, reference.run(self.module, self.inputs))
                if verdict.is_fault:
                    verdict.notes.extend(self._first_wrong_value(earlier))
                return verdict
            if (work := self._work()) > LOOP_BUDGET:
                detail = f"{work:,} flops and bytes; its budget is {LOOP_BUDGET:,}"
                return Verdict(name, engine, "skipped", None, detail)
            return self._compare(
                name, engine, loop_interpreter.run(self.module, self.inputs, self.threads)
            )
        except BuildError:
            raise
        except Error as error:
            return Verdict(name, engine, "fails", None, str(error))
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            notes = [f"raised at {frame.filename}:{frame.lineno}"]
            return Verdict(name, engine, "fails", None, f"{type(error).__name__}: {error}", notes)

    def _work(self) -> int:
        sizes = Nominal()  # It has a guess for the sizes that depend on data.
        sizes.update(self.signature.bind(self.inputs))
        calls = [op for op in entry_of(self.module).walk() if isinstance(op, loop.Call)]
        return sum(sizes(call.flops + call.traffic) for call in calls)

    def _agree(self, actual: Array, expected: Array) -> bool:
        """A half cannot be closer than its own rounding."""
        rounding = {dtypes.F16: 2**-9, dtypes.BF16: 2**-6}.get(expected.dtype, 0)
        return difference(actual, expected) <= self.tolerance + rounding

    def _compare(self, stage: str, engine: str, outputs: Sequence[Array]) -> Verdict:
        triples = list(zip(self.signature.outputs, outputs, self.expected, strict=True))
        for port, actual, expected in triples:
            if not self._agree(actual, expected):
                detail = f"output '{port.name}' {_explain(actual, expected)}"
                return Verdict(stage, engine, "differs", difference(actual, expected), detail)
        return Verdict(
            stage, engine, "agrees", max((difference(a, e) for _, a, e in triples), default=0)
        )

    def _first_wrong_value(self, earlier: Mapping[SSAValue, SSAValue]) -> list[str]:
        """Finds the first op that survived the pass and went wrong, then the operand to blame."""
        before, after = (values_of(module, self.inputs) for module in (self.sound, self.module))
        block, old_block = (main_function(m).body.block for m in (self.module, self.sound))
        for op in block.ops:
            if op is block.last_op:
                old = old_block.last_op
            elif op.results and (result := earlier.get(op.results[0])) is not None:
                if self._agree(after[op.results[0]], before[result]):
                    continue
                old = result.owner
            else:
                continue
            assert isinstance(old, Operation)
            olds = [before[value] for value in old.operands]
            wrong = (v for v in op.operands if not any(self._agree(after[v], a) for a in olds))
            if (value := next(wrong, op.results[0] if op.results else None)) is not None:
                owner = value.owner if isinstance(value.owner, Operation) else op
                place = describe(owner.location) or "an unknown place"
                return [f"the first wrong value is the {value.type} of {owner.name}, at {place}"]
        return []

    def against_onnxruntime(self, path: Path) -> Verdict:
        def skipped(why: str) -> Verdict:
            return Verdict("import", "onnxruntime", "skipped", None, why)

        if path.suffix.lower() != ".onnx":
            return skipped("it reads only .onnx")
        if any(isinstance(op, nn.Random) for op in self.sound.walk()):
            return skipped("it draws other random numbers")
        if not find_spec("onnxruntime"):
            return skipped("it is not installed")
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        peer = import_module("onnxruntime")
        peer.set_default_logger_severity(4)
        options = peer.SessionOptions()
        options.graph_optimization_level = peer.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            outputs = peer.InferenceSession(path, options).run(None, dict(self.feeds))
        except Exception as error:
            return skipped(f"it refuses: {str(error).splitlines()[0]}")
        return self._compare("import", "onnxruntime", outputs)


def values_of(module: ModuleOp, inputs: Sequence[Array]) -> dict[SSAValue, Array]:
    """Every value of a run on the reference engine."""
    values = dict[SSAValue, Array](zip(main_function(module).body.block.args, inputs, strict=True))
    reference.run(
        module, inputs, lambda op, arrays: values.update(zip(op.results, arrays, strict=True))
    )
    return values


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
    checker = Checker(*subject.imported(), args.tolerance, subject.threads)
    stages = subject.stages(args.passes)
    verdicts = [checker.against_onnxruntime(args.model), *checker.verdicts(stages)]
    faults = [verdict for verdict in verdicts if verdict.is_fault]
    if args.json:
        print_json({"ok": not faults, "stages": [vars(verdict) for verdict in verdicts]})
    else:
        print_table(["stage", "engine", "result", "difference"], map(_cells, verdicts))
    for fault in faults:
        if fault.engine != "onnxruntime":
            fault.notes.append("tenfold reduce, with the same arguments, makes a small test of it")
        print(fault.diagnostic(), file=sys.stderr)
    return int(bool(faults))


def _cells(verdict: Verdict) -> list[str]:
    figure = "" if verdict.difference is None else f"{verdict.difference:.1e}"
    note = verdict.detail if verdict.status == "skipped" else figure
    return [verdict.stage, verdict.engine, verdict.status, note]
