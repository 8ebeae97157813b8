"""Makes nn.block_matmul ops: of weights that come in blocks, which then stay packed, and of floats."""

from __future__ import annotations

from collections.abc import Collection

from tenfold.dialects import nn
from tenfold.dialects.nn.block_matmul import BlockMatMul
from tenfold.dialects.nn.blocks import DequantizeBlocks
from tenfold.dialects.nn.constants import Recipe
from tenfold.dialects.nn.scheduling import has_schedule
from tenfold.ir.blocks import BLOCK_VALUES, LEAST_PEAK
from tenfold.ir.dtypes import F32
from tenfold.lowering.weights import computed, is_weight, literal
from tenfold.transforms.rewriter import Replacement, Rewriter


def product_with_blocks(
    op: nn.MatMul, b: Rewriter, int8_bits: Collection[int], precision: str
) -> Replacement:
    """`int8_bits` are the widths of weights for which the input may be rounded."""
    moved = nn.producer(op.rhs)
    blocks = (
        nn.producer(moved.input)
        if isinstance(moved, nn.Transpose) and moved.perm == (1, 0)
        else None
    )
    if not isinstance(blocks, DequantizeBlocks) or blocks.block % 8 or op.rhs.type.dtype != F32:
        return None
    if has_schedule(op) or not all(map(is_weight, blocks.tensors)):
        return None
    is_allowed = precision == "int8" or (blocks.int8_products and precision != "float")
    return BlockMatMul(
        op.lhs,
        blocks.data,
        blocks.scales,
        blocks.bits,
        blocks.block,
        blocks.zero_points,
        op.bias,
        rounded=is_allowed and blocks.bits in int8_bits,
    )


def in_blocks(matrix: Recipe, bits: int, block: int) -> tuple[Recipe, Recipe]:
    """The data and the scales of an nn.block_matmul, for a matrix of [columns, depth]."""
    values, (columns, depth) = BLOCK_VALUES[bits], map(int, matrix.type.shape)
    blocks = -(-depth // block)
    if depth % block:
        matrix = computed(nn.Pad, matrix, before=(0, 0), after=(0, -depth % block))
    matrix = computed(nn.Reshape, matrix, shape=(columns, blocks, block))
    peaks = computed(nn.Reduce, computed(nn.Abs, matrix), kind="max", axes=(2,))
    peaks = computed(nn.Max, peaks, literal(LEAST_PEAK))
    scales = computed(nn.Div, peaks, literal(2 ** (bits - 1) - 1))
    steps = computed(nn.Round, computed(nn.Div, matrix, scales))
    data = computed(nn.Cast, computed(nn.Add, steps, literal(values.zero)), to=values.dtype)
    return (
        computed(nn.Reshape, data, shape=(columns, blocks * block)),
        computed(nn.Reshape, scales, shape=(columns, blocks)),
    )
