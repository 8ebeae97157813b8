"""Emits a nest that has a schedule.

    a block for each index of the loops of `blocks`
      a thread for each index of those of `threads`
        the other loops, in order
          a step: lanes and unrolled copies, or their iterations in turn where a loop ends inside it

Without `blocks` or `threads`, that list gets all other loops. Without both, each step has a thread.
A thread computes its reductions alone.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import ExitStack, contextmanager

from tenfold.cuda.distribute.emitter import GpuEmitter, Team
from tenfold.cuda.distribute.nests import BLOCK
from tenfold.cuda.distribute.walks import LANES
from tenfold.dialects.loop.grids import MOST_THREADS, WARP
from tenfold.dialects.loop.nest_schedule import NestSchedule
from tenfold.ir.scalar import Scalar
from tenfold.lowering.vectors.levels import Level, fits_tiles, levels_of
from tenfold.lowering.vectors.loops import Loop
from tenfold.lowering.vectors.widening import Widening
from tenfold.shapes import dims
from tenfold.shapes.dims import Atom, Dim
from tenfold.shapes.facts import at_most
from tenfold.transforms.rewriter import Decline

_Indices = dict[Level, Dim]


class ScheduledNest:
    def __init__(
        self,
        emitter: GpuEmitter,
        counters: Sequence[Atom],
        roots: Sequence[Scalar],
        asked: NestSchedule,
    ) -> None:
        self.emitter, self.code, self.roots, self.asked = emitter, emitter.code, roots, asked
        graph = emitter.graph
        walk = graph.coalesced(roots, graph.merged(roots, counters, asked))
        factors = {each.loop: each.factor for each in asked.unroll or ()}
        self.widenings, copies = dict[Loop, Widening](), 1
        for over in walk.loops:
            factor, width = factors.get(over.name, 1), 2 if over.extent == 2 else LANES
            is_suited = over == walk.vector and fits_tiles(asked, over, width * factor)
            is_vector = is_suited if asked.lanes is None else over.name == asked.lanes
            lanes = width if is_vector else 1
            self.widenings[over] = Widening(lanes, factor, lanes, repeat=copies)
            copies *= factor
            if not fits_tiles(asked, over, lanes * factor):
                raise Decline(f"the tiles of {over.name} must be multiples of {lanes * factor}")
            if lanes * factor > 1 and graph.reloads(roots, over):
                raise Decline(f"the stores depend on data along {over.name}, and must go in turn")
        self.levels = levels_of(walk.loops, asked)

    def _size(self, level: Level) -> int:
        return level.tile or self.widenings[level.over].step

    def _shape(self, levels: Sequence[Level]) -> list[Dim]:
        return [self.emitter.dim(dims.ceildiv(level.span, self._size(level))) for level in levels]

    def _indices(self, levels: Sequence[Level], position: Dim) -> _Indices:
        return dict(zip(levels, self.code.unravel(position, self._shape(levels)), strict=True))

    def _listed(self, own: Sequence[str] | None, other: Sequence[str] | None) -> list[Level]:
        if own is None:
            return [level for level in self.levels if level.name not in (other or ())]
        return [level for name in own for level in self.levels if level.name == name]

    def emit_grid(self) -> None:
        code, asked = self.code, self.asked
        if asked.blocks is None and asked.threads is None:
            count = code.let("items", dims.product(self._shape(self.levels)))
            with code.grid(dims.ceildiv(count, BLOCK), BLOCK) as (block, thread):
                item = code.let("item", block * BLOCK + thread)
                with code.when(at_most(item, count - 1)):
                    return self._emit_rest(self._indices(self.levels, item))
        outer = self._listed(asked.blocks, asked.threads)
        shared = self._listed(asked.threads, asked.blocks)
        count = dims.product(self._shape(shared)).constant
        size = -(-count // WARP) * WARP if count and count <= MOST_THREADS else BLOCK
        with code.grid(code.let("items", dims.product(self._shape(outer))), size) as (
            block,
            thread,
        ):
            self._share(shared, Team(thread, size), self._indices(outer, block))

    def emit_in_block(self, team: Team) -> None:
        if self.asked.blocks:
            raise Decline("it lies inside a block already")
        self._share(self._listed(self.asked.threads, ()), team, {})

    def emit_in_turn(self) -> None:
        if self.asked.blocks or self.asked.threads:
            raise Decline("it uses values from outside, and so runs on one thread")
        self._emit_rest({})

    def _share(self, levels: Sequence[Level], team: Team, known: _Indices) -> None:
        count = dims.product(self._shape(levels))
        with self.code.strided("part", team.member, count, team.members) as part:
            self._emit_rest(known | self._indices(levels, part))

    def _emit_rest(self, known: _Indices) -> None:
        code, starts = self.code, dict.fromkeys(self.widenings, dims.ZERO)
        with ExitStack() as stack:
            for level, count in zip(self.levels, self._shape(self.levels), strict=True):
                i = known[level] if level in known else stack.enter_context(code.loop("i", count))
                starts[level.over] += i * self._size(level)
                if not (level.tile or self._may_end_inside(level.over)):
                    stack.enter_context(self._at(level.over, starts.pop(level.over), True))
            ends = [
                (starts[o] + self.widenings[o].step, self.emitter.dim(o.extent)) for o in starts
            ]
            for is_whole in code.versions(*(at_most(*end) for end in ends)):
                if is_whole or any(self.widenings[over].step > 1 for over in starts):
                    with ExitStack() as step:
                        for over, start in starts.items():
                            step.enter_context(self._at(over, start, is_whole))
                        for root in self.roots:
                            self.emitter.emit(root)

    def _may_end_inside(self, over: Loop) -> bool:
        """Whether the loop may end inside a tile or a step. A widened one always waits for the last."""
        sizes = (self._size(level) for level in self.levels if level.over == over)
        return self.widenings[over].step > 1 or not all(map(over.extent.is_multiple_of, sizes))

    @contextmanager
    def _at(self, over: Loop, start: Dim, is_whole: bool) -> Generator[None]:
        """Opens the step of a loop that begins at `start`."""
        code, widening = self.code, self.widenings[over]
        with ExitStack() as stack:
            if not is_whole:
                start += stack.enter_context(code.loop("i", widening.step))
                stack.enter_context(code.when(at_most(start, self.emitter.dim(over.extent) - 1)))
            renames = dict.fromkeys(over.counters, dims.ZERO) | {over.counter: start}
            stack.enter_context(code.scope(renames))
            code.scopes[-1].defines[over.counter] = widening if is_whole else None
            yield
