"""Puts constant scales and zero points into types, and moves quantized data as integers.

    %q = nn.quantize %x, %half, %zero
    %a = nn.dequantize %q, %half, %zero
    %t = nn.transpose %a {perm = [1, 0]}
    %r = nn.quantize %t, %half, %zero
    %y = nn.dequantize %r, %half, %zero
    ---
    %q = nn.quant_cast %x {to = i8, quantization = <scale = 0.5, zero_point = 0>}
    %t = nn.transpose %q {perm = [1, 0]} : !nn.tensor<[3, n], quant<i8, 0.5, 0>>
    %y = nn.quant_cast %t {to = f32}

No rewrite here changes a value.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from tenfold.dialects import nn
from tenfold.dialects.nn.quantize import STORAGE, QuantCast, StorageCast, is_sound_scale
from tenfold.dialects.nn.types import Quantization
from tenfold.ir.dtypes import F32
from tenfold.transforms.canonicalize import Canonicalize, with_operands
from tenfold.transforms.fold_constants import FoldingPass
from tenfold.transforms.matching import is_constant, splat
from tenfold.transforms.rewriter import Decline, Pattern, Patterns, Replacement, Rewriter

_DEPTH = 8
"""How many ops back to look for the integers behind a value."""

pattern = Patterns()


def parameters(scale: float, zero_point: int) -> Quantization:
    """A type's quantization. Its scale is the shortest decimal that reads back as the same f32."""
    return Quantization(float(str(np.float32(scale))), zero_point)


def _per_tensor(op: nn.Quantize | nn.Dequantize) -> Quantization | None:
    """The parameters of an activation, if a type can hold them."""
    if is_constant(op.input) or op.input.type.quantization:
        return None
    scale, zero_point = splat(op.scale), splat(op.zero_point)
    if scale is None or zero_point is None or op.input.type.shape != op.result.type.shape:
        return None
    if op.scale.type.dtype != F32 or op.zero_point.type.dtype not in STORAGE:
        return None
    if not is_sound_scale(scale):
        raise Decline(f"{op.name} not typed: its scale is {scale}")
    return parameters(scale, int(zero_point))


@pattern
def type_quantize(op: nn.Quantize, b: Rewriter) -> Replacement:
    if quantization := _per_tensor(op):
        return StorageCast(b(QuantCast(op.input, op.result.type.dtype, quantization)))


@pattern
def type_dequantize(op: nn.Dequantize, b: Rewriter) -> Replacement:
    if quantization := _per_tensor(op):
        return QuantCast(b(StorageCast(op.input, quantization)), F32)


def selects(op: nn.Op) -> bool:
    """Whether each element of the result is one of the data's, or padding."""
    return op.moves_data or (isinstance(op, nn.Pool) and op.kind == "max")


def quantized_form(x: nn.Value, b: Rewriter, depth: int = _DEPTH) -> nn.Value | None:
    """A tensor of a quantized type that is equal to `x`, if the ops before `x` allow for one.

    For an `x` of floats the values are equal, and for one of integers the stored bytes.
    """
    op, is_storage = nn.producer(x), x.type.dtype != F32
    if op is None or x.type.quantization:
        return None
    if isinstance(op, QuantCast | StorageCast):
        return op.input
    # A window of nothing but padding has a maximum that only the storage can hold.
    if not depth or not (selects(op) if is_storage else op.moves_data):
        return None
    # Quantized tensors are padded with their zero point, which stands for 0 but is not 0.
    if is_storage and isinstance(op, nn.Pad | nn.Unfold):
        return None
    if isinstance(op, nn.Pad) and op.value is not None:
        border = splat(op.value)
        if border != 0 or math.copysign(1, border) < 0:
            return None
        data = quantized_form(op.input, b, depth - 1)
        return data and b(op.replace(input=data, value=None))
    forms = {y: quantized_form(y, b, depth - 1) for y in op.tensors if y.type.dtype == x.type.dtype}
    found = {y: form for y, form in forms.items() if form is not None}
    if len(found) < len(forms) or len({form.type.element_text for form in found.values()}) != 1:
        return None
    return b(with_operands(op, [found.get(y, y) for y in op.tensors]))


@pattern
def useless_quant_cast(op: QuantCast | StorageCast, b: Rewriter) -> Replacement:
    if op.input.type == op.result.type:
        return op.input


@pattern
def stay_quantized(op: QuantCast | StorageCast, b: Rewriter) -> Replacement:
    if op.quantization and (q := quantized_form(op.input, b)):
        return op.replace(input=q)


@pattern
def quantize_first(op: QuantCast, b: Rewriter) -> Replacement:
    """Quantizing keeps the order of values, so it commutes with a maximum, as with a concat."""
    inner = nn.producer(op.input)
    if op.input.type.quantization or not op.input.has_one_use():
        return None
    if isinstance(inner, nn.Concat | nn.Pool) and selects(inner):
        forms = [quantized_form(x, b) for x in inner.tensors]
        if any(forms):
            pairs = zip(forms, inner.tensors, strict=True)
            return with_operands(inner, [b(op.replace(input=form or x)) for form, x in pairs])


def is_quantized(module: ModuleOp) -> bool:
    conversions = nn.Quantize | nn.Dequantize | QuantCast | StorageCast
    return any(isinstance(op, conversions) for op in module.walk())


@dataclass(frozen=True)
class QuantPropagate(FoldingPass):
    """Gives activations quantized types, and keeps them through the ops that only move data."""

    name = "quant-propagate"

    def patterns(self) -> list[Pattern]:
        return [*Canonicalize().patterns(), *pattern]

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if is_quantized(op):
            super().apply(ctx, op)
