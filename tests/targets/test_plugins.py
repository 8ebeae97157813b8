"""A plugin's target serves wherever a built-in one does."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import tenfold
from tenfold.compiler import plugins
from tenfold.interpreters import loop
from tenfold.support import host
from tenfold.targets import TARGETS, get_target
from tests.backend import programs
from tests.backend.folders import COMPILERS, Toolchain, call, export, need
from tests.lowering.helpers import assert_close
from tests.targets import test_tiles

SSE42 = Path(__file__).parents[2] / "examples" / "targets" / "sse42.py"
FEEDS = {"x": np.random.default_rng(0).standard_normal((2, 19, 7, 10), np.float32)}
LAYER = """func.func @main(%x: !nn.tensor<[n, 3], f32>) -> !nn.tensor<[n, 3], f32> {
  %y = nn.sqrt %x
  func.return %y : !nn.tensor<[n, 3], f32>
}"""


@pytest.fixture(scope="module")
def expected():
    return tenfold.compile(programs.network(), engine="reference").run(None, FEEDS)


@pytest.fixture
def layer(tmp_path):
    (file := tmp_path / "layer.mlir").write_text(LAYER)
    return file


def plugin(folder, **fields):
    """Defines a target in portable C, which runs on any machine."""
    usual = {
        "name": "mine",
        "architecture": None,
        "lanes": 4,
        "registers": 16,
        "tiles": [(4, 2, 1)],
    }
    (file := folder / "mine.py").write_text(
        f"from tenfold.extend import *\nregister_target(Target(**{usual | fields}))"
    )
    return file


def test_a_target_needs_no_instructions_and_its_folder_no_plugin(expected, tmp_path):
    file = plugin(tmp_path, flags=["-DMINE=1"], preamble="typedef char mine[MINE];")
    model = tenfold.compile(programs.network(), target="mine", plugins=[file])
    assert_close(model.run(None, FEEDS), expected)
    model.save(folder := tmp_path / "saved")
    file.unlink()
    assert "mine" not in TARGETS
    assert_close(tenfold.load(folder).run(None, FEEDS), expected)
    assert "f32x4" in "".join(source.read_text() for source in folder.glob("*.c"))


@pytest.mark.parametrize("builder", ["make", pytest.param("cmake", marks=pytest.mark.slow)])
def test_flags_and_the_test_of_the_processor_reach_the_folder(builder, layer, tmp_path):
    need(builder)
    file = plugin(tmp_path, flags=["-DPRESENT=0"], cpu_test="PRESENT")
    tenfold.compile(layer, target="mine", plugins=[file]).save(folder := tmp_path / "saved")
    if builder == "cmake":
        call("cmake", "-B", "build", "-DCMAKE_RUNTIME_OUTPUT_DIRECTORY=..", cwd=folder)
    call(*{"make": ["make"], "cmake": ["cmake", "--build", "build"]}[builder], cwd=folder)
    feeds, message = {"x": np.ones((1, 3), np.float32)}, "lacks instructions of the target mine"
    assert message in Toolchain("generic").attempt(folder, feeds).stderr
    with pytest.raises(tenfold.UnsupportedError, match=message):
        tenfold.load(folder).run(None, feeds)


def test_editing_an_instruction_changes_the_code(layer, tmp_path):
    for text, y in ("a + a", 18), ("const f32x4 b = a * a;\nreturn b;", 81):
        file = plugin(tmp_path, instructions={"sqrt f32x4": text})
        model = tenfold.compile(layer, target="mine", plugins=[file])
        assert (model.run(None, {"x": np.full((4, 3), 9, np.float32)})[0] == y).all()
    with pytest.raises(tenfold.InputError, match="there is no target 'mine'"):
        tenfold.compile(layer, target="mine")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"name": 'a"; b'}, "a name has letters"),
        ({"name": "native"}, "is not 'native'"),
        ({"lanes": 6}, "lanes must be"),
        ({"l1": 32}, "are in bytes"),
        ({"tiles": []}, "must fit in the registers"),
        ({"tiles": [(6, 4, 1)]}, "must fit in the registers"),
        ({"tiles": [(4, 2)]}, "three positive numbers"),
        ({"flags": "-mavx"}, "a list of options"),
        ({"flags": ["-m$(x)"]}, "a list of options"),
        ({"instructions": {"squareroot f32x4": "a"}}, "unknown instruction 'squareroot f32x4'"),
        ({"instructions": {"sqrt f32x4 f32x4": "a"}}, "distinct vector types"),
        ({"instructions": {"sqrt 4xf32": "a"}}, "distinct vector types"),
        ({"instructions": {"sqrt i32x4": "a"}}, "unknown instruction 'sqrt i32x4'"),
        ({"instructions": {"dot i32x4 i8x16 u8x16": "a"}}, "unknown instruction 'dot"),
        ({"times": {"dot i32x4 i16x8": 1}}, "none of its dots"),
    ],
)
def test_mistakes_are_named(fields, message, layer, tmp_path):
    with pytest.raises(tenfold.InputError, match=message):
        tenfold.compile(layer, target="mine", plugins=[plugin(tmp_path, **fields)])


def test_native_takes_a_plugins_target_only_where_it_is_the_best(monkeypatch):
    monkeypatch.setattr(host, "architecture", lambda: "x86_64")
    for macros, name in ([], "x86-64-v2"), (TARGETS["x86-64-v3"].macros, "x86-64-v3"):
        monkeypatch.setattr(
            host, "native_macros", lambda _, m=macros: frozenset(["__SSE4_2__", *m])
        )
        with plugins.using([SSE42]):
            assert get_target().name == name


def test_the_commands_take_the_example(layer, tmp_path):
    tools = Path(sys.executable).parent
    pipeline = "optimize,lower{target=x86-64-v2}"
    text = call(tools / "tenfold-opt", layer, "--plugin", SSE42, "-p", pipeline, "-t", "c")
    assert "_mm_sqrt_ps" in text
    options = "--plugin", SSE42, "--target", "x86-64-v2", "-o", tmp_path / "out"
    call(tools / "tenfold", "compile", layer, *options)
    manifest = json.loads((tmp_path / "out" / "model.json").read_text())
    assert (manifest["target"], manifest["architecture"]) == ("x86-64-v2", "x86_64")


@pytest.mark.slow
@pytest.mark.parametrize("compiler", COMPILERS)
def test_the_example_is_right_and_keeps_its_tiles_in_registers(compiler, tmp_path):
    toolchain = Toolchain("x86-64-v2", compiler)
    with plugins.using([SSE42]):
        table = programs.every_instruction(toolchain.target)
        toolchain.make(export(module := table.module(), tmp_path / "table"))
        wanted = loop.run(module, list(table.feeds.values()))
        table.assert_same(toolchain.run(tmp_path / "table", table.feeds), wanted)
        test_tiles.check(toolchain, every_shape=True)


@pytest.mark.slow
def test_the_example_runs_on_a_nehalem_and_refuses_a_core_2(expected, tmp_path):
    class Emulated(Toolchain):
        launcher = property(lambda self: ["qemu-x86_64", "-cpu", self.flags])

    need("qemu-x86_64", "nm")
    with plugins.using([SSE42]):
        Toolchain("x86-64-v2", "gcc").make(export(programs.network(), tmp_path, "x86-64-v2"))
    assert_close(Emulated(flags="Nehalem").run(tmp_path, FEEDS), expected)
    assert "lacks instructions" in Emulated(flags="core2duo").attempt(tmp_path, FEEDS).stderr
    assert not re.search(r"\bfmaf?\b", call("nm", "-u", tmp_path / "libmodel.a"))
