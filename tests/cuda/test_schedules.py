"""The GPU's schedules, at sizes that leave tiles ragged, and on values that tensor cores spoil."""

import numpy as np
import pytest

from tenfold.dialects import nn
from tenfold.dialects.nn.block_matmul import BlockMatMul
from tenfold.dialects.nn.integer import IntegerConv, IntegerMatMul
from tenfold.errors import ModelError
from tenfold.interpreters import reference
from tests.cuda.helpers import SPOILERS, check, engines, runner, scheduled, targets
from tests.lowering.helpers import Graph, assert_close


@engines
@targets
def test_a_product_with_weights_and_an_epilogue(engine, target):
    g = Graph()
    y = g(nn.MatMul(g.input("n", 3, 100), g.weight(100, 72), g.weight(72)))
    y = g(nn.Relu(g(nn.Add(scheduled(y, "tiled_matmul"), g.input("n", 3, 72)))))
    check(g, [y], {"n": 1}, {"n": 45}, engine=engine, target=target, spoil=SPOILERS)


@engines
@pytest.mark.parametrize("tile", ["64x16", "64x160", "128x160"])
def test_each_shape_of_tile_with_a_split_depth(engine, tile):
    g = Graph()
    y = scheduled(
        g(nn.MatMul(g.input(70, 300), g.weight(300, 101))), "tiled_matmul", tiles=f"[{tile}]"
    )
    check(g, [g.cast(y, np.dtype(np.float64))], engine=engine, spoil=[-np.inf])


@engines
def test_long_rows_that_are_not_aligned(engine):
    g = Graph()
    y = g(nn.MatMul(g.input("n", 8), g.weight(8, 1027), g.weight(1027)))
    check(g, [scheduled(y, "tiled_matmul")], {"n": 37}, engine=engine, spoil=[np.inf])


@engines
def test_a_group_norm_whose_last_slice_is_short(engine):
    g = Graph()
    x = g(nn.Add(g.input("n", "h", 9, 20), g.constant(30, np.float32)))
    y = g(nn.GroupNorm(x, 2, 1e-5, g.weight(20), g.weight(20), "nhwc"))
    assert "moments" in check(
        g, [y], {"n": 2, "h": 8}, {"n": 1, "h": 1}, {"n": 1, "h": 0}, engine=engine
    )


@engines
def test_independent_kernels_share_a_launch_even_if_one_is_empty(engine):
    g = Graph()
    ys = [g(nn.Neg(g.input("n", 3))), g(nn.Softmax(g.input("m", 40), 1))]
    assert (
        len(check(g, ys, {"n": 99, "m": 9}, {"n": 0, "m": 2}, {"n": 1, "m": 0}, engine=engine)) == 1
    )


@engines
def test_the_second_tile_takes_over_for_many_rows(engine):
    g = Graph()
    y = scheduled(
        g(nn.MatMul(g.input("n", 8), g.weight(8, 20))), "tiled_matmul", tiles="[64x16, 128x32]"
    )
    check(g, [y], {"n": 70}, {"n": 128 * 140 + 5}, {"n": 0}, engine=engine)


@engines
@targets
def test_a_product_of_two_inputs_with_open_sizes(engine, target):
    g = Graph()
    y = g(nn.MatMul(g(nn.Neg(g.input("b", 2, "m", "k"))), g.input("b", 1, "k", "n")))
    cases = [
        dict(zip("bmkn", sizes, strict=True))
        for sizes in ([2, 9, 37, 5], [1, 1, 3, 70], [1, 5, 0, 3])
    ]
    check(g, [scheduled(y, "tiled_matmul")], *cases, engine=engine, target=target)


@engines
def test_weights_that_are_halves_have_one_part(engine):
    g = Graph()
    w = g.constant(g.rng.standard_normal((64, 40)).astype(np.float16), np.float32)
    y = scheduled(g(nn.MatMul(g.input(20, 64), w)), "tiled_matmul", weights="f16")
    check(g, [y], engine=engine, spoil=SPOILERS)


@engines
def test_long_sums_and_huge_features_keep_the_accuracy_of_f32(engine):
    g = Graph()
    w = abs(g.rng.standard_normal((2048, 16))).astype("f")
    w[5], w[6] = 0, 1e-38
    y = scheduled(g(nn.MatMul(g.input(8, 2048), g.constant(w, np.float32))), "tiled_matmul")
    x = abs(g.feeds({})[0])
    x[:4, 5], x[2:6, 6] = 1.7e9, -np.finfo("f").max
    (actual,) = runner(g.module(y), engine)[0]([x])
    np.testing.assert_allclose(actual, x.astype("d") @ w, rtol=1e-6)


