"""Emits reductions.

One that depends on a widened counter is computed side by side, a result in each lane and copy. One
that has no lanes of results may fill them with its own terms, and fold them at the end.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

from tenfold.cpu.vectorize.emitter import CpuEmitter
from tenfold.ir import dtypes
from tenfold.ir.expression import Combiner, extent, work
from tenfold.ir.scalar import Scalar
from tenfold.lowering.vectors.loops import Loop
from tenfold.lowering.vectors.widening import Values, Widening, Widenings
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import Condition, at_least

_UNROLLED = 32
"""A window of at most this many cells has no loops."""


class ReducingEmitter(CpuEmitter):
    def reduce(self, node: Scalar, widenings: Widenings) -> Values:
        kind: Combiner = node.data.kind
        loops = self.graph.merged(node.args, node.data.counters)
        lanes, copies, own, vector = widenings.lanes, widenings.unroll, 1, None
        if (
            lanes == 1
            and node.dtype != dtypes.BOOL
            and (vector := self.graph.plan(node.args, loops, 8)[1])
        ):
            loops = [*(over for over in loops if over is not vector), vector]
            lanes = self.graph.lanes(vector)
            own = max(self._independent_chains(node, vector) // copies, 1)
        totals = self._accumulators(node, lanes, unroll := own * copies)
        terms = math.prod(over.extent for over in loops)
        chains = lanes * own if vector else 1
        overlap = kind not in ("sum", "prod") and self.graph.is_repeatable(node.args)
        for run, start, stop in self._runs(node, loops[0].extent, terms, totals, unroll, chains):
            for unrolled in self._versions(node, widenings, vector):
                with ExitStack() as stack:
                    bounds = start, stop
                    for over in loops[: -1 if vector else None]:
                        stack.enter_context(self.open_loop(over, *bounds, unrolled=unrolled))
                        bounds = dims.ZERO, None
                    if vector is None:
                        self._accumulate(node, run, Widening(lanes, unroll))
                        continue
                    widest = Widening(lanes, own, lanes, repeat=copies)
                    for step in self.strip_mine(vector, widest, *bounds, overlap):
                        self._accumulate(node, run, replace(step, unroll=step.unroll * copies))
        values = [self.code.load_from(totals + c) for c in range(unroll)]
        parts = (values[copy::copies] for copy in range(copies))
        return [self._across_lanes(kind, part) for part in parts] if vector else values

    def _independent_chains(self, node: Scalar, vector: Loop) -> int:
        """How many accumulators to use: enough to hide a cheap term's latency, and all to be filled."""
        vectors = self.code.nominal.generous(vector.extent) // self.code.target.lanes
        term = sum(map(work, self.graph.walk(node.args, lambda inner: inner.kind != "reduce")))
        return next(n for n in (4, 2, 1) if n == 1 or (vectors >= n * n and term * n <= 100))

    def _versions(self, node: Scalar, widenings: Widenings, vector: Loop | None) -> Iterator[bool]:
        """Loop versioning: where a window lies wholly inside its image, its code has no border tests.

        Yields inside each version, and tells whether to unroll its loops fully.
        """
        counters = node.data.counters
        cells = dims.product(map(extent, counters)).constant
        is_small = cells is not None and cells <= _UNROLLED and not vector
        outside = self.graph.free(node) | set(counters)
        tests: dict[Condition, Dim] = {}
        for inner in self.graph.walk(
            node.args, lambda inner: inner.kind not in ("reduce", "choose")
        ):
            for condition in inner.data if inner.kind == "choose" else ():
                strides = [
                    self.graph.stride(condition.slack, atom) for atom in (*counters, *widenings)
                ]
                if condition.slack.symbols <= outside and all(
                    s is not None and s.constant is not None for s in strides
                ):
                    ends = (
                        min(int(s or 0), 0) * (extent(c) - 1)
                        for c, s in zip(counters, strides, strict=False)
                    )
                    first = condition.slack.substitute({c.name: 0 for c in counters})
                    tests[condition] = self.least(sum(ends, first), widenings)
        for inside in self.code.versions(
            *(at_least(self.dim(slack), 0) for slack in tests.values())
        ):
            with self.code.scope(assumed=tests if inside else ()):
                yield is_small and inside
