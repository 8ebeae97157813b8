"""Puts definitions before their uses again, after a pattern has replaced ops other than its own."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from xdsl.ir import Block, Operation

from tenfold.dialects import nn


def restore_order(block: Block) -> bool:
    """Moves each op that comes too late to just before its first user.

    Returns False, and moves nothing, if an op depends on itself.
    """
    ops = list(block.ops)
    binders = {name: op for op in ops if isinstance(op, nn.Op) for name in op.defined_symbols()}
    users = [op for op in ops if any(isinstance(o, nn.Read | nn.Write) for o in op.walk())]
    earlier = dict(zip(users[1:], users, strict=False))
    """The ops that touch variables keep their order."""
    ordered: dict[Operation, None] = {}
    for start in ops:
        path = {start: _needs(start, binders, earlier.get(start))}
        while path:
            op = next(reversed(path))
            needed = (each for each in path[op] if each.parent is block and each not in ordered)
            if (first := next(needed, None)) is None:
                ordered[path.popitem()[0]] = None
            elif first in path:
                return False
            else:
                path[first] = _needs(first, binders, earlier.get(first))
    if list(ordered) != ops:
        for op in ordered:
            op.detach()
            block.add_op(op)
    return True


def _needs(
    op: Operation, binders: Mapping[str, Operation], before: Operation | None
) -> Iterator[Operation]:
    """The ops that define the values and the symbols that `op` uses, in its regions too."""
    if before:
        yield before
    for inner in op.walk():
        yield from (x.owner for x in inner.operands if isinstance(x.owner, Operation))
        if binders and isinstance(inner, nn.Op):
            names = sorted({name for size in inner.dims() for name in size.names} & binders.keys())
            yield from (binders[name] for name in names if binders[name] is not op)
