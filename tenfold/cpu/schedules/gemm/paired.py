"""Paired products of 16-bit integers, which take three multiplications for four.

    a[k] b[k] + a[l] b[l] = (a[k] + b[l]) (a[l] + b[k]) - a[k] a[l] - b[k] b[l]

The last two terms, the excess, are summed once for each row and each column. In integers that is
exact. In floats one large element would drown the rest of its row, even under a weight of 0.
"""

from __future__ import annotations

from tenfold.cpu.builders import CpuBuilder
from tenfold.dialects import nn
from tenfold.dialects.nn.constants import Recipe
from tenfold.ir import scalar
from tenfold.ir.dtypes import I32
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.function import Address
from tenfold.lowering.weights import computed
from tenfold.shapes import dims
from tenfold.shapes.dims import DimLike

RUN = 16
"""The excess of a row is summed over runs of this length, and so its depth must be whole runs."""


def excess_of_row(b: CpuBuilder, row: Address, length: DimLike, group: int) -> Scalar:
    """It loads a group of elements beyond the row, and ignores them."""

    def term(index: Index) -> Scalar:
        k, is_first = index[0] * RUN + index[1], (scalar.size(index[1], I32) & 3 * group).equals(0)
        return scalar.where(is_first, row[k].to(I32) * row[k + group].to(I32), 0)

    return b.reduce("sum", [dims.dim(length) // RUN, RUN], term)


def excess_of_columns(matrices: Recipe, group: int) -> Recipe:
    """[batch, depth, columns] to [batch, 1, 1, columns]."""
    batch, depth, columns = matrices.type.shape
    steps = computed(nn.Reshape, matrices, shape=(batch, depth // (4 * group), 4 * group, columns))
    parts = (computed(nn.Slice, steps, axis=2, start=k, size=group) for k in (0, group))
    factors = (computed(nn.Cast, part, to=I32) for part in parts)
    return computed(nn.Reduce, computed(nn.Mul, *factors), kind="sum", axes=(1, 2))
