"""Rearranges lanes with the two-vector shuffles that processors have."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tenfold.dialects import loop
from tenfold.lowering.codegen.code import Code


def _shuffle(code: Code, first: loop.Value, second: loop.Value, picks: Iterable[int]) -> loop.Value:
    op = loop.Shuffle(first, second, tuple(picks))
    return code.value(op, first.type.dtype, first.type.lanes)


def transpose(code: Code, rows: Sequence[loop.Value]) -> list[loop.Value]:
    """Two rounds interleave within groups of four lanes, and the others exchange whole groups."""
    lanes = len(rows)

    def pick(bit: int, high: bool, i: int) -> int:
        if bit < 4:
            return i // 4 * 4 + i % 4 // 2 + 2 * high + i % 2 * lanes
        return (i & ~bit) + bit * high + bool(i & bit) * lanes

    for bit in (bit for bit in (2, 1, 4, 8) if bit < lanes):
        rows = [
            _shuffle(
                code,
                rows[r & ~bit],
                rows[r | bit],
                (pick(bit, bool(r & bit), i) for i in range(lanes)),
            )
            for r in range(lanes)
        ]
    return list(rows)


def every_other(code: Code, first: loop.Value, second: loop.Value) -> loop.Value:
    """The even elements of a run. `second` starts at the last of `first`, so as not to read beyond."""
    lanes = first.type.lanes
    return _shuffle(code, first, second, (2 * i + (2 * i >= lanes) for i in range(lanes)))


def interleave(code: Code, even: loop.Value, odd: loop.Value) -> list[loop.Value]:
    lanes = even.type.lanes
    picks = [i // 2 + i % 2 * lanes for i in range(2 * lanes)]
    return [_shuffle(code, even, odd, half) for half in (picks[:lanes], picks[lanes:])]
