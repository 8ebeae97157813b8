"""The Attention op."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.registry import OnnxValue, converter
from tenfold.ir.dtypes import BF16, BOOL, F16, F32
from tenfold.shapes import dims
from tenfold.shapes.facts import at_most


@converter("Attention")
def attention(
    b: NodeBuilder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
    *,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    is_causal: int = 0,
    **others: float,
) -> Sequence[OnnxValue]:
    """The common forms become one nn.attention. The others expand the standard's function body."""
    is_flat = query.type.rank == 3
    depth = (query.type.shape[-1] // (q_num_heads if is_flat else 1)).constant
    heads = q_num_heads if is_flat else query.type.shape[1].constant
    usual = {"left_window_size": -1, "right_window_size": -1}
    is_unusual = any(given != usual.get(name, 0) for name, given in others.items())
    if (
        is_unusual
        or lengths
        or b.wants(3)
        or not depth
        or not heads
        or key.type.dtype != value.type.dtype
        or (mask and mask.type.dtype == F32 and query.type.dtype in (F16, BF16))
    ):
        return b.standard_body()
    if is_flat:
        query = split_heads(b, query, q_num_heads)
        key, value = split_heads(b, key, kv_num_heads), split_heads(b, value, kv_num_heads)
    past = past_key.type.shape[2] if past_key else dims.ZERO
    key = b.concat(filter(None, (past_key, key)), 2)
    value = b.concat(filter(None, (past_value, value)), 2)
    rows, columns, zero = query.type.shape[2], key.type.shape[2], b.like(0, query)
    if mask is not None:
        if mask.type.dtype == BOOL:
            mask = b.where(mask, zero, -math.inf)
        mask = b.cast(mask, query.type.dtype)
        if b.opset >= 24 and not b.facts.same(width := mask.type.shape[-1], columns):
            b.require(at_most(width, columns), "the mask is longer than the keys")
            none = (dims.ZERO,) * mask.type.rank
            mask = b(
                nn.Pad(mask, none, (*none[1:], columns - width), value=b.like(-math.inf, mask))
            )
    bias = mask
    if is_causal:
        visible = b.less_equal(b.iota(columns), b.add(b.iota(rows, 1), b.scalar(past)))
        bias = b.where(visible, mask or zero, -math.inf)
    y = b(nn.Attention(query, key, value, depth**-0.5 if scale is None else scale, bias))
    if mask and bias:  # A query that may see no key gives zeros.
        y = b.where(b.equal(b.reduce("max", bias, [bias.type.rank - 1]), -math.inf), zero, y)
    return [join_heads(b, y) if is_flat else y, key, value]


def split_heads(b: NodeBuilder, x: Value, heads: int) -> Value:
    """From [batch, tokens, heads * depth] to [batch, heads, tokens, depth]."""
    b.expect(heads > 0, "inputs of rank 3 need their numbers of heads")
    batch, length, width = x.type.shape
    return b.transpose(b.reshape(x, (batch, length, heads, width // heads)), (0, 2, 1, 3))


def join_heads(b: NodeBuilder, x: Value) -> Value:
    """The inverse of `split_heads`."""
    batch, heads, length, depth = x.type.shape
    return b.reshape(b.transpose(x, (0, 2, 1, 3)), (batch, length, heads * depth))
