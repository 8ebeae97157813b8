"""Gives each kernel the schedule that won for it in a log of `tenfold tune`.

    %y = nn.matmul %x, %w {schedule = #nn.schedule<matmul, tile = 6x16, block = 24x256>}
    ---
    %y = nn.matmul %x, %w {schedule = #nn.schedule<matmul, tile = 6x16, block = 96x256>}

An op keeps a schedule that `select-schedules` would not have given it, since that is a request.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from tenfold.dialects.nn.function import functions
from tenfold.dialects.nn.scheduling import Choice
from tenfold.dialects.nn.shapes import refine_shapes
from tenfold.errors import InputError, printable
from tenfold.ir.syntax import TextError, read_all
from tenfold.lowering.tunable import Tunable, tunables
from tenfold.lowering.tuning import LoweringPass
from tenfold.support import host, stamps, tuning_log
from tenfold.support.tuning_log import Entry
from tenfold.targets import DETECTED
from tenfold.transforms import record
from tenfold.transforms.rewriter import Decline

_FARTHEST = 4
"""A winner is not taken where a hint says that a size is so many times larger or smaller."""


@dataclass(frozen=True)
class ApplyTuning(LoweringPass):
    """Replaces the schedules of kernels with the winners of a tuning log."""

    name = "apply-tuning"
    tuning: str = ""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not self.tuning:
            raise InputError("apply-tuning needs the option tuning, which names a log")
        stamps.note(self.tuning)
        log, suited = dict[str, list[Entry]](), list[bool]()
        for entry in tuning_log.read(Path(self.tuning)):
            log.setdefault(entry.kernel, []).append(entry)
        hinted = {hint.rpartition("=")[0] for hint in self.options(op).hints}
        for function in functions(op):
            tuning = self.tuning_for(op, function)
            for kernel in tunables(function.body.block, tuning, refine_shapes(function)):
                suited.append(kernel.text in log and self._tune(kernel, log[kernel.text], hinted))
        if suited and not any(suited):
            message = f"{self.tuning}: no entry is for a kernel of this model, with its options and target"
            warnings.warn(printable(message), stacklevel=1)

    def _tune(self, kernel: Tunable, entries: Sequence[Entry], hinted: set[str]) -> bool:
        """Tells whether an entry applies, even if the default has won in it."""
        op = kernel.subject
        try:
            entry = self._nearest(kernel, entries, hinted)
            if entry.schedule:
                if not kernel.is_open:
                    raise Decline("the op has a schedule that was asked for")
                kernel.give(read_all(entry.schedule, Choice.read))
                record.count(self.name, "tuned kernels")
                record.remark(self.name, op.location, f"{op.name}: tuned to <{entry.schedule}>")
        except (Decline, TextError) as reason:
            record.remark(
                self.name, op.location, f"{op.name}: the log's entry is skipped: {reason}"
            )
            return False
        return True

    def _nearest(self, kernel: Tunable, entries: Sequence[Entry], hinted: set[str]) -> Entry:
        tuning, here = kernel.tuning, host.processor_name()
        options = tuning.target.name, tuning.precision, tuning.optimize, len(kernel.symbols)
        alike = [e for e in entries if (e.target, e.precision, e.optimize, len(e.sizes)) == options]
        if not alike:
            raise Decline("it is for another target, precision or goal")
        # A target that is named may be another machine's, on which the log was made.
        if self.target in DETECTED and all(entry.processor != here for entry in alike):
            raise Decline(f"it is for the processor {alike[0].processor}")

        def distances(entry: Entry) -> dict[str, float]:
            pairs = zip(kernel.symbols, entry.sizes, strict=True)
            return {n: abs(math.log(max(size, 1) / max(tuning.nominal[n], 1))) for n, size in pairs}

        def rank(entry: Entry) -> tuple[object, ...]:
            return entry.processor != here, sum(distances(entry).values()), -entry.threads

        entry = min(reversed(alike), key=rank)
        for name, distance in distances(entry).items():
            if name in hinted and distance > math.log(_FARTHEST):
                raise Decline(f"it is for another size of {name}")
        return entry
