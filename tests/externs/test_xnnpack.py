"""examples/backends/xnnpack.py, on floats and on bytes."""

import numpy as np
import pytest

import tenfold
from tenfold.dialects import nn
from tenfold.interpreters import reference
from tenfold.shapes.dims import symbol
from tenfold.shapes.facts import at_least
from tests.externs.libraries import named, partitioned, plugin, runs
from tests.lowering.helpers import Graph, assert_close

pytestmark = pytest.mark.slow

LAST = {"layout": "nhwc"}
PADDED = nn.Window((3, 3), pads=(1, 1, 1, 1))
CASES = [
    dict(zip("nhw", case, strict=True)) for case in [(2, 9, 7), (0, 5, 5), (1, 5, 12), (2, 9, 7)]
]


def image(g, channels):
    x = g.input("n", "h", "w", channels)
    for name in "hw":
        g.require(at_least(symbol(name), 5), "the image is too small")
    return x


def test_floats():
    g = Graph()
    x, row = image(g, 4), g.input(4)

    def number(value):
        return g.constant(value, np.float32)

    odd = nn.Window((3, 2), (2, 1), (1, 2), (1, 0, 2, 1))
    conv = g(nn.Conv(x, g.weight(6, 4, 3, 3), PADDED, g.weight(6), **LAST))
    relu6 = g(nn.Min(g(nn.Max(conv, number(0))), number(6)))
    mean = g(nn.Reduce(relu6, "mean", (1, 2)))
    logits = g(nn.MatMul(g.reshape(mean, (symbol("n"), 6)), g.weight(6, 5), g.weight(5)))
    pools = [
        nn.Pool(x, kind, window, **LAST)
        for kind in ("max", "mean")
        for window in (
            PADDED,
            nn.Window((2, 2), (3, 3)),
            nn.Window((5, 2), (2, 1), (), (2, 0, 0, 1)),
        )
    ]
    ops = [
        nn.Softmax(logits, 1),
        nn.Conv(x, g.weight(4, 1, 3, 2), odd, groups=4, **LAST),
        nn.Conv(x, g.weight(8, 1, 3, 3), PADDED, g.weight(8), 4, **LAST),
        nn.Conv(conv, g.weight(4, 3, 3, 2), odd, groups=2, **LAST),
        nn.Conv(x, g.weight(3, 4, 1, 1), nn.Window((1, 1), (2, 2), (), (1, 0, 0, 2)), **LAST),
        nn.MatMul(x, g.weight(4, 3)),
        nn.Pad(x, (0, 1, 0, 2), (0, 0, 3, 0), value=number(1.5)),
        nn.Min(g(nn.Max(x, number(1))), number(-1)),
        nn.Div(g(nn.Sub(g(nn.Sigmoid(row)), x)), g.weight(4)),
        nn.Abs(g(nn.Mul(x, row))),
        *(kind(x) for kind in (nn.Ceil, nn.Floor, nn.Neg, nn.Round, nn.Relu)),
        *pools,
    ]
    module = g.module(conv, *map(g, ops))
    calls, behind, _ = partitioned(module, "xnnpack")
    assert (len(calls), behind) == (1, [])
    for actual, expected in runs(g, module, "xnnpack", CASES, threads=2):
        assert_close(actual, expected)


def test_some_results_are_empty_and_a_nan_is_refused():
    g = Graph()
    x, row = g.input("n", 3), g.input(3)
    y = g(nn.Mul(g(nn.Abs(g(nn.Floor(x)))), g(nn.Sigmoid(row))))
    module = g.module(y, g(nn.Relu(row)))
    model = tenfold.compile(module, plugins=[plugin("xnnpack")])
    with pytest.raises(tenfold.LibraryError, match="an operand holds a NaN"):
        model.run(None, {"x0": np.ones((2, 3), "f"), "x1": np.float32([1, np.nan, 0])})
    for n in 2, 0, 1:
        feeds = g.feeds({"n": n})
        assert_close(model.run(None, named(feeds)), reference.run(module, feeds))


