"""Readies products for the tensor cores of float16 and int8.

    %h = nn.gelu %0                        %h = nn.gelu %0
    %y = nn.matmul %h, %w           =>     %1 = nn.cast %h {to = f16}
                                           %2 = nn.cast %1 {to = f32}
                                           %y = nn.matmul %2, %w

In a model whose products are all in float16, what only products read is stored as halves, and the
precision becomes `half`. With the precision `int8`, a product with constant weights becomes an
nn.block_matmul that rounds both operands, with a scale for each 128 elements.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Use

from tenfold.dialects import nn
from tenfold.dialects.loop.pipelines import ROW_BYTES
from tenfold.dialects.nn.block_matmul import BlockMatMul
from tenfold.dialects.nn.constants import Recipe
from tenfold.dialects.nn.function import has_half_products
from tenfold.dialects.nn.scheduling import has_schedule
from tenfold.ir.dtypes import F16, F32
from tenfold.lowering.block_products import in_blocks
from tenfold.lowering.keep_float import roundable
from tenfold.lowering.tuning import LoweringPass
from tenfold.lowering.weights import computed
from tenfold.shapes.facts import Facts
from tenfold.transforms.rewriter import Replacement, Rewriter, rewrite

_SHALLOWEST = 64
"""A product with less depth would mostly multiply the padding of its one block."""


def _rounded(op: nn.MatMul | nn.Conv, b: Rewriter, matrix: Recipe) -> Replacement:
    """`matrix` is [columns, depth]."""
    is_plain = all(x.type.dtype == F32 and 0 not in x.type.shape for x in op.tensors)
    if has_schedule(op) or not is_plain or int(matrix.type.shape[1]) < _SHALLOWEST:
        return None
    data, scales = (b(nn.Weight(each)) for each in in_blocks(matrix, 8, ROW_BYTES))
    return BlockMatMul(op.tensors[0], data, scales, 8, ROW_BYTES, bias=op.bias, rounded=True)


def matmul_in_bytes(op: nn.MatMul, b: Rewriter) -> Replacement:
    if (weight := roundable(op.rhs)) and weight.type.rank == 2:
        return _rounded(op, b, computed(nn.Transpose, weight, perm=(1, 0)))


def pointwise_conv_in_bytes(op: nn.Conv, b: Rewriter) -> Replacement:
    is_pointwise = op.window == nn.Window((1,) * op.window.rank) and op.groups == 1
    if (weight := roundable(op.filter)) and is_pointwise and op.is_channels_last:
        return _rounded(op, b, computed(nn.Reshape, weight, shape=weight.type.shape[:2]))


def _is_max_pool(op: object) -> bool:
    return isinstance(op, nn.Pool) and op.kind == "max"


def _only_products_read(value: nn.Value) -> bool:
    def is_factor(use: Use) -> bool:
        match op := use.operation:
            case nn.MatMul():
                return use.index < 2 and op.lhs.type.shape[-1] != 1
            case nn.Conv():
                return use.index < 2
            case nn.Attention():
                return use.index < 3
            case nn.Op() if op.moves_data or _is_max_pool(op):
                return len(op.results) == 1 and _only_products_read(op.result)
            case _:
                return False

    return bool(value.uses) and all(map(is_factor, value.uses))


def _store_halves(op: nn.Op) -> None:
    is_widening = isinstance(op, nn.Cast) and op.input.type.dtype == F16
    if (
        len(op.results) != 1
        or op.moves_data
        or is_widening
        or not op.operands
        or op.next_op is None
    ):
        return
    if op.result.type.dtype == F32 and _only_products_read(op.result):
        b = nn.Builder(op.next_op, Facts(), op.location)
        half = b.cast(op.result, F16)
        op.result.replace_uses_with_if(
            b.cast(half, F32), lambda use: use.operation is not half.owner
        )


@dataclass(frozen=True)
class RoundProducts(LoweringPass):
    """Stores the factors of a float16 model as halves, or rounds products to int8 if `precision` says so."""

    name = "round-products"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        precision = self.options(op).precision
        if precision == "int8":
            rewrite(op, [matmul_in_bytes, pointwise_conv_in_bytes], self.name)
        elif precision == "int4":
            rewrite(op, [pointwise_conv_in_bytes], self.name)
        elif precision == "model" and has_half_products(op):
            for inner in [inner for inner in op.walk() if isinstance(inner, nn.Op)]:
                _store_halves(inner)
            replace(self, precision="half").record_options(op)
