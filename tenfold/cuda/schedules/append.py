"""Appending to a state, which on a GPU saves a launch wherever it can."""

from __future__ import annotations

from tenfold.cuda.schedules.base import SCHEDULES
from tenfold.dialects import nn
from tenfold.lowering.schedules import append
from tenfold.shapes.dims import product

_LONGEST_ROW = 512


class AppendInPlace(append.AppendInPlace):
    name, table = "append", SCHEDULES

    def absorbs(self, op: nn.Op) -> bool:
        """A norm of each head, as before a key is rotated."""
        if not isinstance(op, nn.RMSNorm | nn.LayerNorm):
            return False
        return self.nominal(product(op.input.type.shape[op.axis :])) <= _LONGEST_ROW
