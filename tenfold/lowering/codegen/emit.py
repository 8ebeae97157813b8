"""Turns scalar expressions into loop IR.

Each node is emitted once, in the outermost scope that defines all it depends on. If it depends on
a counter that is spread over lanes or copies, it becomes vectors, one for each copy.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from typing import Literal, TypeVar, cast

from tenfold.dialects import dims, dtypes, loop, scalar
from tenfold.dialects.dims import Atom, Dim, DimLike
from tenfold.dialects.dtypes import BOOL, I32, I64, DType
from tenfold.dialects.facts import Condition, at_least, equal
from tenfold.dialects.scalar import Scalar
from tenfold.lowering.codegen import maths, shuffles
from tenfold.lowering.codegen.code import Code, Memory, Spread, atom_of
from tenfold.lowering.codegen.graph import Graph, Loop, is_broadcast_stride, own_dims

T = TypeVar("T")

Values = list[loop.Value]
"""One for each copy, or one that serves all."""

Spreads = dict[Atom, Spread]

_AHEAD = 256
"""How many bytes ahead a transpose prefetches: it reads more rows than the processor follows."""


def lanes_of(spreads: Spreads) -> int:
    return max((spread.lanes for spread in spreads.values()), default=1)


def copies_of(spreads: Spreads) -> int:
    return max((spread.copies for spread in spreads.values()), default=1)


def count_of(spreads: Spreads) -> Dim | None:
    return next((spread.count for spread in spreads.values() if spread.count is not None), None)


class Emitter:
    """Emits every kind of node but reductions, which `reductions.ReducingEmitter` adds."""

    def __init__(self, code: Code) -> None:
        self.code = code
        self.graph = Graph(code)

    # Placement

    def _depth(self, symbols: frozenset[Atom], pure: bool) -> tuple[int, int]:
        """The outermost scope whose values can be reused, and that in which a new one can go."""
        scopes = self.code.scopes
        place = None
        for depth in range(len(scopes) - 1, 0, -1):
            scope = scopes[depth]
            if scope.fence == "values" or not symbols.isdisjoint(scope.defines):
                return depth, place or depth
            if scope.fence == "hoisting" or (scope.fence == "effects" and not pure):
                place = place or depth
        return 0, place or 0

    def once(
        self, key: Hashable, symbols: frozenset[Atom], build: Callable[[], T], pure: bool = False
    ) -> T:
        scopes = self.code.scopes
        first, place = self._depth(symbols, pure)
        for scope in scopes[first:]:
            if key in scope.emitted:
                return scope.emitted[key]
        self.code.scopes = scopes[: place + 1]
        result = scopes[place].emitted[key] = build()
        self.code.scopes = scopes
        return result

    def spreads(self, symbols: frozenset[Atom]) -> Spreads:
        """Those of `symbols` that take several values at once."""
        found = {
            a: s for scope in self.code.scopes for a, s in scope.defines.items() if a in symbols
        }
        return {a: s for a, s in found.items() if s.lanes > 1 or s.copies > 1}

    def pin(self, node: Scalar) -> Scalar:
        """Emits a node here and now, and returns one that stands for its value from then on."""
        with self.code.scope():
            values = self.emit(node)
        return self.wrap(values)

    def wrap(self, values: Values) -> Scalar:
        """A node for values that exist already. It must not outlive the current scope."""
        token = atom_of(self.code.symbol("pin"))
        scope = self.code.scopes[-1]
        scope.defines[token] = Spread(values[0].type.lanes, len(values))
        node = Scalar.get("pinned", values[0].type.dtype, data=token)
        scope.emitted[node] = values
        return node

    def run(self, *nodes: Scalar) -> None:
        """Emits stores here and now."""
        with self.code.scope():
            for node in nodes:
                self.emit(node)

    def dim(self, value: Dim) -> Dim:
        """`value`, with the data that it depends on computed and named."""
        names: dict[str, Dim] = {}
        for atom in sorted(value.symbols.intersection(self.code.derived), key=str):
            data = self.code.derived[atom]
            names[atom.name] = self.once(
                atom,
                self.graph.free(data),
                lambda data=data: self.code.bind("at", self.emit(data)[0]),
            )
        return value.substitute(names)

    # Nodes

    def emit(self, node: Scalar) -> Values:
        return self.once(
            node, self.graph.free(node), lambda: self._build(node), self.graph.is_pure(node)
        )

    def widened(self, node: Scalar, lanes: int, copies: int = 1) -> Values:
        """The node's values, in this many lanes and copies."""

        def splat() -> Values:
            if node.kind == "constant":
                return [self.code.constant(node.value, node.dtype, lanes)]
            return [self.code.value(loop.Splat(v), node.dtype, lanes) for v in self.emit(node)]

        symbols = self.graph.free(node)
        if lanes_of(self.spreads(symbols)) == lanes:
            values = self.emit(node)
        else:
            values = self.once((node, lanes), symbols, splat, self.graph.is_pure(node))
        return values * (copies // len(values))

    def _build(self, node: Scalar) -> Values:
        spreads = self.spreads(self.graph.free(node))
        if own_dims(node) and not all(self.graph.is_regular(node, atom) for atom in spreads):
            return self.lane_by_lane(node, spreads)
        match node.kind:
            case "constant":
                return [self.code.constant(node.value, node.dtype, 1)]
            case "load":
                return self._load(node, spreads)
            case "store":
                return self._store(node, spreads)
            case "size":
                return self._size(node.data, spreads)
            case "cast" if node.args[0].kind == "size" and self._fits_lanes(node, spreads):
                sizes = self._size(node.args[0].data, spreads, I32)
                if node.dtype == I32:
                    return sizes
                return [self.code.arithmetic("cast", size, dtype=node.dtype) for size in sizes]
            case "choose":
                return self._choose(node, spreads)
            case "check":
                return self._check(node, spreads)
            case "reduce":
                return self.reduce(node, spreads)
            case "sin" | "cos" if node.dtype == dtypes.F32 and lanes_of(spreads) > 1:
                return self._sine(node, spreads)
            case _ if (expanded := self._rewritten(node)) is not None:
                return self.emit(expanded)
            case _:
                args = [self.widened(a, lanes_of(spreads), copies_of(spreads)) for a in node.args]
                return [
                    self.code.arithmetic(node.kind, *row, dtype=node.dtype)
                    for row in zip(*args, strict=True)
                ]

    def _rewritten(self, node: Scalar) -> Scalar | None:
        """The node in instructions that the processor has.

        Only data is contracted: a coordinate that is computed from indices must round as the
        reference does. Nor are differences, since a * b - a * b must stay 0.
        """
        if node.kind == "add" and dtypes.is_float(node.dtype):
            for term, other in node.args, node.args[::-1]:
                if term.kind == "mul" and self.graph.reads_data(term):
                    return scalar.apply("fma", *term.args, other)
        return maths.expand(node)

    def _sine(self, node: Scalar, spreads: Spreads) -> Values:
        """Only a vector that holds a huge angle pays for libm."""
        code, (x,) = self.code, node.args
        is_far = abs(x) > maths.SINE_RANGE
        near = self.emit(maths.sine(x, node.kind == "cos"))
        flags = reduce(lambda a, b: code.arithmetic("or", a, b), self.emit(is_far.to(I32)))
        found = code.arithmetic("cast", code.value(loop.Fold("add", flags), I32), dtype=BOOL)

        def mended() -> Values:
            rows = zip(self.emit(is_far), self.emit(x), near, strict=True)
            return [
                code.arithmetic("select", far, code.arithmetic(node.kind, a), y)
                for far, a, y in rows
            ]

        return self.merge(
            node.dtype, spreads, (mended() if rare else near for rare in code.when_true(found))
        )

    def reduce(self, node: Scalar, spreads: Spreads) -> Values:
        raise NotImplementedError

    def _strides(self, value: Dim, spreads: Spreads) -> tuple[Dim, Dim]:
        """How much `value` grows from lane to lane, and from copy to copy."""
        lane = copy = dims.ZERO
        for atom, spread in spreads.items():
            stride = self.graph.stride(value, atom)
            assert stride is not None
            lane += stride * (spread.lanes > 1)
            copy += stride * spread.distance * (spread.copies > 1)
        return lane, copy

    def _access(
        self, memory: Memory, index: Dim, stride: Dim, spreads: Spreads
    ) -> tuple[loop.Buffer, Dim, Dim, Dim | None]:
        stride = self.code.dim(self.dim(stride)) if lanes_of(spreads) > 1 else dims.ONE
        return memory.buffer, self.code.dim(self.dim(index)), stride, count_of(spreads)

    def _load(self, node: Scalar, spreads: Spreads) -> Values:
        code, memory = self.code, cast(Memory, node.data)
        lanes, copies, count = lanes_of(spreads), copies_of(spreads), count_of(spreads)
        lane, copy = self._strides(memory.offset, spreads)

        def loads(stride: Dim, distance: Dim) -> Values:
            places = (memory.offset + distance * c for c in range(copies))
            accesses = (self._access(memory, place, stride, spreads) for place in places)
            return [code.value(loop.Load(*access), node.dtype, lanes) for access in accesses]

        def at(offset: DimLike) -> Dim:
            return code.dim(self.dim(memory.offset + offset))

        def run(offset: Dim, length: int, used: Dim | None = None) -> loop.Value:
            return code.value(loop.Load(memory.buffer, at(offset), count=used), node.dtype, length)

        if lanes > 1 and lane == 2:

            def half(c: int, start: int) -> loop.Value:
                return run(
                    copy * c + start, lanes, None if count is None else 2 * count - 1 - start
                )

            return [
                shuffles.every_other(code, half(c, 0), half(c, lanes - 1)) for c in range(copies)
            ]
        if lanes == copies > 1 and copy == 1 and lane != 1 and count is None:
            for c in range(copies):
                code.add(loop.Prefetch(memory.buffer, at(lane * c + _AHEAD // node.dtype.itemsize)))
            return shuffles.transposed(
                code, lanes, lambda row, first, n: run(lane * row + first, n)
            )
        if lanes == 1 or not is_broadcast_stride(lane):
            return loads(lane, copy)
        sides = self.code.branches(equal(lane, 1))
        return self.merge(
            node.dtype, spreads, (loads(dims.ONE if dense else lane, copy) for dense in sides)
        )

    def _store(self, node: Scalar, spreads: Spreads) -> Values:
        memory: Memory = node.data
        lane, copy = self._strides(memory.offset, spreads)
        values = self.widened(node.args[0], lanes_of(spreads), copies_of(spreads))
        stored, lanes = values, lanes_of(spreads)
        if (lane, copy, len(values)) == (2, 1, 2) and lanes > 1 and count_of(spreads) is None:
            stored, lane, copy = shuffles.interleave(self.code, *values), dims.ONE, dims.dim(lanes)
        for c, value in enumerate(stored):
            access = self._access(memory, memory.offset + copy * c, lane, spreads)
            self.code.add(loop.Store(value, *access))
        return values

    def _fits_lanes(self, node: Scalar, spreads: Spreads) -> bool:
        """Whether a size that is cast can be counted in 32-bit lanes, which are much the faster."""
        low, high = (size := node.args[0]).data.bounds()
        fits = node.dtype == I32 or (low >= -(2**31) and high < 2**31)
        return (
            fits and lanes_of(spreads) > 1 and all(self.graph.is_regular(size, a) for a in spreads)
        )

    def _size(self, value: Dim, spreads: Spreads, dtype: DType = I64) -> Values:
        code, lanes = self.code, lanes_of(spreads)
        lane, copy = self._strides(value, spreads)

        def size(value: Dim) -> loop.Value:
            one = code.value(loop.Size(code.dim(self.dim(value))), I64)
            one = one if dtype == I64 else code.arithmetic("cast", one, dtype=dtype)
            return code.value(loop.Splat(one), dtype, lanes) if lanes > 1 else one

        firsts = [size(value + copy * c) for c in range(copies_of(spreads))]
        if lanes == 1:
            return firsts
        steps = code.arithmetic("mul", code.constant(range(lanes), dtype, lanes), size(lane))
        return [code.arithmetic("add", first, steps) for first in firsts]

    def active_lanes(self, count: Dim, lanes: int) -> loop.Value:
        code = self.code
        limit = code.arithmetic("cast", code.value(loop.Size(count), I64), dtype=I32)
        limits = code.value(loop.Splat(limit), I32, lanes)
        return code.arithmetic(
            "lt", self.code.constant(range(lanes), I32, lanes), limits, dtype=BOOL
        )

    def _check(self, node: Scalar, spreads: Spreads) -> Values:
        condition, value = node.args
        lanes, count = lanes_of(spreads), count_of(spreads)
        for holds in self.widened(condition, lanes):
            if count is not None:
                idle = self.code.arithmetic("not", self.active_lanes(count, lanes))
                holds = self.code.arithmetic("or", holds, idle)
            self.code.add(loop.Check(holds, node.data))
        return self.widened(value, lanes, copies_of(spreads))

    def merge(self, dtype: DType, spreads: Spreads, sides: Iterable[Values]) -> Values:
        """The values of whichever branch ran. `sides` must emit each inside its branch."""
        slots = self.code.local(copies_of(spreads), dtype, lanes_of(spreads))
        for values in sides:
            for c, value in enumerate(values):
                self.code.store(value, slots + c)
        return [self.code.load(slots + c) for c in range(copies_of(spreads))]

    def least(self, slack: Dim, spreads: Spreads) -> Dim:
        """The least that `slack` is in any lane and copy."""
        for atom, spread in spreads.items():
            if int(stride := self.graph.stride(slack, atom) or 0) < 0:
                last = spread.lanes - 1 + (spread.copies - 1) * spread.distance
                slack += stride * (last if spread.count is None else spread.count - 1)
        return slack

    def _choose(self, node: Scalar, spreads: Spreads) -> Values:
        assumed = frozenset[Condition]().union(*(scope.assumed for scope in self.code.scopes))
        slacks = [condition.slack for condition in node.data if condition not in assumed]

        def side(first: bool) -> Values:
            return self.widened(node.args[not first], lanes_of(spreads), copies_of(spreads))

        def everywhere(slacks: Iterable[Dim]) -> Iterator[bool]:
            return self.code.branches(
                *(at_least(self.dim(self.least(s, spreads)), 0) for s in slacks)
            )

        def sides() -> Iterator[Values]:
            mixed = [slack for slack in slacks if not self._is_uniform(slack, spreads)]
            for holds in everywhere(slacks):
                if holds or not mixed:
                    yield side(holds)
                    continue
                if not any(
                    spreads[a].lanes > 1
                    for s in mixed
                    for a in self.graph.symbols(s) & spreads.keys()
                ):
                    yield self._copy_by_copy(node, spreads)
                    continue
                for fails in everywhere([-mixed[0] - 1]):
                    yield side(False) if fails else self.lane_by_lane(node, spreads)

        return self.merge(node.dtype, spreads, sides()) if slacks else side(True)

    def _is_uniform(self, slack: Dim, spreads: Spreads) -> bool:
        """Whether `slack >= 0` is the same in all lanes, as when its border is between vectors."""
        moving = [atom for atom in spreads if atom in self.graph.symbols(slack)]
        if len(moving) != 1:
            return not moving
        parts, spread = slack.split(moving[0]), spreads[moving[0]]
        if (
            parts is None
            or parts[0] not in (1, -1)
            or spread.count is not None
            or not spread.aligned
        ):
            return False
        return (parts[1] + (parts[0] == -1)).is_multiple_of(spread.step)

    def _copy_by_copy(self, node: Scalar, spreads: Spreads) -> Values:
        values: Values = []
        for c in range(copies_of(spreads)):
            with self.code.scope(
                {a: a.dim + c * s.distance for a, s in spreads.items() if s.copies > 1}
            ):
                values += self.emit(node)
        return values

    def lane_by_lane(self, node: Scalar, spreads: Spreads) -> Values:
        """The way out for what no vector instruction does: a scalar loop over the lanes."""
        code, lanes, copies = self.code, lanes_of(spreads), copies_of(spreads)
        count = count_of(spreads)
        slots = code.local(lanes * copies, node.dtype)
        with code.loop("copy", copies) as copy, code.loop("lane", count or lanes) as lane:
            moved = {
                a: a.dim + copy * s.distance + lane * (s.lanes > 1) for a, s in spreads.items()
            }
            with code.scope(moved):
                code.store(self.emit(node)[0], slots + (copy * lanes + lane))
        loads = (loop.Load(slots.buffer, dims.dim(c * lanes), count=count) for c in range(copies))
        return [code.value(load, node.dtype, lanes) for load in loads]

    # Loops

    @contextmanager
    def looping(
        self,
        over: Loop,
        start: DimLike = 0,
        stop: DimLike | None = None,
        spread: Spread | None = None,
        unroll: bool = False,
        end: Literal["even", "masked", "overlapped"] = "even",
    ) -> Generator[Spread]:
        """A last step that would pass `stop` is masked, or moves back over the one before it."""
        code, spread = self.code, spread or Spread()
        first, last = (
            self.dim(dims.dim(bound)) for bound in (start, over.extent if stop is None else stop)
        )
        is_renamed = len(over.counters) > 1 or end == "overlapped"
        counter = code.symbol("i", over.extent) if is_renamed else over.counter.dim
        with code.counting(counter, first, last, spread.step, unroll) as scope:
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
            if lanes > 1 and (copies := int(whole - border) // lanes) > 1:
                rest = replace(spread, copies=copies, aligned=False)
        if whole != border:
            with self.looping(over, border, whole, rest) as own:
                yield own
        if whole != stop:
            with self.looping(over, whole, stop, Spread(lanes), end="masked") as own:
                yield own
