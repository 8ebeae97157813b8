"""A loaded model is checked, stands apart from its folder, and leaves nothing behind."""

import gc
import json
import os
import pickle
import shutil
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import tenfold
from tests.backend.folders import Toolchain, call
from tests.backend.test_shipping import ENDLESS
from tests.frontend.models import model


def table(rows, value, op="Neg"):
    source = model(f"(int64[n] i) => (y) {{ a = Gather (w, i) y = {op} (a) }}")
    weights = value + np.arange(rows, dtype=np.float32)
    source.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    return tenfold.compile(source, threads=1)


SMALL, LARGE = 1000, 10**6
"""Weights that are copied to memory, and to a file."""


def last(loaded):
    return loaded.run(None, {"i": [-1]})[0].item()


DAMAGES = {
    "half is zeros": lambda data: data[: len(data) // 2].ljust(len(data), b"\0"),
    "the first bit": lambda data: data[:64] + bytes([data[64] ^ 1]) + data[65:],
    "the last bit": lambda data: data[:-1] + bytes([data[-1] ^ 128]),
    "two blocks swapped": lambda data: data[:64] + data[128:192] + data[64:128] + data[192:],
    "no checksum": lambda data: data[:56] + bytes(8) + data[64:],
}


@pytest.fixture(scope="module", params=[SMALL, LARGE])
def made(request, tmp_path_factory):
    table(request.param, 0).save(folder := tmp_path_factory.mktemp("made"), build=True)
    return Toolchain().make(folder), request.param


def assert_refused(made, weights, message, tmp_path):
    shutil.copytree(made[0], folder := tmp_path / "damaged")
    (folder / "model.weights").write_bytes(weights)
    with pytest.raises(tenfold.ModelError, match=message):
        tenfold.load(folder)
    done = Toolchain().attempt(folder, {"i": np.array([1])})
    assert done.returncode == 1 and message in done.stderr


def test_the_checksum_is_the_documented_one(made):
    folder, rows = made
    data = (folder / "model.weights").read_bytes()
    checksum = zlib.crc32(data[64:])
    assert data[56:64] == b"CRC:" + checksum.to_bytes(4, "little")
    assert json.loads((folder / "model.json").read_text())["checksum"] == checksum
    assert Toolchain().run(folder, {"i": np.array([-1])}) == [1 - rows]


@pytest.mark.parametrize("damage", DAMAGES)
def test_damaged_weights_are_refused(made, damage, tmp_path):
    data = DAMAGES[damage]((made[0] / "model.weights").read_bytes())
    assert_refused(made, data, "the weights are damaged", tmp_path)


def test_retrained_weights_are_refused(made, tmp_path):
    table(made[1], 5).save(tmp_path / "other")
    data = (tmp_path / "other/model.weights").read_bytes()
    assert_refused(made, data, "belong to another model", tmp_path)


@pytest.mark.parametrize("rows", [SMALL, LARGE])
def test_a_model_survives_its_files(tmp_path, monkeypatch, rows):
    table(rows, 0, "Abs").save(tmp_path, build=True)
    gc.collect()  # The library is now loaded from the folder.
    monkeypatch.setenv("CC", "false")
    loaded = tenfold.load(tmp_path)
    for file in tmp_path.iterdir():
        file.write_bytes(b"\xff" * 100)
    assert last(loaded) == last(pickle.loads(pickle.dumps(loaded))) == rows - 1


@pytest.mark.parametrize("has_memory_files", [True, False])
def test_libraries_under_one_name_stay_apart(tmp_path, monkeypatch, has_memory_files):
    if not has_memory_files:
        monkeypatch.delattr(os, "memfd_create", raising=False)
    pickles = [pickle.dumps(table(SMALL, 0.5, op)) for op in ("Floor", "Ceil", "Sign")]
    gc.collect()
    assert [last(each) for each in list(map(pickle.loads, pickles))] == [999, 1000, 1]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("way", ["unpickle", "load", "compile"])
def test_models_that_are_dropped_leave_nothing(tmp_path, monkeypatch, way):
    def held():
        gc.collect()
        mapped = [line for line in Path("/proc/self/maps").read_text().splitlines() if "/" in line]
        return len(mapped), len(os.listdir("/proc/self/fd")), os.listdir(temporary)

    def opened(op):
        if way == "unpickle":
            return pickle.loads(pickles[op])
        return tenfold.load(tmp_path / op, threads=1) if way == "load" else table(LARGE, 0, op)

    expected, pickles = {"Neg": 1 - LARGE, "Sign": 1, "Abs": LARGE - 1}, {}
    for op in expected:
        table(LARGE, 0, op).save(tmp_path / op, build=True)
        pickles[op] = pickle.dumps(table(LARGE, 0, op))
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    opened("Neg")
    before = held()
    for op in [*expected] * 3:
        assert last(opened(op)) == expected[op]
    assert held() == before


def test_ctrl_c_with_a_handler_that_chains(tmp_path):
    onnx.save(model(ENDLESS), tmp_path / "model.onnx")
    program = """import faulthandler, os, signal, sys, threading, tenfold
signal.signal(signal.SIGINT, signal.default_int_handler)
model = tenfold.compile(sys.argv[1])
def endless():
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
    model.run(None, {"x": [1], "go": True})
def register(number):
    faulthandler.register(number, all_threads=False, chain=True)
for change in [faulthandler.unregister, register] * 2:
    change(signal.SIGINT)
    for action in lambda: signal.raise_signal(signal.SIGINT), endless:
        try:
            action()
        except KeyboardInterrupt:
            print(model.run(None, {"x": [3], "go": False})[0])"""
    assert call(sys.executable, "-c", program, tmp_path / "model.onnx", timeout=300) == "[3.]\n" * 8
