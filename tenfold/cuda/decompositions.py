"""The GPU's patterns in `decompose`."""

from __future__ import annotations

from tenfold.dialects import nn
from tenfold.lowering.block_products import product_with_blocks
from tenfold.lowering.group_norms import with_moments
from tenfold.lowering.integer_products import centre_weights
from tenfold.transforms.quant_to_asymmetric import make_unsigned
from tenfold.transforms.rewriter import Patterns, Replacement, Rewriter

pattern = Patterns([make_unsigned, centre_weights, with_moments])


@pattern
def keep_blocks_packed(op: nn.MatMul | nn.ExpertMatMul, b: Rewriter) -> Replacement:
    return product_with_blocks(op, b, (), "float")
