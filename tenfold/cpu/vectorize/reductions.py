"""Emits reductions.

One that depends on a widened counter is computed side by side, a result in each lane. Any other may
fill the lanes with its own terms, and fold them at the end.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from tenfold.cpu.vectorize.cost import Loop
from tenfold.cpu.vectorize.emitter import Emitter
from tenfold.cpu.vectorize.widening import Values, Widening, Widenings
from tenfold.dialects import loop
from tenfold.ir import dtypes
from tenfold.ir.expression import Combiner, combine, extent, identity, work
from tenfold.ir.scalar import Scalar
from tenfold.lowering.builders.function import Address
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import Condition, at_least

_RUN = 256
"""An f32 accumulator starts afresh after about this many terms, and the runs are added in f64.

Equal terms round alike, so their error grows with the length of a run and not with its root.
"""

_UNROLLED = 32
"""A window of at most this many cells has no loops."""


class ReducingEmitter(Emitter):
    def reduce(self, node: Scalar, widenings: Widenings) -> Values:
        kind: Combiner = node.data.kind
        loops = self.graph.merged(node.args, node.data.counters)
        lanes, unroll, vector = widenings.lanes, widenings.unroll, None
        if (
            not widenings
            and node.dtype != dtypes.BOOL
            and (vector := self.graph.plan(node.args, loops, 8)[1])
        ):
            loops = [*(over for over in loops if over is not vector), vector]
            lanes = self.graph.lanes(vector)
            unroll = self._independent_chains(node, vector)
        totals = self._accumulators(node, lanes, unroll)
        terms = math.prod(over.extent for over in loops)
        chains = lanes * unroll if vector else 1
        overlap = kind not in ("sum", "prod") and self.graph.is_repeatable(node.args)
        for run, start, stop in self._runs(node, loops[0], terms, totals, unroll, chains):
            for unrolled in self._versions(node, widenings, vector):
                with ExitStack() as stack:
                    bounds = start, stop
                    for over in loops[: -1 if vector else None]:
                        stack.enter_context(self.open_loop(over, *bounds, unrolled=unrolled))
                        bounds = dims.ZERO, None
                    if vector is None:
                        self._accumulate(node, run, Widening(lanes, unroll))
                        continue
                    widening = Widening(lanes, unroll, lanes)
                    for own in self.strip_mine(vector, widening, *bounds, overlap):
                        self._accumulate(node, run, own)
        values = [self.code.load_from(totals + c) for c in range(unroll)]
        return [self._across_lanes(kind, values)] if vector else values

    def _independent_chains(self, node: Scalar, vector: Loop) -> int:
        """How many accumulators to use: enough to hide a cheap term's latency, and all to be filled."""
        vectors = self.code.nominal.generous(vector.extent) // self.code.target.lanes
        term = sum(map(work, self.graph.walk(node.args, lambda inner: inner.kind != "reduce")))
        return next(n for n in (4, 2, 1) if n == 1 or (vectors >= n * n and term * n <= 100))

    def _accumulators(self, node: Scalar, lanes: int, unroll: int) -> Address:
        slots = self.code.local(unroll, node.dtype, lanes)
        for c, start in enumerate(
            self.widened(identity(node.data.kind, node.dtype), lanes, unroll)
        ):
            self.code.store_to(start, slots + c)
        return slots

    def _runs(
        self,
        node: Scalar,
        outer: Loop,
        terms: dims.DimLike,
        totals: Address,
        unroll: int,
        chains: int,
    ) -> Iterator[tuple[Address, Dim, Dim]]:
        """The accumulators and the part of the outer loop for each run of a long sum."""
        code, lanes, most = self.code, totals.buffer.type.lanes, _RUN * chains
        is_long = dims.dim(terms).bounds()[1] > 2 * most
        if node.data.kind != "sum" or node.dtype != dtypes.F32 or not is_long:
            yield totals, dims.ZERO, outer.extent
            return
        step = 64 if chains > 1 else 1
        length = max(most * code.nominal(outer.extent) // code.nominal(terms) // step, 1) * step
        wide = code.local(unroll, dtypes.F64, lanes)
        for c in range(unroll):
            code.store_to(code.cast(code.load_from(totals + c), dtypes.F64), wide + c)
        whole = self.dim(outer.extent)
        with code.loop("run", dims.ceildiv(whole, length)) as run:
            sums = self._accumulators(node, lanes, unroll)
            stop = code.let("stop", dims.minimum(run * length + length, whole))
            yield sums, run * length, stop
            for c in range(unroll):
                part = code.cast(code.load_from(sums + c), dtypes.F64)
                code.store_to(code.arithmetic("add", code.load_from(wide + c), part), wide + c)
        for c in range(unroll):
            code.store_to(code.cast(code.load_from(wide + c), dtypes.F32), totals + c)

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

    def _accumulate(self, node: Scalar, slots: Address, widening: Widening) -> None:
        code, kind = self.code, node.data.kind
        (term,) = node.args
        if widening.count is not None:
            (value,) = self.widened(term, widening.lanes)
            (neutral,) = self.widened(identity(kind, node.dtype), widening.lanes)
            active = self.active_lanes(widening.count, widening.lanes)
            term = self.wrap([code.arithmetic("select", active, value, neutral)])
        totals = self.wrap([code.load_from(slots + c) for c in range(widening.unroll)])
        for c, total in enumerate(self.emit(combine(kind, totals, term))):
            code.store_to(total, slots + c)

    def _across_lanes(self, kind: Combiner, values: Sequence[loop.Value]) -> loop.Value:
        nodes = [self.wrap([value]) for value in values]
        while len(nodes) > 1:
            nodes = [*nodes[2:], combine(kind, nodes[0], nodes[1])]
        (total,) = self.emit(nodes[0])
        primitive: Any = combine(kind, nodes[0], nodes[0]).kind
        return self.code.value(loop.Fold(primitive, total), total.type.dtype)
