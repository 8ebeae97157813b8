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

_PRODUCTS = nn.MatMul, nn.Conv, nn.IntegerMatMul, nn.IntegerConv, BlockMatMul


class Loss(NamedTuple):
    error: float
    """The root mean square of the difference, over that of the exact result."""
    place: str


def is_rounded(op: Operation) -> bool:
    return isinstance(op, BlockMatMul) and op.rounded


def newly_rounded(old: ModuleOp, new: ModuleOp) -> dict[Operation, Operation]:
    """The products of `new` that round, each with the exact one in `old` that it replaced."""
    before, after = ([op for op in m.walk() if isinstance(op, _PRODUCTS)] for m in (old, new))
    pairs = zip(after, before, strict=True) if len(before) == len(after) else ()
    return {op: exact for op, exact in pairs if is_rounded(op) and not is_rounded(exact)}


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
