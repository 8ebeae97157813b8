"""A result that fits its type is right, though a step on the way to it would not fit."""

import re

import numpy as np
import onnx
import pytest

import tenfold
from tenfold.ir import dtypes
from tests.frontend.models import model, run

ENGINES = ["reference", "loop", pytest.param("c", marks=pytest.mark.slow)]
BIG = 60000.0


def feeds_of(source, values):
    """Each input's values, repeated to fill its shape."""
    feeds = {}
    for port, given in zip(source.graph.input, values, strict=True):
        tensor = port.type.tensor_type
        shape = [size.dim_value or len(given) for size in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        feeds[port.name] = np.resize(np.array(given, dtype), shape)
    return feeds


# In a graph, T is the type under test. Values are those of the inputs, in order.
HALVES = {
    "Gemm, alpha": ("(T[2, 8] a, T[8, 3] b) => (y) { y = Gemm <alpha = 0.125> (a, b) }", [100], [100]),
    "Gemm, C": ("(T[2, 8] a, T[8, 3] b, T[2, 3] c) => (y) { y = Gemm (a, b, c) }", [100], [100], [-BIG]),
    "Gemm, bias": ("(T[2, 8] a, T[8, 3] b, T[3] c) => (y) { y = Gemm (a, b, c) }", [100], [100], [-BIG]),
    "Gemm, beta": ("(T[2, 8] a, T[8, 3] b, T c) => (y) { y = Gemm <beta = -2.0> (a, b, c) }", [100], [100], [BIG]),
    "Einsum of three": ('(T[8] a, T[8] b, T[2] c) => (y) { y = Einsum <equation = "i,i,j"> (a, b, c) }', [100], [100], [0.01]),
    "Einsum, a sum first": ('(T[2, 8] a, T[2] b) => (y) { y = Einsum <equation = "ij,i->i"> (a, b) }', [BIG], [0.01]),
    "Sum": ("(T[2] a, T[2] b, T[2] c) => (y) { y = Sum (a, b, c) }", [BIG, 4096], [BIG, 1], [-BIG, -4096]),
    "Mean": ("(T[2] a, T[2] b) => (y) { y = Mean (a, b) }", [BIG], [BIG]),
    "LeakyRelu": ("(T[2] a) => (y) { y = LeakyRelu <alpha = 1e-8> (a) }", [-BIG, 1]),
    "HardSigmoid": ("(T[1] a) => (y) { y = HardSigmoid <alpha = 1e-8, beta = 0.0> (a) }", [BIG]),
    "Elu": ("(T[1] a) => (y) { y = Elu (a) }", [-0.001]),
    "Selu": ("(T[1] a) => (y) { y = Selu (a) }", [-0.001]),
    "MeanVarianceNormalization": ("(T[1, 1, 2, 2] a) => (y) { y = MeanVarianceNormalization (a) }", [300, 1000, -200, 10]),
    "NegativeLogLikelihoodLoss": ("(T[4, 2] a, int64[4] t, T[2] w) => (y) { y = NegativeLogLikelihoodLoss (a, t, w) }", [-30000], [0, 1], [4]),
    "SoftmaxCrossEntropyLoss": ("(T[4, 2] a, int64[4] t, T[2] w) => (y) { y = SoftmaxCrossEntropyLoss (a, t, w) }", [-9000, 9000], [0], [4]),
    "Attention": ("(T[1, 1, 2, 4] q, T[1, 1, 2, 4] v) => (y) { y = Attention (q, q, v) }", [300] * 4 + [310] * 4, range(8)),
    "Attention, capped": ("(T[1, 1, 2, 4] q, T[1, 1, 2, 4] v) => (y) { y = Attention <softcap = 1e6> (q, q, v) }", [300] * 4 + [310] * 4, range(8)),
    "RotaryEmbedding": ("(T[1, 1, 1, 2] x, T[1, 1, 1] c, T[1, 1, 1] s) => (y) { y = RotaryEmbedding (x, c, s) }", [1001, -1000], [0.7], [0.7]),
    "ScatterElements": ('(T[1] a, int64[3] i, T[3] u) => (y) { y = ScatterElements <reduction = "add"> (a, i, u) }', [4096], [0], [1, BIG, -BIG]),
    "ScatterND": ('(T[1] a, int64[2, 1] i, T[2] u) => (y) { y = ScatterND <reduction = "mul"> (a, i, u) }', [1000], [0], [1000, 0.001]),
    "LayerNormalization": ("(T[1, 4] a, T[1] s, T[1] b) => (y) { y = LayerNormalization (a, s, b) }", [BIG, 0, 0, 0], [50000], [-30000]),
    "LayerNormalization, fused": ("(T[1, 4] a, T[4] s, T[4] b) => (y) { y = LayerNormalization (a, s, b) }", [BIG, 0, 0, 0], [50000], [-30000]),
    "RMSNormalization": ("(T[1, 4] a, T[4] s) => (y) { y = RMSNormalization (a, s) }", [BIG, 1000], [2]),
    "InstanceNormalization": ("(T[1, 1, 4] a, T[n] s, T[n] b) => (y) { y = InstanceNormalization (a, s, b) }", [BIG, 0, 0, 0], [50000], [-30000]),
    "GroupNormalization": ("(T[1, 2, 2, 2] a, T[2] s, T[2] b) => (y) { y = GroupNormalization <num_groups = 1> (a, s, b) }", [BIG, 0, 0, 0], [50000], [-30000]),
    "BatchNormalization": ("(T[1, 1] a, T[1] s, T[1] m) => (y) { y = BatchNormalization (a, s, s, m, m) }", [-BIG], [2], [BIG]),
    "LRN": ("(T[1, 3, 1, 1] a) => (y) { y = LRN <size = 3> (a) }", [BIG, 300]),
    "LpNormalization": ("(T[2] a) => (y) { y = LpNormalization (a) }", [BIG]),
    "ReduceSum": ("(T[4] a) => (y) { y = ReduceSum (a) }", [BIG, BIG, -BIG, -1000]),
    "ReduceMean": ("(T[40] a) => (y) { y = ReduceMean (a) }", [BIG]),
    "ReduceProd": ("(T[3] a) => (y) { y = ReduceProd (a) }", [1000, 1000, 0.001]),
    "ReduceL2": ("(T[4] a) => (y) { y = ReduceL2 (a) }", [1000]),
    "ReduceLogSum": ("(T[4] a) => (y) { y = ReduceLogSum (a) }", [BIG]),
    "CumSum": ("(T[600] a) => (y) <int64 k = {0}> { y = CumSum (a, k) }", [1.001]),
    "AveragePool": ("(T[1, 2, 4, 4] a) => (y) { y = AveragePool <kernel_shape = [2, 2]> (a) }", [BIG]),
    "LpPool": ("(T[1, 2, 4, 4] a) => (y) { y = LpPool <kernel_shape = [2, 2]> (a) }", [1000]),
    "Conv": ("(T[1, 2, 4, 4] a, T[2, 2, 3, 3] w, T[2] b) => (y) { y = Conv (a, w, b) }", [70], [70], [-BIG]),
    "ConvTranspose": ("(T[1, 2, 1, 1] a, T[2, 1, 2, 2] w, T[1] b) => (y) { y = ConvTranspose (a, w, b) }", [200], [200], [-BIG]),
    "DeformConv": ('(T[1, 1, 1, 1] a, T[1, 1, 1, 1] w, T[1, 2, 1, 1] o, T[1, 1, 1, 1] m) => (y) { y = DeformConv (a, w, o, "", m) }', [BIG], [0.25], [0], [2]),
    "Resize": ('(T[1, 1, 2, 2] a) => (y) <float[4] s = {1, 1, 2, 2}> { y = Resize <mode = "linear"> (a, "", s) }', [BIG, -BIG, -BIG, BIG]),
    "STFT": ("(T[1, 2, 1] a, T[2] w) => (y) <int64 s = {1}> { y = STFT (a, s, w) }", [1001, 1000], [0.7]),
    "Det": ("(T[2, 2] a) => (y) { y = Det (a) }", [300, 290, 290, 300]),
    "LogSoftmax": ("(T[2] a) => (y) { y = LogSoftmax (a) }", [BIG, 100]),
}  # fmt: skip


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", HALVES)
def test_an_op_on_halves_rounds_once(name, engine):
    """The oracle is the same graph in float32, on the same values."""
    graph, *values = HALVES[name]
    for half in ["float16", "bfloat16"][: 2 if engine == "reference" else 1]:
        narrow, wide = (model(re.sub(r"\bT\b", t, graph), 23) for t in (half, "float"))
        feeds = feeds_of(narrow, values)
        (y,) = run(narrow, engine, **feeds)
        (wanted,) = run(
            wide, **{k: x.astype(dtypes.computed_in(x.dtype)) for k, x in feeds.items()}
        )
        wanted = wanted.astype(y.dtype).astype(float)
        assert y.dtype.name == half and np.isfinite(wanted).all()
        np.testing.assert_allclose(y.astype(float), wanted, 2**-10 if half == "float16" else 2**-7)


I32, I64 = 2**31 - 1, 2**63 - 1
EXACT = {
    "mean of int32": ("(int32[3] a) => (y) { y = ReduceMean (a) }", [[I32, I32, I32 - 2]], [I32 - 1]),
    "mean of uint32": ("(uint32[2] a) => (y) { y = ReduceMean (a) }", [[2**32 - 1]], [2**32 - 1]),
    "a constant beyond int64": ("(uint64[1] a) => (y) <uint64[1] top = {9223372036854775808}> { y = BitwiseOr (a, top) }", [[1]], [2**63 + 1]),
    "mean of uint64": ("(uint64[2] a) => (y) { y = ReduceMean (a) }", [[2**64 - 1]], [2**64 - 1]),
    "mean of int64": (
        "(int64[5, 2] a) => (y) <int64[1] k = {1}> { y = ReduceMean (a, k) }",
        [[I64, I64 - 1, -I64, 1 - I64, 4, -1, -4, 1, 3, 3]],
        [I64 - 1, 1 - I64, 1, -1, 3],
    ),
    "Gemm of int32": ("(int32[1, 2] a, int32[2, 1] b) => (y) { y = Gemm <alpha = 0.125> (a, b) }", [[2**16], [2**16]], [2**30]),
    "Gemm of int64": ("(int64[1, 2] a, int64[2, 1] b) => (y) { y = Gemm <alpha = 0.125> (a, b) }", [[2**32], [2**32]], [2**62]),
    "a bias after a bias": (
        "(float16[1, 1] a) => (y) <float[1, 1] v = {-1}, float[1] d = {40000}> "
        "{ w = CastLike (v, a) c = CastLike (d, a) z = Gemm (a, w, c) y = Add (z, c) }",
        [[BIG]],
        [20000],
    ),
    "a scale of the scores": (
        "(float16[1, 1] q, float16[1, 2] k, float16[2, 1] v, float16 s) => (y) "
        "{ a = MatMul (q, k) b = Mul (a, s) p = Softmax (b) y = MatMul (p, v) }",
        [[BIG], [0.001, 0.002], [3, 5], [4]],
        [5],
    ),
    "a mask of floats": (
        "(float16[1, 1, 1, 1] q, float16[1, 1, 2, 1] v, float[1, 2] m) => (y) { y = Attention (q, v, v, m) }",
        [[0], [3, 5], [-1e5, -2e5]],
        [3],
    ),
    "odd exponents": (
        "(float[7] x, int64[7] e) => (y) { y = Pow (x, e) }",
        [[-1, -1, -2, -2, -0.0, -np.inf, -0.5], [2**24 + 1, -I64, 2**24 + 1, 2**24 + 2, -(2**24) - 1, 3, 3]],
        [-1, -1, -np.inf, np.inf, -np.inf, -np.inf, -0.125],
    ),
    "an odd exponent of a double": ("(double[1] x, uint64[1] e) => (y) { y = Pow (x, e) }", [[-1], [2**64 - 1]], [-1]),
    "a constant odd exponent": ("(float16[1] x) => (y) <int32 e = {16777217}> { y = Pow (x, e) }", [[-1]], [-1]),
    "a float exponent of int64": (
        "(int64[4] x, float[4] e) => (y) { y = Pow (x, e) }",
        [[3, 16, 2, 3], [39, 0.5, -1, 50]],
        [3**39, 4, 0, I64],
    ),
    "a range across all floats": (
        "(float a, float b, float d) => (y) { y = Range (a, b, d) }",
        [[-1.5 * 2.0**127], [1.5 * 2.0**127], [2.0**127]],
        [-1.5 * 2.0**127, -(2.0**126), 2.0**126],
    ),
    "a range of int16": ("(int16 a, int16 b, int16 d) => (y) { y = Range (a, b, d) }", [[-30000], [30000], [25000]], [-30000, -5000, 20000]),
}  # fmt: skip


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", EXACT)
def test_exact_results(name, engine):
    graph, values, wanted = EXACT[name]
    source = model(graph, 23)
    assert run(source, engine, **feeds_of(source, values))[0].ravel().tolist() == wanted


@pytest.mark.parametrize("target", ["generic", "native"])
@pytest.mark.parametrize("shape", [(3_000_000, 1), (300_000, 24)])
def test_a_long_sum_does_not_drift(target, shape):
    graph = f"(float[n, {shape[1]}] x) => (y) {{ y = ReduceMean <axes = [0]> (x) }}"
    compiled = tenfold.compile(model(graph, opset=13), target=target, threads=1)
    (mean,) = compiled.run(None, {"x": np.full(shape, 0.1, np.float32)})
    np.testing.assert_allclose(mean, 0.1, 3e-5)


@pytest.mark.parametrize("length", [20, 100, 1500])
def test_the_real_bins_of_a_negative_signal_have_the_phase_plus_pi(length):
    source = model(f"(float[1, {length}, 1] x) => (y) {{ y = DFT <onesided = 1> (x) }}")
    x = np.float32(np.arange(length) % 2 * 0.5 - 1).reshape(1, -1, 1)
    (y,) = tenfold.compile(source, engine="reference").run(None, {"x": x})
    assert np.arctan2(*y[0, [0, -1], ::-1].T).tolist() == [np.float32(np.pi)] * 2
    assert (y[0, [0, -1], 1] > 0).all()


def test_no_bin_of_a_short_constant_frame_is_zero_in_both_parts():
    source = model("(float[1, 20, 1] x) => (y) { y = DFT <onesided = 1> (x) }")
    (y,) = tenfold.compile(source, engine="reference").run(None, {"x": np.ones((1, 20, 1), "f")})
    assert y.any(-1).all()
