"""Writes recorded statements as loops and nests.

    each c:                          parallel over blocks of c:
      for t:                           for t:
        d = softplus(x[t, c])    =>      nest [c]:     kept[c] = softplus(x[t, c])
        for k:                           nest [c, k]:  h[c, k] = h[c, k] * kept[c]
          h[c, k] = h[c, k] * d

What a loop does not change is computed before it. Where a thread has lanes, it takes a block of
iterations of `each` through the statements together, and a loop whose iterations are independent
joins the nest. `vectorize` then finds the lanes, as in any other.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from tenfold.dialects.loop.nest_schedule import NONE, Name, NestSchedule
from tenfold.ir.expression import own_dims, work
from tenfold.ir.scalar import Scalar
from tenfold.lowering.builders.function import atom_of
from tenfold.lowering.builders.kernel import BaseKernelBuilder
from tenfold.lowering.builders.nests import axis_names
from tenfold.lowering.sequential.dependences import (
    Group,
    as_nest,
    cells,
    grouped,
    invariants,
    is_uniform,
)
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
from tenfold.shapes import dims
from tenfold.shapes.dims import Atom
from tenfold.shapes.facts import at_least
from tenfold.transforms.rewriter import Decline

_COSTLY = 14
"""A function that takes this many instructions repays gathering its operands into lanes."""


class StatementWriter:
    def __init__(self, b: BaseKernelBuilder, asked: NestSchedule) -> None:
        self._b, self._graph, self._kept, self._asked = b, b.graph, b.writer.kept, asked
        self._lane: Atom | None = None
        """Counts through the block of iterations that run together, which are at most `_width`."""
        self._width = 1
        self._along: Atom | None = None
        """The counter of `each` in which they differ."""
        self._uses = Counter[Scalar]()

    def write(self, statements: Sequence[Statement]) -> None:
        everything = list(within(statements))
        if self._asked.names() and not any(isinstance(s, Each) for s in everything):
            raise Decline("the op has no `each`")
        self._uses = self._uses_in(everything)
        self._block(statements)

    def _uses_in(self, statements: Sequence[Statement]) -> Counter[Scalar]:
        return Counter(node for s in statements for node in self._graph.walk([s.node]))

    def _block(self, statements: Sequence[Statement]) -> None:
        for part in grouped(self._graph, statements):
            match part:
                case Each():
                    self._each(part)
                case Loop():
                    self._loop(part)
                case When():
                    with self._b.when(self._b.holds(part.node)):
                        self._block(part.body)
                case _:
                    own = self._uses_in(part)
                    reads = (s.node for s in part if isinstance(s, Read))
                    self._group(part, [node for node in reads if self._uses[node] > own[node]])

    def _group(self, group: Group, needed_later: Sequence[Scalar]) -> None:
        b = self._b
        if self._lane is None:
            for statement in group:
                self._kept[statement.node] = b.compute(statement.node)
            return
        places = {node: b.local(self._width, node.dtype) + self._lane.dim for node in needed_later}
        stores = [Scalar.get("store", node.dtype, (node,), at) for node, at in places.items()]
        self._nest([], [*stores, *(s.node for s in group if isinstance(s, Write))])
        self._kept |= {node: Scalar.get("load", node.dtype, data=at) for node, at in places.items()}

    def _nest(self, counters: Sequence[Atom], stores: Sequence[Scalar]) -> None:
        lane, is_asked = self._lane, self._asked.lanes is not None
        schedule = NestSchedule(lanes=Name(lane.name)) if lane and is_asked else None
        if stores:
            self._b.writer.nest([*[lane] * bool(lane), *counters], stores, schedule=schedule)  # pyright: ignore[reportArgumentType]

    def _loop(self, statement: Loop) -> None:
        b, extent = self._b, self._b.writer.size(statement.extent)
        hoisted = invariants(self._graph, statement, self._kept)
        has_lanes = b.lanes_of_each > 1 and self._asked.lanes != NONE
        nest = as_nest(self._graph, statement) if has_lanes else None
        with b.when(*[at_least(extent, 1)] * bool(hoisted or nest)):
            varying = [node for node in hoisted if self._differs_between_lanes(node)]
            self._kept |= {node: b.compute(node) for node in hoisted if node not in varying}
            self._group([Read(node) for node in varying], varying)
            if nest:
                self._nest(nest[0], [s.node for s in nest[1] if isinstance(s, Write)])
            else:
                with b.loop("i", extent) as i, b.scope({atom_of(statement.counter): i}):
                    self._block(statement.body)
        for node in hoisted:
            del self._kept[node]

    def _differs_between_lanes(self, node: Scalar) -> bool:
        is_moving = self._along in self._graph.free(node) or bool(cells(self._graph, [node]))
        return self._lane is not None and is_moving

    def _each(self, each: Each) -> None:
        b, (axis, width) = self._b, self._lanes_for(each)
        extents = [dims.ceildiv(n, width) if a == axis else n for a, n in enumerate(each.extents)]
        cost = 4 * sum((x.type.size for x in (*b.inputs, *b.outputs)), dims.ZERO)
        with b.independently(dims.product(extents), cost) as (number, private):
            index, lane = b.indices(number, extents, "i"), dims.ZERO
            if axis is not None:
                first, whole = index[axis] * width, each.extents[axis]
                count = width if whole.is_multiple_of(width) else dims.minimum(width, whole - first)
                lane = b.symbol("lane", b.let("lanes", count))
                index[axis], self._lane, self._width = first + lane, atom_of(lane), width
                self._along = atom_of(each.counters[axis])
            for memory in each.private:
                size, dtype = dims.product(memory.shape), memory.dtype
                start = (
                    b.local(width, dtype) if size == 1 else private("scratch", size * width, dtype)
                )
                memory.address, memory.spacing = start + lane, width
            with b.scope(dict(zip(map(atom_of, each.counters), index, strict=True))):
                self._block(each.body)
        self._lane = None

    def _lanes_for(self, each: Each) -> tuple[int | None, int]:
        """The axis along which a thread takes a block of iterations, and the size of that block."""
        b, asked, lanes = self._b, self._asked, self._b.lanes_of_each
        names = axis_names(len(each.extents))
        if fault := asked.fault(names, is_parallel=False):
            raise Decline(fault)
        uniform = [
            a for a, i in enumerate(each.counters) if is_uniform(self._graph, each, atom_of(i))
        ]
        if named := {names.index(name) for name in asked.names()}:
            if len(named) > 1 or asked.lanes == NONE or b.module.tuning.target.has_device:
                raise Decline("only a CPU's loop of lanes can take several iterations of `each`")
            if (axis := min(named)) not in uniform:
                raise Decline(
                    f"the iterations along {names[axis]} differ in their branches or loops"
                )
            return axis, lanes * next((u.factor for u in asked.unroll or ()), 1)
        suited = [a for a in reversed(uniform) if b.nominal(each.extents[a]) >= lanes > 1]
        gains = {a: self._gains(each, atom_of(each.counters[a])) for a in suited}
        axis = max(gains, key=gains.__getitem__, default=None)
        if axis is None or asked.lanes == NONE or not any(gains[axis]):
            return None, 1
        vectors = (
            b.nominal(each.extents[axis]) // lanes if gains[axis][0] and asked.unroll is None else 1
        )
        return axis, lanes * (4 if vectors >= 16 else 2 if vectors >= 4 else 1)

    def _gains(self, each: Each, counter: Atom) -> tuple[int, bool]:
        """How many accesses are contiguous along the counter, and whether a costly function varies with it."""
        graph = self._graph
        nodes = list(graph.walk(s.node for s in within(each.body)))
        shared = (
            n for n in nodes if not (isinstance(n.data, Cell) and n.data.memory in each.private)
        )
        offsets = (own_dims(node)[0] for node in shared if node.kind in ("load", "store"))
        is_costly = any(work(n) >= _COSTLY and counter in graph.free(n) for n in nodes)
        return sum(graph.stride(offset, counter) == 1 for offset in offsets), is_costly
