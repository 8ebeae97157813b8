"""What the ops on images share: their layout, and the geometry of a sliding window."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeVar

import numpy as np

from tenfold.dialects.nn.op import Op, Permutation, Run
from tenfold.dialects.nn.types import Value
from tenfold.errors import ModelError
from tenfold.ir.dtypes import Array
from tenfold.ir.scalar import Index
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, Shape
from tenfold.shapes.facts import Facts, at_least

T = TypeVar("T")

Layout = Literal["nchw", "nhwc"]
"""Channels on axis 1, or on the last. The names stand for any number of spatial axes."""


def to_channels_last(rank: int) -> Permutation:
    return (0, *range(2, rank), 1)


class Spatial(Op):
    """An op on an image. A subclass declares the parameter `layout`, for input and result."""

    input: Value

    if TYPE_CHECKING:

        @property
        def _layout(self) -> Layout: ...

    else:
        _layout = property(lambda self: self.layout)

    @property
    def is_channels_last(self) -> bool:
        return self._layout == "nhwc"

    def channels_last(self, move: Callable[[Value], Value]) -> Op:
        """The op in the nhwc layout. `move` transposes an image operand to that layout.

        Its result is this op's, transposed by `to_channels_last` of the result's rank.
        """
        return self.replace(input=move(self.input), layout="nhwc")

    def checked_shape(self, spatial_rank: int | None = None) -> Shape:
        rank = self.input.type.rank
        if spatial_rank is None:
            self.expect(rank >= 2, f"input must have a batch and a channel axis, not rank {rank}")
        else:
            self.expect(
                rank == spatial_rank + 2, f"input must have rank {spatial_rank + 2}, not {rank}"
            )
        return self.input.type.shape

    def split(self, items: Sequence[T]) -> tuple[T, T, tuple[T, ...]]:
        """The batch, channel and spatial parts of a shape or an index."""
        if self.is_channels_last:
            return items[0], items[-1], tuple(items[1:-1])
        return items[0], items[1], tuple(items[2:])

    def join(self, batch: T, channel: T, spatial: Sequence[T]) -> tuple[T, ...]:
        return (batch, *spatial, channel) if self.is_channels_last else (batch, channel, *spatial)

    def channels_first(self, array: Array) -> Array:
        return np.moveaxis(array, -1, 1) if self.is_channels_last else array

    def in_layout(self, array: Array) -> Array:
        """The inverse of `channels_first`."""
        return np.moveaxis(array, 1, -1) if self.is_channels_last else array


@dataclass(frozen=True)
class Window:
    """A window that slides over the spatial axes. An empty tuple stands for all ones, or no pads.

    `pads` has the pads before each axis, then those after. With `ceil`, a last window may reach
    beyond the padding, provided that it starts before the padding at the end.
    """

    kernel: tuple[int, ...]
    strides: tuple[int, ...] = ()
    dilations: tuple[int, ...] = ()
    pads: tuple[Dim, ...] = ()
    ceil: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "kernel", tuple(map(int, self.kernel)))
        for name, default in ("strides", 1), ("dilations", 1), ("pads", 0):
            values = tuple(map(int if default else dims.dim, getattr(self, name)))
            object.__setattr__(self, name, values if any(v != default for v in values) else ())

    @property
    def rank(self) -> int:
        return len(self.kernel)

    @property
    def all_strides(self) -> tuple[int, ...]:
        return self.strides or (1,) * self.rank

    @property
    def all_dilations(self) -> tuple[int, ...]:
        return self.dilations or (1,) * self.rank

    @property
    def before(self) -> Shape:
        return self.pads[: self.rank] or (dims.ZERO,) * self.rank

    @property
    def after(self) -> Shape:
        return self.pads[self.rank :] or (dims.ZERO,) * self.rank

    @property
    def spans(self) -> tuple[int, ...]:
        """How many cells the window covers on each axis, gaps included."""
        return tuple(d * (k - 1) + 1 for k, d in zip(self.kernel, self.all_dilations, strict=True))

    @property
    def leaves_image(self) -> bool:
        """Whether it may cover cells outside the image."""
        return bool(self.pads) or self.ceil

    def check(self) -> None:
        lengths = len(self.all_strides), len(self.all_dilations), len(self.before), len(self.after)
        if not self.rank or set(lengths) != {self.rank} or len(self.pads) == self.rank:
            raise ModelError("a window needs a size, stride, dilation and two pads for each axis")
        if min(self.kernel + self.all_strides + self.all_dilations) < 1:
            raise ModelError("a window's sizes, strides and dilations must be positive")

    def output(self, sizes: Shape, facts: Facts) -> Shape:
        """The number of window positions on each axis, which is required not to be 0."""
        self.check()
        facts.require_nonnegative("pad", *self.pads)
        result: list[Dim] = []
        for size, span, stride, before, after in zip(
            sizes, self.spans, self.all_strides, self.before, self.after, strict=True
        ):
            room = size + before + after - span
            count = room // stride + 1
            if self.ceil:
                starts = dims.ceildiv(size + before, stride)
                count = dims.minimum(dims.ceildiv(room, stride) + 1, starts)
            facts.require(
                at_least(count, 1), f"a window of {span} does not fit in a size of {size}"
            )
            result.append(count)
        return tuple(result)

    def source(self, position: Index, tap: Index) -> list[Dim]:
        """The input cell under `tap` when the window is at `position`. It may be in the padding."""
        parts = zip(position, tap, self.all_strides, self.all_dilations, self.before, strict=True)
        return [p * stride + t * dilation - before for p, t, stride, dilation, before in parts]

    def taps(self, run: Run, x: Array, output: Shape, fill: float) -> Iterator[Array]:
        """For each tap in turn, the cells under it at every position. x has its channels first."""
        counts = run.shape(output)
        geometry = list(zip(counts, self.all_strides, self.spans, strict=True))
        before = run.shape(self.before)
        grown = [
            max((count - 1) * stride + span, pad + size)
            for (count, stride, span), pad, size in zip(geometry, before, x.shape[2:], strict=True)
        ]
        padded = np.full((*x.shape[:2], *grown), fill, x.dtype)
        padded[..., *(slice(p, p + n) for p, n in zip(before, x.shape[2:], strict=True))] = x
        for tap in np.ndindex(self.kernel):
            starts = np.multiply(tap, self.all_dilations)
            pairs = zip(starts, geometry, strict=True)
            yield padded[
                ..., *(slice(s, s + (n - 1) * step + 1, step) for s, (n, step, _) in pairs)
            ]
