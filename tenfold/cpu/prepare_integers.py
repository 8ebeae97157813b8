"""Readies integer products for the target's instructions.

    %y = nn.integer_matmul %q, %w, weight_zero %z
    ---
    %y = nn.integer_matmul %q, %w_less_z {narrow = true}

Constant weights lose their zero point, and get the smallest type that then holds them. What their
values allow is written on the op, since ops that look alike will share a kernel. Where the target
multiplies unsigned by signed bytes, activations become unsigned. A depthwise conv has
no use for those instructions, and takes the float schedule, in which its short sums are exact.
Where the result is quantized again, its scale and bias are divided by the new scale when compiling.

A matmul with block-quantized weights becomes an nn.block_matmul. It rounds its input to int8 where
the model and `precision` allow that, and the target has an instruction for it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from tenfold.cpu.products import byte_format, multiplies_blocks
from tenfold.cpu.targets.target import as_cpu
from tenfold.dialects import nn
from tenfold.dialects.nn.blocks import DequantizeBlocks
from tenfold.dialects.nn.integer import IntegerConv, IntegerMatMul
from tenfold.ir.dtypes import F32, I8, I32, U8
from tenfold.lowering.block_products import product_with_blocks
from tenfold.lowering.integer_products import centre_weights
from tenfold.lowering.tuning import LoweringPass
from tenfold.lowering.weights import computed, literal
from tenfold.targets import BaseTarget
from tenfold.transforms.matching import splat
from tenfold.transforms.quant_to_asymmetric import make_unsigned
from tenfold.transforms.rewriter import Replacement, Rewriter, rewrite


def depthwise_in_floats(op: IntegerConv, b: Rewriter) -> Replacement:
    sums = _float_sums(op, b)
    return sums and b.cast(sums, I32)


def scaled_depthwise_in_floats(op: nn.Dequantize, b: Rewriter) -> Replacement:
    """Sums that are only scaled need not pass through integers."""
    conv, is_plain = nn.producer(op.input), splat(op.zero_point) == 0 and op.input.has_one_use()
    if isinstance(conv, IntegerConv) and is_plain and op.scale.type.dtype == F32:
        sums = _float_sums(conv, b)
        return sums and nn.Mul(sums, op.scale)


def _float_sums(op: IntegerConv, b: Rewriter) -> nn.Value | None:
    taps, filter_ = math.prod(op.window.kernel), nn.recipe_of(op.filter)
    if op.groups == 1 or op.filter.type.shape[:2] != (op.groups, 1) or not op.is_channels_last:
        return None
    if filter_ is None or op.weight_zero or filter_.type.dtype != I8 or taps * 255 * 128 > 2**24:
        return None
    if op.input.type.quantization:
        data, zero = b(nn.StorageCast(op.input)), op.input.type.quantization.zero_point
    else:
        data, zero = op.input, 0
    zero = op.zero_point or b.constant(zero, data.type.dtype)
    centred = b(nn.Dequantize(data, b.constant(1, F32), zero))
    weights = b(nn.Weight(computed(nn.Cast, filter_, to=F32)))
    return b(op.plain(centred, weights))


def requantize_by_product(op: nn.QuantCast, b: Rewriter) -> Replacement:
    """The scale and the bias of an integer product take over the division by the next scale."""
    added = nn.producer(op.input)
    bias = nn.recipe_of(added.tensors[1]) if isinstance(added, nn.Add) else None
    scaled = nn.producer(added.tensors[0]) if added and bias else added
    if not (op.quantization and added and isinstance(scaled, nn.Dequantize)):
        return None
    scale, is_private = (
        nn.recipe_of(scaled.scale),
        all(x.result.has_one_use() for x in (added, scaled)),
    )
    is_product = isinstance(nn.producer(scaled.input), IntegerMatMul | IntegerConv)
    if not (scale and is_private and is_product):
        return None
    step = literal(op.quantization.scale)
    y = b(scaled.replace(scale=b(nn.Weight(computed(nn.Div, scale, step)))))
    y = b(nn.Add(y, b(nn.Weight(computed(nn.Div, bias, step))))) if bias else y
    zero = b.constant(op.quantization.zero_point, op.to)
    return nn.StorageCast(b(nn.Quantize(y, b.constant(1, F32), zero)), op.quantization)


def rounded_bits(target: BaseTarget) -> list[int]:
    return [bits for bits in (4, 8) if multiplies_blocks(as_cpu(target), bits)]


@dataclass(frozen=True)
class PrepareIntegers(LoweringPass):
    """Centres the weights of integer products, and gives their data the sign that suits the target."""

    name = "prepare-integers"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if any(isinstance(inner, IntegerMatMul | IntegerConv) for inner in op.walk()):
            format_ = byte_format(as_cpu(self.tuning_for(op).target))
            signs = [make_unsigned] * (format_ is not None and format_.lhs == U8)
            rewrite(op, [*signs, centre_weights], self.name)
            # Each of these would hide what the one before looks for.
            for pattern in requantize_by_product, scaled_depthwise_in_floats, depthwise_in_floats:
                rewrite(op, [pattern], self.name)
        if any(isinstance(inner, DequantizeBlocks) for inner in op.walk()):
            tuning = self.tuning_for(op)
            int8_bits = rounded_bits(tuning.target)

            def block_product(matmul: nn.MatMul | nn.ExpertMatMul, b: Rewriter) -> Replacement:
                return product_with_blocks(matmul, b, int8_bits, tuning.precision)

            rewrite(op, [block_product], self.name)
