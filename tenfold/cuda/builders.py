"""The builders that the GPU's schedules and late passes write with. They add grids to the shared ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from xdsl.ir import Block, Region

from tenfold.cuda.targets import GpuTarget, as_gpu
from tenfold.dialects import loop
from tenfold.dialects.loop.grids import WARP
from tenfold.dialects.loop.pipelines import WARP_GROUP
from tenfold.ir import scalar
from tenfold.ir.dtypes import BOOL, F32, U8, DType
from tenfold.ir.expression import pinned
from tenfold.ir.scalar import Scalar
from tenfold.lowering.builders.compose import Source
from tenfold.lowering.builders.function import Address, BuilderScope, atom_of
from tenfold.lowering.builders.kernel import Allocator, BaseKernelBuilder
from tenfold.lowering.builders.nests import NestBuilder
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, DimLike
from tenfold.shapes.facts import Condition, at_least

_MOST_WORKERS = 16384
"""Bounds the threads that run an op's own loops, since each may need scratch memory."""


class GpuBuilder(NestBuilder):
    """Writes any function for a GPU."""

    @cached_property
    def target(self) -> GpuTarget:
        return as_gpu(self.module.tuning.target)

    @contextmanager
    def grid(self, count: DimLike, threads: int) -> Generator[tuple[Dim, Dim]]:
        """Opens a `loop.grid`, and gives the numbers of the block and of the thread in it."""
        stated = self.dim(count)
        block, thread = self.symbol("block", count), self.symbol("thread", threads)
        defined = dict.fromkeys(map(atom_of, (block, thread)))
        with self.enter(BuilderScope(Block(), "values", defined)) as inner:
            yield block, thread
        self.add(loop.Grid(block, stated, thread, threads, Region(inner.block)))

    def shared(self, hint: str, size: int, dtype: DType = F32) -> Address:
        return self.buffer(loop.Shared(size), dtype, hint=hint)

    def barrier(self) -> None:
        self.add(loop.Barrier())

    def pipeline(
        self,
        count: DimLike,
        size: int,
        depth: int,
        feed: Callable[[Dim, Address], None],
        use: Callable[[Dim, Address], None],
        feeders: int = WARP_GROUP,
    ) -> None:
        """A `loop.pipeline` with stages of `size` bytes. Both functions get the step and its stage."""
        step, feeder = self.symbol("lap", count), self.symbol("feeder", feeders)
        stated, regions = self.dim(count), list[Region]()
        for body in feed, use:
            with self.enter(BuilderScope(Block(), "values", {atom_of(step): None})) as inner:
                body(step, self.buffer(loop.Stage(), U8, hint="stage"))
            regions.append(Region(inner.block))
        self.add(loop.Pipeline(step, stated, feeder, feeders, size, depth, *regions))

    def fetch_packed(self, source: Address, stage: Address, count: int) -> None:
        position, index = self.dim(source.offset), self.dim(stage.offset)
        self.add(loop.Fetch(source.buffer, position, stage.buffer, index, count, packed=True))

    def multiply(self, sums: Address, a: Address, b: Address, columns: int, **form: Any) -> None:
        own, left, right = (self.view(x).buffer for x in (sums, a, b))
        self.add(loop.Multiply(own, left, right, columns, **form))

    def across(self, kind: Any, node: Scalar, members: int, stride: int = 1) -> Scalar:
        """Emits a node here and now, and combines it over each team of threads."""
        value = self.writer.statement(node)
        if members > 1:
            value = self.value(loop.Across(kind, value, members, stride), node.dtype)
        return pinned(value, node.dtype)

    def registers(self, shape: Sequence[int], element: Source, dtype: DType = F32) -> Address:
        """A row-major array that the thread holds, and fills here and now."""
        self.write_array(array := self.local(math.prod(shape), dtype), shape, element)
        return array

    def joined(
        self, group: Dim, members: Dim, keep: Callable[[], None], merge: Callable[[], None]
    ) -> list[Condition]:
        """Joins the parts of several blocks: each will `keep` its own, and the last `merge` them all.

        Returns the conditions that this block has the whole. A block that is alone does neither.
        """
        if members == 1:
            return []
        has_whole = self.registers([1], lambda _: scalar.constant(True, BOOL), BOOL)
        with self.when(at_least(members, 2)):
            keep()
            is_last = pinned(self.value(loop.Arrive(*map(self.dim, (group, members))), BOOL), BOOL)
            self.compute(has_whole.write(0, is_last))
            with self.when(self.holds(is_last)):
                merge()
        return [self.holds(has_whole[0])]

    def bounded(self, hint: str, value: Dim, below: DimLike) -> Dim:
        """Like `let`, with a symbol that is known to be less than `below`."""
        if value.constant is not None or value.name:
            return value
        symbol = self.symbol(hint, below, value.evaluate(self.nominal))
        self.add(loop.Let(symbol, self.dim(value)))
        self.scopes[-1].defines[atom_of(symbol)] = None
        return symbol

    @contextmanager
    def strided(self, hint: str, start: DimLike, stop: DimLike, step: int) -> Generator[Dim]:
        """A loop in which each of `step` threads has its own `start`."""
        counter = self.symbol(hint, stop)
        with self.counting(counter, start, stop, step):
            yield counter

    def unravel(self, position: Dim, shape: Sequence[DimLike], hint: str = "i") -> list[Dim]:
        """Names the parts of a row-major position, with one division for each."""
        parts, axes = [dims.ZERO] * len(shape), [i for i, size in enumerate(shape) if size != 1]
        for axis in reversed(axes):
            size = shape[axis]
            position = position if axis == axes[0] else self.let(hint, position)
            parts[axis] = self.bounded(hint, position if axis == axes[0] else position % size, size)
            position //= size
        return parts


class KernelBuilder(BaseKernelBuilder, GpuBuilder):
    """Writes the loops of a schedule."""

    @contextmanager
    def independently(self, count: Dim, cost: Dim) -> Generator[tuple[Dim, Allocator]]:
        blocks = dims.ceildiv(dims.minimum(count, _MOST_WORKERS), WARP)
        # The size of scratch memory cannot depend on what the kernel itself defines.
        workers = _MOST_WORKERS if count.names & self._own else dims.minimum(count, _MOST_WORKERS)
        with self.grid(blocks, WARP) as (block, thread):
            worker = self.let("worker", block * WARP + thread)

            def private(hint: str, size: DimLike, dtype: DType) -> Address:
                return self.view(
                    self.scratch(hint, dims.dim(size) * workers, dtype) + worker * size
                )

            with self.strided("unit", worker, count, _MOST_WORKERS) as unit:
                yield unit, private
