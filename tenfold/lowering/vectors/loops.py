"""Which loops of a nest can be merged, and which can fill the lanes of a vector."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tenfold.dialects.loop import NestSchedule
from tenfold.dialects.loop.memory import origin
from tenfold.ir.expression import Graph, extent, own_dims
from tenfold.ir.scalar import Scalar
from tenfold.shapes import dims
from tenfold.shapes.dims import Atom, Dim

OPEN = NestSchedule()
"""The schedule that leaves every choice open."""


class LoopGraph(Graph):
    """The expressions of a nest, and how their accesses move with its counters."""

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

    def reloads(self, roots: Sequence[Scalar], over: Loop) -> bool:
        """Whether a store that goes lane by lane would load again what an earlier one replaced."""
        later = [root for root in roots if root.kind == "store"][1:]
        is_regular = all(self.is_regular(store, over.counter) for store in later)
        return not (is_regular or self.is_repeatable(roots))

    def merged(
        self, roots: Sequence[Scalar], counters: Sequence[Atom], asked: NestSchedule = OPEN
    ) -> list[Loop]:
        """One loop for each run of counters that every access walks as if they were one.

        A counter that the schedule names ends its run, and one that it splits is alone.
        """
        values = {value for node in self.walk(roots) for value in own_dims(node)}
        named = asked.names()

        def continues(outer: Atom, inner: Atom) -> bool:
            if outer.name in named or asked.sizes(inner.name):
                return False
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
    def name(self) -> str:
        return self.counter.name

    @property
    def extent(self) -> Dim:
        return dims.product(map(extent, self.counters))
