"""The quantized ops of the domain com.microsoft, which onnxruntime's quantizers write.

A QLinear op is its float op between a dequantization and a quantization, as in a QDQ model.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.converters.arithmetic import leaky_relu
from tenfold.frontend.converters.movement import concat
from tenfold.frontend.converters.pools import average_pool, global_pool
from tenfold.frontend.converters.quantized import (
    dequantize,
    matmul_integer,
    quantize,
    quantize_dynamically,
    quantized_conv,
    scalar_if_single,
)
from tenfold.frontend.converters.reductions import flat_softmax, softmax
from tenfold.frontend.converters.windows import window_over
from tenfold.frontend.registry import MICROSOFT, call_checked, converter
from tenfold.ir.dtypes import F32

converter("QuantizeLinear", domain=MICROSOFT)(quantize)
converter("DequantizeLinear", domain=MICROSOFT)(dequantize)


def _like(b: NodeBuilder, y: Value, x: Value, scale: Value, zero: Value | None) -> Value:
    """Quantizes y to the type of x."""
    return quantize(b, y, scale, zero or b.like(0, x))


@converter("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def binary(
    b: NodeBuilder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y: Value,
    y_scale: Value,
    y_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
) -> Value:
    combine = b.add if b.op_type == "QLinearAdd" else b.mul
    z = combine(dequantize(b, x, x_scale, x_zero), dequantize(b, y, y_scale, y_zero))
    return _like(b, z, x, scale, zero)


def _sigmoid(b: NodeBuilder, x: Value) -> Value:
    return b(nn.Sigmoid(x))


_FLOAT_OPS: dict[str, Callable[..., Value]] = {
    "QLinearSigmoid": _sigmoid,
    "QLinearLeakyRelu": leaky_relu,
    "QLinearAveragePool": average_pool,
    "QLinearGlobalAveragePool": global_pool,
}


@converter("QLinearSigmoid", "QLinearLeakyRelu", domain=MICROSOFT)
def unary(
    b: NodeBuilder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
    **attributes: Any,
) -> Value:
    y = call_checked(_FLOAT_OPS[b.op_type], (b, dequantize(b, x, x_scale, x_zero)), attributes)
    return _like(b, y, x, scale, zero)


@converter("QLinearSoftmax", domain=MICROSOFT)
def quantized_softmax(
    b: NodeBuilder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value,
    *,
    opset: int,
    axis: int | None = None,
) -> Value:
    b.op_type, function = "Softmax", softmax if opset >= 13 else flat_softmax
    axis = (-1 if opset >= 13 else 1) if axis is None else axis
    return _like(b, function(b, dequantize(b, x, x_scale, x_zero), axis=axis), x, scale, zero)


@converter("QLinearConv", "QLinearAveragePool", "QLinearGlobalAveragePool", domain=MICROSOFT)
def on_image(
    b: NodeBuilder, x: Value, *inputs: Value | None, channels_last: int = 0, **attributes: Any
) -> Value:
    """With `channels_last`, the input and the result have their channels on the last axis."""
    function = quantized_conv if b.op_type == "QLinearConv" else unary
    x = b.move_axis(x, x.type.rank - 1, 1) if channels_last else x
    y = call_checked(function, (b, x, *inputs), attributes)
    return b.move_axis(y, 1, y.type.rank - 1) if channels_last else y


@converter("NhwcMaxPool", domain=MICROSOFT)
def max_pool(b: NodeBuilder, x: Value, **geometry: Any) -> Value:
    x = b.move_axis(x, last := x.type.rank - 1, 1)
    return b.move_axis(b(nn.Pool(x, "max", call_checked(window_over, (b, x), geometry))), 1, last)


def _dequantized(b: NodeBuilder, triples: tuple[Value, ...]) -> list[Value]:
    b.expect(triples and len(triples) % 3 == 0, "each input needs a scale and a zero point")
    return [dequantize(b, *b.tensors(triples[i : i + 3])) for i in range(0, len(triples), 3)]


@converter("QLinearConcat", domain=MICROSOFT)
def quantized_concat(b: NodeBuilder, scale: Value, zero: Value, *inputs: Value, axis: int) -> Value:
    return quantize(b, concat(b, *_dequantized(b, inputs), axis=axis), scale, zero)


@converter("QLinearWhere", domain=MICROSOFT)
def where(b: NodeBuilder, condition: Value, *inputs: Value) -> Value:
    return quantize(b, b.where(condition, *_dequantized(b, inputs[:6])), *b.tensors(inputs[6:]))


@converter("MatMulIntegerToFloat", domain=MICROSOFT)
def scaled_product(
    b: NodeBuilder,
    x: Value,
    w: Value,
    x_scale: Value,
    w_scale: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    scales = (scalar_if_single(b, s) for s in (x_scale, w_scale))
    y = b.mul(b.cast(matmul_integer(b, x, w, x_zero, w_zero), F32), b.mul(*map(b.widen, scales)))
    return b.cast(b.add(y, b.widen(bias)) if bias else y, x_scale.type.dtype)


@converter("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_product(
    b: NodeBuilder,
    x: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    data, scale, zero = quantize_dynamically(b, x)
    return scaled_product(b, data, w, scale, w_scale, zero, w_zero, bias)


@converter("QGemm", domain=MICROSOFT)
def gemm(
    b: NodeBuilder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    bias: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    b.expect(x.type.rank == w.type.rank == 2, "A and B must be matrices")
    x, w = (b.transpose(v, (1, 0)) if flag else v for v, flag in ((x, transA), (w, transB)))
    total = matmul_integer(b, x, w, x_zero, w_zero)
    total = b.add(total, bias) if bias else total
    y = b.mul(b.cast(total, F32), b.mul(b.mul(x_scale, alpha), w_scale))
    return _like(b, y, x, scale, zero) if scale else y
