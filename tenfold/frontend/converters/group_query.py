"""onnxruntime's GroupQueryAttention, which also rotates queries and keys and updates their cache.

In general each sequence of the batch has its own length, which is data, and the cache has rows to
spare. Where the sizes prove that there are none, the op is no more than this:

    %keys = nn.concat %past_keys, %new_keys {axis = 2}
    %values = nn.concat %past_values, %new_values {axis = 2}
    %y = nn.attention %queries, %keys, %values {scale = 0.125, causal = true}
"""

from __future__ import annotations

import math
from typing import Any

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.dialects.nn.formulas import Formulas
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.converters.attention import join_heads
from tenfold.frontend.converters.rotary import Rotation, counted_from
from tenfold.frontend.registry import MICROSOFT, converter
from tenfold.ir.dtypes import I64
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import at_least, at_most, equal


@converter("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    b: NodeBuilder,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    seqlens_k: Value,
    total_sequence_length: Value,
    cos_cache: Value | None = None,
    sin_cache: Value | None = None,
    position_ids: Value | None = None,
    attention_bias: Value | None = None,
    head_sink: Value | None = None,
    k_scale: Value | None = None,
    v_scale: Value | None = None,
    q_norm_weight: Value | None = None,
    k_norm_weight: Value | None = None,
    query_seqlens: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    sliding_window_cache: int = 0,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    qk_norm_epsilon: float = 1e-6,
    smooth_softmax: int = 0,
    qk_output: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
) -> list[Value]:
    b.refuse_any(
        query_seqlens=query_seqlens,
        qk_output=qk_output,
        k_quant_type=k_quant_type != "NONE",
        v_quant_type=v_quant_type != "NONE",
        kv_cache_bit_width=kv_cache_bit_width,
        k_scale=k_scale,
        v_scale=v_scale,
    )
    window = max(local_window_size, 0)
    b.expect(local_window_size, "local_window_size must be positive, or -1")
    b.expect(causal or not window, "local_window_size needs causal")
    b.expect(bool(past_key) == bool(past_value), "past_key and past_value go together")
    # A layer that reads another's cache brings no keys: those of its tokens are there already.
    is_shared = bool(key and past_key) and key.type.shape[1:2] == (0,) != query.type.shape[1:2]  # pyright: ignore[reportOptionalMemberAccess]
    query, key, value = _heads(b, query, key, value, num_heads, kv_num_heads, is_shared)
    batch, tokens, _, depth = query.type.shape
    (total,) = b.sizes(b.reshape(total_sequence_length, ()))
    held = past_key.type.shape[2] if past_key else dims.ZERO
    seqlens_k = b.reshape(seqlens_k, [batch])
    if is_shared:
        b.refuse_any(**{"both sliding_window_cache and an empty key": sliding_window_cache})
        b.require(at_most(tokens, total), "total_sequence_length must count the new tokens")
        b.require(at_most(total, held), "past_key is shorter than total_sequence_length")
        is_full = b.facts.same(held, total) and _are_all(b, seqlens_k, total - 1)
        cache = (
            _FullCache(b, tokens, held - tokens)
            if is_full
            else _PaddedCache(b, seqlens_k, tokens, held, total)
        )
    elif sliding_window_cache:
        b.expect(window and past_key, "sliding_window_cache needs local_window_size and past_key")
        b.refuse_any(**{"both sliding_window_cache and attention_bias": attention_bias})
        cache = _SlidingCache(b, seqlens_k, tokens, held, total, window)
    elif b.facts.same(held + tokens, total) and _are_all(b, seqlens_k, total - 1):
        cache = _FullCache(b, tokens, held)
    else:
        cache = _PaddedCache(b, seqlens_k, tokens, held, total)

    if q_norm_weight or k_norm_weight:
        b.expect(q_norm_weight and k_norm_weight, "q_norm_weight and k_norm_weight go together")
        query = b(nn.RMSNorm(query, 3, qk_norm_epsilon, q_norm_weight))
        key = b(nn.RMSNorm(key, 3, qk_norm_epsilon, k_norm_weight))
    if do_rotary:
        b.expect(cos_cache and sin_cache, "do_rotary needs cos_cache and sin_cache")
        assert cos_cache and sin_cache
        positions = _given(b, position_ids, tokens, total) if position_ids else cache.positions
        rotation = Rotation.at(b, positions, cos_cache, sin_cache, rotary_interleaved)
        query, key = rotation.apply(b, query), rotation.apply(b, key)

    query, key, value = (b.transpose(x, (0, 2, 1, 3)) for x in (query, key, value))
    if is_shared and past_key and past_value:
        present_key, present_value = past_key, past_value
        keys, values = (b.slice(x, 2, 0, total) for x in (past_key, past_value))
    else:
        keys, present_key = cache.update(b.concat(filter(None, (past_key, key)), 2))
        values, present_value = cache.update(b.concat(filter(None, (past_value, value)), 2))
    scale = scale or b.static(depth, "the size of a head") ** -0.5
    bias = attention_bias and b.slice(b.slice(attention_bias, 2, 0, tokens), 3, 0, total)
    masks = cache.masks(keys, bias, bool(causal), window)
    sinks = b.reshape(head_sink, (num_heads, 1, 1)) if head_sink else None
    sinks = sinks or (b.like(0, query) if smooth_softmax == 1 else None)
    y = b(nn.Attention(query, keys, values, scale, softcap=max(softcap, 0.0), sinks=sinks, **masks))
    return [join_heads(b, y), present_key, present_value]


