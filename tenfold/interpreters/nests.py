"""Runs `loop.nest` and the ops of scalar bodies, on many indices at once.

Each counter is a NumPy array along an axis of its own, so a value has just the axes that it depends
on. A mask tells which indices are in effect inside a choice, or under an extent that varies.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from xdsl.ir import Region

from tenfold.dialects import loop
from tenfold.dialects.loop.nests import yielded_scalar
from tenfold.interpreters.memory import Frame, Pointer, invalid
from tenfold.interpreters.races import RaceDetector
from tenfold.interpreters.values import arithmetic
from tenfold.ir import expression
from tenfold.ir.dtypes import Array
from tenfold.shapes.dims import Atom, Dim
from tenfold.shapes.facts import Condition

_MOST_INDICES = 2**20
"""How many indices one batch may have."""

_COMBINERS = {"sum": np.add, "prod": np.multiply, "min": np.minimum}


@dataclass(frozen=True)
class NestRunner:
    frame: Frame
    fail: Callable[[str], None]
    """Records the reason of a check that does not hold."""
    mask: Any = True
    axes: int = 1
    """How many array axes are in use. The last is a value's one lane; each counter adds one in front."""
    indices: int = 1
    """How many indices the counters so far cover in one batch."""
    detectors: tuple[tuple[RaceDetector, Any], ...] = ()
    """One for each op around that stores, with the numbers of its iterations in this batch."""

    def run(self, op: Any) -> None:
        match op:
            case loop.Nest():
                for inner in self._batches(op):
                    inner._region(op.body)
            case loop.Store():
                self._store(op)
            case loop.Let() | loop.Bind():
                size = (
                    self.frame[id(op.value)] if isinstance(op, loop.Bind) else self._dim(op.value)
                )
                if np.any((size < 0) & self.mask):
                    raise invalid(op, f"out of range: {np.min(size)}")
                self.frame[op.symbol.name] = size
            case loop.Yield():
                pass
            case _:
                self.frame[id(op.results[0])] = self._value(op)

    def _region(self, region: Region) -> None:
        for op in region.block.ops:
            self.run(op)

    def _term(self, region: Region) -> Array:
        self._region(region)
        return self.frame[id(yielded_scalar(region))]

    def _value(self, op: loop.Op) -> Array:
        operands, dtype = [self.frame[id(value)] for value in op.operands], op.element.dtype
        match op:
            case loop.Constant():
                return op.value.array.reshape(1)
            case loop.Size():
                return np.atleast_1d(np.asarray(self._dim(op.value), dtype))
            case loop.Load():
                data, index = self._access(op)
                return data[index] if data.size else np.zeros(1, dtype)
            case loop.Checked():
                if np.any(~operands[1] & self.mask):
                    self.fail(op.reason)
                return operands[0]
            case loop.Choose():
                return self._choose(op)
            case loop.Reduce():
                return self._reduce(op)
            case _:
                assert isinstance(op, loop.Arithmetic)
                return arithmetic(op)(*operands)

    def _holds(self, test: Condition) -> Any:
        slack = np.asarray(self._dim(test.slack))
        return slack == 0 if test.relation == "==" else slack >= 0

    def _choose(self, op: loop.Choose) -> Array:
        holds: Any = np.True_
        for test in op.conditions:
            holds = holds & self._holds(test)
        sides = [
            replace(self, mask=mask)._term(region) if mask.any() else np.zeros(1, op.element.dtype)
            for region, mask in ((op.then, holds & self.mask), (op.otherwise, ~holds & self.mask))
        ]
        return np.where(holds, *sides)

    def _reduce(self, op: loop.Reduce) -> Array:
        dtype, combine = op.element.dtype, _COMBINERS.get(op.kind, np.maximum)
        total = identity = np.full(1, expression.identity(op.kind, dtype).value, dtype)
        for inner in self._batches(op):
            counters = [self.frame[each.counter.name] for each in op.ranges]
            terms = np.broadcast_arrays(
                np.where(inner.mask, inner._term(op.body), identity), *counters
            )[0]
            # With the terms on the last axis, NumPy sums them pairwise.
            rows = np.moveaxis(terms.reshape(-1, *terms.shape[len(counters) :]), 0, -1)
            total = combine(total, combine.reduce(np.ascontiguousarray(rows), -1, dtype))
        return total

    def _batches(self, op: loop.Nest | loop.Reduce) -> Iterator[Self]:
        """Sets the counters to each batch of indices in turn, last batch first."""
        ranges, detector = op.ranges, RaceDetector(op)
        extents = [self._dim(each.extent) for each in ranges]
        for each, extent in zip(ranges, extents, strict=True):
            if np.any((extent < 0) & self.mask):
                raise invalid(op, f"the extent {each.extent} is negative: {np.min(extent)}")
        stops = [int(np.max(np.where(self.mask, extent, 0))) for extent in extents]
        lengths: list[int] = []
        for stop in reversed(stops):
            room = _MOST_INDICES // (self.indices * math.prod(lengths))
            lengths.insert(0, max(min(stop, room), 1))
        axes, indices = self.axes + len(ranges), self.indices * math.prod(lengths)
        starts = (range(0, stop, n)[::-1] for stop, n in zip(stops, lengths, strict=True))
        for firsts in itertools.product(*starts):
            mask, iteration = self.mask, 0
            for axis, (each, first) in enumerate(zip(ranges, firsts, strict=True)):
                counter = np.arange(first, min(first + lengths[axis], stops[axis]))
                counter = self.frame[each.counter.name] = counter.reshape(
                    -1, *[1] * (axes - axis - 1)
                )
                iteration = iteration * stops[axis] + counter if detector.is_needed else 0
                if np.ndim(extents[axis]):
                    mask = mask & (counter < extents[axis])
            detectors = self.detectors + ((detector, iteration),) * detector.is_needed
            yield replace(self, mask=mask, axes=axes, indices=indices, detectors=detectors)
        detector.check()

    def _access(self, op: loop.Load | loop.Store) -> tuple[Array, Array]:
        """The memory and the positions in it. Those that are not in effect may be any valid one."""
        pointer: Pointer = self.frame[id(op.buffer)]
        data = pointer.memory[op.buffer.type.dtype]
        index = self._positions(op, pointer)
        outside = self._expect_inside(op, index, data.size)
        for detector, iteration in self.detectors:
            detector.record(op, index, iteration, self.mask)
        return data, np.where(outside, 0, index)

    def _positions(self, op: loop.Load | loop.Store, pointer: Pointer) -> Array:
        return np.atleast_1d(pointer.start + self._dim(op.index))

    def _expect_inside(self, op: loop.Op, index: Array, size: int) -> Array:
        """Returns which of the positions that are not in effect lie outside."""
        outside = (index < 0) | (index >= size)
        if (wrong := outside & self.mask).any():
            position = np.broadcast_to(index, wrong.shape)[wrong][0]
            raise invalid(op, f"element {position} is outside a buffer of {size}")
        return outside

    def _store(self, op: loop.Store) -> None:
        data, index = self._access(op)
        self.frame[id(op.buffer)].expect_writable(op)
        index, value, mask = np.broadcast_arrays(index, self.frame[id(op.value)], self.mask)
        data[index[mask]] = value[mask]

    def _dim(self, size: Dim) -> Any:
        """An int, or an array if it depends on a counter."""
        return sum(c * math.prod(map(self._atom, atoms)) for atoms, c in size.terms.items())

    def _atom(self, atom: Atom) -> Any:
        if atom.kind == "symbol":
            return self.frame[atom.name]
        if all(isinstance(self.frame[symbol.name], int) for symbol in atom.symbols):
            return atom.evaluate(self.frame)
        first, *rest = (np.asarray(self._dim(arg), np.int64) for arg in atom.args)
        match atom.kind:
            case "scale":
                return np.floor(first.astype(np.float32) * np.float32(atom.name)).astype(np.int64)
            case "floordiv":
                return np.floor_divide(first, rest[0])
            case "broadcast":
                return np.where(first == 1, rest[0], first)
            case "min":
                return np.minimum(first, rest[0])
            case "max":
                return np.maximum(first, rest[0])
