"""The order in which neighbouring threads walk a nest, so that their accesses are neighbours too."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tenfold.ir.scalar import Scalar
from tenfold.lowering.vectors.loops import Loop, LoopGraph, is_broadcast_stride
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim

LANES = 4
"""The elements that a thread takes at once: 16 bytes of f32."""

_SCATTERED = 8
"""What an access costs over a contiguous one, if each thread touches a sector of its own."""


@dataclass(frozen=True)
class Walk:
    """Loops that are counted through as one, the last fastest and `lanes` iterations at a time."""

    loops: Sequence[Loop]
    lanes: int = 1

    @property
    def shape(self) -> list[Dim]:
        extents = [over.extent for over in self.loops]
        return [*extents[:-1], *(extent // self.lanes for extent in extents[-1:])]

    @property
    def steps(self) -> Dim:
        return dims.product(self.shape)


class WalkGraph(LoopGraph):
    def scatter(self, roots: Iterable[Scalar], over: Loop) -> float:
        """What the nodes' accesses cost if neighbouring threads differ in this loop."""
        total = 0.0
        for node in self.walk(roots):
            if node.kind in ("load", "store"):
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
        lanes = LANES if widen and self._fills_lanes(roots, last) else 1
        return Walk([*(over for over in loops if over is not last), last], lanes)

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
        accesses = (node for node in nodes if node.kind in ("load", "store"))
        return any(self.stride(node.data.offset, over.counter) == 1 for node in accesses)
