"""Built folders, copied caches, several targets, and runs that are cancelled."""

import json
import os
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import tenfold
from tenfold.support import host
from tenfold.support.container import limits
from tenfold.tools.main import main
from tests.backend.folders import STRICT, Toolchain, call, export, need
from tests.frontend.models import model
from tests.generation import tiny

X = np.linspace(-1, 1, 300 * 64, dtype=np.float32).reshape(300, 64)
W = np.random.default_rng(0).standard_normal((64, 96), np.float32)
only_x86 = pytest.mark.skipif(host.architecture() != "x86_64", reason="needs x86-64")


def store(folder, weights=W):
    source = model("(float[n, 64] x) => (y) { y = MatMul (x, w) }")
    source.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    folder.mkdir(exist_ok=True)
    (folder / "data").unlink(missing_ok=True)
    onnx.save(source, folder / "model.onnx", save_as_external_data=True, location="data")
    return folder / "model.onnx"


def assert_right(outputs):
    np.testing.assert_allclose(outputs[0], X @ W, 1e-4, 1e-4)


@pytest.fixture
def no_compiler(monkeypatch, tmp_path):
    def remove(cache=None):
        (tmp_path / "a file").touch()
        monkeypatch.setenv("CC", "/no/such/compiler")
        monkeypatch.setenv("TENFOLD_CACHE_DIR", str(cache or tmp_path / "a file" / "cache"))

    return remove


def test_a_built_folder_and_a_pickle_need_no_compiler(tmp_path, no_compiler):
    compiled = tenfold.compile(source := store(tmp_path), threads=1)
    compiled.save(tmp_path / "saved", name="other", build=True)
    assert main(["compile", str(source), "-o", str(tmp_path / "made"), "--build"]) == 0
    pickled = pickle.dumps(compiled)
    source.unlink()
    no_compiler()
    for name, threads in ("saved", 2), ("made", 1):
        assert_right((loaded := tenfold.load(tmp_path / name, threads=threads)).run(None, {"x": X}))
    for each in pickled, pickle.dumps(loaded):
        assert_right(pickle.loads(each).run(None, {"x": X}))


@pytest.mark.parametrize("pattern", ["*.so", "model.c"])
def test_a_library_that_does_not_suit_is_rebuilt_or_refused(tmp_path, no_compiler, pattern):
    export(store(tmp_path), folder := tmp_path / "out", build=True)
    (file,) = folder.glob(pattern)
    file.write_bytes(file.read_bytes()[:900] if pattern == "*.so" else file.read_bytes() + b"\n")
    assert_right(tenfold.load(folder).run(None, {"x": X}))
    no_compiler()
    with pytest.raises(tenfold.BuildError, match="library that came with the model"):
        tenfold.load(folder)


def test_saving_again_leaves_one_library(tmp_path):
    for weights in W[:, :5], W:
        export(store(tmp_path, weights), tmp_path / "out", build=True)
        outputs = tenfold.load(tmp_path / "out").run(None, {"x": X})
    assert_right(outputs)
    assert len(list((tmp_path / "out").glob("*.so"))) == 1


def test_a_decoder_ships_built(tmp_path, no_compiler):
    folder = tiny.hugging_face_folder(tmp_path / "source")
    assert main(["compile", str(folder), "-o", str(tmp_path / "out"), "--build"]) == 0
    shutil.rmtree(folder)
    no_compiler()
    decoder = tenfold.Decoder(tmp_path / "out")
    tiny.assert_close(decoder.feed([5, 6, 7]), tiny.logits_of(tiny.decoder(), [5, 6, 7])[-1])
    with pytest.raises(tenfold.InputError, match="exceed 700"):
        decoder.feed([1] * 800)


def test_a_copied_cache_serves_without_a_compiler(tmp_path, monkeypatch, no_compiler):
    (old := tmp_path / "old").mkdir()
    monkeypatch.setenv("TENFOLD_CACHE_DIR", str(old / "cache"))
    tenfold.compile(store(old / "model"), threads=1)
    shutil.copytree(old, new := tmp_path / "new")
    shutil.rmtree(old)
    for file in new.rglob("*"):
        os.utime(file, (0, 0))
    no_compiler(new / "cache")
    (tmp_path / "packages" / "unrelated-1.0.dist-info").mkdir(parents=True)
    program = """import os, sys, numpy, tenfold
model, feeds = tenfold.compile(sys.argv[1], threads=2), {"x": numpy.ones((300, 64), "f")}
model.run(None, feeds)
if not os.fork():
    print(model.run(None, feeds)[0][0, 0], "xdsl" in sys.modules, flush=True)
    os._exit(0)
os.wait()"""
    path = os.pathsep.join([str(tmp_path / "packages"), os.environ.get("PYTHONPATH", "")])
    printed = call(
        sys.executable,
        "-c",
        program,
        new / "model/model.onnx",
        env=os.environ | {"PYTHONPATH": path},
    )
    assert (
        float(printed.split()[0]) == pytest.approx(W[:, 0].sum()) and printed.split()[1] == "False"
    )
    (new / "model/data").write_bytes((W + 1).tobytes())
    os.utime(new / "model/data", (0, 0))
    with pytest.raises(tenfold.BuildError, match="C compiler"):
        tenfold.compile(new / "model/model.onnx")


TARGETS = "x86-64-v4,x86-64-v3,generic"


@only_x86
def test_several_targets_share_what_is_packed_alike(tmp_path):
    compiled = tenfold.compile(source := store(tmp_path), target=TARGETS)
    assert_right(compiled.run(None, {"x": X}))
    assert len(compiled.profile({"x": X}, runs=1)) == 1

    def size(target):
        return (export(source, tmp_path / "out", target) / "model.weights").stat().st_size

    assert size("x86-64-v4-vnni,x86-64-v4") == size("x86-64-v4")
    assert json.loads((tmp_path / "out/model.json").read_text())["target"] == "x86-64-v4"


