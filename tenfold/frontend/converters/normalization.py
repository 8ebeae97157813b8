"""Normalizations."""

from __future__ import annotations

from functools import reduce

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.registry import MICROSOFT, converter
from tenfold.ir import dtypes
from tenfold.ir.weights.onnx_file import element_type
from tenfold.shapes import dims
from tenfold.shapes.facts import equal


def _shortest_decimal(epsilon: float, x: Value) -> float:
    """The shortest decimal that is the same in the type that x is computed in: 1e-05."""
    return float(str(dtypes.computed_in(x.type.dtype).type(epsilon)))


def _per_channel(b: NodeBuilder, vector: Value, x: Value) -> Value:
    return b.reshape(vector, (*vector.type.shape, *[1] * (x.type.rank - 1 - vector.type.rank)))


@converter("BatchNormalization", since=7)
def batch_norm(
    b: NodeBuilder,
    x: Value,
    *parameters: Value,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> list[Value]:
    """Without `spatial` the parameters have the shape of a sample, which needs no other handling."""
    dtype, wide = x.type.dtype, dtypes.computed_in(x.type.dtype)
    scale, bias, mean, variance = (b.cast(parameter, wide) for parameter in parameters)
    x = b.widen(x)
    running: list[Value] = []
    if training_mode:
        axes = [axis for axis in range(x.type.rank) if axis != 1]
        mean = b.reduce("mean", x, axes, keep=False)
        centred = b.sub(x, _per_channel(b, mean, x))
        variance = b.reduce("mean", b.mul(centred, centred), axes, keep=False)
        for old, new in zip(parameters[2:], (mean, variance), strict=True):
            blend = b.add(b.mul(b.cast(old, wide), momentum), b.mul(new, 1 - momentum))
            running.append(b.cast(blend, old.type.dtype))
    factor = b.div(scale, b(nn.Sqrt(b.add(variance, epsilon))))
    mean, factor, bias = (_per_channel(b, vector, x) for vector in (mean, factor, bias))
    y = b.add(b.mul(b.sub(x, mean), factor), bias)
    return [b.cast(y, dtype), *running]


@converter("InstanceNormalization", since=6)
def instance_norm(
    b: NodeBuilder, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5
) -> Value:
    if channels := scale.type.size.constant:
        b.require(equal(x.type.shape[1], channels), "the input and the scale differ in channels")
        return b(nn.GroupNorm(x, channels, _shortest_decimal(epsilon, x), scale, bias))
    scale, bias = (_per_channel(b, b.widen(vector), x) for vector in (scale, bias))
    return b.cast(b.add(b.mul(b(nn.LayerNorm(b.widen(x), 2, epsilon)), scale), bias), x.type.dtype)


@converter("GroupNormalization")
def group_norm(
    b: NodeBuilder,
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    if b.opset < 21:  # Scale and bias were per group.
        channels = x.type.shape[1]
        grouped = num_groups, channels // num_groups
        scale, bias = (
            b.reshape(b.expand(b.unsqueeze(v, 1), grouped), [channels]) for v in (scale, bias)
        )
    return b(nn.GroupNorm(x, num_groups, _shortest_decimal(epsilon, x), scale, bias))


def _affine(
    b: NodeBuilder,
    kind: type[nn.LayerNorm | nn.RMSNorm],
    x: Value,
    axis: int,
    epsilon: float,
    scale: Value,
    bias: Value | None = None,
) -> Value:
    epsilon = _shortest_decimal(epsilon, x)
    if all(v is None or v.type == x.type.with_shape(x.type.shape[axis:]) for v in (scale, bias)):
        return b(kind(x, axis, epsilon, scale, bias))
    factor = b.widen(scale)
    y = b.mul(b.cast(b(kind(b.widen(x), axis, epsilon)), factor.type.dtype), factor)
    return b.cast(y if bias is None else b.add(y, b.widen(bias)), scale.type.dtype)


@converter("LayerNormalization")
def layer_norm(
    b: NodeBuilder,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    axis = b.axis(axis, x.type.rank)
    y = _affine(b, nn.LayerNorm, x, axis, epsilon, scale, bias)
    if not b.wants(1) and not b.wants(2):
        return [y]
    x, axes = b.widen(x), range(axis, x.type.rank)
    mean = b.reduce("mean", x, axes)
    centred = b.sub(x, mean)
    deviation = b(nn.Sqrt(b.add(b.reduce("mean", b.mul(centred, centred), axes), epsilon)))
    return [y, *(b.cast(v, element_type(stash_type)) for v in (mean, b.div(1, deviation)))]


@converter("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(
    b: NodeBuilder,
    x: Value,
    scale: Value,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    return _affine(b, nn.RMSNorm, x, b.axis(axis, x.type.rank), epsilon, scale)


@converter("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(
    b: NodeBuilder,
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value | None]:
    return _norm_of_sum(b, nn.LayerNorm, [x, skip, bias], epsilon, gamma, beta)


@converter("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_norm(
    b: NodeBuilder,
    x: Value,
    skip: Value,
    gamma: Value,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value | None]:
    return _norm_of_sum(b, nn.RMSNorm, [x, skip, bias], epsilon, gamma)


def _norm_of_sum(
    b: NodeBuilder,
    kind: type[nn.LayerNorm | nn.RMSNorm],
    terms: list[Value | None],
    epsilon: float,
    scale: Value,
    bias: Value | None = None,
) -> list[Value | None]:
    """The norm and the sum. The two outputs between them are for training."""
    first, *others = filter(None, terms)
    total = reduce(b.add, map(b.widen, others), b.widen(first))
    axis = b.axis(-1, total.type.rank)
    y = _affine(b, kind, total, axis, epsilon, b.widen(scale), bias and b.widen(bias))
    return [b.cast(y, first.type.dtype), None, None, b.cast(total, first.type.dtype)]


@converter("LpNormalization")
def lp_norm(b: NodeBuilder, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    b.expect(p in (1, 2), "p must be 1 or 2")
    dtype, x = x.type.dtype, b.widen(x)
    norm = b.reduce("sum", b(nn.Abs(x)) if p == 1 else b.mul(x, x), [b.axis(axis, x.type.rank)])
    norm = norm if p == 1 else b(nn.Sqrt(norm))
    return b.cast(b.where(b.equal(norm, 0), 0, b.div(x, norm)), dtype)


@converter("LRN")
def local_response_norm(
    b: NodeBuilder,
    x: Value,
    *,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    bias: float = 1.0,
) -> Value:
    dtype, x = x.type.dtype, b.widen(x)
    n, c, *rest = x.type.shape
    squares = b.reshape(b.mul(x, x), (n, 1, c, dims.product(rest)))
    window = nn.Window((size, 1), pads=dims.shape_of(((size - 1) // 2, 0, size // 2, 0)))
    mean = b.reshape(b(nn.Pool(squares, "mean", window, count_pads=True)), x.type.shape)
    return b.cast(b.div(x, b.pow(b.add(b.mul(mean, alpha), bias), beta)), dtype)
