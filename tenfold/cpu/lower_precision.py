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

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from tenfold.cpu.products import multiplies_blocks, product_of
from tenfold.cpu.schedules.costs import staging_cycles
from tenfold.cpu.targets.target import as_cpu
from tenfold.cpu.winograd_planes import PLANES, TRANSFORM, filter_planes, from_planes, to_planes
from tenfold.dialects import nn
from tenfold.dialects.nn.block_matmul import BlockMatMul
from tenfold.dialects.nn.constants import Recipe
from tenfold.dialects.nn.function import functions
from tenfold.dialects.nn.op import arguments
from tenfold.dialects.nn.types import tensor
from tenfold.ir.blocks import LONGEST_WORD_BLOCK
from tenfold.ir.dtypes import F32, I16
from tenfold.lowering.block_products import in_blocks
from tenfold.lowering.keep_float import roundable
from tenfold.lowering.schedules.selection import cheapest, estimates
from tenfold.lowering.tuning import LoweringPass, Tuning
from tenfold.lowering.weights import computed
from tenfold.shapes import dims
from tenfold.shapes.dims import Shape, shape_of
from tenfold.transforms.rewriter import Decline, Replacement, Rewriter, rewrite

_LONGEST_BLOCK = {7: 128, 8: 128, 13: LONGEST_WORD_BLOCK}


def _rounded(
    b: nn.Builder,
    x: nn.Value,
    matrix: Recipe,
    bits: int,
    bias: nn.Value | None = None,
    matrices: int = 1,
) -> BlockMatMul:
    depth, lengths = int(matrix.type.shape[1]), range(_LONGEST_BLOCK[bits], 0, -16)
    # A block costs as much as 16 more elements.
    block = min(lengths, key=lambda length: -(-depth // length) * (length + 16))
    data, scales = (b(nn.Weight(each)) for each in in_blocks(matrix, bits, block))
    return BlockMatMul(x, data, scales, bits, block, bias=bias, rounded=True, matrices=matrices)


def _patches(op: nn.Conv, b: Rewriter) -> nn.Value:
    """The input under each window, as [images, height, width, taps * channels]."""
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
        if (weight := roundable(op.rhs)) and weight.type.rank == 2:
            return self._product(op, b, lambda: op.lhs, computed(nn.Transpose, weight, perm=(1, 0)))

    def conv(self, op: nn.Conv, b: Rewriter) -> Replacement:
        weight, window = roundable(op.filter), op.window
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
        if not is_plain:
            return None
        now = cheapest(estimates(op, self.tuning, b.facts))
        shape, choices = (*op.result.type.shape[:-1], matrix.type.shape[1]), self._choices()
        costs = {bits: self._cost(b, shape, matrix, bits) for bits in choices}
        least = min(costs.values(), default=math.inf)
        in_planes = self._cost_in_planes(op, b) if 13 in costs else math.inf
        if now is None or min(least, in_planes) > 0.9 * (now.cost or 0):
            raise Decline(f"{op.name} stays in floats, which are as fast on this target")
        if in_planes < least and isinstance(op, nn.Conv) and (filter_ := nn.recipe_of(op.filter)):
            product = _rounded(b, to_planes(op, b), filter_planes(filter_), 13, matrices=PLANES)
            return from_planes(op, b, b(product))
        return _rounded(b, rows(), matrix, min(costs, key=lambda bits: costs[bits]), op.bias)

    def _choices(self) -> list[int]:
        """The bits of the weights that the precision allows and the target has instructions for."""
        target = as_cpu(self.tuning.target)
        bytes_ = [bits for bits in (8, 7) if multiplies_blocks(target, bits)][:1]
        words = [13] * (product_of(target, I16) is not None)
        return words if self.tuning.precision == "half" else bytes_ + words

    def _cost(
        self, b: Rewriter, rows: Shape, matrix: Recipe, bits: int, matrices: int = 1
    ) -> float:
        """The cycles of the cheapest schedule for a rounded product, which is built in a spare block."""
        block = Block(arg_types=[tensor(rows, F32)])
        aside = nn.Builder(block, b.facts.fork())
        aside(product := _rounded(aside, arguments(block)[0], matrix, bits, matrices=matrices))
        best = cheapest(estimates(product, self.tuning, aside.facts))
        return best.cost or 0 if best else math.inf

    def _cost_in_planes(self, op: nn.MatMul | nn.Conv, b: Rewriter) -> float:
        if (
            not isinstance(op, nn.Conv)
            or self.tuning.optimize == "size"
            or not (filter_ := nn.recipe_of(op.filter))
        ):
            return math.inf
        if op.window.kernel != (3, 3) or op.window.strides or op.window.dilations:
            return math.inf
        columns, depth = filter_.type.shape[:2]
        tiles = dims.dim(PLANES), *TRANSFORM.tiles(op.result.type.shape)
        moved = self.tuning.nominal(dims.product(tiles) * (3 * depth + 2 * columns))
        products = self._cost(b, (*tiles, depth), filter_planes(filter_), 13, PLANES)
        return products + staging_cycles(as_cpu(self.tuning.target), moved)


@dataclass(frozen=True)
class LowerPrecision(LoweringPass):
    """Rounds the operands of products to 16 or 8 bits, if `precision` is half or int8.

    Under int4 it rounds convolutions as for int8.
    """

    name = "lower-precision"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        function = next(functions(op), None)
        if function and (precision := self.options(op).precision) in ("half", "int8", "int4"):
            rounder = _Rounder(self.tuning_for(op, function))
            rewrite(op, [*[rounder.matmul] * (precision != "int4"), rounder.conv], self.name)
