"""The ONNX standard's ops for quantization, and for the products of quantized tensors."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import TensorProto

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.dialects.nn.integer import IntegerConv, IntegerMatMul
from tenfold.dialects.nn.movement import replaced
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.converters.blocks import dequantize_blocks
from tenfold.frontend.converters.linear import matmul
from tenfold.frontend.converters.windows import filter_window
from tenfold.frontend.registry import converter
from tenfold.ir import dtypes
from tenfold.ir.dtypes import F32, F64, I8, I32, U8
from tenfold.ir.weights.onnx_file import FLOAT8_TYPES, FOUR_BIT_TYPES, element_type
from tenfold.shapes import dims

_BLOCK = 32
"""A matrix of 4 bits that has no blocks of its own is given blocks of this size."""


def _broadcastable(
    b: NodeBuilder, parameter: Value, x: Value, axis: int, block_size: int = 0
) -> Value:
    """A scale or a zero point, shaped to broadcast against x."""
    if block_size:
        axis = b.axis(axis, x.type.rank)
        blocks = b.div(b.iota(x.type.shape[axis]), block_size)
        return b(nn.Gather(parameter, blocks, axis))
    if parameter.type.size == 1:
        return b.reshape(parameter, ())
    axis = b.axis(axis, x.type.rank)
    return b.reshape(parameter, (x.type.shape[axis], *[1] * (x.type.rank - 1 - axis)))


@converter("QuantizeLinear")
def quantize(
    b: NodeBuilder,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    dtype = element_type(precision) if precision else scale.type.dtype
    dtype = dtype if dtypes.is_float(dtype) else F64
    scale = b.cast(_broadcastable(b, scale, x, axis, block_size), dtype)
    if zero_point is None:
        code = output_dtype or TensorProto.UINT8
        zero = b.constant(0, FOUR_BIT_TYPES[code] if code in FOUR_BIT_TYPES else element_type(code))
    else:
        zero = _broadcastable(b, zero_point, x, axis, block_size)
    x = b.cast(x, dtype)
    if dtypes.computed_in(dtype) != dtype:  # The quotient is rounded to a half first.
        x, scale = b.rounded(b.div(x, scale)), b.like(1, scale)
    y = b(nn.Quantize(x, scale, zero))
    if output_dtype in FOUR_BIT_TYPES or b.is_4_bit(zero_point):
        if y.type.dtype == U8:
            return b.as_narrow(b.min(y, 15), TensorProto.UINT4)
        return b.as_narrow(b.min(b.max(y, -8), 7), TensorProto.INT4)
    return y


@converter("DequantizeLinear")
def dequantize(
    b: NodeBuilder,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    scale = b.cast(scale, element_type(output_dtype)) if output_dtype else scale
    bits = 4 if b.is_4_bit(x) else 8
    if block_size and x.type.dtype in (I8, U8):
        axis = b.axis(axis, x.type.rank)
        return dequantize_blocks(b, x, scale, zero_point, axis=axis, bits=bits, block=block_size)
    if bits == 4 and x.type.rank == 2 and nn.recipe_of(x):
        return _dequantize_matrix(b, x, scale, zero_point, axis)
    scale = _broadcastable(b, scale, x, axis, block_size)
    zero = (
        b.like(0, x) if zero_point is None else _broadcastable(b, zero_point, x, axis, block_size)
    )
    if b.narrow_type(x) in FLOAT8_TYPES:
        return b.cast(b.mul(b.sub(x, zero), b.cast(scale, x.type.dtype)), scale.type.dtype)
    return b(nn.Dequantize(x, scale, zero))


def _dequantize_matrix(
    b: NodeBuilder, x: Value, scale: Value, zero_point: Value | None, axis: int
) -> Value:
    """A weight of 4 bits stays packed, in blocks along the axis on which its scale is the same."""
    blocked = 0 if scale.type.size == 1 else 1 - b.axis(axis, 2)
    shape = replaced(x.type.shape, blocked, dims.ceildiv(x.type.shape[blocked], _BLOCK))

    def for_each_block(parameter: Value) -> Value:
        line = replaced((parameter.type.size,) * 2, blocked, dims.ONE)
        return b.lazy(nn.Expand(b.lazy(nn.Reshape(parameter, line)), shape))

    scale, zero_point = for_each_block(scale), zero_point and for_each_block(zero_point)
    return dequantize_blocks(b, x, scale, zero_point, axis=blocked, bits=4, block=_BLOCK)


@converter("DynamicQuantizeLinear")
def quantize_dynamically(b: NodeBuilder, x: Value) -> list[Value]:
    # One reading of x finds how far it reaches below zero and above.
    signs = b.constant(np.reshape([-1, 1], [2, *[1] * x.type.rank]), x.type.dtype)
    reach = b.max(b.reduce("max", b.mul(x, signs), range(1, x.type.rank + 1), keep=False), 0)
    below, above = (b.reshape(b.slice(reach, 0, side, 1), ()) for side in (0, 1))
    span = b.add(above, below)
    scale = b.where(b.equal(span, 0), 1, b.div(span, 255))
    zero_point = b(nn.Quantize(below, scale, b.constant(0, U8)))
    return [b(nn.Quantize(x, scale, zero_point)), scale, zero_point]


def _centred(b: NodeBuilder, x: Value, zero_point: Value | None) -> Value:
    return b.cast(x, I32) if zero_point is None else b.sub(b.cast(x, I32), b.cast(zero_point, I32))


def _per_row(b: NodeBuilder, parameter: Value) -> Value:
    if parameter.type.size == 1:
        return b.reshape(parameter, ())
    return b.unsqueeze(parameter, 1) if parameter.type.rank == 1 else parameter


def scalar_if_single(b: NodeBuilder, parameter: Value) -> Value:
    """A scale or a zero point, which gets rank 0 if it has one element."""
    return b.reshape(parameter, ()) if parameter.type.size == 1 else parameter


@converter("MatMulInteger")
def matmul_integer(
    b: NodeBuilder, x: Value, y: Value, x_zero: Value | None = None, y_zero: Value | None = None
) -> Value:
    x_zero, y_zero = x_zero and _per_row(b, x_zero), y_zero and scalar_if_single(b, y_zero)
    is_per_row, is_per_matrix = x_zero and x_zero.type.rank, y_zero and y_zero.type.rank > 1
    if is_per_row or is_per_matrix or min(x.type.rank, y.type.rank) < 2:
        return matmul(b, _centred(b, x, x_zero), _centred(b, y, y_zero))
    return b(IntegerMatMul(x, y, x_zero, y_zero))


@converter("ConvInteger")
def conv_integer(
    b: NodeBuilder,
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    *,
    group: int = 1,
    **geometry: Any,
) -> Value:
    window = filter_window(b, x, w, **geometry)
    zeros = x_zero and b.reshape(x_zero, ()), w_zero and scalar_if_single(b, w_zero)
    return b(IntegerConv(x, w, window, *zeros, groups=group))


def _requantize(
    b: NodeBuilder, total: Value, first: Value, second: Value, scale: Value, zero: Value
) -> Value:
    """Quantizes sums of products whose factors have the scales `first` and `second`."""
    factor = b.div(b.mul(b.widen(first), b.widen(second)), b.widen(scale))
    return b(nn.Quantize(b.mul(b.cast(total, F32), factor), b.like(1, factor), zero))


@converter("QLinearMatMul")
def quantized_matmul(b: NodeBuilder, *inputs: Value) -> Value:
    x, x_scale, x_zero, y, y_scale, y_zero, scale, zero = inputs
    total = matmul_integer(b, x, y, x_zero, y_zero)
    x_scale, scale, zero = (_per_row(b, parameter) for parameter in (x_scale, scale, zero))
    return _requantize(b, total, x_scale, y_scale, scale, zero)


@converter("QLinearConv")
def quantized_conv(b: NodeBuilder, *inputs: Value, **attributes: Any) -> Value:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = inputs
    total = conv_integer(b, x, w, x_zero, w_zero, **attributes)
    for addend in filter(None, bias):
        total = b.add(total, _broadcastable(b, addend, total, 1))
    return _requantize(
        b, total, *(_broadcastable(b, v, total, 1) for v in (x_scale, w_scale, scale, zero))
    )
