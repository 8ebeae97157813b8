"""Every instruction of every target builds with each compiler, and is right wherever it can run."""

import ctypes
import mmap
import re
from functools import cache

import numpy as np
import pytest

import tenfold
from tenfold.compiler.emitter import emit_c
from tenfold.interpreters import loop
from tenfold.targets import get_target
from tests.backend import programs
from tests.backend.folders import COMPILERS, Toolchain, export
from tests.targets.assembly import assembly
from tests.targets.cpus import CPUS


@cache
def program(target):
    table = programs.every_instruction(target)
    module = table.module()
    return table, module, loop.run(module, list(table.feeds.values()))


@pytest.mark.parametrize("target", CPUS)
def test_the_program_uses_the_whole_table(target):
    text = emit_c(programs.every_instruction(target).module())
    called = set(re.findall(r"^ +(?:const .* = )?tf_(\w+)\(", text, re.M))
    assert called >= {key.replace(" ", "_") for key in CPUS[target].instructions}


@pytest.mark.slow
@pytest.mark.parametrize(
    "toolchain",
    [
        Toolchain(target, compiler)
        for target in CPUS
        if "wasm" not in target
        for compiler in COMPILERS
    ]
    + [Toolchain(target, "zig", system="wasi" if "wasm" in target else "macos") for target in CPUS],
    ids=str,
)
def test_every_instruction(toolchain, tmp_path):
    table, module, expected = program(toolchain.target)
    toolchain.make(export(module, tmp_path, embed_weights=True))
    if toolchain.can_run:
        table.assert_same(toolchain.run(tmp_path, table.feeds), expected)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["aarch64-dotprod", "x86-64-v4"])
def test_macos_gets_the_vector_instructions_that_linux_does(target):
    """Apple's assembler for Arm takes `;` for the start of a comment, and drops what follows."""

    def mnemonics(system):
        text = assembly(program(target)[1], Toolchain(target, "zig", system=system))
        assert not re.search(r"^\t[a-z].*; *[a-z]\w+\s+[%v]", text, re.M)
        return set(re.findall(r"^\t([a-z]\w*)(?=.*(?:mm\d|\.\d+[bhs]\b))", text, re.M))

    wanted = {"vpmaddubsw", "vpaddd"} if "x86" in target else {"sdot", "smlal2", "sshll", "ushll"}
    assert wanted <= mnemonics("macos") & mnemonics("linux")


@pytest.mark.parametrize("compiler", ["gcc", pytest.param("clang-19", marks=pytest.mark.slow)])
def test_a_masked_load_stops_short_of_an_unmapped_page(compiler, monkeypatch):
    """A compiler that knows the mask might load the whole vector, and then blend."""
    monkeypatch.setenv("CC", Toolchain("native", compiler).command)
    cases = [(lanes, count) for lanes in (4, 8, 16) for count in range(1, lanes)]
    copies = " ".join(
        f"%v{i} = loop.load %x[{16 - count}] count {count} : {lanes}xf32"
        f" %w{i} = loop.add %v{i}, %v{i} : {lanes}xf32 loop.store %w{i}, %y[{16 * i}]"
        for i, (lanes, count) in enumerate(cases)
    )
    model = tenfold.compile(
        programs.parsed(f"""
        loop.kernel "tails" [] (%x: !loop.buffer<f32>, %y: !loop.buffer<f32>) {{ {copies} }}
        loop.entry ["x" : !nn.tensor<[16], f32>] -> ["y" : !nn.tensor<[{len(cases)}, 16], f32>]
            target "{get_target().name}" (%x: !loop.buffer<f32>) {{
          %y = loop.output 0 : f32
          loop.call "tails"(%x, %y) []
        }}""")
    )
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.float32).reshape(2, -1)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages[1].ctypes.data), mmap.PAGESIZE, 0) == 0
    (x := pages[0, -16:]).fill(1)
    for row, (lanes, count) in zip(model.run(None, {"x": x})[0], cases, strict=True):
        assert row[:lanes].tolist() == [2] * count + [0] * (lanes - count)
