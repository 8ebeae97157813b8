"""3x3 convolution by Winograd's F(2x2, 3x3) or F(4x4, 3x3), over the register tile.

for each band of rows of tiles                        its transformed input stays in L2 or L3
  parallel over (row of tiles, chunk of channels)
    stage the strip of input: prologue and padding    stays in L1
    measure its pixels, and transform it into the planes
  parallel over rows of tiles: find the uneven tiles  see screening.py
  parallel over (group of panels, rows of tiles)
    for each plane: sums = plane times its weights    the sums stay in L2; weights stream through
    for each row of tiles: transform the sums back, compute the uneven tiles again directly,
      and store the epilogue
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tenfold.cpu.builders import CpuBuilder, KernelBuilder, wanted_tasks
from tenfold.cpu.panels import packed_panels
from tenfold.cpu.schedules.base import Schedule
from tenfold.cpu.schedules.conv import screening
from tenfold.cpu.schedules.conv.cook_toom import Transform
from tenfold.cpu.schedules.conv.screening import CHUNK, Verdict
from tenfold.cpu.schedules.costs import gemm_cycles, staging_cycles
from tenfold.dialects import loop, nn
from tenfold.dialects.loop import Tile
from tenfold.dialects.nn.constants import Dense, Inline, Recipe
from tenfold.ir import dtypes
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.function import Address
from tenfold.lowering.schedules.base import parameter
from tenfold.lowering.weights import computed, is_weight, values_of
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, Shape
from tenfold.shapes.facts import at_least, equal


def expect_plain_3x3(schedule: Schedule, op: nn.Conv | nn.IntegerConv) -> None:
    window = op.window
    is_plain = window.kernel == (3, 3) and not (window.strides or window.dilations or op.groups > 1)
    schedule.expect(is_plain, "the window must be 3x3, without strides, dilations or groups")
    schedule.expect(op.is_channels_last, "the layout must be nhwc")
    schedule.expect(is_weight(op.filter), "the filter must be a weight")


class Winograd(Schedule):
    name = "winograd"
    op: nn.Conv

    @parameter
    def outputs(self) -> int:
        """The side of a tile of outputs: 2 or 4."""
        return min((2, 4), key=self._cycles)

    @parameter
    def tile(self) -> Tile:
        """The sums that stay in registers."""
        return self.best_tile(self.op.filter.type.shape[0])

    @parameter
    def block(self) -> Tile:
        """About how many tiles of outputs, and how many channels of them, a task multiplies at a time."""
        target, planes = self.target, (self.outputs + 2) ** 2
        columns, depth = map(int, self.op.filter.type.shape[:2])
        # Large weights come from memory once for each band, so they want many tiles in it.
        is_heavy = 4 * planes * depth * columns > target.l3 // 4
        padded = -(-depth // target.lanes) * target.lanes
        tiles = 96 if is_heavy else max(target.l2 // (4 * planes * padded), 32)
        images, down, across = self.tiles
        held = self.nominal(_rows_of(tiles, across, images * down) * across)
        room = target.l2 * 5 // 8 // (4 * planes * held * self.tile.columns)
        panels = -(-columns // self.tile.columns)
        together = next(n for n in (4, 2, 1) if n == 1 or (n <= room and panels % (2 * n) == 0))
        return Tile(tiles, together * self.tile.columns)

    @property
    def tiles(self) -> Shape:
        """How many tiles of outputs there are: images, down and across."""
        images, height, width, _ = self.op.result.type.shape
        return images, dims.ceildiv(height, self.outputs), dims.ceildiv(width, self.outputs)

    def check(self) -> None:
        expect_plain_3x3(self, self.op)
        self.expect_f32()
        self.expect(self.outputs in (2, 4), "outputs must be 2 or 4")
        self.expect_tile(self.tile)

    def cost(self) -> float:
        self.expect(not self.is_small, "its weights are larger, and the goal is size")
        depth = int(self.op.filter.type.shape[1])
        self.expect(depth >= 16, "fewer than 16 input channels do not repay the transforms")
        values = values_of(self.op.filter)
        is_selective = values is not None and screening.is_selective(values)
        self.expect(not is_selective, "some outputs ignore channels, which could hide an outlier")
        return self._cycles(self.outputs)

    def _cycles(self, outputs: int) -> float:
        images, height, width, columns = map(self.nominal, self.op.result.type.shape)
        depth, lanes = int(self.op.filter.type.shape[1]), self.target.lanes
        planes, tiles = (outputs + 2) ** 2, images * -(-height // outputs) * -(-width // outputs)
        transformed = planes * tiles * (max(depth, CHUNK) + -(-columns // lanes) * lanes)
        products = gemm_cycles(self.target, planes, tiles, depth, columns)
        return products + 3 * staging_cycles(self.target, transformed)

    def flops(self) -> Dim:
        return (
            2
            * (self.outputs + 2) ** 2
            * dims.product((*self.tiles, *self.op.filter.type.shape[:2]))
        )

    def emit(self, b: KernelBuilder) -> None:
        _Emission(self, b, Transform(self.outputs, self._is_doubled(b))).emit()

    def _is_doubled(self, b: CpuBuilder) -> bool:
        """Whether the input is upsampled: four neighbouring cells are then one expression."""
        shape = self.op.input.type.shape
        if self.op.window.pads != (1, 1, 1, 1) or not all(
            size.is_multiple_of(2) for size in shape[1:3]
        ):
            return False
        n, y, x, c = (
            b.symbol("any", size // d) for size, d in zip(shape, (1, 2, 2, 1), strict=True)
        )
        return (
            len({b.load(self.op.input, [n, 2 * y + i, 2 * x + j, c]) for i, j in np.ndindex(2, 2)})
            == 1
        )


def _rows_of(tiles: int, across: Dim, rows: Dim) -> Dim:
    """How many of `rows` rows of tiles hold about `tiles` tiles."""
    return dims.minimum(dims.maximum(dims.floordiv(tiles, across), 1), rows)


class _Place(NamedTuple):
    """The outputs of a row of tiles."""

    image: Dim
    top: Dim
    lines: Dim


class _Emission:
    def __init__(self, schedule: Winograd, b: KernelBuilder, transform: Transform) -> None:
        self.op, self.b, self.transform, self.tile = schedule.op, b, transform, schedule.tile
        self.columns, self.depth = map(int, self.op.filter.type.shape[:2])
        _, self.height, self.width, _ = self.op.result.type.shape
        images, self.down, self.across = schedule.tiles
        self.tile_rows = images * self.down
        self.planes = transform.planes**2
        self.stride = -(-self.depth // b.target.lanes) * b.target.lanes
        self.held = _rows_of(schedule.block.rows, self.across, self.tile_rows)
        """The most rows of tiles that a worker multiplies at a time."""
        self.band = dims.minimum(self.held * dims.ceildiv(loop.THREADS, 2), self.tile_rows)
        panels = -(-self.columns // self.tile.columns)
        most = max(min(schedule.block.columns // self.tile.columns, panels), 1)
        self.together = next(n for n in range(most, 0, -1) if panels % n == 0)
        """The panels of a group."""
        self.groups = panels // self.together
        self.group_width = self.together * self.tile.columns

    def _plane_size(self, rows: Dim, tile_size: int) -> Dim:
        """An odd number of cache lines, so that the planes fall into different cache sets."""
        return dims.round_up(rows * self.across * tile_size, 32) + 16

    def _pack(self, filter_: Recipe) -> Recipe:
        """[groups, planes, panels of a group, depth, width]."""
        taps = computed(nn.Reshape, filter_, shape=(self.columns, self.depth, 9))
        panels = packed_panels(computed(nn.Transpose, taps, perm=(2, 1, 0)), self.tile)
        grouped = computed(
            nn.Reshape, panels, shape=(9, self.groups, self.depth * self.group_width)
        )
        g = self.transform.filter_matrix()
        matrix = Inline(Dense(np.kron(g, g).astype(dtypes.F32)))
        return computed(nn.MatMul, matrix, computed(nn.Transpose, grouped, perm=(1, 0, 2)))

    def _pack_taps(self, filter_: Recipe) -> Recipe:
        """[lines of taps, panels, taps of a line by depth, width]."""
        taps = computed(nn.Transpose, filter_, perm=(2, 3, 1, 0))
        return packed_panels(
            computed(nn.Reshape, taps, shape=(3, 3 * self.depth, self.columns)), self.tile
        )

    def emit(self) -> None:
        b, side = self.b, self.transform.outputs
        weights = b.packed(self.op.filter, self._pack)
        planes = b.scratch("planes", self.planes * self._plane_size(self.band, self.stride))
        chunks = dims.dim(-(-self.depth // CHUNK))
        strip_size = self._pixels(self.across) * CHUNK
        sums_size = self.planes * self._plane_size(self.held, self.group_width)
        patch_size = self.transform.planes * side * self.across * self.group_width
        spare = (side + 2) ** 2 * (self.depth + self.group_width)
        private = b.private("scratch", dims.maximum(strip_size, sums_size + patch_size + spare))
        sizes = b.scratch("sizes", self.band * chunks * self._pixels(self.across))
        windows = b.scratch("windows", self.band * side * side * self.across)
        verdicts = b.scratch("verdicts", self.band * self.across, dtypes.I32)
        plane = b.let("plane", self._plane_size(self.band, self.stride))
        sums_plane = b.let("sums_plane", self._plane_size(self.held, self.group_width))
        across = b.let("across", self.across)
        bands = b.let("bands", dims.ceildiv(self.tile_rows, self.band))
        with b.loop("band", bands) as band:
            first = b.let("first_row", band * self.tile_rows // bands)
            count = b.let("tile_rows", (band + 1) * self.tile_rows // bands - first)
            with b.parallel_for(count * chunks, count * chunks * strip_size) as unit:
                row, chunk = b.indices(unit.number, (count, chunks))
                self._transform_input(
                    private(unit.worker),
                    first + row,
                    chunk * CHUNK,
                    planes + (row * across * self.stride + chunk * CHUNK),
                    sizes + unit.number * self._pixels(across),
                    across,
                    plane,
                )
            with b.parallel_for(count, count * across * (chunks + 8)) as unit:
                row, (_, _, height) = unit.number, self._place(first + unit.number)
                buffers = [
                    sizes + row * chunks * self._pixels(across),
                    windows + row * side * side * across,
                    verdicts + row * across,
                ]
                b.call(
                    b.routine(screening.judge, side), buffers, [chunks, across, height, self.width]
                )
            cost = count * across * (self.planes * self.depth * self.columns // b.target.lanes)
            wanted = dims.ceildiv(wanted_tasks(1), self.groups) * (1 + self.groups % 2)
            needed = dims.ceildiv(count, self.held)
            parts = b.let("parts", dims.minimum(dims.maximum(wanted, needed), count))
            with b.parallel_for(parts * self.groups, cost) as unit:
                group, part = b.indices(unit.number, (self.groups, parts))
                row = b.let("row", part * count // parts)
                rows = b.let("rows", (part + 1) * count // parts - row)
                sums = private(unit.worker)
                with b.loop("p", self.planes) as p:
                    b.gemm(
                        self.tile,
                        planes + (p * plane + row * across * self.stride),
                        weights + (group * self.planes + p) * self.depth * self.group_width,
                        sums + p * sums_plane,
                        rows=rows * across, panels=self.together, depth=self.depth,
                        a_stride=self.stride, c_stride=self.group_width,
                        prefetch=((self.groups - group) * self.planes - p - 1) * self.depth * self.group_width,
                    )  # fmt: skip
                with b.loop("r", rows) as r:
                    patch, place = (
                        b.view(sums + self.planes * sums_plane),
                        self._place(first + row + r),
                    )
                    routine = b.routine(_from_planes, self.transform, self.group_width)
                    b.call(
                        routine, [sums + r * across * self.group_width, patch], [across, sums_plane]
                    )
                    with b.loop("tile", across) as tile:
                        verdict = b.bind(
                            "verdict",
                            b.writer.statement(verdicts[(row + r) * across + tile].to(dtypes.I64)),
                        )
                        into = patch + side * tile * self.group_width
                        with b.when(equal(verdict, Verdict.PARTLY_BLANK.value)):
                            own = windows + ((row + r) * side * across + tile) * side
                            b.call(
                                b.routine(screening.clear_blanks, side, self.group_width),
                                [into, own],
                                [across],
                            )
                        with b.when(equal(verdict, Verdict.UNEVEN.value)):
                            self._convolve(into, patch + patch_size, place, tile, group, across)
                    self._store(patch, place, group * self.group_width, across)

    def _pixels(self, across: Dim) -> Dim:
        """Those under a row of tiles."""
        return self.transform.inputs * (self.transform.outputs * across + 2)

    def _place(self, tile_row: Dim) -> _Place:
        side, (image, y) = (
            self.transform.outputs,
            self.b.indices(tile_row, (dims.ONE, self.down), "p"),
        )
        return _Place(
            image, side * y, self.b.let("lines", dims.minimum(side, self.height - side * y))
        )

    def _convolve(
        self, into: Address, cells: Address, place: _Place, tile: Dim, group: Dim, across: Dim
    ) -> None:
        """Computes one tile directly. Its pixels are a matrix, in which a line of taps is a row."""
        b, op, side, width = self.b, self.op, self.transform.outputs, self.group_width
        (top, left), span, depth = op.window.before, self.transform.inputs, self.depth
        weights, sums = b.packed(op.filter, self._pack_taps), cells + span * span * depth
        with b.loop("i", span) as i, b.loop("j", span) as j:
            y, x, cell = place.top + i - top, side * tile + j - left, cells + (i * span + j) * depth
            ends = zip((y, x), op.input.type.shape[1:3], strict=True)
            for inside in b.branches(
                *(at_least(end, 0) for at, size in ends for end in (at, size - 1 - at))
            ):
                if inside:
                    b.nest(
                        [depth],
                        lambda c: cell.write(c[0], b.load(op.input, [place.image, y, x, *c])),
                    )
                else:
                    b.fill(cell, depth)
        with b.loop("i", 3) as i:
            b.gemm(
                self.tile, cells + i * span * depth, weights + (i * self.groups + group) * 3 * depth * width,
                sums, rows=side * span - 2, panels=self.together, depth=3 * depth, a_stride=depth,
                c_stride=width, accumulate=i,
            )  # fmt: skip
        b.nest(
            [side, side * width],
            lambda at: into.write(
                at[0] * side * across * width + at[1], sums[at[0] * span * width + at[1]]
            ),
        )

    def _transform_input(
        self,
        strip: Address,
        tile_row: Dim,
        channel: Dim,
        into: Address,
        sizes: Address,
        across: Dim,
        plane: Dim,
    ) -> None:
        b, transform = self.b, self.transform
        _, height, width, _ = self.op.input.type.shape
        top, left = self.op.window.before
        n, y = b.indices(tile_row, (dims.ONE, self.down), "p")
        cells = transform.outputs * across + 2
        channels = dims.dim(CHUNK)
        if self.depth % CHUNK:
            channels = b.part_size(
                dims.minimum(CHUNK, self.depth - channel), dims.dim(self.depth), CHUNK
            )
        with b.loop("i", transform.inputs) as i:
            source, line = transform.outputs * y + i - top, b.view(strip + i * cells * CHUNK)
            for inside in b.branches(at_least(source, 0), at_least(height - 1, source)):
                if inside:
                    b.fill(line, left * CHUNK)
                    b.nest(
                        [width, channels],
                        lambda at: line.write(
                            (left + at[0]) * CHUNK + at[1],
                            b.load(self.op.input, [n, source, at[0], channel + at[1]]),
                        ),
                    )
                    b.fill(
                        line + (left + width) * CHUNK,
                        b.let("rest", cells - left - width) * CHUNK,
                    )
                else:
                    b.fill(line, cells * CHUNK)
        is_whole, gains = not self.depth % CHUNK, b.packed(self.op.filter, screening.gains)
        counts = [self._pixels(across), *[channels] * (not is_whole)]
        b.call(b.routine(screening.measure, is_whole), [strip, gains + channel, sizes], counts)
        vectors = dims.ceildiv(channels, b.target.lanes)
        routine = b.routine(_to_planes, transform)
        b.call(routine, [strip, into], [across, vectors, self.stride, plane])

    def _store(self, patch: Address, place: _Place, channel: Dim, across: Dim) -> None:
        b, op, size = self.b, self.op, self.transform.outputs
        channels = dims.dim(self.group_width)
        if self.columns % self.group_width:
            channels = b.let("count", dims.minimum(channels, self.columns - channel))

        def store(index: Index) -> Scalar:
            i, x, c = index
            total = patch[(i * size * across + x) * self.group_width + c]
            total = total if op.bias is None else total + b.load(op.bias, [channel + c])
            return b.finish([place.image, place.top + i, x, channel + c], total)

        b.nest([place.lines, self.width, channels], store)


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


def _to_planes(b: CpuBuilder, transform: Transform) -> str:
    """Transforms a strip of input, first down and then across, into one row of tiles of each plane."""
    strip, planes = b.parameter("strip"), b.parameter("planes")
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


def _from_planes(b: CpuBuilder, transform: Transform, width: int) -> str:
    """Transforms one row of tiles of each plane, first across and then down, into a strip of output."""
    planes, strip = b.parameter("planes"), b.parameter("strip")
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
