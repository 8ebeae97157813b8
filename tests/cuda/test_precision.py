"""Products on the tensor cores of float16 and int8."""

import numpy as np
import onnx
import pytest

import tenfold
from tenfold.dialects import nn
from tenfold.dialects.nn.block_matmul import BlockMatMul
from tenfold.interpreters import reference
from tests.cuda.helpers import check, engines, runner, scheduled, targets
from tests.lowering.helpers import Graph, assert_close


def halves(g, *shape):
    """Weights that rounding to float16 leaves as they are."""
    return g.constant(g.rng.standard_normal(shape).astype(np.float16), np.float32)


def check_halves(g, y, sizes, engine, **options):
    """On inputs that are halves, the products are exact. One that overflows as a half is right too."""
    run, _ = runner(module := g.module(y), engine, precision="half", **options)
    feeds = [x.astype(np.float16).astype(x.dtype) for x in g.feeds(sizes)]
    assert_close(run(feeds), reference.run(module, feeds))
    if feeds[0].dtype == np.float32:
        feeds[0].flat[7] = 2.0**20
        assert_close(run(feeds), reference.run(module, feeds))


@engines
@pytest.mark.parametrize(
    ("target", "tile", "dtype"),
    [
        ("cuda-sm90", "128x256", np.float16),
        ("cuda-sm90", "64x48", np.float32),
        ("cuda-sm80", "64x48", np.float16),
        ("cuda-sm80", "128x32", np.float32),
    ],
)
def test_a_product_of_halves_from_either_type_of_input(engine, target, tile, dtype):
    g = Graph()
    x = g.cast(g.input("n", 1096, dtype=dtype), np.dtype(np.float32))
    y = scheduled(
        g(nn.MatMul(x, halves(g, 1096, 72), g.weight(72))), "tiled_matmul", tiles=f"[{tile}]"
    )
    check_halves(g, y, {"n": 70}, engine, target=target)


@engines
def test_a_product_of_two_inputs_in_halves(engine):
    g = Graph()
    y = scheduled(g(nn.MatMul(g.input(2, 9, 70), g.input(2, 70, 20))), "tiled_matmul")
    check_halves(g, y, {}, engine)


@engines
@pytest.mark.parametrize("channels", [3, 24])
def test_a_conv_of_halves_stores_its_prologue_as_halves(engine, channels):
    g = Graph()
    x, w = g(nn.Relu(g(nn.Abs(g.input(2, channels, 9, 7))))), halves(g, 20, channels, 3, 3)
    y = scheduled(g(nn.Conv(x, w, nn.Window((3, 3), pads=(1, 1, 1, 1)))), "tiled_conv")
    check_halves(g, y, {}, engine)


@engines
@pytest.mark.parametrize(("target", "width"), [("cuda-sm90", 128), ("cuda-sm80", 24)])
def test_attention_in_halves(engine, target, width):
    g = Graph()
    q, k, v = (g.input(2, n, width) for n in (70, 75, 75))
    y = scheduled(g(nn.Attention(q, k, v, 0.125, causal=True)), "tiled_attention")
    run, _ = runner(module := g.module(y), engine, precision="half", target=target)
    feeds = [x.astype(np.float16).astype(x.dtype) for x in g.feeds({})]
    # Only the weights of the softmax are then rounded, by 2^-11 of values up to 8.
    np.testing.assert_allclose(run(feeds)[0], reference.run(module, feeds)[0], atol=4e-3)


def test_weights_beyond_the_range_of_halves_are_not_rounded():
    for factor in 1e6, 1e-9:
        g = Graph()
        w = g.constant(g.rng.standard_normal((32, 16)) * factor, np.float32)
        y = scheduled(g(nn.MatMul(g.input(8, 32), w)), "tiled_matmul")
        check(g, [g(nn.Div(y, g.constant(factor, np.float32)))], engine="loop", precision="half")


@engines
@targets
def test_a_rounded_input_meets_blocks_of_bytes(engine, target):
    g = Graph()
    data = g.constant(g.rng.integers(0, 256, (40, 384)), np.uint8)
    y = g(BlockMatMul(g.input("s", 300), data, g.weight(40, 3), 8, 128, rounded=True))
    y = scheduled(y, "tiled_rounded_blocks")
    check(g, [y], {"s": 1}, {"s": 70}, engine=engine, target=target, spoil=[np.nan])


def _two_layers(second):
    """In float16, but for the second product."""
    rng = np.random.default_rng(0)
    source = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 20]>
        layers (float16[n, 256] x) => (float[n, 256] y) {{
            p = MatMul (x, w)
            r = Relu (p)
            h = Cast <to = {second}> (r)
            v = Cast <to = {second}> (w)
            q = MatMul (h, v)
            y = Cast <to = 1> (q)
        }}""")
    w = (rng.standard_normal((256, 256)) / 16).astype(np.float16)
    source.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    x = rng.standard_normal((70, 256)).astype(np.float16)
    return source, x, np.maximum(x.astype("d") @ w, 0) @ w


@engines
@pytest.mark.parametrize(
    ("second", "precision", "least", "most"),
    [
        (onnx.TensorProto.FLOAT16, "model", 1e-5, 1e-3),
        (onnx.TensorProto.FLOAT16, "int8", 1e-3, 2e-2),
        (onnx.TensorProto.FLOAT, "model", 0, 1e-6),
    ],
)
def test_a_model_is_rounded_only_as_it_or_its_user_says(engine, second, precision, least, most):
    source, x, exact = _two_layers(second)
    options = {"target": "cuda" if engine == "c" else "cuda-sm90", "hints": {"n": 512}}
    (y,) = tenfold.compile(source, engine=engine, precision=precision, **options).run(
        None, {"x": x}
    )
    assert least <= np.linalg.norm(y - exact) / np.linalg.norm(exact) < most
