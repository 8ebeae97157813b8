"""What version 1 stored must keep opening. Never change the files in version_1.

There, first_release has the runtime of the folder around it. second_release has what that release
made of its network.onnx and of stream.mlir, for the target generic.
"""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import tenfold
from tenfold.ir.signature import State
from tenfold.runtime.code import Code
from tests.backend import programs
from tests.backend.folders import Toolchain, export

STORED = Path(__file__).parent / "version_1"
SECOND = STORED / "second_release"
IMAGES = {"x": np.random.default_rng(0).standard_normal((5, 3, 4, 4), np.float32)}


def assert_is_the_networks(outputs):
    expected = ReferenceEvaluator(str(SECOND / "network.onnx")).run(None, IMAGES)
    np.testing.assert_allclose(outputs, expected, 1e-5)


def assert_streams(model):
    stream = model.stream()
    assert stream.run(None, {"x": [1]})[0].tolist() == [-1, 1]
    assert stream.run(None, {"x": [2, 3]})[0].tolist() == [1, 2, 3, -2, -3, 2, 3]
    assert model.metadata == {"unit": "volts"}


def test_a_stored_folder_runs(tmp_path):
    shutil.copytree(STORED / "first_release", tmp_path, dirs_exist_ok=True)
    for name in "model.c", "model.json", "model.weights":
        shutil.copy(STORED / name, tmp_path)
    model, feeds = tenfold.load(tmp_path), {"x": [[1, 2, 3]] * 2}
    assert list(map(str, model.inputs + model.outputs)) == [f"'{n}': float32[n, 3]" for n in "xy"]
    assert model.run(None, feeds)[0].tolist() == [[11, 22, 33]] * 2
    assert model.profile(feeds, runs=1)[0].traffic == 60


def test_weights_are_written_as_they_were(tmp_path):
    new = (export(programs.repeat("generic"), tmp_path) / "model.weights").read_bytes()
    old = (STORED / "model.weights").read_bytes()
    assert new[:24] + new[64:] == old[:24] + old[64:]


@pytest.mark.parametrize("file", ["model.mlir", "loops.mlir"])
def test_stored_ir_runs(file):
    model = tenfold.compile(STORED / file, engine="loop")
    assert model.run(None, {"x": [[1, 2, 3]]})[0].tolist() == [[11, 22, 33]]


@pytest.mark.parametrize("file", ["stream.mlir", "stream_loops.mlir"])
def test_stored_ir_with_state_and_variables_runs(file):
    assert_streams(tenfold.compile(STORED / file, engine="loop"))


def test_a_whole_stored_folder_runs_and_can_be_saved_again(tmp_path):
    model = tenfold.load(SECOND / "network")
    assert_is_the_networks(model.run(None, IMAGES))
    model.save(tmp_path)
    assert_is_the_networks(tenfold.load(tmp_path).run(None, IMAGES))


@pytest.mark.parametrize("stored", ["network", "stream"])
def test_a_stored_folder_keeps_its_own_runtime_under_another_name(stored, tmp_path):
    tenfold.load(SECOND / stored).save(tmp_path, name="other", embed_weights=True)
    assert (tmp_path / "runtime.c").read_bytes() == (SECOND / stored / "runtime.c").read_bytes()
    toolchain = Toolchain("generic")
    assert (toolchain.make(tmp_path) / "libother.a").exists()
    if stored == "stream":
        assert_streams(tenfold.load(tmp_path))
    else:
        assert_is_the_networks(toolchain.run(tmp_path, IMAGES))


def test_a_stored_folder_builds_by_itself(tmp_path):
    shutil.copytree(SECOND / "network", tmp_path, dirs_exist_ok=True)
    toolchain = Toolchain("generic")
    assert_is_the_networks(toolchain.run(toolchain.make(tmp_path), IMAGES))


def test_a_stored_folder_with_a_stream_runs():
    assert_streams(tenfold.load(SECOND / "stream"))


@pytest.mark.parametrize("engine", ["loop", "c"])
@pytest.mark.parametrize(
    "stage", ["imported", "optimized", "scheduled", "bufferized", "expanded", "lowered"]
)
def test_stored_ir_of_each_stage_runs(stage, engine):
    model = tenfold.compile(SECOND / f"{stage}.mlir", engine=engine, target="generic")
    assert_is_the_networks(model.run(None, IMAGES))
    assert model.metadata == {"unit": "volts"}


def test_the_stored_manifest_of_a_built_stream_for_two_targets_is_read():
    code = Code(json.loads((STORED / "stream.json").read_text()), {})
    assert code.signature.states == (State("past", "present", 0, "state_length", (0,)),)
    assert code.signature.metadata == {"unit": "volts"}
    assert {call.target for call in code.calls} == {"x86-64-v3", "generic"}
    assert re.fullmatch(r"model\.[0-9a-f]{16}\.so", code.library_name)
    assert code.library_name in code.manifest["files"]
