"""Makes products with constant weights cheaper and less exact, if `precision` asks for that.

    %y = nn.matmul %x, %w
    ---
    %y = nn.block_matmul %x, %w_rounded, %w_scales {bits = 13, block = 256, rounded = true}

Both operands become integers, with a scale for each short block of a row or a column. So nothing is
calibrated, no sum can overflow, and an outlier costs precision in its own block alone. `half` takes
13 bits by 12, which is more exact than bfloat16 and needs no special instruction. A convolution is
the product of its patches, or for 13 bits that of Winograd's planes. An op stays in floats unless its
cost on the target falls.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from tenfold.cpu.schedules.costs import gemm_cycles, staging_cycles
from tenfold.cpu.targets.target import as_cpu
from tenfold.cpu.tiles import multiplies_blocks
from tenfold.cpu.winograd_planes import PLANES, filter_planes, from_planes, tiles_of, to_planes
from tenfold.dialects import nn
from tenfold.dialects.nn.block_matmul import BlockMatMul
from tenfold.dialects.nn.constants import Dense, Inline, Recipe
from tenfold.dialects.nn.function import functions
from tenfold.dialects.nn.scheduling import has_schedule
from tenfold.ir.blocks import BLOCK_VALUES, LEAST_PEAK, LONGEST_WORD_BLOCK
from tenfold.ir.dtypes import F32
from tenfold.lowering.schedules.selection import cheapest, estimates
from tenfold.lowering.tuning import LoweringPass, Tuning
from tenfold.lowering.weights import computed
from tenfold.shapes import dims
from tenfold.shapes.dims import shape_of
from tenfold.transforms.rewriter import Decline, Replacement, Rewriter, rewrite

_LONGEST_BLOCK = {7: 128, 8: 128, 13: LONGEST_WORD_BLOCK}

_ROUNDING = 4
"""Rounding an element takes as long as copying it this many times."""


def _number(value: float) -> Recipe:
    return Inline(Dense(np.array(value, F32)))


def _quantized(matrix: Recipe, bits: int, block: int) -> tuple[Recipe, Recipe]:
    """The data and the scales of an nn.block_matmul, for a matrix of [columns, depth]."""
    values, (columns, depth) = BLOCK_VALUES[bits], map(int, matrix.type.shape)
    blocks = -(-depth // block)
    if depth % block:
        matrix = computed(nn.Pad, matrix, before=(0, 0), after=(0, -depth % block))
    matrix = computed(nn.Reshape, matrix, shape=(columns, blocks, block))
    peaks = computed(nn.Reduce, computed(nn.Abs, matrix), kind="max", axes=(2,))
    peaks = computed(nn.Max, peaks, _number(LEAST_PEAK))
    scales = computed(nn.Div, peaks, _number(2 ** (bits - 1) - 1))
    steps = computed(nn.Round, computed(nn.Div, matrix, scales))
    data = computed(nn.Cast, computed(nn.Add, steps, _number(values.zero)), to=values.dtype)
    return (
        computed(nn.Reshape, data, shape=(columns, blocks * block)),
        computed(nn.Reshape, scales, shape=(columns, blocks)),
    )


def _rounded(
    b: Rewriter,
    x: nn.Value,
    matrix: Recipe,
    bits: int,
    bias: nn.Value | None = None,
    matrices: int = 1,
) -> BlockMatMul:
    depth, lengths = int(matrix.type.shape[1]), range(_LONGEST_BLOCK[bits], 0, -16)
    # A block costs as much as 16 more elements.
    block = min(lengths, key=lambda length: -(-depth // length) * (length + 16))
    data, scales = (b(nn.Weight(each)) for each in _quantized(matrix, bits, block))
    return BlockMatMul(x, data, scales, bits, block, bias=bias, rounded=True, matrices=matrices)


def _patches(op: nn.Conv, b: Rewriter) -> nn.Value:
    """As [images, height, width, taps by channels]."""
    taps, channels = math.prod(op.window.kernel), op.input.type.shape[-1]
    places = op.result.type.shape[:-1]
    if taps == 1 and not op.window.leaves_image:
        x = op.input
        for axis, step in enumerate(op.window.all_strides, 1):
            x = b.slice(x, axis, 0, places[axis], step)
        return x
    cells = b.reshape(b(nn.Unfold(op.input, op.window, "nhwc")), (*places, channels, taps))
    return b.reshape(b.transpose(cells, (0, 1, 2, 4, 3)), (*places, taps * channels))


@dataclass(frozen=True)
class _Rounder:
    tuning: Tuning

    def matmul(self, op: nn.MatMul, b: Rewriter) -> Replacement:
        if (weight := nn.recipe_of(op.rhs)) and weight.type.rank == 2:
            return self._product(op, b, lambda: op.lhs, computed(nn.Transpose, weight, perm=(1, 0)))

    def conv(self, op: nn.Conv, b: Rewriter) -> Replacement:
        weight, window = nn.recipe_of(op.filter), op.window
        if weight is None or op.groups > 1 or not op.is_channels_last:
            return None
        outputs, channels = weight.type.shape[:2]
        is_pointwise = math.prod(window.kernel) == 1 and not window.leaves_image
        if is_pointwise or (window.rank == 2 and int(channels) >= as_cpu(self.tuning.target).lanes):
            moved = computed(nn.Transpose, weight, perm=(0, *range(2, weight.type.rank), 1))
            matrix = computed(
                nn.Reshape, moved, shape=shape_of((outputs, weight.type.size // outputs))
            )
            return self._product(op, b, lambda: _patches(op, b), matrix)

    def _product(
        self, op: nn.MatMul | nn.Conv, b: Rewriter, rows: Callable[[], nn.Value], matrix: Recipe
    ) -> Replacement:
        is_plain = all(x.type.dtype == F32 and 0 not in x.type.shape for x in op.tensors)
        if has_schedule(op) or not is_plain:
            return None
        now = cheapest(estimates(op, self.tuning, b.facts))
        columns, depth = map(int, matrix.type.shape)
        count = self.tuning.nominal(op.result.type.size) // columns
        costs = {bits: self._cost(bits, count, depth, columns) for bits in self._choices()}
        least = min(costs.values(), default=math.inf)
        in_planes = self._cost_in_planes(op) if 13 in costs else math.inf
        if now is None or min(least, in_planes) > 0.9 * (now.cost or 0):
            raise Decline(f"{op.name} stays in floats, which are as fast on this target")
        if in_planes < least and isinstance(op, nn.Conv) and (filter_ := nn.recipe_of(op.filter)):
            product = _rounded(b, to_planes(op, b), filter_planes(filter_), 13, matrices=PLANES)
            return from_planes(op, b, b(product))
        return _rounded(b, rows(), matrix, min(costs, key=lambda bits: costs[bits]), op.bias)

    def _cost_in_planes(self, op: nn.MatMul | nn.Conv) -> float:
        if not isinstance(op, nn.Conv) or self.tuning.small:
            return math.inf
        if op.window.kernel != (3, 3) or op.window.strides or op.window.dilations:
            return math.inf
        columns, depth = map(int, op.filter.type.shape[:2])
        tiles = self.tuning.nominal(dims.product(tiles_of(op)))
        transforms = staging_cycles(as_cpu(self.tuning.target), tiles * (3 * depth + 2 * columns))
        return PLANES * (self._cost(13, tiles, depth, columns) + transforms)

    def _choices(self) -> list[int]:
        """The bits of the weights that the precision allows and the target has instructions for."""
        target = as_cpu(self.tuning.target)
        bytes_ = [bits for bits in (8, 7) if multiplies_blocks(target, bits)][:1]
        words = [13] * (target.dot in ("vnni", "avx2"))
        return bytes_ + words if self.tuning.precision == "int8" else words

    def _cost(self, bits: int, rows: int, depth: int, columns: int) -> float:
        target, size = as_cpu(self.tuning.target), BLOCK_VALUES[bits].input.itemsize
        cycles = gemm_cycles(target, 1, rows, depth + 16, columns, size)
        if target.dot == "avx2":
            # A product takes two instructions for words, and three for bytes. Below 512 bits the
            # additions find a port of their own.
            cycles *= (4 - size) * (1 if target.lanes > 8 else 2 / 3)
        return cycles + _ROUNDING * staging_cycles(target, rows * depth)


@dataclass(frozen=True)
class LowerPrecision(LoweringPass):
    """Rounds the operands of products to 16 or 8 bits, if `precision` is half or int8."""

    name = "lower-precision"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        function = next(functions(op), None)
        if function and self.options(op).precision in ("half", "int8"):
            rounder = _Rounder(self.tuning(op, function))
            rewrite(op, [rounder.matmul, rounder.conv], self.name)
