"""The ops that onnxruntime's optimizers and quantizers write, against onnxruntime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import tenfold

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def integers(*shape, dtype=np.uint8, low=0, high=256):
    return RANDOM.integers(low, high, shape).astype(dtype)


def weights(*shape):
    """Of seven bits, on which onnxruntime's sums saturate on no processor."""
    return integers(*shape, dtype=np.int8, low=-64, high=64)


def quantized(*shape, dtype=np.uint8):
    low = np.iinfo(dtype).min
    return (
        integers(*shape, dtype=dtype, low=low, high=low + 256),
        np.float32(0.0213),
        dtype(low + 120),
    )


OUT = np.float32(0.0371), np.uint8(101)
SHARES = np.float32(1 / 256), np.uint8(0)
SCALES = RANDOM.uniform(0.01, 0.02, 24).astype(np.float32)
IDS, KINDS, MASK = (
    np.int32(x) for x in ([[3, 1, 4], [1, 5, 0]], [[0, 1, 1], [0, 0, 1]], [[1, 1, 1], [1, 1, 0]])
)
PROJECTION = floats(2, 3, 8), floats(8, 24), floats(24)
TABLES = [quantized(*shape) for shape in [(6, 8), (4, 8), (2, 8), (8,), (8,)]]

# The op, its inputs, the number of its outputs, and its attributes.
CASES = [
    ("FusedConv", [floats(1, 3, 5, 5), floats(4, 3, 3, 3), floats(4)], 1, {"activation": "Clip", "activation_params": [0.0, 2.0]}),
    ("FusedConv", [floats(1, 3, 5, 5), floats(4, 3, 1, 1), floats(4), floats(1, 4, 5, 5)], 1, {"activation": "Relu"}),
    ("FusedConv", [floats(1, 3, 5, 5), floats(4, 3, 1, 1)], 1, {"activation": "HardSigmoid", "activation_params": [0.3, 0.4]}),
    ("FusedGemm", [floats(2, 8), floats(3, 8), floats(3)], 1, {"transB": 1, "activation": "LeakyRelu", "activation_alpha": 0.3}),
    ("FusedGemm", [floats(2, 8), floats(8, 3)], 1, {"activation": "Selu", "activation_alpha": 1.5, "activation_gamma": 0.7}),
    ("FusedMatMul", [floats(2, 8, 3), floats(2, 5, 8)], 1, {"transA": 1, "transB": 1, "alpha": 0.3}),
    ("FusedMatMul", [floats(3, 2, 4, 8), floats(5, 2, 4, 8)], 1, {"transBatchA": 1, "transBatchB": 1, "transB": 1}),
    ("Attention", [*PROJECTION, MASK], 1, {"num_heads": 2}),
    ("Attention", [*PROJECTION, np.int32([3, 2]), None, floats(1, 2, 3, 3)], 1, {"num_heads": 2, "scale": 0.2}),
    ("Attention", [*PROJECTION, np.int32([3, 2, 1, 0])], 1, {"num_heads": 2, "qkv_hidden_sizes": [4, 4, 16]}),
    ("Attention", [*PROJECTION, np.int32([[1, 1, 0, 1, 1]] * 2), floats(2, 2, 2, 2, 4)], 2, {"num_heads": 2, "unidirectional": 1}),
    ("QAttention", [integers(2, 3, 8), weights(8, 24), floats(24), np.float32(0.01), SCALES, MASK, np.uint8(120), np.zeros(24, np.int8)], 1, {"num_heads": 2}),
    ("EmbedLayerNormalization", [IDS, KINDS, floats(6, 8), floats(4, 8), floats(2, 8), floats(8), floats(8), MASK], 3, {}),
    ("EmbedLayerNormalization", [IDS, None, floats(6, 8), floats(4, 8), None, floats(8), floats(8), None, KINDS], 2, {"epsilon": 0.1}),
    ("QEmbedLayerNormalization", [IDS, KINDS, *(t[0] for t in TABLES), MASK, *(t[i] for i in (1, 2) for t in TABLES)], 2, {}),
    ("DynamicQuantizeMatMul", [floats(2, 3, 8), weights(8, 24), SCALES, np.zeros(24, np.int8), floats(24)], 1, {}),
    ("MatMulIntegerToFloat", [integers(3, 8), weights(8, 24), np.float32(0.1), SCALES, np.uint8(7), None, floats(24)], 1, {}),
    ("QGemm", [*quantized(3, 8), weights(24, 8), SCALES, np.zeros(24, np.int8), integers(24, dtype=np.int32), *OUT], 1, {"transB": 1, "alpha": 0.5}),
    ("QGemm", [*quantized(8, 3), weights(8, 24), np.float32(0.01), np.int8(0)], 1, {"transA": 1}),
    ("QLinearAdd", [*quantized(2, 9, dtype=np.int8), *quantized(9, dtype=np.int8), OUT[0]], 1, {}),
    ("QLinearMul", [*quantized(2, 9), *quantized(2, 1), *OUT], 1, {}),
    ("QLinearSigmoid", [*quantized(30), *SHARES], 1, {}),
    ("QLinearLeakyRelu", [*quantized(30), *OUT], 1, {"alpha": 0.2}),
    ("QLinearSoftmax", [*quantized(2, 5, 3), *SHARES], 1, {"opset": 13, "axis": 1}),
    ("QLinearSoftmax", [*quantized(2, 5, 3), *SHARES], 1, {"opset": 11, "axis": 1}),
    ("QLinearAveragePool", [*quantized(1, 5, 5, 3), *OUT], 1, {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1], "channels_last": 1}),
    ("QLinearGlobalAveragePool", [*quantized(1, 5, 5, 3), *OUT], 1, {"channels_last": 1}),
    ("QLinearConcat", [*OUT, *quantized(2, 3), *quantized(2, 4)], 1, {"axis": -1}),
    ("QLinearWhere", [floats(9) > 0, *quantized(9), *quantized(9), *OUT], 1, {}),
    ("QLinearConv", [*quantized(1, 5, 5, 3), weights(4, 3, 3, 3), np.float32(0.01), np.int8(0), *OUT], 1, {"channels_last": 1}),
    ("NhwcMaxPool", [integers(1, 5, 5, 3)], 1, {"kernel_shape": [2, 2], "strides": [2, 1]}),
    ("QuantizeLinear", [floats(30), np.float32(5e-5), np.int16(-9)], 1, {}),
    ("DequantizeLinear", [integers(2, 24, dtype=np.uint16, high=65536), SCALES, np.full(24, 30000, np.uint16)], 1, {"axis": 1}),
]  # fmt: skip


