"""Pools."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.converters.windows import window_over
from tenfold.frontend.registry import call_checked, converter
from tenfold.shapes import dims


@converter("MaxPool")
def max_pool(b: NodeBuilder, x: Value, *, storage_order: int = 0, **geometry: Any) -> list[Value]:
    window = call_checked(window_over, (b, x), geometry)
    y = b(nn.Pool(x, "max", window))
    return [y, _peak_positions(b, x, y, window, storage_order)] if b.wants(1) else [y]


def _peak_positions(
    b: NodeBuilder, x: Value, y: Value, window: nn.Window, column_major: int
) -> Value:
    """The flat position in x of the first maximum under each window."""
    n, c, *sizes = x.type.shape
    rank, cells = window.rank, x
    place, inside = b.iota(n * c, 2 * rank), b.constant(True)
    for axis, (size, count) in enumerate(zip(sizes, y.type.shape[2:], strict=True)):
        starts = b.mul(b.iota(count, 1), window.all_strides[axis])
        taps = b.mul(b.iota(window.kernel[axis]), window.all_dilations[axis])
        under = b.sub(b.add(starts, taps), b.scalar(window.before[axis]))
        held = b.min(b.max(under, 0), b.scalar(size - 1))
        cells = b.take(cells, held, 2 + 2 * axis)
        shape = *under.type.shape, *[1] * 2 * (rank - 1 - axis)
        inside = b.both(inside, b.reshape(b.equal(held, under), shape))
        place = b.add(b.mul(place, b.scalar(size)), b.reshape(under, shape))
    peaks = b.reshape(y, (n, c, *(size for count in y.type.shape[2:] for size in (count, 1))))
    is_peak = b.either(b.equal(cells, peaks), b(nn.Not(b.equal(cells, cells))))
    places = b.where(
        b.both(is_peak, inside), b.reshape(place, cells.type.shape), b.scalar(x.type.size)
    )
    found = b.reduce("min", places, range(3, places.type.rank, 2), keep=False)
    if not column_major:
        return found
    columns = b.reshape(b.iota(x.type.size), (n, c, *sizes[::-1]))
    return b.take(b.flatten(b.transpose(columns, [0, 1, *range(rank + 1, 1, -1)])), found)


@converter("AveragePool")
def average_pool(b: NodeBuilder, x: Value, *, count_include_pad: int = 0, **geometry: Any) -> Value:
    """Cells beyond the padding count in ONNX's reference, but not in PyTorch and onnxruntime.

    We follow PyTorch, which most models come from. It has no dilated average pool, so that case
    is refused.
    """
    window = call_checked(window_over, (b, x), geometry)
    if count_include_pad and window.ceil and window.dilations:
        sizes = x.type.shape[2:]
        whole = replace(window, ceil=False).output(sizes, b.facts)
        if not b.facts.same_shape(window.output(sizes, b.facts), whole):
            b.refuse("with count_include_pad and a dilated window that reaches beyond the padding")
    return b(nn.Pool(x, "mean", window, bool(count_include_pad)))


def _p_norm(b: NodeBuilder, x: Value, p: int, total: Callable[[Value], Value]) -> Value:
    return b.cast(b.pow(total(b.pow(b(nn.Abs(b.widen(x))), p)), 1 / p), x.type.dtype)


@converter("LpPool", since=2)
def lp_pool(b: NodeBuilder, x: Value, *, p: int = 2, **geometry: Any) -> Value:
    window, sizes = call_checked(window_over, (b, x), geometry), x.type.shape[2:]
    # With padding under all of the last window, every mean is over as many cells.
    last = [count - 1 for count in window.output(sizes, b.facts)]
    ends = window.source(last, [dims.dim(size - 1) for size in window.kernel])
    after = [dims.maximum(end + 1 - size, 0) for end, size in zip(ends, sizes, strict=True)]
    padded = replace(window, pads=(*window.before, *after), ceil=False)

    def total(powers: Value) -> Value:
        return b.mul(b(nn.Pool(powers, "mean", padded, count_pads=True)), math.prod(window.kernel))

    return _p_norm(b, x, p, total)


@converter("GlobalAveragePool", "GlobalMaxPool")
def global_pool(b: NodeBuilder, x: Value) -> Value:
    return b.reduce("max" if b.op_type == "GlobalMaxPool" else "mean", x, range(2, x.type.rank))


@converter("GlobalLpPool", since=2)
def global_lp_pool(b: NodeBuilder, x: Value, *, p: int = 2) -> Value:
    return _p_norm(b, x, p, lambda powers: b.reduce("sum", powers, range(2, x.type.rank)))


@converter("MaxUnpool")
def max_unpool(
    b: NodeBuilder, x: Value, indices: Value, output_shape: Value | None = None, **geometry: Any
) -> Value:
    window = call_checked(window_over, (b, x), geometry)
    axes = zip(
        x.type.shape[2:],
        window.all_strides,
        window.kernel,
        window.before,
        window.after,
        strict=True,
    )
    shape = (
        *x.type.shape[:2],
        *((n - 1) * step + k - low - high for n, step, k, low, high in axes),
    )
    shape = shape if output_shape is None else b.sizes(output_shape)
    zeros = b.full([dims.product(shape)], 0, x.type.dtype)
    y = nn.ScatterElements(input=zeros, indices=b.flatten(indices), updates=b.flatten(x), axis=0)
    return b.reshape(b(y), shape)
