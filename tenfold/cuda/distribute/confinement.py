"""Moves a kernel's sequential work on tensors into grids of one thread.

What cannot move, because it decides about later launches, stays on the host. Each of its loads then
waits for the GPU.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from xdsl.ir import Block, Operation, Region

from tenfold.cuda.builders import GpuBuilder
from tenfold.dialects import loop
from tenfold.dialects.loop.memory import is_local
from tenfold.shapes import dims


def _within(ops: Sequence[Operation]) -> Iterator[loop.Op]:
    return (inner for op in ops for inner in op.walk() if isinstance(inner, loop.Op))


def can_be_launched(ops: Sequence[Operation]) -> bool:
    """Whether all that the ops take from outside is tensors and symbols."""
    own = {result for op in _within(ops) for result in op.results}
    taken = {x for op in _within(ops) for x in op.operands} - own
    return all(isinstance(x.type, loop.BufferType) and not is_local(x) for x in taken)


def _is_launch(op: Operation) -> bool:
    is_nest = isinstance(op, loop.Nest) and can_be_launched([op])
    return is_nest or isinstance(op, loop.Grid | loop.Call)


def _is_needed_later(ops: Sequence[Operation], later: Sequence[Operation]) -> bool:
    results = {result for op in ops for result in op.results}
    symbols = {str(op.symbol.name) for op in ops if isinstance(op, loop.Let | loop.Bind)}
    return any(
        not results.isdisjoint(op.operands) or any(symbols & size.names for size in op.used_dims())
        for op in _within(later)
    )


def confine(block: Block, code: GpuBuilder) -> None:
    ops = list(block.ops)
    for launches, group in groupby(ops, lambda op: any(map(_is_launch, op.walk()))):
        run = list(group)
        if launches:
            for region in (r for op in run if not _is_launch(op) for r in op.regions):
                confine(region.block, code)
        elif (
            any(isinstance(op, loop.Load | loop.Store) for op in _within(run))
            and can_be_launched(run)
            and not _is_needed_later(run, ops[ops.index(run[-1]) + 1 :])
        ):
            numbers = code.symbol("block", 1), code.symbol("thread", 1)
            grid = loop.Grid(numbers[0], dims.ONE, numbers[1], 1, Region(Block()))
            block.insert_op_before(grid, run[0])
            grid.body.block.add_ops(block.detach_op(op) for op in run)
