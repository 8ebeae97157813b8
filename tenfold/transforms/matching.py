"""Questions that patterns ask about constants."""

from __future__ import annotations

import ml_dtypes

from tenfold.dialects import dtypes, nn
from tenfold.dialects.dtypes import Array
from tenfold.dialects.nn.constants import Stored, weight_store

_READ_LIMIT = 4096
"""Patterns read no weight of more elements than this."""


def is_constant(value: nn.Value) -> bool:
    return isinstance(value.owner, nn.Constant | nn.Weight)


def known(value: nn.Value | None) -> Array | None:
    """The contents of a constant that is cheap to compute."""
    match nn.producer(value):
        case nn.Constant(dense):
            return dense.array
        case nn.Weight(recipe) as op if all(int(r.type.size) <= _READ_LIMIT for r in recipe.walk()):
            store = weight_store(op)
            if store is not None or not any(isinstance(r, Stored) for r in recipe.walk()):
                return recipe.evaluate(store)
        case _:
            pass
    return None


def splat(value: nn.Value | None) -> float | None:
    """The number that fills `value`, if one does."""
    while isinstance(op := nn.producer(value), nn.Expand | nn.Reshape):
        value = op.input
    array = known(value)
    if array is None or not array.size or array.tobytes() != array.flat[0].tobytes() * array.size:
        return None
    return array.flat[0].item()


def is_about(value: nn.Value, number: float) -> bool:
    """Whether `value` is filled with `number`, give or take the last place of its own type."""
    if (found := splat(value)) is None or not dtypes.is_float(value.type.dtype):
        return False
    return abs(found - number) <= abs(number) * float(ml_dtypes.finfo(value.type.dtype).eps)
