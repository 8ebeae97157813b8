"""Emits a thread's part of a walk, and reductions: by one thread, or by a team."""

from __future__ import annotations

import math
from collections.abc import Generator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from tenfold.cuda.builders import GpuBuilder
from tenfold.cuda.distribute.walks import Walk, WalkGraph, copied
from tenfold.dialects import loop
from tenfold.dialects.loop.pipelines import is_staged
from tenfold.ir.dtypes import BOOL
from tenfold.ir.expression import combine
from tenfold.ir.scalar import Scalar
from tenfold.lowering.vectors.accumulators import Accumulator
from tenfold.lowering.vectors.widening import Values, Widening, Widenings
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import Condition, at_least


@dataclass(frozen=True)
class Team:
    """The threads that share one reduction, as one of them sees it."""

    member: Dim
    members: int
    stride: int = 1
    """How far apart in their block its threads are."""


class GpuEmitter(Accumulator):
    code: GpuBuilder
    graph: WalkGraph  # pyright: ignore[reportIncompatibleVariableOverride]

    def __init__(self, code: GpuBuilder) -> None:
        super().__init__(code, WalkGraph())
        self.teams: dict[Scalar, Team] = {}
        """The reductions that are about to be emitted where all threads of a block are."""

    @contextmanager
    def at(self, walk: Walk, position: Dim) -> Generator[None]:
        """Opens a scope in which the walk's counters have their values for one step."""
        index = self.code.unravel(position, [self.dim(size) for size in walk.shape])
        renames = {atom: dims.ZERO for over in walk.loops for atom in over.counters}
        for over, i in zip(walk.loops, index, strict=True):
            renames[over.counter] = i * (walk.lanes if over == walk.vector else 1)
        with self.code.scope(renames):
            if walk.vector:
                self.code.scopes[-1].defines[walk.vector.counter] = Widening(walk.lanes)
            yield

    @contextmanager
    def expecting(self, conditions: Sequence[Condition]) -> Generator[None]:
        """Where a branch is for few rows, costs take the sizes in its test to be 1."""
        nominal = self.code.nominal
        failing = (test for test in conditions if test.relation == "<=" and not test.holds(nominal))
        usual = {name: nominal[name] for test in failing for name in test.lhs.names}
        nominal.update(dict.fromkeys(usual, 1))
        yield
        nominal.update(usual)

    def put(self, root: Scalar) -> None:
        """Emits a statement of a nest. A plain copy to a stage becomes a `loop.fetch`."""
        widenings = self.widenings(self.graph.free(root))
        if root.kind == "store" and is_staged(root.data.buffer) and (found := copied(root.args[0])):
            load, tests = found
            strides = {self.graph.stride(n.data.offset, i) for n in (root, load) for i in widenings}
            if strides <= {1} and all(self._is_uniform(test.slack, widenings) for test in tests):
                source = load.data.buffer, self.stated(load.data.offset)
                target = root.data.buffer, self.stated(root.data.offset)
                conditions = tuple(at_least(self.stated(test.slack), 0) for test in tests)
                return self.code.add(loop.Fetch(*source, *target, widenings.lanes, conditions))
        self.emit(root)

    def reduce(self, node: Scalar, widenings: Widenings) -> Values:
        if team := self.teams.pop(node, None):
            return [self._by_team(node, widenings.lanes, team)]
        loops, lanes = self.graph.merged(node.args, node.data.counters), widenings.lanes
        totals, terms = self._accumulators(node, lanes, 1), math.prod(o.extent for o in loops)
        for run, start, stop in self._runs(node, loops[0].extent, terms, totals, 1, 1):
            with ExitStack() as stack:
                stack.enter_context(self.open_loop(loops[0], start, stop))
                for over in loops[1:]:
                    stack.enter_context(self.open_loop(over))
                self._accumulate(node, run, Widening(lanes))
        return [self.code.load_from(totals)]

    def _by_team(self, node: Scalar, own_lanes: int, team: Team) -> loop.Value:
        """`own_lanes` are those of the result. If it has none, the terms may fill them."""
        code, kind = self.code, node.data.kind
        loops = self.graph.merged(node.args, node.data.counters)
        nodes = self.graph.walk(node.args)
        widen = node.dtype != BOOL and all(
            self.widenings(self.graph.free(n)).lanes == 1 for n in nodes
        )
        walk = self.graph.coalesced(node.args, loops, widen)
        lanes, steps = max(own_lanes, walk.lanes), walk.steps
        totals = self._accumulators(node, lanes, 1)
        for run, start, stop in self._runs(node, steps, steps, totals, 1, team.members):
            bounds = self.dim(start) + team.member, self.dim(stop)
            with code.strided("part", *bounds, team.members) as step, self.at(walk, step):
                self._accumulate(node, run, Widening(lanes))
        total = code.load_from(totals)
        total = self._across_lanes(kind, [total]) if walk.lanes > 1 else total
        if team.members == 1:
            return total
        primitive: Any = combine(kind, node, node).kind
        across = loop.Across(primitive, total, team.members, team.stride)
        return code.value(across, node.dtype, own_lanes)
