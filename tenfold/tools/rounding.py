"""Measures what each product loses when a pass rounds its operands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from tenfold.dialects import nn
from tenfold.dialects.nn.block_matmul import BlockMatMul
from tenfold.interpreters import reference
from tenfold.ir.declarative import describe
from tenfold.ir.dtypes import Array

_PRODUCTS = nn.MatMul, nn.Conv, nn.IntegerMatMul, nn.IntegerConv, nn.ExpertMatMul, BlockMatMul


class Loss(NamedTuple):
    error: float
    """The root mean square of the difference, over that of the exact result."""
    place: str


def is_rounded(op: Operation) -> bool:
    return isinstance(op, BlockMatMul) and op.rounded


def _has_float_weights(op: Operation) -> bool:
    return isinstance(op, nn.MatMul | nn.ExpertMatMul) and nn.recipe_of(op.tensors[1]) is not None


def newly_rounded(old: ModuleOp, new: ModuleOp) -> dict[Operation, Operation]:
    """The products and the lookups of `new` that round, each with the exact one in `old` that it replaced."""
    before, after = ([op for op in m.walk() if isinstance(op, _PRODUCTS)] for m in (old, new))
    pairs = zip(after, before, strict=True) if len(before) == len(after) else ()
    found: dict[Operation, Operation] = {
        op: exact
        for op, exact in pairs
        if (is_rounded(op) and not is_rounded(exact))
        or (isinstance(op, BlockMatMul) and _has_float_weights(exact))
    }
    tables = {
        (op.location, op.result.type): op
        for op in old.walk()
        if isinstance(op, nn.Gather) and nn.recipe_of(op.input)
    }
    known = {op.location for op in old.walk() if isinstance(op, nn.DequantizeBlocks)}
    for op in new.walk():
        if isinstance(op, nn.DequantizeBlocks) and op.location not in known:
            found |= {op: exact} if (exact := tables.get((op.location, op.result.type))) else {}
    return found


class Deviation(NamedTuple):
    """How far one output of the rounded model is from the exact one's. A row runs along the last axis."""

    output: str
    error: float
    """As in `Loss`."""
    cosine: float
    """The least of any row."""
    same_largest: float
    """The share of the rows whose largest element stays the same, as a class or a token would."""
    divergence: float
    """The mean Kullback-Leibler divergence of the rows' softmaxes, which counts if they are logits."""

    @staticmethod
    def of(output: str, actual: Array, exact: Array) -> Deviation:
        pair = np.array([actual, exact], np.float64)
        x, y = pair = np.nan_to_num(pair.reshape(2, -1, *exact.shape[-1:] or [1]), False, 0, 0, 0)
        lengths = np.linalg.norm(pair, axis=2).prod(0)
        cosines = np.divide((x * y).sum(1), lengths, np.ones(len(x)), where=lengths > 0)
        q, p = pair - np.logaddexp.reduce(pair, 2, keepdims=True)
        same, divergence = x.argmax(1) == y.argmax(1), (np.exp(p) * (p - q)).sum(1)
        error = np.linalg.norm(x - y) / (np.linalg.norm(y) or 1)
        return Deviation(
            output, *map(float, (error, cosines.min(), same.mean(), divergence.mean()))
        )

    def cells(self) -> list[str]:
        figures = f"{self.error:.1e}", f"{self.cosine:.5f}", f"{self.same_largest:.0%}"
        return [self.output, *figures, f"{self.divergence:.1e}"]


def _end_of(op: Operation, exact: Operation) -> Operation:
    """The op that gives the result of `exact`. After a product of Winograd's planes, it is a later one."""
    while op.results[0].type != exact.results[0].type and op.next_op:
        op = op.next_op
    return op


def losses(old: ModuleOp, new: ModuleOp, inputs: Sequence[Array]) -> list[Loss]:
    """What each newly rounded product loses, the largest loss first.

    The run goes on from each product's exact result, so no error counts twice.
    """
    twins = {_end_of(op, exact): exact for op, exact in newly_rounded(old, new).items()}
    found = dict[Operation, Loss]()
    results = {op: list[Array]() for op in twins.values()}

    def keep(op: nn.Op, arrays: Sequence[Array]) -> None:
        if op in results:
            results[op].append(arrays[0])

    def compare(op: nn.Op, arrays: Sequence[Array]) -> None:
        if op in twins:
            exact = results[twins[op]].pop(0)
            error = np.linalg.norm(arrays[0] - exact) / (np.linalg.norm(exact) or 1)
            loss = Loss(float(error), describe(op.location) or "an unknown place")
            found[op] = max(loss, found.get(op, loss))
            arrays[0][...] = exact

    reference.run(old, inputs, keep)
    reference.run(new, inputs, compare)
    return sorted(found.values(), reverse=True)
