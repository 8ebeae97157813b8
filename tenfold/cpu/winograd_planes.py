"""A 3x3 convolution as sixteen products, by Winograd's F(2x2, 3x3), in nn ops.

    planes = sums and differences of the input's cells      [16, images, down, across, channels]
    sums   = each plane times its own matrix
    result = sums and differences of the sums

`lower-precision` rounds the products. The schedule `winograd` does all this in one kernel, for floats.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tenfold.dialects import nn
from tenfold.dialects.nn.constants import Dense, Inline, Recipe
from tenfold.ir.dtypes import F32
from tenfold.lowering.weights import computed
from tenfold.shapes import dims
from tenfold.shapes.dims import Shape, shape_of

PLANES = 16

_FILTER = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]], F32)


def tiles_of(op: nn.Conv) -> Shape:
    """How many tiles of 2x2 outputs there are: images, down and across."""
    images, height, width, _ = op.result.type.shape
    return images, dims.ceildiv(height, 2), dims.ceildiv(width, 2)


def filter_planes(filter_: Recipe) -> Recipe:
    """[planes * outputs, channels]."""
    outputs, channels, _, _ = filter_.type.shape
    taps = computed(nn.Reshape, filter_, shape=(outputs * channels, 9))
    matrix = Inline(Dense(np.kron(_FILTER, _FILTER)))
    planes = computed(nn.MatMul, matrix, computed(nn.Transpose, taps, perm=(1, 0)))
    return computed(nn.Reshape, planes, shape=(PLANES * outputs, channels))


def _stack(b: nn.Builder, parts: Sequence[nn.Value], axis: int) -> nn.Value:
    shape = parts[0].type.shape
    return b(nn.Concat(tuple(b.reshape(x, (*shape[:axis], 1, *shape[axis:])) for x in parts), axis))


def to_planes(op: nn.Conv, b: nn.Builder) -> nn.Value:
    images, down, across = tiles_of(op)
    (top, left), (_, height, width, channels) = op.window.before, op.input.type.shape
    after = 0, 2 * down + 2 - height - top, 2 * across + 2 - width - left, 0
    x = b(nn.Pad(op.input, shape_of((0, top, left, 0)), shape_of(after)))
    for count in across, down:  # The first round's new axis moves the height to axis 2.
        p, q, r, s = (b.slice(x, 2, start, count, 2) for start in range(4))
        x = _stack(b, [b(nn.Sub(p, r)), b(nn.Add(q, r)), b(nn.Sub(r, q)), b(nn.Sub(q, s))], 0)
    return b.reshape(x, (PLANES, images, down, across, channels))


def from_planes(op: nn.Conv, b: nn.Builder, sums: nn.Value) -> nn.Value:
    """Only its last op has the type of the conv's result."""
    (images, down, across), (_, height, width, outputs) = tiles_of(op), op.result.type.shape
    y = b.reshape(sums, (4, 4, images, down, across, outputs))
    for axis in 3, 4:
        p, q, r, s = (b.reshape(b.slice(y, 0, i, 1), y.type.shape[1:]) for i in range(4))
        y = _stack(b, [b(nn.Add(b(nn.Add(p, q)), r)), b(nn.Sub(b(nn.Sub(q, r)), s))], axis)
    y = b(nn.Add(y, op.bias)) if op.bias else y
    y = b.reshape(y, (images, 2 * down, 2 * across, outputs))
    return b.slice(b.slice(y, 1, 0, height), 2, 0, width)
