"""The compiled folder, as a C programmer meets it."""

import os
import re
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import tenfold
from tenfold.backend import folder as folders
from tenfold.backend.templates import configured
from tenfold.ir.signature import dims_of
from tenfold.runtime.code import Code
from tests.backend import programs
from tests.backend.folders import (
    MEMORY_SANITIZERS,
    STRICT,
    THREAD_SANITIZER,
    Toolchain,
    call,
    export,
    need,
)

HERE = Path(__file__).parent
NATIVE = Toolchain()
FEEDS = programs.matmul_feeds(m=120)
PRODUCT = FEEDS["x"] @ FEEDS["w"]
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def product(tmp_path_factory):
    folder = tmp_path_factory.mktemp("product") / "with space"
    return NATIVE.make(export(programs.matmul("native"), folder, name="product"))


@pytest.fixture(scope="module")
def repeat(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repeat")
    return NATIVE.make(export(programs.repeat("native"), folder, name="repeat", embed_weights=True))


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("threads", [1, 2, 64])
def test_model_run(product, threads):
    np.testing.assert_array_equal(NATIVE.run(product, FEEDS, threads=threads)[0], PRODUCT)


def test_embedded_weights_and_sizes_from_data(repeat):
    (y,) = NATIVE.run(repeat, {"counts": np.array([1, 2])}, weights="-")
    assert y.tolist() == [10, 30, 10]
    assert tenfold.load(repeat).run(None, {"counts": [2]})[0].tolist() == [10, 30]


def test_two_models_share_a_program_in_cpp(product, repeat, tmp_path):
    need("c++")
    libraries = product / "libproduct.a", repeat / "librepeat.a"
    headers = [f'-DPRODUCT_H="{product}/model.h"', f'-DREPEAT_H="{repeat}/model.h"']
    source, program = HERE / "interface.cpp", tmp_path / "interface"
    call("c++", *STRICT.split(), *headers, source, *libraries, "-pthread", "-o", program)
    assert call(program, product / "model.weights") == "all held\n"


def test_the_library_has_no_state_and_prefixes_its_symbols(product):
    need("nm")
    symbols = re.findall(r"^\w+ (\w) (\S+)$", call("nm", product / "libproduct.a"), re.M)
    assert {name.split("_")[0] for kind, name in symbols if kind.isupper()} == {"product"}
    assert not [name for kind, name in symbols if kind in "bBC"]
    assert "alloc" not in call("nm", "-u", product / "model.o", product / "runtime.o")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "not the weights of a Tenfold model"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: data[:8] + b"\2" + data[9:], "version 1"),
        (lambda data: data[:24] + b"z" + data[25:], "belong to other code"),
    ],
)
def test_bad_weights(repeat, damage, message):
    (repeat / "bad").write_bytes(damage((repeat / "model.weights").read_bytes()))
    done = NATIVE.attempt(repeat, {"counts": np.array([1])}, weights="bad")
    assert done.returncode == 1
    assert re.match(f"error: bad: .*{message}", done.stderr)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (
            FEEDS["x"][:5],
            "rows come in sixes\nnote: the model needs m mod 6 == 0, and 'x' has m = 5",
        ),
        (FEEDS["x"][:, :3], "input 'w' must have the shape [k, 64], but axis 0 has the size 7"),
        (FEEDS["x"][0], "input 'x' must have the shape [m, k]"),
        (FEEDS["x"].astype(np.float64), "input 'x' must be little-endian float32"),
        (np.asfortranarray(FEEDS["x"]), "must be in C order"),
    ],
    ids=["guard", "size", "rank", "type", "order"],
)
def test_bad_inputs(product, x, message):
    done = NATIVE.attempt(product, FEEDS | {"x": x})
    assert done.returncode == 1
    assert message in done.stderr


@slow
def test_damaged_files_never_crash_the_readers(tmp_path):
    toolchain = Toolchain("generic", "gcc", MEMORY_SANITIZERS)
    toolchain.make(export(programs.matmul("generic"), tmp_path))
    toolchain.run(tmp_path, programs.matmul_feeds(6, 1))
    rng, refused = np.random.default_rng(0), 0
    for name in ["in0.npy"] * 300 + ["model.weights"] * 60:
        whole = (tmp_path / name).read_bytes()
        data = bytearray(whole)
        for _ in range(rng.integers(1, 4)):
            at = rng.integers(72)
            pieces = [b"", b"\0", b"\xff", b"9" * 17, b"1," * 17, b"'", b")", b"-", rng.bytes(1)]
            data[at : at + rng.integers(2)] = pieces[rng.integers(len(pieces))]
        (tmp_path / name).write_bytes(data[: rng.integers(3 * len(data))])
        done = toolchain.attempt(tmp_path, {})
        (tmp_path / name).write_bytes(whole)
        assert done.stderr.startswith("error: ") if done.returncode else not done.stderr, (
            done.stderr
        )
        refused += done.returncode
    assert refused > 200


@slow
@pytest.mark.parametrize(
    "toolchain",
    [
        Toolchain("native", "gcc", THREAD_SANITIZER),
        Toolchain("native", "gcc", MEMORY_SANITIZERS),
        Toolchain("native", "clang", MEMORY_SANITIZERS),
        Toolchain("generic", "clang", "-DTENFOLD_NO_THREADS"),
        Toolchain("aarch64", "clang"),
        Toolchain("aarch64-dotprod", "gcc"),
    ],
    ids=str,
)
def test_a_network_matches_the_reference(toolchain, tmp_path):
    source = programs.network()
    toolchain.make(export(source, tmp_path, toolchain.target, embed_weights=True))
    reference = tenfold.compile(source, engine="reference")
    for sizes, threads in ({"n": 1, "h": 12}, 1), ({"n": 2, "h": 7}, 5), ({"n": 0, "h": 3}, 2):
        rng = np.random.default_rng(0)
        feeds = {
            port.name: rng.standard_normal(
                [size.evaluate(sizes) for size in dims_of(port)], port.dtype
            )
            for port in reference.inputs
        }
        (actual,) = toolchain.run(tmp_path, feeds, threads=threads, weights="-")
        (expected,) = reference.run(None, feeds)
        np.testing.assert_allclose(actual, expected, atol=2e-4 * np.abs(expected).max(initial=0))


