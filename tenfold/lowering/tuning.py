"""What the decisions of lowering go by, and how each step finds that in its options or the IR."""

from __future__ import annotations

from dataclasses import dataclass, replace

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tenfold.dialects import loop
from tenfold.dialects.nn.op import arguments
from tenfold.dialects.nn.scheduling import TuningAttr, TuningOptions
from tenfold.lowering.nominal import Nominal
from tenfold.support.options import Goal, Precision, check_choice
from tenfold.targets import BaseTarget, get_target


@dataclass(frozen=True)
class Tuning:
    target: BaseTarget
    nominal: Nominal
    optimize: Goal
    precision: str = "model"
    """What products may be rounded to: as the `model` says, `float`, `half`, `int8` or `int4`."""


def recorded_options(module: ModuleOp) -> TuningOptions | None:
    attribute = module.attributes.get(TuningAttr.name)
    return attribute.data if isinstance(attribute, TuningAttr) else None


def entries(module: ModuleOp) -> list[loop.Entry]:
    return [op for op in module.ops if isinstance(op, loop.Entry)]


@dataclass(frozen=True)
class LoweringPass(ModulePass):
    """A pass with the options of `lower`. One that is left at its default takes its value from the
    module's `nn.tuning`. Once there is an entry, its target holds."""

    target: str = "native"
    hints: tuple[str, ...] = ()
    optimize: str = "speed"
    precision: str = "model"

    def options(self, module: ModuleOp) -> TuningOptions:
        check_choice("optimize", self.optimize, Goal)
        check_choice("precision", self.precision, Precision)
        recorded = recorded_options(module)
        name = recorded.target if recorded and self.target == "native" else self.target
        name = next((entry.target for entry in entries(module)), name)
        if recorded is None or name != recorded.target:
            target = get_target(name)
            fresh = TuningOptions(target.name, **target.particulars())
            shared = ("hints", "optimize", "precision") if recorded else ()
            recorded = replace(fresh, **{field: getattr(recorded, field) for field in shared})
        optimize = "size" if self.optimize == "size" else recorded.optimize
        added = tuple(hint for hint in self.hints if hint not in recorded.hints)
        precision = recorded.precision if self.precision == "model" else self.precision
        hints = recorded.hints + added
        return replace(recorded, hints=hints, optimize=optimize, precision=precision)

    def record_options(self, module: ModuleOp) -> None:
        module.attributes[TuningAttr.name] = TuningAttr(self.options(module))

    def tuning_for(self, module: ModuleOp, function: func.FuncOp | None = None) -> Tuning:
        """For `function`, or else for the module's entry and kernels."""
        options = self.options(module)
        ports = [port for entry in entries(module) for port in entry.inputs]
        inputs = arguments(function.body.block) if function else ports
        nominal = Nominal((x.type for x in inputs), options.hints)
        target = get_target(options.target).with_particulars(options)
        return Tuning(target, nominal, options.optimize, options.precision)
