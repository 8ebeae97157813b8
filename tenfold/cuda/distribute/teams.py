"""Emits the work of a team of threads on one item: its reductions, and then its stores."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextlib import ExitStack

from tenfold.cuda.distribute.emitter import GpuEmitter, Share, Team
from tenfold.cuda.distribute.held import Pass, repeated_loads
from tenfold.cuda.distribute.walks import LANES, Walk, WalkGraph
from tenfold.dialects.loop.grids import MOST_THREADS
from tenfold.ir.dtypes import BOOL
from tenfold.ir.expression import own_dims
from tenfold.ir.scalar import Scalar
from tenfold.lowering.builders.function import Address
from tenfold.shapes import dims
from tenfold.shapes.facts import Condition, at_least, at_most

MOST_HELD = 32
"""The elements of a row that a thread keeps in registers."""
_UNROLLED = 16
"""A thread's loop of at most this many steps is unrolled, so that their loads overlap."""


def unconditional_reductions(graph: WalkGraph, roots: Sequence[Scalar]) -> list[Scalar]:
    """Those that depend on no other's counters, and that no choice can skip. Operands come first."""
    nodes = list(graph.walk(roots, lambda node: node.kind != "choose"))
    found = [node for node in nodes if node.kind == "reduce"]
    inner = {counter for node in found for counter in node.data.counters}
    has_stores = any(node.kind == "store" for node in graph.walk(found))
    if not found or has_stores or not graph.is_repeatable(roots):
        return []
    free = (node for node in found if inner.isdisjoint(graph.free(node)))
    return sorted(free, key=lambda node: sum(1 for _ in graph.walk([node])))


def emit_by_team(
    emitter: GpuEmitter,
    team: Team,
    reductions: Sequence[Scalar],
    stores: Pass,
    exists: Sequence[Condition] = (),
) -> None:
    """All threads of the block must be here. The stores happen only if the item `exists`."""
    passes = [Pass(node.args, _walk_of(emitter, node)) for node in reductions]
    *shares, last = _hold(emitter, team, [*passes, stores])
    for node, each, share in zip(reductions, passes, shares, strict=True):
        _hoist(emitter, each)
        emitter.shares[node] = share
        emitter.emit(node)
    with emitter.code.when(*exists):
        if reductions:
            _hoist(emitter, stores)
        for _ in emitter.held_steps(last):
            for root in stores.nodes:
                emitter.put(root)
        _emit_rest(emitter, last, stores.nodes)


def _walk_of(emitter: GpuEmitter, node: Scalar) -> Walk:
    """That of a reduction's terms. They fill the lanes if the items do not."""
    graph = emitter.graph
    lanes = (emitter.widenings(graph.free(inner)).lanes for inner in graph.walk(node.args))
    loops = graph.merged(node.args, node.data.counters)
    return graph.coalesced(node.args, loops, node.dtype != BOOL and max(lanes) == 1)


def _hoist(emitter: GpuEmitter, each: Pass) -> None:
    """Emits what all steps of a pass have in common, such as a mean."""
    graph, counters = emitter.graph, {atom for over in each.walk.loops for atom in over.counters}

    def varies(node: Scalar) -> bool:
        return node.kind == "store" or not counters.isdisjoint(graph.free(node))

    for node in graph.walk(each.nodes, lambda x: varies(x) and x.kind not in ("choose", "reduce")):
        if not varies(node) and node.kind != "constant":
            emitter.emit(node)


def _hold(emitter: GpuEmitter, team: Team, passes: Sequence[Pass]) -> list[Share]:
    """Loads what several passes read into registers, as far as they have room."""
    code, repeated = emitter.code, repeated_loads(emitter.graph, passes)
    firsts = {
        key: (node, each.walk)
        for each, own in zip(passes, repeated, strict=True)
        for node, key in own.items()
    }
    lanes = {
        key: max(walk.lanes, emitter.widenings(emitter.graph.free(node)).lanes)
        for key, (node, walk) in firsts.items()
    }
    # The indices of a walk through several loops take registers too. So do those of single elements,
    # which matters in the largest blocks.
    least = LANES if team.members * team.stride > MOST_THREADS // 2 else 1
    sizes = (max(lanes[k], LANES if len(w.loops) > 1 else least) for k, (_, w) in firsts.items())
    room = MOST_HELD // (sum(sizes) or 1)

    def turns(walk: Walk) -> int:
        each = dims.ceildiv(walk.steps, team.members)
        return min(room, each.bounds()[1], 4 * code.nominal(each))

    registers: dict[Hashable, Address] = {}
    for key, (node, walk) in firsts.items() if room else ():
        registers[key], steps = (
            code.local(turns(walk), node.dtype, lanes[key]),
            emitter.dim(walk.steps),
        )
        with (
            code.when(at_least(steps, 1)),
            code.loop("turn", turns(walk), unroll=True) as turn,
            emitter.at(walk, dims.minimum(team.member + team.members * turn, steps - 1)),
        ):
            code.store_to(emitter.scalar(node), registers[key] + turn)
    return [
        Share(
            team, each.walk, turns(each.walk), {node: registers[key] for node, key in own.items()}
        )
        if own and room
        else Share(team, each.walk)
        for each, own in zip(passes, repeated, strict=True)
    ]


def _most_unrolled(graph: WalkGraph, roots: Sequence[Scalar]) -> int:
    """Each copy keeps the quotients in its indices in registers."""
    atoms = [atom for node in graph.walk(roots) for size in own_dims(node) for atom in size.atoms]
    for atom in atoms:
        atoms += [inner for arg in atom.args if atom.kind != "symbol" for inner in arg.atoms]
    divides = any(atom.kind == "floordiv" and atom.args[1].constant is None for atom in atoms)
    return _UNROLLED // 2 if divides else _UNROLLED


def _emit_rest(emitter: GpuEmitter, share: Share, roots: Sequence[Scalar]) -> None:
    code, steps, members = emitter.code, emitter.dim(share.walk.steps), share.team.members
    turns, step = (
        (dims.ceildiv(steps, members) - share.turns).constant,
        share.team.member + share.held,
    )
    if turns == 0:
        return
    with ExitStack() as stack:
        if turns is not None and turns <= _most_unrolled(emitter.graph, roots):
            step += members * stack.enter_context(code.loop("turn", turns, unroll=True))
            stack.enter_context(code.when(at_most(step, steps - 1)))
        else:
            step = stack.enter_context(code.strided("part", step, steps, members))
        with emitter.at(share.walk, step):
            for root in roots:
                emitter.put(root)
