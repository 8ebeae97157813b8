"""How the loops of a `loop.nest` are arranged, as far as someone has said."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from tenfold.ir.syntax import Reader
from tenfold.shapes import dims

NONE = "none"
"""As the `lanes`: no loop of the nest fills them, and so its reductions may."""
MOST_COPIES = 64


class Name(str):
    """Of a loop: a counter of the nest, or what a split calls its tiles."""

    __slots__ = ()

    def __str__(self) -> str:
        return str(dims.symbol(self[:]))

    @staticmethod
    def read(reader: Reader) -> Name:
        return Name(reader.name())


@dataclass(frozen=True)
class Unroll:
    """`i by 4`: a step of the loop does that many iterations, or vectors of them, side by side."""

    loop: str
    factor: int

    def __str__(self) -> str:
        return f"{Name(self.loop)!s} by {self.factor}"

    @staticmethod
    def read(reader: Reader) -> Unroll:
        name = reader.name()
        reader.expect("by")
        return Unroll(name, reader.integer())


@dataclass(frozen=True)
class Split:
    """`t = i by 32`: the new loop t goes through tiles of 32, and i through one tile."""

    name: str
    loop: str
    size: int

    def __str__(self) -> str:
        return f"{Name(self.name)!s} = {Unroll(self.loop, self.size)}"

    @staticmethod
    def read(reader: Reader) -> Split:
        name = reader.name()
        reader.expect("=")
        part = Unroll.read(reader)
        return Split(name, part.loop, part.factor)


@dataclass(frozen=True)
class NestSchedule:
    """What is left out, the pass that emits the nest chooses."""

    split: tuple[Split, ...] = ()
    order: tuple[Name, ...] = ()
    """Some of the loops, from the outside in."""
    unroll: tuple[Unroll, ...] | None = None
    lanes: Name | None = None
    threads: tuple[Name, ...] | None = None
    """The loops that a CPU's threads share, or those of a GPU's block."""
    blocks: tuple[Name, ...] | None = None

    def sizes(self, loop: str) -> list[Split]:
        """The splits of a counter, the largest first."""
        return sorted((s for s in self.split if s.loop == loop), key=lambda s: -s.size)

    def counters(self) -> list[str]:
        """The names that must be counters."""
        lanes = [self.lanes] if self.lanes and self.lanes != NONE else []
        return [*(each.loop for each in (*self.split, *(self.unroll or ()))), *lanes]

    def names(self) -> set[str]:
        return {*self.counters(), *self.order, *(self.threads or ()), *(self.blocks or ())}

    def renamed(self, loops: Callable[[str], Sequence[str]]) -> NestSchedule:
        """For a nest that has these loops in the place of each name. The last of several is the one
        that is split, unrolled or put into lanes. There is at least one."""

        def listed(names: tuple[Name, ...] | None) -> tuple[Name, ...] | None:
            return names and tuple(Name(new) for name in names for new in loops(name))

        return NestSchedule(
            tuple(Split(loops(s.name)[-1], loops(s.loop)[-1], s.size) for s in self.split),
            listed(self.order) or (),
            self.unroll and tuple(replace(u, loop=loops(u.loop)[-1]) for u in self.unroll),
            self.lanes if self.lanes in (None, NONE) else Name(loops(self.lanes)[-1]),
            listed(self.threads),
            listed(self.blocks),
        )

    def ordered(self, loops: Sequence[str], first: Sequence[str] = ()) -> list[str] | None:
        """The loops as near to their given order as the schedule allows, with `first` outside all
        others. None if no order would do."""
        chains = [self.order, *([*(s.name for s in self.sizes(name)), name] for name in loops)]
        chains += [[*first, name] for name in loops if name not in first] + [first]
        needs = {pair for chain in chains for pair in pairwise(n for n in chain if n in loops)}
        waiting, found = list(loops), list[str]()
        while waiting:
            ready = (b for b in waiting if not any((a, b) in needs for a in waiting))
            if (name := next(ready, None)) is None:
                return None
            waiting.remove(name)
            found.append(name)
        return found

    def fault(self, counters: Collection[str], is_parallel: bool) -> str | None:
        """Why no machine could obey it in a nest with these counters."""
        loops = [*(each.name for each in self.split), *counters]
        shared, unrolled = [*(self.blocks or ()), *(self.threads or ())], self.unroll or ()
        for names in loops, self.order, shared, [each.loop for each in unrolled]:
            if (name := _repeated(names)) is not None:
                return f"the loop {name} is named twice"
        if unknown := self.names().difference(loops):
            return f"there is no loop {min(unknown)}; the loops are {', '.join(loops) or 'none'}"
        if tiles := set(self.counters()).difference(counters):
            return f"{min(tiles)} counts tiles, and cannot be split, unrolled or put into lanes"
        copies = 1
        for each in unrolled:
            copies *= each.factor
            if each.factor < 1 or copies > MOST_COPIES:
                return (
                    f"the factors of unroll must be positive, and make at most {MOST_COPIES} copies"
                )
        for name in counters:
            sizes = [each.size for each in self.sizes(name)]
            if not all(0 < size < 2**31 for size in sizes):
                return f"the tiles of {name} must be positive and below 2^31"
            steps = [*sizes, *(each.factor for each in unrolled if each.loop == name)]
            if any(outer % inner for outer, inner in pairwise(steps)):
                return (
                    f"each tile of {name} must hold whole smaller tiles, and whole unrolled steps"
                )
        if shared and not is_parallel:
            return "the nest is not parallel, so it has no threads or blocks"
        return (
            "the order puts a loop outside its own tiles" if self.ordered(loops) is None else None
        )


def _repeated(names: Iterable[str]) -> str | None:
    seen = set[str]()
    return next((name for name in names if name in seen or seen.add(name)), None)
