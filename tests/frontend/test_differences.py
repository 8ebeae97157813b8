"""Where docs/onnx.md says that Tenfold follows an op's text, and not onnxruntime."""

import numpy as np
import pytest

from tests.frontend.models import model, run

ROW = [[list(range(8))]]
CASES = {
    "a Loop without a condition": (
        """(float x) => (y) <int64 n = {3}, bool no = {0}> {
            y = Loop (n, "", x) <body = step (i, c, v) => (no, w) { w = Add (v, v) }> }""",
        1,
        [8],
    ),
    "VALID with ceil_mode": (
        """(float[1, 1, 8] x) => (y) {
            y = MaxPool <kernel_shape = [3], strides = [2], auto_pad = "VALID", ceil_mode = 1> (x) }""",
        ROW,
        [[[[2, 4, 6]]]],
    ),
    "SAME with a long stride": (
        """(float[1, 1, 8] x) => (y) {
            y = AveragePool <kernel_shape = [1], strides = [4], auto_pad = "SAME_UPPER"> (x) }""",
        ROW,
        [[[[0, 4]]]],
    ),
    "a linear Resize of integers": (
        """(uint8[3] x) => (y) <float[1] s = {2}> { y = Resize <mode = "linear"> (x, "", s) }""",
        [0, 3, 5],
        [[0, 1, 2, 4, 4, 5]],
    ),
    "NonZero of a scalar": ("(float x) => (y) { p = NonZero (x) y = Shape (p) }", 1, [[0, 1]]),
    "NaN in DynamicQuantizeLinear": (
        "(float[3] x) => (y, s, z) { y, s, z = DynamicQuantizeLinear (x) }",
        [1, np.nan, -2],
        [[0, 0, 0], np.nan, 0],
    ),
}


@pytest.mark.parametrize("engine", ["reference", "loop", pytest.param("c", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", CASES)
def test_listed_difference(name, engine):
    graph, x, wanted = CASES[name]
    np.testing.assert_equal([y.tolist() for y in run(model(graph), engine, x=x)], wanted)