def _heads(
    b: NodeBuilder,
    query: Value,
    key: Value | None,
    value: Value | None,
    heads: int,
    groups: int,
    is_shared: bool,
) -> list[Value]:
    """Query, key and value as [batch, tokens, heads, depth]. The first may hold all three."""
    b.expect(query.type.rank == 3, "the query must have rank 3")
    b.expect(0 < groups <= heads and heads % groups == 0, "kv_num_heads must divide num_heads")
    b.expect(bool(key) == bool(value), "key and value go together")
    batch, tokens, width = query.type.shape
    counts = heads, groups, groups
    if is_shared:  # Nothing will read these zeros.
        depth, zeros = width // heads, (batch, tokens, width // heads * groups)
        parts = [query, *[b.full(zeros, 0, query.type.dtype)] * 2]
    elif key and value:
        depth, parts = width // heads, [query, key, value]
    else:
        depth = width // sum(counts)
        b.require(equal(depth * sum(counts), width), "the packed query must hold whole heads")
        starts = zip((0, heads, heads + groups), counts, strict=True)
        parts = [b.slice(query, 2, start * depth, count * depth) for start, count in starts]
    return [b.reshape(x, (batch, tokens, n, depth)) for x, n in zip(parts, counts, strict=True)]


def _are_all(b: NodeBuilder, vector: Value, size: Dim) -> bool:
    formulas = Formulas(b.facts)
    element = formulas.integer(vector, [formulas.position(vector.type.size)])
    return element is not None and b.facts.same(element, size)


def _given(b: NodeBuilder, position_ids: Value, tokens: Dim, total: Dim) -> Value:
    """The positions of the new tokens. A first prompt counts up from the very first one given."""
    b.expect(position_ids.type.rank == 2, "position_ids must have rank 2")
    counted = counted_from(b, b.slice(b.flatten(position_ids), 0, 0, 1), tokens)
    is_first = b.equal(b.scalar(tokens), b.scalar(total))
    return b.where(is_first, counted, b.cast(b.slice(position_ids, 1, 0, tokens), I64))


class _FullCache:
    """A cache that holds every earlier token and nothing else."""

    def __init__(self, b: NodeBuilder, tokens: Dim, held: Dim) -> None:
        self.positions = counted_from(b, b.scalar(held), tokens)
        """The positions of the new tokens, as [batch or 1, tokens]."""

    def update(self, rows: Value) -> tuple[Value, Value]:
        """From the past and the new rows: those that attention reads, and the present cache."""
        return rows, rows

    def masks(self, keys: Value, bias: Value | None, causal: bool, window: int) -> dict[str, Any]:
        """The fields of an nn.attention by which each query sees only the keys that it should."""
        return {"mask": bias, "causal": causal, "window": window}


