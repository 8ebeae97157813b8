"""Makes one product of those that multiply few rows of one input by constants.

    %gate = nn.matmul %x, %a               %both = nn.matmul %x, %a_and_b
    %up = nn.matmul %x, %b          =>     %gate = nn.slice %both {axis = 2, start = 0, size = 1536}
                                           %up = nn.slice %both {axis = 2, start = 1536, size = 1536}

That saves launches, and a norm before them can then be the prologue of the one. But what follows is no
epilogue any more. So it is for models with a state, such as decoders, whose calls are mostly short.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from tenfold.dialects import nn
from tenfold.dialects.nn.block_matmul import BlockMatMul
from tenfold.dialects.nn.function import functions
from tenfold.dialects.nn.scheduling import has_schedule
from tenfold.dialects.nn.shapes import refine_shapes
from tenfold.dialects.nn.state import state_of
from tenfold.lowering.tuning import LoweringPass
from tenfold.shapes import dims
from tenfold.shapes.facts import Facts
from tenfold.transforms import record
from tenfold.transforms.dead_code import remove_dead_ops
from tenfold.transforms.fold_constants import FoldConstants
from tenfold.transforms.rewriter import rewrite

_COLUMN_AXES: dict[type[nn.Op], dict[str, int]] = {
    nn.MatMul: {"rhs": 1, "bias": 0},
    BlockMatMul: {"data": 0, "scales": 0, "zero_points": 0, "bias": 0},
}
"""For each constant of a product, the axis that runs over the result's columns."""


def _constants(op: nn.Op) -> dict[str, nn.Value]:
    return {name: x for name in _COLUMN_AXES[type(op)] if (x := getattr(op, name))}


def _family(op: nn.Op) -> Hashable:
    """Equal for products that can merge, and None for one that cannot."""
    constants = _constants(op)
    if has_schedule(op) or not all(
        nn.recipe_of(x) and x.type.rank <= 2 for x in constants.values()
    ):
        return None
    if isinstance(op, BlockMatMul) and (op.matrices > 1 or op.choice):
        return None
    return type(op), op.parent, op.tensors[0], *constants, frozenset(op.properties.items())


def _merge(ops: Sequence[nn.Op], facts: Facts) -> None:
    b, axes = nn.Builder(first := ops[0], facts), _COLUMN_AXES[type(first)]

    def joined(name: str) -> nn.Value:
        recipes = filter(None, (nn.recipe_of(getattr(op, name)) for op in ops))
        return b(nn.Concat(tuple(b(nn.Weight(recipe)) for recipe in recipes), axes[name]))

    merged, start = (
        b(first.replace(**{name: joined(name) for name in _constants(first)})),
        dims.ZERO,
    )
    for op in ops:
        size = op.result.type.shape[-1]
        op.result.replace_all_uses_with(b.slice(merged, merged.type.rank - 1, start, size))
        start += size


@dataclass(frozen=True)
class MergeProducts(LoweringPass):
    """In a model with a state, joins the products of one input with constant weights."""

    name = "merge-products"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op) if state_of(op) else ():
            families, facts = defaultdict[Hashable, list[nn.Op]](list), refine_shapes(function)
            for inner in function.body.ops:
                if isinstance(inner, nn.Op) and type(inner) in _COLUMN_AXES:
                    families[_family(inner)].append(inner)
            for family in (ops for key, ops in families.items() if key and len(ops) > 1):
                _merge(family, facts)
                record.count(self.name, "merged")
            remove_dead_ops(function)
            rewrite(op, FoldConstants().patterns(), self.name)
