"""onnxruntime's MultiHeadAttention."""

from __future__ import annotations

import math

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.converters.attention import join_heads, split_heads
from tenfold.frontend.registry import MICROSOFT, converter
from tenfold.ir.dtypes import I64
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import at_most, equal


@converter("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    b: NodeBuilder,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    key_padding_mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_sequence_length: Value | None = None,
    cache_indirection: Value | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    unidirectional: int = 0,
) -> list[Value]:
    b.refuse_any(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    b.expect(bool(past_key) == bool(past_value), "past_key and past_value go together")
    query, key, value = _heads(b, query, key, value, bias, num_heads)
    batch, _, tokens, depth = query.type.shape
    new = key.type.shape[2]
    key = b.concat(filter(None, (past_key, key)), 2)
    value = b.concat(filter(None, (past_value, value)), 2)
    total, zero, mask = key.type.shape[2], b.like(0, query), attention_bias
    if key_padding_mask:
        padding = b.where(_unpadded(b, key_padding_mask, batch, total), zero, mask_filter_value)
        mask = b.add(mask, padding) if mask else padding
    causal = bool(unidirectional) and b.facts.same(new, tokens)
    if unidirectional and not causal:  # Queries count from the first new key. The last sees all.
        row = b.iota(tokens, 1)
        seen = b.less_equal(b.iota(total), b.add(row, b.scalar(total - new)))
        seen = b.either(seen, b.equal(row, b.scalar(tokens - 1)))
        mask = b.where(seen, mask or zero, -math.inf)
    scale = scale or b.static(depth, "the size of a head") ** -0.5
    return [
        join_heads(b, b(nn.Attention(query, key, value, scale, mask, causal=causal))),
        key,
        value,
    ]


def _heads(
    b: NodeBuilder,
    query: Value,
    key: Value | None,
    value: Value | None,
    bias: Value | None,
    heads: int,
) -> list[Value]:
    """Query, key and value as [batch, heads, tokens, depth], with their parts of the bias."""
    given = list(filter(None, (query, key, value)))
    ranks = [x.type.rank for x in given]
    is_known = ranks in ([3, 3, 3], [3, 4, 4], [3, 5], [5]) and (key or not value)
    b.expect(is_known, f"query, key and value cannot have the ranks {ranks}")
    parts: list[Value] = []
    for x in given:
        if x.type.rank == 5:  # [batch, tokens, heads, parts, depth]
            count = 3 - len(parts)
            b.require(equal(x.type.shape[3], count), f"a packed input must have {count} parts")
            parts += (b.transpose(b.pick(x, 3, i), (0, 2, 1, 3)) for i in range(count))
        else:
            parts.append(split_heads(b, x, heads) if x.type.rank == 3 else x)
    start = 0
    for i, x in enumerate(parts):
        b.require(equal(x.type.shape[1], heads), "an input must have num_heads heads")
        depth = x.type.shape[3]
        if bias and (i == 0 or 4 not in ranks):  # Keys and values of rank 4 already have theirs.
            parts[i] = b.add(
                x, b.reshape(b.slice(bias, 0, start, heads * depth), (heads, 1, depth))
            )
        start += heads * depth
    return parts


def _unpadded(b: NodeBuilder, mask: Value, batch: Dim, keys: Dim) -> Value:
    """Which keys are no padding, as [batch, 1, queries or 1, keys]."""
    b.expect(1 <= mask.type.rank <= 3, "key_padding_mask must have rank 1, 2 or 3")
    if mask.type.rank == 1 and not b.facts.same(mask.type.size, batch):
        # The ends of the sequences may be followed by their starts.
        rows = dims.maximum(mask.type.size // dims.maximum(batch, 1), 1)
        b.require(at_most(rows, 2), "a mask of rank 1 has one or two numbers for each sequence")
        bounds = b.reshape(b.cast(mask, I64), (rows, batch, 1, 1, 1))
        starts = b.mul(b.pick(bounds, 0, rows - 1), b.scalar(rows - 1))
        return b.both(
            b.less(b.iota(keys), b.pick(bounds, 0, 0)), b.less_equal(starts, b.iota(keys))
        )
    b.require(equal(mask.type.shape[0], batch), "the mask must have a row for each sequence")
    if mask.type.rank == 1:
        return b.less(b.iota(keys), b.reshape(b.cast(mask, I64), (batch, 1, 1, 1)))
    queries = mask.type.shape[1] if mask.type.rank == 3 else 1
    return b.reshape(b.less(0, mask), (batch, 1, queries, keys))
