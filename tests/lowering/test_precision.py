"""precision="half" and "int8"."""

import numpy as np
import pytest

import tenfold
from tenfold.dialects import nn
from tenfold.dialects.nn.scheduling import SCHEDULE, Choice, ScheduleAttr
from tenfold.dialects.text import print_module
from tenfold.interpreters import reference
from tenfold.tools.rounding import losses
from tests.lowering.helpers import Graph, check, for_this_machine, interpret, lowered, round_trip

VNNI, AVX2, SDOT = "x86-64-v4-vnni", "x86-64-v3", "aarch64-dotprod"
FORMS = [
    (VNNI, "half", 13),
    (AVX2, "half", 13),
    (VNNI, "int8", 8),
    (AVX2, "int8", 7),
    (SDOT, "int8", 7),
]
ERRORS = {13: 1e-3, 8: 2e-2, 7: 3e-2}


def layer(depth=300, columns=136, weight=None):
    g = Graph()
    matrix = g.weight(depth, columns) if weight is None else g.constant(weight, np.float32)
    return g, g.module(g(nn.MatMul(g.input("n", "m", depth), matrix, g.weight(columns))))


def run(module, feeds, **options):
    for_this_machine(module := lowered(module, **options))
    return tenfold.compile(module, threads=2).run(None, {"x0": feeds[0]})[0]


def error(actual, expected):
    return np.abs(actual - expected).max() / np.abs(expected).max()


@pytest.mark.parametrize(("target", "precision", "bits"), FORMS)
def test_products_are_rounded_alike_on_all_engines(target, precision, bits):
    g, module = layer()
    feeds = g.feeds({"n": 2, "m": 4})
    rounded = round_trip(lowered(module, "lower-precision", target=target, precision=precision))
    assert f"bits = {bits}," in print_module(rounded)
    (exact,), (expected,) = (reference.run(each, feeds) for each in (module, rounded))
    assert ERRORS[bits] / 20 < error(expected, exact) < ERRORS[bits]
    blocks = lowered(rounded, "select-schedules,bufferize,expand-schedules", target=target)
    assert error(interpret(blocks, feeds, 2)[0], expected) < 1e-5
    assert error(run(rounded, feeds, target=target), expected) < 1e-5


@pytest.mark.parametrize(("target", "precision", "bits"), FORMS)
def test_extremes_neither_overflow_nor_reach_other_rows(target, precision, bits):
    g, module = layer(512, weight=np.ones((512, 136)))
    (x,) = g.feeds({"n": 6, "m": 1})
    x[0], x[1, 0, 3], x[2, 0, 4], x[3, 0, 5], x[4] = 3, np.nan, np.inf, 1e30, 0
    (exact,), actual = (
        reference.run(module, [x]),
        run(module, [x], target=target, precision=precision),
    )
    assert not np.isfinite(actual[1:3]).any()
    for row in 0, 3, 4:
        assert error(actual[row], exact[row]) < 1e-5
    assert np.abs(actual[5] - exact[5]).max() < ERRORS[bits] * np.linalg.norm(x[5]) * 2


@pytest.mark.parametrize(
    "window",
    [
        nn.Window((1, 1)),
        nn.Window((1, 1), strides=(2, 2)),
        nn.Window((3, 2), strides=(2, 2), pads=(1, 0, 1, 1)),
    ],
    ids=str,
)
def test_convolutions(window):
    g = Graph()
    x = g(nn.Relu(g.input("n", "h", "w", 64)))
    module = g.module(
        g(nn.Conv(x, g.weight(128, 64, *window.kernel), window, g.weight(128), layout="nhwc"))
    )
    options = {"target": VNNI, "precision": "half", "hints": ("h=64", "w=64")}
    assert "staging = private" in print_module(
        lowered(module, "lower-precision,select-schedules", **options)
    )
    feeds = g.feeds({"n": 2, "h": 7, "w": 10})
    assert error(run(module, feeds, **options), reference.run(module, feeds)[0]) < ERRORS[13]


@pytest.mark.parametrize("pads", [(1, 1, 1, 1), (0, 2, 0, 0)])
def test_a_conv_of_a_small_image_is_rounded_in_planes(pads):
    g = Graph()
    x, window = g.input("n", "h", "w", 200), nn.Window((3, 3), pads=pads)
    y = g(nn.Conv(x, g.weight(200, 200, 3, 3), window, g.weight(200), layout="nhwc"))
    module = g.module(g(nn.Relu(y)))
    options = {"target": VNNI, "precision": "half", "hints": ("h=14", "w=14")}
    rounded = lowered(module, "lower-precision", **options)
    assert [op.matrices for op in rounded.walk() if isinstance(op, nn.BlockMatMul)] == [16]
    for_this_machine(low := lowered(rounded, **options))
    model = tenfold.compile(low, threads=2)
    for sizes in {"n": 2, "h": 7, "w": 10}, {"n": 1, "h": 3, "w": 3}, {"n": 1, "h": 40, "w": 33}:
        feeds = g.feeds(sizes)
        assert error(model.run(None, {"x0": feeds[0]})[0], reference.run(module, feeds)[0]) < 2e-3
    (loss,) = losses(module, rounded, feeds)
    assert ERRORS[13] / 10 < loss.error < 2e-3


@pytest.mark.parametrize("schedule", ["block_matmul", "generic"])
def test_each_of_several_matrices_has_its_own_rows(schedule):
    g = Graph()
    data = g.constant(g.rng.integers(-4095, 4096, (3 * 5, 32)), np.int16)
    operands = g.input(3, "m", 20), data, g.weight(3 * 5, 2)
    y = g(nn.BlockMatMul(*operands, 13, 16, bias=g.weight(5), rounded=True, matrices=3))
    y.owner.attributes[SCHEDULE] = ScheduleAttr(Choice(schedule, ()))
    check(g, [y], {"m": 7}, {"m": 0}, threads=[2])


@pytest.mark.parametrize(
    ("target", "precision", "columns"),
    [
        (VNNI, "model", 136),
        (VNNI, "float", 136),
        (VNNI, "half", 4),
        ("generic", "int8", 136),
        (SDOT, "half", 136),
    ],
)
def test_floats_stay_unless_rounding_is_asked_for_and_pays(target, precision, columns):
    module = lowered(
        layer(columns=columns)[1], "lower-precision", target=target, precision=precision
    )
    assert "block_matmul" not in print_module(module)
