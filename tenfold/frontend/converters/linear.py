"""Matrix products, Einsum and determinants."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.dialects.nn.movement import replaced
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.converters.reductions import arg_reduce
from tenfold.frontend.converters.scans import scan
from tenfold.frontend.registry import converter
from tenfold.ir import dtypes
from tenfold.ir.dtypes import F64
from tenfold.shapes import dims
from tenfold.shapes.facts import Condition, equal


@converter("MatMul")
def matmul(b: NodeBuilder, x: Value, y: Value, bias: Value | None = None) -> Value:
    is_row, is_column = x.type.rank == 1, y.type.rank == 1
    x, y = b.unsqueeze(x, 0) if is_row else x, b.unsqueeze(y, 1) if is_column else y
    z = b(nn.MatMul(x, y, bias))
    *batch, rows, columns = z.type.shape
    return b.reshape(z, [*batch, *[rows] * (not is_row), *[columns] * (not is_column)])


@converter("Gemm", since=7)
def gemm(
    b: NodeBuilder,
    x: Value,
    y: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    rank = x.type.rank
    b.expect(rank and y.type.rank == 2, "A must have an axis, and B two")
    x = b.move_axis(x, rank - 1, rank - 2) if transA and rank > 1 else x
    y = b.transpose(y, (1, 0)) if transB else y
    if c is not None and alpha == beta == 1 and c.type.shape == y.type.shape[1:]:
        return matmul(b, x, y, c)
    if alpha == 1 and (c is None or not beta):
        return matmul(b, x, y)
    # The product may overflow where the result does not. Integers that wrap come back by themselves,
    # unless they are scaled by a fraction.
    b.expect(y.type.dtype == (dtype := x.type.dtype), "A and B differ in element type")
    wide = summed = dtypes.computed_in(dtype)
    if dtypes.is_integer(dtype) and (alpha % 1 or beta % 1):
        wide, summed = F64, F64 if dtype.itemsize == 8 else dtypes.widest(dtype)
    z = matmul(b, b.cast(x, summed), b.cast(y, summed))
    z = b.cast(z, wide) if alpha == 1 else b.mul(b.cast(z, wide), alpha)
    if c is not None and beta:
        c = b.cast(c, wide) if beta == 1 else b.mul(b.cast(c, wide), beta)
        b.expect(c.type.rank <= rank, "C has more axes than the result")
        for size, full in zip(c.type.shape[::-1], z.type.shape[::-1], strict=False):
            b.require(Condition(size, "broadcasts_to", full), f"C has the size {size}, not {full}")
        z = b.add(z, c)
    return b.cast(z, dtype)


Term = tuple[Value, list[str]]
"""A tensor and the label of each axis. Those of an ellipsis are numbers, counted from its end."""


@converter("Einsum")
def einsum(b: NodeBuilder, *inputs: Value, equation: str) -> Value:
    left, arrow, right = equation.replace(" ", "").partition("->")
    spellings = left.split(",")
    valid = all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", part) for part in (*spellings, right))
    b.expect(valid and len(spellings) == len(inputs), f"the equation '{equation}' is invalid")
    terms = [(x, _labels(part, x.type.rank)) for x, part in zip(inputs, spellings, strict=True)]
    counts = Counter(label for _, labels in terms for label in labels)
    if not arrow:
        right = "..." + "".join(sorted(k for k, n in counts.items() if n == 1 and k.isalpha()))
    output = _labels(right, len(right.replace("...", "")) + sum(map(str.isdigit, counts)))
    valid = all(x.type.rank == len(labels) for x, labels in terms)
    valid &= len(set(output)) == len(output) and counts.keys() >= set(output)
    b.expect(valid, f"the equation '{equation}' does not suit the inputs")
    uses = Counter(label for labels in (output, *(t[1] for t in terms)) for label in set(labels))
    if len(terms) > 2 or (len(terms) == 2 and 1 in uses.values()):  # It is more than one matmul.
        terms = [(b.widen(x), labels) for x, labels in terms]
    result, *rest = (_diagonal(b, term) for term in terms)
    while rest:
        other = rest.pop(0)
        result = _contract(b, result, other, set(output).union(*(labels for _, labels in rest)))
    x, labels = _sum_others(b, result, set(output))
    return b.cast(b.transpose(x, [labels.index(label) for label in output]), inputs[0].type.dtype)


def _labels(spelling: str, rank: int) -> list[str]:
    head, ellipsis, tail = spelling.partition("...")
    hidden = range(rank - len(head) - len(tail) if ellipsis else 0)
    return [*head, *map(str, reversed(hidden)), *tail]


def _arrange(b: NodeBuilder, term: Term, *groups: Sequence[str]) -> Value:
    """The tensor with one axis for each group of labels."""
    x, labels = term
    sizes = dict(zip(labels, x.type.shape, strict=True))
    x = b.transpose(x, [labels.index(label) for group in groups for label in group])
    return b.reshape(x, [dims.product(sizes[label] for label in group) for group in groups])


def _diagonal(b: NodeBuilder, term: Term) -> Term:
    x, labels = term
    for label in [label for axis, label in enumerate(labels) if label in labels[:axis]]:
        first = labels.index(label)
        second = labels.index(label, first + 1)
        shape = x.type.shape
        size = b.facts.unify(shape[first], shape[second], f"the axes '{label}' differ in size")
        others = [axis for axis in range(len(labels)) if axis not in (first, second)]
        x = b.transpose(x, [*others, first, second])
        x = b.reshape(x, [*x.type.shape[:-2], size * size])
        x = b(nn.Gather(x, b.mul(b.iota(size), b.scalar(size + 1)), len(others)))
        labels = [*(labels[axis] for axis in others), label]
    return x, labels


def _sum_others(b: NodeBuilder, term: Term, kept: set[str]) -> Term:
    x, labels = term
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    return b.reduce("sum", x, axes, keep=False), [label for label in labels if label in kept]


def _contract(b: NodeBuilder, left: Term, right: Term, kept: set[str]) -> Term:
    """The product of two terms as one matmul, summed over the labels that are not kept."""
    x, first = _sum_others(b, left, kept.union(right[1]))
    y, second = _sum_others(b, right, kept.union(first))
    batch = [label for label in first if label in second and label in kept]
    inner = [label for label in first if label in second and label not in kept]
    rows = [label for label in first if label not in second]
    columns = [label for label in second if label not in first]
    sizes = dict(zip((*first, *second), (*x.type.shape, *y.type.shape), strict=True))
    for label in inner:
        i, j = first.index(label), second.index(label)
        if 1 in (x.type.shape[i], y.type.shape[j]):
            size = x.type.shape[i] * y.type.shape[j]
            x = b.expand(x, replaced(x.type.shape, i, size))
            y = b.expand(y, replaced(y.type.shape, j, size))
        else:
            b.facts.unify(x.type.shape[i], y.type.shape[j], f"the axes '{label}' differ in size")
    singly = [[label] for label in batch]
    x = _arrange(b, (x, first), *singly, rows, inner)
    z = b(nn.MatMul(x, _arrange(b, (y, second), *singly, inner, columns)))
    shape = [*z.type.shape[:-2], *(sizes[label] for label in rows + columns)]
    return b.reshape(z, shape), batch + rows + columns


@converter("Det")
def determinant(b: NodeBuilder, x: Value) -> Value:
    """Gaussian elimination with partial pivoting."""
    *batch, size, columns = x.type.shape
    b.require(equal(size, columns), "the matrices must be square")
    count, rows = dims.product(batch), b.iota(size, 1)

    def eliminate(b: NodeBuilder, k: Value, now: Sequence[Value]) -> list[Value]:
        matrix, result = now

        def column_of(matrix: Value) -> Value:
            return b.take(matrix, b.reshape(k, [1]), 2)

        weights = b.where(b.less(rows, k), -1, b(nn.Abs(column_of(matrix))))
        best = arg_reduce(b, "max", weights, 1, last=False)
        pivot_row = b(nn.GatherElements(matrix, b.expand(best, (count, 1, size)), 1))
        matrix = b.where(b.equal(rows, best), b.take(matrix, b.reshape(k, [1]), 1), matrix)
        pivot = column_of(pivot_row)
        factors = b.where(b.equal(pivot, 0), 0, b.div(column_of(matrix), pivot))
        signed = b.where(b.equal(best, k), pivot, b(nn.Neg(pivot)))
        return [b.sub(matrix, b.mul(factors, pivot_row)), b.mul(result, signed)]

    matrix = b.reshape(b.widen(x), (count, size, size))
    _, result = scan(b, [matrix, b.full((count, 1, 1), 1, matrix.type.dtype)], size, eliminate)
    return b.cast(b.reshape(result, batch), x.type.dtype)
