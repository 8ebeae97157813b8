"""The options that the passes of `lower` share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeVar

from xdsl.dialects import func
from xdsl.passes import ModulePass

from tenfold.dialects.nn.op import arguments
from tenfold.errors import InputError
from tenfold.lowering.nominal import Nominal
from tenfold.targets import Target, get_target

P = TypeVar("P", bound="LoweringPass")


@dataclass(frozen=True)
class Tuning:
    """What cost decisions go by."""

    target: Target
    nominal: Nominal
    small: bool
    """Whether small weights matter more than speed."""


@dataclass(frozen=True)
class LoweringPass(ModulePass):
    target: str = "native"
    hints: tuple[str, ...] = ()
    optimize: str = "speed"

    def alike(self, other: type[P]) -> P:
        return other(self.target, self.hints, self.optimize)

    def tuning(self, function: func.FuncOp) -> Tuning:
        if self.optimize not in ("speed", "size"):
            raise InputError(f"optimize must be 'speed' or 'size', not '{self.optimize}'")
        nominal = Nominal((arg.type for arg in arguments(function.body.block)), self.hints)
        return Tuning(get_target(self.target), nominal, self.optimize == "size")
