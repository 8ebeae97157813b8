"""3x3 integer convolution by Winograd's F(2x2, 3x3), for targets that gain nothing from bytes.

    parallel over (block of 2x2 tiles, group of panels)
      transform the 4x4 cells under each tile into 16 planes     16-bit words; they stay in L2
      for each plane: sums = plane times its weights             the sums stay in L2
      for each tile: transform the sums back, and store their epilogue

With the filter's transform doubled, all three transforms have integer coefficients. The result is
exactly four times that of the direct form, and takes 16 multiplications where that takes 36.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tenfold.dialects import nn
from tenfold.dialects.nn.constants import Dense, Inline, Recipe
from tenfold.dialects.nn.movement import delinearize
from tenfold.ir.dtypes import I8, I16, I32, Array
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.compose import Composer
from tenfold.lowering.builders.function import Address
from tenfold.lowering.builders.kernel import KernelBuilder, computed
from tenfold.lowering.schedules.base import Schedule
from tenfold.lowering.schedules.gemm.operands import Operands
from tenfold.lowering.schedules.integer_tile import IntegerTile
from tenfold.lowering.schedules.tile import Tile
from tenfold.lowering.tuning import Tuning
from tenfold.lowering.vectorize.nests import leading, nest, parallel_for
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, Shape, product
from tenfold.shapes.facts import at_least, equal

_FILTER = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]])
_INPUT = np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])
_OUTPUT = np.array([[1, 1, 1, 0], [0, 1, -1, -1]])

_PLANES = 16
_MOST_CHANNELS = 2**31 // (4 * 9 * 255 * 128)
"""Up to here four times the result fits 32 bits. What wraps on the way does no harm."""
_TILES, _COLUMNS = 60, 64
"""The size of a block."""


def _transformed(matrix: Array, square: Sequence[Scalar]) -> list[Scalar]:
    """matrix square matrix^T, for a matrix of 0, 1 and -1 and 4x4 cells in row-major order."""

    def combined(row: Array, cells: Sequence[Scalar]) -> Scalar:
        first, *others = sorted(map(int, np.flatnonzero(row)), key=lambda i: -row[i])
        total = cells[first]
        for i in others:
            total = total + cells[i] if row[i] > 0 else total - cells[i]
        return total

    down = [[combined(row, square[j::4]) for j in range(4)] for row in matrix]
    return [combined(row, cells) for cells in down for row in matrix]


@dataclass(frozen=True)
class IntegerWinograd(Schedule):
    name = "winograd"
    op: nn.IntegerConv
    words: Operands

    @staticmethod
    def of(op: nn.Op, words: Operands, tuning: Tuning) -> Schedule | None:
        if not isinstance(op, nn.IntegerConv):
            return None
        window, nominal = op.window, tuning.nominal
        if window.kernel != (3, 3) or window.strides or window.dilations or op.groups > 1:
            return None
        if not op.is_channels_last or not words.is_packed(op.filter) or op.filter.type.dtype != I8:
            return None
        columns, depth = map(int, op.filter.type.shape[:2])
        if tuning.small or min(columns, depth) < 32 or depth > _MOST_CHANNELS:
            return None
        schedule = IntegerWinograd(op, words)
        # With few tiles, reading the larger weights takes longer than the arithmetic.
        return schedule if nominal(product(schedule.tiles)) >= 12 else None

    @property
    def tiles(self) -> Shape:
        images, height, width, _ = self.op.result.type.shape
        return images, dims.ceildiv(height, 2), dims.ceildiv(width, 2)

    def reuse(self, operand: nn.Value) -> float:
        return 8 if operand is self.op.input else 1

    def flops(self) -> Dim:
        return 2 * _PLANES * product((*self.tiles, *self.op.filter.type.shape[:2]))

    def _pack(self, filter_: Recipe, tile: Tile, together: int) -> Recipe:
        """[groups, planes, panels of a group, depth, width]."""
        columns, depth, _, _ = filter_.type.shape
        taps = computed(nn.Reshape, filter_, shape=(columns, depth, 9))
        panels = tile.pack(computed(nn.Transpose, taps, perm=(2, 1, 0)), together)
        groups = panels.type.shape[1] // together
        grouped = computed(nn.Reshape, panels, shape=(9, groups, panels.type.size // (9 * groups)))
        wide = computed(nn.Cast, computed(nn.Transpose, grouped, perm=(1, 0, 2)), to=I16)
        return computed(nn.MatMul, Inline(Dense(np.kron(_FILTER, _FILTER).astype(I16))), wide)

    def emit(self, kernel: KernelBuilder) -> None:
        code, b = kernel.code, kernel.b
        columns, channels, _, _ = self.op.filter.type.shape
        shape = Tile.choose(code.target, columns, spare=1)
        tile = IntegerTile(shape.rows, shape.vectors, shape.lanes, I16, I16)
        together = max(min(_COLUMNS, int(columns)) // tile.width, 1)
        width, depth = together * tile.width, dims.round_up(channels, tile.group)
        weights = kernel.packed(self.op.filter, lambda w: self._pack(w, tile, together), I16)
        # A spare cache line after each plane puts them into different cache sets.
        held = dims.minimum(product(self.tiles), _TILES)
        a_plane, c_plane = held * depth + 32, held * width + 16
        planes = kernel.private("planes", _PLANES * a_plane, I16)
        sums = kernel.private("sums", _PLANES * c_plane + 4 * width, I32)

        total = code.let("tiles", product(self.tiles))
        units = code.let("blocks", dims.ceildiv(total, _TILES)), dims.ceildiv(columns, width)
        cost = self.flops() // (2 * tile.lanes)
        for unit, first_unit, worker in parallel_for(code, product(units), cost, 2):
            block, group = (code.let("u", part) for part in delinearize(unit, units))
            first = code.let("first", block * total // units[0])
            count = code.let("count", (block + 1) * total // units[0] - first)
            a, c = planes(worker), sums(worker)
            for _ in code.when(equal(group * (unit - first_unit), 0)):
                with code.loop("t", count) as t:
                    self._to_planes(b, first + t, code.view(a + t * depth), a_plane)
            with code.loop("p", _PLANES) as p:
                matrix = group * _PLANES + p
                tile.multiply(
                    code, a + p * a_plane, weights + matrix * depth * width, c + p * c_plane,
                    rows=count, panels=together, depth=depth, a_stride=depth, c_stride=width,
                    beyond=(units[1] * _PLANES - 1 - matrix) * depth * width,
                )  # fmt: skip
            with code.loop("t", count) as t:
                patch = code.view(c + _PLANES * c_plane)
                _from_planes(b, code.view(c + t * width), c_plane, patch, width)
                self._store(kernel, first + t, patch, group * width, width)

    def _corner(self, b: Composer, tile: Dim) -> tuple[Dim, Dim, Dim]:
        """The image, row and column of a tile's first output."""
        n, y, x = (b.code.let("p", part) for part in delinearize(tile, self.tiles))
        return n, 2 * y, 2 * x

    def _to_planes(self, b: Composer, tile: Dim, into: Address, plane: Dim) -> None:
        n, *corner = self._corner(b, tile)
        _, *sizes, channels = self.op.input.type.shape
        top, left = starts = self.op.window.source(corner, [dims.ZERO] * 2)
        pairs = zip(starts, sizes, strict=True)
        tests = [at_least(slack, 0) for start, size in pairs for slack in (start, size - 4 - start)]

        def store(c: Dim, border: Scalar | None) -> list[Scalar]:
            places = ([n, top + i, left + j, c] for i in range(4) for j in range(4))
            cells = [self.words.left(b, b.load(self.op.input, at, border)) for at in places]
            return [into.write(p * plane + c, v) for p, v in enumerate(_transformed(_INPUT, cells))]

        for inside in b.code.branches(*tests):
            nest(b, [channels], lambda c: store(c[0], None if inside else self.words.border(b)))

    def _store(
        self, kernel: KernelBuilder, tile: Dim, patch: Address, first: Dim, width: int
    ) -> None:
        code = kernel.code
        _, height, across, columns = self.op.result.type.shape
        n, y, x = self._corner(kernel.b, tile)
        extents = (
            code.let("rows", dims.minimum(2, height - y)),
            code.let("cells", dims.minimum(2, across - x)),
            leading(code, dims.minimum(width, columns - first), columns, width),
        )

        def store(index: Index) -> list[Scalar]:
            i, j, c = index
            total = patch[(2 * i + j) * width + c]
            return [kernel.finish(self.op, [n, y + i, x + j, first + c], total)]

        nest(kernel.b, extents, store)


def _from_planes(b: Composer, sums: Address, plane: Dim, patch: Address, width: int) -> None:
    def store(index: Index) -> list[Scalar]:
        (c,) = index
        outputs = _transformed(_OUTPUT, [sums[p * plane + c] for p in range(_PLANES)])
        return [patch.write(i * width + c, value >> 2) for i, value in enumerate(outputs)]

    nest(b, [width], store)
