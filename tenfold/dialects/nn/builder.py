"""Inserts nn ops: infers their types, and guards what cannot be proved."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import LocationAttr, UnknownLoc
from xdsl.ir import Block, Operation

from tenfold.dialects.nn.constants import Constant, Dense
from tenfold.dialects.nn.elementwise import Cast
from tenfold.dialects.nn.function import Guard
from tenfold.dialects.nn.movement import Reshape, Slice, Transpose
from tenfold.dialects.nn.op import Op
from tenfold.dialects.nn.types import Value
from tenfold.ir.declarative import describe
from tenfold.ir.dtypes import DType
from tenfold.shapes.dims import DimLike, shape_of
from tenfold.shapes.facts import Condition, Facts


class Builder:
    """`b(nn.Add(x, y))` inserts the op and returns its result.

    Ops go at the end of a block, or before an op. The shorthands insert nothing for an identity.
    """

    def __init__(
        self, point: Block | Operation, facts: Facts, location: LocationAttr | None = None
    ) -> None:
        self.point = point
        self.facts = facts
        self.location = location or (point.location if isinstance(point, Op) else UnknownLoc())

    def __call__(self, op: Op) -> Value:
        return self.insert(op).result

    def insert(self, op: Op) -> Op:
        op.location = self.location
        simplify_params(op, self.facts)
        try:
            op.set_result_types(op.checked_types(self.facts))
        except Exception:
            op.drop_all_references()
            raise
        self.guard_pending()
        self.place(op)
        for name in op.defined_symbols():
            self.facts.define(name)
        return op

    def place(self, op: Op) -> None:
        """Links an op that already has its types. Subclasses override this to watch insertions."""
        if isinstance(self.point, Block):
            self.point.add_op(op)
        else:
            assert self.point.parent is not None
            self.point.parent.insert_op_before(op, self.point)

    def require(self, condition: Condition, message: str) -> None:
        self.facts.require(condition, message)
        self.guard_pending()

    def guard_pending(self, choice: int = 0) -> None:
        for condition, message in self.facts.pending:
            place = describe(self.location)
            guard = Guard(condition, f"{place}: {message}" if place else message, choice)
            guard.location = self.location
            self.place(guard)
        self.facts.pending.clear()

    def constant(self, value: Any, dtype: DType | None = None) -> Value:
        with np.errstate(over="ignore", under="ignore"):
            return self(Constant(Dense(np.asarray(value, dtype))))

    def like(self, value: float, other: Value) -> Value:
        """A scalar constant of the element type of `other`."""
        return self.constant(value, other.type.dtype)

    def reshape(self, x: Value, shape: Iterable[DimLike]) -> Value:
        shape = shape_of(shape)
        return x if shape == x.type.shape else self(Reshape(x, shape))

    def transpose(self, x: Value, perm: Sequence[int]) -> Value:
        return x if list(perm) == sorted(perm) else self(Transpose(x, tuple(perm)))

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if x.type.dtype == dtype else self(Cast(x, dtype))

    def slice(self, x: Value, axis: int, start: DimLike, size: DimLike, step: int = 1) -> Value:
        first, count = shape_of((start, size))
        if (first, count, step) == (0, x.type.shape[axis], 1):
            return x
        return self(Slice(x, axis, first, count, step))


def simplify_params(op: Op, facts: Facts) -> None:
    """Puts the op's dims in their simplest form, unless it is one of those that the facts stem from."""
    if not isinstance(op, Guard) and not op.defined_symbols():
        op.map_param_dims(facts.simplify)
