"""The attributes that describe a sliding window."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.registry import call_checked
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, Shape

AUTO_PADS = "", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"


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
    b.expect(auto_pad in AUTO_PADS, f"'{auto_pad}' is not a kind of padding")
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
    return replace(window, pads=split_padding(totals, auto_pad == "SAME_UPPER"))


def split_padding(totals: Sequence[Dim], more_after: bool) -> Shape:
    """The pads before each axis, then those after. An odd cell goes after with `more_after`."""
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return (*less, *more) if more_after else (*more, *less)


def filter_window(
    b: NodeBuilder, x: Value, w: Value, kernel_shape: Sequence[int] = (), **geometry: Any
) -> nn.Window:
    """The window of a convolution, whose size the filter gives unless an attribute does."""
    kernel = kernel_shape or [b.static(size, "the kernel's size") for size in w.type.shape[2:]]
    return call_checked(window_over, (b, x, kernel), geometry)
