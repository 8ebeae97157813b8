"""Stores a weight as halves if it was widened from halves, and widens what a kernel loads of it.

    %table = nn.weight cast("table" : 1000x64xf16) {to = f32}
    %y = nn.gather %table, %ids {axis = 0}
    ---
    %halves = nn.weight "table" : 1000x64xf16
    %table = nn.cast %halves {to = f32}
    %y = nn.gather %table, %ids {axis = 0}

Such a cast is no more than the load itself, so `fuse-kernels` copies it into each reader. The right
operand of a product is left to its schedule, which packs it.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from tenfold.dialects import nn
from tenfold.dialects.nn.constants import as_halves
from tenfold.ir.dtypes import F32
from tenfold.lowering.schedules.selection import candidates
from tenfold.lowering.tuning import LoweringPass
from tenfold.transforms.canonicalize import with_operands
from tenfold.transforms.fold_constants import LARGEST_WIDENED
from tenfold.transforms.rewriter import Replacement, Rewriter, rewrite


@dataclass(frozen=True)
class NarrowWeights(LoweringPass):
    """Keeps the large weights that were widened from halves as halves in memory."""

    name = "narrow-weights"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = self.tuning_for(op).target

        def load_halves(user: nn.Op, b: Rewriter) -> Replacement:
            if not user.has("element"):
                return None
            operands = list(user.tensors)
            for i, x in enumerate(user.tensors[:1] if candidates(user, target) else user.tensors):
                recipe = nn.recipe_of(x)
                if recipe and int(x.type.size) > LARGEST_WIDENED and (halves := as_halves(recipe)):
                    operands[i] = b.cast(b(nn.Weight(halves)), F32)
            return with_operands(user, operands) if operands != list(user.tensors) else None

        rewrite(op, [load_halves], self.name)
