"""The products with block-quantized weights, which stay packed in memory.

Against floats, the feeders of a tiled product expand them; block_rows.py serves few rows. Against a
rounded input, a first grid rounds it, and each block of 128 bytes is one step of the tensor cores.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property, partial
from typing import Literal

from tenfold.cuda.builders import KernelBuilder
from tenfold.cuda.schedules.base import FEW_ROWS
from tenfold.cuda.schedules.block_rows import BlockRows, Words, cheapest_team, fits
from tenfold.cuda.schedules.inputs import ready_input
from tenfold.cuda.schedules.tile_grid import Factors, Packed, ProductShape
from tenfold.cuda.schedules.tiled import TiledProduct
from tenfold.cuda.schedules.tiles import Packing, Staging
from tenfold.dialects import nn
from tenfold.dialects.loop.grids import WARP
from tenfold.dialects.loop.pipelines import ROW_BYTES
from tenfold.dialects.nn.block_matmul import BlockMatMul
from tenfold.dialects.nn.constants import Recipe
from tenfold.dialects.nn.movement import delinearize
from tenfold.ir.dtypes import F16, F32, I8
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.function import Address
from tenfold.lowering.schedules.base import parameter
from tenfold.lowering.weights import computed, is_weight, literal
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, product
from tenfold.shapes.facts import at_most

_WARPS = 4
"""Those of a block that rounds the input."""


class _BlockProduct(TiledProduct):
    op: BlockMatMul

    @cached_property
    def shape(self) -> ProductShape:  # pyright: ignore[reportIncompatibleMethodOverride]
        *rows, columns = self.op.result.type.shape
        return ProductShape((), product(rows), self.op.input.type.shape[-1], columns)

    def check(self) -> None:
        op = self.op
        self.expect(op.matrices == 1 and not op.choice, "it multiplies by one matrix")
        constants = filter(None, (op.data, op.scales, op.zero_points))
        self.expect(all(map(is_weight, constants)), "its weights must be constants")
        self.expect(self.shape.depth.constant, "its depth must be fixed")
        super().check()

    def _place(self, row: Dim) -> list[Dim]:
        return delinearize(row, self.op.result.type.shape[:-1])

    def _finish(self, b: KernelBuilder, _: Index, row: Dim, column: Dim, total: Scalar) -> Scalar:
        total = total if self.op.bias is None else total + b.load(self.op.bias, [column])
        return b.finish([*self._place(row), column], total)


class TiledBlocks(_BlockProduct):
    name = "tiled_blocks"

    _words: Words

    @parameter
    def operands(self) -> Literal["tf32", "f16"]:
        return "f16" if self.may_round else "tf32"

    @parameter
    def team(self) -> tuple[int, int]:
        """For few rows: the threads that share a column, and those of a block."""
        return cheapest_team(self.op, self.target)

    @property
    def staging(self) -> Staging:
        return Staging(F32, F32, 2) if self.operands == "tf32" else Staging(F16, F16)

    @property
    def has_row_version(self) -> bool:
        return fits(self.op, self.team[0], self.target)

    def candidates(self) -> Iterable[Mapping[str, object]]:
        teams = (
            {"team": (members, block)} for block in (256, 128, 512) for members in (8, 16, 32, 4)
        )
        return teams if self.nominal(self.shape.rows) <= FEW_ROWS else super().candidates()

    def check(self) -> None:
        self.expect(not self.op.rounded, "it multiplies floats")
        super().check()
        is_valid = self.team[0] in (1, 2, 4, 8, 16, 32) and self.team[1] in (128, 256, 512)
        self.expect(is_valid, "a team is a power of two up to 32, in a block of 128, 256 or 512")

    def cost(self) -> float:
        if self.shape.rows.bounds()[1] <= FEW_ROWS:
            return self.target.memory_cycles(self.nominal(self.op.data.type.size))
        return super().cost()

    def reuse(self, operand: nn.Value) -> float:
        return 1 if operand is self.op.input else 16

    def emit(self, b: KernelBuilder) -> None:
        self._words = Words(b, self.op)
        super().emit(b)

    def emit_rows(self, b: KernelBuilder) -> None:
        BlockRows(b, self._words, *self.team).emit(partial(self._finish, b, ()))

    def factors(self, b: KernelBuilder) -> Factors:
        x, words = self.op.input, self._words
        source = ready_input(b, x, self.staging.left, x.type.rank - 1, self.shape.depth)
        return Factors(
            self.staging,
            lambda _, row, k: source.load([*self._place(row), k]),
            lambda _, k, column: words.weight(column, k),
            partial(self._finish, b),
            lambda _, row, k: source.exact([*self._place(row), k]),
        )


class TiledRoundedBlocks(_BlockProduct):
    name = "tiled_rounded_blocks"

    staging, flushes = Staging(I8, I8), True  # pyright: ignore[reportAssignmentType, reportIncompatibleMethodOverride]

    def check(self) -> None:
        op = self.op
        suits = op.rounded and (op.bits, op.block, op.zero_points) == (8, ROW_BYTES, None)
        self.expect(suits, "it rounds for 8 bits in blocks of 128, without zero points")
        super().check()

    def reuse(self, operand: nn.Value) -> float:
        return 16

    def factors(self, b: KernelBuilder) -> Factors:
        op, (_, rows, _, columns), steps = self.op, self.shape, int(self.op.blocks)
        packing = Packing(self.staging, 1, steps, self.padded_columns)

        def pack(data: Recipe) -> Recipe:
            centred = computed(nn.Sub, computed(nn.Cast, data, to=F32), literal(op.values.zero))
            matrix = computed(nn.Transpose, computed(nn.Cast, centred, to=I8), perm=(1, 0))
            return packing.pack(computed(nn.Reshape, matrix, shape=(1, *matrix.type.shape)))

        def by_steps(scales: Recipe) -> Recipe:
            after = dims.shape_of((packing.columns - columns, 0))
            padded = computed(nn.Pad, scales, before=(0, 0), after=after)
            return computed(nn.Transpose, padded, perm=(1, 0))

        weights = Packed(b, packing, b.packed(op.data, pack, I8), lambda _: dims.ZERO)
        factors, (rounded, scales) = (
            b.packed(op.scales, by_steps, op.scales.type.dtype),
            self._round(b),
        )

        def scale(step: Dim, row: Dim, column: Dim) -> Scalar:
            own = scales[dims.minimum(row, rows - 1) * steps + step]
            return own * factors[step * packing.columns + column]

        return Factors(
            self.staging,
            lambda _, row, k: rounded[row * steps * ROW_BYTES + k],
            weights,
            partial(self._finish, b),
            scale=scale,
        )

    def _round(self, b: KernelBuilder) -> tuple[Address, Address]:
        """The input's bytes, and the scale of each block of them. A warp rounds one block."""
        op, count = self.op, self.shape.rows * self.op.blocks
        rounded, scales = b.scratch("rounded", count * ROW_BYTES, I8), b.scratch("scales", count)
        outside = None if self.shape.depth % ROW_BYTES == 0 else 0
        with b.grid(dims.ceildiv(count, _WARPS), _WARPS * WARP) as (block, thread):
            item, lane = b.let("item", block * _WARPS + thread // WARP), thread % WARP
            row, step = b.unravel(dims.minimum(item, count - 1), (self.shape.rows, op.blocks))
            first = step * ROW_BYTES + 4 * lane
            x = b.registers(
                [4], lambda i: b.load(op.input, [*self._place(row), first + i[0]], outside)
            )
            peak = b.across("maximum", b.reduce("max", [4], lambda i: abs(x[i[0]])), WARP)
            scale = b.compute(op.values.scale(peak))
            with b.when(at_most(item, count - 1)):
                own = rounded + item * ROW_BYTES + 4 * lane
                b.write_array(own, [4], lambda i: op.values.rounded(x[i[0]], scale))
                with b.when(at_most(lane, 0)):
                    b.compute(scales.write(item, scale))
        return rounded, scales
