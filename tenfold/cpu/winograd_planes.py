"""A 3x3 convolution as sixteen products, by Winograd's F(2x2, 3x3), in nn ops.

    planes = sums and differences of the input's cells      [16, images, down, across, channels]
    sums   = each plane times its own matrix
    result = sums and differences of the sums

`lower-precision` rounds the products. The schedule `winograd` does all this in one kernel, for floats.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tenfold.cpu.schedules.winograd.transform import Transform
from tenfold.dialects import nn
from tenfold.dialects.nn.constants import Recipe
from tenfold.ir.dtypes import F32
from tenfold.lowering.weights import computed, literal
from tenfold.shapes.dims import shape_of

TRANSFORM = Transform(2)
PLANES = TRANSFORM.planes**2


@dataclass(frozen=True)
class _Tensor:
    """A value with the operators that a transform uses."""

    b: nn.Builder
    value: nn.Value

    def __add__(self, other: _Tensor) -> _Tensor:
        return _Tensor(self.b, self.b(nn.Add(self.value, other.value)))

    def __sub__(self, other: _Tensor) -> _Tensor:
        return _Tensor(self.b, self.b(nn.Sub(self.value, other.value)))

    def __mul__(self, factor: float) -> _Tensor:
        return _Tensor(self.b, self.b(nn.Mul(self.value, self.b.constant(factor, F32))))


def filter_planes(filter_: Recipe) -> Recipe:
    """The transformed filter, as a matrix of [planes * outputs, channels]."""
    outputs, channels, _, _ = filter_.type.shape
    taps = computed(nn.Reshape, filter_, shape=(outputs * channels, 9))
    matrix = literal(TRANSFORM.filter_matrix())
    planes = computed(nn.MatMul, matrix, computed(nn.Transpose, taps, perm=(1, 0)))
    return computed(nn.Reshape, planes, shape=(PLANES * outputs, channels))


def _stack(b: nn.Builder, parts: Sequence[_Tensor], axis: int) -> nn.Value:
    shape = parts[0].value.type.shape
    return b(
        nn.Concat(tuple(b.reshape(x.value, (*shape[:axis], 1, *shape[axis:])) for x in parts), axis)
    )


def to_planes(op: nn.Conv, b: nn.Builder) -> nn.Value:
    images, down, across = TRANSFORM.tiles(op.result.type.shape)
    (top, left), (_, height, width, channels) = op.window.before, op.input.type.shape
    after = 0, 2 * down + 2 - height - top, 2 * across + 2 - width - left, 0
    x = b(nn.Pad(op.input, shape_of((0, top, left, 0)), shape_of(after)))
    for count in across, down:  # The first round's new axis moves the height to axis 2.
        cells = [_Tensor(b, b.slice(x, 2, start, count, 2)) for start in range(4)]
        x = _stack(b, TRANSFORM.of_input(cells), 0)
    return b.reshape(x, (PLANES, images, down, across, channels))


def from_planes(op: nn.Conv, b: nn.Builder, sums: nn.Value) -> nn.Value:
    """The conv's result, from the sums of its planes. Only the last op has the result's type."""
    (images, down, across), (_, height, width, outputs) = (
        TRANSFORM.tiles(op.result.type.shape),
        op.result.type.shape,
    )
    y = b.reshape(sums, (4, 4, images, down, across, outputs))
    for axis in 3, 4:
        planes = [_Tensor(b, b.reshape(b.slice(y, 0, i, 1), y.type.shape[1:])) for i in range(4)]
        y = _stack(b, TRANSFORM.of_output(planes), axis)
    y = b(nn.Add(y, op.bias)) if op.bias else y
    y = b.reshape(y, (images, 2 * down, 2 * across, outputs))
    return b.slice(b.slice(y, 1, 0, height), 2, 0, width)
