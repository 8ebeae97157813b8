"""Plans which threads run which iterations of a nest.

    a team of threads for each item             the loops that its reductions depend on
      each reduction: a part for each member, and then loop.across
      the other loops: a part for each member

Without reductions a team is one thread, and an item one iteration or one vector of them. A team's
members are neighbours if the terms lie side by side in memory, as in a row. If the items do, as
columns do, neighbouring threads take neighbouring items.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from tenfold.cuda.distribute.emitter import WINDOW, GpuEmitter, Team
from tenfold.cuda.distribute.held import Pass
from tenfold.cuda.distribute.teams import MOST_HELD, emit_by_team, unconditional_reductions
from tenfold.cuda.distribute.walks import LANES, SECTOR_BYTES, Walk
from tenfold.dialects.loop.grids import MOST_THREADS, WARP
from tenfold.dialects.loop.nest_schedule import NONE, Name, NestSchedule
from tenfold.dialects.loop.pipelines import is_staged
from tenfold.ir.expression import extent, work
from tenfold.ir.scalar import Scalar
from tenfold.lowering.vectors.loops import Loop
from tenfold.lowering.vectors.widening import Widening
from tenfold.shapes import dims
from tenfold.shapes.facts import at_most

BLOCK = 256
"""The threads of a block, unless a team has more."""
_BUSY = 512
"""About this many threads keep a multiprocessor busy."""
_TERMS = 8
"""A member gets at least about this many terms, which repays combining the members' totals."""


def _power_of_two(most: float) -> int:
    return 1 << max(int(most), 1).bit_length() - 1


class GridNest:
    """The plan for a nest that gets a grid of its own. `roots` are an iteration's nodes, in order."""

    def __init__(self, emitter: GpuEmitter, loops: Sequence[Loop], roots: Sequence[Scalar]) -> None:
        self.emitter, self.code, self.graph, self.roots = (
            emitter,
            emitter.code,
            emitter.graph,
            roots,
        )
        graph, counters = self.graph, {atom for over in loops for atom in over.counters}
        reductions = unconditional_reductions(graph, roots)
        fewest = min(
            (graph.free(node) & counters for node in reductions), key=len, default=counters
        )
        outer = [over for over in loops if not fewest.isdisjoint(over.counters)]
        self.reductions = [node for node in reductions if graph.free(node) & counters <= fewest]
        """Those that a team computes together."""
        self.members, self.stride = 1, 1
        inner = [over for over in loops if over not in outer]
        self.items = self._teams(outer, inner) if self.reductions else graph.tiled(roots, outer)
        self.rest = graph.coalesced(roots, inner, widen=self.items.lanes == 1)

    def _teams(self, outer: Sequence[Loop], inner: Sequence[Loop]) -> Walk:
        """Chooses the size of a team and the distance of its members, and returns the items' walk."""
        graph, nominal = self.graph, self.code.nominal
        longest = max(self.reductions, key=self._terms)
        terms = max(self._terms(longest), nominal(dims.product(o.extent for o in inner)))
        items = nominal(dims.product(o.extent for o in outer))
        wanted = _BUSY * self.code.target.multiprocessors
        along = min(
            graph.scatter([longest], o) for o in graph.merged(longest.args, longest.data.counters)
        )
        columns = graph.coalesced(
            self.reductions, outer, widen=terms <= WINDOW or items * terms >= 2 * wanted * LANES
        )
        if outer and graph.scatter([longest], columns.loops[-1]) <= along:
            if columns.lanes > 1:  # The stores must suit the lanes too.
                columns = replace(
                    columns, vector=graph.coalesced(self.roots, columns.loops[-1:]).vector
                )
            # Narrower blocks are more, as long as a row of one still fills a sector of memory.
            narrow = max(
                items / columns.lanes / self.code.target.multiprocessors,
                SECTOR_BYTES / 4 / columns.lanes,
            )
            self.stride = _power_of_two(min(nominal.generous(columns.shape[-1]), WARP, narrow))
            steps = terms * self._weight(longest) / _TERMS
            most = min(wanted * columns.lanes / items, terms, steps, MOST_THREADS / self.stride)
            self.members = _power_of_two(most) if terms > WINDOW else 1
            return columns
        to_hold = 2 * terms / MOST_HELD - 1 if inner or len(self.reductions) > 1 else 0
        lanes = graph.coalesced(
            longest.args, graph.merged(longest.args, longest.data.counters)
        ).lanes
        each = LANES if terms <= WARP else _TERMS if lanes > 1 or items * terms > wanted else 2
        most = min(max(WARP, 2 * wanted / items, to_hold), MOST_THREADS)
        self.members = _power_of_two(min(most, terms / each))
        return Walk(outer)

    def _weight(self, node: Scalar) -> float:
        """How many plain terms, of two loads and a multiply-add, one of its terms is worth."""
        return max(sum(map(work, self.graph.walk(node.args))) / 8, 1)

    def _terms(self, node: Scalar) -> int:
        return self.code.nominal.generous(dims.product(map(extent, node.data.counters)))

    def schedule(self) -> NestSchedule | None:
        """None for teams and patches, which a schedule cannot ask for."""
        walk = self.items
        if self.reductions or walk.interleaved > 1 or walk.lanes not in (1, LANES):
            return None
        lanes = Name(walk.vector.name if walk.vector else NONE)
        return NestSchedule(order=tuple(Name(over.name) for over in walk.loops), lanes=lanes)

    def emit(self) -> None:
        code, emitter, members, stride = self.code, self.emitter, self.members, self.stride
        count = code.let("items", self.items.steps)
        threads = max(members * stride, BLOCK)
        each = threads // members
        with code.grid(dims.ceildiv(count, each), threads) as (block, thread):
            team = Team(
                code.bounded("member", thread // stride % members, members), members, stride
            )
            place = thread % stride + thread // (stride * members) * stride
            item = code.let("item", block * each + place)
            exists = [] if count.is_multiple_of(each) else [at_most(item, count - 1)]
            if members == 1:
                with code.when(*exists), emitter.at(self.items, item):
                    for node in self.reductions:
                        emitter.emit(node)
                    emit_in_turn(emitter, self.rest, self.roots)
                return
            # Threads beyond the last item repeat it, since all of a block take part in loop.across.
            with emitter.at(self.items, dims.minimum(item, count - 1) if exists else item):
                emit_by_team(emitter, team, self.reductions, Pass(self.roots, self.rest), exists)


def emit_in_block(
    emitter: GpuEmitter, loops: Sequence[Loop], roots: Sequence[Scalar], team: Team, may_join: bool
) -> None:
    """Shares the iterations among the threads of a block. If they `may_join` in a `loop.across`, they
    also share the reductions that all iterations have in common."""
    graph, counters = emitter.graph, {atom for over in loops for atom in over.counters}
    stages = all(root.kind == "store" and is_staged(root.data.buffer) for root in roots)
    walk = graph.staging(roots, loops) if stages else graph.coalesced(roots, loops)
    reductions = unconditional_reductions(graph, roots) if may_join else []
    common = [node for node in reductions if counters.isdisjoint(graph.free(node))]
    emit_by_team(emitter, team, common, Pass(roots, walk))


def emit_in_turn(emitter: GpuEmitter, walk: Walk, roots: Sequence[Scalar]) -> None:
    """Has one thread do all iterations."""
    with ExitStack() as stack:
        for over in walk.loops:
            widening = Widening(walk.lanes) if over == walk.vector else None
            stack.enter_context(emitter.open_loop(over, widening=widening))
        for root in roots:
            emitter.emit(root)
