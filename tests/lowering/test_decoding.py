"""The kernels of language models: block-quantized and narrow weights, and causal attention."""

import itertools

import numpy as np
import pytest
from safetensors.numpy import save_file

from tenfold.dialects import nn
from tenfold.dialects.text import parse_module, print_module
from tenfold.errors import ModelError
from tenfold.interpreters import reference
from tenfold.ir.dtypes import BF16
from tests.lowering.helpers import Graph, assert_close, check, interpret, lowered, stepwise

TARGETS = ["x86-64-v4-vnni", "x86-64-v3", "aarch64-dotprod", "generic"]


def quantized_layer(bits, block, zeros, int8, depth=40, columns=21):
    g, blocks = Graph(), -(-depth // block)
    data = g.constant(g.rng.integers(0, 256, (columns, blocks * block * bits // 8)), np.uint8)
    zero_points = zeros and g.constant(g.rng.uniform(0, 2**bits, (columns, blocks)), zeros)
    weights = nn.DequantizeBlocks(
        data, g.weight(columns, blocks), depth, bits, block, zero_points, int8
    )
    x = g(nn.Neg(g.input("m", depth)))
    return g, g(nn.Relu(g(nn.MatMul(x, g.transpose(g(weights), (1, 0)), g.weight(columns)))))


FORMATS = [(4, 32, None), (4, 16, np.uint8), (8, 8, np.float32), (8, 64, None)]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("bits", "block", "zeros"), FORMATS)
def test_blocks_by_floats(target, bits, block, zeros):
    g, y = quantized_layer(bits, block, zeros, int8=False)
    assert "block_matmul" in check(g, [y], {"m": 0}, {"m": 1}, {"m": 7}, target=target, threads=[2])


@pytest.mark.parametrize(
    ("bits", "stored", "zero"), [(4, 0x88, None), (8, 128, None), (4, 0x33, 3)]
)
def test_a_huge_feature_under_a_quantized_weight_of_zero_has_no_effect(bits, stored, zero):
    g = Graph()
    data = g.rng.integers(0, 256, (9, 4 * bits))
    data[:, 0] = stored
    zeros = zero and g.constant(np.full((9, 1), zero), np.uint8)
    blocks = nn.DequantizeBlocks(g.constant(data, np.uint8), g.weight(9, 1), 32, bits, 32, zeros)
    module = g.module(g(nn.MatMul(g.input(2, 32), g.transpose(g(blocks), (1, 0)))))
    (x,) = g.feeds({})
    x[:, 0] = 1.7e9
    assert_close(interpret(lowered(module, target="x86-64-v3"), [x]), reference.run(module, [x]))


@pytest.mark.parametrize("target", TARGETS[:3])
@pytest.mark.parametrize(("bits", "block", "zeros"), FORMATS[:3])
def test_blocks_by_int8_mean_the_same_at_every_step(target, bits, block, zeros):
    g, y = quantized_layer(bits, block, zeros, int8=True)
    module, feeds = g.module(y), g.feeds({"m": 7})
    feeds[0][1], feeds[0][2, :block] = 0, 1e-42
    (exact,) = reference.run(module, feeds)
    prepared = lowered(module, "prepare-integers,select-schedules", target=target)
    is_rounded = bits == 4 or "vnni" in target
    assert ("rounded = true" in print_module(prepared)) == is_rounded
    expected = reference.run(prepared, feeds)
    assert np.abs(expected[0] - exact).max() <= (0.02 if is_rounded else 1e-5) * exact.max()
    for name, stage in stepwise(prepared):
        if name in ("expand-schedules", "vectorize"):
            assert_close(interpret(stage, feeds, 2), expected)
    generic = print_module(prepared).replace(
        "#nn.schedule<block_matmul", "#nn.schedule<generic>} //"
    )
    generic = "\n".join(line.partition(" //")[0] for line in generic.splitlines())
    assert_close(
        interpret(lowered(parse_module(generic), "bufferize,expand-schedules"), feeds), expected
    )


@pytest.mark.parametrize("int8", [False, True])
def test_a_nan_stays_in_its_row(int8):
    g, y = quantized_layer(4, 32, None, int8)
    module, feeds = lowered(g.module(y), target="x86-64-v3"), g.feeds({"m": 3})
    feeds[0][1, 5] = np.nan
    assert np.isnan(interpret(module, feeds)[0]).all(1).tolist() == [False, True, False]


NARROW = """
builtin.module attributes {{nn.weights = #nn.weights<"w.safetensors">}} {{
  func.func @main(%x: !nn.tensor<[m, 128], f32>) -> !nn.tensor<[m, 130], f32> {{
    %w = nn.weight "w" : 128x130xf32
    %y = nn.matmul %x, %w {}
    func.return %y : !nn.tensor<[m, 130], f32>
  }}
}}"""


@pytest.mark.parametrize(
    ("dtype", "name"), [(BF16, "bf16"), (np.float16, "f16"), (np.float32, "f32")]
)
def test_a_weight_is_stored_in_the_narrowest_type_that_holds_it(tmp_path, dtype, name):
    rng = np.random.default_rng(0)
    w = rng.standard_normal((128, 130)).astype(dtype).astype(np.float32)
    save_file({"w": w}, tmp_path / "w.safetensors")
    x, place = rng.standard_normal((2, 128), np.float32), str(tmp_path / "m.mlir")
    module = lowered(parse_module(NARROW.format(""), place), target="x86-64-v3")
    (weight,) = (op for op in module.walk() if op.name == "loop.weight")
    assert str(weight.element) == name
    assert_close(interpret(module, [x]), [x @ w])
    if name != "bf16":
        forced = NARROW.format("{schedule = #nn.schedule<matmul, weights = bf16>}")
        with pytest.raises(ModelError, match=r"m.mlir:5:.*bf16, which cannot hold the weight"):
            lowered(parse_module(forced, place), target="x86-64-v3")


@pytest.mark.parametrize(
    ("groups", "options"),
    [(2, {}), (1, {"window": 5, "softcap": 2.0}), (4, {"window": 1, "zero_nan": True})],
)
@pytest.mark.parametrize("engine", ["c", pytest.param("loop", marks=pytest.mark.slow)])
def test_causal_attention_over_a_cache(groups, options, engine):
    g = Graph()
    q, k, v = g.input(2, 4, "s", 9), g.input(2, groups, "t", 9), g.input(2, groups, "t", 70)
    y = g(nn.Attention(q, k, v, 0.3, causal=True, **options))
    sizes = (
        itertools.product((1, 3, 53), (0, 2, 70)) if engine == "c" else [(1, 70), (9, 20), (3, 2)]
    )
    cases = ({"s": s, "t": t} for s, t in sizes)
    target = "native" if engine == "c" else "x86-64-v3"
    assert "attention" in check(g, [y], *cases, engine=engine, threads=[2], target=target)
