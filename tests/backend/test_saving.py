"""Saving over a folder loses nothing: not to a kill, and none of the user's changes."""

import itertools
import json
import os
import shutil
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from onnx import numpy_helper

import tenfold
from tenfold.frontend.saving import save_module
from tenfold.frontend.sources import load_module
from tenfold.support.files import replacing
from tenfold.tools.main import main
from tests.backend.folders import Toolchain, need
from tests.frontend.models import model
from tests.generation import tiny

pytestmark = pytest.mark.filterwarnings("error:files that may hold changes")

FEEDS = {"x": np.array([[-1, -2]], np.float32)}
OLD, NEW = [[-1.5] * 2], [[-2.25] * 2]


def layer(weight, alpha):
    text = f"(float[1, 2] x) => (y) {{ a = MatMul (x, w) y = LeakyRelu <alpha = {alpha}> (a) }}"
    source = model(text)
    source.graph.initializer.append(numpy_helper.from_array(np.full((2, 2), weight, "f"), "w"))
    return tenfold.compile(source, threads=1)


@pytest.fixture(scope="module")
def old():
    return layer(1, 0.5)


@pytest.fixture(scope="module")
def new():
    return layer(3, 0.25)


def result(folder):
    return tenfold.load(folder, threads=1).run(None, FEEDS)[0].tolist()


def contents(folder):
    return {str(f.relative_to(folder)): f.is_file() and f.read_bytes() for f in folder.rglob("*")}


def append(file, text):
    file.write_bytes(file.read_bytes() + text)


def mode(file):
    return stat.S_IMODE(file.stat().st_mode)


def is_killed(save, steps):
    """Kills a child before that step of those which rename or remove, if it takes so many."""
    counter = itertools.count(1)

    def hook(event, _):
        if event in ("os.rename", "os.remove", "os.rmdir") and next(counter) == steps:
            os.kill(os.getpid(), signal.SIGKILL)

    if not (child := os.fork()):
        try:
            sys.addaudithook(hook)
            save()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return bool(status)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("is_first", [False, True])
def test_a_killed_save_leaves_the_old_model_or_the_new(old, new, tmp_path, is_first):
    need("make")
    old.save(tmp_path / "old", build=True, embed_weights=True)
    new.save(tmp_path / "new", build=True)
    before, after = (contents(tmp_path / name) for name in ("old", "new"))
    outcomes, manifests = [], {("model.json", each["model.json"]) for each in (before, after)}
    for steps in itertools.count(1):
        (folder := tmp_path / str(steps)).mkdir()
        if not is_first:
            shutil.copytree(tmp_path / "old", folder, dirs_exist_ok=True)
        if not is_killed(partial(new.save, folder, build=True), steps):
            break
        try:
            outcomes.append(result(folder))
        except tenfold.ModelError:
            outcomes.append(None)
        if not subprocess.run(["make", "-n"], cwd=folder, capture_output=True).returncode:
            found = contents(folder).items() | manifests
            assert found >= before.items() or found >= after.items()
        old.save(folder, build=True, embed_weights=True)
        assert contents(folder) == before
    assert [key for key, _ in itertools.groupby(outcomes)] == [None if is_first else OLD, NEW]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_killed_import_leaves_the_old_ir_or_the_new(tmp_path):
    def save(weight):
        source = model("(float[100] x) => (y) { y = Mul (x, w) }")
        source.graph.initializer.append(numpy_helper.from_array(np.full(100, weight, "f"), "w"))
        save_module(load_module(source), tmp_path / "m.mlir")

    outcomes = []
    for steps in itertools.count(1):
        save(1)
        if not is_killed(partial(save, 2), steps):
            break
        loaded = tenfold.compile(tmp_path / "m.mlir", engine="reference")
        outcomes.append(loaded.run(None, {"x": np.ones(100, "f")})[0][0])
    assert [key for key, _ in itertools.groupby(outcomes)] == [1, 2]
    assert not list(tmp_path.glob(".m.*"))


def test_a_weight_that_safetensors_cannot_name_is_refused(tmp_path):
    source = model("(float[100] x) => (y) { y = Mul (x, __metadata__) }")
    source.graph.initializer.append(numpy_helper.from_array(np.ones(100, "f"), "__metadata__"))
    with pytest.raises(tenfold.InputError, match="rename it"):
        save_module(load_module(source), tmp_path / "m.mlir")
    assert not list(tmp_path.iterdir())


def test_saves_and_loads_at_once(old, new, tmp_path):
    def save_and_load(compiled):
        compiled.save(tmp_path / "out", build=True)
        return result(tmp_path / "out")

    with ThreadPoolExecutor(4) as executor:
        assert all(each in (OLD, NEW) for each in executor.map(save_and_load, [old, new] * 10))
    listed = json.loads((tmp_path / "out/model.json").read_text())["files"]
    assert sorted(os.listdir(tmp_path / "out")) == listed


