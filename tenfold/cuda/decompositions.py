"""The GPU's patterns in `decompose`."""

from __future__ import annotations

from tenfold.dialects import nn
from tenfold.lowering.block_products import product_with_blocks
from tenfold.transforms.rewriter import Patterns, Replacement, Rewriter

pattern = Patterns()


@pattern
def keep_blocks_packed(op: nn.MatMul, b: Rewriter) -> Replacement:
    return product_with_blocks(op, b, (), "float")
