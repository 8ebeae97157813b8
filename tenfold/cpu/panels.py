"""Packs the right operand of a `loop.gemm` into panels, when compiling or at run time."""

from __future__ import annotations

from collections.abc import Callable

from tenfold.dialects import nn
from tenfold.dialects.loop import OperandFormat, Tile
from tenfold.dialects.nn.constants import Recipe
from tenfold.dialects.nn.movement import linearize
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.function import Address
from tenfold.lowering.builders.nests import FLOATS, NestBuilder
from tenfold.lowering.weights import computed
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, DimLike, Shape, product
from tenfold.shapes.facts import at_least


def packed_panels(
    matrices: Recipe, tile: Tile, format_: OperandFormat = FLOATS, together: int = 1
) -> Recipe:
    """[batch, depth, columns] as [batch, panels, depth / group, tile columns, group].

    Zeros fill up the depth, and the panels to a multiple of `together`.
    """
    batch, depth, columns = matrices.type.shape
    if matrices.type.dtype != format_.rhs:
        matrices = computed(nn.Cast, matrices, to=format_.rhs)
    steps = dims.ceildiv(depth, format_.group)
    panels = dims.ceildiv(columns, tile.columns * together) * together
    after = (0, steps * format_.group - depth, panels * tile.columns - columns)
    if any(size != 0 for size in after):
        matrices = computed(nn.Pad, matrices, before=(0, 0, 0), after=after)
    if format_.group == 1:
        shape, perm = (batch, depth, panels, tile.columns), (0, 2, 1, 3)
    else:
        shape, perm = (batch, steps, format_.group, panels, tile.columns), (0, 3, 1, 4, 2)
    return computed(nn.Transpose, computed(nn.Reshape, matrices, shape=shape), perm=perm)


def pack_panels(
    b: NestBuilder,
    into: Address,
    depth: Shape,
    columns: Dim,
    element: Callable[[Index, Dim], Scalar],
    tile: Tile,
    format_: OperandFormat = FLOATS,
) -> None:
    """Does at run time what `packed_panels` does. `depth` gives the factors of the inner size."""
    group, width = format_.group, tile.columns
    size = dims.round_up(product(depth), group) * width
    whole = b.let("whole", columns // width)

    def copy(first: DimLike, panels: DimLike, count: DimLike) -> None:
        def store(index: Index) -> Scalar:
            *k, panel, j = index
            row, panel = linearize(k, depth), first + panel
            offset = panel * size + (row // group * width + j) * group + row % group
            return into.write(offset, element(k, panel * width + j))

        b.nest([*depth, panels, count], store)

    if not product(depth).is_multiple_of(group):
        b.fill(into, whole * size)
    copy(0, whole, width)
    with b.when(at_least(columns % width, 1)):
        b.fill(into + whole * size, size)
        copy(whole, 1, columns % width)
