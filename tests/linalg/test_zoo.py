"""The models of benchmarks/zoo, exported."""

import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

from tenfold.dialects.nn.function import input_names, main_function
from tenfold.frontend.sources import load_module
from tests.linalg.upstream import check_mlir_accepts, with_iree
from tests.zoo.test_zoo import HOLDS, ZOO, feeds_of

pytestmark = pytest.mark.zoo


@pytest.mark.parametrize("before", ["", "optimize,"], ids=["imported", "optimized"])
@pytest.mark.parametrize("name", [*HOLDS, "piper", "minilm_int8", "resnet50_qdq"])
def test_mlir_accepts_it(name, before, tmp_path):
    command = [sys.executable, "-m", "tenfold.tools.opt", ZOO / f"{name}.onnx"]
    output = tmp_path / "model.mlir"
    subprocess.run([*command, "-p", f"{before}convert-nn-to-linalg", "-o", output], check=True)
    check_mlir_accepts(output)
    output.unlink()


@pytest.mark.parametrize("before", ["", "optimize"], ids=["imported", "optimized"])
@pytest.mark.parametrize("name", ["resblock", "unfold", "mobilenet_v2", "minilm"])
def test_iree_matches_onnxruntime_at_both_shapes(name, before):
    module = load_module(ZOO / f"{name}.onnx")
    run, session = with_iree(module, before), onnxruntime.InferenceSession(ZOO / f"{name}.onnx")
    for feeds in feeds_of(name), feeds_of(name, "alt"):
        actual = run([feeds[name] for name in input_names(main_function(module))])
        for found, wanted in zip(actual, session.run(None, feeds), strict=True):
            np.testing.assert_allclose(found, wanted, 0, 2e-4 * np.abs(wanted).max(), strict=True)
