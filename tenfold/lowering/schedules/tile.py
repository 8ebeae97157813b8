"""The register tile, and the block product around it that matmul, conv and attention all call.

    for each slice of the depth                a's slice stays in L2 or L3
      for each panel of b                      the panel's slice stays in L2; the next is prefetched
        for each few rows of a                 their sums stay in registers
          for k: sums += broadcast(a[row, k]) * b[k, :]

a is read in place. b is packed as [panels, depth, width]. c is scratch memory that has room for
whole panels, so no tile needs a mask.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tenfold.dialects import loop, nn
from tenfold.dialects.nn.constants import Recipe
from tenfold.ir import dtypes
from tenfold.ir.dtypes import DType
from tenfold.lowering.builders.function import Address, FunctionBuilder
from tenfold.lowering.builders.kernel import computed
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, DimLike
from tenfold.shapes.facts import at_least, equal
from tenfold.targets import Target


@dataclass(frozen=True)
class Tile:
    rows: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        """The columns of a panel."""
        return self.vectors * self.lanes

    @property
    def types(self) -> tuple[DType, DType, DType]:
        """The elements of a, b and c."""
        return dtypes.F32, dtypes.F32, dtypes.F32

    @property
    def group(self) -> int:
        """How much of the depth one step takes. It divides the depth, and lies together in b."""
        return 1

    @property
    def suffix(self) -> str:
        """Ends the names of its routines."""
        return ""

    def step(
        self,
        code: FunctionBuilder,
        sums: Address,
        a: Address,
        a_stride: Dim,
        height: int,
        b: Sequence[Address],
    ) -> None:
        """Adds the products of one element of each row of a with each vector of b."""
        lanes = self.lanes
        columns = [code.load(vector, lanes) for vector in b]
        with code.loop("r", height, unroll=True) as r:
            factor = code.load(a + r * a_stride)
            factor = code.value(loop.Splat(factor), dtypes.F32, lanes) if lanes > 1 else factor
            for v, column in enumerate(columns):
                slot = sums + (r * len(b) + v)
                code.store(code.arithmetic("fma", factor, column, code.load(slot)), slot)

    @staticmethod
    def choose(target: Target, columns: DimLike, spare: int = 0) -> Tile:
        """The shape that wastes least on a matrix of this many columns, and leaves `spare` registers."""
        if target.lanes == 1:
            return Tile(3, 4, 1)
        tiles = {
            Tile(rows, vectors, target.lanes): time
            for rows, vectors, time in target.tiles
            if (rows + 1) * vectors + 1 + spare <= target.registers
        }
        count = dims.dim(columns).constant or 192
        return min(tiles, key=lambda t: -(-count // t.width) * t.width * tiles[t])

    def pack(self, matrices: Recipe, panels_together: int = 1) -> Recipe:
        """[batch, depth, columns] as f32 [batch, panels, depth, width], padded with zeros."""
        batch, depth, columns = matrices.type.shape
        if matrices.type.dtype != dtypes.F32:
            matrices = computed(nn.Cast, matrices, to=dtypes.F32)
        padded = dims.round_up(columns, self.width * panels_together)
        if padded != columns:
            matrices = computed(nn.Pad, matrices, before=(0, 0, 0), after=(0, 0, padded - columns))
        split = computed(
            nn.Reshape, matrices, shape=(batch, depth, padded // self.width, self.width)
        )
        return computed(nn.Transpose, split, perm=(0, 2, 1, 3))

    def multiply(
        self,
        code: FunctionBuilder,
        a: Address,
        b: Address,
        c: Address,
        *,
        rows: DimLike,
        panels: DimLike,
        depth: DimLike,
        a_stride: DimLike,
        c_stride: DimLike,
        beyond: DimLike = 0,
        adds: DimLike = 0,
        runs: tuple[DimLike, DimLike] | None = None,
    ) -> None:
        """c[rows, panels * width] = a[rows, depth] b, which is added to c unless `adds` is 0.

        The `beyond` elements after b are needed next. With `runs`, a length and a distance, each
        row of a lies in pieces.
        """
        routine = code.library.routine(_block_product, self, runs is not None)
        size = dims.dim(panels) * depth * self.width + beyond
        code.call(
            routine, [a, b, c], [rows, panels, depth, a_stride, c_stride, size, adds, *(runs or ())]
        )


def _block_product(code: FunctionBuilder, tile: Tile, in_runs: bool) -> str:
    """c = a b, where b is packed in panels."""
    a, b, c = map(code.parameter, "abc", tile.types)
    names = ["rows", "panels", "depth", "a_stride", "c_stride", "b_size", "adds"]
    rows, panels, depth, a_stride, c_stride, b_size, adds = map(code.size_parameter, names)
    runs = [code.size_parameter(name) for name in ("run", "jump") if in_runs]
    width = tile.width

    def call(
        height: int, together: int, buffers: Sequence[Address], sizes: Sequence[DimLike]
    ) -> None:
        code.call(
            code.library.routine(_tiles, tile, height, together, in_runs), buffers, [*sizes, *runs]
        )

    # Every path cuts the depth alike, so that no sum depends on how the threads cut the matrix.
    most = max(code.target.l2 // 8 // (b.dtype.itemsize * width), 256)
    slices = code.let("slices", 1 if in_runs else dims.maximum(dims.ceildiv(depth, most), 1))
    length = code.let("length", dims.round_up(dims.ceildiv(depth, slices), 16))

    def span(slice_: Dim) -> tuple[Dim, Dim]:
        start = code.let("start", dims.minimum(slice_ * length, depth))
        return start, code.let("count", dims.minimum(length, depth - start))

    def side_by_side(height: int, together: int) -> None:
        """A row or two have too few sums to keep the processor busy, so they take several panels."""

        def group(first: Dim, size: int) -> None:
            with code.loop("slice", slices) as slice_:
                start, count = span(slice_)
                sizes = [
                    1,
                    count,
                    a_stride,
                    c_stride,
                    slice_ + adds,
                    (first * depth + start) * width,
                ]
                rest = [0, 0, 0] if size == 1 else [depth * width]
                call(height, size, [a + start, b, c + first * width], [*sizes, *rest])

        with code.loop("group", panels // together) as number:
            group(number * together, together)
        with code.loop("panel", panels, panels // together * together) as panel:
            group(panel, 1)

    def one_by_one() -> None:
        tiles = code.let("tiles", dims.ceildiv(rows, tile.rows))
        short, longer = code.let("short", rows // tiles), code.let("longer", rows % tiles)
        # Together the tiles prefetch as much as they read, at no more than a cache line a step.
        line = 64 // b.dtype.itemsize // tile.group
        pace = code.let("pace", dims.minimum(dims.ceildiv(width, tiles), line))
        with code.loop("slice", slices) as slice_, code.loop("panel", panels) as panel:
            start, count = span(slice_)
            here = code.let("here", (panel * depth + start) * width)
            # After the last panel comes the next slice of the first, or what follows b in memory.
            is_last = dims.maximum(panel + 2 - panels, 0)
            more = dims.minimum(slices - 1 - slice_, 1)
            after = more * (start + count) * width + (1 - more) * panels * depth * width
            ahead = code.let("ahead", is_last * after + (1 - is_last) * (here + depth * width))
            # Rows are dealt out evenly, since a tile of one or two rows runs at half the speed.
            with code.loop("part", 2) as part:
                height = code.let("height", short + 1 - part)
                number = code.let("number", longer + part * (tiles - 2 * longer))
                row = code.let("row", part * longer * (short + 1))
                buffers = [a + (row * a_stride + start), b, c + (row * c_stride + panel * width)]
                soon = ahead + part * longer * count * pace
                sizes = [number, count, a_stride, c_stride, slice_ + adds, here, soon, pace, b_size]
                for _ in code.when(at_least(number, 1)):
                    views = [code.view(buffer) for buffer in buffers]
                    for h in range(1, tile.rows + 1):
                        for _ in code.when(equal(height, h)):
                            call(h, 1, views, sizes)

    def by_height(height: int) -> None:
        together = 8 // (tile.vectors * height)
        if together < 2 or height > 2 or in_runs:
            return one_by_one()
        for is_low in code.branches(equal(rows, height), at_least(panels, together)):
            if is_low:
                side_by_side(height, together)
            else:
                by_height(height + 1)

    by_height(1)
    return f"product_{tile.rows}x{width}{tile.suffix}" + "_in_runs" * in_runs


def _tiles(code: FunctionBuilder, tile: Tile, height: int, panels: int, in_runs: bool) -> str:
    """Register tiles, one below the other."""
    a, b, c = map(code.parameter, "abc", tile.types)
    names = ["tiles", "depth", "a_stride", "c_stride", "accumulate", "here"]
    tiles, depth, a_stride, c_stride, accumulate, here = map(code.size_parameter, names)
    # Several panels are streams enough, so only a lone one prefetches.
    apart = ahead = pace = end = dims.ZERO
    if panels > 1:
        apart = code.size_parameter("apart")
    else:
        ahead, pace, end = map(code.size_parameter, ["ahead", "pace", "end"])
    length, jump = map(code.size_parameter, ["run", "jump"]) if in_runs else (depth, dims.ZERO)
    lanes, vectors = tile.lanes, tile.vectors * panels
    steps = range(0, tile.width * tile.group, lanes * tile.group)
    offsets = [p * apart + step for p in range(panels) for step in steps]
    pieces = code.let("pieces", depth // length)
    with code.loop("tile", tiles) as t:
        left, out = code.view(a + t * height * a_stride), code.view(c + t * height * c_stride)
        right, span = code.view(b + here), depth * pace
        # A prefetch of an unmapped page walks the page tables every time, so none passes the end.
        soon = code.let("soon", dims.maximum(dims.minimum(ahead + t * span, end - span), 0))
        sums = code.local(height * vectors, c.dtype, lanes)
        zero = code.constant(0, c.dtype, lanes)
        with code.loop("s", height * vectors, unroll=True) as s:
            code.store(zero, sums + s)
        with code.loop("piece", pieces) as piece:
            # Unrolled, this loop is no faster, and gcc spills.
            k = code.symbol("k", length)
            with code.counting(k, 0, length, tile.group):
                if panels == 1 and not in_runs:
                    code.add(loop.Prefetch(b.buffer, soon + k * pace))
                columns = [
                    right + ((piece * length + k) * tile.width + offset) for offset in offsets
                ]
                tile.step(code, sums, left + (piece * jump + k), a_stride, height, columns)
        for adds in code.branches(at_least(accumulate, 1)):
            with (
                code.loop("r", height, unroll=True) as r,
                code.loop("v", vectors, unroll=True) as v,
            ):
                total, place = code.load(sums + (r * vectors + v)), out + (r * c_stride + v * lanes)
                code.store(
                    code.arithmetic("add", total, code.load(place, lanes)) if adds else total, place
                )
    return f"tile_{height}x{vectors * lanes}{tile.suffix}" + "_in_runs" * in_runs
