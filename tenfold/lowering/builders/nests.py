"""The builder that schedules write their loops with: nests of scalar code, and block products."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from tenfold.dialects import loop
from tenfold.dialects.loop import OperandFormat, Tile
from tenfold.ir import scalar
from tenfold.ir.expression import pinned
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.compose import Composer
from tenfold.lowering.builders.function import Address
from tenfold.shapes.dims import DimLike
from tenfold.shapes.facts import Facts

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

    def fill(self, address: Address, count: DimLike) -> None:
        """Stores zeros."""
        self.nest([count], lambda i: address.write(i[0], scalar.constant(0, address.dtype)))

    def compute(self, node: Scalar) -> Scalar:
        """Emits a node here and now, and returns one that stands for its value from then on."""
        return pinned(self.writer.statement(node), node.dtype)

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
