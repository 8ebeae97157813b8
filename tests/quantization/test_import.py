"""ONNX's quantized ops give what onnxruntime gives. The data is too small for it to saturate."""

import numpy as np
import pytest

from tests.frontend.models import check_against_onnxruntime, ir, model, run

GRAPHS = {
    "conv_per_channel": """(int8[n, 2, 5, 4] x, int8[3, 2, 2, 3] w) => (y)
        <float xs = {0.5}, int8 xz = {-3}, float[3] ws = {0.25, 0.125, 0.5}, int8[3] wz = {0, 0, 0},
         float ys = {0.5}, int8 yz = {4}, int32[3] b = {7, -90, 2000}> {
        y = QLinearConv <auto_pad = "SAME_UPPER", strides = [2, 1]> (x, xs, xz, w, ws, wz, ys, yz, b)
    }""",
    "conv_in_groups": """(uint8[n, 4, 5] x, uint8[6, 2, 3] w) => (y) <uint8 xz = {9}, uint8 wz = {200}> {
        y = ConvInteger <group = 2, pads = [2, 1], dilations = [2]> (x, w, xz, wz)
    }""",
    "matmul_per_column": """(int8[2, n, 5] x, int8[5, 3] w) => (y)
        <float xs = {0.5}, int8 xz = {1}, float[3] ws = {0.25, 1, 0.5}, int8[3] wz = {0, 2, -1},
         float ys = {1}, int8 yz = {-6}> {
        y = QLinearMatMul (x, xs, xz, w, ws, wz, ys, yz)
    }""",
    "dynamic": """(float[n, 5] x, int8[5, 3] w) => (y, scale) {
        q, scale, zero = DynamicQuantizeLinear (x)
        y = MatMulInteger (q, w, zero)
    }""",
}


@pytest.mark.parametrize("engine", ["reference", "loop"])
@pytest.mark.parametrize("name", GRAPHS)
def test_against_onnxruntime(name, engine):
    assert "nn.integer_" in ir(GRAPHS[name])
    check_against_onnxruntime(model(GRAPHS[name]), [{"n": 2}], engine)


@pytest.mark.parametrize("engine", ["loop", "c"])
def test_a_dynamic_range_holds_zero_and_both_ends_wherever_they_lie(engine):
    graph = model("(float[n] x) => (s, z) { y, s, z = DynamicQuantizeLinear (x) }")
    for place in 0, 17, 99:
        for rest, odd, wanted in [
            (0, 0, [1, 0]),
            (255, 510, [2, 0]),
            (-255, -510, [2, 255]),
            (310, -200, [2, 100]),
            (1, np.nan, [np.nan, 0]),
        ]:
            x = np.where(np.arange(100) == place, odd, rest).astype(np.float32)
            np.testing.assert_equal([y.item() for y in run(graph, engine, x=x)], wanted)
