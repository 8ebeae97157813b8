"""onnxruntime's mixtures of experts: each token goes through the few that its router rates best."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.converters.blocks import INT8_ACCURACY, weights_in_blocks
from tenfold.frontend.registry import MICROSOFT, converter
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim

_BLOCK = 32
"""Weights with one scale for each row are given blocks of at most this size."""
_ACTIVATIONS: dict[str, Callable[[Value], nn.Op]] = {
    "relu": nn.Relu,
    "silu": nn.Silu,
    "gelu": lambda x: nn.Gelu(x, approximate=True),
}


class _Layer(NamedTuple):
    weights: Value
    """[experts, outputs, inputs]"""
    bias: Value | None


def _apply(b: NodeBuilder, layer: _Layer, x: Value, choice: Value) -> Value:
    y = b(nn.ExpertMatMul(x, b.cast(layer.weights, x.type.dtype), choice))
    return b.add(y, b.take(layer.bias, choice)) if layer.bias else y


def _activated(
    b: NodeBuilder,
    x: Value,
    other: Value | None,
    activation_type: str,
    swiglu_fusion: int,
    activation_alpha: float,
    activation_beta: float,
    swiglu_limit: float,
) -> Value:
    """`other` is the result of the third layer, which the activation multiplies."""
    if activation_type != "swiglu":
        if activation_type not in (*_ACTIVATIONS, "identity"):
            b.refuse(f"with the activation {activation_type}")
        x = b(_ACTIVATIONS[activation_type](x)) if activation_type in _ACTIVATIONS else x
        return b.mul(x, other) if other else x
    b.expect(swiglu_fusion in (0, 1, 2), "swiglu_fusion must be 0, 1 or 2")
    b.expect(bool(other) != bool(swiglu_fusion), "SwiGLU needs either swiglu_fusion or fc3")
    if other is None:
        half, step = x.type.shape[2] // 2, 3 - swiglu_fusion
        x, other = b.slice(x, 2, 0, half, step), b.slice(x, 2, 1 if step == 2 else half, half, step)
    if swiglu_limit < math.inf:
        x, other = b.min(x, swiglu_limit), b.max(b.min(other, swiglu_limit), -swiglu_limit)
    gate = b.mul(x, b(nn.Sigmoid(b.mul(x, activation_alpha))))
    return b.mul(gate, b.add(other, activation_beta))


def _mixture(
    b: NodeBuilder,
    x: Value,
    router: Value,
    layers: Sequence[_Layer | None],
    shares: Value | None = None,
    *,
    k: int = 1,
    normalize_routing_weights: int = 0,
    activation_type: str = "relu",
    swiglu_fusion: int = 0,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    swiglu_limit: float = math.inf,
    **others: object,
) -> Value:
    """`shares` says how much each expert counts, if that is not the softmax of the `router`."""
    b.refuse_any(**others)
    first, second, third = layers
    assert first and second
    b.expect(
        x.type.rank in (2, 3) and router.type.rank == 2, "the input or the router has a wrong rank"
    )
    *outer, width = x.type.shape
    tokens, experts = dims.product(outer), first.weights.type.shape[0]
    router = b.reshape(router, (tokens, experts))
    choice = b(nn.TopK(router, 1, dims.dim(k)))
    if shares:
        shares = b(nn.GatherElements(b.reshape(shares, (tokens, experts)), choice, 1))
        shares = (
            b.div(shares, b.reduce("sum", shares, [1])) if normalize_routing_weights else shares
        )
    elif normalize_routing_weights:
        shares = b(nn.Softmax(b(nn.GatherElements(router, choice, 1)), 1))
    else:
        shares = b(nn.GatherElements(b(nn.Softmax(router, 1)), choice, 1))
    rows = b.expand(b.reshape(x, (tokens, 1, width)), (tokens, k, width))
    settings = activation_type, swiglu_fusion, activation_alpha, activation_beta, swiglu_limit
    inner = _apply(b, first, rows, choice), third and _apply(b, third, rows, choice)
    y = _apply(b, second, _activated(b, *inner, *settings), choice)
    return b.reshape(b.reduce("sum", b.mul(y, b.unsqueeze(shares, 2)), [1]), x.type.shape)


@converter("MoE", domain=MICROSOFT)
def mixture(
    b: NodeBuilder,
    x: Value,
    router_probs: Value,
    fc1: Value,
    fc1_bias: Value | None,
    fc2: Value,
    fc2_bias: Value | None = None,
    fc3: Value | None = None,
    fc3_bias: Value | None = None,
    **attributes: Any,
) -> Value:
    layers = _Layer(fc1, fc1_bias), _Layer(fc2, fc2_bias), fc3 and _Layer(fc3, fc3_bias)
    b.expect(all(w.type.rank == 3 for w in (fc1, fc2)), "the experts' weights must have rank 3")
    return _mixture(b, x, router_probs, layers, **attributes)


@converter("QMoE", domain=MICROSOFT)
def quantized_mixture(
    b: NodeBuilder,
    x: Value,
    router_probs: Value,
    *inputs: Value | None,
    expert_weight_bits: int = 4,
    block_size: int = 0,
    accuracy_level: int = 0,
    quant_type: str = "int",
    weights_prepacked: int = -1,
    **attributes: Any,
) -> Value:
    """Each of three layers has weights, scales and a bias. Their zero points and the shares follow."""
    given = [*inputs, *[None] * 13]
    b.refuse_any(
        quant_type=quant_type != "int",
        weights_prepacked=weights_prepacked == 1,
        **{"global scales or those of activations": any(given[13:])},
    )

    def layer(number: int) -> _Layer | None:
        (data, scales, bias), zeros = given[3 * number : 3 * number + 3], given[9 + number]
        bits = attributes.pop(f"fc{number + 1}_expert_weight_bits", expert_weight_bits)
        if not (data and scales):
            b.expect(number == 2 and not data, "each layer needs its weights and their scales")
            return None
        b.expect(data.type.rank == 3 and bits > 0, "the experts' weights must have rank 3")
        (experts, columns, width), rounds = data.type.shape, accuracy_level == INT8_ACCURACY
        depth = b.static(width, "the size of an expert") * 8 // bits
        block = block_size or math.gcd(depth, _BLOCK)
        if scales.type.rank == 2:
            b.refuse_any(**{"a zero point for each row": zeros})
            shape: tuple[Dim, ...] = experts, columns, dims.dim(depth // block)
            scales = b.lazy(nn.Expand(b.lazy(nn.Reshape(scales, (*shape[:2], dims.ONE))), shape))
        parts = data, scales, zeros
        rows = weights_in_blocks(b, *parts, experts * columns, depth, bits, block, rounds)
        return _Layer(b.reshape(b(rows), (experts, columns, depth)), bias)

    return _mixture(b, x, router_probs, [*map(layer, range(3))], given[12], **attributes)
