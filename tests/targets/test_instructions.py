"""Every instruction of every target builds with each compiler, and is right wherever it can run."""

import re
from functools import cache

import pytest

from tenfold.backend.emitter import emit_c
from tenfold.interpreters import loop
from tenfold.targets import TARGETS
from tests.backend import programs
from tests.backend.folders import COMPILERS, Toolchain, export
from tests.targets.assembly import assembly


@cache
def program(target):
    table = programs.every_instruction(target)
    module = table.module()
    return table, module, loop.run(module, list(table.feeds.values()))


@pytest.mark.parametrize("target", TARGETS)
def test_the_program_uses_the_whole_table(target):
    text = emit_c(programs.every_instruction(target).module())
    called = set(re.findall(r"^ +(?:const .* = )?tf_(\w+)\(", text, re.M))
    assert called >= {key.replace(" ", "_") for key in TARGETS[target].instructions}


@pytest.mark.slow
@pytest.mark.parametrize(
    "toolchain",
    [Toolchain(target, compiler) for target in TARGETS for compiler in COMPILERS]
    + [Toolchain(target, "zig", system="macos") for target in TARGETS],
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
