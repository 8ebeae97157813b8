"""The residual block of diffusion models."""

from __future__ import annotations

from typing import Literal

from xdsl.ir import Block

from tenfold.dialects.nn.activations import Silu
from tenfold.dialects.nn.builder import Builder
from tenfold.dialects.nn.elementwise import Add, Mul
from tenfold.dialects.nn.linear import MatMul
from tenfold.dialects.nn.op import Op
from tenfold.dialects.nn.reductions import GroupNorm
from tenfold.dialects.nn.spatial import Conv
from tenfold.dialects.nn.types import TensorType, Value
from tenfold.dialects.nn.window import Layout, Spatial, Window
from tenfold.ir import locations
from tenfold.shapes.facts import Facts


class _TypeProbe(Builder):
    """Builds ops only for their types, and leaves what they require to the caller."""

    def guard_pending(self, choice: int = 0) -> None:
        pass


class ResBlock(Spatial):
    """Group norm, SiLU and conv, twice over, plus the input or a conv of it, times `output_scale`.

    Given `time`, silu(time) times `time_weight` is a vector for each sample. It is added to the
    first conv's result, or else its halves s and b turn the second norm's result y into
    y * (1 + s) + b. The batches of input and time broadcast.
    """

    name = "nn.resblock"
    filter1: Value
    filter2: Value
    groups: tuple[int, ...]
    epsilons: tuple[float, ...]
    window1: Window
    window2: Window
    scale1: Value | None = None
    shift1: Value | None = None
    bias1: Value | None = None
    scale2: Value | None = None
    shift2: Value | None = None
    bias2: Value | None = None
    time: Value | None = None
    time_weight: Value | None = None
    time_bias: Value | None = None
    time_mode: Literal["add", "scale_shift"] = "add"
    skip_filter: Value | None = None
    skip_bias: Value | None = None
    skip_window: Window | None = None
    output_scale: float = 1.0
    layout: Layout = "nchw"

    def infer_types(self, facts: Facts) -> TensorType:
        self.expect(len(self.groups) == len(self.epsilons) == 2, "expected two groups and epsilons")
        for first, second, bias in (
            ("time", "time_weight", self.time_bias),
            ("skip_filter", "skip_window", self.skip_bias),
        ):
            given = getattr(self, first) is not None
            self.expect(given == (getattr(self, second) is not None), f"{first} goes with {second}")
            self.expect(given or bias is None, f"there is a bias, but no {first}")
        for value in self.time, self.time_weight:
            self.expect(value is None or value.type.rank == 2, "time and its weight are matrices")
        scratch = Block()
        try:
            return self.decompose(_TypeProbe(scratch, facts)).type
        finally:
            scratch.drop_all_references()

    def decompose(self, b: Builder) -> Value:
        whole = b.location

        def part(op: Op, *roles: str) -> Value:
            """Each op names the source nodes that fuse-resblock found in its role."""
            b.location = locations.of_role(whole, *roles)
            return b(op)

        def norm(x: Value, i: int, scale: Value | None, shift: Value | None) -> Op:
            return GroupNorm(x, self.groups[i], self.epsilons[i], scale, shift, self.layout)

        def conv(x: Value, weights: Value, window: Window, bias: Value | None) -> Op:
            return Conv(x, weights, window, bias, layout=self.layout)

        def per_channel(rows: Value) -> Value:
            batch, channels = rows.type.shape
            return b.reshape(rows, self.join(batch, channels, [1] * self.window1.rank))

        time = None
        if self.time is not None and self.time_weight is not None:
            time = part(Silu(self.time), "the time silu", "the time matmul")
            time = part(MatMul(time, self.time_weight, self.time_bias), "the time matmul")
        y = part(norm(self.input, 0, self.scale1, self.shift1), locations.FIRST)
        y = part(Silu(y), "the first silu")
        y = part(conv(y, self.filter1, self.window1, self.bias1), "the first conv")
        if time is not None and self.time_mode == "add":
            y = part(Add(y, per_channel(time)), "the sum with time")
        y = part(norm(y, 1, self.scale2, self.shift2), "the second norm")
        if time is not None and self.time_mode == "scale_shift":
            _, channels, _ = self.split(y.type.shape)
            b.facts.unify(time.type.shape[1], 2 * channels, "time must give two values a channel")
            scale, shift = (b.slice(time, 1, start, channels) for start in (0, channels))
            gain = part(Add(scale, b.like(1, scale)), "the scale")
            y = part(Add(b(Mul(y, per_channel(gain))), per_channel(shift)), "the shift")
        skip = self.input
        if self.skip_filter is not None and self.skip_window is not None:
            skip = part(
                conv(skip, self.skip_filter, self.skip_window, self.skip_bias), "the skip conv"
            )
        y = part(Silu(y), "the second silu")
        y = part(conv(y, self.filter2, self.window2, self.bias2), "the second conv")
        y = part(Add(y, skip))
        return y if self.output_scale == 1 else b(Mul(y, b.like(self.output_scale, y)))
