"""Weights that are quantized in blocks, which all become nn.dequantize_blocks."""

from __future__ import annotations

import numpy as np

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.dialects.nn.movement import replaced
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.registry import MICROSOFT, converter
from tenfold.ir import dtypes
from tenfold.ir.dtypes import I8, U8
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import equal

INT8_ACCURACY = 4
"""The `accuracy_level` at which onnxruntime rounds a product's other operand to 8 bits."""


def dequantize_blocks(
    b: NodeBuilder,
    x: Value,
    scales: Value,
    zero_points: Value | None,
    *,
    axis: int,
    bits: int,
    block: int,
) -> Value:
    """Dequantizes x, which has a byte for each value, by blocks that lie along `axis`."""
    last = x.type.rank - 1
    return b.move_axis(b(_packed(b, x, scales, zero_points, axis, bits, block)), last, axis)


def _packed(
    b: NodeBuilder, x: Value, scales: Value, zeros: Value | None, axis: int, bits: int, block: int
) -> nn.DequantizeBlocks:
    """The op that dequantizes x with `axis` moved to the end. ONNX's default zero point is 0."""
    for name, given in ("scales", scales), ("zero points", zeros):
        is_alike = given is None or given.type.rank == x.type.rank
        b.expect(is_alike, f"the {name} of blocks must have rank {x.type.rank}")
    b.expect(not zeros or zeros.type.dtype == x.type.dtype, "zero points must have the data's type")
    perm = (*(other for other in range(x.type.rank) if other != axis), axis)
    x = x if axis == x.type.rank - 1 else b.lazy(nn.Transpose(x, perm))
    scales, zeros = b.transpose(scales, perm), zeros and b.transpose(zeros, perm)
    if x.type.dtype == U8:
        zeros = zeros or b.lazy(nn.Expand(b.constant(0, U8), scales.type.shape))
    elif zeros:  # Packing raises signed values, to where the op has its default zero point.
        zeros = b.cast(b(nn.Xor(zeros, b.constant(-(2 ** (bits - 1)), I8))), U8)
        zeros = b.both(zeros, 2**bits - 1)
    data = b.lazy(nn.PackBlocks(x, bits, block))
    return nn.DequantizeBlocks(data, scales, x.type.shape[-1], bits, block, zeros)


