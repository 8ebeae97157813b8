"""The ops of com.microsoft for experts, for layers with a state and for odd weights, against onnxruntime."""

from itertools import takewhile

import ml_dtypes
import numpy as np
import onnx
import pytest

import tenfold
import tenfold.testing
from tenfold.compiler import driver
from tenfold.compiler.request import Options, Request
from tenfold.dialects import nn
from tenfold.dialects.nn.scheduling import schedule_of
from tenfold.dialects.text import new_context
from tests.frontend.nodes import Draw, compare, expected, node

RUNS = [
    "reference",
    pytest.param("c", marks=pytest.mark.slow),
    pytest.param("cuda", marks=pytest.mark.gpu),
]
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "normalize_routing_weights": 1, "k": 2}


def check(proto, feeds, run):
    if run != "cuda":
        return compare(proto, feeds, engine=run)
    tenfold.testing.assert_close(
        tenfold.compile(proto, target=run).run(None, feeds), expected(proto, feeds)
    )


def mixture(**options):
    draw, wide = Draw(), 64 if options.get("swiglu_fusion") else 32
    arrays = {
        "x": draw(2, 3, 64),
        "router": draw(6, 5),
        "w1": draw(5, wide, 64) / 8,
        "b1": draw(5, wide),
    }
    arrays |= {"w2": draw(5, 64, 32), "b2": draw(5, 64)}
    return node("MoE", arrays, fed=["x", "router"], **options)


