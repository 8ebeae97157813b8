"""Finds the loads that a team would repeat, as a norm or a softmax does in each pass over its row."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from tenfold.cuda.distribute.walks import Walk, WalkGraph
from tenfold.dialects.loop.memory import is_local
from tenfold.ir.scalar import Scalar
from tenfold.shapes import dims


@dataclass(frozen=True)
class Pass:
    """One of the times that a team goes through its row: for a reduction, or for the stores."""

    nodes: Sequence[Scalar]
    walk: Walk


def _loads(graph: WalkGraph, each: Pass) -> dict[Scalar, Hashable]:
    """Those that every step does, with a key that is equal where another pass reads the same."""
    walk, found = each.walk, dict[Scalar, Hashable]()
    zeros = {atom.name: dims.ZERO for over in walk.loops for atom in over.counters}
    for node in graph.walk(each.nodes, lambda node: node.kind not in ("choose", "reduce")):
        if node.kind == "load" and not is_local(node.data.buffer) and not graph.positions(node):
            strides = [graph.stride(node.data.offset, over.counter) for over in walk.loops]
            if strides and None not in strides and 0 not in strides:
                start = node.data.offset.substitute(zeros)
                found[node] = node.data.buffer, start, walk.lanes, *strides, *walk.shape
    return found


def repeated_loads(graph: WalkGraph, passes: Sequence[Pass]) -> list[dict[Scalar, Hashable]]:
    """For each pass: its loads that another has too, each with a key that they share."""
    loads = [_loads(graph, each) for each in passes]
    counts = Counter(key for each in loads for key in set(each.values()))
    return [{node: key for node, key in each.items() if counts[key] > 1} for each in loads]
