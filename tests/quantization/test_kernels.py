"""Integer products are exact on every target."""

import numpy as np
import pytest

import tenfold
from tenfold.dialects import nn
from tenfold.dialects.nn.types import Quantization
from tenfold.interpreters import reference
from tests.backend.folders import MEMORY_SANITIZERS, Toolchain, export
from tests.lowering.helpers import assert_close, check, interpret, kernel_names, lowered, round_trip
from tests.quantization.graphs import I8, U8, ByteGraph, convs, matmuls, winograd
from tests.targets.cpus import CPUS

SIZES = {"m": 7, "k": 5, "h": 4}
QUICK = {matmuls: ["x86-64-v4-vnni", "aarch64-dotprod"], convs: ["x86-64-v3-vnni"]}


def test_the_reference_is_the_sum_of_centred_products():
    g = ByteGraph()
    operands = g.input(3, 900, dtype=U8), g.input(900, 4, dtype=I8)
    y = g(nn.IntegerMatMul(*operands, g.input(dtype=U8), g.input(4, dtype=I8)))
    feeds = g.feeds({})
    x, w, zero, weight_zero = (array.astype(np.int64) for array in feeds)
    (found,) = reference.run(g.module(y), feeds)
    np.testing.assert_array_equal(found, (x - zero) @ (w - weight_zero))


@pytest.mark.parametrize(
    ("build", "target"),
    [
        pytest.param(build, target, marks=[pytest.mark.slow] * (target not in quick))
        for build, quick in QUICK.items()
        for target in CPUS
    ],
)
def test_each_form_on_the_interpreter(build, target):
    g = ByteGraph()
    cases = SIZES, {"m": 1, "k": 0, "h": 1}
    names = check(g, build(g), *cases, threads=[2], target=target)
    assert {"matmul", "conv"} & names


def test_each_form_on_this_machine():
    g = ByteGraph()
    cases = SIZES, {"m": 70, "k": 2101, "h": 33}
    check(g, [*matmuls(g), *convs(g)], *cases, engine="c", threads=[2], target="native")


@pytest.mark.parametrize(
    ("target", "weights", "form"),
    [
        ("x86-64-v3", (-64, 64), "5x16_ui8_i8"),
        ("x86-64-v3", (65, 64), "6x16_i16_i8"),
        ("x86-64-v3", (-64, -65), "6x16_i16_i8"),
        ("x86-64-v3-vnni", (-128, 127), "6x16_ui8_i8"),
        ("aarch64-dotprod", (-128, 127), "5x16_i8_i8"),
        ("aarch64", (-64, 64), "5x16_i16_i8"),
    ],
)
def test_the_weights_decide_the_form(target, weights, form):
    g = ByteGraph()
    w = g.constant(np.resize(weights, (16, 4)).T, I8)
    module = g.module(g(nn.IntegerMatMul(g.input("m", 4, dtype=U8), w)))
    assert f"product_{form}" in kernel_names(round_trip(lowered(module, target=target)))


@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4-vnni", "aarch64-dotprod"])
def test_a_conv_of_few_outputs_reads_its_bytes_in_place(target):
    g = ByteGraph()
    window = nn.Window((2, 3), dilations=(1, 2), pads=(1, 2, 0, 1))
    x, filter_ = g.input(1, 2, 13, 5, dtype=I8), g.bytes(7, 5, 2, 3, limit=64)
    y = g(nn.IntegerConv(x, filter_, window, g.constant(9, I8), layout="nhwc"))
    assert "direct_conv" in check(g, [y], threads=[2], target=target)


def test_requantizing_a_product_takes_no_division():
    g = ByteGraph()
    sums = g(nn.IntegerMatMul(g.input("m", 8, dtype=U8), g.bytes(8, 20)))
    scales = g.constant(np.arange(1, 21) / 4096, np.float32)
    y = g(
        nn.Add(
            g(nn.Dequantize(sums, scales, g.constant(0, np.int32))), g.constant(0.75, np.float32)
        )
    )
    y = g(nn.StorageCast(g(nn.QuantCast(y, np.dtype(U8), Quantization(2.0, 100)))))
    low, feeds = lowered(module := g.module(y), target="x86-64-v3"), g.feeds({"m": 5})
    assert_close(interpret(low, feeds), reference.run(module, feeds))
    assert "loop.div" not in {op.name for op in low.walk()}