def test_the_folder_stays_the_working_directory(old, new, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    old.save(".")
    new.save(tmp_path)
    assert result(".") == NEW


@pytest.mark.parametrize(
    "name", ["Makefile", "model.c", "runtime.h", "weights.c", "model.weights", "model.json"]
)
def test_a_changed_file_is_kept(old, new, tmp_path, name):
    for number in 1, 2:
        old.save(tmp_path, embed_weights=True)
        data = (tmp_path / name).read_bytes()
        mine = data.replace(b'"flags": [', b'"flags": ["-g"') if "json" in name else data + b"\xe9"
        (tmp_path / name).write_bytes(mine)
        with pytest.warns(UserWarning, match=f"tenfold-kept: {name}.{number}$"):
            new.save(tmp_path)
        assert (tmp_path / "tenfold-kept" / f"{name}.{number}").read_bytes() == mine
        assert result(tmp_path) == NEW


def test_line_ends_are_no_change(old, new, tmp_path):
    old.save(tmp_path, build=True)
    for file in tmp_path.iterdir():
        if file.suffix not in (".so", ".weights"):
            file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert result(tmp_path) == OLD
    new.save(tmp_path)
    assert not (tmp_path / "tenfold-kept").exists()


def test_a_folder_without_digests_keeps_all_text_that_differs(old, new, tmp_path):
    old.save(tmp_path, build=True)
    manifest = json.loads((tmp_path / "model.json").read_text())
    del manifest["digests"], manifest["checksum"]
    (tmp_path / "model.json").write_text(json.dumps(manifest))
    append(tmp_path / "Makefile", b"# Mine")
    with pytest.warns(UserWarning, match="tenfold-kept"):
        new.save(tmp_path)
    kept = {file.stem for file in (tmp_path / "tenfold-kept").iterdir()}
    assert kept >= {"Makefile", "model.c", "model.json"}
    assert not kept & {"pool.c", "model.weights", *(n for n in manifest["files"] if ".so" in n)}


def test_edits_travel_with_a_loaded_model_and_stay_the_users(old, new, tmp_path):
    old.save(folder := tmp_path / "out")
    edited = "Makefile", "model.c", "runtime.h"
    for name in edited:
        append(folder / name, b"# caf\xe9\n" if name == "Makefile" else b"/* caf\xe9 */\n")
    mine = {name: (folder / name).read_bytes() for name in edited}
    loaded = tenfold.load(folder)
    loaded.save(tmp_path / "renamed", name="other")
    assert (tmp_path / "renamed/runtime.h").read_bytes().endswith(b"/* caf\xe9 */\n")
    assert result(tmp_path / "renamed") == OLD
    for place in folder, tmp_path / "copy":
        loaded.save(place, build=True)
        assert mine.items() <= contents(place).items()
        with pytest.warns(UserWarning, match="tenfold-kept"):
            new.save(place)
        assert contents(place / "tenfold-kept") == {f"{n}.1": data for n, data in mine.items()}


def test_a_file_whose_settings_were_edited_cannot_get_others(old, tmp_path):
    old.save(tmp_path)
    (tmp_path / "Makefile").write_text("all:\n")
    with pytest.raises(tenfold.BuildError, match="Makefile was edited"):
        tenfold.load(tmp_path).save(tmp_path / "renamed", name="other")


def test_a_language_model_keeps_its_companions_and_no_other_gets_them(new, tmp_path):
    source, out = tiny.hugging_face_folder(tmp_path / "source"), tmp_path / "out"
    (source / "tokenizer.json").write_text('"é"', "utf-8")
    assert main(["compile", str(source), "-o", str(out)]) == 0
    (out / "chat_template.jinja").write_text("mine")
    names = "config.json", "tokenizer.json", "chat_template.jinja"
    companions = {name: (out / name).read_bytes() for name in names}
    for place in out, tmp_path / "copy":
        tenfold.load(out).save(place)
        assert companions.items() <= contents(place).items()
    with pytest.warns(UserWarning, match=r"tenfold-kept: chat_template\.jinja\.1$"):
        new.save(out)
    assert not companions.keys() & contents(out).keys()


@pytest.fixture
def usual_umask():
    earlier = os.umask(0o022)
    yield
    os.umask(earlier)


@pytest.mark.usefixtures("usual_umask")
def test_a_folder_keeps_its_modes(old, new, tmp_path):
    old.save(tmp_path, build=True)
    assert {mode(file) for file in tmp_path.iterdir()} == {0o644}
    modes = {"model.weights": 0o600, "model.c": 0o440, "*.so": 0o750, "Makefile": 0o664}
    for pattern, bits in modes.items():
        next(tmp_path.glob(pattern)).chmod(bits)
    new.save(tmp_path, build=True, embed_weights=True)
    modes["weights.c"] = 0o600
    assert {pattern: mode(*tmp_path.glob(pattern)) for pattern in modes} == modes


@pytest.mark.usefixtures("usual_umask")
@pytest.mark.parametrize("bits", [None, 0o600, 0o440, 0o775])
def test_a_replaced_file_keeps_its_mode_and_is_private_meanwhile(tmp_path, bits):
    if bits:
        (tmp_path / "file").touch()
        (tmp_path / "file").chmod(bits)
    with replacing(tmp_path / "file") as file:
        file.write_text("secret")
        assert mode(file) == (0o600 if bits else 0o644)
    assert mode(tmp_path / "file") == (bits or 0o644)


@pytest.mark.slow
def test_make_follows_a_save(old, new, tmp_path):
    for compiled, expected in (old, OLD), (new, NEW):
        compiled.save(tmp_path)
        assert Toolchain().run(Toolchain().make(tmp_path), FEEDS)[0].tolist() == expected
