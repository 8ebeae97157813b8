"""The quantization passes keep every value, on graphs whose float arithmetic is exact."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tenfold.dialects import nn
from tenfold.interpreters import loop, reference
from tenfold.shapes import dims
from tenfold.testing import check_pass
from tenfold.transforms.optimize import Optimize
from tenfold.transforms.quant_fuse import QuantFuse
from tenfold.transforms.quant_to_asymmetric import QuantToAsymmetric
from tests.lowering.helpers import assert_close, lowered
from tests.quantization.graphs import I8, U8, ByteGraph

PARAMETERS = st.sampled_from(
    [(0.5, 0, I8), (0.5, 128, U8), (0.25, -3, I8), (0.25, -128, I8), (2, 7, U8), (1, 127, I8)]
)
PADDED = nn.Window((2, 2), pads=(1, 0, 0, 1))


def constants(g, parameters):
    scale, zero_point, dtype = parameters
    return g.constant(scale, np.float32), g.constant(zero_point, dtype)


def through_bytes(g, x, parameters, between=lambda g, x: x):
    pair = constants(g, parameters)
    return g(nn.Dequantize(between(g, g(nn.Quantize(x, *pair))), *pair))


def dequantized(g, shape, axis, dtype):
    """Weights too large to be folded, with a scale and a zero point for each index of `axis`."""
    each = [n if i == axis else 1 for i, n in enumerate(shape)]
    scale = g.constant(2.0 ** g.rng.integers(-9, -6, each), np.float32)
    zero_point = g.constant(g.rng.integers(120, 136, each) * (dtype == U8), dtype)
    return g(nn.Dequantize(g.bytes(*shape, dtype=dtype), scale, zero_point))


def conv(g, x, dtype=I8):
    shape = (9, int(x.type.shape[1]), 2, 2)
    bias = g.constant(g.rng.integers(-9, 9, 9), np.float32)
    return g(nn.Conv(x, dequantized(g, shape, 0, dtype), PADDED, bias))


def matmul(g, x, axis=1):
    return g.slice(g(nn.MatMul(x, dequantized(g, (int(x.type.shape[3]), 33), axis, U8))), 3, 0, 3)


def pad(g, x, value=None):
    return g(nn.Pad(x, (0, 0, 1, 0), (0, 0, 0, 1), value=value and g.like(value, x)))


MOVES = [
    lambda g, x: g.transpose(x, (0, 1, 3, 2)),
    lambda g, x: g.slice(x, 1, x.type.shape[1] - 1, 2, -1),
    lambda g, x: g(nn.Tile(x, dims.shape_of((1, 1, 1, 2)))),
    lambda g, x: g.reshape(g(nn.Unfold(x, PADDED)), (x.type.shape[0], 4 * x.type.shape[1], *x.type.shape[2:])),
    lambda g, x: g(nn.Pool(x, "max", PADDED)),
    lambda g, x: g(nn.Pool(x, "max", nn.Window((1, 1), pads=(0, 1, 0, 0)))),
    lambda g, x: g(nn.Concat((x, x), 2)),
    pad,
    lambda g, x: pad(g, x, 3),
]  # fmt: skip
STEPS = [
    *MOVES,
    conv,
    lambda g, x: conv(g, x, U8),
    matmul,
    lambda g, x: matmul(g, x, 0),
    lambda g, x: g(nn.MatMul(x, g.transpose(x, (0, 1, 3, 2)))),
    lambda g, x: g(nn.Concat((x, through_bytes(g, x, (0.125, 1, I8))), 1)),
]


@st.composite
def qdq_graphs(draw):
    g, parameters = ByteGraph(), draw(PARAMETERS)
    x = through_bytes(g, g.input("n", 2, 3, 3), parameters)
    outputs = []
    for step in draw(st.lists(st.sampled_from(STEPS), min_size=1, max_size=3)):
        parameters = draw(st.just(parameters) | PARAMETERS)
        on_integers = draw(st.just(lambda g, x: x) | st.sampled_from(MOVES))
        x = through_bytes(g, step(g, x), parameters, on_integers)
        outputs += draw(st.sampled_from([[], [], [x], [x.owner.input]]))
    return g.module(*outputs, x), [g.feeds({"n": 2})]


def signed_activations(module):
    ops = (op for op in module.walk() if isinstance(op, nn.Op) and op.results)
    return [op for op in ops if op.result.type.quantization and op.result.type.dtype == I8]


def check_passes(module, inputs):
    check_pass(QuantFuse(), module, inputs)
    unsigned = check_pass(QuantToAsymmetric(), module, inputs)
    for op in signed_activations(unsigned):
        users = [use.operation for use in op.result.uses]
        assert any(isinstance(end, nn.StorageCast) for end in [op, *users])


@settings(max_examples=15)
@given(qdq_graphs())
def test_values_stay(graph):
    check_passes(*graph)


@pytest.mark.slow
@settings(max_examples=100)
@given(qdq_graphs(), st.sampled_from(["x86-64-v3", "x86-64-v3-vnni", "aarch64-dotprod"]))
def test_values_stay_down_to_loops(graph, target):
    module, (feeds,) = graph
    check_passes(module, [feeds])
    low = lowered(check_pass(Optimize(), module, [feeds]), target=target)
    assert_close(loop.run(low, feeds), reference.run(module, feeds))


def test_requantization_and_a_residual_are_in_the_kernel_of_the_conv():
    g = ByteGraph()
    x = through_bytes(g, g.input(1, 2, 3, 3), (0.25, 0, I8))
    x = through_bytes(g, conv(g, x), (0.25, -3, I8))
    y = through_bytes(g, conv(g, x), (0.5, 5, I8))
    y = through_bytes(g, g(nn.Add(y, x)), (0.5, -128, I8))
    module = g.module(through_bytes(g, g(nn.Pool(y, "max", PADDED)), (0.5, -128, I8)))
    feeds = g.feeds({})
    optimized = check_pass(Optimize(), module, [feeds])
    counts = Counter(op.name for op in optimized.walk())
    assert (counts["nn.integer_conv"], counts["nn.conv"], counts["nn.quantize"]) == (2, 0, 0)
    low = lowered(optimized, target="x86-64-v3")
    assert_close(loop.run(low, feeds), reference.run(module, feeds))
    calls = [op for op in low.body.block.last_op.walk() if op.name == "loop.call"]
    names = [call.callee[:4] for call in calls]
    assert names[1:4] == ["conv", "conv", "pool"]


def test_the_shift_to_unsigned_bytes():
    g = ByteGraph()
    q = g(nn.StorageCast(g.input(4, dtype=I8), nn.types.Quantization(0.5, 0)))
    module = g.module(g(nn.QuantCast(q, np.dtype("f4"))))
    feeds, seen = [np.array([-128, -1, 0, 127], I8)], {}
    unsigned = check_pass(QuantToAsymmetric(), module, [feeds])
    reference.run(
        unsigned, feeds, lambda op, results: seen.update({op.result.type.element_text: results})
    )
    assert seen["quant<ui8, 0.5, 128>"][0].tolist() == [0, 127, 128, 255]
