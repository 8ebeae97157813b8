"""The builders that the CPU's schedules and late passes write with. They add threads to the shared ones."""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextlib import contextmanager
from functools import cache, cached_property
from typing import NamedTuple

from xdsl.ir import Block, Region

from tenfold.cpu.panels import pack_panels, packed_panels
from tenfold.cpu.targets.target import Target, as_cpu
from tenfold.dialects import loop, nn
from tenfold.dialects.loop import Tile
from tenfold.dialects.nn.constants import Recipe
from tenfold.ir import dtypes
from tenfold.ir.dtypes import DType
from tenfold.lowering.builders.function import Address, BuilderScope
from tenfold.lowering.builders.kernel import Allocator, BaseKernelBuilder
from tenfold.lowering.builders.nests import NestBuilder
from tenfold.lowering.weights import computed, is_weight
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, DimLike
from tenfold.shapes.facts import Facts


class Iteration(NamedTuple):
    """An iteration of a `parallel_for`."""

    number: Dim
    worker: Dim
    first: Dim
    """The first iteration of the same task, whose private memory this one finds as it was left."""


SHORT = "unroll = []"
"""The schedule of a nest that takes little of the time, and so should take little code."""

_TASK = 6000
"""The instructions that make a task worth handing to another thread."""


def wanted_tasks(per_thread: int) -> Dim:
    """How many tasks to make: `per_thread` for each thread, to even them out, or 1 for a lone one."""
    return dims.minimum(per_thread * loop.THREADS, 1 + 2 * per_thread * (loop.THREADS - 1))


class CpuBuilder(NestBuilder):
    """Writes any function for a CPU."""

    @cached_property
    def target(self) -> Target:
        return as_cpu(self.module.tuning.target)

    def for_routine(self) -> CpuBuilder:
        return CpuBuilder(self.module, Facts())

    @contextmanager
    def _tasks(self, count: DimLike) -> Generator[tuple[Dim, Dim]]:
        """Opens a `loop.parallel`, unless there is one task, and gives the numbers of task and worker."""
        count = self.dim(count)
        if count == 1:
            with self.scope():
                yield dims.ZERO, dims.ZERO
            return
        task, worker = self.symbol("task", count), self.symbol("worker")
        with self.enter(BuilderScope(Block(), "values")) as inner:
            yield task, worker
        self.add(loop.Parallel(task, count, worker, Region(inner.block)))

    @contextmanager
    def parallel_for(
        self, count: DimLike, cost: DimLike, per_thread: int = 8
    ) -> Generator[Iteration]:
        """A loop whose iterations, which take about `cost` instructions in all, run on any thread.

        Each task runs consecutive iterations, and there are up to `per_thread` tasks a thread.
        """
        count = self.let("units", count)
        worthwhile = dims.minimum(dims.dim(cost) // _TASK, count)
        tasks = dims.ONE
        if worthwhile.bounds()[1] > 1:
            wanted = dims.minimum(worthwhile, wanted_tasks(per_thread))
            tasks = self.let("tasks", dims.maximum(wanted, 1))
        with self._tasks(tasks) as (task, worker):
            first = self.let("first", task * count // tasks)
            with self.loop("unit", self.let("stop", (task + 1) * count // tasks), first) as index:
                yield Iteration(index, worker, first)

    def part_size(self, count: Dim, whole: Dim, step: int) -> Dim:
        """Names `count`, the size of a part of `whole` that begins at a multiple of `step`.

        If vectors divide every such part, the name is written as a multiple of their lanes, so that
        nests over the part need no remainder.
        """
        lanes = self.target.lanes
        unit = next(n for n in (2 * lanes, lanes, 1) if step % n == 0 and whole.is_multiple_of(n))
        return unit * self.let("count", dims.floordiv(count, unit))


class KernelBuilder(BaseKernelBuilder, CpuBuilder):
    """Writes the loops of a schedule."""

    @property
    def lanes_of_each(self) -> int:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.target.lanes

    def private(
        self, hint: str, size: DimLike, dtype: DType = dtypes.F32
    ) -> Callable[[Dim], Address]:
        """Scratch memory for each worker, on cache lines of its own. Unused, it takes no room."""
        share = dims.round_up(size, 64 // dtype.itemsize)
        address = cache(lambda: self.scratch(hint, share * loop.THREADS, dtype))
        return lambda worker: self.view(address() + worker * share)

    def panels(self, matrix: nn.Value, tile: Tile, transposed: bool = False) -> Address:
        """An operand of the shape [depth, columns], or its transpose, as `gemm` takes it in f32.

        A weight is packed when compiling. Any other is packed here, so call this outside all loops.
        """
        order = slice(None, None, -1 if transposed else 1)
        depth, columns = matrix.type.shape[order]

        def pack(recipe: Recipe) -> Recipe:
            recipe = computed(nn.Transpose, recipe, perm=(1, 0)) if transposed else recipe
            return packed_panels(computed(nn.Reshape, recipe, shape=(1, depth, columns)), tile)

        if is_weight(matrix):
            return self.packed(matrix, pack)
        into = self.scratch("panels", depth * dims.round_up(columns, tile.columns))
        pack_panels(
            self, into, (depth,), columns, lambda k, j: self.load(matrix, [*k, j][order]), tile
        )
        return into

    @contextmanager
    def independently(self, count: Dim, cost: Dim) -> Generator[tuple[Dim, Allocator]]:
        with self.parallel_for(count, cost) as unit:
            yield (
                unit.number,
                lambda hint, size, dtype: self.private(hint, size, dtype)(unit.worker),
            )
