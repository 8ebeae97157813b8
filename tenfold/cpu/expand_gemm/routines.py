"""The routine for a whole product: the loops around its register tiles.

    for each slice of the depth                a's slice stays in L2 or L3
      for each panel of b                      the panel's slice stays in L2; the next is prefetched
        for each few rows of a: a tile         see tile.py

c has room for whole panels, so no tile needs a mask. The depth is counted in the tile's steps.
"""

from __future__ import annotations

from collections.abc import Sequence

from tenfold.cpu.builders import CpuBuilder
from tenfold.cpu.expand_gemm.block_tile import BlockTile
from tenfold.cpu.expand_gemm.tile import Microkernel, RegisterTile
from tenfold.dialects import loop
from tenfold.lowering.builders.function import Address
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, DimLike
from tenfold.shapes.facts import at_least, equal


def call_product(code: CpuBuilder, op: loop.Gemm) -> None:
    buffers = [Address(buffer) for buffer in (op.a, op.b, op.c, *op.scales)]
    micro = Microkernel(op.tile, op.format, tuple(x.dtype for x in buffers), op.run is not None)
    steps = op.depth // op.format.group
    b_size = op.panels * steps * micro.per_step + op.prefetch
    sizes = [op.rows, op.panels, steps, op.a_stride, op.c_stride, b_size, op.accumulate]
    sizes += [] if op.run is None else [op.run // op.format.group, op.jump]
    code.call(code.routine(_product, micro), buffers, sizes)


def _tiles(code: CpuBuilder, micro: Microkernel, height: int, panels: int) -> str:
    """Register tiles, one below the other."""
    (BlockTile if micro.format.block else RegisterTile)(code, micro, height, panels).emit()
    return micro.name("tile", height, micro.tile.columns * panels)


def _product(code: CpuBuilder, micro: Microkernel) -> str:
    """c = a b, where b is packed in panels."""
    tile, format_, per_step = micro.tile, micro.format, micro.per_step
    a, b, c, *scales = micro.parameters(code)
    names = ["rows", "panels", "steps", "a_stride", "c_stride", "b_size", "adds"]
    rows, panels, steps, a_stride, c_stride, b_size, adds = map(code.size_parameter, names)
    runs = [code.size_parameter(name) for name in ("run", "jump") if micro.in_runs]
    width, group, is_whole = tile.columns, format_.group, micro.in_runs or format_.block

    def call(
        height: int, together: int, buffers: Sequence[Address], sizes: Sequence[DimLike]
    ) -> None:
        code.call(code.routine(_tiles, micro, height, together), buffers, [*sizes, *runs])

    # Every path cuts the depth alike, so that no sum depends on how the threads cut the matrix.
    most = max(code.target.l2 // 8 // (b.dtype.itemsize * width), 256) // group
    slices = code.let("slices", 1 if is_whole else dims.maximum(dims.ceildiv(steps, most), 1))
    length = code.let("length", dims.round_up(dims.ceildiv(steps, slices), 16 // group))

    def span(slice_: Dim) -> tuple[Dim, Dim]:
        if is_whole:
            return dims.ZERO, steps
        start = code.let("start", dims.minimum(slice_ * length, steps))
        return start, code.let("count", dims.minimum(length, steps - start))

    def side_by_side(height: int, together: int) -> None:
        """A row or two have too few sums to keep the processor busy, so they take several panels."""

        def run_of_panels(first: Dim, size: int) -> None:
            with code.loop("slice", slices) as slice_:
                start, count = span(slice_)
                here, rest = (first * steps + start) * per_step, [0, 0, 0]
                sizes = [1, count, a_stride, c_stride, slice_ + adds, here]
                sizes += rest if size == 1 else [steps * per_step]
                call(height, size, [a + start * group, b, c + first * width], sizes)

        with code.loop("group", panels // together) as number:
            run_of_panels(number * together, together)
        with code.loop("panel", panels, panels // together * together) as panel:
            run_of_panels(panel, 1)

    def one_by_one() -> None:
        tiles = code.let("tiles", dims.ceildiv(rows, tile.rows))
        short, longer = code.let("short", rows // tiles), code.let("longer", rows % tiles)
        blocks = code.let("blocks", steps // (format_.block // group) if scales else 0)
        # Together the tiles prefetch as much as they read, at no more than a cache line a step.
        pace = code.let("pace", dims.minimum(dims.ceildiv(per_step, tiles), 64 // b.dtype.itemsize))
        with code.loop("slice", slices) as slice_, code.loop("panel", panels) as panel:
            start, count = span(slice_)
            here = code.let("here", (panel * steps + start) * per_step)
            # After the last panel comes the next slice of the first, or what follows b in memory.
            is_last = dims.maximum(panel + 2 - panels, 0)
            more = dims.minimum(slices - 1 - slice_, 1)
            after = (more * (start + count) + (1 - more) * panels * steps) * per_step
            ahead = code.let("ahead", is_last * after + (1 - is_last) * (here + steps * per_step))
            # Rows are dealt out evenly, since a tile of one or two rows runs at half the speed.
            with code.loop("part", 2) as part:
                height = code.let("height", short + 1 - part)
                number = code.let("number", longer + part * (tiles - 2 * longer))
                row = code.let("row", part * longer * (short + 1))
                buffers = [
                    a + (row * a_stride + start * group),
                    b,
                    c + (row * c_stride + panel * width),
                ]
                buffers += [each + 2 * row * blocks for each in scales[:1]]
                buffers += [each + panel * blocks * width for each in scales[1:]]
                soon = ahead + part * longer * count * pace
                sizes = [number, count, a_stride, c_stride, slice_ + adds, here, soon, pace, b_size]
                with code.when(at_least(number, 1)):
                    views = [code.view(buffer) for buffer in buffers]
                    for h in range(1, tile.rows + 1):
                        with code.when(equal(height, h)):
                            call(h, 1, views, sizes)

    def by_height(height: int) -> None:
        together = 8 // (width // code.target.lanes * height)
        if together < 2 or height > 2 or is_whole or format_.paired:
            return one_by_one()
        is_low = equal(rows, height), at_least(panels, together)
        code.if_else(is_low, lambda: side_by_side(height, together), lambda: by_height(height + 1))

    by_height(1)
    return micro.name("product", tile.rows, width)
