"""Computes only the rows that are used, such as the last token's in a language model.

    %n = nn.rms_norm %x {axis = 1, ...}
    %m = nn.matmul %n, %w
    %y = nn.slice %m {axis = 0, start = s - 1, size = 1}
    ---
    %r = nn.slice %x {axis = 0, start = s - 1, size = 1}
    %n = nn.rms_norm %r {axis = 1, ...}
    %y = nn.matmul %n, %w

A slice moves above an op once all the op's users take the same one. It does so only for one
position of an axis whose size is not fixed, where it is sure to save most of the work.
"""

from __future__ import annotations

from dataclasses import dataclass

from tenfold.dialects import nn
from tenfold.dialects.nn.movement import replaced, reshape_groups
from tenfold.ir import dtypes
from tenfold.transforms.canonicalize import with_operands
from tenfold.transforms.rewriter import Pattern, PatternPass, Replacement, Rewriter, users


def _axes(op: nn.Op | None, axis: int) -> dict[int, int] | None:
    """For a slice of the result on `axis`: the axis on which to slice each operand that has one."""
    match op:
        case nn.Elementwise() if dtypes.is_float(op.result.type.dtype):
            shape, back = op.result.type.shape, axis - op.result.type.rank
            sizes = {
                i: x.type.shape[back] for i, x in enumerate(op.tensors) if x.type.rank >= -back
            }
            if all(size in (1, shape[axis]) for size in sizes.values()):
                return {i: op.tensors[i].type.rank + back for i, n in sizes.items() if n != 1}
        case nn.MatMul() if axis == op.result.type.rank - 2:
            return {0: op.lhs.type.rank - 2}
        case nn.MatMul() if axis < op.result.type.rank - 2 and op.rhs.type.rank == 2:
            return {0: axis}
        case nn.LayerNorm() | nn.RMSNorm() if axis < op.axis:
            return {0: axis}
        case nn.Slice() if axis < op.axis or (axis > op.axis and op.size != 1):
            # Two slices of one position each would swap for ever.
            return {0: axis}
        case nn.Transpose():
            return {0: op.perm[axis]}
        case nn.Reshape(x, shape):
            for before, after in reshape_groups(x.type.shape, shape):
                old = [a for a in before if x.type.shape[a] != 1]
                if len(old) == 1 and [a for a in after if shape[a] != 1] == [axis]:
                    return {0: old[0]}
        case _:
            pass
    return None


def hoist_slice(op: nn.Slice, b: Rewriter) -> Replacement:
    source = nn.producer(op.input)
    if op.size != 1 or op.input.type.shape[op.axis].constant is not None:
        return None
    if source is None or not (axes := _axes(source, op.axis)):
        return None
    slices = [user for user in users(op.input) if isinstance(user, nn.Slice)]
    if len(slices) < len(users(op.input)) or any(
        other.properties != op.properties or other.parent is not source.parent for other in slices
    ):
        return None
    operands = [
        b.slice(x, axes[i], op.start, 1) if i in axes else x for i, x in enumerate(source.tensors)
    ]
    if isinstance(source, nn.Reshape):
        row = b.reshape(operands[0], replaced(source.shape, op.axis, op.size))
    else:
        row = b(with_operands(source, operands))
    for other in slices:
        if other is not op:
            b.replace(other, row)
    return row


@dataclass(frozen=True)
class HoistSlices(PatternPass):
    """Moves a slice of one position above the ops that compute each position on its own."""

    name = "hoist-slices"

    def patterns(self) -> list[Pattern]:
        return [hoist_slice]
