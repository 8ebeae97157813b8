"""The pipelines from nn ops to loops. The IR after each step prints, parses and runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from xdsl.passes import ModulePass

from tenfold.lowering.bufferize import Bufferize
from tenfold.lowering.decompose import Decompose
from tenfold.lowering.expand_gemm.expand_gemm import ExpandGemm
from tenfold.lowering.expand_schedules import ExpandSchedules
from tenfold.lowering.fuse_kernels import FuseKernels
from tenfold.lowering.lower_precision import LowerPrecision
from tenfold.lowering.narrow_weights import NarrowWeights
from tenfold.lowering.plan_memory import PlanMemory
from tenfold.lowering.prepare_integers import PrepareIntegers
from tenfold.lowering.select_schedules import SelectSchedules
from tenfold.lowering.state_in_place import StateInPlace
from tenfold.lowering.tuning import LoweringPass
from tenfold.lowering.vectorize.vectorize import Vectorize
from tenfold.transforms.cse import CSE
from tenfold.transforms.hoist_slices import HoistSlices
from tenfold.transforms.inline import SelectMain
from tenfold.transforms.pipeline import Pipeline
from tenfold.transforms.places import plugins_at


@dataclass(frozen=True)
class ConvertToLoops(LoweringPass, Pipeline):
    """Runs bufferize, expand-schedules, expand-gemm and vectorize."""

    name = "convert-to-loops"

    def stages(self) -> Sequence[ModulePass]:
        return [
            step(**asdict(self)) for step in (Bufferize, ExpandSchedules, ExpandGemm, Vectorize)
        ]


@dataclass(frozen=True)
class Lower(LoweringPass, Pipeline):
    """Lowers nn ops to kernels of loops, scheduled for a target."""

    name = "lower"

    def stages(self) -> Sequence[ModulePass]:
        options = asdict(self)
        late = plugins_at("before-select-schedules", **options)
        return [
            SelectMain(),
            HoistSlices(),
            StateInPlace(),
            *plugins_at("before-lower", **options),
            PrepareIntegers(**options),
            Decompose(),
            CSE(),
            *([*late, Decompose()] if late else []),  # Plugins may bring ops that decompose.
            LowerPrecision(**options),
            NarrowWeights(),
            SelectSchedules(**options),
            *plugins_at("after-select-schedules", **options),
            FuseKernels(**options),
            ConvertToLoops(**options),
            PlanMemory(self.hints),
        ]
