"""How much memory a model needs at each of its kernel calls."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import accumulate

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from tenfold.dialects import loop
from tenfold.dialects.loop.verifier import entry_of
from tenfold.shapes.dims import Dim


def live_bytes(module: ModuleOp, sizes: Mapping[str, int], threads: int) -> list[int]:
    """For each call in a module whose memory is not yet planned, the bytes of the buffers that
    are between their first and their last use. A size that depends on data counts as 0."""
    known = {**sizes, str(loop.THREADS.name): threads}

    def value(size: Dim) -> int:
        return size.evaluate(known) if size.names <= known.keys() else 0

    allocs: dict[SSAValue, loop.Alloc] = {}
    spans: dict[loop.Alloc, tuple[int, int]] = {}
    calls = 0
    for op in entry_of(module).walk():
        if isinstance(op, loop.Let):
            known[str(op.symbol.name)] = value(op.value)
        elif isinstance(op, loop.Alloc):
            allocs[op.results[0]] = op
        elif isinstance(op, loop.View) and op.buffer in allocs:
            allocs[op.results[0]] = allocs[op.buffer]
        elif isinstance(op, loop.Call):
            for alloc in (allocs[buffer] for buffer in op.buffers if buffer in allocs):
                spans[alloc] = spans.get(alloc, (calls,))[0], calls
            calls += 1
    changes = [0] * (calls + 1)
    for alloc, (first, last) in spans.items():
        size = value(alloc.size) * alloc.element.dtype.itemsize
        changes[first] += size
        changes[last + 1] -= size
    return list(accumulate(changes[:-1]))
