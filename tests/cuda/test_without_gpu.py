"""What needs no GPU: building the kernels, and saying why there is none."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import tenfold
from tenfold.compiler.emitter import emit_code
from tenfold.cuda.toolchain import compile_kernels
from tenfold.dialects import nn
from tenfold.ir import dtypes
from tenfold.runtime import dlpack
from tenfold.support import host
from tests.backend.folders import export
from tests.cuda.test_runtime import PICK
from tests.generation.tiny import parse
from tests.lowering.helpers import Graph, lowered


@pytest.mark.parametrize("target", ["cuda-sm80", "cuda-sm90"])
def test_the_kernels_of_each_schedule_build_whatever_the_dims_are_called(target):
    g = Graph()
    x = g(nn.MatMul(g.input("class", "threadIdx", 256), g.weight(256, 64)))
    y = g(nn.Softmax(g(nn.Attention(x, x, x, 0.5)), 1))
    module = lowered(g.module(g(nn.Cumulate(g.cast(y, dtypes.F16), "sum", 1))), target=target)
    images = compile_kernels(emit_code([module])[0])
    texts = b"".join(image for name, image in images.items() if name.endswith(".ptx"))
    assert (b"wgmma.mma_async" if target == "cuda-sm90" else b"mma.sync") in texts
    assert all(image.startswith(b"\x7fELF") for name, image in images.items() if "cubin" in name)


def test_a_folder_for_a_named_gpu_is_built_and_saved_again(tmp_path):
    export(parse(PICK), tmp_path / "out", "cuda-sm80", build=True)
    tenfold.load(tmp_path / "out").save(tmp_path / "again", name="pick", embed_weights=True)
    names = {file.name for file in (tmp_path / "again").iterdir()}
    assert {"kernels_sm80_0.cu", "images_sm80.mk", "weights.c"} <= names
    assert "void pick_close(" in (tmp_path / "again" / "model.h").read_text()


@pytest.mark.parametrize(
    ("version", "starting", "major", "cause", "advice"),
    [
        (12080, 0, 9, "driver is too old", "install version 580"),
        (13000, 100, 9, "no device is detected", "nvidia-smi"),
        (13000, 0, 7, "compute capability 7.5", "compile for a CPU"),
    ],
)
def test_a_driver_or_a_gpu_that_does_not_suit(tmp_path, version, starting, major, cause, advice):
    macros = f"-DVERSION={version}", f"-DSTARTING={starting}", f"-DMAJOR={major}"
    stub = Path(__file__).with_name("stub_driver.c")
    subprocess.run(
        [*host.c_compiler(), "-shared", "-fPIC", *macros, stub, "-o", tmp_path / "libcuda.so.1"],
        check=True,
    )
    onnx.save(parse(PICK), tmp_path / "pick.onnx")
    command = sys.executable, "-m", "tenfold", "run", tmp_path / "pick.onnx", "--target", "cuda"
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 1 and cause in done.stderr and advice in done.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "cuda-sm80,cuda-sm90"}, "list the best target first"),
        ({"target": "cuda-sm90,generic"}, "all be CPUs, or all GPUs"),
        ({"target": "aarch64,cuda-sm80"}, "all be CPUs, or all GPUs"),
        ({"device": 0}, "compiled for a CPU"),
        ({"target": "cuda-sm80", "device": -1}, "device must be an integer"),
    ],
)
def test_options_that_do_not_suit(options, message):
    with pytest.raises(tenfold.InputError, match=message):
        tenfold.compile(parse(PICK), **options)


@pytest.mark.parametrize("version", [None, (1, 1)])
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float16])
def test_capsules_agree_with_numpys(dtype, version):
    class Given:
        def __dlpack__(self, **keywords):
            return dlpack.give(x, x.ctypes.data, dlpack.HOST, version, is_copy=False)

    class Taken:
        def __dlpack__(self, *, stream, max_version):
            return x.T.__dlpack__(max_version=version)

    x = np.arange(6).reshape(2, 3).astype(dtype)
    np.testing.assert_array_equal(np.from_dlpack(Given()), x, strict=True)
    holders = sys.getrefcount(x)
    taken = dlpack.take(Taken(), 1)
    assert vars(taken) == {
        "address": x.ctypes.data,
        "shape": (3, 2),
        "dtype": x.dtype,
        "strides": x.T.strides,
    }
    assert sys.getrefcount(x) == holders + 1
    del taken
    assert sys.getrefcount(x) == holders
