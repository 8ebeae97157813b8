"""The quantized models of benchmarks/zoo, which `make zoo` writes."""

from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import tenfold
from tenfold.dialects.text import new_context, print_module
from tenfold.frontend.sources import load_module
from tenfold.transforms.optimize import Optimize
from tests.backend.folders import COMPILERS, Toolchain

pytestmark = pytest.mark.zoo

ZOO = Path(__file__).parents[2] / "benchmarks" / "zoo"


@pytest.mark.parametrize(
    ("name", "original"),
    [
        ("resnet50_qdq", "resnet50"),
        *((f"mobilenet_v2_{kind}", "mobilenet_v2") for kind in ("qdq", "qoperator_int8")),
        *((f"minilm_{kind}", "minilm") for kind in ("int8", "fused_int8", "four_bits")),
    ],
)
@pytest.mark.parametrize("compiler", COMPILERS)
def test_as_close_to_the_float_model_as_onnxruntime(name, original, compiler, monkeypatch):
    monkeypatch.setenv("CC", Toolchain("native", compiler).command)
    exact = onnxruntime.SessionOptions()
    exact.add_session_config_entry("session.x64quantprecision", "1")
    peer = onnxruntime.InferenceSession(ZOO / f"{name}.onnx", exact)
    floats = onnxruntime.InferenceSession(ZOO / f"{original}.onnx")
    model = tenfold.compile(ZOO / f"{name}.onnx")
    for which in "inputs", "alt":
        feeds = dict(np.load(ZOO / f"{name}.{which}.npz"))
        truth, ours, theirs = (runner.run(None, feeds)[0] for runner in (floats, model, peer))
        assert np.linalg.norm(ours - truth) <= 1.1 * np.linalg.norm(theirs - truth)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("resnet50_qdq", {"nn.integer_conv": 53, "nn.integer_matmul": 1, "nn.transpose": 1}),
        ("minilm_int8", {"nn.integer_matmul": 36, "nn.attention": 6, "nn.gelu": 6}),
    ],
)
def test_what_optimize_leaves(name, expected):
    module = load_module(ZOO / f"{name}.onnx")
    Optimize().apply(new_context(), module)
    counts, once = Counter(op.name for op in module.walk()), print_module(module)
    assert {op: counts[op] for op in expected} == expected
    assert counts["nn.conv"] == counts["nn.matmul"] == 0
    Optimize().apply(new_context(), module)
    assert print_module(module) == once
