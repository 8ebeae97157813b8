"""The builder that schedules write their loops with: nests of scalar code, and block products."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from operator import mul
from typing import cast

from tenfold.dialects import loop
from tenfold.dialects.loop import NestSchedule, OperandFormat, Tile
from tenfold.ir import scalar
from tenfold.ir.expression import pinned
from tenfold.ir.scalar import Index, Scalar
from tenfold.ir.syntax import codec_for, read_all
from tenfold.lowering.builders.compose import Composer, Source
from tenfold.lowering.builders.function import Address, atom_of
from tenfold.shapes.dims import Atom, Dim, DimLike, product
from tenfold.shapes.facts import Condition, Facts

FLOATS = OperandFormat()


def axis_names(rank: int) -> list[str]:
    """What a schedule calls the axes of a result."""
    return [f"i{axis}" for axis in range(rank)]


class NestBuilder(Composer):
    def nest(
        self,
        extents: Sequence[DimLike],
        stores: Callable[[Index], Scalar | Sequence[Scalar]],
        parallel: bool = False,
        schedule: NestSchedule | str | None = None,
    ) -> None:
        """Does the stores that `stores(index)` returns, at every index below `extents` in any order.

        A `schedule` may be text, as in `"lanes = i1, unroll = [i0 by 4]"`. It calls the axes i0, i1...
        """
        if isinstance(schedule, str):
            schedule = cast(NestSchedule, read_all(f"<{schedule}>", codec_for(NestSchedule).read))
        if schedule and (fault := schedule.fault(axis_names(len(extents)), parallel)):
            raise ValueError(fault)
        last: list[Dim] = []

        def listed(index: Index) -> Sequence[Scalar]:
            last[:] = index
            found = stores(index)
            nodes = found if isinstance(found, Sequence) else [found]
            if any(getattr(node, "kind", None) != "store" for node in nodes):
                raise TypeError("the body of a nest must return what `write` or `finish` gives")
            return nodes

        if 0 not in extents:
            # Tiles are those of whole axes, which must then not be taken apart into factors.
            counters, roots = self.over(
                "i", extents, listed, 0 if schedule and schedule.split else 12
            )
            if schedule:
                counters, schedule = self._in_own_names(schedule, counters, last)
            if roots:
                self.writer.nest(counters, roots, parallel, schedule)

    def _in_own_names(
        self, schedule: NestSchedule, counters: Sequence[Atom], index: Index
    ) -> tuple[Sequence[Atom], NestSchedule]:
        """The counters, with one more for each axis of size 1, and the schedule in their names."""
        axes = {
            name: [c for c in counters if c in i.symbols] or [atom_of(self.symbol("i", 1))]
            for name, i in zip(axis_names(len(index)), index, strict=True)
        }
        names = {name: [c.name for c in axis] for name, axis in axes.items()}
        names |= {each.name: [str(self.symbol("tile").name)] for each in schedule.split}
        return [c for axis in axes.values() for c in axis], schedule.renamed(names.__getitem__)

    def write_array(
        self,
        into: Address,
        shape: Sequence[DimLike],
        element: Source,
        strides: Sequence[DimLike] = (),
    ) -> None:
        """Stores `element(index)` at each index of `shape`: row-major, unless `strides` are given."""
        steps = strides or [product(shape[axis + 1 :]) for axis in range(len(shape))]
        self.nest(shape, lambda index: into.write(sum(map(mul, index, steps)), element(index)))

    def fill(self, address: Address, count: DimLike) -> None:
        """Stores zeros."""
        self.write_array(address, [count], lambda _: scalar.constant(0, address.dtype))

    def compute(self, node: Scalar) -> Scalar:
        """Emits a node here and now, and returns one that stands for its value from then on."""
        return pinned(self.writer.statement(node), node.dtype)

    def holds(self, flag: Scalar) -> Condition:
        """Emits a bool node here and now, and returns the condition that it is true, for `when`."""
        return self.is_true(self.writer.statement(flag))

    def gemm(
        self,
        tile: Tile,
        a: Address,
        b: Address,
        c: Address,
        *,
        rows: DimLike,
        panels: DimLike,
        depth: DimLike,
        a_stride: DimLike,
        c_stride: DimLike,
        accumulate: DimLike = 0,
        prefetch: DimLike = 0,
        format: OperandFormat = FLOATS,
        runs: tuple[DimLike, DimLike] | None = None,
        scales: Sequence[Address] = (),
    ) -> None:
        """A `loop.gemm`. `runs` gives its `run` and `jump`."""
        left, right, sums = (self.view(address).buffer for address in (a, b, c))
        sizes = {"rows": rows, "panels": panels, "depth": depth}
        sizes |= {"a_stride": a_stride, "c_stride": c_stride}
        sizes |= {"accumulate": accumulate, "prefetch": prefetch}
        sizes |= dict(zip(("run", "jump"), runs or (), strict=False))
        stated = {name: self.dim(size) for name, size in sizes.items()}
        more = tuple(self.view(address).buffer for address in scales)
        self.add(loop.Gemm(left, right, sums, tile, format=format, scales=more, **stated))

    def for_routine(self) -> NestBuilder:
        return NestBuilder(self.module, Facts())

    def routine(self, build: Callable[..., str], *options: Hashable) -> loop.Kernel:
        """A kernel that others share. `build(builder, *options)` writes it and returns its name."""
        routines = self.module.routines
        if (build, options) not in routines:
            b = self.for_routine()
            name = build(b, *options)
            comment = (build.__doc__ or "").partition("\n")[0]
            routines[build, options] = self.module.add(name, b.block, b.sizes, comment)
        return routines[build, options]
