"""Gives each nest its loop order, lanes and remainders, and each reduction its accumulators.

    loop.nest [i to n] {                   loop.for i = 0 to 8 * (n floordiv 8) step 8 {
      %0 = loop.load %x[i] : f32             %0 = loop.load %x[i] : 8xf32
      %1 = loop.neg %0 : f32        =>       %1 = loop.neg %0 : 8xf32
      loop.store %1, %y[i]                   loop.store %1, %y[i]
    }                                      }
                                           ... and a masked step for the rest

The ops are read into an expression graph (reader.py), the loops are chosen for it (cost.py,
nests.py), and its nodes are emitted where their operands allow (emitter.py, reductions.py).
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from tenfold.cpu.builders import CpuBuilder
from tenfold.cpu.vectorize.nests import VectorNest
from tenfold.cpu.vectorize.reader import NestReader, restated
from tenfold.cpu.vectorize.reductions import ReducingEmitter
from tenfold.dialects import loop
from tenfold.dialects.loop.verifier import kernels_of
from tenfold.ir.expression import extent
from tenfold.lowering.builders.module import ModuleBuilder, symbols_of
from tenfold.lowering.tuning import LoweringPass
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import Facts


def _vectorize(block: Block, emitter: ReducingEmitter, outer: dict[str, Dim]) -> None:
    """`outer` has the counters of the loops around, with their ranges."""
    nominal = emitter.code.nominal
    for op in list(block.ops):
        assert isinstance(op, loop.Op)
        if isinstance(op, loop.ScalarRoot):
            with emitter.code.replacing(op):
                _emit(op, emitter, NestReader(emitter, outer))
            continue
        for symbol in op.defined_symbols():
            nominal[str(symbol.name)] = (
                op.value.evaluate(nominal) if isinstance(op, loop.Let) else 0
            )
        inner = outer
        if isinstance(op, loop.For | loop.Parallel):
            name, stop = str(op.counter.name), op.stop if isinstance(op, loop.For) else op.count
            inner = outer | {name: dims.symbol(name, restated(stop, outer))}
        for region in op.regions:
            _vectorize(region.block, emitter, inner)


def _emit(op: loop.ScalarRoot, emitter: ReducingEmitter, reader: NestReader) -> None:
    if isinstance(op, loop.Nest):
        counters, roots = reader.nest(op)
        if roots and all(extent(counter) != 0 for counter in counters):
            VectorNest(emitter, counters, roots).emit(op.parallel)
    else:
        op.results[0].replace_all_uses_with(emitter.scalar(reader.value(op)))


@dataclass(frozen=True)
class Vectorize(LoweringPass):
    """Turns each loop.nest and loop.reduce into loops over the target's vectors."""

    name = "vectorize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        module = ModuleBuilder(op, self.tuning(op))
        for kernel in kernels_of(op).values():
            if any(isinstance(inner, loop.ScalarRoot) for inner in kernel.walk()):
                emitter = ReducingEmitter(CpuBuilder(module, Facts(), symbols_of(kernel)))
                _vectorize(kernel.body.block, emitter, {})
