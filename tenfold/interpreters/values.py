"""The arithmetic of the loop dialect, on arrays of lanes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tenfold.dialects import loop
from tenfold.ir import dtypes
from tenfold.ir.dtypes import Array
from tenfold.ir.primitives import PRIMITIVES


def arithmetic(op: loop.Arithmetic) -> Callable[..., Array]:
    dtype = op.element.dtype

    def cast(value: Array) -> Array:
        return dtypes.convert(value, dtype)

    def bitcast(value: Array) -> Array:
        return value.view(dtype)

    special = {"select": np.where, "cast": cast, "bitcast": bitcast}
    kind = op.name.removeprefix("loop.")
    return special.get(kind) or PRIMITIVES[kind].evaluate


def fold(kind: str, lanes: Array) -> Array:
    while (half := lanes.shape[-1] // 2) > 0:
        lanes = PRIMITIVES[kind].evaluate(lanes[..., :half], lanes[..., half:])
    return lanes
