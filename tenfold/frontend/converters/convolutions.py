"""Convolutions and their transposes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.converters.windows import AUTO_PADS, filter_window, split_padding
from tenfold.frontend.registry import converter
from tenfold.shapes import dims


@converter("Conv")
def conv(
    b: NodeBuilder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    **geometry: Any,
) -> Value:
    return b(nn.Conv(x, w, filter_window(b, x, w, **geometry), bias, group))


@converter("ConvTranspose")
def conv_transpose(
    b: NodeBuilder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    **geometry: Any,
) -> Value:
    """A 1x1 convolution computes each input cell's patch, and col2im sums their overlaps."""
    window = filter_window(b, x, w, **geometry)
    b.expect(auto_pad in AUTO_PADS, f"'{auto_pad}' is not a kind of padding")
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
        pads = split_padding([dims.maximum(total, 0) for total in totals], auto_pad == "SAME_UPPER")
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
