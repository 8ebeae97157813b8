"""Keeps rewrites from dropping a schedule. It is a request on one op, and all others are rewritten as ever."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from xdsl.ir import Operation, SSAValue

from tenfold.dialects import nn
from tenfold.dialects.nn.scheduling import has_schedule, schedule_of


def dropped_request(
    replaced: Collection[nn.Op], created: Sequence[nn.Op], kept: Collection[SSAValue]
) -> nn.Op | None:
    """An op whose schedule would be lost, if `kept` took the place of the `replaced` ops' results."""
    scheduled = (op for op in _absorbed(replaced, kept) if has_schedule(op))
    return next((op for op in scheduled if not any(_inherits(new, op) for new in created)), None)


def _absorbed(replaced: Collection[nn.Op], kept: Collection[SSAValue]) -> Iterator[nn.Op]:
    """These ops, and those whose values only they use."""
    gone, stack = set[Operation](replaced), list(replaced)
    while stack:
        yield (op := stack.pop())
        reader = None if isinstance(op, nn.ShapeOf | nn.GenerateShape) else op
        sources = getattr(op, op.size_sources) if op.size_sources else ()
        for value in op.operands if reader else ():
            source = nn.producer(value)
            if source is None or source in gone or value in sources:
                continue
            if all(
                y not in kept and all(u.operation in gone for u in y.uses) for y in source.results
            ):
                gone.add(source)
                stack.append(source)


def _inherits(new: nn.Op, old: nn.Op) -> bool:
    """Whether the new op has the request, or was given another on purpose."""
    asked, given = schedule_of(old), schedule_of(new)
    if given != asked or asked is None:
        return given is not None and type(new) is type(old)
    return type(new) is type(old) and (not asked.names_axes or new.result_types == old.result_types)
