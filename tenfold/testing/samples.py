"""Seeded inputs that a module accepts."""

from __future__ import annotations

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from tenfold.dialects import nn
from tenfold.dialects.nn.function import main_function
from tenfold.dialects.nn.op import arguments
from tenfold.dialects.nn.shapes import refine_shapes
from tenfold.ir import dtypes
from tenfold.ir.dtypes import Array, DType
from tenfold.shapes import dims

_EXCESS = 0, 1, 2, 3, 4, 7, 17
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
        function = main_function(module.clone())
        self.facts = refine_shapes(function)
        self.types = [argument.type for argument in arguments(function.body.block)]
        self.names = sorted({name for t in self.types for size in t.shape for name in size.names})
        guards = (op.condition for op in function.body.ops if isinstance(op, nn.Guard))
        self.conditions = [guard for guard in guards if guard.names.issubset(self.names)]

    def sizes(self, rng: np.random.Generator) -> dict[str, int]:
        symbols = {name: dims.symbol(name) for name in self.names}
        ranges = {name: self.facts.bounds(symbol) for name, symbol in symbols.items()}
        for _ in range(_ATTEMPTS):
            drawn = {
                n: min(low + int(rng.choice(_EXCESS)), high) for n, (low, high) in ranges.items()
            }
            # The factored form rounds a size to its multiple, and gives equal symbols one value.
            sizes = {
                n: self.facts.factored(symbol).evaluate(drawn) for n, symbol in symbols.items()
            }
            if min(sizes.values(), default=0) >= 0 and all(c.holds(sizes) for c in self.conditions):
                return sizes
        raise AssertionError("no small sizes pass the guards: give the inputs explicitly")

    def __call__(self, seed: int) -> list[Array]:
        rng = np.random.default_rng(seed)
        sizes = self.sizes(rng)
        shapes = (tuple(size.evaluate(sizes) for size in t.shape) for t in self.types)
        return [
            random_array(shape, t.dtype, rng) for shape, t in zip(shapes, self.types, strict=True)
        ]
