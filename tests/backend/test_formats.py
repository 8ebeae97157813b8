"""What version 1 stored must keep opening. Never change the files in version_1."""

import json
import re
import shutil
from pathlib import Path

import pytest

import tenfold
from tenfold.runtime.code import PLATFORM, Code, support_file
from tenfold.runtime.signature import State
from tests.backend import programs
from tests.backend.folders import export

STORED = Path(__file__).parent / "version_1"


def test_a_stored_folder_runs(tmp_path):
    """With today's support files, which is what `save` gives to a folder that was loaded."""
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    for name in "arithmetic.h", "runtime.c", "runtime.h", "tenfold.h":
        platform = support_file(PLATFORM)  # The stored manifest does not list it.
        (tmp_path / name).write_text(support_file(name).replace(f'#include "{PLATFORM}"', platform))
    model, feeds = tenfold.load(tmp_path), {"x": [[1, 2, 3]] * 2}
    assert list(map(str, model.inputs + model.outputs)) == [f"'{n}': float32[n, 3]" for n in "xy"]
    assert model.run(None, feeds)[0].tolist() == [[11, 22, 33]] * 2
    assert model.profile(feeds, runs=1)[0].traffic == 60


def test_weights_are_written_as_they_were(tmp_path):
    new = (export(programs.repeat("generic"), tmp_path) / "model.weights").read_bytes()
    old = (STORED / "model.weights").read_bytes()
    assert new[:24] + new[56:] == old[:24] + old[56:]


@pytest.mark.parametrize("file", ["model.mlir", "loops.mlir"])
def test_stored_ir_runs(file):
    model = tenfold.compile(STORED / file, engine="loop")
    assert model.run(None, {"x": [[1, 2, 3]]})[0].tolist() == [[11, 22, 33]]


@pytest.mark.parametrize("file", ["stream.mlir", "stream_loops.mlir"])
def test_stored_ir_with_state_and_variables_runs(file):
    model = tenfold.compile(STORED / file, engine="loop")
    stream = model.stream()
    assert stream.run(None, {"x": [1]})[0].tolist() == [-1, 1]
    assert stream.run(None, {"x": [2, 3]})[0].tolist() == [1, 2, 3, -2, -3, 2, 3]
    assert model.metadata == {"unit": "volts"}


def test_the_stored_manifest_of_a_built_stream_for_two_targets_is_read():
    code = Code(json.loads((STORED / "stream.json").read_text()), {})
    assert code.signature.states == (State("past", "present", 0, "state_length", (0,)),)
    assert code.signature.metadata == {"unit": "volts"}
    assert {call.target for call in code.calls} == {"x86-64-v3", "generic"}
    assert re.fullmatch(r"model\.[0-9a-f]{16}\.so", code.library_name)
    assert code.library_name in code.manifest["files"]
