"""Which loop of a nest should fill the lanes, by a count of the instructions that each choice takes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tenfold.cpu.builders import CpuBuilder
from tenfold.dialects.loop.memory import origin
from tenfold.ir.expression import Graph, extent, own_dims, work
from tenfold.ir.scalar import Scalar
from tenfold.shapes import dims
from tenfold.shapes.dims import Atom, Dim


class CostModel(Graph):
    """Answers which loops can be merged or vectorized, and at what cost."""

    def __init__(self, code: CpuBuilder) -> None:
        super().__init__()
        self.code = code

    def is_repeatable(self, roots: Iterable[Scalar]) -> bool:
        """Whether running the nodes twice does no harm: they read no buffer that they write."""
        nodes = list(self.walk(roots))
        read, written = (
            {origin(node.data.buffer) for node in nodes if node.kind == kind}
            for kind in ("load", "store")
        )
        return read.isdisjoint(written)

    def reads_data(self, node: Scalar) -> bool:
        return any(inner.kind in ("load", "pinned") for inner in self.walk([node]))

    def is_regular(self, node: Scalar, counter: Atom) -> bool:
        """Whether the node can be computed for neighbouring values of `counter` at once."""
        strides = [self.stride(value, counter) for value in own_dims(node)]
        if node.kind == "reduce":
            return all(stride == 0 for stride in strides)
        if node.kind == "choose":
            return all(stride is not None and stride.constant is not None for stride in strides)
        return all(stride is not None for stride in strides)

    def lanes(self, vector: Loop) -> int:
        """How many lanes a loop gets. A short one of fixed length takes a narrower vector."""
        lanes, size = self.code.target.lanes, vector.extent.constant
        return next((n for n in (4, 8) if n < lanes and size is not None and size <= n), lanes)

    def cost(self, roots: Sequence[Scalar], loops: Sequence[Loop], vector: Loop | None) -> float:
        """The instructions that a nest takes if `vector` fills the lanes, with ideal hoisting."""
        nominal = self.code.nominal.generous
        trips = {loop.counter: nominal(loop.extent) for loop in loops}
        counter = vector.counter if vector else None
        share = 1.0
        if vector:
            count, lanes = trips[vector.counter], self.lanes(vector)
            share = (math.ceil(count / lanes) + 0.5 * bool(count % lanes)) / count

        def is_inside(node: Scalar) -> bool:
            return node.kind != "reduce" or counter in self.free(node)

        total = 0.0
        for node in self.walk(roots, is_inside):
            free = self.free(node)
            times = math.prod(trips.get(atom, 1) for atom in free)
            if not is_inside(node):
                total += (
                    times * self.plan(node.args, self.merged(node.args, node.data.counters), 8)[0]
                )
                continue
            if node.kind == "reduce":
                inner = self.merged(node.args, node.data.counters)
                trips.update({over.counter: nominal(over.extent) for over in inner})
            if counter is None or counter not in free:
                total += times * work(node)
            elif not self.is_regular(node, counter):
                total += times * (3 + (len(list(self.walk([node]))) if node.args else 0))
            elif node.kind in ("load", "store"):
                stride = self.stride(node.data.offset, counter)
                is_dense = stride == 1 or (stride is not None and is_broadcast_stride(stride))
                if stride == 2:
                    total += times * share * 4
                    continue
                total += times * (share if is_dense else 1.0 if node.kind == "load" else 1.25)
            else:
                total += times * share * work(node)
        return total

    def plan(
        self, roots: Sequence[Scalar], loops: Sequence[Loop], overhead: float = 0
    ) -> tuple[float, Loop | None]:
        """The least cost, and the loop to vectorize for it, if any. Vector code costs `overhead` more."""
        options: list[tuple[float, Loop | None]] = [(self.cost(roots, loops, None), None)]
        if self.code.target.lanes > 1:
            options += [
                (self.cost(roots, loops, loop) + overhead, loop) for loop in reversed(loops)
            ]
        return min(options, key=lambda option: option[0])

    def merged(self, roots: Sequence[Scalar], counters: Sequence[Atom]) -> list[Loop]:
        """One loop for each run of counters that every access walks as if they were one."""
        values = {value for node in self.walk(roots) for value in own_dims(node)}

        def continues(outer: Atom, inner: Atom) -> bool:
            for value in values:
                big, small = self.stride(value, outer), self.stride(value, inner)
                if big is None or small is None or big != small * extent(inner):
                    return False
            return True

        runs: list[list[Atom]] = []
        for counter in counters:
            if runs and continues(runs[-1][-1], counter):
                runs[-1].append(counter)
            else:
                runs.append([counter])
        return [Loop(tuple(run)) for run in runs]


def is_broadcast_stride(stride: Dim) -> bool:
    """Whether it is the stride of a size that may be 1 at run time: either 0 or 1."""
    return stride.constant is None and all(atom.kind == "min" for atom in stride.atoms)


@dataclass(frozen=True)
class Loop:
    """Counters that are run as one loop: the last counts through all, and the others stay 0."""

    counters: tuple[Atom, ...]

    @property
    def counter(self) -> Atom:
        return self.counters[-1]

    @property
    def extent(self) -> Dim:
        return dims.product(map(extent, self.counters))
