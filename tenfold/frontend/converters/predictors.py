"""The linear models and support vector machines of ai.onnx.ml, and what all its predictors share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.converters.reductions import arg_reduce
from tenfold.frontend.converters.scans import scan
from tenfold.frontend.registry import ML, converter
from tenfold.ir.dtypes import F32, I64, Array, DType

TRANSFORMS = "NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"


def rows_of(b: NodeBuilder, x: Value, dtype: DType = F32) -> Value:
    """The input as [rows, features]. A vector is one row."""
    b.expect(x.type.rank in (1, 2), "the input must have rank 1 or 2")
    return b.cast(x if x.type.rank == 2 else b.unsqueeze(x, 0), dtype)


def labels_of(b: NodeBuilder, integers: Sequence[int], strings: Sequence[str]) -> Array:
    if strings:
        b.refuse("with labels that are strings; train it on their numbers")
    b.expect(integers, "there must be a label")
    return np.array(integers, I64)


def best_label(b: NodeBuilder, scores: Value, labels: Array) -> Value:
    return b.take(b.constant(labels), b.flatten(arg_reduce(b, "max", scores, 1, last=False)))


def transformed(b: NodeBuilder, y: Value, transform: str) -> Value:
    b.expect(transform in TRANSFORMS, f"there is no post_transform {transform}")
    if transform == "SOFTMAX_ZERO":
        is_zero = b.less_equal(b(nn.Abs(y)), 1e-7)
        return b.where(is_zero, 0, b(nn.Softmax(b.where(is_zero, -math.inf, y), 1)))
    if transform == "PROBIT":  # With Winitzki's inverse of erf, as in onnxruntime.
        x = b.sub(b.mul(y, 2), 1)
        log = b(nn.Log(b.mul(b.sub(1, x), b.add(1, x))))
        mean = b.add(b.mul(log, 0.5), 2 / (3.14159 * 0.147))
        term = b.div(log, -0.147)
        root = b(nn.Sqrt(b.div(term, b.add(b(nn.Sqrt(b.add(b.mul(mean, mean), term))), mean))))
        return b.mul(b.where(b.less(x, 0), b(nn.Neg(root)), root), math.sqrt(2))
    if transform == "LOGISTIC":
        return b(nn.Sigmoid(y))
    return b(nn.Softmax(y, 1)) if transform == "SOFTMAX" else y


def two_classes(
    b: NodeBuilder, y: Value, labels: Array, transform: str, is_probability: bool
) -> list[Value]:
    """The label and both scores, from the second class's: a probability, or a margin around 0."""
    if transform not in ("NONE", "LOGISTIC"):
        b.refuse(f"with {transform} on a single score")
    middle = 0.5 * (is_probability and transform == "NONE")
    label = b.take(b.constant(labels), b.cast(b.flatten(b.less(middle, y)), I64))
    return [label, b.cast(transformed(b, b.concat([b.sub(2 * middle, y), y], 1), transform), F32)]


def _linear(
    b: NodeBuilder, x: Value, weights: Sequence[float], count: int, bias: Sequence[float]
) -> Value:
    b.expect(count > 0 and len(weights) % count == 0, "the coefficients do not fill whole rows")
    matrix = b.constant(np.reshape(weights, (count, -1)).T, F32)
    y = b(nn.MatMul(rows_of(b, x), matrix))
    return b.add(y, b.constant(bias, F32)) if len(bias) else y


