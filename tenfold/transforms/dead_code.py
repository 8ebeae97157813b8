"""Removes the ops whose results nothing uses."""

from __future__ import annotations

from typing import TypeGuard

from xdsl.ir import Operation

from tenfold.dialects import nn


def is_dead(op: Operation) -> TypeGuard[nn.Op]:
    if not isinstance(op, nn.Op) or not op.pure or any(result.uses for result in op.results):
        return False
    return all(isinstance(o, nn.Yield) or (isinstance(o, nn.Op) and o.pure) for o in op.walk())


def erase(op: Operation) -> list[Operation]:
    """Removes `op` and, in turn, whatever only it used. Returns them, users first."""
    erased: list[Operation] = []
    stack = [op]
    while stack:
        op = stack.pop()
        if op.parent is not None and (not erased or is_dead(op)):
            used = [value.owner for inner in op.walk() for value in inner.operands]
            stack += [owner for owner in used if isinstance(owner, Operation)]
            op.detach()
            op.drop_all_references()
            erased.append(op)
    return erased


def remove_dead_ops(root: Operation) -> int:
    removed = 0
    for op in list(root.walk(reverse=True)):
        if op.parent is not None and is_dead(op):
            op.detach()
            op.drop_all_references()
            removed += 1
    return removed
