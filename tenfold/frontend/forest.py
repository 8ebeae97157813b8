"""Brings decision trees, as ONNX lists them, into the one form of node that nn.tree_ensemble has.

That node asks whether a feature is at most a threshold, so NaN takes its second branch.

    x < t                    x <= the float before t
    x > t, x >= t            the same with the branches swapped
    x == t, x != t           two nodes: x <= t, and then x <= the float before t
    NaN takes the first      -x < -t, on a second, negated copy of the features
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, NamedTuple

import numpy as np

from tenfold.dialects.nn.trees import COMBINE, GROUP, NEUTRAL
from tenfold.errors import ModelError
from tenfold.ir.dtypes import U32, Array, DType

Mode = IntEnum("Mode", "LEQ LT GTE GT EQ NEQ", start=0)


class Splits(NamedTuple):
    """The nodes that are no leaves. A link is a leaf's number, or the count of leaves plus a split's."""

    modes: Array
    features: Array
    thresholds: Array
    if_true: Array
    if_false: Array
    nan_is_true: Array


class Votes(NamedTuple):
    """What the leaves give to the targets."""

    leaves: Array
    targets: Array
    weights: Array


def _before(x: Array) -> Array:
    """The largest floats that are less. None is at most NaN, as none is less than -inf."""
    with np.errstate(over="ignore"):
        return np.where(x == -np.inf, np.nan, np.nextafter(x, -np.inf))


@dataclass(frozen=True)
class Forest:
    leaves: int
    splits: Splits
    votes: Votes
    roots: Array

    def arrays(
        self, features: int, targets: int, kind: Literal["sum", "min", "max"], dtype: DType
    ) -> list[Array]:
        """The thresholds, links, leaves and trees. Features from `features` on are negated ones."""
        splits, votes, nodes = self.splits, self.votes, self.leaves + len(self.splits.modes)
        for what, numbers, count in [
            ("a feature", splits.features, features),
            ("a mode", splits.modes, len(Mode)),
            ("a node", np.concatenate([splits.if_true, splits.if_false, self.roots]), nodes),
            ("a target", votes.targets, targets),
        ]:
            if ((numbers < 0) | (numbers >= count)).any():
                raise ModelError(f"{what} of the trees is out of range")
        if not len(self.roots):
            raise ModelError("there are no trees")
        thresholds, links = self._nodes(features, dtype)
        depths, owners = self._walk(links)
        leaves, firsts = self._leaves(owners, targets, kind)
        trees = np.stack([self.roots, depths, firsts], 1)[np.argsort(-depths, kind="stable")]
        # One more leaf, which changes nothing, fills up the last group. It takes the number 0.
        links[:, 1:] += 1
        trees[:, 0] += 1
        trees = np.pad(trees, ((0, -len(trees) % GROUP), (0, 0))).reshape(-1, GROUP, 3)
        return [
            np.pad(thresholds, (1, 0)),
            np.pad(links, ((1, 0), (0, 0))).astype(U32),
            np.pad(leaves, ((1, 0), (0, 0)), constant_values=NEUTRAL[kind]),
            trees.astype(U32),
        ]

    def _nodes(self, count: int, dtype: DType) -> tuple[Array, Array]:
        """`count` is that of the features."""
        modes, features, given, if_true, if_false, nan_is_true = self.splits
        with np.errstate(over="ignore"):
            near = given.astype(dtype)
        at_most = np.where(near > given, _before(near), near)
        less = np.where(near < given, near, _before(near))
        if_nan = np.where(nan_is_true | (modes == Mode.NEQ), if_true, if_false)
        if_true, if_false = (np.where(modes == Mode.NEQ, *two) for two in _both(if_false, if_true))
        is_pair, is_numeric = modes >= Mode.EQ, ~np.isnan(given)
        swaps = ((modes == Mode.GT) | (modes == Mode.GTE)) & is_numeric
        first, second = (np.where(swaps, *two) for two in _both(if_false, if_true))
        limits = np.where((modes == Mode.LT) | (modes == Mode.GTE), less, at_most)

        # The first node of a pair sends NaN on to the second, if that is where its branch is.
        nan_is_first = (if_nan == first) & (first != second)
        inner = np.arange(int(is_pair.sum())) + self.leaves + len(modes)
        added = features[is_pair], less[is_pair], if_false[is_pair], if_true[is_pair]
        first[is_pair] = inner
        features, limits, first, second = (
            np.concatenate(two)
            for two in zip((features, limits, first, second), added, strict=True)
        )
        negates = np.concatenate([nan_is_first, np.zeros(len(inner), bool)])
        limits = np.where(negates, np.where(np.isnan(limits), np.inf, _before(-limits)), limits)
        first, second = (np.where(negates, *two) for two in _both(second, first))
        own = np.arange(self.leaves)
        links = [
            np.stack([0 * own, own, own], 1),
            np.stack([features + count * negates, first, second], 1),
        ]
        return np.pad(limits, (self.leaves, 0)).astype(dtype), np.concatenate(links)

    def _walk(self, links: Array) -> tuple[Array, Array]:
        """Each tree's depth, and the pairs of a tree and one of its leaves."""
        trees, nodes = np.arange(len(self.roots)), self.roots
        depths, owners = np.zeros(len(trees), int), list[Array]()
        for depth in range(len(links) + 1):
            depths[trees], is_leaf = depth, nodes < self.leaves
            owners.append(np.stack([trees[is_leaf], nodes[is_leaf]]))
            if is_leaf.all():
                return depths, np.concatenate(owners, 1)
            pairs = np.unique(trees[~is_leaf, None] * len(links) + links[nodes[~is_leaf], 1:])
            if np.array_equal(pairs, trees * len(links) + nodes):
                break
            trees, nodes = np.divmod(pairs, len(links))
        raise ModelError("a tree has a cycle")

    def _leaves(self, owners: Array, targets: int, kind: str) -> tuple[Array, Array]:
        """The values of each leaf for a run of targets, and where each tree's run starts."""
        (trees, reached), votes = owners, self.votes
        low, high = np.full(self.leaves, targets), np.zeros(self.leaves, int)
        np.minimum.at(low, votes.leaves, votes.targets)
        np.maximum.at(high, votes.leaves, votes.targets + 1)
        np.minimum.at(firsts := np.full(len(self.roots), targets), trees, low[reached])
        width = max((high[reached] - firsts[trees]).max(), 1)
        firsts, starts = np.minimum(firsts, targets - width), np.minimum(low, targets - width)
        starts[reached] = firsts[trees]
        if (starts[reached] != firsts[trees]).any() or (high - starts > width).any():
            width, firsts, starts = targets, 0 * firsts, 0 * starts  # Trees share a leaf.
        leaves = np.full((self.leaves, width), NEUTRAL[kind])
        COMBINE[kind].at(
            leaves, (votes.leaves, votes.targets - starts[votes.leaves]), votes.weights
        )
        return leaves, firsts


def _both(x: Array, y: Array) -> list[tuple[Array, Array]]:
    """The two in either order, for swapping them where a condition holds."""
    return [(x, y), (y, x)]
