"""Turns activations of signed bytes into unsigned ones, with the zero point raised by 128.

    %q = nn.quant_cast %x {...} : !nn.tensor<[n, 4], quant<i8, 0.5, 0>>
    %y = nn.integer_matmul %q, %w
    ---
    %q = nn.quant_cast %x {...} : !nn.tensor<[n, 4], quant<ui8, 0.5, 128>>
    %y = nn.integer_matmul %q, %w

That is exact. Each op is wrapped in a shift up and a shift down, and neighbouring shifts cancel;
they remain only where the integers themselves are seen, as in the signature. Weights stay as they are.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tenfold.dialects import nn
from tenfold.dialects.nn.integer import IntegerProduct
from tenfold.dialects.nn.quantize import QuantCast
from tenfold.ir.dtypes import I8, U8
from tenfold.transforms.canonicalize import with_operands
from tenfold.transforms.cse import CSE
from tenfold.transforms.fold_constants import FoldConstants
from tenfold.transforms.quant_propagate import QuantPropagate, parameters, selects
from tenfold.transforms.rewriter import Replacement, Rewriter, rewrite


def _is_signed(x: nn.Value) -> bool:
    return x.type.dtype == I8 and x.type.quantization is not None


def _shifted(x: nn.Value, like: nn.Value) -> QuantCast:
    """Casts `x` to the type of `like` with the other sign."""
    old = like.type.quantization
    assert old is not None
    dtype, shift = (U8, 128) if _is_signed(like) else (I8, -128)
    return QuantCast(x, dtype, parameters(old.scale, old.zero_point + shift))


def _is_shift(op: nn.Op | None) -> bool:
    if not isinstance(op, QuantCast) or {op.input.type.dtype, op.to} != {I8, U8}:
        return False
    old, new = op.input.type.quantization, op.result.type.quantization
    assert old is not None and new is not None
    shift = 128 if op.to == U8 else -128
    return (new.scale, new.zero_point) == (old.scale, old.zero_point + shift)


def make_unsigned(op: nn.Op, b: Rewriter) -> Replacement:
    def unsigned(x: nn.Value) -> nn.Value:
        if not _is_signed(x):
            return x
        inner = nn.producer(x)
        return inner.tensors[0] if inner and _is_shift(inner) else b(_shifted(x, x))

    if not (isinstance(op, QuantCast | IntegerProduct) or selects(op)):
        return None
    if _is_shift(op):
        undoes = _is_shift(nn.producer(op.tensors[0])) and _is_signed(op.tensors[0])
        return unsigned(op.tensors[0]) if undoes else None
    if not any(map(_is_signed, (*op.tensors, op.result))):
        return None
    operands = [unsigned(x) for x in op.tensors]
    if not _is_signed(op.result):
        return with_operands(op, operands)
    if isinstance(op, QuantCast):
        y = b(_shifted(operands[0], op.result))
    else:
        y = b(with_operands(op, operands))
    return _shifted(y, y)


@dataclass(frozen=True)
class QuantToAsymmetric(ModulePass):
    """Turns int8 activations that are quantized per tensor into uint8."""

    name = "quant-to-asymmetric"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        QuantPropagate().apply(ctx, op)
        rewrite(op, [*FoldConstants().patterns(), make_unsigned], self.name)
        CSE().apply(ctx, op)
