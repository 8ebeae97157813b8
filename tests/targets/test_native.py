"""What `native` means, and how libraries are built, on machines and compilers that are not here."""

import os
import re
import shlex
import sys

import pytest

import tenfold
from tenfold.support import host
from tenfold.targets import TARGETS, get_target
from tests.backend import programs
from tests.backend.folders import Toolchain, call, export, need

pytestmark = pytest.mark.skipif("TENFOLD_TEST_HOST" in os.environ, reason="the host is pretended")


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Sets `uname -m`, and a compiler that takes only the flags in `answers`, for a target each."""

    def pretend(name, answers):
        real = os.uname()
        monkeypatch.setattr(os, "uname", lambda: os.uname_result((*real[:4], name)))
        cases = [
            f"{flag}) printf '#define %s 1\\n' __STDC__ {' '.join(TARGETS[target].macros)};;"
            for flag, target in answers.items()
        ]
        (script := tmp_path / "cc.sh").write_text(f"case $1 in {' '.join(cases)} *) exit 1; esac")
        monkeypatch.setenv("CC", f"sh {shlex.quote(str(script))}")

    return pretend


@pytest.mark.parametrize(
    ("name", "flag", "target"),
    [
        *(
            ("x86_64", "-march=native", name)
            for name in TARGETS
            if name.startswith(("x86", "generic"))
        ),
        ("amd64", "-march=native", "x86-64-v3"),
        ("aarch64", "-mcpu=native", "aarch64"),
        ("arm64", "-mcpu=native", "aarch64-dotprod"),
        ("arm64", "-march=native", "aarch64-dotprod"),
    ],
)
def test_the_best_target_is_found(machine, name, flag, target):
    machine(name, {flag: target})
    assert get_target().name == target


def test_another_architecture_is_generic(machine):
    machine("riscv64", {"-march=native": "x86-64-v3"})
    assert get_target().name == "generic"


def test_a_compiler_that_rejects_native_gives_its_default_and_a_warning(machine):
    machine("arm64", {"-dM": "aarch64-dotprod"})
    with pytest.warns(UserWarning, match="rejects -mcpu=native"):
        assert get_target().name == "aarch64-dotprod"


@pytest.mark.parametrize(
    ("compiler", "version"), [("gcc", "-U__GNUC__ -D__GNUC__=8"), ("clang", "-D__clang_major__=9")]
)
def test_an_old_compiler_is_refused_by_name(compiler, version, monkeypatch):
    need(compiler)
    monkeypatch.setenv("CC", f"{compiler} -w {version}")
    name = {"x86_64": "x86-64-v3", "aarch64": "aarch64"}.get(host.architecture())
    with pytest.raises(tenfold.BuildError) as refusal:
        tenfold.compile(programs.matmul(name or pytest.skip("no target has vectors here")))
    (note,) = refusal.value.notes
    assert note.startswith(f"the target {name} needs gcc 9 or clang 10, or newer")
    assert tenfold.compile(programs.repeat("generic")).run(None, {"counts": [1]})[0] == [10]


def test_another_processor_does_not_get_this_ones_library(monkeypatch, tmp_path):
    monkeypatch.setenv("TENFOLD_CACHE_DIR", str(tmp_path))
    for processor in "one", "another", "one":
        monkeypatch.setattr(host, "processor", lambda name=processor: name)
        tenfold.compile(programs.repeat("generic"), threads=1)
    assert len(list(tmp_path.glob("*/library.so"))) == 2


@pytest.mark.slow
@pytest.mark.parametrize("builder", ["python", "make", "cmake"])
def test_zig_builds_generic_code_for_any_processor(builder, monkeypatch, tmp_path):
    """Its default is the processor at hand, which has AVX or a later Arm version if it is recent."""
    need("objdump", *{builder} - {"python"})
    toolchain, module = Toolchain("generic", "zig"), programs.matmul("generic")
    monkeypatch.setenv("CC", toolchain.command)
    monkeypatch.setenv("TENFOLD_CACHE_DIR", str(tmp_path))
    if builder == "python":
        tenfold.compile(module, threads=1)
        (built,) = tmp_path.glob("*/library.so")
    elif builder == "make":
        built = toolchain.make(export(module, tmp_path / "model")) / "model_run"
    else:
        folder = export(module, tmp_path / "model")
        compiler = f"-DCMAKE_C_COMPILER={sys.executable};-m;ziglang;cc"
        call("cmake", "-S", folder, "-B", folder / "build", compiler)
        call("cmake", "--build", folder / "build")
        built = folder / "build" / "model_run"
    text = call("objdump", "-d", "--no-show-raw-insn", built)
    assert "model_run" in text
    assert not re.search(r"\t(v[a-z0-9]+ +\S*%[xyz]mm|ldadd)", text)
