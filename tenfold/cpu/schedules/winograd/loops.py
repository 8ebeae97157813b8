"""The loops of Winograd's convolution. Its products go plane by plane: a plane holds one element of
each transformed tile.

for each band of rows of tiles                        its transformed input stays in L2 or L3
  parallel over (row of tiles, chunk of channels)
    stage the strip of input: prologue and padding    stays in L1
    measure its pixels, and transform it into the planes
  parallel over rows of tiles: find the uneven tiles  for floats; see screening.py
  parallel over (group of panels, rows of tiles)
    for each plane: sums = plane times its weights    the sums stay in L2; weights stream through
    for each row of tiles: transform the sums back, compute the uneven tiles again directly,
      and store the epilogue

Where that last loop has too few parts for the threads, or too small ones, a loop over (group, plane,
rows of tiles) comes before it, and leaves all the band's sums in shared memory.

For integers the filter's transform is doubled on both axes, which makes its coefficients whole.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tenfold.cpu.builders import CpuBuilder, KernelBuilder, wanted_tasks
from tenfold.cpu.panels import packed_panels
from tenfold.cpu.schedules.gemm.operands import Operands
from tenfold.cpu.schedules.winograd.screening import CHUNK, Screen, TileRow
from tenfold.cpu.schedules.winograd.transform import Transform
from tenfold.dialects import loop, nn
from tenfold.dialects.loop import OperandFormat, Tile
from tenfold.dialects.nn.constants import Dense, Inline, Recipe
from tenfold.ir.dtypes import F32, DType
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.function import Address
from tenfold.lowering.weights import computed
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import at_least, at_most


def rows_of(tiles: int, across: Dim, rows: Dim) -> Dim:
    """How many of `rows` rows of tiles hold about `tiles` tiles."""
    return dims.minimum(dims.maximum(dims.floordiv(tiles, across), 1), rows)


class WinogradLoops:
    def __init__(
        self,
        b: KernelBuilder,
        op: nn.Conv | nn.IntegerConv,
        operands: Operands,
        format_: OperandFormat,
        transform: Transform,
        tile: Tile,
        block: Tile,
    ) -> None:
        self.b, self.op, self.operands, self.format = b, op, operands, format_
        self.transform, self.tile, self.planes = transform, tile, transform.planes**2
        self.columns, self.channels = map(int, op.filter.type.shape[:2])
        self.depth = -(-self.channels // format_.group) * format_.group
        self.stride = -(-self.channels // b.target.lanes) * b.target.lanes
        images, self.down, across = transform.tiles(op.result.type.shape)
        self.tile_rows = images * self.down
        self.held = rows_of(block.rows, across, self.tile_rows)
        """The most rows of tiles that a worker multiplies at a time."""
        self.band = dims.minimum(self.held * dims.ceildiv(loop.THREADS, 2), self.tile_rows)
        panels = -(-self.columns // tile.columns)
        most = max(min(block.columns // tile.columns, panels), 1)
        self.together = next(n for n in range(most, 0, -1) if panels % n == 0)
        """The panels of a group."""
        self.groups, self.width = panels // self.together, self.together * tile.columns

        self.weights = b.packed(op.filter, self._pack, format_.rhs)
        self.screen = (
            Screen(b, op, transform, tile, self.width, self.band) if format_.lhs == F32 else None
        )
        plane = _plane_size(self.band * across * self.stride, format_.lhs)
        sums_plane = _plane_size(self.held * across * self.width, format_.sums)
        self.transformed = b.scratch("planes", self.planes * plane, format_.lhs)
        self.strip_size = transform.pixels(across) * CHUNK
        self.patch_size = transform.planes * transform.outputs * across * self.width
        needed = (
            self.planes * sums_plane + self.patch_size + (self.screen.room if self.screen else 0)
        )
        self.private = b.private("scratch", dims.maximum(self.strip_size, needed), format_.sums)
        """It holds a strip of input, and later the sums and a strip of output."""
        units = self.groups * (parts := self._parts(self.band))
        idle = 7 * dims.ceildiv(units, loop.THREADS) * loop.THREADS - 8 * units
        spared = (parts - 1) * self.depth - 4 * self.band * across
        gains = dims.minimum(dims.maximum(idle, spared), loop.THREADS - 2)
        is_wide = dims.maximum(dims.minimum(gains, 1), 0)
        wide_plane = _plane_size(self.band * across * self.width, format_.sums)
        self.shared = b.scratch(
            "sums", is_wide * self.groups * self.planes * wide_plane, format_.sums
        )
        self.is_wide, self.wide_plane = b.let("is_wide", is_wide), b.let("wide_plane", wide_plane)
        """1 if the threads share out the planes. They do where more than an eighth of them would
        wait, or reading the weights for each part costs more than passing the sums between cores."""
        self.plane, self.sums_plane = b.let("plane", plane), b.let("sums_plane", sums_plane)
        self.across = b.let("across", across)

    def _pack(self, filter_: Recipe) -> Recipe:
        """[groups, planes, panels of a group, depth, width]."""
        taps = computed(nn.Reshape, filter_, shape=(self.columns, self.channels, 9))
        panels = packed_panels(computed(nn.Transpose, taps, perm=(2, 1, 0)), self.tile, self.format)
        grouped = computed(nn.Reshape, panels, shape=(9, self.groups, self.depth * self.width))
        matrix = self.transform.filter_matrix() * (1 if self.format.rhs == F32 else 4)
        return computed(
            nn.MatMul,
            Inline(Dense(matrix.astype(self.format.rhs))),
            computed(nn.Transpose, grouped, perm=(1, 0, 2)),
        )

    def emit(self) -> None:
        b, chunks = self.b, dims.dim(-(-self.channels // CHUNK))
        bands = b.let("bands", dims.ceildiv(self.tile_rows, self.band))
        with b.loop("band", bands) as band:
            first = b.let("first_row", band * self.tile_rows // bands)
            count = b.let("tile_rows", (band + 1) * self.tile_rows // bands - first)
            with b.parallel_for(count * chunks, count * chunks * self.strip_size) as unit:
                row, chunk = b.indices(unit.number, (count, chunks))
                strip = b.view(self.private(unit.worker), self.format.lhs)
                self._transform_input(strip, self._row(first, row), chunk)
            if self.screen:
                with b.parallel_for(count, count * self.across * (chunks + 8)) as unit:
                    self.screen.judge(self._row(first, unit.number))
            cost = count * self.across * (self.planes * self.depth * self.columns // b.target.lanes)
            with b.when(at_least(self.is_wide, 1)):
                self._multiply_by_planes(count, cost)
            parts = b.let("parts", dims.maximum(self._parts(count), self.is_wide * count))
            with b.parallel_for(parts * self.groups, cost) as unit:
                group, part = b.indices(unit.number, (self.groups, parts))
                row, rows = self._span(part, parts, count)
                sums = self.private(unit.worker)
                with b.when(at_most(self.is_wide, 0)), b.loop("p", self.planes) as p:
                    self._multiply(sums + p * self.sums_plane, row, rows, group, p)
                with b.loop("r", rows) as r:
                    patch = b.view(sums + self.planes * self.sums_plane)
                    own = sums + r * self.across * self.width, self.sums_plane
                    wide = self._shared_sums(group, dims.ZERO, row + r), self.wide_plane
                    for is_wide in b.versions(at_least(self.is_wide, 1)):
                        self._transform_back(patch, *(wide if is_wide else own))
                    self._store(patch, self._row(first, row + r), group)

    def _parts(self, rows: Dim) -> Dim:
        """Into how many parts the rows of tiles of a band are cut, for each group."""
        wanted = dims.ceildiv(wanted_tasks(1), self.groups) * (1 + self.groups % 2)
        return dims.minimum(dims.maximum(wanted, dims.ceildiv(rows, self.held)), rows)

    def _span(self, part: Dim, parts: Dim, count: Dim) -> tuple[Dim, Dim]:
        """The first of `count` rows that a part takes, and how many."""
        row = self.b.let("row", part * count // parts)
        return row, self.b.let("rows", (part + 1) * count // parts - row)

    def _shared_sums(self, group: Dim, p: Dim, row: Dim) -> Address:
        start = (group * self.planes + p) * self.wide_plane
        return self.shared + (start + row * self.across * self.width)

    def _multiply_by_planes(self, count: Dim, cost: Dim) -> None:
        b, products = self.b, self.groups * self.planes
        parts = b.let("parts", dims.minimum(dims.ceildiv(wanted_tasks(2), products), count))
        # For the usual numbers of threads, such tasks have equally many planes.
        with b.parallel_for(products * parts, cost, per_thread=self.planes // 4) as unit:
            group, p, part = b.indices(unit.number, (self.groups, self.planes, parts))
            row, rows = self._span(part, parts, count)
            self._multiply(self._shared_sums(group, p, row), row, rows, group, p)

    def _row(self, first: Dim, number: Dim) -> TileRow:
        side, height = self.transform.outputs, self.op.result.type.shape[1]
        image, y = self.b.indices(first + number, (dims.ONE, self.down), "p")
        lines = dims.minimum(side, height - side * y)
        return TileRow(number, image, side * y, self.b.let("lines", lines), self.across)

    def _transform_input(self, strip: Address, row: TileRow, chunk: Dim) -> None:
        b, transform, (top, left) = self.b, self.transform, self.op.window.before
        _, height, width, _ = self.op.input.type.shape
        cells, first, channels = transform.outputs * self.across + 2, chunk * CHUNK, dims.dim(CHUNK)
        if self.channels % CHUNK:
            channels = b.part_size(
                dims.minimum(CHUNK, self.channels - first), dims.dim(self.channels), CHUNK
            )
        with b.loop("i", transform.inputs) as i:
            y, line = row.top + i - top, b.view(strip + i * cells * CHUNK)

            def store(at: Index) -> Scalar:
                value = b.load(self.op.input, [row.image, y, at[0], first + at[1]])
                return line.write((left + at[0]) * CHUNK + at[1], self.operands.left(b, value))

            def copy() -> None:
                b.fill(line, left * CHUNK)
                b.nest([width, channels], store)
                b.fill(line + (left + width) * CHUNK, b.let("rest", cells - left - width) * CHUNK)

            b.if_else(
                [at_least(y, 0), at_least(height - 1, y)], copy, lambda: b.fill(line, cells * CHUNK)
            )
        if self.screen:
            self.screen.measure(strip, row, chunk, channels)
        into = self.transformed + (row.number * self.across * self.stride + first)
        sizes = self.across, dims.ceildiv(channels, b.target.lanes), self.stride, self.plane
        b.call(b.routine(_to_planes, transform, strip.dtype), [strip, into], sizes)

    def _multiply(self, sums: Address, row: Dim, rows: Dim, group: Dim, p: Dim) -> None:
        size = self.depth * self.width
        self.b.gemm(
            self.tile, self.transformed + (p * self.plane + row * self.across * self.stride),
            self.weights + (group * self.planes + p) * size, sums,
            rows=rows * self.across, panels=self.together, depth=self.depth,
            a_stride=self.stride, c_stride=self.width, format=self.format,
            prefetch=((self.groups - group) * self.planes - p - 1) * size,
        )  # fmt: skip

    def _transform_back(self, patch: Address, sums: Address, plane: Dim) -> None:
        routine = self.b.routine(_from_planes, self.transform, self.width, sums.dtype)
        self.b.call(routine, [sums, patch], [self.across, plane])

    def _store(self, patch: Address, row: TileRow, group: Dim) -> None:
        b, first, channels = self.b, group * self.width, dims.dim(self.width)
        if self.screen:
            self.screen.mend(patch, patch + self.patch_size, row, group)
        if self.columns % self.width:
            channels = b.let("count", dims.minimum(channels, self.columns - first))

        def store(index: Index) -> Scalar:
            i, x, c = index
            total = patch[(i * self.transform.outputs * self.across + x) * self.width + c]
            total = self.operands.biased(b, total if total.dtype == F32 else total >> 2, first + c)
            return b.finish([row.image, row.top + i, x, first + c], total)

        b.nest([row.lines, self.op.result.type.shape[2], channels], store)


def _plane_size(elements: Dim, dtype: DType) -> Dim:
    """An odd number of cache lines, so that the planes fall into different cache sets."""
    line = 64 // dtype.itemsize
    return dims.round_up(elements, 2 * line) + line


def _in_place(
    b: CpuBuilder,
    memory: Address,
    length: Dim,
    rows: int,
    transform: Callable[[Sequence[Scalar]], list[Scalar]],
) -> None:
    """Replaces the rows of `memory`, each `length` long, with their transform."""

    def store(index: Index) -> list[Scalar]:
        values = transform([memory[i * length + index[0]] for i in range(rows)])
        return [memory.write(i * length + index[0], value) for i, value in enumerate(values)]

    b.nest([length], store)


def _to_planes(b: CpuBuilder, transform: Transform, dtype: DType) -> str:
    """Transforms a strip of input, first down and then across, into one row of tiles of each plane."""
    strip, planes = b.parameter("strip", dtype), b.parameter("planes", dtype)
    tiles, vectors, stride, plane = map(b.size_parameter, ["tiles", "vectors", "stride", "plane"])
    length = (transform.outputs * tiles + 2) * CHUNK
    _in_place(b, strip, length, transform.inputs, transform.of_input)

    def store(index: Index) -> list[Scalar]:
        i, tile, c = index
        start = i * length + tile * transform.outputs * CHUNK + c
        values = transform.of_input([strip[start + j * CHUNK] for j in range(transform.inputs)])
        first = i * transform.planes * plane + tile * stride + c
        return [planes.write(first + j * plane, value) for j, value in enumerate(values)]

    b.nest([transform.planes, tiles, vectors * b.target.lanes], store)
    return f"winograd_input_{transform.planes}"


def _from_planes(b: CpuBuilder, transform: Transform, width: int, dtype: DType) -> str:
    """Transforms one row of tiles of each plane, first across and then down, into a strip of output."""
    planes, strip = b.parameter("planes", dtype), b.parameter("strip", dtype)
    tiles, plane = b.size_parameter("tiles"), b.size_parameter("plane")
    length = transform.outputs * tiles * width

    def store(index: Index) -> list[Scalar]:
        i, tile, c = index
        first = i * transform.planes * plane + tile * width + c
        values = transform.of_output([planes[first + j * plane] for j in range(transform.planes)])
        start = i * length + tile * transform.outputs * width + c
        return [strip.write(start + j * width, value) for j, value in enumerate(values)]

    b.nest([transform.planes, tiles, width], store)
    _in_place(b, strip, length, transform.planes, transform.of_output)
    return f"winograd_output_{transform.planes}x{width}"
