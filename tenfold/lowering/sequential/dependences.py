"""What statements depend on: which may run as one nest, and which values a loop need not recompute."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence

from tenfold.ir.expression import Graph, decide, work
from tenfold.ir.scalar import Scalar
from tenfold.lowering.builders.function import atom_of
from tenfold.lowering.sequential.statements import (
    Cell,
    Each,
    Loop,
    Read,
    Statement,
    When,
    Write,
    within,
)
from tenfold.shapes.dims import Atom
from tenfold.shapes.facts import at_least

Group = list[Read | Write]
"""Statements whose loads may all come before their stores, as in a nest."""

_WORTH_KEEPING = 8


def cells(graph: Graph, nodes: Iterable[Scalar]) -> list[Cell]:
    return [node.data for node in graph.walk(nodes) if isinstance(node.data, Cell)]


def grouped(graph: Graph, statements: Sequence[Statement]) -> list[Group | Loop | When | Each]:
    parts: list[Group | Loop | When | Each] = []
    for statement in statements:
        if not isinstance(statement, Read | Write):
            parts.append(statement)
            continue
        group = parts[-1] if parts and isinstance(parts[-1], list) else None
        written = {each.node.data.memory for each in group or () if isinstance(each, Write)}
        reads = cells(graph, [statement.node]) if isinstance(statement, Read) else ()
        if group is None or any(cell.memory in written for cell in reads):
            parts.append(group := Group())
        group.append(statement)
    return parts


def as_nest(graph: Graph, outer: Loop) -> tuple[list[Atom], Group] | None:
    """The counters and the body, if the loop and those right inside it may run in any order.

    They may if each array that they write is touched at one index, which differs between iterations.
    """
    counter = atom_of(outer.counter)
    match grouped(graph, outer.body):
        case [list(group)]:
            counters = list[Atom]()
        case [Loop() as inner] if counter not in inner.extent.symbols and decide(
            at_least(inner.extent, 0)
        ):
            if (found := as_nest(graph, inner)) is None:
                return None
            counters, group = found
        case _:
            return None
    touched = cells(graph, (each.node for each in group if isinstance(each, Write)))
    reads = cells(graph, (each.node for each in group if isinstance(each, Read)))
    for store in (each.node.data for each in group if isinstance(each, Write)):
        steps = ((graph.stride(i, counter), i) for i in store.index)
        moves = any(
            step is not None and step.constant and i.symbols.isdisjoint(counters)
            for step, i in steps
        )
        if not moves or any(
            c.memory is store.memory and c.index != store.index for c in (*touched, *reads)
        ):
            return None
    return ([counter, *counters], group) if counter.args else None


def is_uniform(graph: Graph, each: Each, counter: Atom) -> bool:
    """Whether the iterations of `each` take the same branches and loops, as `counter` varies."""
    tests = [s.node for s in within(each.body) if isinstance(s, Loop | When)]
    return not cells(graph, tests) and all(counter not in graph.free(node) for node in tests)


def invariants(graph: Graph, outer: Loop, kept: Collection[Scalar]) -> list[Scalar]:
    """The largest costly expressions that every iteration of the loop computes alike."""
    inside = list(within([outer]))
    counters = {atom_of(s.counter) for s in inside if isinstance(s, Loop)}
    counters.update(atom_of(i) for s in inside if isinstance(s, Each) for i in s.counters)
    reads = {s.node for s in inside if isinstance(s, Read)}

    def varies(node: Scalar) -> bool:
        is_read = not reads.isdisjoint(graph.walk([node]))
        return node.kind == "store" or is_read or not counters.isdisjoint(graph.free(node))

    def is_costly(node: Scalar) -> bool:
        nodes = [each for each in graph.walk([node], lambda n: n not in kept) if each not in kept]
        return (
            sum(_WORTH_KEEPING if n.kind == "reduce" else work(n) for n in nodes) >= _WORTH_KEEPING
        )

    def is_entered(node: Scalar) -> bool:
        return node not in kept and node.kind not in ("choose", "reduce") and varies(node)

    nodes = graph.walk(_always_computed(outer.body), is_entered)
    return [node for node in nodes if not varies(node) and is_costly(node)]


def _always_computed(statements: Sequence[Statement]) -> Iterator[Scalar]:
    for statement in statements:
        yield statement.node
        if isinstance(statement, Loop) and decide(at_least(statement.extent, 1)):
            yield from _always_computed(statement.body)
