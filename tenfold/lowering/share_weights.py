"""Has a gather read a weight where a product has packed it, so that it is stored once.

    %rows = nn.gather %w, %ids {axis = 0}
    %y = nn.block_matmul %x, %w, ... {schedule = ...}
    ---
    %panels = nn.weight transpose(reshape(...))
    %view = nn.reshape (nn.transpose %panels)
    %rows = nn.gather %view, %ids {axis = 0}

The view undoes the packing, and fuses into the gather.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp

from tenfold.dialects import nn
from tenfold.dialects.nn.constants import Computed, Recipe, as_halves
from tenfold.dialects.nn.function import functions
from tenfold.dialects.nn.scheduling import has_schedule
from tenfold.dialects.nn.shapes import facts_of
from tenfold.lowering.schedules.selection import given_schedule
from tenfold.lowering.tuning import LoweringPass, Tuning
from tenfold.transforms.dead_code import remove_dead_ops


def _unpacked(b: nn.Builder, packed: Recipe, contents: str) -> nn.Value:
    """Undoes the chain of moves, pads and exact casts that has made a weight of these contents."""
    x, recipe = b(nn.Weight(packed)), packed
    while _contents(recipe) != contents:
        assert isinstance(recipe, Computed)
        op, recipe = recipe.op, recipe.parts[0]
        if isinstance(op, nn.Transpose):
            x = b.transpose(x, np.argsort(op.perm).tolist())
        elif isinstance(op, nn.Pad):
            for axis, size in enumerate(recipe.type.shape):
                x = b.slice(x, axis, op.before[axis], size)
        else:
            x = b.cast(b.reshape(x, recipe.type.shape), recipe.type.dtype)
    return x


def _contents(recipe: Recipe) -> str:
    """Equal for weights that differ only in their shapes, or in that one is the other's halves."""
    recipe = as_halves(recipe) or recipe
    while isinstance(recipe, Computed) and recipe.kind is nn.Reshape:
        recipe = recipe.parts[0]
    return str(recipe)


def _table(gather: nn.Gather) -> Recipe | None:
    source = nn.producer(gather.input)
    return nn.recipe_of(source.input if isinstance(source, nn.Cast) else gather.input)


@dataclass(frozen=True)
class ShareWeights(LoweringPass):
    """Has gathers read the packed weights of products, where they are the same."""

    name = "share-weights"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            ops = [each for each in function.body.block.ops if isinstance(each, nn.Op)]
            tables = {g: t for g in ops if isinstance(g, nn.Gather) and (t := _table(g))}
            sizes = {table.type.size for table in tables.values()}
            products = [
                each
                for each in filter(has_schedule, ops)
                if any(x.type.size in sizes for x in each.tensors)
            ]
            if products:
                self._share(function, products, tables, self.tuning_for(op, function))

    def _share(
        self,
        function: func.FuncOp,
        products: Sequence[nn.Op],
        tables: Mapping[nn.Gather, Recipe],
        tuning: Tuning,
    ) -> None:
        facts, packed = facts_of(function.body.block), dict[str, Callable[[], Recipe]]()
        for product in products:
            for weight, pack in given_schedule(product, tuning, facts).packers().items():
                if recipe := nn.recipe_of(weight):
                    packed[_contents(recipe)] = partial(pack, recipe)
        for gather, table in tables.items():
            if (contents := _contents(table)) in packed:
                b, old = nn.Builder(gather, facts), gather.input.type
                view = _unpacked(b, packed[contents](), contents)
                gather.operands[0] = b.cast(b.reshape(view, old.shape), old.dtype)
        remove_dead_ops(function)