def test_a_single_row_takes_panels_side_by_side():
    g = ByteGraph()
    x = g.input(1, 6, dtype=U8)
    products = [g(nn.IntegerMatMul(x, g.bytes(6, 70, limit=limit))) for limit in (64, None)]
    check(g, products, threads=[1], target="x86-64-v3")


@pytest.mark.parametrize("engine", ["reference", "loop", "c"])
def test_ties_round_to_even_and_the_rest_saturates(engine):
    g = ByteGraph()
    x, half = g.input(12), g.constant(0.5, np.float32)
    typed = g(nn.QuantCast(x, np.dtype(U8), Quantization(0.5, 3)))
    outputs = [
        g(nn.Quantize(x, half, g.constant(-3, I8))),
        g(nn.StorageCast(typed)),
        g(nn.QuantCast(g(nn.QuantCast(x, np.dtype(I8), Quantization(0.5, 1))), np.dtype("f4"))),
    ]
    values = [0.25, 0.75, 1.25, -0.25, -0.75, -1.25, 0.2500001, 1e3, -1e30, np.inf, -np.inf, np.nan]
    model = tenfold.compile(g.module(*outputs), engine=engine)
    assert [y.tolist() for y in model.run(None, {"x0": np.array(values, np.float32)})] == [
        [-3, -1, -1, -3, -5, -5, -2, 127, -128, 127, -128, -128],
        [3, 5, 5, 3, 1, 1, 4, 255, 0, 255, 0, 0],
        [0, 1, 1, 0, -1, -1, 0.5, 63, -64.5, 63, -64.5, -64.5],
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "toolchain",
    [
        Toolchain("native", "clang", MEMORY_SANITIZERS),
        Toolchain("generic", "gcc", MEMORY_SANITIZERS),
        Toolchain("aarch64", "gcc"),
        Toolchain("aarch64", "clang"),
        Toolchain("aarch64-dotprod", "gcc"),
        Toolchain("aarch64-dotprod", "clang"),
        Toolchain("x86-64-v3-vnni", "gcc"),
        Toolchain("x86-64-v4", "gcc"),
        Toolchain("x86-64-v4-vnni", "gcc"),
    ],
    ids=str,
)
def test_each_form_in_a_built_folder(toolchain, tmp_path):
    g = ByteGraph()
    module = g.module(*matmuls(g), *convs(g), winograd(g, 33, 35, (1, 1, 1, 1)))
    feeds = g.feeds({"m": 23, "k": 301, "h": 9, "n": 2})
    toolchain.make(export(lowered(module, target=toolchain.target), tmp_path))
    found = toolchain.run(tmp_path, {f"x{i}": feed for i, feed in enumerate(feeds)}, threads=2)
    assert_close(found, reference.run(module, feeds))


@pytest.mark.slow
@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4", "aarch64", "generic"])
def test_winograd_on_the_interpreter(target):
    g = ByteGraph()
    y = winograd(g, 33, 35, (1, 2, 0, 0))
    assert "integer_winograd" in check(g, [y], {"n": 1, "h": 4}, threads=[2], target=target)


def test_winograd_is_exact_on_this_machine():
    g = ByteGraph()
    y = winograd(g, 33, 70, (1, 1, 1, 1))
    check(
        g,
        [y],
        {"n": 3, "h": 15},
        {"n": 1, "h": 1},
        {"n": 0, "h": 2},
        engine="c",
        threads=[2],
        target="native",
    )


@pytest.mark.slow
@pytest.mark.parametrize("channels", [1827, 1828])
def test_winograd_gives_way_before_its_sums_overflow(channels):
    g = ByteGraph()
    x, w = (
        g.input(1, 10, 10, channels, dtype=U8),
        g.constant(np.full((32, channels, 3, 3), -128), I8),
    )
    model = tenfold.compile(g.module(g(nn.IntegerConv(x, w, nn.Window((3, 3)), layout="nhwc"))))
    (y,) = model.run(None, {"x0": np.full((1, 10, 10, channels), 255, U8)})
    assert np.unique(y).tolist() == [-128 * 255 * 9 * channels]


@pytest.mark.parametrize("dtype", [np.float32, I8])
def test_threads_may_split_panels_of_three_vectors(dtype):
    g = ByteGraph()
    x = g.input("m", 400, dtype=dtype)
    y = nn.IntegerMatMul(x, g.bytes(400, 24)) if dtype is I8 else nn.MatMul(x, g.weight(400, 24))
    check(g, [g(y)], {"m": 6}, threads=[2], target="aarch64-dotprod")
