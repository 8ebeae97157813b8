"""Seeded inputs that a module accepts."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from tenfold.ir import dtypes
from tenfold.ir.dtypes import Array, DType
from tenfold.shapes.facts import Condition
from tenfold.tools.input_sizes import InputSizes

_MARGINS = 0, 1, 2, 3, 4, 7, 17
"""How far a size lies above its least value: the edge cases, and one beyond any vector's width."""

_ATTEMPTS = 2000


def random_array(shape: tuple[int, ...], dtype: DType, rng: np.random.Generator) -> Array:
    """Small numbers that every type holds exactly, so that ties and zeros are common."""
    if dtypes.is_float(dtype):
        return np.asarray(rng.integers(-32, 33, shape) / 16, dtype)
    low, high = map(int, dtypes.limits(dtype))
    return np.asarray(rng.integers(max(low, -4), min(high, 4), shape, endpoint=True), dtype)


class Sampler:
    """Draws inputs whose sizes pass the module's guards."""

    def __init__(self, module: ModuleOp) -> None:
        self.accepted = InputSizes(module)

    def __call__(self, seed: int) -> list[Array]:
        rng, ranges = np.random.default_rng(seed), self.accepted.ranges
        for _ in range(_ATTEMPTS):
            drawn = {name: low + int(rng.choice(_MARGINS)) for name, (low, _) in ranges.items()}
            if (sizes := self.accepted.near(drawn)) is not None:
                return self.arrays(sizes, rng)
        raise AssertionError("no small sizes pass the guards: give the inputs explicitly")

    def arrays(self, sizes: Mapping[str, int], rng: np.random.Generator) -> list[Array]:
        pairs = zip(self.accepted.shapes(sizes), self.accepted.types, strict=True)
        return [random_array(shape, type_.dtype, rng) for shape, type_ in pairs]

    def against(self, condition: Condition) -> list[dict[str, int]]:
        """Accepted sizes that break `condition`, the smallest first. If it speaks of sizes that
        depend on data, they only lie around its constants."""
        rng = np.random.default_rng(0)
        constants = [int(digits) for digits in re.findall(r"\b[0-9]+\b", str(condition))]
        pool = [*_MARGINS, *(n for c in constants for n in (c - 1, c + 1, 2 * c + 1, 4 * c))]
        found: dict[tuple[int, ...], dict[str, int]] = {}
        for _ in range(_ATTEMPTS // 10):
            drawn = {name: pool[rng.integers(len(pool))] for name in self.accepted.ranges}
            sizes = self.accepted.near(drawn)
            if sizes and not (condition.names.issubset(sizes) and condition.holds(sizes)):
                found[tuple(sizes.values())] = sizes
        return sorted(found.values(), key=self.elements)

    def elements(self, sizes: Mapping[str, int]) -> int:
        return sum(map(math.prod, self.accepted.shapes(sizes)))