class _PaddedCache:
    """A cache in which each sequence starts at row 0, and has a length of its own.

    Its methods are those of `_FullCache`. Tensors of positions have the shape [batch, 1, n, 1].
    """

    def __init__(self, b: NodeBuilder, last: Value, tokens: Dim, held: Dim, total: Dim) -> None:
        self.b, self.tokens, self.held, self.total = b, tokens, held, total
        last = b.cast(last, I64)
        fit = b.reduce("min", b.both(b.less_equal(0, last), b.less(last, b.scalar(total))), [0])
        message = "seqlens_k must be from 0 to total_sequence_length - 1"
        b.require_true(fit, "lengths_fit", message)
        b.require(at_least(total, tokens), "total_sequence_length must count the new tokens")
        self.length = b.reshape(b.add(last, 1), (last.type.size, 1, 1, 1))
        self.past = b.max(b.sub(self.length, b.scalar(tokens)), 0)
        self.positions = counted_from(b, self.past, tokens)
        self.first = b.like(0, last)
        """The position of row 0 in the past cache, and in what attention reads."""

    def update(self, rows: Value) -> tuple[Value, Value]:
        b, message = self.b, "past_key is shorter than total_sequence_length calls for"
        b.require(at_most(self.total, self.held + self.tokens), message)
        present = self._from(self.first, dims.maximum(self.held, self.total, b.facts.ranges), rows)
        return b.slice(present, 2, 0, self.total), present

    def _from(self, start: Value, count: Dim, rows: Value) -> Value:
        """The `count` rows for the positions from `start` on. Zeros follow the last new token."""
        b, position = self.b, self.b.add(start, self.b.iota(count, 1))
        new = b.sub(position, self.past)
        exists = b.less(new, b.scalar(self.tokens))
        row = b.where(b.less(new, 0), b.sub(position, self.first), b.add(new, b.scalar(self.held)))
        row = b.expand(b.where(exists, row, 0), (*rows.type.shape[:2], count, 1))
        return b.where(exists, b(nn.GatherND(rows, row, 2)), 0)

    def masks(self, keys: Value, bias: Value | None, causal: bool, window: int) -> dict[str, Any]:
        b = self.b
        key = b.add(self.first, b.iota(keys.type.shape[2]))
        seen = b.less(key, self.length)
        if causal:  # A query that is padding takes the place of the last token, so it sees a key.
            query = b.min(b.add(self.past, b.iota(self.tokens, 1)), b.sub(self.length, 1))
            age = b.sub(query, key)
            seen = b.less_equal(0, age)
            seen = b.both(seen, b.less(age, window)) if window else seen
        return {"mask": b.where(seen, bias or b.like(0, keys), -math.inf), "keep": seen}


class _SlidingCache(_PaddedCache):
    """A cache of a fixed capacity. When it overflows, it drops all but the newest window."""

    def __init__(
        self, b: NodeBuilder, last: Value, tokens: Dim, held: Dim, total: Dim, window: int
    ) -> None:
        super().__init__(b, last, tokens, held, total)
        b.require(at_least(held, window), "past_key must have room for local_window_size tokens")
        self.step = b.scalar(held - window + 1)
        self.first = self._dropped(self.past)

    def _dropped(self, length: Value) -> Value:
        """How many positions have left the cache, `step` at a time, after `length` tokens."""
        b = self.b
        excess = b.max(b.sub(length, b.scalar(self.held)), 0)
        return b.mul(b.div(b.add(excess, b.sub(self.step, 1)), self.step), self.step)

    def update(self, rows: Value) -> tuple[Value, Value]:
        present = self._from(self._dropped(self.length), self.held, rows)
        return self._from(self.first, self.held + self.tokens, rows), present
