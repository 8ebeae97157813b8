"""Finds the lengths at which a language model changes how it reads a whole sequence.

LongRoPE, for one, turns every key by other angles once a sequence has a certain length. A cache
that was filled before that is of no use after it. Such a graph has a choice whose condition
depends on the length alone.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable

from xdsl.dialects import func
from xdsl.ir import Block, SSAValue

from tenfold.dialects import nn
from tenfold.dialects.nn.constants import weight_store
from tenfold.dialects.nn.sizes import from_symbols
from tenfold.errors import InputError
from tenfold.interpreters.reference import run_block
from tenfold.shapes.facts import Facts

_LONGEST = 2**22


def switches_of(function: func.FuncOp, new: str, past: str) -> list[int]:
    """The first lengths of the new ways. `new` and `past` are the symbols that count tokens."""
    known: dict[SSAValue, nn.Op] = {}
    """The values that depend only on sizes, in their order, with an op that reads only such values."""
    conditions: list[SSAValue] = []
    for op in function.body.block.ops:
        if isinstance(op, nn.If | nn.Where) and op.condition in known:
            conditions += [op.condition] * (op.condition.type.size == 1)
        if isinstance(op, nn.Op) and op.pure and len(op.results) == 1 and not op.regions:
            names = {name for size in op.dims() for name in size.names}
            if (plain := from_symbols(op)) is not None:
                read = list(plain.operands)
                plain.drop_all_references()
            else:
                read = op.operands
            if names <= {new, past} and all(x in known for x in read):
                known[op.result] = op
    found = (_switch(_evaluator(each, known, new, past)) for each in dict.fromkeys(conditions))
    return sorted({length for length in found if length})


def _evaluator(
    condition: SSAValue, known: dict[SSAValue, nn.Op], new: str, past: str
) -> Callable[[int, int], bool]:
    """The condition, as a function of how many tokens are past and new."""
    needed, copies = {condition}, dict[SSAValue, nn.Op]()
    for value, op in reversed(known.items()):
        if value in needed:
            copies[value] = from_symbols(op) or op.replace()
            needed.update(copies[value].operands)
    block = Block()
    b = nn.Builder(block, Facts())
    for copy in reversed(copies.values()):
        copy.operands = [copies[x].result for x in copy.operands]
        b.insert(copy)
    block.add_op(func.ReturnOp(copies[condition].result))

    def holds(old: int, more: int) -> bool:
        state = nn.Run({}, {past: old, new: more}, weight_store(known[condition]))
        return bool(run_block(block, [], state, Facts())[0].item())

    return holds


def _switch(holds: Callable[[int, int], bool]) -> int | None:
    """None for a condition that never changes, or that tells calls apart rather than lengths."""
    try:
        first = holds(0, 1)
        bound = next(2**n for n in range(_LONGEST.bit_length()) if holds(2**n - 1, 1) != first)
        length = bisect_left(range(bound), True, 1, key=lambda n: holds(n - 1, 1) != first)
        return length if holds(0, length - 1 or 1) == first != holds(0, length) else None
    except (InputError, StopIteration):
        return None
