"""The pipelines from nn ops to loops. The IR after each step prints, parses and runs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import cast

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tenfold.lowering.apply_tuning import ApplyTuning
from tenfold.lowering.bufferize import Bufferize
from tenfold.lowering.decompose import Decompose
from tenfold.lowering.expand_schedules import ExpandSchedules
from tenfold.lowering.fuse_kernels import FuseKernels
from tenfold.lowering.keep_float import KeepFloat
from tenfold.lowering.machine import Machine, machine_of
from tenfold.lowering.narrow_weights import NarrowWeights
from tenfold.lowering.plan_memory import PlanMemory
from tenfold.lowering.quantize_weights import QuantizeWeights
from tenfold.lowering.select_schedules import SelectSchedules
from tenfold.lowering.share_weights import ShareWeights
from tenfold.lowering.state_in_place import StateInPlace
from tenfold.lowering.tuning import LoweringPass, entries, recorded_options
from tenfold.targets import get_target
from tenfold.transforms.cse import CSE
from tenfold.transforms.inline import SelectMain
from tenfold.transforms.pipeline import Pipeline
from tenfold.transforms.places import Stage, plugins_at


@dataclass(frozen=True)
class _MachinePipeline(LoweringPass, Pipeline):
    """Some of its stages are a machine's: that of the IR's own target, if it has one."""

    def fitted(self, module: ModuleOp) -> Pipeline:
        is_open = recorded_options(module) is None and not entries(module)
        return self if is_open else replace(self, target=self.options(module).target)


def _graph_steps(machine: Machine) -> list[type[ModulePass]]:
    before, after = machine.before_decompose, machine.after_decompose
    steps = [SelectMain, StateInPlace, *before, Decompose, CSE, *after, QuantizeWeights]
    return [*steps, NarrowWeights, SelectSchedules, ShareWeights, FuseKernels]


def _loop_steps(machine: Machine) -> list[type[ModulePass]]:
    return [Bufferize, ExpandSchedules, *machine.late_passes]


def places(machine: Machine) -> dict[str, Stage]:
    """Those before and after each step, with what a plugin sees there."""
    steps = *_graph_steps(machine), *_loop_steps(machine), PlanMemory
    found, stage = dict[str, Stage](), cast(Stage, "graph")
    for step in steps:
        found[f"before-{step.name}"] = stage
        stage = "scheduled" if step is SelectSchedules else "loops" if step is Bufferize else stage
        found[f"after-{step.name}"] = stage
    return found


def _like(step: type[ModulePass], pipeline: Pipeline) -> ModulePass:
    return step(**{field.name: getattr(pipeline, field.name) for field in fields(step)})


def _with_plugins(steps: Iterable[type[ModulePass]], pipeline: Pipeline) -> list[ModulePass]:
    given, stages = asdict(pipeline), list[ModulePass]()
    for step in steps:
        before, after = (plugins_at(f"{side}-{step.name}", **given) for side in ("before", "after"))
        # A plugin's pass may bring ops that need an earlier step again.
        if step is SelectSchedules:
            before += [_like(Decompose, pipeline)] * bool(before)
            after += [_like(SelectSchedules, pipeline)] * bool(after)
        if step is StateInPlace:
            after += plugins_at("before-lower", **given)
        stages += [*before, _like(step, pipeline), *after]
    return stages


@dataclass(frozen=True)
class ConvertToLoops(_MachinePipeline):
    """Runs bufferize, expand-schedules, and the machine's late passes."""

    name = "convert-to-loops"

    def stages(self) -> Sequence[ModulePass]:
        return _with_plugins(_loop_steps(machine_of(get_target(self.target))), self)


@dataclass(frozen=True)
class Lower(_MachinePipeline):
    """Lowers nn ops to kernels of loops, scheduled for a target."""

    name = "lower"
    tuning: str = ""
    keep_float: tuple[str, ...] = ()

    def stages(self) -> Sequence[ModulePass]:
        return [
            *[_like(KeepFloat, self)] * bool(self.keep_float),
            *_with_plugins(_graph_steps(machine_of(get_target(self.target))), self),
            *[_like(ApplyTuning, self)] * bool(self.tuning),
            _like(ConvertToLoops, self),
            *_with_plugins([PlanMemory], self),
        ]
