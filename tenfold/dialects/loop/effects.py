"""Which buffers a function reads and writes, and the rules that follow for its callers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import cast

from tenfold.dialects import loop
from tenfold.dialects.loop.memory import origin
from tenfold.dialects.nn.function import yielded
from tenfold.dialects.nn.op import arguments
from tenfold.ir.declarative import expect
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim

Effects = Mapping[int, bool]
"""For the number of each buffer that a kernel touches: whether it writes it."""


def _accesses(op: loop.Op, callees: Mapping[str, Effects]) -> Iterator[tuple[loop.Buffer, bool]]:
    match op:
        case loop.Call():
            yield from ((op.buffers[n], writes) for n, writes in callees[op.callee].items())
        case loop.Compute():
            tensors = *arguments(op.body.block), *yielded(op.body)
            for buffer, tensor in zip((*op.inputs, *op.outputs), tensors, strict=True):
                if 0 not in tensor.type.shape:
                    yield buffer, buffer in op.outputs
        case loop.View() | loop.Prefetch():
            pass
        case _:
            written = op.buffer if isinstance(op, loop.Store) else None
            written = op.c if isinstance(op, loop.Gemm) else written
            for x in op.operands:
                if isinstance(x.type, loop.BufferType):
                    yield cast(loop.Buffer, x), x is written


def checked_effects(function: loop.Function, callees: Mapping[str, Effects]) -> Effects:
    """Refuses a write to an input or a weight, and a call that passes what it writes twice."""
    parameters, effects = function.body.block.args, dict[int, bool]()
    for op in function.walk():
        accesses = list(_accesses(op, callees)) if isinstance(op, loop.Op) else []
        for buffer, writes in accesses:
            if (source := origin(buffer)) in parameters:
                number = parameters.index(source)  # pyright: ignore[reportArgumentType]
                effects[number] = writes or effects.get(number, False)
                is_input = isinstance(function, loop.Entry)
                expect(op, not (writes and is_input), f"writes to the model's input {number}")
            is_constant = isinstance(source.owner, loop.Weight | loop.Seed)
            expect(op, not (writes and is_constant), "writes to a constant")
        if isinstance(op, loop.Call | loop.Gemm):
            starts = [_start(buffer) for buffer, _ in accesses]
            for start, (_, writes) in zip(starts, accesses, strict=True):
                is_shared = writes and starts.count(start) > 1
                expect(
                    op, not is_shared, "a buffer that it writes must not be another of its buffers"
                )
    return effects


def _start(buffer: loop.Buffer) -> tuple[object, Dim]:
    """The memory behind a buffer, and the byte at which it starts there."""
    offset = dims.ZERO
    while isinstance(view := buffer.owner, loop.View):
        offset, buffer = offset + view.offset * view.buffer.type.dtype.itemsize, view.buffer
    return loop.Workspace if isinstance(buffer.owner, loop.Workspace) else buffer, offset
