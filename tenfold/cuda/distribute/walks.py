"""The order in which neighbouring threads walk a nest, so that their accesses are neighbours too."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tenfold.dialects.loop.memory import is_local
from tenfold.dialects.loop.pipelines import CHUNK_BYTES
from tenfold.ir import scalar
from tenfold.ir.scalar import Scalar
from tenfold.lowering.vectors.loops import Loop, LoopGraph, is_broadcast_stride
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import Condition

LANES = 4
"""The elements that a thread takes at once: 16 bytes of f32."""

SECTOR_BYTES = 32
"""The least that a GPU reads from memory."""

_SCATTERED = 8
"""What an access costs over a contiguous one, if each thread touches a sector of its own."""


@dataclass(frozen=True)
class Walk:
    """Loops that are counted through as one, the last fastest. A step takes `width` of the `vector`."""

    loops: Sequence[Loop]
    vector: Loop | None = None
    width: int = LANES
    interleaved: int = 1
    """This many neighbouring steps of the last loop are counted first, and then the loop before it."""

    @property
    def lanes(self) -> int:
        return self.width if self.vector else 1

    @property
    def shape(self) -> list[Dim]:
        return [over.extent // (self.width if over == self.vector else 1) for over in self.loops]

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
        width = 2 if last.extent == 2 else LANES
        vector = last if widen and self._fills_lanes(roots, last, width) else None
        return Walk([*(over for over in loops if over is not last), last], vector, width)

    def tiled(self, roots: Sequence[Scalar], loops: Sequence[Loop]) -> Walk:
        """Like `coalesced`. But if some accesses run along another loop, as in a transpose, a warp
        takes a patch of both."""
        walk = self.coalesced(roots, loops)
        accesses = [node for node in self.walk(roots) if _is_access(node)]

        def strides(over: Loop) -> list[Dim | None]:
            return [self.stride(node.data.offset, over.counter) for node in accesses]

        def crosses(along: Loop, over: Loop) -> bool:
            return any(
                a == 1 and b not in (0, 1)
                for a, b in zip(strides(along), strides(over), strict=True)
            )

        other = next((over for over in walk.loops[:-1] if crosses(over, walk.loops[-1])), None)
        if other is None:
            return walk
        for first, last in (other, walk.loops[-1]), (walk.loops[-1], other):
            sizes = [
                x.dtype.itemsize
                for x, stride in zip(accesses, strides(last), strict=True)
                if stride == 1
            ]
            patch, width = SECTOR_BYTES // min(sizes or [4]), CHUNK_BYTES // max(sizes or [4])
            if last.extent.is_multiple_of(patch) and crosses(last, first):
                vector = last if self._fills_lanes(roots, last, width) else None
                order = [*(over for over in loops if over not in (first, last)), first, last]
                return Walk(order, vector, width, patch // width if vector else patch)
        return walk

    def staging(self, roots: Sequence[Scalar], loops: Sequence[Loop]) -> Walk:
        """The walk of stores to a stage. They are vectors, even if their values are gathered."""
        values, chunk = [root.args[0] for root in roots], CHUNK_BYTES // roots[0].dtype.itemsize
        for over in loops:
            strides = {self.stride(root.data.offset, over.counter) for root in roots}
            widths = [n for n in (16, 8, LANES) if n <= chunk and over.extent.is_multiple_of(n)]
            if strides == {1} and widths:
                others = [o for o in loops if o is not over]
                if any(self.scatter(values, over) > self.scatter(values, o) for o in others):
                    return Walk([over, *others], over, widths[0])
                if filled := [n for n in widths if self._fills_lanes(values, over, n)]:
                    return Walk([*others, over], over, filled[0])
                # A copy of single elements need not wait for them, as one that gathers a vector would.
                is_copy = chunk == LANES and all(copied(value) for value in values)
                return Walk([*others, over], None if is_copy else over)
        return self.coalesced(roots, loops)

    def _fills_lanes(self, roots: Sequence[Scalar], over: Loop, lanes: int = LANES) -> bool:
        """Whether whole vectors make up the loop, and some access gains from them."""
        nodes = [node for node in self.walk(roots) if over.counter in self.free(node)]
        if not (
            over.extent.is_multiple_of(lanes)
            and all(self.is_regular(n, over.counter) for n in nodes)
        ):
            return False
        for test in (test for node in nodes if node.kind == "choose" for test in node.data):
            step, rest = test.slack.split(over.counter) or (dims.ZERO, dims.ZERO)
            if step != 0 and not (step in (1, -1) and (rest + (step == -1)).is_multiple_of(lanes)):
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
