"""How the operands of an nn op become those of a `loop.gemm`, and its sums the op's result."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from tenfold.cpu.builders import KernelBuilder
from tenfold.cpu.products import best_tile
from tenfold.cpu.targets.target import Target
from tenfold.dialects import nn
from tenfold.dialects.loop import OperandFormat, Tile
from tenfold.ir import dtypes, scalar
from tenfold.ir.scalar import ElementBuilder, Scalar
from tenfold.lowering.weights import Packer, is_weight
from tenfold.shapes.dims import Dim

Correction = Callable[[Scalar, Dim, Dim], Scalar]
"""The true sum, given the tile's, the number of the right operand's matrix, and the column."""


class Operands(ABC):
    @abstractmethod
    def format(self, target: Target) -> OperandFormat: ...

    def tile(self, target: Target, columns: Dim) -> Tile:
        return best_tile(target, columns, self.format(target))

    @abstractmethod
    def border(self, b: ElementBuilder) -> Scalar:
        """The element of the left operand that stands for 0."""

    def padding(self, b: ElementBuilder) -> Scalar:
        return self.left(b, self.border(b))

    def left(self, b: ElementBuilder, element: Scalar) -> Scalar:
        """An element of the left operand, as the tile takes it."""
        return element

    def right(self, b: ElementBuilder, element: Scalar, channel: Dim) -> Scalar:
        """An element of a right operand that is not packed when compiling, as the tile takes it."""
        return element

    def is_packed(self, right: nn.Value) -> bool:
        """Whether the right operand is packed when compiling."""
        return is_weight(right)

    def correction(self, b: KernelBuilder, as_matrices: Packer) -> Correction:
        """`as_matrices` makes a constant right operand [matrices, depth, columns]."""
        return lambda total, matrix, column: total

    def biased(self, b: ElementBuilder, total: Scalar, channel: Dim) -> Scalar:
        return total


@dataclass(frozen=True)
class Floats(Operands):
    bias: nn.Value | None
    weights: dtypes.DType

    def format(self, target: Target) -> OperandFormat:
        return OperandFormat(rhs=self.weights)

    def border(self, b: ElementBuilder) -> Scalar:
        return scalar.constant(0, dtypes.F32)

    def biased(self, b: ElementBuilder, total: Scalar, channel: Dim) -> Scalar:
        return total if self.bias is None else total + b.load(self.bias, [channel])
