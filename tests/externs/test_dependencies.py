"""An edit of what a back end's C is built from takes effect."""

import shutil

import onnx
import pytest

import tenfold
from tenfold.backend import toolchain
from tests.backend.folders import Toolchain, call, need
from tests.frontend.models import model

PLUGIN = """
from tenfold.extend import Backend, nn

class Chip(Backend):
    name, source = "chip", "#include <chip.h>"
    compile_flags, link_flags = ["-IFOLDER"], ["-LFOLDER", "-lchip", "FOLDER/ones.o"]

    def takes(self, op, facts):
        return [op] if isinstance(op, nn.Relu) else None

    def emit(self, b):
        b.run(f"*{b.pointer(b.outputs[0])} = HUNDREDS * 100 + tens() * 10 + ones();")
"""


class Chip:
    """Its result has a digit from a nested header, one from an archive and one from an object."""

    def __init__(self, folder):
        need("ar")
        self.folder, self.plugin, self.source = folder / "a b", folder / "p.py", folder / "m.onnx"
        self.folder.mkdir()
        self.plugin.write_text(PLUGIN.replace("FOLDER", str(self.folder)))
        (self.folder / "chip.h").write_text('#include "inner.h"\nint tens(void), ones(void);')
        onnx.save(model("(float[1] x) => (y) { y = Relu (x) }"), self.source)
        for digit in "hundreds", "tens", "ones":
            self.set(digit, 1)

    def set(self, digit, value):
        if digit == "hundreds":
            (self.folder / "inner.h").write_text(f"#define HUNDREDS {value}")
            return
        (self.folder / f"{digit}.c").write_text(f"int {digit}(void) {{ return {value}; }}")
        call("cc", "-fPIC", "-c", f"{digit}.c", cwd=self.folder)
        if digit == "tens":
            call("ar", "rcs", "libchip.a", "tens.o", cwd=self.folder)

    def compile(self):
        return tenfold.compile(self.source, plugins=[self.plugin], target="generic", threads=1)


def result(compiled):
    return compiled.run(None, {"x": [0]})[0].item()


@pytest.mark.parametrize(
    "compiler", ["cc", *(pytest.param(n, marks=pytest.mark.slow) for n in ("zig", "old linker"))]
)
def test_the_cache_and_a_built_folder_follow_edits(tmp_path, monkeypatch, compiler):
    if compiler == "zig":
        monkeypatch.setenv("CC", Toolchain(compiler="zig").command)
    elif compiler == "old linker":
        (tmp_path / "cc").write_text('case "$*" in *dependency-file*) exit 1;; esac; cc "$@"')
        monkeypatch.setenv("CC", f"sh {tmp_path / 'cc'}")
    chip = Chip(tmp_path)
    for digit, expected in ("hundreds", 211), ("tens", 221), ("ones", 222):
        chip.compile().save(tmp_path / "out", build=True)
        chip.set(digit, 2)
        assert result(chip.compile()) == result(tenfold.load(tmp_path / "out")) == expected
    monkeypatch.setattr(toolchain, "_run", None)
    assert result(chip.compile()) == 222


def test_an_edit_during_the_build_is_noticed(tmp_path, monkeypatch):
    chip, run = Chip(tmp_path), toolchain._run
    chip.compile()
    chip.set("hundreds", 2)
    with monkeypatch.context() as patch:
        patch.setattr(toolchain, "_run", lambda *a: (run(*a), chip.set("hundreds", 3))[0])
        assert result(chip.compile()) == 211
    assert result(chip.compile()) == 311


def test_what_is_built_ships_without_them(tmp_path, monkeypatch):
    (chip := Chip(tmp_path)).compile().save(tmp_path / "out", build=True)
    shutil.rmtree(chip.folder)
    with pytest.raises(tenfold.BuildError, match=r"chip\.h"):
        chip.compile()
    monkeypatch.setattr(tenfold.support.host, "has_c_compiler", lambda: False)
    assert result(chip.compile()) == result(tenfold.load(tmp_path / "out")) == 111
