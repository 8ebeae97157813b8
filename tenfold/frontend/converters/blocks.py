"""Weights that are quantized in blocks, which all become nn.dequantize_blocks."""

from __future__ import annotations

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.dialects.nn.movement import replaced
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.registry import MICROSOFT, converter
from tenfold.ir import dtypes
from tenfold.ir.dtypes import I8, U8
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim

_INT8_ACCURACY = 4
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
    if bits == 4:
        pairs = b.lazy(nn.Reshape(packed, (*rows, width, dims.ONE)))
        pairs = b.both(b.lazy(nn.ShiftRight(pairs, b.constant([0, 4], U8))), 15)
        packed = b.reshape(pairs, (*rows, 2 * width))
    return b.slice(packed, len(rows), 0, count)


def _expect_blocks(b: NodeBuilder, bits: int, block_size: int) -> None:
    if bits not in (4, 8):
        b.refuse(f"with bits = {bits}")
    b.expect(block_size > 0 and block_size * bits % 8 == 0, "a block must be whole bytes")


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
    _expect_blocks(b, bits, block_size)
    b.refuse_any(g_idx=g_idx, weight_prepacked=weight_prepacked)
    blocks = dims.ceildiv(dims.dim(K), block_size)
    if zero_points and zero_points.type.dtype == U8:
        rows = dims.dim(N), dims.ceildiv(blocks * bits, 8)
        zero_points = b.lazy(nn.Reshape(zero_points, rows))
        zero_points = _unpacked(b, zero_points, bits, blocks)
    weight = nn.DequantizeBlocks(
        b.reshape(data, (N, blocks * block_size * bits // 8)),
        b.reshape(scales, (N, blocks)),
        dims.dim(K),
        bits,
        block_size,
        zero_points and b.reshape(zero_points, (N, blocks)),
        int8_products=accuracy_level == _INT8_ACCURACY,
    )
    matrix = x if x.type.rank > 1 else b.unsqueeze(x, 0)
    y = b(nn.MatMul(matrix, b.transpose(b(weight), (1, 0)), bias))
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
        table = nn.DequantizeBlocks(data, scales, size, bits, block_size, zero_points)
    if axis == blocked:
        return b.take(b.move_axis(b(table), rank - 1, blocked), indices, axis)
    table.operands = [b.take(x, indices, axis - (axis > blocked)) for x in table.tensors]
    rows = b(table)
    target = blocked if blocked < axis else blocked + indices.type.rank - 1
    return b.move_axis(rows, rows.type.rank - 1, target)
