"""The schedules `winograd` and `integer_winograd`. loops.py has their loop nest."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from tenfold.cpu.builders import CpuBuilder, KernelBuilder
from tenfold.cpu.products import best_tile, byte_format
from tenfold.cpu.schedules.base import Schedule
from tenfold.cpu.schedules.costs import gemm_cycles, staging_cycles
from tenfold.cpu.schedules.gemm.integers import Words
from tenfold.cpu.schedules.gemm.operands import Floats, Operands
from tenfold.cpu.schedules.winograd.loops import WinogradLoops, rows_of
from tenfold.cpu.schedules.winograd.screening import CHUNK, is_selective
from tenfold.cpu.schedules.winograd.transform import Transform
from tenfold.dialects import nn
from tenfold.dialects.loop import OperandFormat, Tile
from tenfold.ir.dtypes import F32, I8, I16
from tenfold.lowering.schedules.base import parameter
from tenfold.lowering.weights import is_weight, values_of
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, Shape

_MOST_CHANNELS = 2**31 // (4 * 9 * 255 * 128)
"""Up to here four times an integer result fits 32 bits. What wraps on the way does no harm."""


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
        return best_tile(self.target, self.op.filter.type.shape[0], self.format)

    @parameter
    def block(self) -> Tile:
        """About how many tiles of outputs, and how many channels of them, a task multiplies at a time."""
        target, planes, size = self.target, (self.outputs + 2) ** 2, self.format.lhs.itemsize
        columns, depth = map(int, self.op.filter.type.shape[:2])
        # Large weights come from memory once for each band, so they want many tiles in it.
        is_heavy = size * planes * depth * columns > target.l3 // 4
        padded = -(-depth // target.lanes) * target.lanes
        tiles = 96 if is_heavy else max(target.l2 // (size * planes * padded), 32)
        images, down, across = self.tiles
        held = self.nominal(rows_of(tiles, across, images * down) * across)
        room = target.l2 * 5 // 8 // (4 * planes * held * self.tile.columns)
        panels = -(-columns // self.tile.columns)
        together = next(n for n in (4, 2, 1) if n == 1 or (n <= room and panels % (2 * n) == 0))
        return Tile(tiles, together * self.tile.columns)

    @property
    def operands(self) -> Operands:
        return Floats(self.op.bias, F32)

    @property
    def format(self) -> OperandFormat:
        return self.operands.format(self.target)

    @property
    def tiles(self) -> Shape:
        return Transform(self.outputs).tiles(self.op.result.type.shape)

    def check(self) -> None:
        self._expect_plain_3x3()
        self.expect_f32()
        self.expect(self.outputs in (2, 4), "outputs must be 2 or 4")

    def _expect_plain_3x3(self) -> None:
        op, window = self.op, self.op.window
        is_plain = window.kernel == (3, 3) and not (
            window.strides or window.dilations or op.groups > 1
        )
        self.expect(is_plain, "the window must be 3x3, without strides, dilations or groups")
        self.expect(op.is_channels_last, "the layout must be nhwc")
        self.expect(is_weight(op.filter), "the filter must be a weight")
        self.expect_tile(self.tile)

    def check_unasked(self) -> None:
        self.expect(self.optimize == "speed", "its weights are larger, and the goal is size")
        values = values_of(self.op.filter) if self.format.lhs == F32 else None
        is_uneven = values is not None and is_selective(values)
        self.expect(not is_uneven, "some outputs ignore channels, which could hide an outlier")

    def candidates(self) -> Iterable[Mapping[str, object]]:
        return {"outputs": 6 - self.outputs}, *self.scaled("block"), *self.tiles_for("tile")

    def cost(self) -> float:
        depth = int(self.op.filter.type.shape[1])
        self.expect(depth >= 16, "fewer than 16 input channels do not repay the transforms")
        return self._cycles(self.outputs)

    def _cycles(self, outputs: int) -> float:
        images, height, width, columns = map(self.nominal, self.op.result.type.shape)
        depth, lanes = int(self.op.filter.type.shape[1]), self.target.lanes
        planes, tiles = (outputs + 2) ** 2, images * -(-height // outputs) * -(-width // outputs)
        transformed = planes * tiles * (max(depth, CHUNK) + -(-columns // lanes) * lanes)
        products = gemm_cycles(self.target, planes, tiles, depth, columns)
        return products + 3 * staging_cycles(self.target, transformed)

    def flops(self) -> Dim:
        return 2 * dims.product(
            ((self.outputs + 2) ** 2, *self.tiles, *self.op.filter.type.shape[:2])
        )

    def emit(self, b: KernelBuilder) -> None:
        transform = Transform(self.outputs, self._is_doubled(b))
        WinogradLoops(
            b, self.op, self.operands, self.format, transform, self.tile, self.block
        ).emit()

    def _is_doubled(self, b: CpuBuilder) -> bool:
        """Whether the input is upsampled: four neighbouring cells are then one expression."""
        x, shape = self.op.input, self.op.input.type.shape
        if self.op.window.pads != (1, 1, 1, 1) or not all(n.is_multiple_of(2) for n in shape[1:3]):
            return False
        n, row, column, c = (
            b.symbol("any", size // d) for size, d in zip(shape, (1, 2, 2, 1), strict=True)
        )
        return (
            len({b.load(x, [n, 2 * row + i, 2 * column + j, c]) for i, j in np.ndindex(2, 2)}) == 1
        )


class IntegerWinograd(Winograd):
    """F(2x2, 3x3) in 16-bit integers, which is exact. It is for targets that gain nothing from bytes."""

    name = "integer_winograd"
    op: nn.IntegerConv  # pyright: ignore[reportIncompatibleVariableOverride]

    @parameter
    def outputs(self) -> int:
        """The side of a tile of outputs: 2."""
        return 2

    @property
    def operands(self) -> Operands:
        return Words(self.op)

    @property
    def format(self) -> OperandFormat:
        return replace(super().format, rhs=I16)

    def check(self) -> None:
        op = self.op
        self._expect_plain_3x3()
        self.expect(
            all(0 not in x.type.shape for x in (*op.tensors, op.result)), "a tensor is empty"
        )
        is_centred = self.operands.is_packed(op.filter) and op.filter.type.dtype == I8
        self.expect(is_centred, "the filter must be of i8, with no zero point")
        self.expect(int(op.filter.type.shape[1]) <= _MOST_CHANNELS, "its sums could overflow")
        self.expect(self.outputs == 2, "outputs must be 2")

    def cost(self) -> float:
        columns, depth = map(int, self.op.filter.type.shape[:2])
        target, tiles, bytes_ = (
            self.target,
            self.nominal(dims.product(self.tiles)),
            byte_format(self.target),
        )
        self.expect(not bytes_ or bytes_.saturate, "the target multiplies bytes faster")
        self.expect(min(columns, depth) >= 32, "fewer than 32 channels do not repay the transforms")
        self.expect(tiles >= 12, "with so few tiles, reading its larger weights takes longer")
        transforms = staging_cycles(target, 16 * tiles * (depth + columns))
        return gemm_cycles(target, 16, tiles, depth, columns, itemsize=2) + transforms
