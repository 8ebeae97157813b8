"""Gives each nest its loop order, lanes and remainders, and each reduction its accumulators.

    loop.nest [i to n] {                   loop.for i = 0 to 8 * (n floordiv 8) step 8 {
      %0 = loop.load %x[i] : f32             %0 = loop.load %x[i] : 8xf32
      %1 = loop.neg %0 : f32        =>       %1 = loop.neg %0 : 8xf32
      loop.store %1, %y[i]                   loop.store %1, %y[i]
    }                                      }
                                           ... and a masked step for the rest

The ops are read into an expression graph (lowering/vectors), the loops are chosen for it
(cost.py, plans.py), and its nodes are emitted where their operands allow (nests.py, emitter.py, reductions.py).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from tenfold.cpu.builders import CpuBuilder
from tenfold.cpu.vectorize.nests import VectorNest
from tenfold.cpu.vectorize.plans import Plan
from tenfold.cpu.vectorize.reductions import ReducingEmitter
from tenfold.dialects import loop
from tenfold.ir.scalar import Scalar
from tenfold.lowering.builders.module import ModuleBuilder, symbols_of
from tenfold.lowering.vectors.loops import OPEN
from tenfold.lowering.vectors.nest_pass import NestPass
from tenfold.lowering.vectors.reader import Schedules, replace_scalar_ops
from tenfold.shapes.dims import Atom
from tenfold.shapes.facts import Facts


def _emit(
    emitter: ReducingEmitter, op: loop.Nest, counters: Sequence[Atom], roots: Sequence[Scalar]
) -> loop.NestSchedule:
    nest = VectorNest(
        emitter, Plan(emitter.graph, counters, roots, op.schedule or OPEN), op.parallel
    )
    nest.emit()
    return nest.schedule()


@dataclass(frozen=True)
class Vectorize(NestPass):
    """Turns each loop.nest and loop.reduce into loops over the target's vectors."""

    name = "vectorize"

    def emit_kernel(self, kernel: loop.Kernel, module: ModuleBuilder) -> Schedules:
        if not any(isinstance(inner, loop.ScalarRoot) for inner in kernel.walk()):
            return {}
        emitter = ReducingEmitter(CpuBuilder(module, Facts(), symbols_of(kernel)))
        return replace_scalar_ops(kernel.body.block, emitter, partial(_emit, emitter))
