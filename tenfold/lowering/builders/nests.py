"""The builder that schedules write their loops with: nests of scalar code, and block products."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from operator import mul

from tenfold.dialects import loop
from tenfold.dialects.loop import OperandFormat, Tile
from tenfold.ir import scalar
from tenfold.ir.expression import pinned
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.compose import Composer, Source
from tenfold.lowering.builders.function import Address
from tenfold.shapes.dims import DimLike, product
from tenfold.shapes.facts import Condition, Facts

FLOATS = OperandFormat()


class NestBuilder(Composer):
    def nest(
        self,
        extents: Sequence[DimLike],
        stores: Callable[[Index], Scalar | Sequence[Scalar]],
        parallel: bool = False,
    ) -> None:
        """Does the stores that `stores(index)` returns, at every index below `extents` in any order."""

        def listed(index: Index) -> Sequence[Scalar]:
            found = stores(index)
            nodes = found if isinstance(found, Sequence) else [found]
            if any(getattr(node, "kind", None) != "store" for node in nodes):
                raise TypeError("the body of a nest must return what `write` or `finish` gives")
            return nodes

        if 0 not in extents:
            counters, roots = self.over("i", extents, listed)
            if roots:
                self.writer.nest(counters, roots, parallel)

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
