"""Groups the ops that a back end takes into as few calls as there can be without a cycle.

    %a = nn.relu %x               %a, %b = nn.extern %x {backend = "chip"} body(%0) {
    %t = nn.tanh %a                 %1 = nn.relu %0
    %b = nn.neg %a         =>       %2 = nn.neg %1
    %y = nn.add %t, %b              nn.yield %1, %2
                                  }
                                  %t = nn.tanh %a
                                  %y = nn.extern %t, %b {backend = "chip"} body(%0, %1) { ... }

The back end names its matches, from the last op to the first. Each op then gets a level: how often a
path to it leaves the back end's ops, at most. No path leads from a level back to itself through
an op that stays behind, so the matches of one level become one call.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import cast

from xdsl.ir import Block, Operation, Region, SSAValue

from tenfold.dialects import nn
from tenfold.dialects.nn.scheduling import has_schedule
from tenfold.dialects.nn.shapes import facts_of
from tenfold.errors import ModelError
from tenfold.ir import locations
from tenfold.ir.declarative import describe
from tenfold.shapes.facts import Facts
from tenfold.transforms import record
from tenfold.transforms.matching import is_constant
from tenfold.transforms.rewriter import Decline, users

Match = list[nn.Op]
"""Ops that a back end takes all or none of, in order. Only the last has users outside."""


@dataclass(frozen=True)
class Partitioner:
    name: str
    takes: Callable[[nn.Op, Facts], Sequence[nn.Op] | None]
    merges: bool
    keeps_schedules: bool

    def offer(self, block: Block, facts: Facts) -> Iterator[tuple[nn.Op, Match, str]]:
        """Each op that is asked for, last to first, with its match or the reason why it has none."""
        taken: set[nn.Op] = set()
        for op in filter(_computes, reversed(block.ops)):
            if isinstance(op, nn.Op) and op not in taken:
                try:
                    match, reason = self._checked(op, self.takes(op, facts) or ()), ""
                except Decline as decline:
                    match, reason = Match(), str(decline)
                taken.update(match)
                yield op, match, reason

    def _checked(self, root: nn.Op, ops: Sequence[nn.Op]) -> Match:
        """The ops in the order of their block."""
        if not isinstance(ops, list | tuple):
            raise self._fault(root, f"must give a list of ops, not {ops!r}")
        if ops and root not in ops:
            raise self._fault(root, "must list the op that it is asked about")
        for op in (op for op in ops if op is not root):
            if not _computes(op) or op.parent is not root.parent:
                raise Decline(f"its match has an {op.name} that cannot move into the call")
            if not all(user in ops for x in op.results for user in users(x)):
                raise Decline(f"the {op.name} of its match has other users")
        return sorted(set(ops), key=cast(Block, root.parent).get_operation_index)

    def _fault(self, op: nn.Op, message: str) -> ModelError:
        return ModelError(f"the back end '{self.name}': 'takes' {message}", describe(op.location))

    def _unless_requested(self, op: nn.Op, match: Match, reason: str) -> tuple[nn.Op, Match, str]:
        if self.keeps_schedules and (scheduled := next(filter(has_schedule, match), None)):
            return op, [], f"the {scheduled.name} stays for its schedule"
        return op, match, reason

    def partition(self, block: Block, facts: Facts) -> None:
        for op in block.ops:
            for region in () if isinstance(op, nn.Fused) else op.regions:
                self.partition(region.block, facts_of(region.block, facts))
        offers = [self._unless_requested(*each) for each in self.offer(block, facts)][::-1]
        for op, _, reason in offers:
            if reason:
                message = f"{op.name} does not go to {self.name}: {reason}"
                record.remark(self.name, op.location, message)
        if not (matches := [match for _, match, _ in offers if match]):
            return
        needs = _dependences(block)
        groups = _merged(matches, needs) if self.merges else matches
        _make_adjacent(block, groups, needs)
        for group in groups:
            record.count(self.name, "calls")
            record.count(self.name, "ops taken", len(group))
            _outline(group, self.name)


def _computes(op: Operation) -> bool:
    """Whether a back end may take it. Constants follow their users."""
    is_plain = isinstance(op, nn.Op) and op.pure and not op.regions
    return is_plain and not isinstance(op, nn.Constant | nn.Weight)


def _dependences(block: Block) -> dict[Operation, set[Operation]]:
    """For each op in order, those that must come first. No op moves up past a guard or a bind."""
    needs: dict[Operation, set[Operation]] = {}
    barrier: list[Operation] = []
    for op in block.ops:
        owners = (x.owner for inner in op.walk() for x in inner.operands)
        needs[op] = {*barrier, *(x for x in owners if isinstance(x, Operation) and x in needs)}
        if not (isinstance(op, nn.Op) and op.pure):
            barrier = [op]
    return needs


def _merged(matches: Sequence[Match], needs: dict[Operation, set[Operation]]) -> list[Match]:
    match_of: dict[Operation, Match] = {op: match for match in matches for op in match}
    levels: dict[Operation, int] = {}
    floors: dict[str, int] = {}
    """Ops on a size that depends on data share no call with those before its bind, since a
    library sets up anew whenever a size changes."""
    groups: dict[int, Match] = {}
    for op in needs:
        if (match := match_of.get(op)) is None:
            levels[op] = max((levels[x] + (x in match_of) for x in needs[op]), default=0)
            if isinstance(op, nn.Op):
                floors |= dict.fromkeys(op.defined_symbols(), max(groups, default=-1) + 1)
        elif op is match[-1]:
            before = [levels[x] for part in match for x in needs[part] if x not in match]
            names = {name for part in match for size in part.dims() for name in size.names}
            levels[op] = max([0, *before, *(floors.get(name, 0) for name in names)])
            groups.setdefault(levels[op], []).extend(match)
    positions = {op: position for position, op in enumerate(needs)}
    return [sorted(group, key=positions.__getitem__) for group in groups.values()]


def _make_adjacent(
    block: Block, groups: Sequence[Match], needs: dict[Operation, set[Operation]]
) -> None:
    """Moves each group down to its last op, and with it whatever waits for its results."""
    ops = list(needs)
    nodes = {op: position for position, op in enumerate(ops)}
    members: dict[int, Sequence[Operation]] = {nodes[group[-1]]: group for group in groups}
    nodes |= {op: node for node, group in members.items() for op in group}
    sorter, ready = TopologicalSorter[int](), list[int]()
    for op in ops:
        sorter.add(nodes[op], *({nodes[x] for x in needs[op]} - {nodes[op]}))
    sorter.prepare()
    while sorter.is_active():
        for node in sorter.get_ready():
            heapq.heappush(ready, node)
        sorter.done(node := heapq.heappop(ready))
        for op in members.get(node, [ops[node]]):
            op.detach()
            block.add_op(op)


def _outline(ops: Match, backend: str) -> None:
    """Replaces adjacent ops with an nn.extern that holds copies of them and of their constants."""
    inside, block = set[Operation](ops), cast(Block, ops[0].parent)
    read = dict.fromkeys(x for op in ops for x in op.tensors if x.owner not in inside)
    inputs = tuple(x for x in read if not is_constant(x))
    constants = [cast(nn.Op, x.owner) for x in read if is_constant(x)]
    results = [x for op in ops for x in op.outputs if not inside.issuperset(users(x))]
    body = Block(arg_types=[x.type for x in inputs])
    copies = dict[SSAValue, SSAValue](zip(inputs, body.args, strict=True))
    body.add_ops(op.clone(copies) for op in (*constants, *ops))
    body.add_op(nn.Yield(tuple(cast(nn.Value, copies[x]) for x in results)))
    call = nn.Extern(inputs, Region(body), backend)
    call.set_result_types([x.type for x in results])
    call.location = locations.merge(op.location for op in ops)
    block.insert_op_after(call, ops[-1])
    for old, new in zip(results, call.results, strict=True):
        old.replace_all_uses_with(new)
    for op in reversed(ops):
        block.erase_op(op)
