"""Makes nn.block_matmul ops: of weights that come in blocks, which then stay packed, and of floats."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from tenfold.dialects import nn
from tenfold.dialects.nn.block_matmul import BlockMatMul
from tenfold.dialects.nn.blocks import DequantizeBlocks, PackBlocks
from tenfold.dialects.nn.constants import Recipe
from tenfold.dialects.nn.scheduling import has_schedule
from tenfold.ir.blocks import BLOCK_VALUES, LEAST_PEAK
from tenfold.ir.dtypes import BF16, F32, U8
from tenfold.lowering.weights import computed, is_weight, literal
from tenfold.transforms.rewriter import Replacement, Rewriter


def product_with_blocks(
    op: nn.MatMul | nn.ExpertMatMul, b: Rewriter, int8_bits: Collection[int], precision: str
) -> Replacement:
    """`int8_bits` are the widths of weights for which the input may be rounded."""
    x, weights = op.tensors[:2]
    match op, nn.producer(weights):
        case nn.MatMul(), nn.Transpose(rows, (1, 0)):
            others: dict[str, Any] = {"bias": op.bias}
        case nn.ExpertMatMul(), nn.Reshape(rows, (count, _, depth)) if count.constant:
            others = {"matrices": int(count), "choice": op.choice}
            if rows.type.shape[1:] != (depth,):
                return None
        case _:
            return None
    blocks = nn.producer(rows)
    if not isinstance(blocks, DequantizeBlocks) or blocks.block % 8 or weights.type.dtype != F32:
        return None
    if has_schedule(op) or not all(map(is_weight, blocks.tensors)):
        return None
    is_allowed = precision in ("int8", "int4") or (blocks.int8_products and precision != "float")
    parts = blocks.data, blocks.scales, blocks.bits, blocks.block, blocks.zero_points
    return BlockMatMul(x, *parts, rounded=is_allowed and blocks.bits in int8_bits, **others)


def _split(matrix: Recipe, block: int) -> tuple[Recipe, int, int]:
    """A matrix of [columns, depth] as [columns, blocks, block], and the first two of those sizes."""
    columns, depth = map(int, matrix.type.shape)
    blocks = -(-depth // block)
    if depth % block:
        matrix = computed(nn.Pad, matrix, before=(0, 0), after=(0, -depth % block))
    return computed(nn.Reshape, matrix, shape=(columns, blocks, block)), columns, blocks


def in_blocks(matrix: Recipe, bits: int, block: int) -> tuple[Recipe, Recipe]:
    """The data and the scales of an nn.block_matmul, for a matrix of [columns, depth]."""
    values, (matrix, columns, blocks) = BLOCK_VALUES[bits], _split(matrix, block)
    peaks = computed(nn.Reduce, computed(nn.Abs, matrix), kind="max", axes=(2,))
    peaks = computed(nn.Max, peaks, literal(LEAST_PEAK))
    scales = computed(nn.Div, peaks, literal(2 ** (bits - 1) - 1))
    steps = computed(nn.Round, computed(nn.Div, matrix, scales))
    data = computed(nn.Cast, computed(nn.Add, steps, literal(values.zero)), to=values.dtype)
    return (
        computed(nn.Reshape, data, shape=(columns, blocks * block)),
        computed(nn.Reshape, scales, shape=(columns, blocks)),
    )


def in_nibbles(matrix: Recipe, block: int) -> tuple[Recipe, Recipe, Recipe]:
    """Like `in_blocks`, for 4 bits and with zero points, so that all 16 values lie in a block's range.

    The scales are bfloat16 numbers, and can be stored as such.
    """
    matrix, columns, blocks = _split(matrix, block)
    low, high = (
        computed(bound, computed(nn.Reduce, matrix, kind=kind, axes=(2,)), literal(0))
        for bound, kind in [(nn.Min, "min"), (nn.Max, "max")]
    )
    width = computed(nn.Max, computed(nn.Sub, high, low), literal(LEAST_PEAK))
    scales = computed(nn.Cast, computed(nn.Div, width, literal(15)), to=BF16)
    scales = computed(nn.Cast, scales, to=F32)
    zeros = computed(nn.Round, computed(nn.Div, computed(nn.Neg, low), scales))
    steps = computed(nn.Add, computed(nn.Round, computed(nn.Div, matrix, scales)), zeros)
    values = computed(nn.Cast, computed(nn.Min, steps, literal(15)), to=U8)
    values = computed(nn.Reshape, values, shape=(columns, blocks * block))
    return (
        computed(PackBlocks, values, bits=4, block=block),
        computed(nn.Reshape, scales, shape=(columns, blocks)),
        computed(nn.Reshape, computed(nn.Cast, zeros, to=U8), shape=(columns, blocks)),
    )
