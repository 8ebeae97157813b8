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
from tenfold.interpreters.memory import Frame, Memory, Pointer, invalid
from tenfold.interpreters.nests import NestRunner
from tenfold.interpreters.races import RaceDetector
from tenfold.interpreters.values import fold
from tenfold.ir.dtypes import Array

_MOST_THREADS = 2**15
"""How many threads one batch of blocks may have."""


def run_grid(op: loop.Grid, frame: Frame, fail: Callable[[str], None]) -> None:
    count, batch = op.count.evaluate(frame), _MOST_THREADS // op.threads
    if count < 0:
        raise invalid(op, f"the count {op.count} is negative: {count}")
    blocks = RaceDetector(op, "another block writes", (loop.Local, loop.Shared))
    threads = RaceDetector(op, "another thread writes, with no barrier between", (loop.Local,))
    thread = np.arange(op.threads).reshape(-1, 1)
    for first in reversed(range(0, count, batch)):
        block = np.arange(first, min(first + batch, count)).reshape(-1, 1, 1)
        own = frame | {op.block.name: block, op.thread.name: thread}
        detectors = (blocks, block), (threads, thread)
        shape = len(block), op.threads, 1
        runner = _GridRunner(own, fail, np.True_, 3, math.prod(shape), detectors, shape)
        for inner in op.body.block.ops:
            runner.run(inner)
        threads.check()
    blocks.check()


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
            case loop.Local() | loop.Shared():
                shape = self.shape if isinstance(op, loop.Local) else (self.shape[0], 1, 1)
                size = op.size * lanes * op.element.dtype.itemsize
                numbers = np.arange(math.prod(shape)).reshape(shape)
                return _Slices(Memory.undefined(numbers.size * _padded(size)), 0, numbers, size)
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
        index = first + np.arange(lanes) * self._dim(op.stride)
        if not isinstance(pointer, _Slices):
            return index
        itemsize = op.buffer.type.dtype.itemsize
        self._expect_inside(op, index, pointer.size // itemsize)
        return index + pointer.number * (_padded(pointer.size) // itemsize)


def _padded(size: int) -> int:
    return size + -size % 8
