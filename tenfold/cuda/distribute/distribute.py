"""Gives each nest's iterations to blocks, threads and lanes, and each reduction to a team of threads.

    loop.nest [i to 4 * n] {             loop.grid block to (n + 255) floordiv 256, thread to 256 {
      %0 = loop.load %x[i] : f32           loop.let item = 256 * block + thread
      %1 = loop.neg %0 : f32        =>     loop.if [item <= n - 1] {
      loop.store %1, %y[i]                   %0 = loop.load %x[4 * item] : 4xf32
    }                                        ...

What a kernel does outside its grids runs on the host. So its sequential work on tensors is first
moved into grids of one thread (confinement.py).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from tenfold.cuda.builders import GpuBuilder
from tenfold.cuda.distribute.confinement import can_be_launched, confine
from tenfold.cuda.distribute.emitter import GpuEmitter, Team
from tenfold.cuda.distribute.nests import GridNest, emit_in_block, emit_in_turn
from tenfold.cuda.distribute.scheduled import ScheduledNest
from tenfold.cuda.distribute.walks import Walk
from tenfold.dialects import loop
from tenfold.dialects.loop.grids import grid_of
from tenfold.dialects.loop.pipelines import threads_at
from tenfold.ir.scalar import Scalar
from tenfold.lowering.builders.module import ModuleBuilder, symbols_of
from tenfold.lowering.vectors.nest_pass import NestPass
from tenfold.lowering.vectors.reader import Schedules, replace_scalar_ops
from tenfold.shapes import dims
from tenfold.shapes.dims import Atom
from tenfold.shapes.facts import Facts


def _emit(
    emitter: GpuEmitter, op: loop.Nest, counters: Sequence[Atom], roots: Sequence[Scalar]
) -> loop.NestSchedule | None:
    loops, threads = emitter.graph.merged(roots, counters), threads_at(op)
    scheduled = op.schedule and ScheduledNest(emitter, counters, roots, op.schedule)
    if threads and op.parallel:
        thread, count = threads
        has_pipeline = any(isinstance(x, loop.Pipeline) for x in (grid_of(op) or op).walk())
        team = Team(dims.symbol(str(thread.name), count), count)
        if scheduled:
            return scheduled.emit_in_block(team)
        emit_in_block(emitter, loops, roots, team, count.bit_count() == 1 and not has_pipeline)
    elif not threads and can_be_launched([op]):
        if scheduled:
            return scheduled.emit_grid()
        (nest := GridNest(emitter, loops, roots)).emit()
        return nest.schedule()
    elif scheduled:
        scheduled.emit_in_turn()
    else:
        walk = emitter.graph.coalesced(roots, loops) if threads else Walk(loops)
        emit_in_turn(emitter, walk, roots)


@dataclass(frozen=True)
class Distribute(NestPass):
    """Spreads each loop.nest and loop.reduce over a GPU's blocks, threads and 16-byte accesses."""

    name = "distribute"

    def emit_kernel(self, kernel: loop.Kernel, module: ModuleBuilder) -> Schedules:
        if isinstance(kernel.body.block.first_op, loop.Compute):
            return {}
        code = GpuBuilder(module, Facts(), symbols_of(kernel))
        confine(kernel.body.block, code)
        emitter = GpuEmitter(code)
        return replace_scalar_ops(kernel.body.block, emitter, partial(_emit, emitter))
