"""Gives each nest its loop order, lanes and remainders, and each reduction its accumulators.

    loop.nest [i to n] {                   loop.for i = 0 to 8 * (n floordiv 8) step 8 {
      %0 = loop.load %x[i] : f32             %0 = loop.load %x[i] : 8xf32
      %1 = loop.neg %0 : f32        =>       %1 = loop.neg %0 : 8xf32
      loop.store %1, %y[i]                   loop.store %1, %y[i]
    }                                      }
                                           ... and a masked step for the rest

The ops are read into an expression graph (lowering/vectors), the loops are chosen for it
(cost.py, nests.py), and its nodes are emitted where their operands allow (emitter.py, reductions.py).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from tenfold.cpu.builders import CpuBuilder
from tenfold.cpu.vectorize.nests import VectorNest
from tenfold.cpu.vectorize.reductions import ReducingEmitter
from tenfold.dialects import loop
from tenfold.dialects.loop.verifier import kernels_of
from tenfold.ir.scalar import Scalar
from tenfold.lowering.builders.module import ModuleBuilder, symbols_of
from tenfold.lowering.tuning import LoweringPass
from tenfold.lowering.vectors.reader import replace_scalar_ops
from tenfold.shapes.dims import Atom
from tenfold.shapes.facts import Facts


def _emit(
    emitter: ReducingEmitter, op: loop.Nest, counters: Sequence[Atom], roots: Sequence[Scalar]
) -> None:
    VectorNest(emitter, counters, roots).emit(op.parallel)


@dataclass(frozen=True)
class Vectorize(LoweringPass):
    """Turns each loop.nest and loop.reduce into loops over the target's vectors."""

    name = "vectorize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        module = ModuleBuilder(op, self.tuning(op))
        for kernel in kernels_of(op).values():
            if any(isinstance(inner, loop.ScalarRoot) for inner in kernel.walk()):
                emitter = ReducingEmitter(CpuBuilder(module, Facts(), symbols_of(kernel)))
                replace_scalar_ops(kernel.body.block, emitter, partial(_emit, emitter))
