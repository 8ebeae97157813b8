"""The embeddings and the attention that onnxruntime's optimizer for transformers writes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate
from typing import Any

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.converters.linear import matmul
from tenfold.frontend.converters.multi_head import multi_head_attention
from tenfold.frontend.converters.quantized import dequantize
from tenfold.frontend.converters.quantized_operators import scaled_product
from tenfold.frontend.registry import MICROSOFT, call_checked, converter
from tenfold.ir.dtypes import I32
from tenfold.shapes import dims


@converter("Attention", domain=MICROSOFT)
def attention(
    b: NodeBuilder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_sequence_length: Value | None = None,
    **attributes: Any,
) -> list[Value]:
    b.refuse_any(past_sequence_length=past_sequence_length)
    return _attend(b, matmul(b, x, w, bias), mask, past, attention_bias, **attributes)


@converter("QAttention", domain=MICROSOFT)
def quantized_attention(
    b: NodeBuilder,
    x: Value,
    w: Value,
    bias: Value,
    x_scale: Value,
    w_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    past: Value | None = None,
    **attributes: Any,
) -> list[Value]:
    projected = scaled_product(b, x, w, x_scale, w_scale, x_zero, w_zero, bias)
    return _attend(b, projected, mask, past, None, **attributes)


def _attend(
    b: NodeBuilder,
    projected: Value,
    mask: Value | None,
    past: Value | None,
    attention_bias: Value | None,
    *,
    qkv_hidden_sizes: Sequence[int] = (),
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    **attributes: Any,
) -> list[Value]:
    """`projected` holds the queries, the keys and the values side by side."""
    b.refuse_any(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    b.expect(projected.type.rank == 3, "the input must have rank 3")
    sizes = dims.shape_of(qkv_hidden_sizes or [projected.type.shape[2] // 3] * 3)
    b.expect(len(sizes) == 3, "qkv_hidden_sizes must be three")
    starts = accumulate(sizes, initial=dims.ZERO)
    query, key, value = (b.slice(projected, 2, *part) for part in zip(starts, sizes, strict=False))
    caches = (b.pick(past, 0, 0), b.pick(past, 0, 1)) if past else (None, None)
    inputs = query, key, value, None, mask, attention_bias, *caches
    y, *present = call_checked(multi_head_attention, (b, *inputs), attributes)
    return [y, b.stack(present, 0)] if b.wants(1) else [y]


def _embed(
    b: NodeBuilder,
    indices: Sequence[Value | None],
    rows: Callable[[int, Value], Value],
    gamma: Value,
    beta: Value,
    mask: Value | None,
    epsilon: float,
) -> list[Value]:
    """`rows` looks up the `indices` of words, positions and segments in the table of that number."""
    words, positions, segments = indices
    assert words is not None
    b.expect(words.type.rank == 2, "input_ids must have rank 2")
    given = words, positions or b.iota(words.type.shape[1]), segments
    total = reduce(b.add, (b.widen(rows(i, each)) for i, each in enumerate(given) if each))
    y = b(nn.LayerNorm(total, 2, epsilon, b.widen(gamma), b.widen(beta)))
    lengths = b.full(words.type.shape[:1], 0, I32)
    if mask:
        lengths = b.reduce("sum", b.cast(b.equal(mask, 1), I32), [1], keep=False)
    return [b.cast(y, gamma.type.dtype), lengths, b.cast(total, gamma.type.dtype)]


@converter("EmbedLayerNormalization", domain=MICROSOFT)
def embeddings(
    b: NodeBuilder,
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Value]:
    b.expect(segments or not segment_ids, "segment_ids need their embedding")
    tables = b.tensors([words, positions, *filter(None, [segments])])
    indices = ids, position_ids, segment_ids
    return _embed(b, indices, lambda i, at: b.take(tables[i], at), gamma, beta, mask, epsilon)


@converter("QEmbedLayerNormalization", domain=MICROSOFT)
def quantized_embeddings(
    b: NodeBuilder, *inputs: Value | None, epsilon: float = 1e-12
) -> list[Value]:
    b.expect(len(inputs) == 18 and inputs[0], "QEmbedLayerNormalization takes 18 inputs")

    def floats(number: int, at: Value | None = None) -> Value:
        data, scale, zero = b.tensors([inputs[first + number] for first in (2, 8, 13)])
        return dequantize(b, b.take(data, at) if at else data, scale, zero)

    return _embed(b, [inputs[0], None, inputs[1]], floats, floats(3), floats(4), inputs[7], epsilon)
