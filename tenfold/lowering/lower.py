"""The pipeline from nn ops to loops. The IR after each stage prints, parses and runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from xdsl.passes import ModulePass

from tenfold.lowering.convert_to_loops import ConvertToLoops
from tenfold.lowering.decompose import Decompose
from tenfold.lowering.fuse_kernels import FuseKernels
from tenfold.lowering.plan_memory import PlanMemory
from tenfold.lowering.prepare_integers import PrepareIntegers
from tenfold.lowering.tuning import LoweringPass
from tenfold.transforms.cse import CSE
from tenfold.transforms.pipeline import Pipeline
from tenfold.transforms.places import plugins_at


@dataclass(frozen=True)
class Lower(LoweringPass, Pipeline):
    """Lowers nn ops to kernels of loops, scheduled for a target."""

    name = "lower"

    def stages(self) -> Sequence[ModulePass]:
        late = plugins_at("before-select-schedules", **asdict(self))
        return [
            *plugins_at("before-lower", **asdict(self)),
            self.alike(PrepareIntegers),
            Decompose(),
            CSE(),
            *([*late, Decompose()] if late else []),  # Plugins may bring ops that decompose.
            self.alike(FuseKernels),
            self.alike(ConvertToLoops),
            PlanMemory(self.hints),
        ]