@engines
@pytest.mark.parametrize(
    ("channels", "groups", "window"),
    [
        (32, 1, nn.Window((3, 3), pads=(1, 1, 1, 1))),
        (3, 1, nn.Window((5, 5), strides=(2, 2), pads=(2, 1, 2, 1))),
        (24, 2, nn.Window((2, 3), dilations=(2, 1))),
        (8, 1, nn.Window((4,), pads=(3, 0))),
    ],
)
def test_convolutions(engine, channels, groups, window):
    g = Graph()
    x = g.input("n", *"hw"[: window.rank], channels)
    w = g.weight(20, channels // groups, *window.kernel)
    y = scheduled(g(nn.Conv(x, w, window, g.weight(20), groups, "nhwc")), "tiled_conv")
    check(g, [y], {"n": 2, "h": 9, "w": 7}, engine=engine, spoil=[np.inf])


@engines
@pytest.mark.parametrize("bits", [4, 8])
def test_block_quantized_weights_for_one_row_and_for_many(engine, bits):
    g = Graph()
    data = g.constant(g.rng.integers(0, 256, (40, 96 * bits // 8)), np.uint8)
    y = g(BlockMatMul(g.input(1, "s", 90), data, g.weight(40, 3), bits, 32))
    check(g, [scheduled(y, "tiled_blocks")], {"s": 1}, {"s": 19}, engine=engine)


@engines
@pytest.mark.parametrize(
    ("target", "depth", "width", "options"),
    [
        ("cuda-sm90", 64, 64, {"causal": True, "window": 20}),
        ("cuda-sm80", 40, 22, {"softcap": 3.0}),
    ],
)
def test_attention_with_shared_heads(engine, target, depth, width, options):
    g = Graph()
    q, k, v = g.input(4, "s", depth), g.input(2, "t", depth), g.input(2, "t", width)
    y = scheduled(g(nn.Attention(q, k, v, 0.05, g.input("t"), **options)), "tiled_attention")
    check(
        g,
        [y],
        {"s": 67, "t": 75},
        {"s": 1, "t": 40},
        {"s": 6, "t": 0},
        engine=engine,
        target=target,
    )


@engines
@pytest.mark.parametrize("zero_nan", [False, True])
def test_attention_on_values_that_are_not_finite(engine, zero_nan):
    g = Graph()
    mask = np.zeros((6, 7))
    mask[2], mask[:, 3] = -np.inf, -np.inf
    q, k, v = (g.input(2, n, 4) for n in (6, 7, 7))
    y = g(nn.Attention(q, k, v, 0.5, g.constant(mask, np.float32), zero_nan=zero_nan))
    check(g, [scheduled(y, "tiled_attention")], engine=engine, spoil=SPOILERS)


@engines
def test_wide_heads_are_taken_in_parts(engine):
    g = Graph()
    q = g.input(2, "s", 160)
    names = check(g, [g(nn.Attention(q, q, q, 0.01))], {"s": 9}, {"s": 2}, engine=engine)
    assert names == {"attention_in_parts"}


@engines
@pytest.mark.parametrize("window", [0, 300])
def test_one_query_splits_its_keys_among_blocks(engine, window):
    g = Graph()
    q, k, v = g.input(4, 1, 128), g.input(2, "t", 128), g.input(2, "t", 128)
    y = g(nn.Attention(q, k, v, 0.09, causal=True, window=window))
    check(g, [y], {"t": 1}, {"t": 129}, {"t": 700}, engine=engine)


@engines
@pytest.mark.parametrize("window", [0, 70])
def test_long_causal_attention_leaves_keys_out_but_not_their_nan(engine, window):
    g = Graph()
    q, k, v = g.input(1, 270, 4), g.input(1, 280, 4), g.input(1, 280, 4)
    y = scheduled(g(nn.Attention(q, k, v, 0.5, causal=True, window=window)), "tiled_attention")
    run, _ = runner(module := g.module(y), engine)
    for last in 1, np.nan:
        (feeds := g.feeds({}))[2][0, -1, 1] = last
        assert_close(run(feeds), reference.run(module, feeds))


@engines
@targets
def test_a_norm_is_the_prologue_of_a_product(engine, target):
    g = Graph()
    data = g.constant(g.rng.integers(0, 256, (70, 288)), np.uint8)
    zeros = g.constant(g.rng.uniform(0, 15, (70, 36)), np.float32)
    x = g(nn.RMSNorm(g.input(1, "s", 576), 2, 1e-5, g.weight(576)))
    y = g(BlockMatMul(x, data, g.weight(70, 36), 4, 16, zeros, g.weight(70)))
    assert check(g, [y], {"s": 2}, {"s": 7}, engine=engine, target=target) == {"tiled_blocks"}


@engines
@targets
@pytest.mark.parametrize(("dtype", "channels"), [(np.uint8, 32), (np.int8, 3)])
def test_integer_products_are_exact(engine, target, dtype, channels):
    g = Graph()
    x, zero = g.input(2, 9, 7, channels, dtype=dtype), g.constant(5, dtype)
    w = g.constant(g.rng.integers(-128, 128, (20, channels, 3, 3)), np.int8)
    y = g(IntegerConv(x, w, nn.Window((3, 3), pads=(1, 1, 1, 1)), zero, layout="nhwc"))
    z = g(
        IntegerMatMul(
            g.input(9, 2100, dtype=dtype), g.constant(g.rng.integers(-9, 9, (2100, 24)), np.int8)
        )
    )
    check(
        g, [scheduled(y, "tiled_conv"), scheduled(z, "tiled_matmul")], engine=engine, target=target
    )


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"tiles": "[128x192]"}, "a tile is up to"),
        ({"tiles": "[]"}, "one tile or two"),
        ({"weights": "f16"}, "cannot hold the weight"),
    ],
)
def test_parameters_that_do_not_suit_are_refused(parameters, message):
    g = Graph()
    y = scheduled(g(nn.MatMul(g.input(8, 8), g.weight(8, 8))), "tiled_matmul", **parameters)
    with pytest.raises(ModelError, match=message):
        runner(g.module(y), "loop")
