"""Turns each kind of scalar node into vector ops, for the counters that are widened around it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import TypeVar, cast

from tenfold.dialects import loop
from tenfold.ir import dtypes, scalar
from tenfold.ir.dtypes import BOOL, I32, I64, DType
from tenfold.ir.expression import own_dims
from tenfold.ir.scalar import Scalar
from tenfold.lowering.builders.function import Address
from tenfold.lowering.vectors.loops import is_broadcast_stride
from tenfold.lowering.vectors.widening import Values, Widener, Widenings
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import Condition, at_least, equal

T = TypeVar("T")


def for_each(copies: Iterable[T], emit: Callable[[T], loop.Value]) -> Values:
    """Copies that are equal share a value."""
    return list(map(cache(emit), copies))


class Emitter(Widener):
    """Emits every kind of node but reductions, which each machine arranges in its own way."""

    def widened(self, node: Scalar, lanes: int, unroll: int = 1) -> Values:
        """The node's values, in this many lanes and copies."""

        def splat() -> Values:
            if node.kind == "constant":
                return [self.code.constant(node.value, node.dtype, lanes)]
            return [self.code.value(loop.Splat(v), node.dtype, lanes) for v in self.emit(node)]

        symbols = self.graph.free(node)
        if self.widenings(symbols).lanes == lanes:
            values = self.emit(node)
        else:
            values = self.once((node, lanes), symbols, splat, self.graph.is_pure(node))
        return values * (unroll // len(values))

    def build(self, node: Scalar) -> Values:
        widenings = self.widenings(self.graph.free(node))
        if own_dims(node) and not all(self.graph.is_regular(node, atom) for atom in widenings):
            return self.lane_by_lane(node, widenings)
        match node.kind:
            case "constant":
                return [self.code.constant(node.value, node.dtype, 1)]
            case "load":
                return self._load(node, widenings)
            case "store":
                return self._store(node, widenings)
            case "size":
                return self._size(node.data, widenings)
            case "cast" if node.args[0].kind == "size" and self._fits_lanes(node, widenings):
                sizes = self._size(node.args[0].data, widenings, I32)
                return [self.code.cast(size, node.dtype) for size in sizes]
            case "choose":
                return self._choose(node, widenings)
            case "check":
                return self._check(node, widenings)
            case "reduce":
                return self.reduce(node, widenings)
            case _ if (expanded := self._rewritten(node)) is not None:
                return self.emit(expanded)
            case _:
                args = [self.widened(a, widenings.lanes, widenings.unroll) for a in node.args]
                compute = partial(self.code.arithmetic, node.kind, dtype=node.dtype)
                return for_each(zip(*args, strict=True), lambda row: compute(*row))

    def _rewritten(self, node: Scalar) -> Scalar | None:
        """The node in instructions that the processor has.

        A product and a sum become an fma only if the product reads memory: a coordinate that is
        computed from indices must round as the reference does. Differences never do, since
        a * b - a * b must stay 0.
        """
        if node.kind == "add" and dtypes.is_float(node.dtype):
            for term, other in node.args, node.args[::-1]:
                if term.kind == "mul" and self.graph.reads_data(term):
                    return scalar.apply("fma", *term.args, other)
        return None

    @abstractmethod
    def reduce(self, node: Scalar, widenings: Widenings) -> Values: ...

    def _strides(self, value: Dim, widenings: Widenings) -> tuple[Dim, list[Dim]]:
        """How much `value` grows from lane to lane, and from the first copy to each."""
        lane, copies = dims.ZERO, [dims.ZERO] * widenings.unroll
        for atom, widening in widenings.items():
            stride = self.graph.stride(value, atom)
            assert stride is not None
            lane += stride * widening.offset(0, 1)
            if widening.unroll > 1:
                copies = [at + stride * widening.offset(c) for c, at in enumerate(copies)]
        return lane, copies

    def _access(
        self, address: Address, index: Dim, stride: Dim, widenings: Widenings
    ) -> tuple[loop.Buffer, Dim, Dim, Dim | None]:
        stride = self.stated(stride) if widenings.lanes > 1 else dims.ONE
        return address.buffer, self.stated(index), stride, widenings.count

    def _load(self, node: Scalar, widenings: Widenings) -> Values:
        code, address = self.code, cast(Address, node.data)
        lanes, (lane, copies) = widenings.lanes, self._strides(address.offset, widenings)

        def loads(stride: Dim) -> Values:
            def load(copy: Dim) -> loop.Value:
                access = self._access(address, address.offset + copy, stride, widenings)
                return code.value(loop.Load(*access), node.dtype, lanes)

            return for_each(copies, load)

        if lanes == 1 or not is_broadcast_stride(lane):
            return loads(lane)
        sides = self.code.versions(equal(lane, 1))
        return self.merge(
            node.dtype, widenings, (loads(dims.ONE if dense else lane) for dense in sides)
        )

    def _store(self, node: Scalar, widenings: Widenings) -> Values:
        address: Address = node.data
        lane, copies = self._strides(address.offset, widenings)
        values = self.widened(node.args[0], widenings.lanes, widenings.unroll)
        stored, lane, copies = self._as_stored(values, lane, copies, widenings)
        for copy, value in zip(copies, stored, strict=True):
            access = self._access(address, address.offset + copy, lane, widenings)
            self.code.add(loop.Store(value, *access))
        return values

    def _as_stored(
        self, values: Values, lane: Dim, copies: list[Dim], widenings: Widenings
    ) -> tuple[Values, Dim, list[Dim]]:
        """The vectors that a store writes, and where. A machine may rearrange them."""
        return values, lane, copies

    def _fits_lanes(self, node: Scalar, widenings: Widenings) -> bool:
        """Whether a size that is cast can be counted in 32-bit lanes, which are much the faster."""
        low, high = (size := node.args[0]).data.bounds()
        fits = node.dtype == I32 or (low >= -(2**31) and high < 2**31)
        return (
            fits and widenings.lanes > 1 and all(self.graph.is_regular(size, a) for a in widenings)
        )

    def _size(self, value: Dim, widenings: Widenings, dtype: DType = I64) -> Values:
        code, lanes = self.code, widenings.lanes
        lane, copies = self._strides(value, widenings)

        def size(value: Dim) -> loop.Value:
            one = code.cast(code.value(loop.Size(self.stated(value)), I64), dtype)
            return code.value(loop.Splat(one), dtype, lanes) if lanes > 1 else one

        firsts = [size(value + copy) for copy in copies]
        if lanes == 1:
            return firsts
        steps = code.arithmetic("mul", code.constant(range(lanes), dtype, lanes), size(lane))
        return [code.arithmetic("add", first, steps) for first in firsts]

    def active_lanes(self, count: Dim, lanes: int) -> loop.Value:
        code = self.code
        limit = code.cast(code.value(loop.Size(count), I64), I32)
        limits = code.value(loop.Splat(limit), I32, lanes)
        return code.arithmetic("lt", code.constant(range(lanes), I32, lanes), limits, dtype=BOOL)

    def _check(self, node: Scalar, widenings: Widenings) -> Values:
        condition, value = node.args
        lanes, count = widenings.lanes, widenings.count
        for holds in dict.fromkeys(self.widened(condition, lanes, widenings.unroll)):
            if count is not None:
                idle = self.code.arithmetic("not", self.active_lanes(count, lanes))
                holds = self.code.arithmetic("or", holds, idle)
            self.code.add(loop.Check(holds, node.data))
        return self.widened(value, lanes, widenings.unroll)

    def merge(self, dtype: DType, widenings: Widenings, sides: Iterable[Values]) -> Values:
        """The values of whichever branch ran. `sides` must emit each inside its branch."""
        slots = self.code.local(widenings.unroll, dtype, widenings.lanes)
        for values in sides:
            for c, value in enumerate(values):
                self.code.store_to(value, slots + c)
        return [self.code.load_from(slots + c) for c in range(widenings.unroll)]

    def least(self, slack: Dim, widenings: Widenings) -> Dim:
        """The least value in any lane and copy of `slack`, the dim of a test `slack >= 0`."""
        for atom, widening in widenings.items():
            if int(stride := self.graph.stride(slack, atom) or 0) < 0:
                last = widening.lanes - 1 + (widening.unroll - 1) * widening.distance
                slack += stride * (last if widening.count is None else widening.count - 1)
        return slack

    def _choose(self, node: Scalar, widenings: Widenings) -> Values:
        assumed = frozenset[Condition]().union(*(scope.assumed for scope in self.code.scopes))
        slacks = [condition.slack for condition in node.data if condition not in assumed]

        def side(first: bool) -> Values:
            return self.widened(node.args[not first], widenings.lanes, widenings.unroll)

        def everywhere(slacks: Iterable[Dim]) -> Iterator[bool]:
            return self.code.versions(
                *(at_least(self.dim(self.least(s, widenings)), 0) for s in slacks)
            )

        def sides() -> Iterator[Values]:
            mixed = [slack for slack in slacks if not self._is_uniform(slack, widenings)]
            for holds in everywhere(slacks):
                if holds or not mixed:
                    yield side(holds)
                    continue
                if not any(
                    widenings[a].lanes > 1
                    for s in mixed
                    for a in self.graph.symbols(s) & widenings.keys()
                ):
                    yield self._copy_by_copy(node, widenings)
                    continue
                for fails in everywhere([-mixed[0] - 1]):
                    yield side(False) if fails else self.lane_by_lane(node, widenings)

        return self.merge(node.dtype, widenings, sides()) if slacks else side(True)

    def _is_uniform(self, slack: Dim, widenings: Widenings) -> bool:
        """Whether `slack >= 0` is the same in all lanes, as when its border is between vectors."""
        moving = [atom for atom in widenings if atom in self.graph.symbols(slack)]
        if len(moving) != 1:
            return not moving
        parts, widening = slack.split(moving[0]), widenings[moving[0]]
        if (
            parts is None
            or parts[0] not in (1, -1)
            or widening.count is not None
            or not widening.aligned
        ):
            return False
        return (parts[1] + (parts[0] == -1)).is_multiple_of(widening.step)

    def _copy_by_copy(self, node: Scalar, widenings: Widenings) -> Values:
        values: Values = []
        unrolled = {atom: each for atom, each in widenings.items() if each.unroll > 1}
        for c in range(widenings.unroll):
            with self.code.scope({a: a.dim + s.offset(c) for a, s in unrolled.items()}):
                single = {a: replace(s, unroll=1) for a, s in unrolled.items()}
                self.code.scopes[-1].defines.update(single)
                values += self.emit(node)
        return values

    def lane_by_lane(self, node: Scalar, widenings: Widenings) -> Values:
        """Scalarizes what no vector instruction does: a loop computes the lanes one by one."""
        code, lanes, unroll = self.code, widenings.lanes, widenings.unroll
        count = widenings.count
        slots = code.local(lanes * unroll, node.dtype)
        with code.loop("copy", unroll) as copy, code.loop("lane", count or lanes) as lane:
            moved = {a: a.dim + s.offset(copy, lane) for a, s in widenings.items()}
            with code.scope(moved):
                code.store_to(self.emit(node)[0], slots + (copy * lanes + lane))
        loads = (loop.Load(slots.buffer, dims.dim(c * lanes), count=count) for c in range(unroll))
        return [code.value(load, node.dtype, lanes) for load in loads]
