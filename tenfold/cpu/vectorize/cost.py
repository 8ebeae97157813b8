"""Which loop of a nest should fill the lanes, by a count of the instructions that each choice takes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tenfold.cpu.builders import CpuBuilder
from tenfold.ir.expression import work
from tenfold.ir.scalar import Scalar
from tenfold.lowering.vectors.loops import Loop, LoopGraph, is_broadcast_stride


class CostModel(LoopGraph):
    """Answers what it costs to vectorize each loop."""

    def __init__(self, code: CpuBuilder) -> None:
        super().__init__()
        self.code = code

    def lanes(self, vector: Loop) -> int:
        """How many lanes a loop gets. A short one of fixed length takes a narrower vector."""
        lanes, size = self.code.target.lanes, vector.extent.constant
        return next((n for n in (4, 8) if n < lanes and size is not None and size <= n), lanes)

    def cost(self, roots: Sequence[Scalar], loops: Sequence[Loop], vector: Loop | None) -> float:
        """The instructions that a nest takes if `vector` fills the lanes, with ideal hoisting."""
        nominal = self.code.nominal.generous
        trips = {loop.counter: nominal(loop.extent) for loop in loops}
        counter = vector.counter if vector else None
        share = 1.0
        if vector:
            count, lanes = trips[vector.counter], self.lanes(vector)
            share = (math.ceil(count / lanes) + 0.5 * bool(count % lanes)) / count

        def is_inside(node: Scalar) -> bool:
            return node.kind != "reduce" or counter in self.free(node)

        total = 0.0
        for node in self.walk(roots, is_inside):
            free = self.free(node)
            times = math.prod(trips.get(atom, 1) for atom in free)
            if not is_inside(node):
                total += (
                    times * self.plan(node.args, self.merged(node.args, node.data.counters), 8)[0]
                )
                continue
            if node.kind == "reduce":
                inner = self.merged(node.args, node.data.counters)
                trips.update({over.counter: nominal(over.extent) for over in inner})
            if counter is None or counter not in free:
                total += times * work(node)
            elif not self.is_regular(node, counter):
                total += times * (3 + (len(list(self.walk([node]))) if node.args else 0))
            elif node.kind in ("load", "store"):
                stride = self.stride(node.data.offset, counter)
                is_dense = stride == 1 or (stride is not None and is_broadcast_stride(stride))
                if stride == 2:
                    total += times * share * 4
                    continue
                total += times * (share if is_dense else 1.0 if node.kind == "load" else 1.25)
            else:
                total += times * share * work(node)
        return total

    def plan(
        self,
        roots: Sequence[Scalar],
        loops: Sequence[Loop],
        overhead: float = 0,
        among: Sequence[Loop] | None = None,
    ) -> tuple[float, Loop | None]:
        """The least cost, and the loop to vectorize for it, if any. Vector code costs `overhead` more."""
        options: list[tuple[float, Loop | None]] = [(self.cost(roots, loops, None), None)]
        if self.code.target.lanes > 1:
            options += [
                (self.cost(roots, loops, loop) + overhead, loop)
                for loop in reversed(loops if among is None else among)
            ]
        return min(options, key=lambda option: option[0])
