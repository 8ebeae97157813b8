"""Reads what C compilers make of generated code."""

import re
import tempfile
from pathlib import Path

from tenfold.compiler.emitter import emit_c
from tests.backend.folders import call

SPILL = re.compile(r"\(%r[sb]p[,)].*mm|mm.*\(%r[sb]p[,)]|[qv]\d+.*\[(sp|x29)")
"""An access of a vector register to the stack."""


def assembly(module, toolchain):
    """With the flags that a user who reads no manual would give."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.c").write_text(emit_c(module), "utf-8")
        # Without a frame pointer, %rbp might point at an operand.
        flags = "-O2", "-g0", "-fno-omit-frame-pointer", *toolchain.flags.split()
        call(*toolchain.command.split(), *flags, "-S", "model.c", "-o", "model.s", cwd=folder)
        return Path(folder, "model.s").read_text("utf-8")


def inner_loops(text, prefix):
    """The name of each kernel that starts with `prefix`, with the body of each loop of one block."""
    for name, code in re.findall(
        rf"^_?model_k_({prefix}\w*):(.*?)\.cfi_endproc", text, re.S | re.M
    ):
        for _, body in re.findall(r"^(\.?L\w+):(?=((?:(?!^\.?L).)*?)\s\1\n)", code, re.S | re.M):
            yield name, body
