"""The builders that the GPU's schedules and late passes write with. They add grids to the shared ones."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from xdsl.ir import Block, Region

from tenfold.cuda.targets import GpuTarget, as_gpu
from tenfold.dialects import loop
from tenfold.dialects.loop.grids import WARP
from tenfold.ir.dtypes import F32, DType
from tenfold.ir.expression import pinned
from tenfold.ir.scalar import Scalar
from tenfold.lowering.builders.function import Address, BuilderScope, atom_of
from tenfold.lowering.builders.kernel import Allocator, BaseKernelBuilder
from tenfold.lowering.builders.nests import NestBuilder
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, DimLike

FEEDERS = 128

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
    ) -> None:
        """A `loop.pipeline` with stages of `size` f32. Both functions get the step and its stage."""
        step, feeder = self.symbol("lap", count), self.symbol("feeder", FEEDERS)
        stated, regions = self.dim(count), list[Region]()
        for body in feed, use:
            with self.enter(BuilderScope(Block(), "values", {atom_of(step): None})) as inner:
                body(step, self.buffer(loop.Stage(), F32, hint="stage"))
            regions.append(Region(inner.block))
        self.add(loop.Pipeline(step, stated, feeder, FEEDERS, size * F32.itemsize, depth, *regions))

    def fetch_packed(self, source: Address, stage: Address, count: int) -> None:
        position, index = self.dim(source.offset), self.dim(stage.offset)
        self.add(loop.Fetch(source.buffer, position, stage.buffer, index, count, packed=True))

    def multiply(self, sums: Address, a: Address, b: Address, columns: int, parts: int = 2) -> None:
        own, left, right = (self.view(x).buffer for x in (sums, a, b))
        self.add(loop.Multiply(own, left, right, columns, parts))

    def across(self, kind: Any, node: Scalar, members: int) -> Scalar:
        """Emits a node here and now, and combines it over each team of neighbouring threads."""
        value = self.value(loop.Across(kind, self.writer.statement(node), members), node.dtype)
        return pinned(value, node.dtype)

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
