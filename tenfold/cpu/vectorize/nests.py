"""Emits the loops of one nest as its plan has them, and deals the outer ones out to threads.

parallel over runs of units        a unit: a step of each outer loop, and a block of the next
  the other loops
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from tenfold.cpu.vectorize.emitter import CpuEmitter
from tenfold.cpu.vectorize.plans import Plan
from tenfold.dialects.loop.nest_schedule import NONE, Name, NestSchedule, Unroll
from tenfold.lowering.vectors.levels import Level
from tenfold.lowering.vectors.loops import Loop
from tenfold.lowering.vectors.widening import Widening
from tenfold.shapes import dims
from tenfold.shapes.dims import Atom, Dim
from tenfold.shapes.facts import at_most

_UNIT = 1000
"""The least instructions in a unit, so that finding its indices by division is negligible."""


class _Range(NamedTuple):
    """The values that the loops around leave to a counter."""

    start: Dim
    stop: Dim
    overlaps: bool
    """Whether a whole step that overlaps the one before takes the place of a masked remainder."""


_Ranges = Mapping[Loop, _Range]


class VectorNest:
    def __init__(self, emitter: CpuEmitter, plan: Plan, is_parallel: bool) -> None:
        self.code, self.emitter, self.plan = emitter.code, emitter, plan
        asked = plan.asked.threads
        if asked is not None:
            self.shared = [level for level in plan.levels if level.name in asked]
        else:
            self.shared = self._worth_sharing() if is_parallel else []

    def schedule(self) -> NestSchedule:
        """The one that leaves nothing open, and gives the same code."""
        plan = self.plan
        return NestSchedule(
            plan.asked.split,
            tuple(Name(level.name) for level in plan.levels),
            tuple(Unroll(over.name, factor) for over, factor in plan.factors.items()),
            Name(plan.vector.name if plan.vector else NONE),
            tuple(Name(level.name) for level in self.shared),
        )

    def _worth_sharing(self) -> list[Level]:
        # Splitting a loop that a reduction is hoisted out of would repeat the reduction.
        plan = self.plan
        most = max((plan.dependents(level.over) for level in plan.levels), default=0)
        if not most and sum(plan.graph.cost([node], [], None) for node in plan.reductions) > _UNIT:
            return []
        shared = list(takewhile(lambda level: plan.dependents(level.over) == most, plan.levels))
        for count, level in enumerate(shared, 1):
            is_widened = not level.tile and plan.step(level.over) > 1
            if is_widened or self._cost_inside(shared[:count]) < _UNIT:
                return shared[:count]
        return shared or plan.levels[:1]

    def _cost_inside(self, levels: Sequence[Level]) -> float:
        cost = self.plan.cost
        for level in levels:
            cost /= self.code.nominal.generous(level.count)
        return cost

    def _whole(self, over: Loop) -> _Range:
        plan = self.plan
        is_short = self.code.nominal(over.extent) <= 64 * plan.step(over) and len(plan.levels) > 1
        is_jammed = any(each is not plan.vector for each in plan.factors)
        gains = is_short or is_jammed or bool(plan.reductions)
        return _Range(dims.ZERO, over.extent, plan.is_repeatable and gains)

    def _part(self, whole: _Range, over: Loop, number: Dim, size: int) -> _Range:
        start = whole.start + number * size
        if over.extent.is_multiple_of(size) and (whole.stop - whole.start).is_multiple_of(size):
            return _Range(start, start + size, False)
        return _Range(start, self.code.let("stop", dims.minimum(start + size, whole.stop)), False)

    def emit(self) -> None:
        code, plan, shared = self.code, self.plan, self.shared
        ranges = {level.over: self._whole(level.over) for level in plan.levels}
        if not shared:
            return self._emit_levels(plan.levels, ranges)
        cost, last = self._cost_inside(shared), shared[-1]
        sizes = [level.tile or plan.step(level.over) for level in shared]
        is_block = not (last.tile or plan.asked.sizes(last.name))
        # What is left of a step joins the last block, so that no two threads write one element.
        spare = sizes[-1] - 1 if is_block and ranges[last.over].overlaps else 0
        shape = [dims.ceildiv(level.span, size) for level, size in zip(shared, sizes, strict=True)]
        if is_block:
            sizes[-1] *= max(int(_UNIT / max(cost, 0.01)) // sizes[-1], 1)
            shape[-1] = dims.maximum(dims.ceildiv(last.span - spare, sizes[-1]), 1)
        total = dims.product(level.count for level in shared) * math.ceil(8 * cost) // 8
        with code.parallel_for(dims.product(shape), total) as unit:
            renames, inner = dict[Atom, Dim](), plan.levels[len(shared) :]
            for level, size, i in zip(shared, sizes, code.indices(unit.number, shape), strict=True):
                over, is_alone = level.over, not plan.asked.sizes(level.over.name)
                if level is last and is_block:
                    reach = i * size + size + spare * dims.maximum(i + 2 - shape[-1], 0)
                    stop = code.let("stop", dims.minimum(reach, over.extent))
                    ranges[over] = _Range(i * size, stop, ranges[over].overlaps)
                elif is_alone and size == 1:
                    renames |= dict.fromkeys(over.counters, dims.ZERO) | {over.counter: i}
                    continue
                else:
                    ranges[over] = self._part(ranges[over], over, i, size)
                inner = inner if level.tile else [level, *inner]
            # The last tile may lack some of the parts that others have.
            parts = [level.over for level in shared if level.span != level.over.extent]
            exist = (at_most(ranges[o].start + 1, self.emitter.dim(o.extent)) for o in parts)
            with code.scope(renames), code.when(*exist):
                self._emit_levels(sorted(inner, key=plan.levels.index), ranges)

    def _emit_levels(self, levels: Sequence[Level], ranges: _Ranges, copies: int = 1) -> None:
        if not levels:
            for root in self.plan.roots:
                self.emitter.emit(root)
            return
        (level, *inner), plan = levels, self.plan
        over, whole = level.over, ranges[level.over]
        if level.tile:
            count = self.emitter.dim(dims.ceildiv(whole.stop - whole.start, level.tile))
            with self.code.loop(level.name, count) as number:
                part = self._part(whole, over, number, level.tile)
                self._emit_levels(inner, {**ranges, over: part}, copies)
            return
        lanes = plan.lanes if over is plan.vector else 1
        widening = Widening(lanes, plan.factors.get(over, 1), lanes, repeat=copies)
        for own in self.emitter.strip_mine(over, widening, *whole):
            self._emit_levels(inner, ranges, copies * own.unroll)
