"""What the passes share that turn nests into a machine's loops."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from tenfold.dialects import loop
from tenfold.dialects.loop.verifier import kernels_of
from tenfold.lowering.builders.module import ModuleBuilder
from tenfold.lowering.tuning import LoweringPass
from tenfold.lowering.vectors.reader import Schedules


@dataclass(frozen=True)
class NestPass(LoweringPass):
    """Obeys each nest's schedule, and chooses what that leaves open."""

    @abstractmethod
    def emit_kernel(self, kernel: loop.Kernel, module: ModuleBuilder) -> Schedules: ...

    def emit_kernels(self, op: ModuleOp) -> Schedules:
        module, chosen = ModuleBuilder(op, self.tuning_for(op)), Schedules()
        for kernel in kernels_of(op).values():
            chosen |= self.emit_kernel(kernel, module)
        return chosen

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        self.emit_kernels(op)
