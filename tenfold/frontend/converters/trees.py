"""The ensembles of decision trees in ai.onnx.ml."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.dialects.nn.trees import NEUTRAL
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.converters.predictors import (
    TRANSFORMS,
    best_label,
    labels_of,
    rows_of,
    transformed,
    two_classes,
)
from tenfold.frontend.forest import Forest, Mode, Splits, Votes
from tenfold.frontend.registry import ML, converter
from tenfold.ir.dtypes import F32, F64, I64, Array

_AGGREGATES = "AVERAGE", "SUM", "MIN", "MAX"
_MODES = {f"BRANCH_{mode.name}": mode.value for mode in Mode} | {"LEAF": -1}
_MEMBER = 6
"""The mode that asks whether a feature is one of a set."""


def _array(b: NodeBuilder, given: Mapping[str, Any], name: str, dtype: Any = I64) -> Array:
    """An attribute that is a list or a tensor, under either of its names."""
    value = given.get(f"{name}_as_tensor", given.get(name, ()))
    value = b.translation.file.read(value) if isinstance(value, TensorProto) else value
    return np.asarray(value, dtype).ravel()


def _listed_forest(b: NodeBuilder, given: Mapping[str, Any], prefix: str) -> Forest:
    """The older form, which names each node by its tree and its number there."""
    trees, numbers = (_array(b, given, f"nodes_{name}") for name in ("treeids", "nodeids"))
    names = given.get("nodes_modes", ())
    b.expect(set(names) <= _MODES.keys(), "a mode of the trees is unknown")
    modes = np.array([_MODES[name] for name in names], I64)
    is_split, keys = modes >= 0, trees * 2**32 + numbers
    b.expect(len(keys) == len(modes) == len(np.unique(keys)), "each node must be listed once")
    order, places = np.argsort(keys), np.argsort(np.argsort(is_split, kind="stable"))

    def links(of_trees: Array, to: Array) -> Array:
        found = order[
            np.searchsorted(keys, wanted := of_trees * 2**32 + to, sorter=order) % len(keys)
        ]
        b.expect(np.array_equal(keys[found], wanted), "a tree names a node that it lacks")
        return places[found]

    def column(name: str, dtype: Any = I64) -> Array:
        return _array(b, given, f"nodes_{name}", dtype)[is_split]

    yes, no = (links(trees[is_split], column(f"{side}nodeids")) for side in ("true", "false"))
    tracks = "missing_value_tracks_true"
    missing = column(tracks, bool) if given.get(f"nodes_{tracks}") else ~is_split[is_split]
    splits = Splits(modes[is_split], column("featureids"), column("values", F64), yes, no, missing)
    voters = links(*(_array(b, given, f"{prefix}_{name}") for name in ("treeids", "nodeids")))
    votes = voters, _array(b, given, f"{prefix}_ids"), _array(b, given, f"{prefix}_weights", F64)
    leaves, firsts = int((~is_split).sum()), np.unique(trees, return_index=True)[1]
    return Forest(leaves, splits, Votes(*(x[voters < leaves] for x in votes)), places[firsts])


def _scores(
    b: NodeBuilder, x: Value, forest: Forest, targets: int, aggregate: str, is_vote: bool = False
) -> Value:
    """A vote is counted in float64 and rounded once, so that a tie comes to a half and no more."""
    b.expect(aggregate in _AGGREGATES, f"there is no aggregate_function {aggregate}")
    b.expect(targets > 0, "there must be a target")
    kind = "min" if aggregate == "MIN" else "max" if aggregate == "MAX" else "sum"
    x = rows_of(b, x, F64 if x.type.dtype == F64 else F32)
    if (features := x.type.shape[1].constant) is None:
        x = b.slice(x, 1, 0, features := int(forest.splits.features.max(initial=0)) + 1)
    arrays = forest.arrays(features, targets, kind, x.type.dtype)
    if arrays[1][:, 0].max() >= features:
        x = b.concat([x, b(nn.Neg(x))], 1)
    arrays[2] = arrays[2].astype(F64 if is_vote else x.type.dtype)
    thresholds, links, leaves, trees = map(b.constant, arrays)
    y = b.cast(b(nn.TreeEnsemble(x, thresholds, links, leaves, trees, targets, kind)), x.type.dtype)
    if kind != "sum":  # A target that no leaf has given anything is 0.
        return b.where(b.equal(y, NEUTRAL[kind]), 0, y)
    return b.div(y, len(forest.roots)) if aggregate == "AVERAGE" else y


def _with_base(b: NodeBuilder, y: Value, base: Array) -> Value:
    b.expect(len(base) in (0, 1, y.type.shape[1]), "there must be a base value for each target")
    return b.add(y, b.constant(base, y.type.dtype)) if len(base) else y


@converter("TreeEnsembleRegressor", domain=ML)
def regressor(b: NodeBuilder, x: Value, **given: Any) -> Value:
    forest, aggregate = _listed_forest(b, given, "target"), given.get("aggregate_function", "SUM")
    y = _scores(b, x, forest, given.get("n_targets", 1), aggregate)
    y = _with_base(b, y, _array(b, given, "base_values", F64))
    return b.cast(transformed(b, y, given.get("post_transform", "NONE")), F32)


@converter("TreeEnsembleClassifier", domain=ML)
def classifier(b: NodeBuilder, x: Value, **given: Any) -> list[Value]:
    labels = labels_of(b, given.get("classlabels_int64s", ()), given.get("classlabels_strings", ()))
    forest, base = _listed_forest(b, given, "class"), _array(b, given, "base_values", F64)
    transform, votes = given.get("post_transform", "NONE"), forest.votes
    if len(labels) == 2 and len(np.unique(votes.targets)) == 1:
        b.refuse_any(**{"two base values for one score": len(base) == 2 and base[0] != base[1]})
        forest = Forest(
            forest.leaves, forest.splits, votes._replace(targets=0 * votes.targets), forest.roots
        )
        is_vote = bool((votes.weights >= 0).all())
        y = _with_base(b, _scores(b, x, forest, 1, "SUM", is_vote), base[:1])
        return two_classes(b, y, labels, transform, is_probability=is_vote)
    y = _with_base(b, _scores(b, x, forest, len(labels), "SUM"), base)
    return [best_label(b, y, labels), b.cast(transformed(b, y, transform), F32)]


def _without_sets(b: NodeBuilder, splits: Splits, members: Array, leaves: int) -> Splits:
    """A node that asks for a set becomes a chain of tests for equality. NaN ends each set."""
    columns, ends = [x.tolist() for x in splits], np.flatnonzero(np.isnan(members))
    modes, _, thresholds, _, if_false, _ = columns
    askers, sets = np.flatnonzero(splits.modes == _MEMBER), np.split(members, ends + 1)
    b.expect(len(askers) == len(ends), "each node that asks for a set must have one")
    for node, (first, *others) in zip(askers, sets[:-1], strict=True):
        modes[node], thresholds[node] = Mode.EQ.value, first
        for member in others[:-1]:
            for column in columns:
                column.append(column[node])
            if_false[node], thresholds[-1] = leaves + len(modes) - 1, member
    return Splits(*(np.array(new, old.dtype) for new, old in zip(columns, splits, strict=True)))


@converter("TreeEnsemble", domain=ML, since=5)
def ensemble(
    b: NodeBuilder,
    x: Value,
    *,
    tree_roots: Sequence[int],
    n_targets: int = 1,
    aggregate_function: int = 1,
    post_transform: int = 0,
    **given: Any,
) -> Value:
    """The newer form, which lists the leaves apart."""
    weights, modes = _array(b, given, "leaf_weights", F64), _array(b, given, "nodes_modes")
    leaves, missing = len(weights), _array(b, given, "nodes_missing_value_tracks_true", bool)

    def links(side: str) -> Array:
        numbers, is_leaf = (
            _array(b, given, f"nodes_{side}{name}") for name in ("nodeids", "leafs")
        )
        b.expect(
            (numbers >= 0).all() and (numbers[is_leaf != 0] < leaves).all(),
            "a link is out of range",
        )
        return numbers + leaves * (is_leaf == 0)

    tests = modes, _array(b, given, "nodes_featureids"), _array(b, given, "nodes_splits", F64)
    splits = Splits(*tests, links("true"), links("false"), missing if len(missing) else modes < 0)
    splits = _without_sets(b, splits, _array(b, given, "membership_values", F64), leaves)
    votes = Votes(np.arange(leaves), _array(b, given, "leaf_targetids"), weights)
    b.expect(min(*tree_roots, aggregate_function, post_transform) >= 0, "a number is negative")
    forest = Forest(leaves, splits, votes, np.array(tree_roots, I64) + leaves)
    y = _scores(b, x, forest, n_targets, _AGGREGATES[aggregate_function])
    return b.cast(transformed(b, y, TRANSFORMS[post_transform]), x.type.dtype)
