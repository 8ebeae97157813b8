"""Tells where a rewrite may round differently from the model, and where that would show."""

from __future__ import annotations

import numpy as np

from tenfold.dialects import nn
from tenfold.ir import dtypes
from tenfold.ir.dtypes import Array
from tenfold.transforms.matching import precision, splat
from tenfold.transforms.rewriter import Decline, users

_SHORT = 16
"""A number of at most this many significant bits is short: its products are often exact."""

_STEPS = nn.Floor | nn.Ceil | nn.Round | nn.Rem | nn.Equal | nn.BitCast | nn.TopK | nn.NonZero
_ARITHMETIC = (
    nn.Add | nn.Sub | nn.Mul | nn.Div | nn.Neg | nn.Abs | nn.Min | nn.Max | nn.Relu | nn.Where
) | (nn.Cast | nn.Reduce | nn.Pool | nn.Cumulate)
"""Ops that may hand an exact result on as one."""


def is_power_of_two(numbers: Array | float) -> bool:
    """Whether scaling by these is exact."""
    return bool((abs(np.frexp(numbers)[0]) == 0.5).all())


def has_short_row(matrix: Array) -> bool:
    """Whether a row holds only short numbers, and not just zeros. Such weights pick, count or
    subtract features, and so their sums may be exact. Those of trained weights never are."""
    low_bits = 2 ** (precision(matrix.dtype)[0] + 1 - _SHORT) - 1
    bits = np.bitwise_or.reduce(matrix.view(f"u{matrix.dtype.itemsize}"), axis=1)
    return bool(((bits & low_bits == 0) & (bits << 1 != 0)).any())


def expect_no_step_after(value: nn.Value, what: str) -> None:
    """Declines if arithmetic alone leads from `value` to an op that magnifies its last bit, as a
    floor does."""
    stack, seen = [value], {value}
    while stack:
        for user in users(stack.pop()):
            if not isinstance(user, nn.Op):
                continue
            if _is_step(user):
                raise Decline(f"{what}: {user.name} would magnify the change in rounding")
            if user.moves_data or isinstance(user, _ARITHMETIC):
                stack += [result for result in user.outputs if result not in seen]
                seen.update(user.outputs)


def _is_step(op: nn.Op) -> bool:
    if isinstance(op, nn.Less | nn.LessEqual):
        # A choice by the sign is how activations such as the leaky ReLU are spelled.
        is_choice = all(isinstance(user, nn.Where) for user in users(op.result))
        return not (is_choice and 0 in map(splat, op.tensors))
    return isinstance(op, _STEPS) or (isinstance(op, nn.Cast) and not dtypes.is_float(op.to))