@converter("LinearRegressor", domain=ML)
def linear_regressor(
    b: NodeBuilder,
    x: Value,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Value:
    return transformed(b, _linear(b, x, coefficients, targets, intercepts), post_transform)


@converter("LinearClassifier", domain=ML)
def linear_classifier(
    b: NodeBuilder,
    x: Value,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> list[Value]:
    """`multi_class` only tells how it was trained."""
    labels = labels_of(b, classlabels_ints, classlabels_strings)
    y = _linear(b, x, coefficients, count := len(intercepts) or len(labels), intercepts)
    if (count, len(labels)) == (1, 2):
        label, scores = two_classes(b, y, labels, post_transform, is_probability=False)
        return [label, b.concat([b.sub(1, y), y], 1) if post_transform == "NONE" else scores]
    b.expect(count == len(labels), "there must be an intercept for each label")
    return [best_label(b, y, labels), transformed(b, y, post_transform)]


def _kernel(
    b: NodeBuilder,
    x: Value,
    vectors: Sequence[float],
    count: int,
    kind: str,
    params: Sequence[float],
) -> Value:
    """[rows, count]: how near each row is to each support vector."""
    b.expect(kind in ("LINEAR", "POLY", "RBF", "SIGMOID"), f"there is no kernel_type {kind}")
    gamma, offset, degree = params or (0, 0, 0)
    if kind == "RBF":
        table = b.constant(np.reshape(vectors, (count, -1)).T, F32)
        gaps = b.sub(b.unsqueeze(rows_of(b, x), 2), table)
        return b(nn.Exp(b.mul(b.reduce("sum", b.mul(gaps, gaps), [1], keep=False), -gamma)))
    y = _linear(b, x, vectors, count, ())
    if kind == "LINEAR":
        return y
    y = b.add(b.mul(y, gamma), offset)
    return b.pow(y, degree) if kind == "POLY" else b(nn.Tanh(y))


@converter("SVMRegressor", domain=ML)
def svm_regressor(
    b: NodeBuilder,
    x: Value,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    n_supports: int = 0,
    support_vectors: Sequence[float] = (),
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    one_class: int = 0,
    post_transform: str = "NONE",
) -> Value:
    b.refuse_any(post_transform=post_transform != "NONE")
    if n_supports:
        x = _kernel(b, x, support_vectors, n_supports, kernel_type, kernel_params)
    y = _linear(b, x, coefficients, 1, rho[:1])
    return b.where(b.less(0, y), b.like(1, y), -1) if one_class else y


def _coupled(b: NodeBuilder, pairwise: Value, firsts: Array, seconds: Array) -> Value:
    """The classes' probabilities, from those that each of the `firsts` wins over its second.

    This is the iteration of Wu, Lin and Weng. It ends where libsvm's does, so the digits are the same.
    """
    (rows, _), count = pairwise.type.shape, firsts.shape[1]
    # Q has a term v v^T for each pair, where v = (1 - r) e_first - r e_second.
    r = b.unsqueeze(pairwise, 2)
    v = b.sub(b.mul(b.sub(1, r), b.constant(firsts, F32)), b.mul(r, b.constant(seconds, F32)))
    q = b(nn.MatMul(b.transpose(v, (0, 2, 1)), v))

    def gaps(b: NodeBuilder, p: Value) -> Value:
        products = b.reduce("sum", b.mul(q, b.unsqueeze(p, 1)), [2], keep=False)
        return b.sub(b.reduce("sum", b.mul(p, products), [1]), products)

    def sweep(b: NodeBuilder, _: Value, states: Sequence[Value]) -> list[Value]:
        def improve(b: NodeBuilder, t: Value, states: Sequence[Value]) -> list[Value]:
            own = b.take(b.take(q, t, 2), t, 1)
            change = b.unsqueeze(b.div(b.take(gaps(b, states[0]), t, 1), own), 1)
            raised = b.add(states[0], b.where(b.equal(b.iota(count), t), change, 0))
            return [b.div(raised, b.add(change, 1))]

        is_done = b.less(b.reduce("max", b(nn.Abs(gaps(b, states[0]))), [1]), 0.005 / count)
        return [b.where(is_done, states[0], scan(b, states, count, improve)[0])]

    return scan(b, [b.full((rows, count), 1 / count, F32)], 100, sweep)[0]


@converter("SVMClassifier", domain=ML)
def svm_classifier(
    b: NodeBuilder,
    x: Value,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    vectors_per_class: Sequence[int] = (),
    support_vectors: Sequence[float] = (),
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
) -> list[Value]:
    """Each pair of classes has a machine of its own, and the class that wins most often is the label."""
    labels, total = labels_of(b, classlabels_ints, classlabels_strings), sum(vectors_per_class)
    b.refuse_any(**{"no support vectors": not total})
    b.expect(len(labels) == len(vectors_per_class) > 1, "each of the labels must have its vectors")
    pairs, count = np.array(list(combinations(range(len(labels)), 2))), len(labels)
    owners, table = (
        np.repeat(range(count), vectors_per_class),
        np.reshape(coefficients, (-1, total)),
    )
    weights = [table[j - 1] * (owners == i) + table[i] * (owners == j) for i, j in pairs]
    near = _kernel(b, x, support_vectors, total, kernel_type, kernel_params)
    y = _linear(b, near, np.ravel(weights).tolist(), len(pairs), rho)
    firsts, seconds = np.eye(count)[pairs.T]
    wins = b(nn.MatMul(b.cast(b.less(0, y), F32), b.constant(firsts - seconds, F32)))
    label = best_label(b, b.add(wins, b.constant(seconds.sum(0), F32)), labels)
    if prob_a:
        odds = b.add(b.mul(y, b.constant(prob_a, F32)), b.constant(prob_b, F32))
        pairwise = b.min(b.max(b(nn.Sigmoid(b(nn.Neg(odds)))), 1e-7), 1 - 1e-7)
        y = _coupled(b, pairwise, firsts, seconds)
    elif count == 2:
        return [label, two_classes(b, y, labels, post_transform, is_probability=False)[1]]
    return [label, transformed(b, y, post_transform)]
