"""Finds the operands that `loop.gemm` can read or write where they lie."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tenfold.cpu.builders import CpuBuilder
from tenfold.dialects.nn.movement import linearize
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.function import Address, atom_of
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, DimLike, Shape


@dataclass(frozen=True)
class Matrix:
    """Contiguous rows that are `stride` apart."""

    start: Address
    stride: Dim

    def at(self, row: DimLike, column: DimLike = 0) -> Matrix:
        return Matrix(self.start + (row * self.stride + column), self.stride)

    def substitute(self, symbols: Index, values: Index) -> Matrix:
        named = {str(symbol): value for symbol, value in zip(symbols, values, strict=True)}
        start = Address(self.start.buffer, self.start.offset.substitute(named))
        return Matrix(start, self.stride.substitute(named))


def as_matrix(
    b: CpuBuilder, rows: Dim, depth: Shape, element: Callable[[Dim, Index], Scalar]
) -> Matrix | None:
    """Where the elements are, if they lie in memory as a matrix."""
    row = b.symbol("row", rows)
    k = [dims.ZERO if size == 1 else b.symbol("k", size) for size in depth]
    node = element(row, k)
    if node.kind != "load" or not node.data.offset.symbols.isdisjoint(b.graph.derived):
        return None
    parts = (node.data.offset - linearize(k, depth)).split(atom_of(row))
    if parts is None or any(part.symbols & i.symbols for part in parts for i in k):
        return None
    stride, offset = parts
    return (
        Matrix(Address(node.data.buffer, offset), stride) if dims.is_nonnegative(stride) else None
    )
