"""Times each op under every schedule that suits it, and shows where the cost model chose badly.

For each alternative, a model is compiled with it on all the ops that it suits. The models take turns
on one thread. An op's time is that of its kernel, so it includes whatever is fused into that.
"""

import time
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from xdsl.dialects.builtin import ModuleOp, NameLoc, NoneAttr, StringAttr, UnknownLoc

import tenfold
from benchmarks import cases
from benchmarks.results import progress, save, table
from tenfold.dialects import nn
from tenfold.dialects.nn.function import functions
from tenfold.dialects.nn.scheduling import SCHEDULE, Choice, ScheduleAttr, has_schedule
from tenfold.dialects.nn.shapes import refine_shapes
from tenfold.dialects.text import new_context
from tenfold.errors import ModelError
from tenfold.frontend.sources import load_module
from tenfold.lowering.lower import Lower
from tenfold.lowering.schedules.selection import given_schedule
from tenfold.lowering.select_schedules import SelectSchedules
from tenfold.transforms.optimize import Optimize

ALTERNATIVES = [
    *(Choice(name, ()) for name in ["matmul", "conv", "direct_conv", "attention", "attention_by_columns"]),
    *(Choice("winograd", (("outputs", size),)) for size in "24"),
]  # fmt: skip


@dataclass
class Variant:
    label: str
    model: tenfold.Model
    changed: set[str]
    times: list[Counter[str]] = field(default_factory=list)

    def seconds(self, op: str) -> float:
        return float(np.median([each[op] for each in self.times]))


def scheduled(module: ModuleOp) -> list[nn.Op]:
    return [op for op in module.walk() if isinstance(op, nn.Op) and has_schedule(op)]


def selected(case: cases.Case) -> ModuleOp:
    """The model as `select-schedules` leaves it. Only ops with a schedule have a name: a number."""
    module = load_module(case.path)
    for step in Optimize(), *Lower().stages():
        step.apply(new_context(), module)
        if isinstance(step, SelectSchedules):
            break
    for op in module.walk():
        op.location = UnknownLoc()
    for number, op in enumerate(scheduled(module)):
        op.location = NameLoc(StringAttr(str(number)), NoneAttr())
    return module


def variant(module: ModuleOp, choice: Choice) -> Variant | None:
    module, changed = module.clone(), set[str]()
    function = next(functions(module))
    facts, tuning = refine_shapes(function), Lower().tuning(module, function)
    for number, op in enumerate(scheduled(module)):
        before, op.attributes[SCHEDULE] = op.attributes[SCHEDULE], ScheduleAttr(choice)
        try:
            op.attributes[SCHEDULE] = ScheduleAttr(given_schedule(op, tuning, facts).choice())
        except ModelError:
            op.attributes[SCHEDULE] = before
        if op.attributes[SCHEDULE] != before:
            changed.add(str(number))
    return Variant(str(choice), tenfold.compile(module, threads=1), changed) if changed else None


def measure(case: cases.Case, seconds: float) -> list[dict[str, str]]:
    module, (feeds,) = selected(case), case.feeds.values()
    own = Variant("selected", tenfold.compile(module.clone(), threads=1), set())
    others = [found for choice in ALTERNATIVES if (found := variant(module, choice))]
    end = time.perf_counter() + seconds
    while time.perf_counter() < end or len(own.times) < 5:
        for each in own, *others:
            each.times.append(Counter())
            for call in each.model.profile(feeds, runs=2):
                each.times[-1].update({op: call.seconds / len(call.nodes) for op in call.nodes})
    gains = Counter[tuple[str, ...]]()
    for number, op in enumerate(scheduled(module)):
        suited = [each for each in others if str(number) in each.changed]
        best = min([own, *suited], key=lambda each: each.seconds(str(number)))
        shapes = " ".join(str(list(x.type.shape)) for x in op.tensors[:2])
        key = shapes, op.attributes[SCHEDULE].data.name, best.label
        gains[key] += own.seconds(str(number)) - best.seconds(str(number))
    total = float(np.median([each.total() for each in own.times]))
    rows = [(("all", "", ""), gains.total()), *gains.most_common(3)]
    heads = "model", "operands", "selected", "fastest", "gain"
    return [
        dict(zip(heads, (case.name, *key, f"{gain / total:.1%}"), strict=True))
        for key, gain in rows
    ]


def main() -> None:
    parser = cases.argument_parser("alternatives", __doc__)
    parser.add_argument("--seconds", type=float, default=6, help="of timing for each model")
    args = parser.parse_args()
    found = (measure(cases.zoo_case(name, ["first"]), args.seconds) for name in args.models)
    rows = [progress(row) for each in found for row in each]
    save(args.output, rows, table(rows), ["tenfold"])


if __name__ == "__main__":
    main()
