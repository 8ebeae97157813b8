"""Random numbers, from a counter-based generator: each is a hash of a key and of its position.

There is no state, so passes may move, merge and repeat these ops like any others. The position
includes the iterations of the loops around the op. The key is the op's own seed, or else the op's
number in the model, and then the seed of the run is added to the position.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterable, Sequence

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.registry import converter
from tenfold.ir import dtypes
from tenfold.ir.dtypes import BOOL, F32, I64
from tenfold.ir.weights.onnx_file import element_type
from tenfold.shapes import dims
from tenfold.shapes.dims import DimLike
from tenfold.support.selection import COUNTER_BITS

_STRIDE = 0x5851F42D4C957F2D
"""Sets the counters of different iterations of a loop far apart."""

_SEED_STRIDE = 0x369DEA0F31A53F85
"""Does the same for the runs with different seeds."""


def _uniform(b: NodeBuilder, shape: Iterable[DimLike], seed: float | None, draw: int = 0) -> Value:
    """Uniform floats in (0, 1). `draw` tells apart the tensors that one op makes from one seed."""
    shape = dims.shape_of(shape)
    b.translation.streams += 1
    key = f"stream {b.translation.streams}" if seed is None else f"seed {seed}, draw {draw}"
    counters = b.reshape(b.iota(dims.product(shape)), shape)
    for iteration in b.translation.iterations:
        counters = b.add(b.mul(counters, _STRIDE), iteration)
    if seed is None or b.translation.counts_runs:
        run = b.translation.seed
        run = run if seed is None else b.both(run, 2**COUNTER_BITS - 1)
        counters = b.add(counters, b.cast(b.mul(run, _SEED_STRIDE), I64))
    return b(nn.Random(counters, zlib.crc32(key.encode())))


def _result_type(like: Value | None, shape: Sequence[int], dtype: int | None) -> nn.TensorType:
    if like is None:
        return nn.tensor(shape, element_type(dtype or 1))
    return nn.tensor(like.type.shape, element_type(dtype) if dtype else like.type.dtype)


@converter("RandomUniform", "RandomUniformLike")
def random_uniform(
    b: NodeBuilder,
    like: Value | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    seed: float | None = None,
    low: float = 0.0,
    high: float = 1.0,
) -> Value:
    result = _result_type(like, shape, dtype)
    return b.cast(b.add(b.mul(_uniform(b, result.shape, seed), high - low), low), result.dtype)


@converter("RandomNormal", "RandomNormalLike")
def random_normal(
    b: NodeBuilder,
    like: Value | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    seed: float | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
) -> Value:
    """The Box-Muller transform."""
    result = _result_type(like, shape, dtype)
    first, second = (_uniform(b, result.shape, seed, draw) for draw in range(2))
    radius = b(nn.Sqrt(b.mul(b(nn.Log(first)), -2)))
    normal = b.mul(radius, b(nn.Cos(b.mul(second, 2 * math.pi))))
    return b.cast(b.add(b.mul(normal, scale), mean), result.dtype)


@converter("Bernoulli")
def bernoulli(
    b: NodeBuilder, x: Value, *, dtype: int | None = None, seed: float | None = None
) -> Value:
    """The standard's function body has the comparison the wrong way round."""
    draws = b.cast(_uniform(b, x.type.shape, seed), dtypes.computed_in(x.type.dtype))
    return b.cast(b.less(draws, b.widen(x)), _result_type(x, (), dtype).dtype)


@converter("Multinomial")
def multinomial(
    b: NodeBuilder, x: Value, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Value:
    batch, classes = x.type.shape
    borders = b(nn.Cumulate(b(nn.Softmax(b.cast(x, F32), 1)), "sum", 1))
    draws = _uniform(b, (batch, sample_size, 1), seed)
    borders = b.unsqueeze(borders, 1)
    passed = b.less(borders, b.mul(draws, b.slice(borders, 2, classes - 1, 1)))
    return b.cast(b.reduce("sum", b.cast(passed, I64), [2], keep=False), element_type(dtype))


@converter("Dropout", since=7)
def dropout(
    b: NodeBuilder,
    x: Value,
    ratio: Value | float | None = None,
    training: Value | None = None,
    *,
    seed: int | None = None,
) -> list[Value]:
    """Training mode is an input only in the opsets where the ratio is one too."""
    if training and b.array(training).item() and (not ratio or b.array(ratio).item()):  # pyright: ignore[reportArgumentType]
        b.refuse("in training mode")
    mask = b.constant(1, BOOL if b.opset >= 10 else x.type.dtype)
    return [x, b.expand(mask, x.type.shape)] if b.wants(1) else [x]
