"""The order in which neighbouring threads walk a nest, so that their accesses are neighbours too."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tenfold.dialects.loop.memory import is_local
from tenfold.ir import scalar
from tenfold.ir.scalar import Scalar
from tenfold.lowering.vectors.loops import Loop, LoopGraph, is_broadcast_stride
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import Condition

LANES = 4
"""The elements that a thread takes at once: 16 bytes of f32."""

_SCATTERED = 8
"""What an access costs over a contiguous one, if each thread touches a sector of its own."""


@dataclass(frozen=True)
class Walk:
    """Loops that are counted through as one, the last fastest. A step takes `LANES` of the `vector`."""

    loops: Sequence[Loop]
    vector: Loop | None = None

    @property
    def lanes(self) -> int:
        return LANES if self.vector else 1

    @property
    def shape(self) -> list[Dim]:
        return [over.extent // (LANES if over == self.vector else 1) for over in self.loops]

    @property
    def steps(self) -> Dim:
        return dims.product(self.shape)


class WalkGraph(LoopGraph):
    def scatter(self, roots: Iterable[Scalar], over: Loop) -> float:
        """What the nodes' accesses cost if neighbouring threads differ in this loop."""
        total = 0.0
        for node in self.walk(roots):
            if _is_access(node):
                stride = self.stride(node.data.offset, over.counter)
                if stride is None:  # A division makes neighbours share elements, as a rule.
                    total += 2
                elif stride != 0:
                    is_dense = stride == -1 or stride == 1 or is_broadcast_stride(stride)
                    cost = 1 if is_dense else min(abs(stride.constant or _SCATTERED), _SCATTERED)
                    total += cost * (1.5 if node.kind == "store" else 1)
        return total

    def coalesced(self, roots: Sequence[Scalar], loops: Sequence[Loop], widen: bool = True) -> Walk:
        """The walk whose last loop scatters the accesses least. With `widen` it may take lanes."""
        if not loops:
            return Walk(())
        last = min(reversed(loops), key=lambda over: self.scatter(roots, over))
        vector = last if widen and self._fills_lanes(roots, last) else None
        return Walk([*(over for over in loops if over is not last), last], vector)

    def staging(self, roots: Sequence[Scalar], loops: Sequence[Loop]) -> Walk:
        """The walk of stores to a stage. They are vectors, even if their values are gathered."""
        walk = self.coalesced(roots, loops)
        for over in loops:
            strides = {self.stride(root.data.offset, over.counter) for root in roots}
            if strides == {1} and over.extent.is_multiple_of(LANES):
                values, others = (
                    [root.args[0] for root in roots],
                    [o for o in loops if o is not over],
                )
                is_dense = all(
                    self.scatter(values, over) <= self.scatter(values, o) for o in others
                )
                if not is_dense:
                    return Walk([over, *others], over)
                # A copy of single elements need not wait for them, as one that gathers a vector would.
                is_copy = all(copied(value) for value in values)
                return Walk(
                    [*others, over],
                    None if is_copy and not self._fills_lanes(values, over) else over,
                )
        return walk

    def _fills_lanes(self, roots: Sequence[Scalar], over: Loop) -> bool:
        """Whether whole vectors make up the loop, and some access gains from them."""
        nodes = [node for node in self.walk(roots) if over.counter in self.free(node)]
        if not (
            over.extent.is_multiple_of(LANES)
            and all(self.is_regular(n, over.counter) for n in nodes)
        ):
            return False
        for test in (test for node in nodes if node.kind == "choose" for test in node.data):
            step, rest = test.slack.split(over.counter) or (dims.ZERO, dims.ZERO)
            if step != 0 and not (step in (1, -1) and (rest + (step == -1)).is_multiple_of(LANES)):
                return False
        accesses = filter(_is_access, nodes)
        return any(self.stride(node.data.offset, over.counter) == 1 for node in accesses)


def _is_access(node: Scalar) -> bool:
    """Whether it loads or stores memory, as opposed to registers."""
    return node.kind in ("load", "store") and not is_local(node.data.buffer)


def copied(node: Scalar) -> tuple[Scalar, list[Condition]] | None:
    """The load that a node is, with the conditions without which it is 0 instead."""
    conditions: list[Condition] = []
    while node.kind == "choose" and node.args[1] is scalar.constant(0, node.dtype):
        conditions += node.data
        node = node.args[0]
    return (node, conditions) if node.kind == "load" else None
