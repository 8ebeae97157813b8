"""Runs a `loop.grid`: the threads of many blocks in step, each along an axis of NumPy's arrays.

Threads in step would hide a missing barrier, so their accesses are logged and compared at each one.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tenfold.dialects import loop
from tenfold.dialects.loop.grids import MOST_GROUPS
from tenfold.dialects.loop.pipelines import CHUNK_BYTES, GROUP_ROWS, ROW_BYTES, is_staged
from tenfold.interpreters.memory import Frame, Memory, Pointer, invalid
from tenfold.interpreters.nests import NestRunner
from tenfold.interpreters.races import RaceDetector
from tenfold.interpreters.values import fold
from tenfold.ir.dtypes import F16, F32, F64, Array

_MOST_THREADS = 2**15
"""How many threads one batch of blocks may have."""
_NO_BARRIER = "another thread writes, with no barrier between"

_Arrivals = dict[int, tuple[loop.Arrive, int]]
"""For each group of blocks: where they arrive, and how many are still to come."""


def run_grid(op: loop.Grid, frame: Frame, fail: Callable[[str], None]) -> None:
    count, batch = op.count.evaluate(frame), _MOST_THREADS // op.threads
    if count < 0:
        raise invalid(op, f"the count {op.count} is negative: {count}")
    blocks = RaceDetector(op, "another block writes", (loop.Local, loop.Shared, loop.Stage))
    threads = RaceDetector(op, _NO_BARRIER, (loop.Local, loop.Stage))
    thread, arrivals = np.arange(op.threads).reshape(-1, 1), _Arrivals()
    for first in reversed(range(0, count, batch)):
        block = np.arange(first, min(first + batch, count)).reshape(-1, 1, 1)
        own = frame | {op.block.name: block, op.thread.name: thread}
        detectors = (blocks, block), (threads, thread)
        shape = len(block), op.threads, 1
        runner = _GridRunner(own, fail, np.True_, 3, math.prod(shape), detectors, shape, arrivals)
        for inner in op.body.block.ops:
            runner.run(inner)
        threads.check()
    blocks.check()
    for group, (arrive, missing) in arrivals.items():
        if missing:
            raise invalid(
                arrive, f"too {'few' if missing > 0 else 'many'} blocks join group {group}"
            )


@dataclass
class _Slices(Pointer):
    """A memory in which each thread, or each block, has a slice of its own."""

    number: Any = 0
    size: int = 0
    """The bytes of a slice."""


@dataclass(frozen=True)
class _GridRunner(NestRunner):
    shape: tuple[int, int, int] = (1, 1, 1)
    """The blocks, the threads and one lane."""
    arrivals: _Arrivals = field(default_factory=_Arrivals)
    nests: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    def run(self, op: Any) -> None:
        match op:
            case loop.For():
                self._for(op)
            case loop.If():
                holds: Any = np.True_
                for condition in op.conditions:
                    cases = (self._holds(case) for case in condition.cases)
                    holds = holds & np.any(np.broadcast_arrays(*cases), 0)
                for region, side in (op.then, holds), (op.otherwise, ~holds):
                    if (mask := side & self.mask).any():
                        replace(self, mask=mask)._region(region)
            case loop.Barrier():
                self._whole_blocks(op)
                self.detectors[1][0].check()
            case loop.Nest(parallel=True):
                self._shared_nest(op)
            case loop.Check():
                if np.any(~self.frame[id(op.condition)] & self.mask):
                    self.fail(op.reason)
            case loop.Store():
                NestRunner.run(self._counted(op, op.value.type.lanes), op)
            case loop.Pipeline():
                self._pipeline(op)
            case loop.Fetch():
                self._fetch(op)
            case loop.Multiply():
                self._multiply(op)
            case loop.Prefetch():
                pass
            case _:
                super().run(op)

    def _for(self, op: loop.For) -> None:
        counter, stop = np.asarray(self._dim(op.start)), self._dim(op.stop)
        while (mask := (counter < stop) & self.mask).any():
            self.frame[op.counter.name] = counter if counter.ndim else int(counter)
            replace(self, mask=mask)._region(op.body)
            counter = counter + op.step

    def _whole_blocks(self, op: loop.Op) -> Array:
        """The mask of the blocks that are here, for an op that needs all of a block's threads."""
        mask = np.broadcast_to(self.mask, self.shape)
        if np.any(mask != mask[:, :1]):
            raise invalid(op, "only some threads of a block reach it")
        return mask[:, :1]

    def _shared_nest(self, op: loop.Nest) -> None:
        """Each iteration counts as a thread of its own, since any may run it."""
        number, blocks = next(self.nests), self._whole_blocks(op)
        for inner in replace(self, mask=blocks, indices=len(blocks))._batches(op):
            by_block, (threads, _), *own = inner.detectors
            agent = (number << 40) + (own[0][1] if own else 0)
            replace(inner, detectors=(by_block, (threads, agent), *own))._region(op.body)

    def _pipeline(self, op: loop.Pipeline) -> None:
        blocks, count, step = self._whole_blocks(op), self._dim(op.count), 0
        feeder, shape = np.arange(op.feeders).reshape(-1, 1), (len(blocks), op.feeders, 1)
        while (mask := (step < count) & blocks).any():
            stage = _slices((len(blocks), 1, 1), op.size)
            self.frame.update({op.step.name: step, op.feeder.name: feeder, loop.Stage: stage})
            feeders = RaceDetector(op, "another feeder writes", (loop.Local,))
            detectors = self.detectors[0], (feeders, feeder)
            replace(self, mask=mask, shape=shape, detectors=detectors)._region(op.feed)
            feeders.check()
            replace(self, mask=mask)._region(op.use)
            step += 1

    def _span(self, op: loop.Op, buffer: loop.Buffer, offsets: Array) -> tuple[Array, Array]:
        """The memory, and the positions in it of these offsets, which lie along the last axis."""
        pointer: Pointer = self.frame[id(buffer)]
        data = pointer.memory[buffer.type.dtype]
        index = self._placed(op, buffer, pointer, pointer.start + offsets)
        return data, np.where(self._expect_inside(op, index, data.size), 0, index)

    def _fetch(self, op: loop.Fetch) -> None:
        offsets, inside = np.arange(op.count), self
        taken, itemsize = offsets, op.stage.type.dtype.itemsize
        if op.packed:
            inside = self = replace(self, mask=self._whole_blocks(op))
            taken = offsets ^ offsets * itemsize // ROW_BYTES % GROUP_ROWS * CHUNK_BYTES // itemsize
        for test in op.conditions:
            inside = replace(inside, mask=inside.mask & self._holds(test))
        source, positions = inside._span(op, op.source, self._dim(op.position) + taken)
        values = np.where(inside.mask, source[positions], 0) if source.size else np.zeros(1)
        stage, index = self._span(op, op.stage, self._dim(op.index) + offsets)
        index, values, mask = np.broadcast_arrays(index, values, self.mask)
        stage[index[mask]] = values[mask]

    def _multiply(self, op: loop.Multiply) -> None:
        blocks, (count, threads, _) = replace(self, mask=self._whole_blocks(op)), self.shape
        depth, quarter, rows = op.depth, op.columns // 4, threads // 2

        def read(runner: _GridRunner, buffer: loop.Buffer, offsets: Array) -> Array:
            data, index = runner._span(op, buffer, offsets.ravel())
            values = data[index].astype(F16) if op.b.type.dtype == F16 else data[index]
            return values.astype(F64)

        offsets = np.arange(op.parts * (depth if op.transposed else op.columns) * depth)
        offsets = offsets.reshape(depth, depth).T[: op.columns] if op.transposed else offsets
        b = read(blocks, op.b, offsets).reshape(count, op.parts, -1, depth).sum(1)
        if not is_staged(op.a):  # From [w, g, t, r, j, e] to rows [w, r, g] of [j, t, e].
            own = read(self, op.a, np.arange(depth // 2))
            own = own.reshape(count, -1, 8, 4, 2, 8, depth // 32)
            a = own.transpose(0, 1, 4, 2, 5, 3, 6)
        elif op.a.type.dtype.itemsize > op.b.type.dtype.itemsize:  # From [tile, row, j, e, t].
            tiles = read(blocks, op.a, np.arange(rows * depth)).reshape(count, 2, rows, 4, 2, 4)
            a = tiles.transpose(0, 2, 1, 3, 5, 4)
        else:
            a = read(blocks, op.a, np.arange(rows * depth))
        # From rows [w, r, g] of [j, t, e] to threads [w, g, t] with [r, j, e].
        used = depth // 4 * op.quarters
        product = a.reshape(count, rows, depth)[..., :used] @ b[..., :used].swapaxes(1, 2)
        product = product.reshape(count, -1, 2, 8, quarter // 2, 4, 2)
        product = product.transpose(0, 1, 3, 5, 2, 4, 6).reshape(count, threads, -1)
        sums, index = self._span(op, op.sums, np.arange(2 * quarter))
        mask = np.broadcast_to(self.mask, index.shape)
        if op.b.type.dtype == F32:  # The rest of an infinity is NaN.
            product = np.where(np.isfinite(product), product, np.nan)
        sums[index[mask]] += product[mask].astype(sums.dtype)

    def _arrive(self, op: loop.Arrive) -> Array:
        here = self._whole_blocks(op)
        is_last, numbers = np.zeros_like(here), map(self._dim, (op.group, op.members))
        _, groups, members = np.broadcast_arrays(np.empty(self.shape), *numbers)
        for block in np.flatnonzero(here):
            if not 0 <= (group := int(groups[block, 0, 0])) < MOST_GROUPS:
                raise invalid(op, f"there is no group {group}")
            _, missing = self.arrivals.get(group, (op, int(members[block, 0, 0])))
            self.arrivals[group], is_last[block] = (op, missing - 1), missing == 1
        for detector, _ in self.detectors:
            detector.check()
        return is_last

    def _value(self, op: loop.Op) -> Any:
        operands, lanes = [self.frame[id(value)] for value in op.operands], op.element.lanes
        match op:
            case loop.Constant():
                return np.broadcast_to(op.value.array, lanes)
            case loop.Load():
                active = self._counted(op, lanes)
                data, index = active._access(op)
                zero = np.zeros(lanes, data.dtype)
                values = data[index] if data.size else zero
                return values if op.count is None else np.where(active.mask, values, zero)
            case loop.Splat():
                return operands[0].repeat(lanes, -1)
            case loop.Shuffle():
                return np.concatenate(np.broadcast_arrays(*operands), -1)[..., list(op.picks)]
            case loop.Fold():
                return fold(op.kind, operands[0])
            case loop.Across():
                self._whole_blocks(op)
                values = np.broadcast_to(operands[0], (*self.shape[:2], lanes))
                teams = values.reshape(len(values), -1, op.members, op.stride * lanes)
                totals = fold(op.kind, teams.swapaxes(-1, -2)).swapaxes(-1, -2)
                return np.broadcast_to(totals, teams.shape).reshape(values.shape)
            case loop.Arrive():
                return self._arrive(op)
            case loop.Local() | loop.Shared():
                shape = self.shape if isinstance(op, loop.Local) else (self.shape[0], 1, 1)
                return _slices(shape, op.size * lanes * op.element.dtype.itemsize)
            case loop.Stage():
                return self.frame[loop.Stage]
            case loop.View():
                old = op.buffer.type
                position = (
                    operands[0].start + self._dim(op.offset) * old.lanes
                ) * old.dtype.itemsize
                start, rest = np.divmod(position, op.element.dtype.itemsize)
                if np.any((rest != 0) & self.mask):
                    raise invalid(op, f"it is misaligned for {op.element}")
                return replace(operands[0], start=start)
            case loop.IntegerOp():
                raise invalid(op, "cannot be in a loop.grid")
            case _:
                return super()._value(op)

    def _counted(self, op: loop.Load | loop.Store, lanes: int) -> _GridRunner:
        if op.count is None:
            return self
        return replace(self, mask=self.mask & (np.arange(lanes) < self._dim(op.count)))

    def _positions(self, op: loop.Load | loop.Store, pointer: Pointer) -> Array:
        lanes = op.element.lanes if isinstance(op, loop.Load) else op.value.type.lanes
        first = pointer.start + self._dim(op.index) * op.buffer.type.lanes
        return self._placed(op, op.buffer, pointer, first + np.arange(lanes) * self._dim(op.stride))

    def _placed(self, op: loop.Op, buffer: loop.Buffer, pointer: Pointer, index: Array) -> Array:
        """From positions in a slice, if the memory has slices, to those in all of it."""
        if not isinstance(pointer, _Slices):
            return index
        itemsize = buffer.type.dtype.itemsize
        self._expect_inside(op, index, pointer.size // itemsize)
        return index + pointer.number * (_padded(pointer.size) // itemsize)


def _slices(shape: tuple[int, ...], size: int) -> _Slices:
    numbers = np.arange(math.prod(shape)).reshape(shape)
    return _Slices(Memory.undefined(numbers.size * _padded(size)), 0, numbers, size)


def _padded(size: int) -> int:
    return size + -size % 8
