"""The builders that the GPU's schedules and late passes write with. They add grids to the shared ones."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from functools import cached_property

from xdsl.ir import Block, Region

from tenfold.cuda.targets import GpuTarget, as_gpu
from tenfold.dialects import loop
from tenfold.dialects.loop.grids import WARP
from tenfold.ir.dtypes import F32, DType
from tenfold.lowering.builders.function import Address, BuilderScope, atom_of
from tenfold.lowering.builders.kernel import Allocator, BaseKernelBuilder
from tenfold.lowering.builders.nests import NestBuilder
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, DimLike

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

    @contextmanager
    def strided(self, hint: str, start: DimLike, stop: DimLike, step: int) -> Generator[Dim]:
        """A loop in which each of `step` threads has its own `start`."""
        counter = self.symbol(hint, stop)
        with self.counting(counter, start, stop, step):
            yield counter

    def unravel(self, position: Dim, shape: Sequence[DimLike], hint: str = "i") -> list[Dim]:
        """Names the parts of a row-major position, with one division for each."""
        parts: list[Dim] = []
        for size in reversed(shape[1:]):
            position = self.let(hint, position)
            parts.append(self.let(hint, position % size))
            position //= size
        return [self.let(hint, position), *parts[::-1]][: len(shape)]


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
