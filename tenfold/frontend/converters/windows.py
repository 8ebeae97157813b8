"""Convolutions and pools."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tenfold.dialects import dims, nn
from tenfold.dialects.dims import Dim, Shape
from tenfold.dialects.dtypes import I64
from tenfold.dialects.nn import Value
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.registry import converter


def window_over(
    b: NodeBuilder,
    x: Value,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> nn.Window:
    """The window that a node's attributes describe."""
    window = nn.Window(tuple(kernel_shape), tuple(strides), tuple(dilations), dims.shape_of(pads))
    window.check()
    b.expect(x.type.rank == window.rank + 2, f"the input must have rank {window.rank + 2}")
    if auto_pad in ("NOTSET", ""):
        return replace(window, ceil=bool(ceil_mode))
    if auto_pad == "VALID":
        return replace(window, pads=())
    totals = [
        dims.maximum((dims.ceildiv(size, stride) - 1) * stride + span - size, 0, b.facts.ranges)
        for size, stride, span in zip(
            x.type.shape[2:], window.all_strides, window.spans, strict=True
        )
    ]
    b.expect(auto_pad in ("SAME_UPPER", "SAME_LOWER"), f"'{auto_pad}' is not a kind of padding")
    return replace(window, pads=_halves(totals, auto_pad == "SAME_UPPER"))


def _halves(totals: Sequence[Dim], more_after: bool) -> Shape:
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return (*less, *more) if more_after else (*more, *less)


def _kernel_of(b: NodeBuilder, w: Value) -> list[int]:
    return [b.static(size, "the kernel's size") for size in w.type.shape[2:]]


@converter("Conv")
def conv(
    b: NodeBuilder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    **geometry: Any,
) -> Value:
    window = window_over(b, x, kernel_shape or _kernel_of(b, w), **geometry)
    return b(nn.Conv(x, w, window, bias, group))


@converter("MaxPool")
def max_pool(b: NodeBuilder, x: Value, *, storage_order: int = 0, **geometry: Any) -> list[Value]:
    window = window_over(b, x, **geometry)
    y = b(nn.Pool(x, "max", window))
    return [y, _peak_positions(b, x, y, window, storage_order)] if b.wants(1) else [y]


def _padded(b: NodeBuilder, x: Value, window: nn.Window, value: float) -> Value:
    """The image with all the padding that the window meets, that of `ceil` included."""
    counts = window.output(x.type.shape[2:], b.facts)
    axes = zip(
        counts, window.all_strides, window.spans, window.before, x.type.shape[2:], strict=True
    )
    after = [
        (count - 1) * stride + span - before - size for count, stride, span, before, size in axes
    ]
    low, high = (dims.shape_of((0, 0, *side)) for side in (window.before, after))
    return b(nn.Pad(x, low, high, value=b.like(value, x)))


def _peak_positions(
    b: NodeBuilder, x: Value, y: Value, window: nn.Window, column_major: int
) -> Value:
    """The flat position in x of the first maximum under each window."""
    n, c, *sizes = x.type.shape
    order = list(range(x.type.rank))
    order[2:] = order[:1:-1] if column_major else order[2:]
    stored = (n, c, *(sizes[::-1] if column_major else sizes))
    positions = b.transpose(b.reshape(b.iota(x.type.size), stored), order)
    images = _padded(b, x, window, 0), _padded(b, positions, window, -1)
    found = b.constant(-1, I64)
    for tap in reversed(list(np.ndindex(window.kernel))):
        cell, position = images
        for axis, step in enumerate(window.all_strides):
            part = axis + 2, tap[axis] * window.all_dilations[axis], y.type.shape[axis + 2], step
            cell, position = b.slice(cell, *part), b.slice(position, *part)
        is_peak = b.either(b.equal(cell, y), b(nn.Not(b.equal(cell, cell))))
        found = b.where(b.both(is_peak, b.less_equal(0, position)), position, found)
    return found


@converter("AveragePool")
def average_pool(b: NodeBuilder, x: Value, *, count_include_pad: int = 0, **geometry: Any) -> Value:
    return b(nn.Pool(x, "mean", window_over(b, x, **geometry), bool(count_include_pad)))


