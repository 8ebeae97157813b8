"""Orders the loops of one nest, and chooses their lanes, unrolling and tasks.

    parallel over runs of units        a unit: the outer loops, and a block of the next
      for each other loop              in memory order; reductions are hoisted between them
        for the vector loop            the one that makes the most accesses contiguous

A second loop may be unrolled and jammed into the vector loop: to transpose squares in registers when
the loads are contiguous along it, to interleave up to four when the stores are, or to share a load in a
reduction.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from tenfold.cpu.vectorize.emitter import CpuEmitter
from tenfold.ir.expression import work
from tenfold.ir.scalar import Scalar
from tenfold.lowering.vectors.loops import Loop
from tenfold.lowering.vectors.widening import Widening
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, DimLike

_UNIT = 1000
"""The least instructions in a unit, so that finding its indices by division is negligible."""


class VectorNest:
    """The plan for one nest, which `emit` carries out. `roots` are an iteration's nodes, in order."""

    def __init__(
        self, emitter: CpuEmitter, counters: Sequence[dims.Atom], roots: Sequence[Scalar]
    ) -> None:
        self.code, self.emitter, self.graph = emitter.code, emitter, emitter.graph
        self.roots = roots
        self.nodes = list(self.graph.walk(roots))
        self.reductions = [node for node in self.nodes if node.kind == "reduce"]
        loops = self.graph.merged(roots, counters)
        self.cost, self.vector = self.graph.plan(roots, loops)
        self.is_repeatable = self.graph.is_repeatable(roots)
        if self.vector and not self.is_repeatable and self._reloads(self.vector):
            self.vector = None
        self.lanes = self.graph.lanes(self.vector) if self.vector else 1
        self.jammed, self.jam_factor = next(self._jammable_loops(loops), (None, 1))
        self.unroll = self._unroll_factor()
        # A reduction is computed once only if the loops that it does not depend on are inside it.
        self.loops = sorted(
            loops,
            key=lambda over: (-self._dependents(over), over is self.vector, over is self.jammed),
        )

    def _reloads(self, vector: Loop) -> bool:
        """Whether a store that goes lane by lane would load again what an earlier one replaced."""
        later = [root for root in self.roots if root.kind == "store"][1:]
        return not all(self.graph.is_regular(store, vector.counter) for store in later)

    def _dependents(self, over: Loop) -> int:
        """How many of the nest's reductions depend on the loop."""
        return sum(over.counter in self.graph.free(node) for node in self.reductions)

    def _jammable_loops(self, loops: Sequence[Loop]) -> Iterator[tuple[Loop, int]]:
        """The other loops that are worth unrolling and jamming, each with its factor."""
        if (vector := self.vector) is None:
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
                if is_shared and count >= 4 and self._dependents(over) == len(self.reductions):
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

    def _unroll_factor(self) -> int:
        """How many vectors a step takes. Several hide the latency of a reduction or a long formula."""
        if self.vector is None or self.jammed:
            return 1
        size, lanes = self.vector.extent, self.lanes
        inside = [node for node in self.nodes if self.vector.counter in self.graph.free(node)]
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

    def _step(self, over: Loop) -> int:
        if over is self.vector:
            return self.lanes * self.unroll
        return self.jam_factor if over is self.jammed else 1

    def _overlaps(self, over: Loop) -> bool:
        """Whether to replace the masked remainder with a whole step that overlaps the one before."""
        is_short = self.code.nominal(over.extent) <= 64 * self._step(over) and len(self.loops) > 1
        return self.is_repeatable and (is_short or bool(self.reductions or self.jammed))

    def emit(self, parallel: bool) -> None:
        # Splitting a loop that a reduction is hoisted out of would repeat the reduction.
        most = max(map(self._dependents, self.loops), default=0)
        shared = [over for over in self.loops if self._dependents(over) == most]
        if not parallel or not shared or (self.reductions and not most and self._mostly_reduces()):
            return self._emit_loops(self.loops, 0, None)
        code, cost = self.code, self.cost
        over = shared[0]
        for over in shared:
            cost /= code.nominal.generous(over.extent)
            if cost * self._step(over) < _UNIT or over in (self.vector, self.jammed):
                break
        depth = self.loops.index(over)
        block = max(int(_UNIT / max(cost, 0.01)) // self._step(over), 1) * self._step(over)
        outer = self.loops[:depth]
        # What is left of a step joins the last block, so that no two threads write one element.
        spare = self._step(over) - 1 if self._overlaps(over) else 0
        blocks = dims.maximum(dims.ceildiv(over.extent - spare, block), 1)
        shape = (*(o.extent for o in outer), blocks)
        total = dims.product(o.extent for o in self.loops[: depth + 1]) * math.ceil(8 * cost) // 8
        with code.parallel_for(dims.product(shape), total) as unit:
            *index, part = code.indices(unit.number, shape)
            renames = {atom: dims.ZERO for o in outer for atom in o.counters}
            renames.update({o.counter: i for o, i in zip(outer, index, strict=True)})
            reach = part * block + block + spare * dims.maximum(part + 2 - blocks, 0)
            stop = code.let("stop", dims.minimum(reach, over.extent))
            with code.scope(renames):
                self._emit_loops(self.loops[depth:], part * block, stop)

    def _mostly_reduces(self) -> bool:
        return sum(self.graph.cost([node], [], None) for node in self.reductions) > _UNIT

    def _emit_loops(self, loops: Sequence[Loop], start: DimLike, stop: DimLike | None) -> None:
        if not loops:
            for root in self.roots:
                self.emitter.emit(root)
            return
        over, lanes = loops[0], self.lanes
        widening = (
            Widening(lanes, self.unroll, lanes)
            if over is self.vector
            else Widening(1, self._step(over), 1)
        )
        for _ in self.emitter.strip_mine(over, widening, start, stop, self._overlaps(over)):
            self._emit_loops(loops[1:], 0, None)
