"""A matmul as a batch of products, as few and as tall as its operands allow."""

from __future__ import annotations

from tenfold.dialects import nn
from tenfold.dialects.nn.integer import IntegerMatMul
from tenfold.shapes.dims import Dim, Shape


def as_products(op: nn.MatMul | IntegerMatMul) -> tuple[Shape, Dim, Dim, Dim]:
    """The batch, and each product's rows, depth and columns."""
    *batch, rows, columns = op.result.type.shape
    # Trailing batch axes that the right operand lacks are just more rows.
    own = list(op.rhs.type.shape[:-2])
    while batch and (not own or own.pop() == 1):
        rows *= batch.pop()
    return tuple(batch), rows, op.rhs.type.shape[-2], columns