def _p_norm(b: NodeBuilder, x: Value, p: int, total: Callable[[Value], Value]) -> Value:
    return b.cast(b.pow(total(b.pow(b(nn.Abs(b.widen(x))), p)), 1 / p), x.type.dtype)


@converter("LpPool", since=2)
def lp_pool(b: NodeBuilder, x: Value, *, p: int = 2, **geometry: Any) -> Value:
    window = window_over(b, x, **geometry)

    def total(powers: Value) -> Value:
        mean = nn.Pool(_padded(b, powers, window, 0), "mean", replace(window, pads=(), ceil=False))
        return b.mul(b(mean), math.prod(window.kernel))

    return _p_norm(b, x, p, total)


@converter("GlobalAveragePool", "GlobalMaxPool")
def global_pool(b: NodeBuilder, x: Value) -> Value:
    return b.reduce("max" if b.op_type == "GlobalMaxPool" else "mean", x, range(2, x.type.rank))


@converter("GlobalLpPool", since=2)
def global_lp_pool(b: NodeBuilder, x: Value, *, p: int = 2) -> Value:
    return _p_norm(b, x, p, lambda powers: b.reduce("sum", powers, range(2, x.type.rank)))


@converter("ConvTranspose")
def conv_transpose(
    b: NodeBuilder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    **geometry: Any,
) -> Value:
    """A pointwise convolution gives what each cell adds under each tap, and a fold adds that up."""
    window = window_over(b, x, kernel_shape or _kernel_of(b, w), **geometry)
    (n, _, *sizes), (inputs, outputs, *_), rank = x.type.shape, w.type.shape, window.rank
    axes = zip(sizes, window.all_strides, window.spans, strict=True)
    covered = [(size - 1) * stride + span for size, stride, span in axes]
    extra = output_padding or [0] * rank
    pads = (*window.before, *window.after)
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape[-rank:] or [
            s * k for s, k in zip(sizes, window.all_strides, strict=True)
        ]
        totals = [
            size + more - goal for size, more, goal in zip(covered, extra, wanted, strict=True)
        ]
        pads = _halves([dims.maximum(total, 0) for total in totals], auto_pad == "SAME_UPPER")
        extra = [more - dims.minimum(total, 0) for more, total in zip(extra, totals, strict=True)]
    after = [pad - more for pad, more in zip(pads[rank:], extra, strict=True)]
    window = replace(window, pads=(*pads[:rank], *(dims.maximum(pad, 0) for pad in after)))
    image = [
        size - low - high
        for size, low, high in zip(covered, window.before, window.after, strict=True)
    ]
    features = outputs * math.prod(window.kernel)
    w = b.transpose(b.reshape(b.widen(w), (group, inputs // group, features)), (0, 2, 1))
    w = b.reshape(w, (group * features, inputs // group, *[1] * rank))
    cells = b(nn.Conv(b.widen(x), w, nn.Window((1,) * rank), groups=group))
    y = b(
        nn.Fold(b.reshape(cells, (n, group * features, dims.product(sizes))), tuple(image), window)
    )
    beyond = [dims.maximum(-pad, 0) for pad in after]
    if any(size != 0 for size in beyond):
        y = b(nn.Pad(y, (dims.ZERO,) * (rank + 2), dims.shape_of((0, 0, *beyond))))
    if bias is not None:
        y = b.add(y, b.reshape(b.widen(bias), (group * outputs, *[1] * rank)))
    return b.cast(y, x.type.dtype)


@converter("Col2Im")
def col2im(
    b: NodeBuilder, x: Value, image_shape: Value, block_shape: Value, **geometry: Any
) -> Value:
    window = nn.Window(tuple(b.ints(block_shape)), **geometry)
    return b(nn.Fold(x, b.sizes(image_shape), window))


@converter("MaxUnpool")
def max_unpool(
    b: NodeBuilder, x: Value, indices: Value, output_shape: Value | None = None, **geometry: Any
) -> Value:
    window = window_over(b, x, **geometry)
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