def model_of(op, inputs, outputs, attributes, domain="com.microsoft"):
    """The first array is the model's input, and the others are constants."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    results = [f"y{i}" for i in range(outputs)]
    first = np.asarray(inputs[0])
    graph = helper.make_graph(
        [helper.make_node(op, names, results, domain=domain, **attributes)],
        "graph",
        [
            helper.make_tensor_value_info(
                "x0", helper.np_dtype_to_tensor_dtype(first.dtype), first.shape
            )
        ],
        [onnx.ValueInfoProto(name=name) for name in results],
        [
            numpy_helper.from_array(np.asarray(x), n)
            for n, x in zip(names[1:], inputs[1:], strict=True)
            if n
        ],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(domain, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9)


@pytest.mark.parametrize("engine", ["reference", pytest.param("c", marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_as_in_onnxruntime(case, engine):
    source, feeds = model_of(*case), {"x0": np.asarray(case[1][0])}
    expected = onnxruntime.InferenceSession(source.SerializeToString()).run(None, feeds)
    for actual, wanted in zip(
        tenfold.compile(source, engine=engine).run(None, feeds), expected, strict=True
    ):
        if wanted.dtype.itemsize == 1:  # A tie may round either way.
            gaps = np.abs(actual.astype(int) - wanted)
            assert actual.dtype == wanted.dtype and gaps.max() <= 1 and gaps.mean() < 0.1
        else:
            np.testing.assert_allclose(actual, wanted, 1e-4, 1e-5, strict=True)


def test_files_for_onnxruntime_alone_say_what_to_use(tmp_path):
    with pytest.raises(tenfold.UnsupportedError, match=r"nchwc\n.*ORT_ENABLE_EXTENDED"):
        tenfold.compile(
            model_of("ReorderInput", [floats(1, 8, 2, 2)], 1, {}, "com.microsoft.nchwc")
        )
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "model.ort")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    onnxruntime.InferenceSession(model_of(*CASES[0]).SerializeToString(), options)
    with pytest.raises(tenfold.ModelError, match=r"own format, \.ort: use the \.onnx"):
        tenfold.compile(tmp_path / "model.ort")


@pytest.mark.parametrize("op", ["FusedConv", "Attention", "QLinearAveragePool", "FusedGemm"])
def test_an_unknown_attribute_is_refused_by_name(op):
    _, inputs, outputs, attributes = next(case for case in CASES if case[0] == op)
    with pytest.raises(tenfold.UnsupportedError, match="the attribute 'novel'"):
        tenfold.compile(
            model_of(op, inputs, outputs, {**attributes, "novel": 1}), engine="reference"
        )
