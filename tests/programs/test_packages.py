"""Packages that were written for onnxruntime give the same results on tenfold.onnxruntime."""

import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pytest

from tests.backend.folders import call, need

pytestmark = pytest.mark.zoo

ROOT = Path(__file__).parents[2]
PACKAGES = "rapidocr", "magika", "faster-whisper", "fastembed", "piper-tts"
PACKAGES += "optimum-onnx", "sentence-transformers", "onnx-asr", "kokoro-onnx"
PROGRAMS = """rapidocr magika faster_whisper fastembed piper optimum_encoder optimum_t5 optimum_decoder
    sentence_transformers onnx_asr kokoro_onnx"""


@pytest.fixture(scope="module")
def python():
    if not (folder := ROOT / "build" / "packages-venv").exists():
        venv.create(folder, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--quiet"]
    subprocess.run([*pip, *PACKAGES, "onnxruntime", "-e", ROOT], check=True)
    return folder / "bin/python"


@pytest.mark.parametrize("package", PROGRAMS.split())
def test_the_same_results(python, package, tmp_path):
    need("espeak-ng")
    call("espeak-ng", "-w", speech := tmp_path / "speech.wav", "Is anybody there?")
    results = []
    for runtime in "tenfold", "onnxruntime":
        call(
            python,
            Path(__file__).with_name("programs.py"),
            runtime,
            package,
            tmp_path / runtime,
            speech,
        )
        results.append(np.load(tmp_path / f"{runtime}.npz").values())
    for actual, expected in zip(*results, strict=True):
        assert expected.size
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(
                actual, expected, 0, 2e-4 * np.abs(expected).max(), strict=True
            )
        else:
            np.testing.assert_array_equal(actual, expected, strict=True)
