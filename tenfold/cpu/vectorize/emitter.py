"""The CPU's ways to emit nodes: shuffles for strided accesses, and polynomials for functions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

from tenfold.cpu import maths
from tenfold.cpu.builders import CpuBuilder
from tenfold.cpu.vectorize import shuffles
from tenfold.cpu.vectorize.cost import CostModel
from tenfold.dialects import loop
from tenfold.ir.dtypes import BOOL, F32, I32
from tenfold.ir.scalar import Scalar
from tenfold.lowering.builders.function import Address
from tenfold.lowering.vectors.accumulators import Accumulator
from tenfold.lowering.vectors.emitter import for_each
from tenfold.lowering.vectors.loops import Loop
from tenfold.lowering.vectors.widening import Values, Widening, Widenings
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, DimLike

_AHEAD = 256
"""How many bytes ahead a transpose prefetches. It reads too many rows for the hardware prefetcher."""


class CpuEmitter(Accumulator):
    code: CpuBuilder
    graph: CostModel  # pyright: ignore[reportIncompatibleVariableOverride]

    def __init__(self, code: CpuBuilder) -> None:
        super().__init__(code, CostModel(code))

    def build(self, node: Scalar) -> Values:
        if node.kind in ("sin", "cos") and node.dtype == F32:
            widenings = self.widenings(self.graph.free(node))
            if widenings.lanes > 1:
                return self._sine(node, widenings)
        return super().build(node)

    def _rewritten(self, node: Scalar) -> Scalar | None:
        fused = super()._rewritten(node)
        return maths.expand(node) if fused is None else fused

    def _sine(self, node: Scalar, widenings: Widenings) -> Values:
        """The polynomial, and then libm for a vector that holds an angle outside its range."""
        code, (x,) = self.code, node.args
        is_far = abs(x) > maths.SINE_RANGE
        near = self.emit(maths.sine(x, node.kind == "cos"))
        flags = reduce(lambda a, b: code.arithmetic("or", a, b), self.emit(is_far.to(I32)))
        found = code.cast(code.value(loop.Fold("add", flags), I32), BOOL)

        def with_libm() -> Values:
            rows = zip(self.emit(is_far), self.emit(x), near, strict=True)
            return [
                code.arithmetic("select", far, code.arithmetic(node.kind, a), y)
                for far, a, y in rows
            ]

        return self.merge(
            node.dtype,
            widenings,
            (with_libm() if rare else near for rare in code.versions(code.is_true(found))),
        )

    def _load(self, node: Scalar, widenings: Widenings) -> Values:
        address: Address = node.data
        code, lanes, unroll, count = self.code, widenings.lanes, widenings.unroll, widenings.count
        lane, copies = self._strides(address.offset, widenings)

        def at(offset: DimLike) -> Dim:
            return self.stated(address.offset + offset)

        def run(offset: Dim, length: int, used: Dim | None = None) -> loop.Value:
            return code.value(loop.Load(address.buffer, at(offset), count=used), node.dtype, length)

        if lanes > 1 and lane == 2:

            def half(copy: Dim, start: int) -> loop.Value:
                return run(copy + start, lanes, None if count is None else 2 * count - 1 - start)

            return for_each(
                copies, lambda at: shuffles.every_other(code, half(at, 0), half(at, lanes - 1))
            )
        if lanes > 1 and copies == [*range(lanes)] and lane != 1 and count is None:
            for c in range(unroll):
                code.add(
                    loop.Prefetch(address.buffer, at(lane * c + _AHEAD // node.dtype.itemsize))
                )
            return shuffles.transposed(
                code, lanes, lambda row, first, n: run(lane * row + first, n)
            )
        return super()._load(node, widenings)

    def _as_stored(
        self, values: Values, lane: Dim, copies: list[Dim], widenings: Widenings
    ) -> tuple[Values, Dim, list[Dim]]:
        is_few = 1 < len(values) <= min(widenings.lanes, 4)
        if is_few and [*copies, lane] == [*range(len(values) + 1)] and widenings.count is None:
            wholes = [copy * widenings.lanes for copy in copies]
            return shuffles.interleave(self.code, values), dims.ONE, wholes
        return values, lane, copies

    def strip_mine(
        self,
        over: Loop,
        widening: Widening,
        start: DimLike = 0,
        stop: DimLike | None = None,
        overlap: bool = False,
    ) -> Iterator[Widening]:
        """Yields inside the main loop, and then inside those of the remainder if there may be one.

        `start` is a multiple of the step, and so is `stop` unless it is the loop's extent. With
        `overlap` an index may come twice, and the range holds a step if the extent does.
        """
        start, stop = dims.dim(start), over.extent if stop is None else dims.dim(stop)
        lanes, step = widening.lanes, widening.step
        is_even = over.extent.is_multiple_of(step)
        border, end = stop if is_even else stop // step * step, "even"
        # Whole vectors that are left over take no longer than an overlapping step.
        is_ragged = lanes == 1 or not over.extent.is_multiple_of(lanes)
        if overlap and not is_even and is_ragged and over.extent.bounds()[1] > step:
            is_long = dims.is_nonnegative(over.extent - step)
            border = stop if is_long else dims.minimum(stop, over.extent // step * 2 * step)
            end = "overlapped"
        if border != start:
            with self.open_loop(over, start, border, widening, end=end) as own:
                yield own
        if border == stop:
            return
        # A constant remainder is whole vectors and then one masked. Any other is one masked loop.
        whole, rest = stop if over.extent.is_multiple_of(lanes) else border, Widening(lanes)
        if stop.constant is not None and end == "even":
            whole = stop // lanes * lanes
            if lanes > 1 and (unroll := int(whole - border) // lanes) > 1:
                rest = replace(widening, unroll=unroll, aligned=False)
        if whole != border:
            with self.open_loop(over, border, whole, rest) as own:
                yield own
        if whole != stop:
            with self.open_loop(over, whole, stop, Widening(lanes), end="masked") as own:
                yield own
