"""Elementwise arithmetic, logic and activations."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.registry import MICROSOFT, converter
from tenfold.ir import dtypes
from tenfold.ir.dtypes import F32, F64, I64, DType

_SAME_NAME = """
    Abs Acos Acosh Add And Asin Asinh Atan Atanh Ceil Cos Cosh Div Equal Exp Expm1 Floor IsNaN Less
    Log Log1p Mul Neg Not Or Relu Round Sigmoid Sin Sinh Softplus Sqrt Sub Tan Tanh Where Xor
"""
_ONE_TO_ONE: dict[str, Callable[..., nn.Op]] = {
    **{name: getattr(nn, name) for name in _SAME_NAME.split()},
    "LessOrEqual": nn.LessEqual,
    "BitwiseAnd": nn.And,
    "BitwiseOr": nn.Or,
    "BitwiseXor": nn.Xor,
    "BitwiseNot": nn.Not,
}


@converter(*_ONE_TO_ONE)
def one_to_one(b: NodeBuilder, *inputs: Value) -> Value:
    return b(_ONE_TO_ONE[b.op_type](*inputs))


@converter("Greater", "GreaterOrEqual")
def greater(b: NodeBuilder, x: Value, y: Value) -> Value:
    return b.less(y, x) if b.op_type == "Greater" else b.less_equal(y, x)


@converter("Max", "Min")
def extreme(b: NodeBuilder, *inputs: Value) -> Value:
    return reduce(b.max if b.op_type == "Max" else b.min, inputs)


@converter("Sum")
def sum_(b: NodeBuilder, *inputs: Value) -> Value:
    dtype = inputs[0].type.dtype
    return b.cast(reduce(b.add, map(b.widen, inputs) if len(inputs) > 2 else inputs), dtype)


@converter("Mean")
def mean(b: NodeBuilder, *inputs: Value) -> Value:
    total = reduce(b.add, map(b.widen, inputs))
    return b.cast(b.div(total, len(inputs)), inputs[0].type.dtype)


@converter("Reciprocal")
def reciprocal(b: NodeBuilder, x: Value) -> Value:
    return b.div(1, x)


@converter("Erf")
def erf(b: NodeBuilder, x: Value) -> Value:
    dtype = x.type.dtype
    return b.cast(b(nn.Erf(x if dtypes.is_float(dtype) else b.cast(x, F64))), dtype)


@converter("Pow")
def power(b: NodeBuilder, x: Value, y: Value) -> Value:
    dtype = x.type.dtype
    if dtypes.is_integer(dtype) and dtypes.is_integer(y.type.dtype):
        return b.cast(_integer_power(b, b.cast(x, I64), b.cast(y, I64)), dtype)
    common = dtype if dtype == y.type.dtype else dtypes.computed_in(dtype)
    if F64 in (dtype, y.type.dtype) or dtypes.is_integer(dtype):
        common = F64
    base, exponent = b.cast(x, common), b.cast(y, common)
    if dtypes.is_integer(y.type.dtype) and _may_round(b, y, common):
        # As a float, a large odd exponent would be even.
        is_negative = b.less(b.min(base, b.div(1, base)), 0)  # The quotient tells -0.0.
        flips = b.both(is_negative, b.equal(b.both(y, 1), 1))
        magnitude = b.pow(b(nn.Abs(base)), exponent)
        return b.cast(b.where(flips, b(nn.Neg(magnitude)), magnitude), dtype)
    result = b.pow(base, exponent)
    if dtype == I64:  # A whole power may have more digits than a float64.
        whole = b.cast(exponent, I64)
        is_whole = b.both(b.equal(b.cast(whole, F64), exponent), b.less_equal(0, whole))
        is_exact = b.both(is_whole, b.less(b(nn.Abs(result)), 2.0**63))
        return b.where(is_exact, _integer_power(b, x, whole), b.cast(result, I64))
    return b.cast(result, dtype)


def _may_round(b: NodeBuilder, integers: Value, dtype: DType) -> bool:
    """Whether a cast to float32 or float64 may change some of the integers."""
    known = b.known(integers)
    values = dtypes.limits(integers.type.dtype) if known is None else known.ravel().tolist()
    return any(abs(value) > 2 ** (np.finfo(dtype).nmant + 1) for value in values)


def _integer_power(b: NodeBuilder, x: Value, y: Value) -> Value:
    """Squares and multiplies. From 64 on, only the exponent's parity matters short of overflow."""
    if (known := b.known(y)) is not None and known.shape == () and 0 < known < 8:
        return reduce(b.mul, [x] * int(known))
    bits = b.where(b.both(b.less_equal(0, y), b.less(y, 64)), y, b.add(b.both(y, 1), 2))
    result, square = b.like(1, x), x
    for bit in range(6):
        result = b.where(b.equal(b.both(bits, 1 << bit), 0), result, b.mul(result, square))
        square = b.mul(square, square)
    return b.where(b.both(b.less(y, 0), b.less(1, b(nn.Abs(x)))), 0, result)