@slow
def test_the_pool_under_the_thread_sanitizer(tmp_path):
    toolchain = Toolchain("generic", "gcc", THREAD_SANITIZER)
    toolchain.make(export(programs.matmul("generic"), tmp_path))
    flags = [*THREAD_SANITIZER.split(), *STRICT.split(), "-I.", "-pthread", "-o", "stress"]
    call("gcc", HERE / "pool_stress.c", "libmodel.a", *flags, cwd=tmp_path)
    assert call(*toolchain.launcher, tmp_path / "stress") == "all held\n"


@slow
def test_cmake(tmp_path):
    need("cmake")
    folder = export(programs.repeat("native"), tmp_path / "with space", embed_weights=True)
    call("cmake", "-S", folder, "-B", folder / "build", f"-DCMAKE_C_FLAGS={STRICT}")
    call("cmake", "--build", folder / "build")
    (y,) = NATIVE.run(folder, {"counts": np.array([2])}, program="build/model_run", weights="-")
    assert y.tolist() == [10, 30]


@slow
@pytest.mark.parametrize(
    ("target", "emulator"),
    [
        ("aarch64-dotprod", "qemu-aarch64 -cpu cortex-a53"),
        ("x86-64-v3", "qemu-x86_64 -cpu Nehalem"),
        ("x86-64-v4", "qemu-x86_64 -cpu Nehalem"),
    ],
)
def test_an_older_processor_is_told_so(target, emulator, tmp_path):
    class Older(Toolchain):
        launcher = emulator.split()

    need(Older.launcher[0])
    done = Older(target).attempt(
        Older(target).make(export(programs.matmul(target), tmp_path)), FEEDS
    )
    assert done.returncode == 1
    assert f"this processor lacks instructions of the target {target}" in done.stderr


@slow
@pytest.mark.skipif(not find_spec("ziglang"), reason="ziglang is not installed")
def test_ziglang_stands_in_for_cc(tmp_path):
    script = """
import tenfold
from tests.backend import programs
feeds = programs.matmul_feeds()
(y,) = tenfold.compile(programs.matmul("native"), threads=2).run(None, feeds)
print((y == feeds["x"] @ feeds["w"]).all())
"""
    env = os.environ | {"PATH": str(tmp_path), "CC": "", "TENFOLD_CACHE_DIR": str(tmp_path)}
    assert call(sys.executable, "-c", script, env=env, cwd=HERE.parents[1]) == "True\n"


def test_the_example_in_the_manual(tmp_path):
    page = (HERE.parents[1] / "docs" / "deployment.md").read_text()
    model, program, printed = (
        re.search(rf"```{language}\n(.*?)```", page, re.S)[1] for language in ("mlir", "c", "text")
    )
    (tmp_path / "softmax.mlir").write_text(model)
    (tmp_path / "main.c").write_text(program)
    NATIVE.make(export(tmp_path / "softmax.mlir", tmp_path / "softmax", embed_weights=True))
    build = re.search(r"^cc .*", page, re.M)[0]
    call(*build.split(), *STRICT.split(), cwd=tmp_path)
    assert call(tmp_path / "main") == printed


def test_saving_gives_the_bytes_that_compiling_does(tmp_path):
    tenfold.compile(programs.repeat("native")).save(tmp_path / "saved", name="twin")
    exported = export(programs.repeat("native"), tmp_path / "exported", name="twin")
    assert contents(tmp_path / "saved") == contents(exported)


def test_only_our_own_files_are_replaced_or_removed(tmp_path):
    export(programs.repeat("generic"), tmp_path, embed_weights=True)
    (tmp_path / "notes.c").write_text("mine")
    export(programs.matmul("generic"), tmp_path)
    assert set(contents(tmp_path)) == {*Code.read(tmp_path).manifest["files"], "notes.c"}

    (tmp_path / "weights.c").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(tenfold.BuildError, match=r"did not write weights\.c"):
        export(programs.repeat("generic"), tmp_path, embed_weights=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("fault", "raised"),
    [(OSError(28, "No space left"), tenfold.BuildError), (KeyboardInterrupt, KeyboardInterrupt)],
    ids=["full disk", "interrupt"],
)
def test_a_failed_write_leaves_the_earlier_folder(tmp_path, fault, raised):
    def weights():
        yield b"some"
        raise fault

    before = contents(old := export(programs.matmul("generic"), tmp_path / "old"))
    code = configured(Code.read(old), "other", embedded=False)
    for folder in old, tmp_path / "new":
        with pytest.raises(raised):
            folders.save(folder, code, weights())
    assert contents(old) == before
    assert list(tmp_path.iterdir()) == [old]


@pytest.mark.parametrize("name", ["", "1st", "a b", "a;rm", "tf", "tenfold_x", "é"])
def test_a_name_is_a_c_identifier(tmp_path, name):
    with pytest.raises(tenfold.InputError, match="cannot be the prefix"):
        export(programs.matmul("generic"), tmp_path, name=name)
