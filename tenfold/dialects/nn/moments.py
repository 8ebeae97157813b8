"""The statistics of a group norm, which lowering separates from their use."""

from __future__ import annotations

import numpy as np

from tenfold.dialects.nn.op import Op, Run
from tenfold.dialects.nn.reductions import moments_of
from tenfold.dialects.nn.types import TensorType, Value, tensor
from tenfold.ir import dtypes, scalar
from tenfold.ir.dtypes import Array
from tenfold.ir.scalar import ElementBuilder, Index, Scalar
from tenfold.shapes import dims
from tenfold.shapes.facts import Facts


class GroupMoments(Op):
    """For [N, ..., C]: each channel's group mean, and scale / sqrt(variance + epsilon), as [2, N, C]."""

    name = "nn.group_moments"
    input: Value
    groups: int
    epsilon: float
    scale: Value | None = None

    def infer_types(self, facts: Facts) -> TensorType:
        self.expect(self.input.type.rank >= 2, "input must have a batch and a channel axis")
        self.expect(self.groups > 0, "groups must be positive")
        self.expect_alike(self.input, self.scale, kinds="f")
        batch, *_, channels = self.input.type.shape
        facts.unify(channels % self.groups, dims.ZERO, f"{self.groups} groups leave channels over")
        self.expect_shape(facts, "scale", (channels,))
        return tensor([2, batch, channels], dtypes.computed_in(self.input.type.dtype))

    def evaluate(self, run: Run) -> Array:
        x = run[self.input].astype(dtypes.F64)
        cells, width = int(np.prod(x.shape[1:-1])), x.shape[-1] // self.groups
        x = x.reshape(len(x), cells, self.groups, width)
        mean = x.sum((1, 3), keepdims=True) / (cells * width)
        variance = np.square(x - mean).sum((1, 3)) / (cells * width)
        factor = 1 / np.sqrt(variance + self.epsilon).repeat(width, 1)
        factor = factor if self.scale is None else factor * run[self.scale].astype(dtypes.F64)
        return np.stack([mean[:, 0, :, 0].repeat(width, 1), factor])

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        part, n, c = index
        _, *sizes, channels = self.input.type.shape
        width = channels // self.groups

        def cell(r: Index) -> Scalar:
            return b.load(self.input, [n, *r[:-1], c // width * width + r[-1]])

        mean, variance = moments_of(b, (*sizes, width), cell)
        return scalar.where(scalar.size(part).equals(0), mean, self.factor(b, c, variance))

    def factor(self, b: ElementBuilder, channel: dims.Dim, variance: Scalar) -> Scalar:
        factor = 1 / scalar.sqrt(variance + self.epsilon)
        return factor if self.scale is None else factor * b.load(self.scale, [channel])
