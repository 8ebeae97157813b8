"""Each tuned schedule, on the interpreter, which checks every address."""

import numpy as np
import pytest

import tenfold
from tenfold.dialects import nn
from tenfold.interpreters import reference
from tenfold.shapes import dims
from tests.lowering.helpers import Graph, assert_close, check, for_this_machine, lowered

TARGETS = ["x86-64-v3", "x86-64-v4", "aarch64"]
every_target = pytest.mark.parametrize("target", TARGETS)


def conv(g, x, outputs, kernel, groups=1, layout="nhwc", filter_=None, **window):
    channels = int(x.type.shape[-1 if layout == "nhwc" else 1])
    filter_ = filter_ or g.weight(outputs, channels // groups, *kernel)
    return g(nn.Conv(x, filter_, nn.Window(kernel, **window), g.weight(outputs), groups, layout))


@pytest.mark.parametrize("target", [*TARGETS, "generic"])
def test_matmul_with_constant_weights_from_no_rows_up(target):
    g = Graph()
    x, skip = g.input("m", 5), g.input("m", 139)
    y = g(nn.Add(g(nn.Relu(g(nn.MatMul(x, g.weight(5, 139), g.weight(139))))), skip))
    assert "matmul" in check(g, [y], *({"m": m} for m in (0, 1, 2, 7, 17)), target=target)


@every_target
def test_matmul_of_two_inputs_broadcasts_and_takes_any_sizes(target):
    g = Graph()
    a, b = g.input("p", 1, "m", "k"), g.input("q", 2, "n", "k")
    y = g(nn.MatMul(a, g.transpose(b, (0, 1, 3, 2))))
    cases = (2, 1, 7, 9, 19), (1, 2, 1, 3, 66), (1, 1, 3, 0, 2)
    check(g, [y], *(dict(zip("pqmkn", case, strict=True)) for case in cases), target=target)


def test_deep_products_are_summed_in_slices():
    g = Graph()
    y = g(nn.MatMul(g.input("m", 801), g.weight(801, 18)))
    check(g, [y], {"m": 3}, target="x86-64-v3", threads=[1])


def test_many_rows_take_a_normalizing_prologue():
    g = Graph()
    x = g(nn.LayerNorm(g.input("m", 9), 1, 1e-5, g.weight(9), g.weight(9)))
    y = g(nn.MatMul(x, g.weight(9, 10)))
    names = check(g, [y], {"m": 110}, {"m": 1}, hints=("m=4096",), target="x86-64-v3")
    assert "layer_norm" not in names


@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
@pytest.mark.parametrize(
    ("kernel", "groups", "window"),
    [
        ((1, 1), 1, {"strides": (2, 1)}),
        ((3, 2), 1, {"strides": (2, 1), "pads": (1, 0, 2, 1)}),
        ((2, 3), 2, {"dilations": (2, 1), "pads": (0, 3, 0, 1)}),
        ((3, 3), 10, {"pads": (1, 1, 1, 1)}),
    ],
)
def test_direct_conv(layout, kernel, groups, window):
    g = Graph()
    x = g.input(*(("n", "h", "w", 10) if layout == "nhwc" else ("n", 10, "h", "w")))
    y = g(nn.Relu(conv(g, x, 10, kernel, groups, layout, **window)))
    check(
        g, [y], {"n": 2, "h": 4, "w": 3}, {"n": 1, "h": 3, "w": 11}, target="x86-64-v3", threads=[2]
    )


@every_target
@pytest.mark.parametrize("joined", [False, True])
def test_depthwise_conv_absorbs_the_conv_that_widens_its_input(target, joined):
    g = Graph()
    x = g.input("n", "h", "w", 3)
    wide = g(nn.Relu(conv(g, g(nn.Concat((x, x), 3)) if joined else x, 44, (1, 1))))
    y = g(nn.Neg(conv(g, wide, 44, (3, 3), 44, strides=(2, 1), pads=(3, 1, 0, 2))))
    names = check(
        g, [y], {"n": 2, "h": 3, "w": 4}, {"n": 1, "h": 1, "w": 1}, target=target, threads=[2]
    )
    assert "depthwise" in names
    assert "conv" not in names


def test_convs_over_many_blocks():
    g = Graph()
    x, line = g.input("n", "h", "w", 8), g.input("n", "w", 8)
    outputs = [
        conv(g, conv(g, x, 40, (1, 1)), 40, (5, 3), 40, dilations=(1, 2), pads=(2, 2, 2, 2)),
        conv(g, x, 8, (3, 3), 8, strides=(2, 2), pads=(1, 1, 1, 1)),
        conv(g, x, 6, (3, 3), 2, strides=(1, 2), dilations=(2, 2), pads=(2, 2, 2, 2)),
        conv(g, x, 200, (3, 3), strides=(2, 2), pads=(1, 1, 1, 1)),
        conv(g, line, 20, (7,), dilations=(3,), pads=(9, 9)),
    ]
    names = check(
        g, outputs, {"n": 2, "h": 37, "w": 261}, {"n": 1, "h": 1, "w": 1}, engine="c", threads=[2]
    )
    assert {"depthwise", "direct_conv"} <= names


def test_conv_with_a_filter_that_is_an_input():
    g = Graph()
    y = conv(g, g.input(1, "w", 4), 6, (3,), 2, filter_=g.input(6, 2, 3), pads=(1, 1))
    check(g, [y], {"w": 9}, target="x86-64-v3")


def winograd_block(channels, outputs):
    g = Graph()
    x, shift = g.input("n", "h", "w", channels), g.input("n", 1, 1, outputs)
    return g, g(nn.Add(conv(g, g(nn.Relu(x)), outputs, (3, 3), pads=(1, 0, 1, 2)), shift))


@every_target
def test_winograd_keeps_inside_its_buffers(target):
    g, y = winograd_block(43, 37)
    assert "winograd" in check(g, [y], {"n": 1, "h": 5, "w": 2}, target=target, threads=[3])


def test_many_threads_share_out_the_planes_of_winograd():
    g, y = winograd_block(43, 37)
    assert "winograd" in check(g, [y], {"n": 2, "h": 5, "w": 3}, target="x86-64-v3", threads=[64])


@pytest.mark.parametrize(("channels", "side", "planes"), [(75, 64, 6), (256, 6, 4)])
def test_winograd_tiles_follow_the_size_of_the_image(channels, side, planes):
    g, y = winograd_block(channels, channels)
    cases = {"n": 2, "h": 9, "w": 7}, {"n": 1, "h": 1, "w": 1}, {"n": 3, "h": 41, "w": 30}
    names = check(g, [y], *cases, engine="c", hints=(f"h={side}", f"w={side}"), threads=[2])
    assert f"winograd_input_{planes}" in names


def test_winograd_leaves_out_the_planes_that_an_upsample_makes_zero():
    g = Graph()
    x = g.input(1, "h", "w", 32)
    _, h, w, _ = x.type.shape
    doubled = g(nn.Expand(g.reshape(x, (1, h, 1, w, 1, 32)), (1, h, 2, w, 2, 32)))
    y = conv(g, g.reshape(doubled, (1, 2 * h, 2 * w, 32)), 32, (3, 3), pads=(1, 1, 1, 1))
    assert "winograd_input_5" in check(g, [y], {"h": 3, "w": 5}, engine="c", threads=[1])


def test_optimizing_for_size_gives_up_winograd():
    g, y = winograd_block(32, 32)
    names = check(g, [y], {"n": 1, "h": 1, "w": 1}, optimize="size", threads=[1])
    assert "direct_conv" in names
    assert "winograd" not in names


@every_target
def test_attention_with_shared_heads_a_mask_and_an_empty_cache(target):
    g = Graph()
    q, k, v = g.input(1, 4, "s", 5), g.input(1, 2, "t", 5), g.input(1, 2, "t", 9)
    y = g(nn.Attention(q, k, v, 0.4, g.input("s", "t")))
    cases = {"s": 7, "t": 19}, {"s": 1, "t": 8}, {"s": 2, "t": 0}
    assert "attention" in check(g, [y], *cases, target=target)


@every_target
@pytest.mark.parametrize("zero_nan", [False, True])
def test_attention_by_columns_with_shared_heads_and_hidden_keys(target, zero_nan):
    g = Graph()
    q, k, v = g.input(2, 2, "s", 5), g.input(2, 1, "t", 5), g.input(2, 1, "t", 9)
    hidden = g.constant(np.reshape([0, -np.inf], (2, 1, 1, 1)), np.float32)
    y = g(nn.Attention(q, k, v, 0.4, g(nn.Add(g.input("t"), hidden)), zero_nan=zero_nan))
    cases = {"s": 35, "t": 3}, {"s": 1, "t": 8}, {"s": 2, "t": 0}
    assert "attention_by_columns" in check(g, [y], *cases, target=target, threads=[2])


def test_attention_by_columns_over_many_panels():
    g = Graph()
    q, k = g.input("n", 3, "s", 16), g.input("n", 3, "t", 16)
    y = g(nn.Attention(q, k, g(nn.Neg(k)), 0.25, softcap=5.0))
    cases = {"n": 2, "s": 131, "t": 77}, {"n": 1, "s": 64, "t": 2500}
    assert "attention_by_columns" in check(g, [y], *cases, engine="c", threads=[2])


@pytest.mark.parametrize(("window", "softcap"), [(0, 0.0), (3, 1.5)])
def test_causal_attention(window, softcap):
    g = Graph()
    q, k, v = g.input(4, "s", 5), g.input(2, "t", 5), g.input(2, "t", 9)
    y = g(nn.Attention(q, k, v, 0.4, causal=True, window=window, softcap=softcap))
    assert "attention" in check(g, [y], {"s": 7, "t": 19}, {"s": 1, "t": 8}, {"s": 3, "t": 3})


@pytest.mark.parametrize(("queries", "window"), [(60, 0), (20, 7), (1, 7)])
def test_causal_attention_weighs_unseen_values_that_are_not_finite(queries, window):
    g = Graph()
    q, k, v = g.input(2, "s", 4), g.input(2, "t", 4), g.input(2, "t", 3)
    module = g.module(g(nn.Attention(q, k, v, 0.4, causal=True, window=window)))
    feeds = g.feeds({"s": queries, "t": 60})
    feeds[2][0, 0, 0], feeds[2][0, -1, 1] = np.nan, np.inf
    (expected,) = reference.run(module, feeds)
    assert np.isnan(expected[0, :, 0]).all() == (not window)
    assert np.isnan(expected[0, :-1, 1]).all()
    for target in "x86-64-v3", "generic":
        low = lowered(module, target=target)
        for_this_machine(low)
        model = tenfold.compile(low)
        assert_close(model.run(None, dict(zip(("x0", "x1", "x2"), feeds, strict=True))), [expected])


@pytest.mark.parametrize("zero_nan", [False, True])
def test_attention_with_rows_that_are_all_masked(zero_nan):
    g = Graph()
    mask = np.zeros((3, 10))
    mask[1], mask[2, 3:] = -np.inf, -np.inf
    q, k = g.input(3, 4), g.input(10, 4)
    y = g(nn.Attention(q, k, k, 0.5, g.constant(mask, np.float32), zero_nan=zero_nan))
    check(g, [y], target="x86-64-v3")


@every_target
def test_softmax_and_group_norm(target):
    g = Graph()
    soft = g(nn.Neg(g(nn.Softmax(g.input(2, "t"), 1))))
    norm = g(nn.GroupNorm(g.input(2, "h", 3, 36), 4, 1e-5, g.weight(36), g.weight(36), "nhwc"))
    names = check(g, [soft, norm], {"t": 70, "h": 2}, {"t": 1, "h": 1}, target=target)
    assert {"softmax", "moments"} <= names


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize(
    "window",
    [
        nn.Window((3, 3), pads=(1, 2, 0, 1)),
        nn.Window((2, 5), (2, 2), ceil=True),
        nn.Window((3, 3), (2, 1), (2, 3)),
    ],
)
def test_pools_in_two_passes(layout, window):
    g = Graph()
    x = g.input(*((2, "h", "w", 3) if layout == "nhwc" else (1, 2, "h", "w")))
    kinds = ("max", False), ("mean", False), ("mean", True)
    pools = [g(nn.Pool(x, kind, window, counts, layout)) for kind, counts in kinds]
    check(g, pools, {"h": 6, "w": 22}, {"h": 5, "w": 7}, target="x86-64-v3", threads=[2])


@every_target
def test_softmax_down_columns(target):
    g = Graph()
    x = g.input(2, "a", "b", 5)
    outputs = [g(nn.Softmax(x, 1)), g(nn.Softmax(g.transpose(x, (0, 3, 1, 2)), 1))]
    check(g, outputs, {"a": 3, "b": 14}, {"a": 1, "b": 1}, target=target, threads=[2])


def test_a_depth_multiplier_takes_the_depthwise_schedule():
    g = Graph()
    y = conv(g, g.input(1, "h", 7, 6), 18, (3, 3), groups=6, pads=(1, 0, 1, 2))
    assert check(g, [y], {"h": 4}, target="x86-64-v3", threads=[1]) == {"depthwise"}


@pytest.mark.parametrize(
    ("kernel", "groups", "width"), [((2, 2), 1, 5), ((1, 1), 1, 5), ((2, 2), 1, 27), ((2, 2), 4, 5)]
)
def test_a_last_window_that_reaches_beyond_the_image_sees_zeros(kernel, groups, width):
    g = Graph()
    y = conv(g, g.input(1, 5, width, 4), 4, kernel, groups=groups, strides=(2, 2), ceil=True)
    check(g, [y], target="x86-64-v3", threads=[1])


@every_target
@pytest.mark.parametrize(("members", "outputs"), [(2, 2), (3, 1)])
def test_narrow_groups_lie_in_the_lanes(target, members, outputs):
    g = Graph()
    x = g(nn.Neg(g.input("n", "h", "w", 32 * members)))
    y = g(nn.Relu(conv(g, x, 32 * outputs, (3, 2), 32, strides=(2, 1), pads=(1, 0, 2, 1))))
    names = check(g, [y], {"n": 2, "h": 3, "w": 2}, {"n": 1, "h": 1, "w": 5}, target=target)
    assert "grouped" in names


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
def test_rows_are_padded_around_a_plain_copy(mode):
    g = Graph()
    pads = (dims.dim(1), dims.dim(3)), (dims.ZERO, dims.dim(2))
    y = g(nn.Neg(g(nn.Pad(g(nn.Relu(g.input("h", "w"))), *pads, mode))))
    assert "pad" in check(g, [y], {"h": 2, "w": 19}, {"h": 1, "w": 1}, target="x86-64-v3")


def test_a_constant_border_is_filled_while_other_axes_are_cropped():
    g = Graph()
    pads = dims.shape_of((2, -1, 3)), dims.shape_of((-1, 1, 10))
    y = g(nn.Pad(g(nn.Relu(g.input("c", "h", "w"))), *pads, value=g.constant(7, np.float32)))
    cases = {"c": 2, "h": 3, "w": 19}, {"c": 0, "h": 1, "w": 0}
    assert "pad" in check(g, [y], *cases, target="x86-64-v3")


@pytest.mark.parametrize("kind", ["sum", "prod"])
@pytest.mark.parametrize(("exclusive", "reverse"), [(False, False), (True, True)])
def test_running_totals_down_columns(kind, exclusive, reverse):
    g = Graph()
    y = g(nn.Neg(g(nn.Cumulate(g.input(2, "n", 2, "w"), kind, 1, exclusive, reverse))))
    assert "cumulate" in check(g, [y], {"n": 3, "w": 267}, {"n": 1, "w": 3}, target="x86-64-v3")


@pytest.mark.parametrize("op", [nn.Softmax, nn.LogSoftmax])
def test_the_rows_of_a_softmax_are_taken_in_groups_of_any_size(op):
    g = Graph()
    y = g(op(g.input("rows", "length"), 1))
    shapes = (35, 9), (16, 64), (7, 300), (2, 1030), (0, 5), (3, 0)
    sizes = ({"rows": rows, "length": length} for rows, length in shapes)
    assert "softmax" in check(g, [y], *sizes, target="x86-64-v3")


@pytest.mark.parametrize("op", [nn.Softmax, nn.LogSoftmax])
@pytest.mark.parametrize("columns", [1, 3])
def test_few_columns_of_a_softmax_are_taken_as_rows(op, columns):
    g = Graph()
    y = g(nn.Neg(g(op(g.input(2, "length", columns), 1))))
    assert "softmax" in check(g, [y], {"length": 37}, {"length": 1}, target="x86-64-v3")


@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric"])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resizes_that_shrink_by_a_power_of_two(mode, coordinates):
    g = Graph()
    x = g.input(1, 2, "h", "w")
    sizes = x.type.shape[2] // 2, x.type.shape[3] // 4
    y = g(nn.Resize(x, sizes, mode, coordinates, scales=(0.5, 0.25)))
    check(g, [y], {"h": 5, "w": 43}, {"h": 2, "w": 4}, target="x86-64-v3")


def test_one_row_times_a_wide_input():
    g = Graph()
    y = g(nn.Relu(g(nn.MatMul(g.input(2, 1, "k"), g.input("k", 1043), g.weight(1043)))))
    z = g(nn.MatMul(g.input(2, 1, 1, "k"), g.input(2, "k", 520)))
    assert "one_row" in check(g, [y, z], {"k": 11}, {"k": 0}, target="x86-64-v4")


def test_moments_of_a_small_image_fill_the_lanes_with_channels():
    g = Graph()
    y = g(nn.GroupNorm(g.input("n", "h", "w", 256), 32, 1e-5, layout="nhwc"))
    low = lowered(g.module(y), hints=("h=8", "w=8"), target="x86-64-v4")
    (kernel,) = (op for op in low.ops if getattr(op, "symbol", "") == "moments")
    loads = [op for op in kernel.walk() if op.name == "loop.load" and op.buffer.name_hint == "x"]
    assert {(op.element.lanes, op.stride) for op in loads} == {(16, dims.ONE)}


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
@pytest.mark.parametrize("channels", [2, 3, 4])
def test_a_few_planes_are_interleaved(channels, dtype):
    for engine, target in ("loop", "aarch64"), ("c", "x86-64-v4"):
        g = Graph()
        y = g.transpose(g.input(channels, "w", dtype=dtype), (1, 0))
        check(g, [y], {"w": 3}, {"w": 37}, engine=engine, target=target, threads=[1])
