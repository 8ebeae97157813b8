"""A rewrite is as exact as the model's own order of operations."""

import numpy as np
import onnx
import pytest

from tenfold.dialects import nn
from tenfold.dialects.text import new_context
from tenfold.frontend.sources import load_module
from tenfold.interpreters import reference
from tenfold.transforms.optimize import Optimize
from tests.frontend.models import model

TRAINED = np.random.default_rng(0).standard_normal((2, 1))
TIMES = [[1.7e9 + 128 * i, 1.7e9] for i in range(-4, 5)]
COUNTS = [[i, 2 * i] for i in range(1, 200)]


def optimized(body, x, **constants):
    """The module before and after, and the input."""
    x = np.float32(x)
    proto = model(f"(float[{', '.join(map(str, x.shape))}] x) => (y) {{ {body} }}")
    for name, value in constants.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(value), name))
    before = load_module(proto)
    Optimize().apply(new_context(), after := before.clone())
    return before, after, x


PRODUCT = "p = MatMul(x, w) "
CASES = {
    "a scaler after a picked column": (
        PRODUCT + "c = Sub(p, m) y = Div(c, s)", TIMES, {"w": [[1], [0]], "m": [1.7e9], "s": [300]}
    ),
    "a scaler after a large mean": (
        PRODUCT + "c = Sub(p, m) y = Div(c, s)", TIMES, {"w": [[0.1], [0]], "m": [1.7e8], "s": [30]}
    ),
    "a scaled difference of features": (
        PRODUCT + "y = Div(p, s)", TIMES, {"w": [[1], [-1]], "s": [300]}
    ),
    "a small shift after one that cancels": (
        PRODUCT + "c = Sub(p, m) y = Add(c, s)", COUNTS, {"w": [[1], [0]], "m": [1], "s": [1e-9]}
    ),
    "rounding by a large shift": (
        PRODUCT + "c = Add(p, m) y = Sub(c, m)", COUNTS, {"w": TRAINED, "m": [1.5 * 2**23]}
    ),
    "a floor of a quotient": (
        PRODUCT + "q = Div(p, s) y = Floor(q)", COUNTS, {"w": [[1], [20]], "s": [41]}
    ),
    "a cast of a quotient": (
        PRODUCT + "q = Div(p, s) n = Neg(q) y = Cast<to = 7>(n)",
        [[i, 0] for i in range(200)],
        {"w": [[0.7], [0.3]], "s": [0.07]},
    ),
    "a floor of a norm": (
        "q = Mul(x, x) m = ReduceMean<keepdims = 1>(q) v = Add(m, e) r = Sqrt(v) n = Div(x, r) "
        "y = Floor(n)",
        [41, 41],
        {"e": 1e-9},
    ),
    "a scale that takes a weight out of range": (
        PRODUCT + "y = Mul(p, s)", [[1e30, 0]], {"w": TRAINED * 1e-15, "s": [2.0**-100]}
    ),
    "a zero among many divisors": (
        PRODUCT + "q = Div(p, s) y = Min(q, top)",
        [[1, -0.01]],
        {"w": np.full((2, 5000), 0.1), "s": np.arange(5000), "top": 5},
    ),
    "a batch norm of a large mean": (
        "y = BatchNormalization(x, one, zero, m, v)",
        np.array(TIMES)[:, :1],
        {"one": [1], "zero": [0], "m": [1.7e9], "v": [9e4]},
    ),
    "a scale after a mask that cancels": (
        PRODUCT + "c = Sub(p, m) d = Add(c, n) q = Mul(d, s) a = Softmax(q) y = MatMul(a, w)",
        [[1001, 1003]],
        {"w": [[1000, 1001], [1000, 999]], "m": [2004000] * 2, "n": [[1, 0]], "s": 0.3},
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_the_result_is_that_of_the_models_own_order(name):
    body, x, constants = CASES[name]
    before, after, x = optimized(body, x, **constants)
    np.testing.assert_array_equal(reference.run(after, [x]), reference.run(before, [x]))
    assert not any(isinstance(op, nn.RMSNorm) for op in after.walk())


def test_a_batch_norm_subtracts_its_mean_first():
    body, x, constants = CASES["a batch norm of a large mean"]
    _, after, x = optimized(body, x, **constants)
    np.testing.assert_allclose(reference.run(after, [x])[0], (x - np.float32(1.7e9)) / 300, 1e-6)


@pytest.mark.parametrize(
    ("tail", "weights"),
    [
        ("y = BatchNormalization(p, s, s, s, s)", TRAINED),
        ("q = Div(p, s) y = LeakyRelu(q)", TRAINED),
        ("q = Div(p, two) y = Floor(q)", [[1], [20]]),
    ],
)
def test_ordinary_and_exact_scales_are_absorbed(tail, weights):
    _, after, _ = optimized(PRODUCT + tail, COUNTS, w=weights, s=[0.3], two=[2])
    (product,) = (op for op in after.walk() if isinstance(op, nn.MatMul))
    assert not isinstance(product.result.get_user_of_unique_use(), nn.Div | nn.Sub | nn.Add)
