"""The pipelines from nn ops to loops. The IR after each step prints, parses and runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tenfold.lowering.bufferize import Bufferize
from tenfold.lowering.decompose import Decompose
from tenfold.lowering.expand_schedules import ExpandSchedules
from tenfold.lowering.fuse_kernels import FuseKernels
from tenfold.lowering.machine import machine_of
from tenfold.lowering.narrow_weights import NarrowWeights
from tenfold.lowering.plan_memory import PlanMemory
from tenfold.lowering.select_schedules import SelectSchedules
from tenfold.lowering.state_in_place import StateInPlace
from tenfold.lowering.tuning import LoweringPass, entries, recorded_options
from tenfold.targets import get_target
from tenfold.transforms.cse import CSE
from tenfold.transforms.hoist_slices import HoistSlices
from tenfold.transforms.inline import SelectMain
from tenfold.transforms.pipeline import Pipeline
from tenfold.transforms.places import plugins_at


@dataclass(frozen=True)
class _MachinePipeline(LoweringPass, Pipeline):
    """Some of its stages are a machine's: that of the IR's own target, if it has one."""

    def fitted(self, module: ModuleOp) -> Pipeline:
        is_open = recorded_options(module) is None and not entries(module)
        return self if is_open else replace(self, target=self.options(module).target)


@dataclass(frozen=True)
class ConvertToLoops(_MachinePipeline):
    """Runs bufferize, expand-schedules, and the machine's late passes."""

    name = "convert-to-loops"

    def stages(self) -> Sequence[ModulePass]:
        late = machine_of(get_target(self.target)).late_passes
        return [step(**asdict(self)) for step in (Bufferize, ExpandSchedules, *late)]


@dataclass(frozen=True)
class Lower(_MachinePipeline):
    """Lowers nn ops to kernels of loops, scheduled for a target."""

    name = "lower"

    def stages(self) -> Sequence[ModulePass]:
        options, machine = asdict(self), machine_of(get_target(self.target))
        early = plugins_at("before-select-schedules", **options)
        late = plugins_at("after-select-schedules", **options)
        # A plugin's pass may bring ops that need the step before it again.
        return [
            SelectMain(),
            HoistSlices(),
            StateInPlace(),
            *plugins_at("before-lower", **options),
            *(step(**options) for step in machine.before_decompose),
            Decompose(**options),
            CSE(),
            *([*early, Decompose(**options)] if early else []),
            *(step(**options) for step in machine.after_decompose),
            NarrowWeights(**options),
            SelectSchedules(**options),
            *([*late, SelectSchedules(**options)] if late else []),
            FuseKernels(**options),
            ConvertToLoops(**options),
            PlanMemory(self.hints),
        ]
