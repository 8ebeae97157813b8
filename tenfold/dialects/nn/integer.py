"""Matrix products and convolutions of bytes, with exact 32-bit sums.

Each is the plain op on its operands less their zero points, and takes its geometry from that op.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter

import numpy as np
from xdsl.ir import Block, SSAValue

from tenfold.dialects.nn.elementwise import broadcast_index
from tenfold.dialects.nn.linear import MatMul
from tenfold.dialects.nn.op import Op, Run, arguments
from tenfold.dialects.nn.spatial import Conv
from tenfold.dialects.nn.types import TensorType, Value, tensor
from tenfold.dialects.nn.window import Layout, Spatial, Window
from tenfold.ir import scalar
from tenfold.ir.dtypes import F64, I8, I16, I32, I64, U8, Array
from tenfold.ir.scalar import ElementBuilder, Index, Operand, Reduction, Scalar
from tenfold.shapes.dims import Dim, DimLike
from tenfold.shapes.facts import Condition, Facts

NARROW = 64
"""Two products of a byte and a weight of at most this magnitude add up within 16 bits."""


class IntegerProduct(Op):
    """What nn.integer_matmul and nn.integer_conv share.

    The data has one zero point: the operand, else that of its type, else 0. The weights may have
    one for each output channel. `narrow` promises that none is then further than 64 from 0.
    """

    def factors(self) -> tuple[Value, Value]:
        """The data and the weights."""
        return self.tensors[0], self.tensors[1]

    def zero_points(self) -> tuple[Value | None, Value | None]:
        """Those of the data and the weights. Subclasses declare them, after their own fields."""
        return attrgetter("zero_point", "weight_zero")(self)

    def channel_axis(self) -> int:
        """The axis of the weights that runs over output channels."""
        raise NotImplementedError

    def plain(self, data: Value, weights: Value) -> Op:
        """The nn.matmul or nn.conv that has this op's geometry."""
        raise NotImplementedError

    def _on_placeholders(self) -> Op:
        """`plain`, on operands of i32 that belong to no function."""
        types = [tensor(x.type.shape, I32) for x in self.factors()]
        op = self.plain(*arguments(Block(arg_types=types)))
        op.set_result_types(self.result_types)
        return op

    def infer_types(self, facts: Facts) -> TensorType:
        (data, weights), (zero, weight_zero) = self.factors(), self.zero_points()
        self.expect(data.type.dtype in (I8, U8), "the data must have 8 bits")
        self.expect(weights.type.dtype in (I8, U8, I16), "the weights must be i8, ui8 or i16")
        self.expect(not weights.type.quantization, "the weights must be plain integers")
        self.expect(not (zero and data.type.quantization), "the data has two zero points")
        self.expect(not weight_zero or weights.type.dtype != I16, "i16 weights take no zero point")
        self.expect_alike(data, zero)
        self.expect_alike(weights, weight_zero)
        (result,) = self._on_placeholders().checked_types(facts)
        self.expect_shape(facts, "zero_point", ())
        if weight_zero and weight_zero.type.rank:
            self.expect_shape(facts, "weight_zero", (weights.type.shape[self.channel_axis()],))
        return result

    def evaluate(self, run: Run) -> Array:
        (data, weights), (zero, weight_zero) = self.factors(), self.zero_points()
        # Doubles hold the sums exactly, and NumPy multiplies them much faster than integers.
        x = run[data].astype(F64) - (run[zero] if zero else data.type.zero_point)
        w = run[weights].astype(F64)
        if weight_zero:
            w -= run[weight_zero].reshape(-1, *[1] * (w.ndim - 1 - self.channel_axis()))
        plain = self._on_placeholders()
        arrays: dict[SSAValue, Array] = dict(zip(plain.operands, (x, w), strict=True))
        return np.asarray(plain.evaluate(Run(arrays, run.sizes))).astype(I64)

    def flops(self) -> Dim:
        return self._on_placeholders().flops()

    def zero(self, b: ElementBuilder) -> Scalar:
        """The element of the data that stands for 0."""
        zero, data = self.zero_points()[0], self.factors()[0].type
        return b.load(zero, ()) if zero else scalar.constant(data.zero_point, data.dtype)

    def centred(self, b: ElementBuilder, weight: Scalar, channel: Dim) -> Scalar:
        """A weight less its zero point, as an i32."""
        if (zero := self.zero_points()[1]) is None:
            return weight.to(I32)
        return weight.to(I32) - b.load(zero, [channel] * zero.type.rank).to(I32)

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        (data, weights), plain = self.factors(), self._on_placeholders()

        def load(tensor: SSAValue, at: Index, padded: bool) -> Scalar:
            if tensor is plain.operands[1]:
                return self.centred(b, b.load(weights, at), at[self.channel_axis()])
            zero = self.zero(b)
            return b.load(data, at, zero if padded else None).to(I32) - zero.to(I32)

        return plain.element(_Redirected(b, load), index)


@dataclass
class _Redirected(ElementBuilder):
    """A builder that passes all on to `outer` but its loads. Those go to `source`, which is also
    told whether the index may lie in the padding."""

    outer: ElementBuilder
    source: Callable[[SSAValue, Index, bool], Scalar]

    def __post_init__(self) -> None:
        self.facts = self.outer.facts

    def load(self, tensor: SSAValue, index: Index, outside: Operand | None = None) -> Scalar:
        return self.source(tensor, index, outside is not None)

    def reduce(
        self, kind: Reduction, extents: Sequence[DimLike], term: Callable[[Index], Scalar]
    ) -> Scalar:
        return self.outer.reduce(kind, extents, term)

    def choose(
        self,
        conditions: Sequence[Condition],
        then: Callable[[], Scalar],
        otherwise: Callable[[], Operand],
    ) -> Scalar:
        return self.outer.choose(conditions, then, otherwise)

    def index(self, position: Scalar, extent: DimLike) -> Dim:
        return self.outer.index(position, extent)


class IntegerMatMul(IntegerProduct):
    """(lhs - zero_point) times (rhs - weight_zero), in the shapes of nn.matmul."""

    name = "nn.integer_matmul"
    lhs: Value
    rhs: Value
    zero_point: Value | None = None
    weight_zero: Value | None = None
    narrow: bool = False

    def channel_axis(self) -> int:
        return self.rhs.type.rank - 1

    def plain(self, data: Value, weights: Value) -> Op:
        return MatMul(data, weights)

    def batch_index(self, operand: Value, index: Index) -> list[Dim]:
        return broadcast_index(index, self.result.type.shape[:-2], operand.type.shape[:-2])


class IntegerConv(IntegerProduct, Spatial):
    """nn.conv of (input - zero_point) and (filter - weight_zero). Padding stands for 0."""

    name = "nn.integer_conv"
    filter: Value
    window: Window
    zero_point: Value | None = None
    weight_zero: Value | None = None
    groups: int = 1
    layout: Layout = "nchw"
    narrow: bool = False

    def channel_axis(self) -> int:
        return 0

    def plain(self, data: Value, weights: Value) -> Op:
        return Conv(data, weights, self.window, groups=self.groups, layout=self.layout)
