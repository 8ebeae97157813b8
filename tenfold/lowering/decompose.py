"""Dissolves the ops that are faster in parts, and joins the products that are faster as one.

    %u = nn.unfold %x {window = <kernel = [3, 3]>, layout = nhwc}
    %y = nn.matmul %u, %w
    ---
    %c = nn.conv %x, %w_as_filter {window = <kernel = [3, 3]>, layout = nhwc}
    %y = nn.reshape %c {shape = [n, positions, outputs]}

Each machine adds patterns of its own.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from tenfold.dialects import nn
from tenfold.dialects.nn.scheduling import has_schedule
from tenfold.dialects.nn.sizes import from_symbols
from tenfold.errors import UnsupportedError
from tenfold.ir.declarative import describe
from tenfold.lowering.machine import machine_of
from tenfold.lowering.schedules.selection import candidates
from tenfold.lowering.tuning import LoweringPass
from tenfold.shapes import dims
from tenfold.support.faults import blame_plugin
from tenfold.targets import BaseTarget
from tenfold.transforms.fold_constants import FoldConstants
from tenfold.transforms.rewriter import (
    Decline,
    Patterns,
    Replacement,
    Rewriter,
    rewrite,
)

pattern = Patterns()


def forget_sources(op: nn.Op, b: Rewriter) -> Replacement:
    """Drops the operands that only give sizes. From here on, code reads sizes from their symbols."""
    return from_symbols(op)


@pattern
def unfold_and_matmul_as_conv(op: nn.MatMul, b: Rewriter) -> Replacement:
    """Patches times a constant are a convolution."""
    if op.rhs.type.rank != 2 or nn.recipe_of(op.rhs) is None or op.rhs.type.dtype.kind == "u":
        return None
    match nn.producer(op.lhs):
        case nn.Unfold(layout="nhwc") as unfold if not op.lhs.type.quantization:
            shape = (op.rhs.type.shape[1], unfold.input.type.shape[-1], *unfold.window.kernel)
            filter_ = b.reshape(b.transpose(op.rhs, (1, 0)), shape)
            conv = b(nn.Conv(unfold.input, filter_, unfold.window, op.bias, layout="nhwc"))
            return b.reshape(conv, op.result.type.shape)
        case _:
            return None


def _feeds_attention(op: nn.MatMul) -> bool:
    """Whether the product is a projection by constants whose result is only rearranged for attention."""
    constants = [op.rhs] if op.bias is None else [op.rhs, op.bias]
    if has_schedule(op) or op.rhs.type.rank != 2 or None in map(nn.recipe_of, constants):
        return False
    user = op.result.get_user_of_unique_use()
    while isinstance(user, nn.Reshape | nn.Transpose):
        user = user.result.get_user_of_unique_use()
    return isinstance(user, nn.Attention)


@pattern
def merge_projections(op: nn.Attention, b: Rewriter) -> Replacement:
    """Query, key and value that are projected from one tensor come from one matmul."""

    def path(value: nn.Value) -> list[nn.Op]:
        step = nn.producer(value)
        if isinstance(step, nn.Reshape | nn.Transpose):
            return [*rest, step] if (rest := path(step.input)) else []
        return [step] if isinstance(step, nn.MatMul) and _feeds_attention(step) else []

    paths = {field: path(getattr(op, field)) for field in ("query", "key", "value")}
    products = {field: p[0] for field, p in paths.items() if p and isinstance(p[0], nn.MatMul)}
    if (last := products.get("value")) is None:
        return None
    alike = {
        field: product
        for field, product in products.items()
        if product.lhs is last.lhs and (product.bias is None) == (last.bias is None)
    }
    if len(alike) < 2:
        return None
    biases = tuple(product.bias for product in alike.values() if product.bias is not None)
    weights = b(nn.Concat(tuple(product.rhs for product in alike.values()), 1))
    merged = b(nn.MatMul(last.lhs, weights, b(nn.Concat(biases, 0)) if biases else None))
    start, operands = dims.ZERO, dict[str, nn.Value]()
    for field, product in alike.items():
        operands[field] = b.slice(merged, merged.type.rank - 1, start, product.rhs.type.shape[1])
        start += product.rhs.type.shape[1]
        for step in paths[field][1:]:
            operands[field] = b(step.replace(input=operands[field]))
    return op.replace(**operands)


def decompose(module: ModuleOp, target: BaseTarget, declined: Collection[nn.Op] = ()) -> None:
    """Applies the patterns. An op that a schedule might take stays whole, unless it is `declined`."""

    def decomposition(op: nn.Op, b: Rewriter) -> Replacement:
        if op.has("element") and len(op.results) == 1:
            return None
        if op.has("element") and not op.has("decompose"):
            message = f"{op.name} has {len(op.results)} results, and 'element' can give only one"
            notes = ["instead, define 'decompose' with an op for each result, or 'loops'"]
            raise UnsupportedError(message, describe(op.location), notes)
        is_due = op.has("decompose") and (op in declined or not candidates(op, target))
        try:
            return op.decompose(b) if is_due else None
        except Decline:
            raise
        except Exception as error:
            blame_plugin(error, type(op), f"{op.name}: 'decompose'", describe(op.location))
            raise

    first = *FoldConstants().patterns(), forget_sources, decomposition
    rewrite(module, [*first, *machine_of(target).decompositions, *pattern], Decompose.name)


@dataclass(frozen=True)
class Decompose(LoweringPass):
    """Dissolves named ops into the parts that kernels are made of."""

    name = "decompose"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        decompose(op, self.tuning_for(op).target)
