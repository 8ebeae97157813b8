"""Joins a product with the block-quantized weights that it reads, so that they stay packed."""

from __future__ import annotations

from collections.abc import Collection

from tenfold.dialects import nn
from tenfold.dialects.nn.block_matmul import BlockMatMul
from tenfold.dialects.nn.blocks import DequantizeBlocks
from tenfold.dialects.nn.scheduling import has_schedule
from tenfold.ir.dtypes import F32
from tenfold.lowering.weights import is_weight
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
