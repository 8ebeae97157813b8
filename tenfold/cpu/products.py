"""What follows from a target's products: the formats of a `loop.gemm`, their tiles and their speed."""

from __future__ import annotations

from tenfold.cpu.targets.instructions import Product
from tenfold.cpu.targets.target import Target
from tenfold.dialects.loop import OperandFormat, Tile
from tenfold.ir.blocks import BLOCK_VALUES
from tenfold.ir.dtypes import F32, I8, I16, I32, DType
from tenfold.lowering.builders.nests import FLOATS
from tenfold.shapes import dims
from tenfold.shapes.dims import DimLike

_SCALAR_TILE = Tile(3, 4)


def product_of(target: Target, factors: DType, sums: DType = I32) -> Product | None:
    """The target's best instruction for factors as wide as these."""
    suiting = (p for p in target.products if (p.lhs.itemsize, p.sums) == (factors.itemsize, sums))
    return next(suiting, None)


def byte_format(target: Target) -> OperandFormat | None:
    """The format of bytes times bytes. If it saturates, the weights must be small enough not to."""
    product = product_of(target, I8)
    return product and OperandFormat(product.lhs, product.rhs, product.group, product.saturates)


def word_format(target: Target, weights: DType) -> OperandFormat:
    """The format of 16-bit integers. Without an instruction for them, vectors go lane by lane."""
    return OperandFormat(I16, weights, 2 if target.lanes > 1 else 1)


def block_format(target: Target, bits: int, block: int, rounded: bool) -> OperandFormat:
    values, bytes_ = BLOCK_VALUES[bits], byte_format(target)
    lhs = values.input if rounded else F32
    saturate = lhs == I8 and bytes_ is not None and bytes_.saturate
    return OperandFormat(lhs, values.dtype, values.per_word, saturate, bits, block)


def multiplies_blocks(target: Target, bits: int) -> bool:
    """Whether it has an exact product of rounded inputs and weights of this many bits.

    Up to 7 bits, unsigned weights are signed ones too, and no pair of their products saturates.
    """
    if BLOCK_VALUES[bits].input == I16:
        return target.lanes > 1
    product = product_of(target, I8)
    return product is not None and (bits < 8 or (product.lhs.kind == "u" and not product.saturates))


def block_sums(target: Target, format_: OperandFormat) -> DType:
    """The type that a tile sums one block in. Up to 32 products of 4 by 8 bits fit two i16 lanes."""
    is_short = format_.saturate and format_.bits == 4 and format_.block <= 32
    return F32 if format_.lhs == F32 else I16 if is_short and product_of(target, I8, I16) else I32


def step_time(target: Target, format_: OperandFormat) -> float:
    """The time of one instruction of a tile, over that of a multiply-add of floats."""
    if format_.lhs == F32:
        return 1
    product = product_of(target, format_.lhs)
    return product.time if product else 4 * target.lanes


def _spare_registers(format_: OperandFormat) -> int:
    """The registers that a tile needs besides its sums and a row of b. One holds an element of a."""
    if format_.paired:
        return 4  # Another element of a, and the two factors.
    for_nibbles = format_.bits == 4  # A mask.
    for_saturation = 2 * format_.saturate  # A product, and a vector of ones.
    return 1 + for_nibbles + for_saturation


def best_tile(target: Target, columns: DimLike, format_: OperandFormat = FLOATS) -> Tile:
    """The tile that wastes least on a matrix of this many columns, as tall as the registers allow."""
    if target.lanes == 1:
        return _SCALAR_TILE
    room = target.registers - _spare_registers(format_)
    if format_.paired:  # It holds two rows of b. Its steps are quick, so a wider tile would wait.
        vectors = 3 if target.registers >= 32 else 2
        return Tile(max(room // vectors - 2, 1), vectors * target.lanes)
    least = 1 + (format_.lhs != F32 and not format_.block)  # Integers may be widened or multiplied.
    times = {
        (rows, vectors * target.lanes): time
        for rows, vectors, time in target.tiles
        if (rows + 1) * vectors + least <= target.registers
    }
    count = dims.dim(columns).constant or 192
    rows, width = min(times, key=lambda tile: -(-count // tile[1]) * tile[1] * times[tile])
    return Tile(max(min(rows, room // (width // target.lanes) - 1), 1), width)


def tile_fault(tile: Tile, target: Target, format_: OperandFormat = FLOATS) -> str | None:
    """Why the target cannot multiply with this tile, if it cannot."""
    vectors, rest = divmod(tile.columns, target.lanes)
    if rest or min(tile.rows, vectors) < 1:
        return f"the tile {tile} must be whole vectors wide: {target.name} has {target.lanes} lanes"
    if (needed := (tile.rows + 1) * vectors) > target.registers:
        return f"the tile {tile} needs {needed} registers, and {target.name} has {target.registers}"
    if format_.lhs == F32:
        return None
    if format_.group > 1 and target.lanes == 1:
        return f"{target.name} has no vectors, and so takes no groups"
    if format_.block and not multiplies_blocks(target, format_.bits):
        return f"{target.name} cannot multiply {format_.bits} bits by integers"
    return None
