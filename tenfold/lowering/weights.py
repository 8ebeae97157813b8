"""Which operands are known when compiling, and how to rearrange them then."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from xdsl.ir import Block, BlockArgument

from tenfold.dialects import loop, nn
from tenfold.dialects.nn.constants import Computed, Dense, Inline, Recipe, as_halves, weight_store
from tenfold.errors import ModelError
from tenfold.ir.declarative import describe
from tenfold.ir.dtypes import BF16, F16, F32, HALVES, NAMES, Array, DType

Packer = Callable[[Recipe], Recipe]


def computed(kind: type[nn.Op], /, *operands: Recipe, **params: Any) -> Recipe:
    """The recipe that applies an op to others."""
    placeholders: Sequence[Any] = Block(arg_types=[operand.type for operand in operands]).args
    return Computed.of(kind(*placeholders, **params), operands)


def literal(numbers: Array | float) -> Recipe:
    """The recipe that holds these numbers itself, as f32."""
    return Inline(Dense(np.array(numbers, F32)))


def is_weight(value: nn.Value) -> bool:
    """Whether `value` is a constant that can be packed, also when it is an argument of a kernel.

    A single number is no weight: it becomes a literal.
    """
    if value.type.size == 1:
        return False
    match value.block.parent_op() if isinstance(value, BlockArgument) else None:
        case nn.Fused(inputs=inputs):
            return is_weight(inputs[_position(value)])
        case loop.Compute(weights=weights):
            return _position(value) in weights
        case _:
            return nn.recipe_of(value) is not None


def _position(value: nn.Value) -> int:
    assert isinstance(value, BlockArgument)
    return value.index


def _holds(dtype: DType, array: Array) -> bool:
    """Whether `dtype` holds each element exactly. A corner is tried first, since most fail there."""
    parts = array[(slice(0, 8),) * array.ndim], array
    with np.errstate(over="ignore"):
        return all(np.array_equal(x.astype(dtype).astype(x.dtype), x) for x in parts)


def values_of(value: nn.Value) -> Array | None:
    """The elements of a weight, if they are at hand."""
    op, recipe = nn.producer(value), nn.recipe_of(value)
    if op is None or recipe is None or not is_weight(value):
        return None
    try:
        return recipe.evaluate(weight_store(op))
    except ModelError:
        return None  # Lowering needs no weights. Whoever does will meet this error again.


def narrowest(value: nn.Value) -> Literal["f32", "f16", "bf16"]:
    """The smallest floats that hold a weight exactly, as far as its values are at hand."""
    recipe = nn.recipe_of(value)
    dtype = ((recipe and as_halves(recipe)) or value).type.dtype
    if dtype in HALVES:
        return "f16" if dtype == F16 else "bf16"
    if (array := values_of(value)) is None:
        return "f32"
    return "bf16" if _holds(BF16, array) else "f16" if _holds(F16, array) else "f32"


def narrowed(recipe: Recipe, dtype: DType, user: nn.Op) -> Recipe:
    """The recipe in `dtype`. It is an error at `user` if that changes a value."""
    if recipe.type.dtype == dtype:
        return recipe
    if (halves := as_halves(recipe)) and halves.type.dtype == dtype:
        return halves
    if dtype != F32 and not _holds(dtype, recipe.evaluate(weight_store(user))):
        message = f"{user.name}: its schedule asks for {NAMES[dtype]}, which cannot hold the weight"
        raise ModelError(message, describe(user.location))
    return computed(nn.Cast, recipe, to=dtype)
