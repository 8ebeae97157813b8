"""A stamp holds for as long as its file's contents do, whatever the file's times say."""

import os
import shutil
import time

import numpy as np
import onnx
import pytest

import tenfold
from tenfold.support import stamps
from tests.frontend.models import model


@pytest.fixture
def file(tmp_path):
    (tmp_path / "data").write_bytes(b"old")
    return tmp_path / "data"


@pytest.fixture
def later(monkeypatch):
    """No file is young."""
    monkeypatch.setattr(time, "time_ns", lambda now=time.time_ns: now() + 60 * 10**9)


def test_a_write_within_the_same_tick(file, monkeypatch):
    status = stamps._status(file)
    monkeypatch.setattr(stamps, "_status", lambda _: status)
    monkeypatch.setattr(time, "time_ns", lambda: status[2])
    known = stamps.stamp(file)
    assert stamps.renewed(file, known)
    file.write_bytes(b"new")
    assert not stamps.renewed(file, known)


def test_a_second_write_to_a_mapped_page(file, later):
    mapped = np.memmap(file, np.uint8, "r+")
    mapped += 1
    known = stamps.with_digest(file, stamps.stamp(file))
    while True:  # Until the file system's clock has moved on.
        (clock := file.with_name("clock")).touch()
        if clock.stat().st_ctime_ns > known.status[2]:
            break
    mapped += 1
    assert not stamps.renewed(file, known)


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="this is for Linux")
def test_a_write_to_a_mapped_file_in_memory(later):
    with open(os.memfd_create("data"), "wb", buffering=0) as opened:
        opened.write(b"old")
        mapped = np.memmap(file := f"/proc/self/fd/{opened.fileno()}", np.uint8, "r+")
        mapped += 1
        known = stamps.stamp(file)
        mapped += 1
        assert not stamps.renewed(file, known)


def test_a_young_file_is_read_only_until_it_has_settled(file, monkeypatch):
    monkeypatch.setattr(stamps, "_is_in_memory", lambda _: False)
    clock = [file.stat().st_ctime_ns]
    monkeypatch.setattr(time, "time_ns", lambda: clock[0])
    young = stamps.stamp(file)
    clock[0] += 60 * 10**9
    settled = stamps.renewed(file, young)
    monkeypatch.setattr(stamps.io, "FileIO", None)
    assert stamps.renewed(file, settled) == settled != young


def test_a_copy_holds_and_a_file_that_was_missing_does_not(file, later):
    known = stamps.with_digest(file, stamps.stamp(file))
    missing = stamps.stamp(copy := file.with_name("copy"))
    assert stamps.renewed(copy, missing)
    shutil.copy(file, copy)
    assert stamps.renewed(copy, known) and not stamps.renewed(copy, missing)


@pytest.mark.parametrize("engine", ["c", "reference"])
def test_the_cases_of_a_model_have_the_same_external_data(tmp_path, engine):
    source = model(
        "(float[256] x, float k) => (y) <float k = {2}> { s = Mul (x, k) y = Add (s, w) }"
    )
    source.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(256, "f4"), "w"))
    onnx.save(source, path := tmp_path / "m.onnx", save_as_external_data=True, location="w.bin")
    tenfold.compile(path, engine=engine)
    compiled, x = tenfold.compile(path, engine=engine), np.ones(256, "f4")
    np.full(256, 7, "f4").tofile(tmp_path / "w.bin")
    with pytest.raises(tenfold.ModelError, match=r"w\.bin: .* has changed since"):
        compiled.run(None, {"x": x, "k": 5})
    assert compiled.run(None, {"x": x})[0][0] == 3
