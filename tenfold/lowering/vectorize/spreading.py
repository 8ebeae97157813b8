"""Opens loops whose counters are spread over lanes and unrolled copies, and their remainders.

A node that depends on such a counter becomes vectors, one for each copy.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Literal

from tenfold.dialects import loop
from tenfold.ir.scalar import Scalar
from tenfold.lowering.builders.function import FunctionBuilder, Spread, atom_of
from tenfold.lowering.builders.placement import Placer
from tenfold.lowering.vectorize.cost import CostModel, Loop
from tenfold.shapes import dims
from tenfold.shapes.dims import Atom, Dim, DimLike

Values = list[loop.Value]
"""One for each copy, or one that serves all."""

Spreads = dict[Atom, Spread]


def lanes_of(spreads: Spreads) -> int:
    return max((spread.lanes for spread in spreads.values()), default=1)


def unroll_of(spreads: Spreads) -> int:
    return max((spread.unroll for spread in spreads.values()), default=1)


def count_of(spreads: Spreads) -> Dim | None:
    return next((spread.count for spread in spreads.values() if spread.count is not None), None)


class Spreader(Placer[Values]):
    graph: CostModel

    def __init__(self, code: FunctionBuilder) -> None:
        super().__init__(code, CostModel(code))

    def scalar(self, node: Scalar) -> loop.Value:
        return self.emit(node)[0]

    def spreads(self, symbols: frozenset[Atom]) -> Spreads:
        """Those of `symbols` that take several values at once."""
        found = {
            a: s for scope in self.code.scopes for a, s in scope.defines.items() if a in symbols
        }
        return {a: s for a, s in found.items() if s.lanes > 1 or s.unroll > 1}

    def wrap(self, values: Values) -> Scalar:
        """A node for values that exist already. It must not outlive the current scope."""
        token = atom_of(self.code.symbol("pin"))
        scope = self.code.scopes[-1]
        scope.defines[token] = Spread(values[0].type.lanes, len(values))
        node = Scalar.get("pinned", values[0].type.dtype, data=token)
        scope.emitted[node] = values
        return node

    @contextmanager
    def looping(
        self,
        over: Loop,
        start: DimLike = 0,
        stop: DimLike | None = None,
        spread: Spread | None = None,
        flatten: bool = False,
        end: Literal["even", "masked", "overlapped"] = "even",
    ) -> Generator[Spread]:
        """A last step that would pass `stop` is masked, or moves back over the one before it."""
        code, spread = self.code, spread or Spread()
        first, last = (
            self.dim(dims.dim(bound)) for bound in (start, over.extent if stop is None else stop)
        )
        is_renamed = len(over.counters) > 1 or end == "overlapped"
        counter = code.symbol("i", over.extent) if is_renamed else over.counter.dim
        with code.counting(counter, first, last, spread.step, flatten) as scope:
            if end == "masked":
                here = (
                    code.dim(first) if dims.is_nonnegative(first + spread.step - last) else counter
                )
                spread = replace(spread, count=dims.minimum(code.dim(last) - here, spread.lanes))
            elif end == "overlapped":
                moved = dims.minimum(counter, code.dim(last) - spread.step)
                counter, spread = code.symbol("i", over.extent), replace(spread, aligned=False)
                code.add(loop.Let(counter, moved))
            scope.defines.update(dict.fromkeys(over.counters, Spread()))
            scope.defines[over.counter] = spread
            if is_renamed:
                scope.renames = {atom.name: dims.ZERO for atom in over.counters}
                scope.renames[over.counter.name] = counter
            yield spread

    def spreading(
        self,
        over: Loop,
        spread: Spread,
        start: DimLike = 0,
        stop: DimLike | None = None,
        overlap: bool = False,
    ) -> Iterator[Spread]:
        """Yields inside the main loop, and then inside those of the remainder if there may be one.

        `start` is a multiple of the step, and so is `stop` unless it is the loop's extent. With
        `overlap` an index may come twice, and the range holds a step if the extent does.
        """
        start, stop = dims.dim(start), over.extent if stop is None else dims.dim(stop)
        lanes, step = spread.lanes, spread.step
        is_even = over.extent.is_multiple_of(step)
        border, end = stop if is_even else stop // step * step, "even"
        # Whole vectors that are left over take no longer than an overlapping step.
        is_ragged = lanes == 1 or not over.extent.is_multiple_of(lanes)
        if overlap and not is_even and is_ragged and over.extent.bounds()[1] > step:
            is_long = dims.is_nonnegative(over.extent - step)
            border = stop if is_long else dims.minimum(stop, over.extent // step * 2 * step)
            end = "overlapped"
        if border != start:
            with self.looping(over, start, border, spread, end=end) as own:
                yield own
        if border == stop:
            return
        # A fixed extent has whole vectors and at most one masked; any other is not worth two loops.
        whole, rest = stop if over.extent.is_multiple_of(lanes) else border, Spread(lanes)
        if stop.constant is not None and end == "even":
            whole = stop // lanes * lanes
            if lanes > 1 and (unroll := int(whole - border) // lanes) > 1:
                rest = replace(spread, unroll=unroll, aligned=False)
        if whole != border:
            with self.looping(over, border, whole, rest) as own:
                yield own
        if whole != stop:
            with self.looping(over, whole, stop, Spread(lanes), end="masked") as own:
                yield own
