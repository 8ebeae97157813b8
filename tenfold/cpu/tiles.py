"""Which register tiles a target can hold, and which of them suits a matrix."""

from __future__ import annotations

from tenfold.cpu.targets.target import Target
from tenfold.dialects.loop import OperandFormat, Tile
from tenfold.ir.blocks import BLOCK_VALUES
from tenfold.ir.dtypes import F32, I8
from tenfold.shapes import dims
from tenfold.shapes.dims import DimLike

_SCALAR_TILE = Tile(3, 4)


def best_tile(target: Target, columns: DimLike, spare: int = 0) -> Tile:
    """The tile that wastes least on a matrix of this many columns, and leaves `spare` registers."""
    if target.lanes == 1:
        return _SCALAR_TILE
    times = {
        Tile(rows, vectors * target.lanes): time
        for rows, vectors, time in target.tiles
        if (rows + 1) * vectors + 1 + spare <= target.registers
    }
    count = dims.dim(columns).constant or 192
    return min(times, key=lambda tile: -(-count // tile.columns) * tile.columns * times[tile])


def paired_tile(target: Target) -> Tile:
    """Besides its sums it holds two rows of b, two elements of a, and two factors.

    Its steps are quick, so a wider and lower tile would wait for b.
    """
    if target.lanes == 1:
        return _SCALAR_TILE
    vectors = 3 if target.registers >= 32 else 2
    return Tile(max((target.registers - 4) // vectors - 2, 1), vectors * target.lanes)


def tile_fault(tile: Tile, target: Target, format_: OperandFormat | None = None) -> str | None:
    """Why the target cannot multiply with this tile, if it cannot."""
    vectors, rest = divmod(tile.columns, target.lanes)
    if rest or min(tile.rows, vectors) < 1:
        return f"the tile {tile} must be whole vectors wide: {target.name} has {target.lanes} lanes"
    if (needed := (tile.rows + 1) * vectors) > target.registers:
        return f"the tile {tile} needs {needed} registers, and {target.name} has {target.registers}"
    if format_ is None or format_.lhs == F32:
        return None
    if format_.group > 1 and target.lanes == 1:
        return f"{target.name} has no vectors, and so takes no groups"
    if format_.block and not multiplies_blocks(target, format_.bits):
        return f"{target.name} cannot multiply {format_.bits} bits by integers"
    return None


def multiplies_blocks(target: Target, bits: int) -> bool:
    """Whether it has an exact product of integers and weights of this many bits."""
    if bits == 13:
        return target.lanes > 1
    return target.dot == "vnni" or (bits < 8 and target.dot != "none")


def block_format(target: Target, bits: int, block: int, rounded: bool) -> OperandFormat:
    values = BLOCK_VALUES[bits]
    lhs = values.input if rounded else F32
    saturate = lhs == I8 and target.dot == "avx2"
    return OperandFormat(lhs, values.dtype, values.per_word, saturate, bits, block)
