"""The folders of real models, built as their users would."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import tenfold
from tenfold.support import host
from tests.backend.folders import STRICT, Toolchain, call, export, need

pytestmark = pytest.mark.zoo

ZOO = Path(__file__).parents[2] / "benchmarks" / "zoo"


def matches_onnxruntime(name, run):
    session = onnxruntime.InferenceSession(ZOO / f"{name}.onnx")
    for sample in "inputs", "alt":
        feeds = dict(np.load(ZOO / f"{name}.{sample}.npz"))
        for found, wanted in zip(run(feeds), session.run(None, feeds), strict=True):
            np.testing.assert_allclose(found, wanted, 0, 2e-4 * np.abs(wanted).max(), strict=True)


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
    matches_onnxruntime(name, partial(toolchain.run, tmp_path, threads=2))


@pytest.mark.parametrize("name", ["mobilenet_v2", "minilm"])
def test_webassembly_under_node(name, tmp_path):
    toolchain = Toolchain("wasm32-simd128", "zig", system="wasi")
    toolchain.make(export(ZOO / f"{name}.onnx", tmp_path, toolchain.target))
    matches_onnxruntime(name, partial(toolchain.run, tmp_path))


@pytest.mark.skipif(host.architecture() != "x86_64", reason="the example is for x86-64")
@pytest.mark.parametrize("name", ["unfold", "mobilenet_v2", "minilm", "resblock", "unet"])
def test_a_plugins_target_runs_them_in_vector_code(name, tmp_path):
    need("objdump")
    plugin = Path(__file__).parents[2] / "examples" / "targets" / "sse42.py"
    tenfold.compile(ZOO / f"{name}.onnx", target="x86-64-v2", plugins=[plugin]).save(tmp_path)
    matches_onnxruntime(name, partial(tenfold.load(tmp_path).run, None))
    call("make", "-j2", "libmodel.a", cwd=tmp_path)
    text = call("objdump", "-dr", tmp_path / "libmodel.a")
    assert text.count("\tmulps") > 4 * text.count("\tmulss")
    assert not re.search(r"%[yz]mm|\bfmaf\b", text)


def test_resnet50_has_little_code(tmp_path):
    need("strip")
    Toolchain().make(export(ZOO / "resnet50.onnx", tmp_path))
    call("strip", tmp_path / "model_run")
    assert (tmp_path / "model_run").stat().st_size < 300_000
