"""Rearranges lanes with the two-vector shuffles that processors have."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from tenfold.cpu.builders import CpuBuilder
from tenfold.dialects import loop


def _shuffle(
    code: CpuBuilder, first: loop.Value, second: loop.Value, picks: Iterable[int]
) -> loop.Value:
    op = loop.Shuffle(first, second, tuple(picks))
    return code.value(op, first.type.dtype, len(op.picks))


def transposed(
    code: CpuBuilder, lanes: int, load: Callable[[int, int, int], loop.Value]
) -> list[loop.Value]:
    """The columns of a square. `load(row, column, count)` reads part of a row.

    Two rounds interleave within groups of four lanes, and the others exchange whole groups. Loading
    half rows does the widest of those for nothing.
    """
    half, bits = lanes // 2, [bit for bit in (2, 1, 4) if bit < max(lanes // 2, 4)]

    def row(r: int) -> loop.Value:
        if lanes == 4:
            return load(r, 0, lanes)
        low, high = (load(part, r & half, half) for part in (r & ~half, r | half))
        return _shuffle(code, low, high, range(lanes))

    def pick(bit: int, high: bool, i: int) -> int:
        if bit < 4:
            return i // 4 * 4 + i % 4 // 2 + 2 * high + i % 2 * lanes
        return (i & ~bit) + bit * high + bool(i & bit) * lanes

    rows = [row(r) for r in range(lanes)]
    for bit in bits:
        rows = [
            _shuffle(
                code,
                rows[r & ~bit],
                rows[r | bit],
                (pick(bit, bool(r & bit), i) for i in range(lanes)),
            )
            for r in range(lanes)
        ]
    return rows


def every_other(code: CpuBuilder, first: loop.Value, second: loop.Value) -> loop.Value:
    """The even elements of a run. `second` starts at the last of `first`, so as not to read beyond."""
    lanes = first.type.lanes
    picks = [2 * i + (2 * i >= lanes) for i in range(lanes)]
    if lanes != 8:
        return _shuffle(code, first, second, picks)
    # AVX2 takes from two vectors only within halves, but can then exchange the middle quarters.
    order = 0, 1, 4, 5, 2, 3, 6, 7
    mixed = _shuffle(code, first, second, (picks[i] for i in order))
    return _shuffle(code, mixed, mixed, order)


def interleave(code: CpuBuilder, parts: Sequence[loop.Value]) -> list[loop.Value]:
    """The vectors that hold the first lane of each part, then the second of each, and so on."""
    lanes, count = parts[0].type.lanes, len(parts)

    def vector(start: int) -> loop.Value:
        sources = [divmod(start + i, count) for i in range(lanes)]
        picks = (lane + lanes * (part == 1) for lane, part in sources)
        value = _shuffle(code, parts[0], parts[1], picks)
        for later in range(2, count):
            picks = (lanes + lane if part == later else i for i, (lane, part) in enumerate(sources))
            value = _shuffle(code, value, parts[later], picks)
        return value

    return [vector(n * lanes) for n in range(count)]
