"""The register tiles of a product of floats or integers, and the loops around them.

    for each slice of the depth                a's slice stays in L2 or L3
      for each panel of b                      the panel's slice stays in L2; the next is prefetched
        for each few rows of a                 their sums stay in registers
          for k: sums += a[row, k] * b[k, :]   see steps.py

c has room for whole panels, so no tile needs a mask.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tenfold.cpu.builders import CpuBuilder
from tenfold.cpu.expand_gemm.steps import Steps
from tenfold.dialects import loop
from tenfold.dialects.loop import OperandFormat, Tile
from tenfold.ir import dtypes
from tenfold.ir.dtypes import F32, DType
from tenfold.lowering.builders.function import Address
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, DimLike
from tenfold.shapes.facts import at_least, equal


@dataclass(frozen=True)
class _Microkernel:
    tile: Tile
    format: OperandFormat
    in_runs: bool

    @property
    def types(self) -> tuple[DType, DType, DType]:
        """The elements of a, b and c."""
        return self.format.lhs, self.format.rhs, self.format.sums

    @property
    def suffix(self) -> str:
        """Ends the names of its routines."""
        factors = () if self.format.rhs == F32 else self.types[:2]
        kinds = "_paired" * self.format.paired + "_in_runs" * self.in_runs
        return "".join(f"_{dtypes.NAMES[t]}" for t in factors) + kinds


def call_dense(code: CpuBuilder, op: loop.Gemm) -> None:
    routine = code.routine(_block_product, _Microkernel(op.tile, op.format, op.run is not None))
    b_size = op.panels * op.depth * op.tile.columns + op.prefetch
    sizes = [op.rows, op.panels, op.depth, op.a_stride, op.c_stride, b_size, op.accumulate]
    sizes += [] if op.run is None else [op.run, op.jump]
    code.call(routine, [Address(op.a), Address(op.b), Address(op.c)], sizes)


def _block_product(code: CpuBuilder, micro: _Microkernel) -> str:
    """c = a b, where b is packed in panels."""
    tile, group, in_runs = micro.tile, micro.format.group, micro.in_runs
    a, b, c = map(code.parameter, "abc", micro.types)
    names = ["rows", "panels", "depth", "a_stride", "c_stride", "b_size", "adds"]
    rows, panels, depth, a_stride, c_stride, b_size, adds = map(code.size_parameter, names)
    runs = [code.size_parameter(name) for name in ("run", "jump") if in_runs]
    width = tile.columns

    def call(
        height: int, together: int, buffers: Sequence[Address], sizes: Sequence[DimLike]
    ) -> None:
        code.call(code.routine(_tiles, micro, height, together), buffers, [*sizes, *runs])

    # Every path cuts the depth alike, so that no sum depends on how the threads cut the matrix.
    most = max(code.target.l2 // 8 // (b.dtype.itemsize * width), 256)
    slices = code.let("slices", 1 if in_runs else dims.maximum(dims.ceildiv(depth, most), 1))
    length = code.let("length", dims.round_up(dims.ceildiv(depth, slices), 16))

    def span(slice_: Dim) -> tuple[Dim, Dim]:
        start = code.let("start", dims.minimum(slice_ * length, depth))
        return start, code.let("count", dims.minimum(length, depth - start))

    def side_by_side(height: int, together: int) -> None:
        """A row or two have too few sums to keep the processor busy, so they take several panels."""

        def run_of_panels(first: Dim, size: int) -> None:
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
            run_of_panels(number * together, together)
        with code.loop("panel", panels, panels // together * together) as panel:
            run_of_panels(panel, 1)

    def one_by_one() -> None:
        tiles = code.let("tiles", dims.ceildiv(rows, tile.rows))
        short, longer = code.let("short", rows // tiles), code.let("longer", rows % tiles)
        # Together the tiles prefetch as much as they read, at no more than a cache line a step.
        line = 64 // b.dtype.itemsize // group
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
                with code.when(at_least(number, 1)):
                    views = [code.view(buffer) for buffer in buffers]
                    for h in range(1, tile.rows + 1):
                        with code.when(equal(height, h)):
                            call(h, 1, views, sizes)

    def by_height(height: int) -> None:
        together = 8 // (width // code.target.lanes * height)
        if together < 2 or height > 2 or in_runs or micro.format.paired:
            return one_by_one()
        for is_low in code.branches(equal(rows, height), at_least(panels, together)):
            if is_low:
                side_by_side(height, together)
            else:
                by_height(height + 1)

    by_height(1)
    return f"product_{tile.rows}x{width}{micro.suffix}"


def _tiles(code: CpuBuilder, micro: _Microkernel, height: int, panels: int) -> str:
    """Register tiles, one below the other."""
    tile, group, in_runs = micro.tile, micro.format.group, micro.in_runs
    a, b, c = map(code.parameter, "abc", micro.types)
    names = ["tiles", "depth", "a_stride", "c_stride", "accumulate", "here"]
    tiles, depth, a_stride, c_stride, accumulate, here = map(code.size_parameter, names)
    # The processor follows the streams of several panels by itself. A lone one needs prefetches.
    apart = ahead = pace = end = dims.ZERO
    if panels > 1:
        apart = code.size_parameter("apart")
    else:
        ahead, pace, end = map(code.size_parameter, ["ahead", "pace", "end"])
    length, jump = map(code.size_parameter, ["run", "jump"]) if in_runs else (depth, dims.ZERO)
    lanes, vectors = code.target.lanes, tile.columns // code.target.lanes * panels
    starts = range(0, tile.columns * group, lanes * group)
    offsets = [p * apart + start for p in range(panels) for start in starts]
    pieces = code.let("pieces", depth // length)
    with code.loop("tile", tiles) as t:
        left, out = code.view(a + t * height * a_stride), code.view(c + t * height * c_stride)
        right, span = code.view(b + here), depth * pace
        # No prefetch passes the end of b: one of an unmapped page walks the page tables every time.
        soon = code.let("soon", dims.maximum(dims.minimum(ahead + t * span, end - span), 0))
        sums = code.local(height * vectors, c.dtype, lanes)
        zero = code.constant(0, c.dtype, lanes)
        with code.loop("s", height * vectors, unroll=True) as s:
            code.store_to(zero, sums + s)

        def prefetch(k: Dim) -> None:
            if panels == 1 and not in_runs:
                code.add(loop.Prefetch(b.buffer, soon + k * pace))

        with code.loop("piece", pieces) as piece:
            columns = [right + (piece * length * tile.columns + offset) for offset in offsets]
            rows = left + piece * jump
            steps = Steps(code, micro.format, sums, height, rows, a_stride, columns, tile.columns)
            steps.emit(length, prefetch)
        for adds in code.branches(at_least(accumulate, 1)):
            with (
                code.loop("r", height, unroll=True) as r,
                code.loop("v", vectors, unroll=True) as v,
            ):
                total, place = (
                    code.load_from(sums + (r * vectors + v)),
                    out + (r * c_stride + v * lanes),
                )
                code.store_to(
                    code.arithmetic("add", total, code.load_from(place, lanes)) if adds else total,
                    place,
                )
    return f"tile_{height}x{vectors * lanes}{micro.suffix}"
