"""The running totals of a reduction, whichever loops go through its terms."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from tenfold.dialects import loop
from tenfold.ir import dtypes
from tenfold.ir.expression import Combiner, combine, identity
from tenfold.ir.scalar import Scalar
from tenfold.lowering.builders.function import Address
from tenfold.lowering.vectors.emitter import Emitter
from tenfold.lowering.vectors.widening import Widening
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim

_RUN = 256
"""An f32 accumulator starts afresh after about this many terms, and the runs are added in f64.

Equal terms round alike, so their error grows with the length of a run and not with its root.
"""


class Accumulator(Emitter):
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
        outer: Dim,
        terms: dims.DimLike,
        totals: Address,
        unroll: int,
        chains: int,
    ) -> Iterator[tuple[Address, Dim, Dim]]:
        """The accumulators for each run of a long sum, and its part of the `outer` extent.

        `chains` is how many accumulators share the terms.
        """
        code, lanes, most = self.code, totals.buffer.type.lanes, _RUN * chains
        is_long = dims.dim(terms).bounds()[1] > 2 * most
        if node.data.kind != "sum" or node.dtype != dtypes.F32 or not is_long:
            yield totals, dims.ZERO, outer
            return
        step = 64 if chains > 1 else 1
        length = max(most * code.nominal(outer) // code.nominal(terms) // step, 1) * step
        wide = code.local(unroll, dtypes.F64, lanes)
        for c in range(unroll):
            code.store_to(code.cast(code.load_from(totals + c), dtypes.F64), wide + c)
        whole = self.dim(outer)
        with code.loop("run", dims.ceildiv(whole, length)) as run:
            sums = self._accumulators(node, lanes, unroll)
            stop = code.let("stop", dims.minimum(run * length + length, whole))
            yield sums, run * length, stop
            for c in range(unroll):
                part = code.cast(code.load_from(sums + c), dtypes.F64)
                code.store_to(code.arithmetic("add", code.load_from(wide + c), part), wide + c)
        for c in range(unroll):
            code.store_to(code.cast(code.load_from(wide + c), dtypes.F32), totals + c)

    def _accumulate(self, node: Scalar, slots: Address, widening: Widening) -> None:
        code, kind = self.code, node.data.kind
        (term,) = node.args
        if widening.count is not None:
            values = self.widened(term, widening.lanes, widening.unroll)
            (neutral,) = self.widened(identity(kind, node.dtype), widening.lanes)
            active = self.active_lanes(widening.count, widening.lanes)
            term = self.wrap([code.arithmetic("select", active, x, neutral) for x in values])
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
