"""Ensembles of decision trees. The trees are data, and one loop walks them all."""

from __future__ import annotations

import operator
from typing import Literal

import numpy as np

from tenfold.dialects.nn.op import Op, Run
from tenfold.dialects.nn.types import TensorType, Value
from tenfold.ir import dtypes, scalar
from tenfold.ir.dtypes import F32, F64, I64, U32, Array
from tenfold.ir.scalar import Index, LoopBuilder, Scalar
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import Facts

GROUP = 8
"""How many trees are walked side by side, so that their loads overlap."""
_ROWS = 64
"""How many rows go through a group of trees while that is in the cache."""

NEUTRAL = {"sum": 0.0, "min": np.inf, "max": -np.inf}
COMBINE = {"sum": np.add, "min": np.minimum, "max": np.maximum}


class TreeEnsemble(Op):
    """For each row of `input`: the sum, minimum or maximum of the leaves that it reaches in all trees.

    A node has one of the `thresholds`, and three `links`: a feature, the next node if that is at most
    the threshold, and the next node otherwise. The first nodes are the leaves, which link to themselves
    and have a row of `leaves` each. `trees` is [groups, 8, 3], with each tree's root, its depth, and the
    first of the `targets` that its leaves go to. A group takes as many steps as its first tree is deep.
    A number beyond its range counts as the last one. The result has the type of the leaves.
    """

    name = "nn.tree_ensemble"
    input: Value
    thresholds: Value
    links: Value
    leaves: Value
    trees: Value
    targets: int
    kind: Literal["sum", "min", "max"] = "sum"

    def infer_types(self, facts: Facts) -> TensorType:
        self.expect_alike(self.input, self.thresholds)
        floats = {self.input.type.dtype, self.leaves.type.dtype}
        self.expect(floats <= {F32, F64}, "it computes in f32 or f64")
        self.expect(self.links.type.dtype == self.trees.type.dtype == U32, "numbers must be ui32")
        ranks = [x.type.rank for x in self.tensors]
        self.expect(ranks == [2, 1, 2, 2, 3], f"the ranks must be [2, 1, 2, 2, 3], not {ranks}")
        sizes = [self.input.type.shape[1], *(n for x in self.tensors[1:] for n in x.type.shape)]
        self.expect(all(0 < (n.constant or 0) < 2**32 for n in sizes), "only the rows may vary")
        self.expect_shape(facts, "links", (self.thresholds.type.size, dims.dim(3)))
        self.expect_shape(facts, "trees", dims.shape_of((self.trees.type.shape[0], GROUP, 3)))
        self.expect(int(self.leaves.type.shape[1]) <= self.targets, "a leaf has too many values")
        return self.leaves.type.with_shape((self.input.type.shape[0], self.targets))

    def evaluate(self, run: Run) -> Array:
        x, thresholds, links, leaves, trees = (run[each] for each in self.tensors)
        rows, (count, width) = np.arange(len(x))[:, None], leaves.shape
        y = np.full((len(x), self.targets), NEUTRAL[self.kind], leaves.dtype)
        for group in trees:
            at = np.tile(group[:, 0], (len(x), 1))
            for _ in range(min(group[0, 1], len(links) - 1)):
                at = np.minimum(at, len(links) - 1)
                feature = x[rows, np.minimum(links[at, 0], x.shape[1] - 1)]
                at = links[at, 2 - (feature <= thresholds[at])]
            for leaf, first in zip(np.minimum(at, count - 1).T, group[:, 2], strict=True):
                part = y[:, min(first, self.targets - width) :][:, :width]
                COMBINE[self.kind](part, leaves[leaf], out=part)
        return y

    def loops(self, b: LoopBuilder) -> None:
        (rows, features), y = self.input.type.shape, b.output(self.result)
        nodes, (leaves, width) = self.thresholds.type.size, self.leaves.type.shape
        combine = {"sum": operator.add, "min": scalar.minimum, "max": scalar.maximum}[self.kind]

        def below(number: Scalar, size: Dim) -> Dim:
            return b.index(scalar.minimum(number, int(size) - 1), size)

        def step(node: Scalar, row: Dim) -> Scalar:
            at = below(node, nodes)
            x = b.load(self.input, [row, below(b.load(self.links, [at, dims.ZERO]), features)])
            side = b.index((x <= b.load(self.thresholds, [at])).to(I64), 2)
            return b.load(self.links, [at, 2 - side])

        def walk(group: Dim, row: Dim) -> None:
            def field(tree: int, number: int) -> Scalar:
                return b.load(self.trees, [group, *dims.shape_of((tree, number))])

            places = [b.scratch((), dtypes.U32) for _ in range(GROUP)]
            for tree, place in enumerate(places):
                place[()] = field(tree, 0)
            with b.loop(below(field(0, 1), nodes)):
                for place in places:
                    place[()] = step(place[()], row)
            with b.loop(width) as j:
                for tree, place in enumerate(places):
                    spare = self.targets - width
                    at = [row, j + (below(field(tree, 2), spare + 1) if spare != 0 else 0)]
                    y[at] = combine(y[at], b.load(self.leaves, [below(place[()], leaves), j]))

        def block(index: Index) -> None:
            first = index[0] * _ROWS
            count = dims.minimum(_ROWS, rows - first)
            with b.loop(count) as row, b.loop(self.targets) as target:
                y[[first + row, target]] = NEUTRAL[self.kind]
            with b.loop(self.trees.type.shape[0]) as group, b.loop(count) as row:
                walk(group, first + row)

        b.each([dims.ceildiv(rows, _ROWS)], block)
