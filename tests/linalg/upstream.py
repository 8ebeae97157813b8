"""Exports a module, and runs it with IREE or with MLIR's own lowering to LLVM."""

import ctypes
import re
import shutil
import subprocess
from tempfile import TemporaryDirectory

import numpy as np
import pytest

from tenfold.compiler.passes import apply_pass
from tenfold.dialects import text
from tenfold.dialects.nn.function import main_function, returned
from tenfold.interpreters import reference
from tenfold.testing import assert_close
from tenfold.testing.samples import Sampler
from tenfold.tools import passes
from tenfold.transforms.pipeline import flatten

IREE_FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=generic",
    "--iree-input-demote-f64-to-f32=false",
    "--iree-llvmcpu-link-embedded=false",  # Only the system's libm has functions of doubles.
]
TO_LLVM = [
    "--canonicalize", "--convert-tensor-to-linalg", "--llvm-request-c-wrappers",
    "--one-shot-bufferize=bufferize-function-boundaries allow-return-allocs-from-loops",
    "--convert-linalg-to-loops", "--expand-strided-metadata", "--lower-affine",
    "--convert-scf-to-cf", "--arith-expand=include-bf16", "--convert-math-to-libm",
    "--convert-func-to-llvm", "--convert-to-llvm", "--reconcile-unrealized-casts",
]  # fmt: skip


def export(module, before=""):
    """The text of a copy of `module`, after the passes `before` and the export."""
    module = module.clone()
    for stage in flatten(passes.parse_passes(f"{before},convert-nn-to-linalg".lstrip(","))):
        apply_pass(stage, module)
    module.verify()
    return text.print_module(module)


def _tool(name, *arguments, source=""):
    if not shutil.which(name):
        pytest.skip(f"needs {name}")
    done = subprocess.run([name, *arguments], input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:2000]
    return done.stdout


def check_mlir_accepts(path="-", source=""):
    _tool("mlir-opt-19", "--mlir-elide-elementsattrs-if-larger=8", path, source=source)


def with_iree(module, before=""):
    """A function from input arrays to output arrays."""
    compiler, runtime = map(pytest.importorskip, ["iree.compiler", "iree.runtime"])
    check_mlir_accepts(source=(source := export(module, before)))
    config = runtime.Config("local-sync")
    binary = compiler.compile_str(source, extra_args=IREE_FLAGS)
    loaded = runtime.load_vm_module(
        runtime.VmModule.copy_buffer(config.vm_instance, binary), config
    )

    def run(inputs):
        results = loaded.main(*(np.array(x, order="C") for x in inputs))
        return [np.array(x) for x in (results if isinstance(results, tuple) else [results])]

    return run


def with_mlir(module, before=""):
    """The same, with plain loops and the C library's functions. A failed assertion aborts."""
    source = re.sub(r"(?<=[<x])ui(?=\d+>)", "i", export(module, before))
    lowered = _tool("mlir-opt-19", *TO_LLVM, source=source.replace("@main", "@model"))
    llvm = _tool("mlir-translate-19", "--mlir-to-llvmir", source=lowered)
    with TemporaryDirectory() as folder:
        library = f"{folder}/model.so"
        _tool("clang-19", "-shared", "-fPIC", "-x", "ir", "-", "-lm", "-o", library, source=llvm)
        function = ctypes.CDLL(library)._mlir_ciface_model
    types = [x.type for x in returned(main_function(module))]

    def run(inputs):
        inputs = [np.array(x, order="C") for x in inputs]
        results = (ctypes.c_int64 * sum(3 + 2 * type_.rank for type_ in types))()
        function(results, *map(_memref, inputs))
        fields = iter(results)
        return [_array(fields, type_) for type_ in types]

    return run


def _memref(x):
    fields = x.ctypes.data, x.ctypes.data, 0, *x.shape, *(step // x.itemsize for step in x.strides)
    return (ctypes.c_int64 * len(fields))(*fields)


def _array(fields, type_):
    _, address, offset, *rest = (next(fields) for _ in range(3 + 2 * type_.rank))
    shape, steps, width = rest[: type_.rank], rest[type_.rank :], type_.dtype.itemsize
    if 0 in shape:
        return np.empty(shape, type_.dtype)
    first = (ctypes.c_char * width).from_address(address + offset * width)
    view = np.frombuffer(first, f"u{width}")
    view = np.lib.stride_tricks.as_strided(view, shape, [step * width for step in steps])
    return view.copy().view(type_.dtype)


def check_export(compiler, module, inputs=None, before=""):
    """The export computes what the reference engine does, on given or drawn inputs."""
    run = compiler(module, before)
    for arrays in inputs or map(Sampler(module), range(6)):
        assert_close(run(arrays), reference.run(module, arrays), f"at {[x.shape for x in arrays]}")
