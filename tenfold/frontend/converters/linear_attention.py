"""onnxruntime's ops for the layers that carry a state of a fixed size, in place of a cache of keys."""

from __future__ import annotations

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.registry import MICROSOFT, converter
from tenfold.ir.dtypes import F32
from tenfold.shapes import dims

_RULES = "linear", "gated", "delta", "gated_delta"


@converter("LinearAttention", domain=MICROSOFT)
def linear_attention(
    b: NodeBuilder,
    query: Value,
    key: Value,
    value: Value,
    past_state: Value | None = None,
    decay: Value | None = None,
    beta: Value | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    chunk_size: int = 0,
    state_window: int = 0,
) -> list[Value]:
    """The inputs are [batch, tokens, heads * size]. Several values may share a query and a key."""
    b.refuse_any(state_window=state_window)
    b.expect(update_rule in _RULES, f"update_rule must be one of {', '.join(_RULES)}")
    decay, beta = (
        decay if "gated" in update_rule else None,
        beta if "delta" in update_rule else None,
    )
    is_whole = bool(decay) == ("gated" in update_rule) and bool(beta) == ("delta" in update_rule)
    b.expect(is_whole, f"the rule {update_rule} lacks its decay or its beta")
    given = filter(None, (query, key, value, decay, beta))
    b.expect(all(x.type.rank == 3 for x in given), "the inputs must have rank 3")
    b.expect(min(q_num_heads, kv_num_heads) > 0, "the numbers of heads must be positive")
    (batch, tokens, width), heads = query.type.shape, kv_num_heads
    depth = b.static(width, "the size of the query") // q_num_heads
    b.expect(depth, "the query is smaller than its number of heads")

    def by_heads(x: Value, total: int) -> Value:
        """As `total` heads, for which each of its own is repeated."""
        count = b.static(x.type.shape[2], "the size of the key") // depth
        b.expect(count and total % count == 0, "the numbers of heads must divide each other")
        own = b.reshape(b.cast(x, F32), (batch, tokens, count, 1, depth))
        repeated = b.expand(own, (batch, tokens, count, total // count, depth))
        return b.reshape(repeated, (batch, tokens, total, depth))

    def split(x: Value) -> Value:
        return b.reshape(b.cast(x, F32), (batch, tokens, heads, x.type.shape[2] // heads))

    groups = -(-q_num_heads // heads)
    queries = b.reshape(by_heads(query, heads * groups), (batch, tokens, heads, groups, depth))
    values = split(value)
    state = past_state or b.full((batch, heads, depth, values.type.shape[3]), 0, query.type.dtype)
    op = nn.LinearAttention(
        queries,
        by_heads(key, heads),
        values,
        b.cast(state, F32),
        decay and b(nn.Exp(split(decay))),
        beta and b.cast(beta, F32),
    )
    y, present = b.insert(op).outputs
    y = b.reshape(b.mul(y, scale or depth**-0.5), (batch, tokens, dims.product(y.type.shape[2:])))
    return [b.cast(y, query.type.dtype), b.cast(present, state.type.dtype)]


@converter("LinearAttentionGate", domain=MICROSOFT)
def linear_attention_gate(
    b: NodeBuilder, x: Value, dt_bias: Value, decay_scale: Value, rate: Value | None = None
) -> list[Value]:
    decay = b.mul(b(nn.Softplus(b.add(b.cast(x, F32), dt_bias))), decay_scale)
    return [b.cast(decay, x.type.dtype), *([b(nn.Sigmoid(rate))] if rate else [])]


@converter("GatedRMSNorm", domain=MICROSOFT)
def gated_rms_norm(
    b: NodeBuilder,
    x: Value,
    scale: Value,
    gate: Value,
    *,
    activation: str = "silu",
    epsilon: float = 1e-5,
) -> Value:
    """The last axis holds groups as long as `scale`, each of which is normalized."""
    b.expect(activation in ("silu", "swish", "sigmoid"), f"there is no activation {activation}")
    b.expect(x.type.rank and scale.type.rank == 1, "the scale must be a vector, and X no scalar")
    (*outer, width), size = x.type.shape, b.static(scale.type.size, "the size of the scale")
    b.expect(size, "the scale is empty")
    groups = b.reshape(x, (*outer, width // size, size))
    y = b.reshape(b(nn.RMSNorm(groups, x.type.rank, epsilon, scale)), x.type.shape)
    return b.mul(y, b(nn.Sigmoid(gate) if activation == "sigmoid" else nn.Silu(gate)))


@converter("CausalConvWithState", domain=MICROSOFT)
def causal_conv(
    b: NodeBuilder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    past_state: Value | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
    ndim: int = 1,
    channels_last: int = 0,
    state_window: int = 0,
) -> list[Value]:
    """A depthwise conv along the tokens. The state is the last inputs that later outputs need.

    It has so few taps that a sum of shifted products is faster than a change of layout.
    """
    b.refuse_any(ndim=ndim != 1, state_window=state_window)
    b.expect(activation in ("none", "silu", "swish"), f"there is no activation {activation}")
    b.expect(x.type.rank == weight.type.rank == 3, "the input and the weight must have rank 3")
    order = (0, 1, 2) if channels_last else (0, 2, 1)
    x, taps = b.transpose(x, order), b.static(weight.type.shape[2], "the size of the kernel")
    b.expect(taps > 0 and dilation > 0, "the kernel and the dilation must be positive")
    (batch, tokens, channels), reach = x.type.shape, (taps - 1) * dilation
    shape = batch, reach, channels
    past = b.transpose(past_state, order) if past_state else b.full(shape, 0, x.type.dtype)
    whole = b.concat([b.reshape(past, shape), x], 1)
    factors = b.transpose(b.reshape(weight, (channels, taps)), (1, 0))
    y = bias
    for tap in range(taps):
        term = b.mul(b.slice(whole, 1, tap * dilation, tokens), b.pick(factors, 0, tap))
        y = b.add(y, term) if y else term
    assert y is not None
    y = y if activation == "none" else b(nn.Silu(y))
    return [b.transpose(y, order), b.transpose(b.slice(whole, 1, tokens, reach), order)]
