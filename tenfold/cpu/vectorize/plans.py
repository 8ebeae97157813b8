"""Chooses what a nest's schedule leaves open: the order of its loops, their lanes and their unrolling.

    for each other loop              in memory order; reductions are hoisted between them
      for the vector loop            the one that makes the most accesses contiguous

A second loop may be unrolled and jammed into the vector loop: to transpose squares in registers when
the loads are contiguous along it, to interleave up to four when the stores are, or to share a load in a
reduction. Where no loop fills the lanes, a short one is jammed for that last reason.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tenfold.cpu.vectorize.cost import CostModel
from tenfold.dialects.loop.nest_schedule import NONE, NestSchedule
from tenfold.ir.expression import work
from tenfold.ir.scalar import Scalar
from tenfold.lowering.vectors.levels import fits_tiles, levels_of
from tenfold.lowering.vectors.loops import Loop
from tenfold.shapes.dims import Atom, Dim
from tenfold.transforms.rewriter import Decline


class Plan:
    """The loops of one nest. `roots` are an iteration's nodes, in order."""

    def __init__(
        self,
        graph: CostModel,
        counters: Sequence[Atom],
        roots: Sequence[Scalar],
        asked: NestSchedule,
    ) -> None:
        if asked.blocks is not None:
            raise Decline("a CPU has no blocks")
        self.code, self.graph, self.roots, self.asked = graph.code, graph, roots, asked
        self.nodes = list(graph.walk(roots))
        self.reductions = [node for node in self.nodes if node.kind == "reduce"]
        self.is_repeatable = graph.is_repeatable(roots)
        loops = graph.merged(roots, counters, asked)
        self.cost, self.vector = self._vector_loop(loops)
        self.lanes = self._lanes(self.vector) if self.vector else 1
        self.factors = self._factors(loops)
        """Those of the loops that are unrolled."""
        for over in loops:
            if not fits_tiles(asked, over, self.step(over)):
                raise Decline(f"the tiles of {over.name} must be multiples of {self.step(over)}")
            if self.step(over) > 1 and graph.reloads(roots, over):
                raise Decline(f"the stores depend on data along {over.name}, and must go in turn")
        # A reduction is computed once only if the loops that it does not depend on are inside it.
        loops.sort(key=lambda o: (-self.dependents(o), o is self.vector, o in self.factors))
        self.levels = levels_of(loops, asked, asked.threads or ())

    def step(self, over: Loop) -> int:
        return self.factors.get(over, 1) * (self.lanes if over is self.vector else 1)

    def dependents(self, over: Loop) -> int:
        """How many of the nest's reductions depend on the loop."""
        return sum(over.counter in self.graph.free(node) for node in self.reductions)

    def _vector_loop(self, loops: Sequence[Loop]) -> tuple[float, Loop | None]:
        """With the instructions that the nest then takes."""
        graph, roots, asked = self.graph, self.roots, self.asked
        if asked.lanes is not None:
            named = (over for over in loops if over.name == asked.lanes != NONE)
            vector = next(named, None) if self.code.target.lanes > 1 else None
            return graph.cost(roots, loops, vector), vector
        suited = [o for o in loops if fits_tiles(asked, o, self._lanes(o) * self._asked_factor(o))]
        cost, vector = graph.plan(roots, loops, among=suited)
        return cost, None if vector and graph.reloads(roots, vector) else vector

    def _asked_factor(self, over: Loop) -> int:
        return next((u.factor for u in self.asked.unroll or () if u.loop == over.name), 1)

    def _lanes(self, over: Loop) -> int:
        """A small tile takes a narrower vector."""
        most, factor = self.graph.lanes(over), self._asked_factor(over)
        fitting = (n for n in (16, 8, 4) if n <= most and fits_tiles(self.asked, over, n * factor))
        return next(fitting, min(most, 4))

    def _factors(self, loops: Sequence[Loop]) -> dict[Loop, int]:
        if self.asked.unroll is not None:
            return {over: n for over in loops if (n := self._asked_factor(over)) > 1}
        for over, factor in self._jammable_loops(loops):
            if fits_tiles(self.asked, over, factor):
                return {over: factor}
        if self.vector and (factor := self._unroll_factor(self.vector)) > 1:
            return (
                {self.vector: factor}
                if fits_tiles(self.asked, self.vector, factor * self.lanes)
                else {}
            )
        return {}

    def _jammable_loops(self, loops: Sequence[Loop]) -> Iterator[tuple[Loop, int]]:
        """The other loops that are worth unrolling and jamming, each with its factor."""
        if (vector := self.vector) is None:
            yield from ((o, int(o.extent)) for o in loops if self._rereads(o))
            return

        def strides(kind: str, over: Loop) -> list[tuple[Dim | None, Dim | None]]:
            accesses = (n for n in self.nodes if n.kind == kind)
            offsets = (n.data.offset for n in accesses if kind == "store" or n.dtype.itemsize == 4)
            return [
                (self.graph.stride(o, vector.counter), self.graph.stride(o, over.counter))
                for o in offsets
            ]

        for over in reversed(loops):
            if over is vector or not all(
                self.graph.is_regular(node, o.counter)
                for node in self.nodes
                for o in (over, vector)
            ):
                continue
            loads, count = strides("load", over), self.code.nominal.generous(over.extent)
            if self.reductions:
                # The steps share a load inside the reduction, as pixels share a depthwise filter.
                inner = [
                    n
                    for n in self.graph.walk(r.args[0] for r in self.reductions)
                    if n.kind == "load"
                ]
                varying = [n for n in inner if vector.counter in self.graph.free(n)]
                is_shared = any(over.counter not in self.graph.free(node) for node in varying)
                if is_shared and count >= 4 and self.dependents(over) == len(self.reductions):
                    yield over, next((n for n in (4, 7, 6, 5) if over.extent.is_multiple_of(n)), 4)
            elif any(
                vector.counter in self.graph.symbols(test.slack)
                for node in self.nodes
                if node.kind == "choose"
                for test in node.data
            ):
                return
            elif count >= self.lanes and any(a not in (0, 1) and b == 1 for a, b in loads):
                yield over, self.lanes
            elif over.extent in (2, 3, 4) and (over.extent, 1) in strides("store", over):
                yield over, int(over.extent)

    def _rereads(self, over: Loop) -> bool:
        """Whether a short loop takes each of its reductions through the same elements."""
        if over.extent not in (2, 3, 4) or not 0 < self.dependents(over) == len(self.reductions):
            return False
        counters = {counter for node in self.reductions for counter in node.data.counters}
        loads = (self.graph.free(node) for node in self.nodes if node.kind == "load")
        return all(self.graph.is_regular(node, over.counter) for node in self.nodes) and any(
            over.counter not in free and not counters.isdisjoint(free) for free in loads
        )

    def _unroll_factor(self, vector: Loop) -> int:
        """How many vectors a step takes. Several hide the latency of a reduction or a long formula."""
        size, lanes = vector.extent, self.lanes
        inside = [node for node in self.nodes if vector.counter in self.graph.free(node)]
        length = sum(map(work, inside))
        if any(node.kind == "reduce" for node in inside) and length <= 24:
            return self._chains(size)
        if size.constant in (3 * lanes, 4 * lanes) and length <= 16:
            return int(size) // lanes
        return 2 if length <= 64 and size.is_multiple_of(2 * lanes) else 1

    def _borders(self) -> Iterator[Dim]:
        """Where the vector loop passes from one part of a concat to the next. No step should straddle one."""
        assert self.vector is not None
        for test in (test for node in self.nodes if node.kind == "choose" for test in node.data):
            if (parts := test.slack.split(self.vector.counter)) and parts[0] in (1, -1):
                yield parts[1] + (parts[0] == -1)

    def _chains(self, size: Dim) -> int:
        """How many vectors of a loop over `size` are reduced side by side."""
        lanes, nominal = self.lanes, self.code.nominal
        for ends in [size, *self._borders()], [size]:
            for n in 6, 4, 5, 3, 2:
                if all(end.is_multiple_of(n * lanes) for end in ends):
                    return n
        if self.is_repeatable and (cells := size.constant) is not None:
            # The last step overlaps, and each costs about as much as one more vector.
            options = range(max(min(cells // lanes, 8), 1), 0, -1)
            return min(options, key=lambda n: -(-cells // (n * lanes)) * (n + 1))
        if nominal(size) >= 8 * lanes:
            return 8 if self.is_repeatable and nominal(size) >= 16 * lanes else 4
        return 2 if nominal.generous(size) >= 2 * lanes else 1
