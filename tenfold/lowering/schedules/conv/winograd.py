"""3x3 convolution by Winograd's F(2x2, 3x3) or F(4x4, 3x3), over the register tile.

    for each band of rows of tiles                        its transformed input stays in L2 or L3
      parallel over (row of tiles, chunk of channels)
        stage the strip of input: prologue and padding    stays in L1
        transform it into the planes
      parallel over (group of panels, rows of tiles)
        for each plane: sums = plane times its weights    the sums stay in L2; weights stream through
        for each row of tiles: transform the sums back, and store their epilogue

A NaN or an infinity in the input spreads to all outputs of the tiles that hold it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tenfold.dialects import loop, nn
from tenfold.dialects.nn.constants import Dense, Inline, Recipe
from tenfold.dialects.nn.movement import delinearize
from tenfold.ir import dtypes
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.compose import Composer
from tenfold.lowering.builders.function import Address, FunctionBuilder
from tenfold.lowering.builders.kernel import KernelBuilder, computed, is_weight
from tenfold.lowering.schedules.base import Schedule, computes_in_f32
from tenfold.lowering.schedules.conv.cook_toom import Transform
from tenfold.lowering.schedules.tile import Tile
from tenfold.lowering.tuning import Tuning
from tenfold.lowering.vectorize.nests import fill, leading, nest, parallel_for, wanted_tasks
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import Facts, at_least

_CHUNK = 32
"""The channels that the input transform takes at a time."""

_BYTES_PER_CYCLE = 5
"""What one core gets from memory."""


def _cycles(op: nn.Conv, tuning: Tuning, outputs: int) -> float:
    """An estimate for tiles of `outputs` squared. 1 stands for the direct form."""
    images, columns, sizes = op.split([tuning.nominal(size) for size in op.result.type.shape])
    depth, lanes = tuning.nominal(op.filter.type.shape[1]), tuning.target.lanes
    planes, tiles = (outputs + 2) ** 2, images * -(-sizes[0] // outputs) * -(-sizes[1] // outputs)
    columns = -(-columns // lanes) * lanes
    # A tile of few rows waits for its sums, and a short depth for the tile's start and end.
    arithmetic = planes * max(tiles, 4) * (depth + 4) * columns / (2 * lanes)
    staging = depth if outputs == 1 else 3 * (max(depth, _CHUNK) + columns)
    memory = 4 * planes * depth * columns / _BYTES_PER_CYCLE
    return (
        max(arithmetic, memory)
        + min(arithmetic, memory) / 4
        + 1.5 * planes * tiles * staging / lanes
    )


@dataclass(frozen=True)
class Winograd(Schedule):
    name = "winograd"
    op: nn.Conv
    tuning: Tuning
    outputs: int

    @staticmethod
    def match(op: nn.Op, tuning: Tuning) -> Schedule | None:
        if not isinstance(op, nn.Conv) or tuning.small or not computes_in_f32(op):
            return None
        window = op.window
        if window.kernel != (3, 3) or window.strides or window.dilations or op.groups > 1:
            return None
        if not op.is_channels_last or not is_weight(op.filter) or int(op.filter.type.shape[1]) < 16:
            return None
        outputs = min((1, 2, 4), key=lambda outputs: _cycles(op, tuning, outputs))
        return Winograd(op, tuning, outputs) if outputs > 1 else None

    def flops(self) -> Dim:
        images, columns, sizes = self.op.split(self.op.result.type.shape)
        tiles = images * dims.product(dims.ceildiv(size, self.outputs) for size in sizes)
        return 2 * (self.outputs + 2) ** 2 * tiles * columns * self.op.filter.type.shape[1]

    def emit(self, kernel: KernelBuilder) -> None:
        _Emission(self.op, kernel, Transform(self.outputs, self._is_doubled(kernel.b))).emit()

    def _is_doubled(self, b: Composer) -> bool:
        """Whether the input is upsampled: four neighbouring cells are then one expression."""
        shape = self.op.input.type.shape
        if self.op.window.pads != (1, 1, 1, 1) or not all(
            size.is_multiple_of(2) for size in shape[1:3]
        ):
            return False
        n, y, x, c = (
            b.code.symbol("any", size // d) for size, d in zip(shape, (1, 2, 2, 1), strict=True)
        )
        return (
            len({b.load(self.op.input, [n, 2 * y + i, 2 * x + j, c]) for i, j in np.ndindex(2, 2)})
            == 1
        )


class _Emission:
    def __init__(self, op: nn.Conv, kernel: KernelBuilder, transform: Transform) -> None:
        self.op, self.kernel, self.transform = op, kernel, transform
        self.code, self.b = kernel.code, kernel.b
        target, nominal = self.code.target, self.code.nominal
        self.columns, self.depth = map(int, op.filter.type.shape[:2])
        images, _, (self.height, self.width) = op.split(op.result.type.shape)
        self.down, self.across = (
            dims.ceildiv(size, transform.outputs) for size in (self.height, self.width)
        )
        self.tile_rows = images * self.down
        self.planes = transform.planes**2
        self.tile = Tile.choose(target, self.columns)
        self.stride = -(-self.depth // target.lanes) * target.lanes
        # Large weights come from memory once for each band, so they want many tiles in it.
        is_heavy = 4 * self.planes * self.depth * self.columns > target.l3 // 4
        tiles = 96 if is_heavy else max(target.l2 // (4 * self.planes * self.stride), 32)
        self.held = dims.minimum(dims.maximum(dims.floordiv(tiles, self.across), 1), self.tile_rows)
        """The most rows of tiles that a worker multiplies at a time."""
        self.band = dims.minimum(self.held * dims.ceildiv(loop.THREADS, 2), self.tile_rows)
        panels = -(-self.columns // self.tile.width)
        sums = 4 * self.planes * nominal(self.held * self.across) * self.tile.width
        room = target.l2 * 5 // 8 // sums
        self.together = next(
            n for n in (4, 2, 1) if n == 1 or (n <= room and panels % (2 * n) == 0)
        )
        self.groups = panels // self.together
        self.group_width = self.together * self.tile.width

    def _plane_size(self, rows: Dim, tile_size: int) -> Dim:
        """An odd number of cache lines, so that the planes fall into different cache sets."""
        return dims.round_up(rows * self.across * tile_size, 32) + 16

    def _pack(self, filter_: Recipe) -> Recipe:
        """[groups, planes, panels of a group, depth, width]."""
        taps = computed(nn.Reshape, filter_, shape=(self.columns, self.depth, 9))
        panels = self.tile.pack(computed(nn.Transpose, taps, perm=(2, 1, 0)))
        grouped = computed(
            nn.Reshape, panels, shape=(9, self.groups, self.depth * self.group_width)
        )
        g = self.transform.filter_matrix()
        matrix = Inline(Dense(np.kron(g, g).astype(dtypes.F32)))
        return computed(nn.MatMul, matrix, computed(nn.Transpose, grouped, perm=(1, 0, 2)))

    def emit(self) -> None:
        code, kernel, transform = self.code, self.kernel, self.transform
        weights = kernel.packed(self.op.filter, self._pack)
        planes = kernel.scratch("planes", self.planes * self._plane_size(self.band, self.stride))
        strip_size = transform.inputs * (transform.outputs * self.across + 2) * _CHUNK
        sums_size = self.planes * self._plane_size(self.held, self.group_width)
        patch_size = transform.planes * transform.outputs * self.across * self.group_width
        private = kernel.private("scratch", dims.maximum(strip_size, sums_size + patch_size))
        plane = code.let("plane", self._plane_size(self.band, self.stride))
        sums_plane = code.let("sums_plane", self._plane_size(self.held, self.group_width))
        across = code.let("across", self.across)
        bands = code.let("bands", dims.ceildiv(self.tile_rows, self.band))
        with code.loop("band", bands) as band:
            first = code.let("first_row", band * self.tile_rows // bands)
            count = code.let("tile_rows", (band + 1) * self.tile_rows // bands - first)
            chunks = dims.dim(-(-self.depth // _CHUNK))
            for unit, _, worker in parallel_for(code, count * chunks, count * chunks * strip_size):
                row, chunk = (code.let("u", part) for part in delinearize(unit, (count, chunks)))
                self._transform_input(
                    private(worker),
                    first + row,
                    chunk * _CHUNK,
                    planes + (row * across * self.stride + chunk * _CHUNK),
                    across,
                    plane,
                )
            cost = count * across * (self.planes * self.depth * self.columns // code.target.lanes)
            wanted = dims.ceildiv(wanted_tasks(1), self.groups) * (1 + self.groups % 2)
            needed = dims.ceildiv(count, self.held)
            parts = code.let("parts", dims.minimum(dims.maximum(wanted, needed), count))
            for unit, _, worker in parallel_for(code, parts * self.groups, cost):
                group, part = (
                    code.let("u", i) for i in delinearize(unit, (dims.dim(self.groups), parts))
                )
                row = code.let("row", part * count // parts)
                rows = code.let("rows", (part + 1) * count // parts - row)
                sums = private(worker)
                with code.loop("p", self.planes) as p:
                    self.tile.multiply(
                        code,
                        planes + (p * plane + row * across * self.stride),
                        weights + (group * self.planes + p) * self.depth * self.group_width,
                        sums + p * sums_plane,
                        rows=rows * across, panels=self.together, depth=self.depth,
                        a_stride=self.stride, c_stride=self.group_width,
                        beyond=((self.groups - group) * self.planes - p - 1) * self.depth * self.group_width,
                    )  # fmt: skip
                with code.loop("r", rows) as r:
                    patch = code.view(sums + self.planes * sums_plane)
                    routine = code.library.routine(_from_planes, transform, self.group_width)
                    code.call(
                        routine, [sums + r * across * self.group_width, patch], [across, sums_plane]
                    )
                    self._store(patch, first + row + r, group * self.group_width, across)

    def _transform_input(
        self, strip: Address, tile_row: Dim, channel: Dim, into: Address, across: Dim, plane: Dim
    ) -> None:
        code, b, transform = self.code, self.b, self.transform
        _, height, width, _ = self.op.input.type.shape
        top, left = self.op.window.before
        n, y = (code.let("p", part) for part in delinearize(tile_row, (dims.ONE, self.down)))
        cells = transform.outputs * across + 2
        channels = dims.dim(_CHUNK)
        if self.depth % _CHUNK:
            channels = leading(
                code, dims.minimum(_CHUNK, self.depth - channel), dims.dim(self.depth), _CHUNK
            )
        with code.loop("i", transform.inputs) as i:
            source, line = transform.outputs * y + i - top, code.view(strip + i * cells * _CHUNK)
            for inside in code.branches(at_least(source, 0), at_least(height - 1, source)):
                if inside:
                    fill(b, line, left * _CHUNK)
                    nest(
                        b,
                        [width, channels],
                        lambda at: [
                            line.write(
                                (left + at[0]) * _CHUNK + at[1],
                                b.load(self.op.input, [n, source, at[0], channel + at[1]]),
                            )
                        ],
                    )
                    fill(
                        b,
                        line + (left + width) * _CHUNK,
                        code.let("rest", cells - left - width) * _CHUNK,
                    )
                else:
                    fill(b, line, cells * _CHUNK)
        vectors = dims.ceildiv(channels, code.target.lanes)
        routine = code.library.routine(_to_planes, transform)
        code.call(routine, [strip, into], [across, vectors, self.stride, plane])

    def _store(self, patch: Address, tile_row: Dim, channel: Dim, across: Dim) -> None:
        code, op, size = self.code, self.op, self.transform.outputs
        n, y = (code.let("p", part) for part in delinearize(tile_row, (dims.ONE, self.down)))
        rows = code.let("rows", dims.minimum(size, self.height - size * y))
        channels = dims.dim(self.group_width)
        if self.columns % self.group_width:
            channels = code.let("count", dims.minimum(channels, self.columns - channel))

        def store(index: Index) -> list[Scalar]:
            i, x, c = index
            total = patch[(i * size * across + x) * self.group_width + c]
            total = total if op.bias is None else total + self.b.load(op.bias, [channel + c])
            return [self.kernel.finish(op, [n, size * y + i, x, channel + c], total)]

        nest(self.b, [rows, self.width, channels], store)


def _in_place(
    b: Composer,
    memory: Address,
    length: Dim,
    rows: int,
    transform: Callable[[Sequence[Scalar]], list[Scalar]],
) -> None:
    """Replaces the rows of `memory`, each `length` long, with their transform."""

    def store(index: Index) -> list[Scalar]:
        values = transform([memory[i * length + index[0]] for i in range(rows)])
        return [
            *values,
            *(memory.write(i * length + index[0], value) for i, value in enumerate(values)),
        ]

    nest(b, [length], store)


def _to_planes(code: FunctionBuilder, transform: Transform) -> str:
    """Transforms a strip of input, first down and then across, into one row of tiles of each plane."""
    strip, planes = code.parameter("strip"), code.parameter("planes")
    tiles, vectors, stride, plane = map(
        code.size_parameter, ["tiles", "vectors", "stride", "plane"]
    )
    b, length = Composer(code, Facts()), (transform.outputs * tiles + 2) * _CHUNK
    _in_place(b, strip, length, transform.inputs, transform.of_input)

    def store(index: Index) -> list[Scalar]:
        i, tile, c = index
        start = i * length + tile * transform.outputs * _CHUNK + c
        values = transform.of_input([strip[start + j * _CHUNK] for j in range(transform.inputs)])
        first = i * transform.planes * plane + tile * stride + c
        return [planes.write(first + j * plane, value) for j, value in enumerate(values)]

    nest(b, [transform.planes, tiles, vectors * code.target.lanes], store)
    return f"winograd_input_{transform.planes}"


def _from_planes(code: FunctionBuilder, transform: Transform, width: int) -> str:
    """Transforms one row of tiles of each plane, first across and then down, into a strip of output."""
    planes, strip = code.parameter("planes"), code.parameter("strip")
    tiles, plane = code.size_parameter("tiles"), code.size_parameter("plane")
    b, length = Composer(code, Facts()), transform.outputs * tiles * width

    def store(index: Index) -> list[Scalar]:
        i, tile, c = index
        first = i * transform.planes * plane + tile * width + c
        values = transform.of_output([planes[first + j * plane] for j in range(transform.planes)])
        start = i * length + tile * transform.outputs * width + c
        return [strip.write(start + j * width, value) for j, value in enumerate(values)]

    nest(b, [transform.planes, tiles, width], store)
    _in_place(b, strip, length, transform.planes, transform.of_output)
    return f"winograd_output_{transform.planes}x{width}"
