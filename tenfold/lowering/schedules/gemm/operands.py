"""What a blocked product needs to know of the numbers that it multiplies."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from tenfold.dialects import nn
from tenfold.ir import dtypes, scalar
from tenfold.ir.scalar import Scalar
from tenfold.lowering.builders.compose import Composer
from tenfold.lowering.builders.kernel import KernelBuilder, Packer, is_weight
from tenfold.lowering.schedules.tile import Tile
from tenfold.shapes.dims import Dim
from tenfold.targets import Target

Correction = Callable[[Scalar, Dim, Dim], Scalar]
"""The true sum, given the tile's, the number of the right operand's matrix, and the column."""


class Operands(ABC):
    @abstractmethod
    def tile(self, target: Target, columns: Dim) -> Tile: ...

    @abstractmethod
    def border(self, b: Composer) -> Scalar:
        """The element of the left operand that stands for 0."""

    def padding(self, b: Composer) -> Scalar:
        return self.left(b, self.border(b))

    def left(self, b: Composer, element: Scalar) -> Scalar:
        """An element of the left operand, as the tile takes it."""
        return element

    def right(self, b: Composer, element: Scalar, channel: Dim) -> Scalar:
        """An element of a right operand that is not packed when compiling, as the tile takes it."""
        return element

    def is_packed(self, right: nn.Value) -> bool:
        """Whether the right operand is packed when compiling."""
        return is_weight(right)

    def correction(self, kernel: KernelBuilder, as_matrices: Packer) -> Correction:
        """`as_matrices` makes a constant right operand [matrices, depth, columns]."""
        return lambda total, matrix, column: total

    def biased(self, b: Composer, total: Scalar, channel: Dim) -> Scalar:
        return total


@dataclass(frozen=True)
class Floats(Operands):
    bias: nn.Value | None

    def tile(self, target: Target, columns: Dim) -> Tile:
        return Tile.choose(target, columns)

    def border(self, b: Composer) -> Scalar:
        return scalar.constant(0, dtypes.F32)

    def biased(self, b: Composer, total: Scalar, channel: Dim) -> Scalar:
        return total if self.bias is None else total + b.load(self.bias, [channel])
