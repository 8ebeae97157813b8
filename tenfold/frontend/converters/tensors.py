"""Ops that make tensors from attributes and sizes, and conversions of type."""

from __future__ import annotations

from typing import Any

import numpy as np

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.registry import OnnxValue, TensorSequence, converter
from tenfold.ir import dtypes
from tenfold.ir.dtypes import BOOL, F32, F64, I32, I64, U8, U64, DType
from tenfold.ir.weights.onnx_file import (
    FOUR_BIT_TYPES,
    AnyTensor,
    element_type,
    narrow_type,
    type_name,
)
from tenfold.shapes import dims
from tenfold.shapes.facts import at_most


@converter("Constant")
def constant(b: NodeBuilder, **attributes: Any) -> Value:
    b.expect(len(attributes) == 1, "a constant has exactly one attribute")
    ((name, value),) = attributes.items()
    if name.endswith("value"):
        return b.stored(value)
    if "string" in name:
        b.refuse("for strings")
    return b.constant(value, F32 if "float" in name else I64)


@converter("ConstantOfShape")
def constant_of_shape(b: NodeBuilder, shape: Value, *, value: AnyTensor | None = None) -> Value:
    fill = np.zeros(1, F32) if value is None else b.translation.file.read(value)
    y = b(nn.Expand(b.constant(fill.reshape(())), b.sizes(shape), b.sources(shape)))
    return y if value is None else b.as_narrow(y, narrow_type(value))


@converter("Identity", "OptionalGetElement")
def identity(b: NodeBuilder, x: Value | TensorSequence) -> Value | TensorSequence:
    return x


@converter("Cast", since=6)
def cast(b: NodeBuilder, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    """The last two attributes only concern 8-bit floats."""
    if to in FOUR_BIT_TYPES:
        b.refuse("into int4 or uint4")
    return _cast(b, x, element_type(to))


@converter("CastLike")
def cast_like(
    b: NodeBuilder, x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up"
) -> Value:
    if code := b.narrow_type(like):
        b.refuse(f"into {type_name(code)}")
    return (
        _cast(b, x, like.type.dtype) if b.narrow_type(x) or x.type.dtype != like.type.dtype else x
    )


def _cast(b: NodeBuilder, x: Value, dtype: DType) -> Value:
    """As in onnxruntime, a cast into halves rounds if they are cast again before any arithmetic."""
    y = b(nn.Cast(x, dtype))
    if x.type.dtype != dtype:
        while (op := nn.producer(x)) and _only_rearranges(op):
            x = op.tensors[0]
        if x in b.translation.casts:
            b.translation.roundings.add(x)
        b.translation.casts.add(y)
    return y


def _only_rearranges(op: nn.Op) -> bool:
    is_idle = isinstance(op, nn.Cast) and op.input.type == op.result.type
    return is_idle or (op.moves_data and len(op.tensors) == 1)


@converter("BitCast")
def bit_cast(b: NodeBuilder, x: Value, *, to: int) -> Value:
    source, target = x.type.dtype, element_type(to)
    if source == target:
        return x
    if {source, target} & {dtypes.F16, dtypes.BF16} or target == BOOL:
        b.refuse("for halves, or into bool")
    return b(nn.BitCast(b.cast(x, U8) if source == BOOL else x, target))


@converter("Shape")
def shape(b: NodeBuilder, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    axes = range(x.type.rank)[start:end]
    return b.slice(b(nn.ShapeOf(x)), 0, axes.start if axes else 0, len(axes))


@converter("Size")
def size(b: NodeBuilder, x: Value) -> Value:
    return b.reduce("prod", b(nn.ShapeOf(x)), [0], keep=False)


@converter("Range")
def range_(
    b: NodeBuilder, start: Value, limit: Value, delta: Value, *, stash_type: int = 1
) -> Value:
    dtype = start.type.dtype
    start, limit, delta = (b.reshape(x, ()) for x in (start, limit, delta))
    step, first = b.known(delta), b.known(start)
    b.expect(step is None or step != 0, "the step of a range must not be 0")
    if dtypes.is_float(dtype):
        # In float32 the distance, or a multiple of the step, might round or overflow.
        start, limit, delta = (b.cast(x, F64) for x in (start, limit, delta))
        quotient = b.div(b.sub(limit, start), delta)
        (count,) = b.sizes(b.max(b.cast(b(nn.Ceil(quotient)), I64), 0))
    elif step is not None and None not in (*b.elements(start), *b.elements(limit)):
        span = (b.sizes(limit)[0] - b.sizes(start)[0]) * int(np.sign(step))
        count = dims.maximum(dims.ceildiv(span, abs(int(step))), 0, b.facts.ranges)
    else:
        (count,) = b.sizes(_steps(b, *(b.cast(x, I64) for x in (start, limit, delta))))
    y = b.cast(b(nn.Iota(count, b.sources(start, limit, delta))), start.type.dtype)
    y = y if step == 1 else b.mul(y, delta)
    return b.cast(y if first == 0 else b.add(y, start), dtype)


def _steps(b: NodeBuilder, start: Value, limit: Value, delta: Value) -> Value:
    """The length of a range of integers. Their distance may need all 64 bits, so it is unsigned."""
    falls = b.less(delta, 0)
    low, high = b.where(falls, limit, start), b.where(falls, start, limit)
    distance, stride = b.cast(b.sub(high, low), U64), b.cast(b(nn.Abs(delta)), U64)
    return b.where(b.less(low, high), b.add(b.div(b.sub(distance, 1), stride), 1), 0)


@converter("EyeLike")
def eye_like(b: NodeBuilder, x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    b.expect(x.type.rank == 2, "the input must be a matrix")
    diagonals = b.sub(b.iota(x.type.shape[1]), b.iota(x.type.shape[0], 1))
    return b.cast(b.equal(diagonals, k), element_type(dtype) if dtype else x.type.dtype)


@converter("Trilu")
def triangle(b: NodeBuilder, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    rows, columns = x.type.shape[-2:]
    shift = 0 if k is None else b.max(b.min(b.reshape(k, ()), 2**62), -(2**62))
    border, places = b.add(b.iota(rows, 1), shift), b.iota(columns)
    if b.facts.proves(at_most(columns, 2**31 - 1)):  # Lanes of 32 bits are faster.
        border = b.cast(b.max(b.min(border, b.scalar(columns)), -1), I32)
        places = b.cast(places, I32)
    kept = b.less_equal(border, places) if upper else b.less_equal(places, border)
    return b.where(kept, x, 0)


@converter("OneHot")
def one_hot(
    b: NodeBuilder, indices: Value, depth: Value, values: Value, *, axis: int = -1
) -> Value:
    axis, (count,) = b.axis(axis, indices.type.rank + 1), b.sizes(b.cast(depth, I64))
    hot = b.unsqueeze(b.cast(indices, I64), axis)
    if b.opset >= 11:
        hot = b.where(b.less(hot, 0), b.add(hot, b.scalar(count)), hot)
    is_hot = b.equal(hot, b.iota(count, indices.type.rank - axis))
    return b.where(is_hot, b.pick(values, 0, 1), b.pick(values, 0, 0))


@converter("OptionalHasElement")
def has_element(b: NodeBuilder, x: OnnxValue = None) -> Value:
    return b.constant(x is not None)
