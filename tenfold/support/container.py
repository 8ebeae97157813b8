"""The limits of the control groups that this process is in, by either version of their interface."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

_NONE = 2**62


class Limits(NamedTuple):
    processors: float
    memory: int


def _folders(root: Path, controller: str) -> Iterator[Path]:
    """The process's own group and those above it. A container sees its own as the top."""
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / p for p in (group, *group.parents))


def _numbers(folder: Path, *files: str) -> list[int]:
    """Empty unless all the files exist and set a limit."""
    with suppress(OSError):
        words = [word for file in files for word in (folder / file).read_text().split()]
        if all(word.isdecimal() and int(word) for word in words):
            return list(map(int, words))
    return []


@cache
def limits(root: Path = Path("/")) -> Limits:
    shares, sizes = [float(_NONE)], [_NONE]
    with suppress(OSError, ValueError):
        for folder in _folders(root, "cpu"):
            pair = _numbers(folder, "cpu.max") or _numbers(
                folder, "cpu.cfs_quota_us", "cpu.cfs_period_us"
            )
            shares += [pair[0] / pair[1]] if len(pair) == 2 else []
        for folder in _folders(root, "memory"):
            sizes += _numbers(folder, "memory.max") + _numbers(folder, "memory.limit_in_bytes")
    return Limits(min(shares), min(sizes))
