"""Which operands are known when compiling, and how to rearrange them then."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.ir import Block, BlockArgument

from tenfold.dialects import loop, nn
from tenfold.dialects.nn.constants import Computed, Recipe

Packer = Callable[[Recipe], Recipe]


def computed(kind: type[nn.Op], /, *operands: Recipe, **params: Any) -> Recipe:
    """The recipe that applies an op to others."""
    placeholders: Sequence[Any] = Block(arg_types=[operand.type for operand in operands]).args
    return Computed.of(kind(*placeholders, **params), operands)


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
