"""Products that take three multiplications for four."""

from pathlib import Path

import numpy as np
import pytest

import tenfold
from tenfold.cpu.targets import x86
from tenfold.dialects import nn
from tenfold.dialects.nn.scheduling import TuningAttr, TuningOptions
from tests.lowering.helpers import (
    Graph,
    assert_close,
    for_this_machine,
    interpret,
    kernel_names,
    lowered,
    round_trip,
)

STORED = Path(__file__).parent / "stored"
WIDE = "x86-64-v4-vnni"


def layer(weight, adders=True):
    g = Graph()
    module = g.module(g(nn.MatMul(g.input("n", "m", len(weight)), g.constant(weight, np.float32))))
    module.attributes[TuningAttr.name] = TuningAttr(TuningOptions(WIDE, adders=adders))
    return g, module


def gaussian(depth=400, columns=144):
    return np.random.default_rng(1).normal(0, 0.02, (depth, columns))


def compiled(low):
    for_this_machine(low := low.clone())
    model = tenfold.compile(low, threads=2)
    return lambda x: model.run(None, {"x0": x})[0]


def test_floats_are_not_paired_so_a_huge_feature_under_a_zero_weight_has_no_effect():
    weight = gaussian().astype(np.float32)
    weight[5, :72] = 0
    g, module = layer(weight)
    run, (x,) = compiled(lowered(module)), g.feeds({"n": 1, "m": 40})
    expected = run(x)[..., :72]
    x[..., 5] = 1.7e9
    np.testing.assert_array_equal(run(x)[..., :72], expected)


@pytest.mark.parametrize("engine", ["loop", "c"])
@pytest.mark.parametrize("stage", ["selected", "bufferized", "expanded"])
def test_stored_ir_with_paired_floats_runs(stage, engine):
    x = np.linspace(-3, 5, 96, dtype=np.float32).reshape(3, 2, 16)
    reference = tenfold.compile(STORED / "paired_selected.mlir", engine="reference")
    model = tenfold.compile(STORED / f"paired_{stage}.mlir", engine=engine)
    assert_close(model.run(None, {"x": x}), reference.run(None, {"x": x}))


def test_which_processors_have_adders():
    zen = frozenset({"__CLZERO__", "__AVX2__", "__AVX512F__"})
    others = zen - {"__CLZERO__"}, zen - {"__AVX512F__"}, zen | {"__clang__"}
    assert [x86.has_adders(macros) for macros in (zen, *others)] == [True, False, False, False]


@pytest.mark.parametrize("weight", [gaussian(), np.ones((512, 144))], ids=["random", "wrapping"])
def test_words_in_pairs_give_the_same_bits(weight):
    (g, module), (_, plain) = layer(weight), layer(weight, adders=False)
    (x,) = g.feeds({"n": 1, "m": 9})
    x[0, 0], x[0, 1] = 3, -3
    low, usual = (lowered(each, precision="half") for each in (module, plain))
    assert "tile_7x48_i16_q13_paired" in kernel_names(low) - kernel_names(usual)
    expected = compiled(usual)(x)
    np.testing.assert_array_equal(compiled(low)(x), expected)
    blocks = lowered(
        module, "lower-precision,select-schedules,bufferize,expand-schedules", precision="half"
    )
    np.testing.assert_allclose(interpret(round_trip(blocks), [x], 2)[0], expected, 1e-5, 1e-5)
