"""The folders of real models, built as their users would."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from tests.backend.folders import STRICT, Toolchain, call, export, need

pytestmark = pytest.mark.zoo

ZOO = Path(__file__).parents[2] / "benchmarks" / "zoo"


@pytest.mark.parametrize("name", ["unfold", "mobilenet_v2", "minilm", "resblock"])
@pytest.mark.parametrize(
    ("toolchain", "tool"),
    [
        (Toolchain("native", "gcc"), "make"),
        (Toolchain("native", "clang"), "cmake"),
        (Toolchain("generic", "gcc"), "make"),
        (Toolchain("aarch64", "gcc"), "make"),
        (Toolchain("aarch64-dotprod", "clang"), "make"),
    ],
    ids=str,
)
def test_model_run_matches_onnxruntime(name, toolchain, tool, tmp_path):
    need(tool)
    export(ZOO / f"{name}.onnx", tmp_path, toolchain.target)
    if tool == "make":
        toolchain.make(tmp_path)
    else:
        settings = f"-DCMAKE_C_COMPILER={toolchain.command}", f"-DCMAKE_C_FLAGS={STRICT}"
        call("cmake", "-B", "build", "-DCMAKE_RUNTIME_OUTPUT_DIRECTORY=..", *settings, cwd=tmp_path)
        call("cmake", "--build", "build", "-j2", cwd=tmp_path)
    session = onnxruntime.InferenceSession(ZOO / f"{name}.onnx")
    for sample in "inputs", "alt":
        feeds = dict(np.load(ZOO / f"{name}.{sample}.npz"))
        outputs = toolchain.run(tmp_path, feeds, threads=2)
        for found, wanted in zip(outputs, session.run(None, feeds), strict=True):
            np.testing.assert_allclose(found, wanted, 0, 2e-4 * np.abs(wanted).max(), strict=True)


def test_resnet50_has_little_code(tmp_path):
    need("strip")
    Toolchain().make(export(ZOO / "resnet50.onnx", tmp_path))
    call("strip", tmp_path / "model_run")
    assert (tmp_path / "model_run").stat().st_size < 300_000
