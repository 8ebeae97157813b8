"""Estimates of cycles that several schedules share."""

from __future__ import annotations

from tenfold.cpu.targets.target import Target


def staging_cycles(target: Target, elements: float) -> float:
    """The cycles to copy elements that are in cache."""
    return 1.5 * elements / target.lanes


def tile_cycles(target: Target, rows: int, depth: int, columns: int, itemsize: int = 4) -> float:
    """The cycles of a product in cache. Starting and storing a tile costs about 4 more steps."""
    columns = -(-columns // target.lanes) * target.lanes
    return rows * (depth + 4) * columns * itemsize / (8 * target.lanes)


def gemm_cycles(
    target: Target, count: int, rows: int, depth: int, columns: int, itemsize: int = 4
) -> float:
    """The cycles of `count` products whose right operands come from memory.

    Fewer than 4 rows cost as much as 4, since each fma waits for the one before.
    """
    columns = -(-columns // target.lanes) * target.lanes
    arithmetic = count * tile_cycles(target, max(rows, 4), depth, columns, itemsize)
    memory = target.memory_cycles(itemsize * count * depth * columns)
    return max(arithmetic, memory) + min(arithmetic, memory) / 4
