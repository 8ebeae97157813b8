"""The product of a mixture of experts, in which each row chooses its matrix."""

from __future__ import annotations

import numpy as np

from tenfold.dialects.nn.elementwise import widen
from tenfold.dialects.nn.op import Op, Run
from tenfold.dialects.nn.types import TensorType, Value
from tenfold.errors import InputError
from tenfold.ir.dtypes import I64, Array
from tenfold.ir.scalar import ElementBuilder, Index, Scalar
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import Facts, at_least


def chosen_products(x: Array, matrices: Array, choice: Array) -> Array:
    """Each row of `x` times the transpose of the matrix that it chooses."""
    if (outside := choice[(choice < 0) | (choice >= len(matrices))]).size:
        raise InputError(f"an index is out of range: {outside[0]} on an axis of {len(matrices)}")
    y = np.zeros((*choice.shape, matrices.shape[1]), x.dtype)
    for number in np.unique(choice):
        y[choice == number] = x[choice == number] @ matrices[number].T
    return y


class ExpertMatMul(Op):
    """Each row of `input` times the transpose of the one of `weights` that `choice` gives for it.

    `input` is [..., K], `choice` [...], `weights` [E, N, K], and the result [..., N]. Only the
    chosen matrices are read.
    """

    name = "nn.expert_matmul"
    input: Value
    weights: Value
    choice: Value

    def infer_types(self, facts: Facts) -> TensorType:
        self.expect_alike(self.input, self.weights, kinds="f")
        self.expect_alike(self.choice, kinds="i")
        self.expect(self.weights.type.rank == 3, "the weights must have rank 3")
        experts, columns, depth = self.weights.type.shape
        facts.require(at_least(experts, 1), "there must be an expert")
        self.expect_shape(facts, "input", (*self.choice.type.shape, depth))
        return self.input.type.with_shape((*self.choice.type.shape, columns))

    def evaluate(self, run: Run) -> Array:
        return chosen_products(widen(run[self.input]), widen(run[self.weights]), run[self.choice])

    def flops(self) -> Dim:
        return 2 * self.result.type.size * self.input.type.shape[-1]

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        (*row, column), (experts, _, depth) = index, self.weights.type.shape
        expert = b.index(b.load(self.choice, row).to(I64), experts)

        def term(k: Index) -> Scalar:
            return b.load(self.input, [*row, *k]) * b.load(self.weights, [expert, column, *k])

        return b.reduce("sum", [depth], term)
