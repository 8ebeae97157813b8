import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import save_file

import tenfold
from tenfold.backend import toolchain
from tenfold.compiler import emitter
from tenfold.compiler.keys import key_of
from tenfold.compiler.request import Request
from tenfold.dialects import nn
from tenfold.dialects.nn.constants import Stored, weight_store
from tenfold.runtime import cache
from tenfold.testing import assert_close
from tests.backend import programs
from tests.backend.folders import call
from tests.lowering.helpers import Graph

MODEL = """
builtin.module attributes {nn.weights = #nn.weights<"the weights.safetensors">} {
  loop.kernel "copy" [] (%x: !loop.buffer<f32>, %y: !loop.buffer<f32>) {
    %v = loop.load %x[0] : f32
    loop.store %v, %y[0]
  }
  loop.entry [] -> ["y" : !nn.tensor<[], f32>] target "generic" () {
    %w = loop.weight "w" : 2xf32 : f32
    %y = loop.output 0 : f32
    loop.call "copy"(%w, %y) []
  }
}"""


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("TENFOLD_CACHE_DIR", str(tmp_path / "the cache"))
    return tmp_path / "the cache"


class Builds(list):
    """Fetches entries that hold their key, and lists those that had to be built."""

    def fetch(self, key, size=1, fault=None):
        def build(folder):
            self.append(key)
            (folder / "data").write_text(key * size)
            if fault:
                raise fault
            return {}

        return cache.fetch(key, build, lambda folder: (folder / "data").read_text())


def test_a_model_is_reused_until_its_files_change(tmp_path):
    def store(value):
        save_file({"w": np.full(2, value, np.float32)}, tmp_path / "the weights.safetensors")

    store(1)
    (source := tmp_path / "model.mlir").write_text(MODEL)
    assert tenfold.compile(source, threads=2).run(None, {}) == [1]
    script = """
import sys, tenfold
print(*tenfold.compile(sys.argv[1], threads=2).run(None, {}), {*sys.argv[2:]} & {*sys.modules})
"""
    slow = "xdsl", "onnx", "rich", "ml_dtypes", "tenfold.shapes", "subprocess", "tempfile"
    assert call(sys.executable, "-c", script, source, *slow) == "1.0 set()\n"
    store(2)
    assert tenfold.compile(source).run(None, {}) == [2]
    source.write_text(MODEL.replace('"w" : 2xf32', "2xf32[3.0, 3.0]"))
    assert tenfold.compile(source).run(None, {}) == [3]


def test_weights_that_change_during_a_compile_are_noticed(tmp_path, monkeypatch):
    def store(value):
        save_file({"w": np.full(2, value, np.float32)}, tmp_path / "new")
        (tmp_path / "new").replace(tmp_path / "the weights.safetensors")

    store(1)
    (source := tmp_path / "model.mlir").write_text(MODEL)
    with monkeypatch.context() as patch:
        patch.setattr(
            "tenfold.compiler.driver.lower", lambda m, *_: (weight_store(m)["w"], store(2))
        )
        assert tenfold.compile(source).run(None, {}) == [1]
    assert tenfold.compile(source).run(None, {}) == [2]


def test_weights_that_are_overwritten_during_a_compile_are_refused(tmp_path, monkeypatch):
    save_file({"w": np.ones(2, np.float32)}, file := tmp_path / "the weights.safetensors")
    (source := tmp_path / "model.mlir").write_text(MODEL)

    def evaluate(recipe, store, original=Stored.evaluate):
        array = original(recipe, store)
        np.memmap(file, np.float32, "r+")[-2:] += 1
        return array

    monkeypatch.setattr(Stored, "evaluate", evaluate)
    for engine in "c", "loop":
        with pytest.raises(tenfold.ModelError, match="changed while it was being read"):
            tenfold.compile(source, engine=engine)


def test_weights_that_are_edited_through_a_mapping_are_noticed(tmp_path):
    save_file({"w": np.ones(2, np.float32)}, file := tmp_path / "the weights.safetensors")
    (source := tmp_path / "model.mlir").write_text(MODEL)
    mapped, models = np.memmap(file, np.float32, "r+"), []
    for value in 2, 3:
        mapped[-2:] = value
        models += (tenfold.compile(source, engine=engine) for engine in ("c", "loop"))
    assert [model.run(None, {})[0] for model in models] == [2, 2, 3, 3]


def test_a_model_in_memory_is_keyed_by_its_contents():
    def key(model):
        return key_of(Request(model))

    changed = programs.network()
    changed.graph.initializer[-1].raw_data = bytes(35 * 4)
    assert key(programs.network()) == key(programs.network()) != key(changed)


@pytest.mark.parametrize("file", ["data", "stamps.json"])
@pytest.mark.parametrize("damage", [os.remove, lambda file: file.write_text("[]")])
def test_a_damaged_entry_is_rebuilt(root, file, damage):
    builds = Builds()
    builds.fetch("a")
    damage(*root.glob(f"*/{file}"))
    assert [builds.fetch("a"), builds.fetch("a")] == ["a", "a"]
    assert builds == ["a", "a"]


def test_the_least_recently_used_entries_go(root, monkeypatch):
    monkeypatch.setenv("TENFOLD_CACHE_MB", "1")
    (root / "foreign").mkdir(parents=True)
    builds = Builds()
    for key in "abacab":
        builds.fetch(key, 400_000)
        for entry in root.iterdir():
            os.utime(entry, (0, entry.stat().st_mtime - 10))
    assert builds == list("abcb")
    assert len(list(root.iterdir())) == 3


def test_an_entry_beyond_the_limit_stays_and_displaces_no_other(root, monkeypatch):
    monkeypatch.setenv("TENFOLD_CACHE_MB", "1")
    builds = Builds()
    for key, size in [("a", 400_000), ("b", 2_000_000)] * 2:
        assert builds.fetch(key, size) == key * size
    assert builds == ["a", "b"]


def test_many_may_build_one_entry_at_once(root):
    with ThreadPoolExecutor(8) as executor:
        assert set(executor.map(Builds().fetch, "a" * 64, [10**5] * 64)) == {"a" * 10**5}
    assert len(list(root.iterdir())) == 1


@pytest.mark.parametrize(
    ("fault", "raised"),
    [(OSError(28, "No space left"), tenfold.BuildError), (KeyboardInterrupt, KeyboardInterrupt)],
)
def test_a_failed_build_leaves_nothing(root, fault, raised):
    with pytest.raises(raised):
        Builds().fetch("a", fault=fault)
    assert not list(root.iterdir())


def test_a_cache_that_cannot_be_written(root):
    root.write_text("a file")
    with pytest.raises(tenfold.BuildError, match=r"cannot write here.*\n.*TENFOLD_CACHE_DIR"):
        Builds().fetch("a")


def test_a_second_model_finds_the_routines_built(root, monkeypatch):
    def run(depth):
        g = Graph()
        y = g(nn.MatMul(g.input("rows", depth), g.weight(depth, 64)))
        module, x = g.module(y), np.ones((7, depth), np.float32)
        expected = tenfold.compile(module, engine="reference").run(None, {"x0": x})
        built.clear()
        assert_close(tenfold.compile(module, target="generic").run(None, {"x0": x}), expected)
        return [name for name in built if name.startswith(toolchain.ROUTINES)]

    built, compile_ = [], toolchain._compile
    monkeypatch.setattr(emitter, "_LINES_PER_FILE", 150)
    monkeypatch.setattr(toolchain, "_compile", lambda *a: built.extend(a[1]) or compile_(*a))
    assert run(48)
    assert not run(80)
    assert built
