"""What a kind of machine adds to the steps that all machines share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tenfold.backend.entry import EntryPrinter
from tenfold.backend.kernels import KernelPrinter
from tenfold.lowering.builders.kernel import BaseKernelBuilder
from tenfold.lowering.schedules.base import BaseSchedule
from tenfold.lowering.tuning import LoweringPass
from tenfold.support.registry import Table
from tenfold.targets import BaseTarget, part_of
from tenfold.transforms.rewriter import Pattern


@dataclass(frozen=True, kw_only=True)
class Machine:
    """A folder's module `machine` holds one as `MACHINE`. The fields are in the order of their use."""

    before_decompose: Sequence[type[LoweringPass]]
    decompositions: Sequence[Pattern]
    """They join the patterns of `decompose`."""
    after_decompose: Sequence[type[LoweringPass]]
    rounded_bits: Callable[[BaseTarget], Sequence[int]] = lambda target: ()
    """The widths of weights in blocks that a target multiplies faster by activations of 8 bits."""
    schedules: Table[type[BaseSchedule]]
    builder: type[BaseKernelBuilder]
    """What its schedules write their loops with."""
    late_passes: Sequence[type[LoweringPass]]
    """They take `loop.gemm` and `loop.nest` to ops that the printer knows."""
    printer: type[KernelPrinter]
    entry: type[EntryPrinter] = EntryPrinter
    """Prints the host's C, which checks sizes and calls the kernels."""


def machine_of(target: BaseTarget) -> Machine:
    return part_of(target.kind, "machine").MACHINE
