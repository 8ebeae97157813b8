"""The matrices of Winograd's F(m, 3), and their products in few operations.

m outputs of a 3-tap filter g over m + 2 inputs d are A [(G g) * (B d)].
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from tenfold.ir.dtypes import Array
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, Shape


class _Linear(Protocol):
    def __add__(self, other: Any, /) -> Self: ...
    def __sub__(self, other: Any, /) -> Self: ...
    def __mul__(self, other: Any, /) -> Self: ...


T = TypeVar("T", bound=_Linear)
"""What is transformed: scalars in a schedule, and whole tensors in a rewrite."""


def _weighted(terms: Iterable[tuple[float, T]]) -> T | None:
    """The sum, begun at a term of weight 1 so that each other term is one multiply-add."""
    total = None
    for weight, term in sorted(terms, key=lambda pair: pair[0] != 1):
        if weight == -1 and total is not None:
            total -= term
        elif weight:
            scaled = term if weight == 1 else term * weight
            total = scaled if total is None else total + scaled
    return total


@dataclass(frozen=True)
class Transform:
    outputs: int
    doubled: bool = False
    """Whether the inputs come in equal pairs from the second on, as after a nearest upsample.
    The point -1 then always gives 0, and is left out."""

    @property
    def inputs(self) -> int:
        return self.outputs + 2

    @property
    def _all_points(self) -> list[float]:
        """For 4 outputs, the fractions round four times less than the usual 1 and 2."""
        whole = [0.0, 1, -1, 2, -2][: self.outputs + 1]
        return whole if self.outputs == 2 or self.doubled else [0, 0.625, -0.625, 1.5, -1.5]

    @property
    def points(self) -> list[float]:
        """The finite points of interpolation. Infinity is one more."""
        return [point for point in self._all_points if point != -1 or not self.doubled]

    @property
    def planes(self) -> int:
        return len(self.points) + 1

    def tiles(self, result: Shape) -> Shape:
        """How many tiles of outputs there are: images, down and across."""
        images, height, width, _ = result
        return images, dims.ceildiv(height, self.outputs), dims.ceildiv(width, self.outputs)

    def pixels(self, tiles: Dim) -> Dim:
        """The inputs under a row of tiles."""
        return self.inputs * (self.outputs * tiles + 2)

    def _others(self, point: float | None) -> list[float]:
        return [other for other in self._all_points if other != point]

    def filter_matrix(self) -> Array:
        """G, for both axes at once: [planes of a tile, taps]."""
        rows = [
            [p**j / math.prod(p - q for q in self._others(p)) for j in range(3)]
            for p in self.points
        ]
        return np.kron(*[np.array([*rows, [0, 0, 1]])] * 2)

    def of_input(self, d: Sequence[T]) -> list[T]:
        """B d. Points of opposite sign share the sums of their even and of their odd terms."""
        result: list[T] = []
        for point in [*self.points, None]:
            weights = [float(w) for w in np.poly(self._others(point))[::-1]]
            lead = point or 1
            even = _weighted(zip(weights[::2], d[::2], strict=False))
            odd = _weighted((w / lead, x) for w, x in zip(weights[1::2], d[1::2], strict=False))
            total = _weighted((w, x) for w, x in ((1, even), (lead, odd)) if x is not None)
            assert total is not None
            result.append(total)
        return result

    def of_output(self, m: Sequence[T]) -> list[T]:
        """A m. Points of opposite sign enter as a sum or a difference."""
        at = dict(zip(self.points, m, strict=False))

        def pair(point: float, power: int) -> T:
            if point == 0 or -point not in at:
                return at[point]
            return at[point] - at[-point] if power % 2 else at[point] + at[-point]

        result: list[T] = []
        for power in range(self.outputs):
            terms = [(float(point**power), pair(point, power)) for point in at if point >= 0]
            total = _weighted([*terms, (power == self.outputs - 1, m[-1])])
            assert total is not None
            result.append(total)
        return result