def test_what_stays_behind_has_a_reason():
    g = Graph()
    x = image(g, 4)
    ops = {
        "the back end has no node for this op": nn.Erf(x),
        "its weights are not constants": nn.Conv(x, g.input(2, 4, 3, 3), PADDED, **LAST),
        "XNNPACK's mean does not count padding": nn.Pool(x, "mean", PADDED, True, **LAST),
        "XNNPACK's softmax is along the last axis": nn.Softmax(x, 1),
        "it is not in f32 or quantized bytes": nn.Neg(g.input(3, dtype=np.int32)),
        "it may make a NaN, which XNNPACK would lose": nn.Div(x, x),
        "a constant holds a NaN": nn.Max(x, g.constant([1, np.nan, 2, 3], np.float32)),
        "a row might be empty": nn.Neg(g.input("k")),
    }
    calls, _, reasons = partitioned(g.module(*map(g, ops.values())), "xnnpack")
    assert (calls, sorted(reasons)) == ([], sorted(ops))


def quantized_network(g, per_channel, dtype=np.int8, zero=0):
    """In the QDQ form of ONNX. Each result is one layer away from an input, so errors cannot grow."""

    def rounded(x, scale):
        parameters = g.constant(scale, np.float32), g.constant(zero, dtype)
        return g(nn.Dequantize(g(nn.Quantize(x, *parameters)), *parameters))

    def weights(*shape, axis=0):
        scale = g.rng.uniform(0.002, 0.01, shape[axis] if per_channel else 1).astype("f")
        scale[1:2] = 1e-12  # A dead channel.
        stored = g.constant(g.rng.integers(-127, 128, shape), np.int8)
        spread = g.constant(scale.reshape(-1, *[1] * (len(shape) - 1 - axis)))
        floats = g(nn.Dequantize(stored, spread, g.constant(0, np.int8)))
        bias = np.rint(g.rng.standard_normal(shape[axis]) / (scale * STEP)) * (scale * STEP)
        return floats, g.constant(bias, np.float32)

    def conv(x, shape, window, groups=1):
        filter_, bias = weights(*shape)
        return g(nn.Conv(x, filter_, window, bias, groups, **LAST))

    x, other = image(g, 8), g.input("n", "h", "w", 8)
    x, rows = rounded(x, STEP), rounded(g.input("n", 40), STEP)
    clipped = g(nn.Relu(conv(x, (8, 1, 3, 3), PADDED, 8)))
    layers = [
        g(nn.Relu(conv(x, (12, 8, 3, 3), PADDED))),
        g(nn.Min(clipped, g.constant(6, np.float32))),
        conv(x, (18, 4, 1, 1), nn.Window((1, 1), (2, 2)), 2),
        g(nn.Add(rounded(other, 0.0313), rounded(g.input(8), 0.0471))),
        g(nn.MatMul(rows, *weights(40, 10, axis=1))),
    ]
    pooled = rounded(g(nn.Pool(x, "max", PADDED, **LAST)), STEP)
    flat = g.reshape(pooled, (symbol("n"), symbol("h") * symbol("w") * 8))
    return g.module(*(rounded(y, LAST_STEP) for y in layers), rounded(flat, STEP))


STEP, LAST_STEP = 0.0517, 0.1093


@pytest.mark.parametrize(
    ("per_channel", "dtype", "zero", "datatype", "reasons"),
    [
        (False, np.int8, 0, "quint8", set()),
        (False, np.uint8, 101, "quint8", set()),
        (True, np.int8, -9, "qcint8", {"XNNPACK has no matmul with a scale per channel"}),
    ],
)
def test_bytes(per_channel, dtype, zero, datatype, reasons, tmp_path):
    g = Graph()
    module = quantized_network(g, per_channel, dtype, zero)
    _, behind, found = partitioned(module, "xnnpack")
    assert behind == ["nn.integer_matmul", "nn.dequantize"] * per_channel and reasons <= set(found)
    for actual, expected in runs(g, module, "xnnpack", CASES):
        steps = [
            np.rint((a - b) / LAST_STEP).ravel() for a, b in zip(actual, expected, strict=True)
        ]
        # Only a value next to a tie may differ, and by one step.
        assert abs(np.concatenate(steps)).max(initial=0) <= 1
        assert np.count_nonzero(np.concatenate(steps)) <= sum(map(len, steps)) / 500
    tenfold.compile(module, plugins=[plugin("xnnpack")]).save(tmp_path)
    text = (tmp_path / "backend_xnnpack.c").read_text()
    assert f"xnn_datatype_{datatype}" in text and ("xnn_datatype_qint8" in text) == per_channel


def test_uint8_with_a_scale_per_channel_stays_behind():
    _, behind, reasons = partitioned(quantized_network(Graph(), True, np.uint8, 128), "xnnpack")
    assert behind.count("nn.integer_conv") == 3
    assert reasons.count("XNNPACK's uint8 ops take no scale per channel") == 3
