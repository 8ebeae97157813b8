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
from dataclasses import replace

import numpy as np

from tenfold.cpu.builders import CpuBuilder, KernelBuilder
from tenfold.cpu.panels import packed_panels
from tenfold.cpu.schedules.base import Schedule
from tenfold.cpu.schedules.conv.winograd import expect_plain_3x3
from tenfold.cpu.schedules.costs import gemm_cycles, staging_cycles
from tenfold.cpu.schedules.gemm.integers import Words
from tenfold.dialects import nn
from tenfold.dialects.loop import OperandFormat, Tile
from tenfold.dialects.nn.constants import Dense, Inline, Recipe
from tenfold.ir.dtypes import I8, I16, I32, Array
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.function import Address
from tenfold.lowering.schedules.base import parameter
from tenfold.lowering.weights import computed
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, Shape, product
from tenfold.shapes.facts import at_least, equal

_FILTER = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]])
_INPUT = np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])
_OUTPUT = np.array([[1, 1, 1, 0], [0, 1, -1, -1]])

_PLANES = 16
_MOST_CHANNELS = 2**31 // (4 * 9 * 255 * 128)
"""Up to here four times the result fits 32 bits. What wraps on the way does no harm."""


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


class IntegerWinograd(Schedule):
    name = "integer_winograd"
    op: nn.IntegerConv

    @parameter
    def tile(self) -> Tile:
        """The sums that stay in registers."""
        return self.words.tile(self.target, self.op.filter.type.shape[0])

    @parameter
    def block(self) -> Tile:
        """The most tiles of outputs, and channels of them, that a task computes at a time."""
        return Tile(60, 64)

    @property
    def words(self) -> Words:
        return Words(self.op)

    def check(self) -> None:
        op = self.op
        expect_plain_3x3(self, op)
        self.expect(
            all(0 not in x.type.shape for x in (*op.tensors, op.result)), "a tensor is empty"
        )
        is_centred = self.words.is_packed(op.filter) and op.filter.type.dtype == I8
        self.expect(is_centred, "the filter must be of i8, with no zero point")
        self.expect(int(op.filter.type.shape[1]) <= _MOST_CHANNELS, "its sums could overflow")
        self.expect_tile(self.tile)

    def cost(self) -> float:
        columns, depth = map(int, self.op.filter.type.shape[:2])
        target, tiles = self.target, self.nominal(product(self.tiles))
        self.expect(target.dot not in ("vnni", "sdot"), "the target multiplies bytes faster")
        self.expect(not self.is_small, "its weights are larger, and the goal is size")
        self.expect(min(columns, depth) >= 32, "fewer than 32 channels do not repay the transforms")
        self.expect(tiles >= 12, "with so few tiles, reading its larger weights takes longer")
        transforms = staging_cycles(target, _PLANES * tiles * (depth + columns))
        return gemm_cycles(target, _PLANES, tiles, depth, columns, itemsize=2) + transforms

    @property
    def tiles(self) -> Shape:
        images, height, width, _ = self.op.result.type.shape
        return images, dims.ceildiv(height, 2), dims.ceildiv(width, 2)

    def reuse(self, operand: nn.Value) -> float:
        return 8 if operand is self.op.input else 1

    def flops(self) -> Dim:
        return 2 * _PLANES * product((*self.tiles, *self.op.filter.type.shape[:2]))

    def _pack(self, filter_: Recipe, format_: OperandFormat, together: int) -> Recipe:
        """[groups, planes, panels of a group, depth, width]."""
        columns, depth, _, _ = filter_.type.shape
        taps = computed(nn.Reshape, filter_, shape=(columns, depth, 9))
        panels = packed_panels(
            computed(nn.Transpose, taps, perm=(2, 1, 0)), self.tile, format_, together
        )
        groups = panels.type.shape[1] // together
        grouped = computed(nn.Reshape, panels, shape=(9, groups, panels.type.size // (9 * groups)))
        wide = computed(nn.Transpose, grouped, perm=(1, 0, 2))
        return computed(nn.MatMul, Inline(Dense(np.kron(_FILTER, _FILTER).astype(I16))), wide)

    def emit(self, b: KernelBuilder) -> None:
        columns, channels, _, _ = self.op.filter.type.shape
        tile, format_ = self.tile, replace(self.words.format(b.target), rhs=I16)
        together = max(min(self.block.columns, int(columns)) // tile.columns, 1)
        width, depth = together * tile.columns, dims.round_up(channels, format_.group)
        weights = b.packed(self.op.filter, lambda w: self._pack(w, format_, together), I16)
        # A spare cache line after each plane puts them into different cache sets.
        held = dims.minimum(product(self.tiles), self.block.rows)
        a_plane, c_plane = held * depth + 32, held * width + 16
        planes = b.private("planes", _PLANES * a_plane, I16)
        sums = b.private("sums", _PLANES * c_plane + 4 * width, I32)

        total = b.let("tiles", product(self.tiles))
        units = b.let("blocks", dims.ceildiv(total, self.block.rows)), dims.ceildiv(columns, width)
        cost = self.flops() // (2 * b.target.lanes)
        with b.parallel_for(product(units), cost, 2) as unit:
            block, group = b.indices(unit.number, units)
            first = b.let("first", block * total // units[0])
            count = b.let("count", (block + 1) * total // units[0] - first)
            a, c = planes(unit.worker), sums(unit.worker)
            with b.when(equal(group * (unit.number - unit.first), 0)), b.loop("t", count) as t:
                self._to_planes(b, first + t, b.view(a + t * depth), a_plane)
            with b.loop("p", _PLANES) as p:
                matrix = group * _PLANES + p
                b.gemm(
                    tile, a + p * a_plane, weights + matrix * depth * width, c + p * c_plane,
                    rows=count, panels=together, depth=depth, a_stride=depth, c_stride=width,
                    format=format_, prefetch=(units[1] * _PLANES - 1 - matrix) * depth * width,
                )  # fmt: skip
            with b.loop("t", count) as t:
                patch = b.view(c + _PLANES * c_plane)
                _from_planes(b, b.view(c + t * width), c_plane, patch, width)
                self._store(b, first + t, patch, group * width, width)

    def _corner(self, b: CpuBuilder, tile: Dim) -> tuple[Dim, Dim, Dim]:
        """The image, row and column of a tile's first output."""
        n, y, x = b.indices(tile, self.tiles, "p")
        return n, 2 * y, 2 * x

    def _to_planes(self, b: CpuBuilder, tile: Dim, into: Address, plane: Dim) -> None:
        n, *corner = self._corner(b, tile)
        _, *sizes, channels = self.op.input.type.shape
        top, left = starts = self.op.window.source(corner, [dims.ZERO] * 2)
        pairs = zip(starts, sizes, strict=True)
        tests = [at_least(slack, 0) for start, size in pairs for slack in (start, size - 4 - start)]

        def store(c: Dim, border: Scalar | None) -> list[Scalar]:
            places = ([n, top + i, left + j, c] for i in range(4) for j in range(4))
            cells = [self.words.left(b, b.load(self.op.input, at, border)) for at in places]
            return [into.write(p * plane + c, v) for p, v in enumerate(_transformed(_INPUT, cells))]

        for inside in b.branches(*tests):
            b.nest([channels], lambda c: store(c[0], None if inside else self.words.border(b)))

    def _store(self, b: KernelBuilder, tile: Dim, patch: Address, first: Dim, width: int) -> None:
        _, height, across, columns = self.op.result.type.shape
        n, y, x = self._corner(b, tile)
        extents = (
            b.let("rows", dims.minimum(2, height - y)),
            b.let("cells", dims.minimum(2, across - x)),
            b.part_size(dims.minimum(width, columns - first), columns, width),
        )

        def store(index: Index) -> Scalar:
            i, j, c = index
            total = patch[(2 * i + j) * width + c]
            return b.finish([n, y + i, x + j, first + c], total)

        b.nest(extents, store)


def _from_planes(b: CpuBuilder, sums: Address, plane: Dim, patch: Address, width: int) -> None:
    def store(index: Index) -> list[Scalar]:
        (c,) = index
        outputs = _transformed(_OUTPUT, [sums[p * plane + c] for p in range(_PLANES)])
        return [patch.write(i * width + c, value >> 2) for i, value in enumerate(outputs)]

    b.nest([width], store)
