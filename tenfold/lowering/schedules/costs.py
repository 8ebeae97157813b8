"""Estimates of cycles that several schedules share."""

from __future__ import annotations

from tenfold.targets import Target

_BYTES_PER_CYCLE = 5
"""What one core gets from memory."""


def memory_cycles(size: float) -> float:
    return size / _BYTES_PER_CYCLE


def staging_cycles(target: Target, elements: float) -> float:
    """Of copying elements that are in cache."""
    return 1.5 * elements / target.lanes


def gemm_cycles(
    target: Target, count: int, rows: int, depth: int, columns: int, itemsize: int = 4
) -> float:
    """Of `count` products whose right operands come from memory, with elements of `itemsize` bytes.

    A tile of few rows waits for its sums, and a short depth for the tile's start and end.
    """
    columns = -(-columns // target.lanes) * target.lanes
    arithmetic = count * max(rows, 4) * (depth + 4) * columns * itemsize / (8 * target.lanes)
    memory = memory_cycles(itemsize * count * depth * columns)
    return max(arithmetic, memory) + min(arithmetic, memory) / 4