def quantized_mixture(bits=4, block=32, zeros=False, **options):
    draw, arrays = Draw(), {}
    for n, (columns, depth) in enumerate([(128, 64), (64, 64)]):
        scales = draw(5, columns, *[depth // block] if block else []) / 2**bits / 4
        arrays |= {f"w{n}": draw(5, columns, depth * bits // 8, dtype=np.uint8), f"s{n}": scales}
        arrays[f"b{n}"] = draw(5, columns)
    arrays = {"x": draw(7, 64), "router": draw(7, 5), **arrays, **dict.fromkeys("abc")}
    if zeros:
        arrays |= {f"z{n}": draw(5, c, 1, dtype=np.uint8) for n, c in enumerate([128, 64])}
    options |= {"expert_weight_bits": bits} | ({"block_size": block} if block else {})
    return node("QMoE", arrays, fed=["x", "router"], **SWIGLU | options)


def linear_attention(rule="gated_delta", queries=2, keys=2, each=1, state=True):
    draw = Draw()
    arrays = {"q": draw(2, 5, queries * 4), "k": draw(2, 5, keys * 4) / 3, "v": draw(2, 5, 2 * 9)}
    arrays["state"] = draw(2, 2, 4, 9) if state else None
    arrays["decay"] = -abs(draw(2, 5, 2 * each)) if "gated" in rule else None
    arrays["beta"] = abs(draw(2, 5, 2)) / 2 if "delta" in rule else None
    options = {"q_num_heads": queries, "kv_num_heads": 2, "update_rule": rule}
    return node("LinearAttention", arrays, ("y", "next"), **options)


def causal_conv(tokens, state=True, **options):
    draw, reach = Draw(), 2 * options.get("dilation", 1)
    arrays = {"x": draw(2, 5, tokens), "w": draw(5, 1, 3), "b": draw(5), "state": draw(2, 5, reach)}
    arrays |= {} if state else {"b": None, "state": None}
    return node("CausalConvWithState", arrays, ("y", "next"), ["x", "state"], **options)


def multimodal_rotary(layout):
    draw = Draw()
    arrays = {
        "x": draw(2, 3, 48),
        "at": draw.rng.integers(0, 9, (3, 2, 3)),
        "cos": draw(9, 8),
        "sin": draw(9, 8),
    }
    options = {"num_heads": 2, "rotary_embedding_dim": 16, "mrope_section": [4, 3, 1]}
    return node("MRotaryEmbedding", arrays, mrope_layout=layout, **options)


def odd_bits(bits=4, groups=None, zeros=False):
    draw = Draw()
    arrays = {"x": draw(3, 88), "w": draw(20, 6, 2 * bits, dtype=np.uint8), "s": draw(20, 6)}
    arrays["z"] = draw(20, -(-6 * bits // 8), dtype=np.uint8) if zeros else None
    if zeros and groups:  # With groups, onnxruntime ignores zero points that are packed.
        arrays["z"] = 8 + draw(20, 6)
    arrays["groups"] = groups and draw.rng.permutation(np.arange(88, dtype=np.int32) // groups)
    return node("MatMulNBits", arrays, fed=["x"], K=88, N=20, bits=bits, block_size=16)


def attention(tokens, new, sinks=True, **options):
    draw = Draw()
    arrays = {"q": draw(1, tokens, 128), "k": draw(1, new, 64), "v": draw(1, new, 64)}
    arrays |= {"pk": draw(1, 2, 80, 32), "pv": draw(1, 2, 80, 32), "last": np.int32([79 + new])}
    arrays |= {
        "total": np.int32(80 + new),
        "cos": draw(200, 16),
        "sin": draw(200, 16),
        "at": None,
        "bias": None,
    }
    arrays["sinks"] = np.float32([3, -50, 200, 5]) if sinks else None
    options |= {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1}
    return node(
        "GroupQueryAttention", arrays, ("y", "nk", "nv"), ["q", "k", "v", "pk", "pv"], **options
    )


draw = Draw()
CASES = {
    "swiglu": mixture(**SWIGLU, swiglu_limit=1.5, activation_alpha=1.7, activation_beta=1.0),
    "shares that are not normalized": mixture(k=3, activation_type="silu"),
    "gelu": mixture(k=1, activation_type="gelu", normalize_routing_weights=1),
    "4 bits": quantized_mixture(),
    "4 bits with zero points": quantized_mixture(zeros=True),
    "8 bits by rows": quantized_mixture(8, 0),
    "gated delta": linear_attention(),
    "decay for each key": linear_attention("gated", queries=4, each=4),
    "fewer queries and keys": linear_attention("delta", queries=1, keys=1),
    "plain sums": linear_attention("linear", state=False),
    "conv": causal_conv(7, activation="silu"),
    "conv of one token": causal_conv(1, dilation=2),
    "conv from nothing": causal_conv(4, state=False),
    "gate": node(
        "LinearAttentionGate",
        {"a": draw(2, 3, 4), "dt": draw(4), "s": draw(4), "b": draw(2, 3, 4)},
        "yz",
    ),
    "gated norm": node("GatedRMSNorm", {"x": draw(2, 3, 12), "s": draw(4), "g": draw(2, 3, 12)}),
    "rotary in sections": multimodal_rotary(0),
    "rotary interleaved": multimodal_rotary(1),
    "weights of 2 bits": odd_bits(2),
    "weights of 2 bits with zero points": odd_bits(2, zeros=True),
    "shuffled blocks": odd_bits(groups=16, zeros=True),
    "uneven groups": odd_bits(groups=20),
    "sinks": attention(70, 70, local_window_size=20),
    "sinks for one query": attention(1, 1),
    "smooth softmax": attention(3, 3, sinks=False, smooth_softmax=1),
    "another layer's cache": attention(5, 0, sinks=False),
}


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize("name", CASES)
def test_against_onnxruntime(name, run):
    check(*CASES[name], run)


def test_quantized_experts_stay_packed_and_only_the_chosen_are_read():
    options = Options("x86-64-v3")
    module = driver.load(Request(quantized_mixture()[0], options=options))
    for step in takewhile(lambda step: step.name != "fuse-kernels", driver.stages(options)):
        step.apply(new_context(), module)
    products = [op for op in module.walk() if isinstance(op, nn.BlockMatMul) and op.choice]
    assert [schedule_of(op).name for op in products] == ["block_matmul"] * 2


@pytest.mark.parametrize("kind", ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz"])
def test_weights_of_float8(kind, tmp_path):
    weights = Draw()(9, 20).astype(getattr(ml_dtypes, f"float8_{kind}"))
    arrays = {"w": weights, "scale": np.float32(np.arange(20))}
    proto, feeds = node("DequantizeLinear", arrays, fed=["scale"], domain="")
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    (y,) = tenfold.compile(tmp_path / "m.onnx", engine="reference").run(None, feeds)
    np.testing.assert_array_equal(y, weights.astype(np.float32) * arrays["scale"], strict=True)
    for op, inputs in [
        ("QuantizeLinear", {"x": arrays["scale"], "scale": arrays["scale"], "zero": weights[0]}),
        ("CastLike", {"x": arrays["scale"], "like": weights}),
        ("Identity", {"w": weights}),
    ]:
        with pytest.raises(tenfold.UnsupportedError, match=f"float8{kind}"):
            tenfold.compile(node(op, inputs, fed=["x"], domain="")[0], engine="reference")
