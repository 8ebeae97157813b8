"""Opens loops that take several iterations a step.

The counter of such a loop is widened: it stands for a value in each lane of each unrolled copy. A
node that depends on it becomes vectors, one for each copy.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal

from tenfold.dialects import loop
from tenfold.ir.scalar import Scalar
from tenfold.lowering.builders.function import atom_of
from tenfold.lowering.builders.placement import Placer
from tenfold.lowering.vectors.loops import Loop, LoopGraph
from tenfold.shapes import dims
from tenfold.shapes.dims import Atom, Dim, DimLike
from tenfold.shapes.facts import Condition

Values = list[loop.Value]
"""The values of a node: one for each unrolled copy, or one that serves all."""


@dataclass(frozen=True)
class Widening:
    """The vector and unroll factors of a loop.

    In one step its counter stands for the values counter + copy * distance + lane.
    """

    lanes: int = 1
    unroll: int = 1
    distance: int = 0
    count: Dim | None = None
    """The number of lanes in use, if that may be fewer than all."""
    aligned: bool = True
    """Whether the counter is a multiple of the step."""
    repeat: int = 1
    """The copies that the unrolled loops around it make. So many in a row have one value of its counter."""

    @property
    def step(self) -> int:
        return self.lanes * self.unroll

    def offset(self, copy: DimLike, lane: DimLike = 0) -> Dim:
        """How far ahead the counter is in a copy and a lane. Those of another loop do not move it."""
        own = dims.dim(copy) // self.repeat % self.unroll if self.unroll > 1 else dims.ZERO
        return own * self.distance + lane * (self.lanes > 1)


class Widenings(dict[Atom, Widening]):
    """The widened counters that one node depends on, and the vectors that it therefore becomes."""

    @property
    def lanes(self) -> int:
        return max((widening.lanes for widening in self.values()), default=1)

    @property
    def unroll(self) -> int:
        return max((w.unroll * w.repeat for w in self.values() if w.unroll > 1), default=1)

    @property
    def count(self) -> Dim | None:
        return next((each.count for each in self.values() if each.count is not None), None)


class Widener(Placer[Values]):
    """Opens loops, and knows which of the counters around a node are widened."""

    graph: LoopGraph

    def scalar(self, node: Scalar) -> loop.Value:
        return self.emit(node)[0]

    @contextmanager
    def expecting(self, conditions: Sequence[Condition]) -> Generator[None]:
        """The nests that are read inside lie in a branch with these conditions."""
        yield

    def widenings(self, symbols: frozenset[Atom]) -> Widenings:
        """Those of `symbols` that take several values at once."""
        found = {
            a: s for scope in self.code.scopes for a, s in scope.defines.items() if a in symbols
        }
        return Widenings({a: s for a, s in found.items() if s and s.step > 1})

    def wrap(self, values: Values) -> Scalar:
        """A node for values that exist already. It must not outlive the current scope."""
        token = atom_of(self.code.symbol("pin"))
        scope = self.code.scopes[-1]
        scope.defines[token] = Widening(values[0].type.lanes, len(values))
        node = Scalar.get("pinned", values[0].type.dtype, data=token)
        scope.emitted[node] = values
        return node

    @contextmanager
    def open_loop(
        self,
        over: Loop,
        start: DimLike = 0,
        stop: DimLike | None = None,
        widening: Widening | None = None,
        unrolled: bool = False,
        end: Literal["even", "masked", "overlapped"] = "even",
    ) -> Generator[Widening]:
        """One loop.for. With `unrolled` it is fully unrolled.

        `end` says what a last step that would pass `stop` does: it is masked, or it moves back over
        the one before it.
        """
        code, widening = self.code, widening or Widening()
        first, last = (
            self.dim(dims.dim(bound)) for bound in (start, over.extent if stop is None else stop)
        )
        is_renamed = len(over.counters) > 1 or end == "overlapped"
        counter = code.symbol("i", over.extent) if is_renamed else over.counter.dim
        with code.counting(counter, first, last, widening.step, unrolled) as scope:
            if end == "masked":
                here = (
                    code.dim(first)
                    if dims.is_nonnegative(first + widening.step - last)
                    else counter
                )
                widening = replace(
                    widening, count=dims.minimum(code.dim(last) - here, widening.lanes)
                )
            elif end == "overlapped":
                moved = dims.minimum(counter, code.dim(last) - widening.step)
                counter, widening = code.symbol("i", over.extent), replace(widening, aligned=False)
                code.add(loop.Let(counter, moved))
            scope.defines.update(dict.fromkeys(over.counters))
            scope.defines[over.counter] = widening
            if is_renamed:
                scope.renames = {atom.name: dims.ZERO for atom in over.counters}
                scope.renames[over.counter.name] = counter
            yield widening
