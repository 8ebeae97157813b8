"""Turns a conv or a matmul of dequantized bytes into one of integers.

    %a = nn.quant_cast %q {to = f32}
    %f = nn.dequantize %w, %scales, %zeros
    %y = nn.matmul %a, %f, bias %b
    ---
    %sums = nn.integer_matmul %q, %w, weight_zero %zeros
    %f = nn.dequantize %sums, %scales_times_that_of_q, %zero
    %y = nn.add %f, %b

What follows, the next quantization included, is elementwise, and so becomes the kernel's epilogue.
"""

from __future__ import annotations

from dataclasses import dataclass

from tenfold.dialects import nn
from tenfold.dialects.nn.integer import IntegerConv, IntegerMatMul
from tenfold.dialects.nn.quantize import StorageCast
from tenfold.ir.dtypes import F32, I8, I32, U8
from tenfold.shapes import dims
from tenfold.transforms.matching import lies_along, splat
from tenfold.transforms.quant_propagate import QuantPropagate, quantized_form
from tenfold.transforms.rewriter import Decline, Pattern, Patterns, Replacement, Rewriter

_DEEPEST = 2**31 // 255**2
"""This many products of centred bytes always add up within 32 bits."""

pattern = Patterns()


@dataclass(frozen=True)
class _Weights:
    stored: nn.Value
    scale: nn.Value
    """A scalar or one for each output channel, as is the zero point."""
    zero_point: nn.Value | None


def _weights(x: nn.Value, axis: int, b: Rewriter) -> _Weights | None:
    """The integers behind `x`, whose output channels are on `axis`."""
    if (q := quantized_form(x, b)) and (quantization := q.type.quantization):
        zero_point = b.like(quantization.zero_point, q) if quantization.zero_point else None
        return _Weights(b(StorageCast(q)), b.constant(quantization.scale, F32), zero_point)
    op = nn.producer(x)
    if not isinstance(op, nn.Dequantize) or op.input.type.shape != x.type.shape:
        return None

    def per_channel(parameter: nn.Value) -> nn.Value:
        if parameter.type.size == 1:
            return b.reshape(parameter, ())
        if not lies_along(parameter, x, [axis]):
            raise Decline("not done in integers: the weights are not scaled by output channel")
        return b.reshape(parameter, [x.type.shape[axis]])

    zero_point = None if splat(op.zero_point) == 0 else per_channel(op.zero_point)
    return _Weights(op.input, per_channel(op.scale), zero_point)


@pattern
def integer_product(op: nn.Conv | nn.MatMul, b: Rewriter) -> Replacement:
    data, filter_ = op.tensors[:2]
    if data.type.dtype != F32 or (q := quantized_form(data, b)) is None:
        return None
    shape, is_conv = filter_.type.shape, isinstance(op, nn.Conv)
    if (weights := _weights(filter_, 0 if is_conv else len(shape) - 1, b)) is None:
        return None
    if not {q.type.dtype, weights.stored.type.dtype} <= {I8, U8}:
        raise Decline("not done in integers: an operand has more than 8 bits")
    if b.facts.bounds(dims.product(shape[1:]) if is_conv else shape[-2])[1] > _DEEPEST:
        raise Decline("not done in integers: the sums might not fit 32 bits")
    stored, zero = weights.stored, weights.zero_point
    if isinstance(op, nn.Conv):
        sums = b(IntegerConv(q, stored, op.window, None, zero, op.groups, op.layout))
    else:
        sums = b(IntegerMatMul(q, stored, None, zero))
    after = op.window.rank if isinstance(op, nn.Conv) and not op.is_channels_last else 0

    def spread(x: nn.Value) -> nn.Value:
        return b.reshape(x, (*x.type.shape, *[1] * after)) if x.type.rank else x

    assert q.type.quantization is not None
    scale = b(nn.Mul(weights.scale, b.constant(q.type.quantization.scale, F32)))
    y = b(nn.Dequantize(sums, spread(scale), b.constant(0, I32)))
    return y if op.bias is None else nn.Add(y, spread(op.bias))


@pattern
def zero_point_of_type(op: IntegerConv | IntegerMatMul, b: Rewriter) -> Replacement:
    """A product that was imported as one of integers reads the quantized tensor itself."""
    q = quantized_form(op.factors()[0], b)
    zero_point = 0 if op.zero_point is None else splat(op.zero_point)
    if q and q.type.quantization and q.type.quantization.zero_point == zero_point:
        field = "lhs" if isinstance(op, IntegerMatMul) else "input"
        return op.replace(**{field: q}, zero_point=None)


@dataclass(frozen=True)
class QuantFuse(QuantPropagate):
    """Does the convs and matmuls of quantized operands in integers."""

    name = "quant-fuse"

    def patterns(self) -> list[Pattern]:
        return [*super().patterns(), *pattern]