def _unpacked(b: NodeBuilder, packed: Value, bits: int, count: Dim) -> Value:
    """The first `count` values of each row of bytes, with a byte for each."""
    *rows, width = packed.type.shape
    if bits < 8:
        shifts = b.constant(range(0, 8, bits), U8)
        values = b.lazy(nn.ShiftRight(b.lazy(nn.Reshape(packed, (*rows, width, dims.ONE))), shifts))
        values = b.lazy(nn.And(values, b.constant(2**bits - 1, U8)))
        packed = b.lazy(nn.Reshape(values, (*rows, width * (8 // bits))))
    return b.lazy(nn.Slice(packed, len(rows), dims.ZERO, count))


def _expect_blocks(b: NodeBuilder, bits: int, block_size: int) -> None:
    if bits not in (2, 4, 8):
        b.refuse(f"with bits = {bits}")
    b.expect(block_size > 0 and block_size * bits % 8 == 0, "a block must be whole bytes")


def _widened(b: NodeBuilder, data: Value, size: Dim, block: int, has_zero_points: bool) -> Value:
    """Values of 2 bits as such of 4. They are raised if they go by the default zero point."""
    values = _unpacked(b, data, 2, size)
    values = values if has_zero_points else b.lazy(nn.Add(values, b.constant(8 - 2, U8)))
    return b.lazy(nn.PackBlocks(values, 4, block))


def weights_in_blocks(
    b: NodeBuilder,
    data: Value,
    scales: Value,
    zero_points: Value | None,
    rows: Dim,
    size: int,
    bits: int,
    block: int,
    int8_products: bool,
) -> nn.DequantizeBlocks:
    """The op that gives a matrix [rows, size], from onnxruntime's packed rows in any shape."""
    _expect_blocks(b, bits, block)
    blocks = dims.ceildiv(dims.dim(size), block)
    if zero_points and zero_points.type.dtype == U8:
        zero_points = b.lazy(nn.Reshape(zero_points, (rows, dims.ceildiv(blocks * bits, 8))))
        zero_points = _unpacked(b, zero_points, bits, blocks)
    shape = rows, blocks * block * bits // 8
    if bits == 2:
        packed = b.lazy(nn.Reshape(data, shape))
        data, bits = _widened(b, packed, blocks * block, block, bool(zero_points)), 4
    else:
        data = b.reshape(data, shape)
    zero_points = zero_points and b.reshape(zero_points, (rows, blocks))
    parts = data, b.reshape(scales, (rows, blocks)), dims.dim(size)
    return nn.DequantizeBlocks(*parts, bits, block, zero_points, int8_products)


def _in_groups(
    b: NodeBuilder, x: Value, weight: nn.DequantizeBlocks, groups: Value
) -> tuple[Value, Value]:
    """The input and the matrix, where `groups` says which scale each position of a row has.

    Usually the groups are blocks whose members were shuffled. Both operands are then sorted.
    """
    rows, size = weight.data.type.shape[0], weight.size
    groups = b.lazy(nn.Slice(b.lazy(nn.Reshape(groups, (groups.type.size,))), 0, dims.ZERO, size))
    values = _unpacked(
        b, b.lazy(nn.Reshape(weight.data, weight.data.type.shape)), weight.bits, size
    )
    known = (recipe := nn.recipe_of(groups)) and recipe.evaluate(b.contents.weights)
    if known is not None and np.array_equal(np.sort(known), np.arange(len(known)) // weight.block):
        order = b.lazy(nn.TopK(groups, 0, size, largest=False))
        data = b.lazy(nn.PackBlocks(b.lazy(nn.Gather(values, order, 1)), weight.bits, weight.block))
        weight.operands[0] = data
        return b.take(x, order, x.type.rank - 1), b(weight)
    scales, zeros = weight.scales, weight.zero_points
    weight.drop_all_references()
    zero = b.cast(b.take(zeros, groups, 1), scales.type.dtype) if zeros else 2 ** (weight.bits - 1)
    steps = b.sub(b.cast(values, scales.type.dtype), zero)
    return x, b.reshape(b.mul(steps, b.take(scales, groups, 1)), (rows, size))


@converter("MatMulNBits", domain=MICROSOFT)
def matmul_bits(
    b: NodeBuilder,
    x: Value,
    data: Value,
    scales: Value,
    zero_points: Value | None = None,
    g_idx: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value:
    b.refuse_any(weight_prepacked=weight_prepacked)
    parts, rounds = (data, scales, zero_points), accuracy_level == INT8_ACCURACY
    weight = weights_in_blocks(b, *parts, dims.dim(N), K, bits, block_size, rounds)
    matrix = x if x.type.rank > 1 else b.unsqueeze(x, 0)
    b.require(equal(matrix.type.shape[-1], K), "the inner sizes differ")
    matrix, rows = _in_groups(b, matrix, weight, g_idx) if g_idx else (matrix, b(weight))
    y = b(nn.MatMul(matrix, b.transpose(rows, (1, 0)), bias))
    return b.reshape(y, (*x.type.shape[:-1], N))


@converter("GatherBlockQuantized", domain=MICROSOFT)
def gather_blocks(
    b: NodeBuilder,
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """The data has elements of 4 bits, or is bytes that pack values along its last axis."""
    _expect_blocks(b, bits, block_size)
    b.expect(dtypes.is_float(scales.type.dtype), "the scales must be floats")
    rank = data.type.rank
    axis, blocked = b.axis(gather_axis, rank), b.axis(quantize_axis, rank)
    if b.is_4_bit(data):
        b.expect(bits == 4, f"bits is {bits}, but the data has elements of 4 bits")
        table = _packed(b, data, scales, zero_points, blocked, 4, block_size)
    elif data.type.dtype != U8 or blocked != rank - 1:
        b.refuse("unless the data is int4, uint4, or uint8 with the last axis as quantize_axis")
    else:
        b.expect(scales.type.rank == rank, f"the scales must have rank {rank}")
        size, blocks = data.type.shape[-1] * (8 // bits), scales.type.shape[-1]
        if missing := b.static(blocks * block_size - size, "the size of a row") * bits // 8:
            none = (dims.ZERO,) * rank
            data = b.lazy(nn.Pad(data, none, replaced(none, blocked, dims.dim(missing))))
        zero_points = zero_points and _unpacked(b, zero_points, bits, blocks)
        if bits == 2:
            data, bits = _widened(b, data, blocks * block_size, block_size, bool(zero_points)), 4
        table = nn.DequantizeBlocks(data, scales, size, bits, block_size, zero_points)
    if axis == blocked:
        return b.take(b.move_axis(b(table), rank - 1, blocked), indices, axis)
    table.operands = [b.take(x, indices, axis - (axis > blocked)) for x in table.tensors]
    rows = b(table)
    target = blocked if blocked < axis else blocked + indices.type.rank - 1
    return b.move_axis(rows, rows.type.rank - 1, target)