@converter("Mod")
def modulo(b: NodeBuilder, x: Value, y: Value, *, fmod: int = 0) -> Value:
    rest = b.rem(x, y)
    if fmod or x.type.dtype.kind == "u":
        return rest
    opposed = b.where(b.less(y, 0), b.less(0, rest), b.less(rest, 0))
    rest = b.where(opposed, b.add(rest, y), rest)
    if dtypes.is_float(x.type.dtype):
        return b.where(b.equal(rest, 0), b.where(b.less(y, 0), b.like(-0.0, x), 0), rest)
    return rest


@converter("BitShift")
def shift(b: NodeBuilder, x: Value, y: Value, *, direction: str) -> Value:
    b.expect(direction in ("LEFT", "RIGHT"), f"'{direction}' is not a direction")
    return b(nn.ShiftLeft(x, y) if direction == "LEFT" else nn.ShiftRight(x, y))


@converter("Sign")
def sign(b: NodeBuilder, x: Value) -> Value:
    rest = x if x.type.dtype.kind == "u" else b.where(b.less(x, 0), -1, x)
    return b.where(b.less(0, x), 1, rest)


@converter("IsInf")
def is_inf(
    b: NodeBuilder, x: Value, *, detect_negative: int = 1, detect_positive: int = 1
) -> Value:
    low, high = (
        -math.inf if detect_negative else math.nan,
        math.inf if detect_positive else math.nan,
    )
    x = b.rounded(x)
    return b.either(b.equal(x, low), b.equal(x, high))


@converter("Clip", since=11)
def clip(b: NodeBuilder, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    x = x if low is None else b.max(x, b.reshape(low, ()))
    return x if high is None else b.min(x, b.reshape(high, ()))


_LARGEST = float(np.finfo(F32).max)


@converter("Clip")
def clip_by_attributes(
    b: NodeBuilder, x: Value, *, min: float = -_LARGEST, max: float = _LARGEST
) -> Value:
    return b.min(b.max(x, min), max)


@converter("Gelu")
def gelu(b: NodeBuilder, x: Value, *, approximate: str = "none") -> Value:
    b.expect(approximate in ("none", "tanh"), f"'{approximate}' is not an approximation")
    return b(nn.Gelu(x, approximate == "tanh"))


@converter("Gelu", "BiasGelu", "FastGelu", domain=MICROSOFT)
def biased_gelu(b: NodeBuilder, x: Value, bias: Value | None = None) -> Value:
    total = b.add(b.widen(x), b.widen(bias)) if bias else x
    return b.cast(b(nn.Gelu(total, b.op_type == "FastGelu")), x.type.dtype)


@converter("QuickGelu", domain=MICROSOFT)
def quick_gelu(b: NodeBuilder, x: Value, *, alpha: float = 1.702) -> Value:
    wide = b.widen(x)
    return b.cast(b.mul(wide, b(nn.Sigmoid(b.mul(wide, alpha)))), x.type.dtype)


@converter("LeakyRelu")
def leaky_relu(b: NodeBuilder, x: Value, *, alpha: float = 0.01) -> Value:
    wide = b.widen(x)
    return b.cast(b.where(b.less(wide, 0), b.mul(wide, alpha), wide), x.type.dtype)


@converter("PRelu", since=7)
def parametric_relu(b: NodeBuilder, x: Value, slope: Value) -> Value:
    return b.where(b.less(x, 0), b.mul(x, slope), x)


@converter("Shrink")
def shrink(b: NodeBuilder, x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    """The standard's function body rounds the attributes if the input holds integers."""
    wide = b.widen(x) if dtypes.is_float(x.type.dtype) else b.cast(x, F64)
    upper = b.where(b.less(lambd, wide), b.sub(wide, bias), 0)
    return b.cast(b.where(b.less(wide, -lambd), b.add(wide, bias), upper), x.type.dtype)


@converter("HardSigmoid")
def hard_sigmoid(b: NodeBuilder, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return b.cast(b.min(b.max(b.add(b.mul(b.widen(x), alpha), beta), 0), 1), x.type.dtype)
