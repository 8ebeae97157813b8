"""Does at compile time what depends on no input.

    %w = nn.weight "w" : 128x64xf32
    %t = nn.transpose %w {perm = [1, 0]}
    ---
    %t = nn.weight transpose("w" : 128x64xf32) {perm = [1, 0]}

Small constants are computed now, and weights when the model is packed. No large result takes
more memory than its operands did, so a tiled scalar stays a scalar, and a large half stays a half.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import islice

import xdsl.rewriter
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from tenfold.dialects import nn
from tenfold.dialects.nn.constants import Computed, Inline, Recipe
from tenfold.dialects.nn.contents import is_small
from tenfold.ir import dtypes
from tenfold.shapes.facts import Facts
from tenfold.transforms.matching import is_constant
from tenfold.transforms.rewriter import (
    Decline,
    Pattern,
    PatternPass,
    Patterns,
    Replacement,
    Rewriter,
)

_LONGEST_RECIPE = 32

LARGEST_WIDENED = 4096
"""Up to this many elements may be cast to a wider type, so that biases and scales are constants."""

_LEAVES = nn.Constant, nn.ShapeOf, nn.GenerateShape

_DEPTH, _MOST_USES = 4, 32
"""How far the analysis of one op looks, so that a sweep takes linear time."""

pattern = Patterns()


def analyse(op: nn.Op, facts: Facts) -> nn.Contents | None:
    """What is known of the one small result of `op`.

    Sweeps go forwards, so an operand that is wholly known has been replaced by now. Only ops that
    move data, such as a concat of a size and an input, need to be looked through.
    """
    if len(op.results) != 1 or not op.folds or is_constant(op.result) or not is_small(op.result):
        return None
    if dtypes.is_float(op.result.type.dtype) and not all(map(is_constant, op.tensors)):
        return None
    contents, seen = nn.Contents(), set[nn.Op]()

    def visit(op: nn.Op, depth: int) -> None:
        seen.add(op)
        for x in filter(is_small, op.tensors if depth else ()):
            inner = nn.producer(x)
            if inner and inner not in seen and (inner.moves_data or isinstance(inner, _LEAVES)):
                visit(inner, depth - 1)
            for use in islice(x.uses, _MOST_USES):
                if isinstance(bind := use.operation, nn.Bind) and _precedes(bind, op):
                    contents.visit(bind, facts)
        known = (
            contents.seen_from(op.parent, x) or contents.array(x) is not None for x in op.tensors
        )
        if isinstance(op, _LEAVES) or (any if op.moves_data and op.tensors else all)(known):
            contents.visit(op, facts)

    visit(op, _DEPTH)
    return contents


def _precedes(first: nn.Op, op: nn.Op) -> bool:
    beside = first.parent and first.parent.find_ancestor_op_in_block(op)
    return beside is not None and first.is_before_in_block(beside)


@pattern
def known_contents(op: nn.Op, b: Rewriter) -> Replacement:
    """Small ops on constants, and whatever takes only static sizes from a shape."""
    contents = analyse(op, b.facts)
    array = contents and contents.array(op.result)
    if array is not None and op.result.type.quantization is None:
        return b.constant(array)


@pattern
def fold_into_recipe(op: nn.Op, b: Rewriter) -> Replacement:
    if not all(map(is_constant, op.tensors)) or isinstance(op, nn.Constant | nn.Weight):
        return None
    if not (op.pure and op.folds) or op.regions or any(size.constant is None for size in op.dims()):
        return None
    small = all(map(is_small, op.outputs))
    cheap = small or (isinstance(op, nn.Cast) and int(op.result.type.size) <= LARGEST_WIDENED)
    if not cheap and sum(map(_bytes, op.outputs)) > sum(map(_bytes, op.tensors)):
        raise Decline(f"{op.name} not folded: its result is larger than its operands")
    if not op.has("evaluate"):
        return op.decompose(b)
    recipes = [recipe for x in op.tensors if (recipe := nn.recipe_of(x)) is not None]
    if small and all(isinstance(recipe, Inline) for recipe in recipes):
        return None  # Its evaluation failed, which is for a run that reaches it to report.
    if len(op.results) == 1 and sum(map(_length, recipes)) < _LONGEST_RECIPE:
        return nn.Weight(Computed.of(op, tuple(recipes)))


def drop_sources(module: ModuleOp) -> None:
    """Drops the operands that only gave an op its sizes, which it holds as dims."""
    for op in list(module.walk()):
        if isinstance(op, nn.Op) and (bare := op.without_size_sources()):
            bare.location = op.location
            bare.set_result_types(op.result_types)
            xdsl.rewriter.Rewriter.replace_op(op, bare)


def _bytes(value: nn.Value) -> int:
    return int(value.type.size) * value.type.dtype.itemsize


def _length(recipe: Recipe) -> int:
    return sum(1 for _ in recipe.walk())


@dataclass(frozen=True)
class FoldingPass(PatternPass):
    """The base of the passes whose patterns include folding. They drop size sources first, so that
    no time goes into folding what nothing needs."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        drop_sources(op)
        super().apply(ctx, op)


@dataclass(frozen=True)
class FoldConstants(FoldingPass):
    """Evaluates ops on small constants, and turns ops on weights into recipes."""

    name = "fold-constants"

    def patterns(self) -> list[Pattern]:
        return pattern
