"""Emits a thread's part of a walk, and reductions: by one thread, or by a team."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from tenfold.cuda.builders import GpuBuilder
from tenfold.cuda.distribute.walks import Walk, WalkGraph, copied
from tenfold.dialects import loop
from tenfold.dialects.loop.pipelines import is_staged
from tenfold.ir import scalar
from tenfold.ir.dtypes import BOOL, I64
from tenfold.ir.expression import combine, narrowed
from tenfold.ir.scalar import Scalar
from tenfold.lowering.builders.function import Address
from tenfold.lowering.vectors.accumulators import Accumulator
from tenfold.lowering.vectors.widening import Values, Widening, Widenings
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import Condition, at_least, at_most

WINDOW = 9
"""A reduction of up to this many terms is unrolled, and needs no team."""


@dataclass(frozen=True)
class Team:
    """The threads that share one reduction, as one of them sees it."""

    member: Dim
    members: int
    stride: int = 1
    """How far apart in their block its threads are."""


@dataclass(frozen=True)
class Share:
    """A member's part of a walk. For its first `turns` steps, some loads are in `registers` already."""

    team: Team
    walk: Walk
    turns: int = 0
    registers: Mapping[Scalar, Address] = field(default_factory=dict[Scalar, Address])

    @property
    def held(self) -> int:
        """The steps of the whole team that those make up."""
        return self.turns * self.team.members


class GpuEmitter(Accumulator):
    code: GpuBuilder
    graph: WalkGraph  # pyright: ignore[reportIncompatibleVariableOverride]

    def __init__(self, code: GpuBuilder) -> None:
        super().__init__(code, WalkGraph())
        self.shares: dict[Scalar, Share] = {}
        """The reductions that are about to be emitted where all threads of a block are."""

    @contextmanager
    def at(self, walk: Walk, position: Dim) -> Generator[None]:
        """Opens a scope in which the walk's counters have their values for one step."""
        shape = [self.dim(size) for size in walk.shape]
        if (part := walk.interleaved) > 1:
            *outer, first, last = shape
            *index, high, middle, low = self.code.unravel(
                position, [*outer, last // part, first, part]
            )
            index += middle, high * part + low
        else:
            index = self.code.unravel(position, shape)
        renames = {atom: dims.ZERO for over in walk.loops for atom in over.counters}
        for over, i in zip(walk.loops, index, strict=True):
            renames[over.counter] = i * (walk.lanes if over == walk.vector else 1)
        with self.code.scope(renames):
            if walk.vector:
                self.code.scopes[-1].defines[walk.vector.counter] = Widening(walk.lanes)
            yield

    def held_steps(self, share: Share) -> Iterator[None]:
        """Opens the scope of each step whose loads the thread holds."""
        code, team = self.code, share.team
        if share.turns:
            with code.loop("turn", share.turns, unroll=True) as turn:
                step = team.member + team.members * turn
                with (
                    code.when(at_most(step, self.dim(share.walk.steps) - 1)),
                    self.at(share.walk, step),
                ):
                    for node, registers in share.registers.items():
                        code.scopes[-1].emitted[node] = [code.load_from(registers + turn)]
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

    def _choose(self, node: Scalar, widenings: Widenings) -> Values:
        """A load or else a constant needs no branch, behind which each load would wait for the last."""
        (first, other), lanes = node.args, widenings.lanes
        load = first.args[0] if first.kind == "cast" else first
        slacks = [test.slack for test in node.data]
        if not (
            (load.kind, other.kind, widenings.unroll) == ("load", "constant", 1)
            and not self.graph.positions(load)
            and {self.graph.stride(load.data.offset, i) for i in widenings} <= {1}
            and all(self._is_uniform(slack, widenings) for slack in slacks)
        ):
            return super()._choose(node, widenings)
        least = reduce(dims.minimum, map(self.stated, slacks))
        masked = loop.Load(
            load.data.buffer, self.stated(load.data.offset), count=lanes * (least + 1)
        )
        value = self.code.cast(self.code.value(masked, load.dtype, lanes), node.dtype)
        if other is not scalar.constant(0, node.dtype):
            holds = self.code.arithmetic(
                "le", *(self.code.value(loop.Size(x), I64) for x in (dims.ZERO, least)), dtype=BOOL
            )
            holds = self.code.value(loop.Splat(holds), BOOL, lanes) if lanes > 1 else holds
            value = self.code.arithmetic("select", holds, value, self.widened(other, lanes)[0])
        return [value]

    def _rewritten(self, node: Scalar) -> Scalar | None:
        if node.kind == "cast" and (simpler := narrowed(node.args[0], node.dtype)) is not node:
            return simpler
        return super()._rewritten(node)

    def reduce(self, node: Scalar, widenings: Widenings) -> Values:
        if share := self.shares.pop(node, None):
            return [self._by_team(node, widenings.lanes, share)]
        loops, lanes = self.graph.merged(node.args, node.data.counters), widenings.lanes
        unroll, terms = widenings.unroll, math.prod(o.extent for o in loops)
        totals = self._accumulators(node, lanes, unroll)
        is_window = dims.dim(terms).constant in range(WINDOW + 1) and not any(
            inner.kind == "reduce" for inner in self.graph.walk(node.args)
        )
        for run, start, stop in self._runs(node, loops[0].extent, terms, totals, unroll, 1):
            with ExitStack() as stack:
                stack.enter_context(self.open_loop(loops[0], start, stop, unrolled=is_window))
                for over in loops[1:]:
                    stack.enter_context(self.open_loop(over, unrolled=is_window))
                self._accumulate(node, run, Widening(lanes, unroll))
        return [self.code.load_from(totals + c) for c in range(unroll)]

    def _by_team(self, node: Scalar, own_lanes: int, share: Share) -> loop.Value:
        """`own_lanes` are those of the result. If it has none, the terms may fill them."""
        code, kind, team, walk = self.code, node.data.kind, share.team, share.walk
        lanes, steps = max(own_lanes, walk.lanes), dims.maximum(walk.steps - share.held, 0)
        totals = self._accumulators(node, lanes, 1)
        for _ in self.held_steps(share):
            self._accumulate(node, totals, Widening(lanes))
        runs = self._runs(node, steps, steps, totals, 1, team.members) if steps != 0 else ()
        for run, start, stop in runs:
            bounds = self.dim(start) + share.held + team.member, self.dim(stop) + share.held
            with code.strided("part", *bounds, team.members) as step, self.at(walk, step):
                self._accumulate(node, run, Widening(lanes))
        total = code.load_from(totals)
        total = self._across_lanes(kind, [total]) if walk.lanes > 1 else total
        if team.members == 1:
            return total
        primitive: Any = combine(kind, node, node).kind
        across = loop.Across(primitive, total, team.members, team.stride)
        return code.value(across, node.dtype, own_lanes)
