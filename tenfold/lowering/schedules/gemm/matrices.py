"""Brings operands into the forms that the register tile reads."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tenfold.dialects.nn.movement import linearize
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.compose import Composer
from tenfold.lowering.builders.function import Address, atom_of
from tenfold.lowering.schedules.tile import Tile
from tenfold.lowering.vectorize.nests import fill, nest
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, DimLike, Shape, product
from tenfold.shapes.facts import at_least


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
    b: Composer, rows: Dim, depth: Shape, element: Callable[[Dim, Index], Scalar]
) -> Matrix | None:
    """Where the elements are, if they lie in memory as a matrix."""
    row = b.code.symbol("row", rows)
    k = [dims.ZERO if size == 1 else b.code.symbol("k", size) for size in depth]
    node = element(row, k)
    if node.kind != "load" or not node.data.offset.symbols.isdisjoint(b.code.derived):
        return None
    parts = (node.data.offset - linearize(k, depth)).split(atom_of(row))
    if parts is None or any(part.symbols & i.symbols for part in parts for i in k):
        return None
    stride, offset = parts
    return (
        Matrix(Address(node.data.buffer, offset), stride) if dims.is_nonnegative(stride) else None
    )


def pack_panels(
    b: Composer,
    tile: Tile,
    into: Address,
    depth: Shape,
    columns: Dim,
    element: Callable[[Index, Dim], Scalar],
) -> None:
    """Does at run time what `Tile.pack` does when compiling."""
    group, size = tile.group, dims.round_up(product(depth), tile.group) * tile.width
    whole = b.code.let("whole", columns // tile.width)

    def copy(first: DimLike, panels: DimLike, count: DimLike) -> None:
        def store(index: Index) -> list[Scalar]:
            *k, panel, j = index
            row, panel = linearize(k, depth), first + panel
            offset = panel * size + (row // group * tile.width + j) * group + row % group
            return [into.write(offset, element(k, panel * tile.width + j))]

        nest(b, [*depth, panels, count], store)

    if not product(depth).is_multiple_of(group):
        fill(b, into, whole * size)
    copy(0, whole, tile.width)
    for _ in b.code.when(at_least(columns % tile.width, 1)):
        fill(b, into + whole * size, size)
        copy(whole, 1, columns % tile.width)