@pytest.mark.parametrize(
    ("targets", "message"),
    [("generic,x86-64-v3", "best target first"), ("x86-64-v3,x86-64-v4", "best target first"), ("aarch64,x86-64-v3", "one architecture"), ("x86-64-v3,", "no target ''")],
)  # fmt: skip
def test_lists_that_make_no_sense(tmp_path, targets, message):
    with pytest.raises(tenfold.InputError, match=message):
        export(store(tmp_path), tmp_path / "out", targets)


@pytest.mark.slow
@only_x86
@pytest.mark.parametrize(
    ("processor", "target"), [("Haswell", "x86-64-v3"), ("Nehalem", "generic")]
)
def test_each_processor_gets_its_best_target(tmp_path, processor, target):
    need("qemu-x86_64")
    folder = Toolchain().make(export(store(tmp_path), tmp_path / "out", TARGETS))
    (folder / "which.c").write_text(
        '#include <stdio.h>\n#include "model.h"\nint main(void) { puts(model_info()->target); }'
    )
    call("cc", "which.c", "libmodel.a", "-lm", "-o", "which", cwd=folder)
    qemu = "qemu-x86_64", "-cpu", processor
    assert call(*qemu, folder / "which") == f"{target}\n"
    np.save(folder / "x.npy", X)
    call(*qemu, "./model_run", "model.weights", "x.npy", "y.npy", cwd=folder)
    assert_right([np.load(folder / "y.npy")])


@pytest.mark.slow
@only_x86
def test_windows(tmp_path):
    need("wine")
    folder = export(store(tmp_path), tmp_path / "out", "x86-64-v3,generic", embed_weights=True)
    Toolchain("x86-64-v3", "zig", system="windows-gnu").make(folder)
    np.save(folder / "é字.npy", X)
    settings = {"WINEPREFIX": str(tmp_path / "wine"), "WINEDEBUG": "-all", "LC_ALL": "C.UTF-8"}
    environment = os.environ | settings | {"TENFOLD_THREADS": "3"}
    call(
        "wine", *folder.glob("model_run.exe"), "-", "é字.npy", "y.npy", cwd=folder, env=environment
    )
    assert_right([np.load(folder / "y.npy")])


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["gcc", "zig"])
def test_embedded_weights_under_link_time_optimization(tmp_path, compiler):
    toolchain = Toolchain(compiler=compiler, flags="-flto")
    folder = export(store(tmp_path), tmp_path / "out", embed_weights=True)
    call(
        *toolchain.command.split(),
        "-std=c11",
        "-O2",
        "-flto",
        *folder.glob("*.c"),
        "-lm",
        "-o",
        "model_run",
        cwd=folder,
    )
    assert_right(toolchain.run(folder, {"x": X}, weights="-"))
    (folder / "model_run").unlink()
    if compiler == "gcc":
        toolchain.make(folder)
        call(
            "cc",
            "-flto",
            folder / "model_run.o",
            folder / "libmodel.a",
            "-lm",
            "-o",
            "elsewhere",
            cwd=tmp_path,
        )
        assert_right(toolchain.run(folder, {"x": X}, weights="-", program=tmp_path / "elsewhere"))


ENDLESS = """(float[n] x, bool go) => (y) <float half = {0.5}> {
    y = Loop ("", go, x) <body = b (i, c, v) => (on, w) { w = Mul (v, half) on = Identity (go) }> }"""


def test_ctrl_c_ends_an_endless_loop_and_leaves_the_model_usable(tmp_path):
    onnx.save(model(ENDLESS), tmp_path / "model.onnx")
    program = """import os, signal, sys, threading, tenfold
signal.signal(signal.SIGINT, signal.default_int_handler)
model = tenfold.compile(sys.argv[1])
for _ in range(2):
    try:
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        model.run(None, {"x": [1], "go": True})
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        print(model.run(None, {"x": [3], "go": False})[0])"""
    assert call(sys.executable, "-c", program, tmp_path / "model.onnx", timeout=300) == "[3.]\n" * 2


@pytest.mark.slow
def test_c_cancels_inside_a_kernel(tmp_path):
    folder = Toolchain().make(export(store(tmp_path), tmp_path / "out", embed_weights=True))
    call(
        "cc",
        *STRICT.split(),
        "-I.",
        Path(__file__).with_name("cancel.c"),
        "libmodel.a",
        "-lm",
        cwd=folder,
    )
    assert call(folder / "a.out") == "cancelled, with the last row unwritten; then it ran\n"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cgroup": "0::/a/b", "a/cpu.max": "150000 100000", "a/b/cpu.max": "max 100000", "a/b/memory.max": "4096"}, (1.5, 4096)),
        ({"cgroup": "3:cpu,cpuacct:/docker/1\n2:memory:/docker/1", "cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000", "memory/memory.limit_in_bytes": "8192"}, (0.5, 8192)),
        ({"cgroup": "1:cpu:/", "cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, (2**62, 2**62)),
        ({}, (2**62, 2**62)),
    ],
)  # fmt: skip
def test_the_limits_of_a_container(tmp_path, monkeypatch, files, expected):
    for name, text in files.items():
        file = tmp_path / ("proc/self" if name == "cgroup" else "sys/fs/cgroup") / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text + "\n")
    assert limits(tmp_path) == expected
    monkeypatch.setattr(host, "limits", lambda: limits(tmp_path))
    assert host.cores() <= expected[0] + 0.5 and host.memory.__wrapped__() <= expected[1]
