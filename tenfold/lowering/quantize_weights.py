"""Stores float weights in blocks of integers: tables and experts under `int8`, and all matrices under `int4`.

    %e = nn.gather %table, %ids {axis = 0}
    %y = nn.matmul %x, %w
    ---
    %e = nn.dequantize_blocks %rows_of_data, %rows_of_scales {size = 576, bits = 8, block = 128}
    %y = nn.block_matmul %x, %w_data, %w_scales, zero_points %w_zeros {bits = 4, block = 32}

A table that a product multiplies too, as a language model's may be, takes that product's integers.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from tenfold.dialects import nn
from tenfold.dialects.nn.block_matmul import BlockMatMul
from tenfold.dialects.nn.blocks import DequantizeBlocks
from tenfold.dialects.nn.constants import Recipe, weight_store
from tenfold.dialects.nn.scheduling import has_schedule
from tenfold.ir.dtypes import F32, U8
from tenfold.lowering.block_products import in_blocks, in_nibbles
from tenfold.lowering.keep_float import roundable
from tenfold.lowering.machine import machine_of
from tenfold.lowering.tuning import LoweringPass
from tenfold.lowering.weights import computed
from tenfold.transforms.rewriter import Replacement, Rewriter, rewrite

_NIBBLES, _BYTES = 32, 128
"""How many weights share a scale."""
_SMALLEST = 2**12
"""Fewer weights take too little room to be worth an error."""
_SMALLEST_IN_NIBBLES = 2**21
"""For a table. A smaller one, such as that of positions, keeps 8 bits."""


def _floats(op: nn.Op, weight: nn.Value, rank: int) -> Recipe | None:
    is_plain = (weight.type.rank, weight.type.dtype) == (rank, F32)
    recipe = roundable(weight) if is_plain and not has_schedule(op) else None
    return recipe if recipe and int(recipe.type.size) >= _SMALLEST else None


@dataclass(frozen=True)
class _Matrices:
    bits: int
    rounded: Sequence[int]
    """The widths that the target multiplies by activations of 8 bits."""

    def matmul(self, op: nn.MatMul, b: Rewriter) -> Replacement:
        if (weight := _floats(op, op.rhs, 2)) and int(weight.type.shape[0]) >= _NIBBLES:
            matrix = computed(nn.Transpose, weight, perm=(1, 0))
            return self._product(b, op.lhs, matrix, bias=op.bias)

    def experts(self, op: nn.ExpertMatMul, b: Rewriter) -> Replacement:
        if (weight := _floats(op, op.weights, 3)) and int(weight.type.shape[2]) >= _NIBBLES:
            count, columns, depth = weight.type.shape
            matrix = computed(nn.Reshape, weight, shape=(count * columns, depth))
            return self._product(b, op.input, matrix, matrices=int(count), choice=op.choice)

    def _product(self, b: Rewriter, x: nn.Value, matrix: Recipe, **others: Any) -> BlockMatMul:
        parts = in_nibbles(matrix, _NIBBLES) if self.bits == 4 else in_blocks(matrix, 8, _NIBBLES)
        data, scales, *zeros = (b(nn.Weight(part)) for part in parts)
        others |= {"zero_points": next(iter(zeros), None), "rounded": self.bits in self.rounded}
        return BlockMatMul(x, data, scales, self.bits, _NIBBLES, **others)


def _is_factor(x: nn.Value) -> bool:
    """Whether `x` multiplies other data, as a row of a rotary embedding's table does."""
    for user in (use.operation for use in x.uses):
        if isinstance(user, nn.Mul) and not any(map(nn.recipe_of, user.tensors)):
            return True
        if isinstance(user, nn.Op) and user.moves_data and any(map(_is_factor, user.outputs)):
            return True
        if isinstance(user, nn.Mul | nn.Neg) and _is_factor(user.result):
            return True
    return False


def _tied(table: Recipe, products: Sequence[BlockMatMul]) -> BlockMatMul | None:
    """The product whose integers were made of the same numbers."""
    for product in products:
        data, store = nn.recipe_of(product.data), weight_store(product)
        floats = next((r for r in data.walk() if r.type == table.type), None) if data else None
        is_alike = product.bits <= 8 and product.matrices == 1
        if floats and is_alike and np.array_equal(floats.evaluate(store), table.evaluate(store)):
            return product
    return None


@dataclass(frozen=True)
class _Tables:
    products: Sequence[BlockMatMul]
    precision: str

    def gather(self, op: nn.Gather, b: Rewriter) -> Replacement:
        if op.axis or not (table := _floats(op, op.input, 2)) or _is_factor(op.result):
            return None
        if int(size := table.type.shape[1]) < _NIBBLES:
            return None
        if tied := _tied(table, self.products):
            values = filter(None, [tied.data, tied.scales, tied.zero_points])
            bits, block, parts = tied.bits, tied.block, [*filter(None, map(nn.recipe_of, values))]
        elif self.precision == "int4" and int(table.type.size) >= _SMALLEST_IN_NIBBLES:
            bits, block, parts = 4, _NIBBLES, in_nibbles(table, _NIBBLES)
        else:
            block = -(-int(size) // -(-int(size) // _BYTES))
            bits, parts = 8, in_blocks(table, 8, block)
        data, scales, *zeros = (b(op.replace(input=b(nn.Weight(part)))) for part in parts)
        if bits == 7:
            bits, zeros = 8, [b(nn.Expand(b.constant(64, U8), scales.type.shape))]
        return DequantizeBlocks(data, scales, size, bits, block, next(iter(zeros), None))


@dataclass(frozen=True)
class QuantizeWeights(LoweringPass):
    """Stores tables in 8 or 4 bits, and matrices in 4, if `precision` is int8 or int4."""

    name = "quantize-weights"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if (precision := self.options(op).precision) not in ("int8", "int4"):
            return
        target = self.tuning_for(op).target
        matrices = _Matrices(
            4 if precision == "int4" else 8, machine_of(target).rounded_bits(target)
        )
        rewrite(op, [matrices.experts, *[matrices.matmul] * (precision == "int4")], self.name)
        products = [each for each in op.walk() if isinstance(each, BlockMatMul)]
        rewrite(op, [_Tables(products, precision).gather], self.name)
