"""Does at compile time what depends on no input.

    %w = nn.weight "w" : 128x64xf32
    %t = nn.transpose %w {perm = [1, 0]}
    ---
    %t = nn.weight transpose("w" : 128x64xf32) {perm = [1, 0]}

Small constants are computed now, and weights when the model is packed. No result takes more
memory than its operands did, so a tiled scalar stays a scalar, and a half-precision weight stays one.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tenfold.dialects import dtypes, nn
from tenfold.dialects.dtypes import Array
from tenfold.dialects.nn.constants import INLINE_LIMIT, Computed, Inline, Recipe
from tenfold.errors import InputError
from tenfold.transforms.matching import is_constant
from tenfold.transforms.rewriter import Decline, PatternPass, Patterns, Replacement, Rewriter

_LONGEST_RECIPE = 32

pattern = Patterns()


@pattern
def drop_sources(op: nn.Op, b: Rewriter) -> Replacement:
    """An op holds its sizes as dims, so the tensors that they came from are redundant."""
    if "sources" in op.fields and getattr(op, "sources"):  # noqa: B009
        return op.replace(sources=())


@pattern
def static_sizes(op: nn.ShapeOf | nn.GenerateShape, b: Rewriter) -> Replacement:
    sizes = op.input.type.shape if isinstance(op, nn.ShapeOf) else op.values
    if all(size.constant is not None for size in sizes):
        (array,) = _evaluate(op, {})
        return b.constant(array)


@pattern
def fold(op: nn.Op, b: Rewriter) -> Replacement:
    if not all(map(is_constant, op.tensors)) or isinstance(op, nn.Constant | nn.Weight):
        return None
    if not op.pure or op.regions or any(size.constant is None for size in op.dims()):
        return None
    small = all(int(result.type.size) <= INLINE_LIMIT for result in op.outputs)
    if not small and sum(map(_bytes, op.outputs)) > sum(map(_bytes, op.tensors)):
        raise Decline(f"{op.name} not folded: its result is larger than its operands")
    if not op.has("evaluate"):
        return op.decompose(b)
    recipes = [recipe for x in op.tensors if (recipe := nn.recipe_of(x)) is not None]
    plain = all(result.type.quantization is None for result in op.outputs)
    if small and plain and all(isinstance(recipe, Inline) for recipe in recipes):
        arrays = {x: recipe.evaluate(None) for x, recipe in zip(op.tensors, recipes, strict=True)}
        return [b.constant(array) for array in _evaluate(op, arrays)]
    if len(op.results) == 1 and sum(map(_length, recipes)) < _LONGEST_RECIPE:
        return nn.Weight(Computed.of(op, tuple(recipes)))


def _evaluate(op: nn.Op, arrays: dict[nn.Value, Array]) -> list[Array]:
    try:
        with np.errstate(all="ignore"):
            results = op.evaluate(nn.Run({**arrays}, {}))
    except InputError as error:
        # It may lie in a branch that never runs.
        raise Decline(f"{op.name} not folded: {error.message}") from None
    listed = results if isinstance(results, list | tuple) else [results]
    pairs = zip(listed, op.outputs, strict=True)
    return [dtypes.convert(np.asarray(array), result.type.dtype) for array, result in pairs]


def _bytes(value: nn.Value) -> int:
    return int(value.type.size) * value.type.dtype.itemsize


def _length(recipe: Recipe) -> int:
    return sum(1 for _ in recipe.walk())


@dataclass(frozen=True)
class FoldConstants(PatternPass):
    """Evaluates ops on small constants, and turns ops on weights into recipes."""

    name = "fold-constants"

    def patterns(self) -> Patterns:
        return pattern
