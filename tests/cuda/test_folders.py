"""Folders for a GPU, as C programs use them. nvcc builds their kernels."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tenfold
from tenfold.dialects import nn
from tests.backend.folders import call, export, need
from tests.cuda.test_runtime import PICK, assert_picks, inputs
from tests.generation.tiny import parse
from tests.lowering.helpers import Graph

pytestmark = pytest.mark.slow

STRICT = "CFLAGS=-Wall -Wextra -Wpedantic -Werror"
RUNNING_SUM = """g (float[4] x, float[4] old) => (float[4] y, float[4] new) {
    new = Add(old, x)
    y = Neg(new)
}"""


def run(folder, program, feeds):
    names = [folder / f"{name}.npy" for name in (*feeds, "y", "z")]
    for name, array in zip(names, feeds.values(), strict=False):
        np.save(name, array)
    done = subprocess.run(
        [program, folder / "model.weights", *names], capture_output=True, text=True
    )
    return done.stderr if done.returncode else list(map(np.load, names[-2:]))


def test_the_library_links_to_nothing_of_cudas(tmp_path):
    need("nvcc", "make", "readelf")
    export(parse(PICK), tmp_path, "cuda-sm90")
    call("make", "-C", tmp_path, STRICT)
    listing = subprocess.check_output(["readelf", "-d", tmp_path / "model_run"], text=True)
    assert "libc." in listing and "libcu" not in listing and "libnv" not in listing
    call("make", "-C", tmp_path, "clean")
    assert not list(tmp_path.glob("*.cubin"))


def test_ptxas_neither_serializes_wgmma_nor_spills(tmp_path):
    need("nvcc", "make")
    g = Graph()
    window = nn.Window((3, 3), (2, 2), pads=(1, 1, 1, 1))
    y = g(nn.Conv(g.input("n", "h", "w", 256), g.weight(256, 256, 3, 3), window, layout="nhwc"))
    x = g(nn.MatMul(g.input("n", 128, 256), g.weight(256, 640)))
    heads = g.reshape(x, (x.type.shape[0], 10, 128, 64))
    export(g.module(g(nn.Attention(heads, heads, heads, 0.125)), y), tmp_path, "cuda-sm90")
    command = "make", "-C", tmp_path, "images_sm90a.o", "NVCCFLAGS=--resource-usage"
    log = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
    assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}
    assert "ptxas warning" not in log and "Performance Loss" not in log


@pytest.mark.gpu
@pytest.mark.parametrize("builder", ["make", "cmake"])
def test_the_program_runs_on_tensors_of_the_host(tmp_path, builder):
    need("nvcc", builder)
    export(parse(PICK), folder := tmp_path / "a model", "cuda-sm90,cuda-sm80")
    if builder == "make":
        call("make", "-j2", "-C", built := folder)
    else:
        call("cmake", "-S", folder, "-B", built := tmp_path / "build")
        call("cmake", "--build", built, "-j2")
    assert_picks(run(folder, built / "model_run", inputs(50)), inputs(50))
    assert "an index is out of range" in run(folder, built / "model_run", inputs(5) | {"i": [7]})


@pytest.mark.gpu
def test_a_caller_with_its_own_memory_and_streams(tmp_path):
    need("nvcc", "make")
    model = tenfold.compile(parse(RUNNING_SUM), target="cuda", state={"old": "new"})
    model.save(tmp_path, embed_weights=True)
    call("make", "-j2", "-C", tmp_path, STRICT)
    (driver,) = set(re.findall(r"/.*/libcuda\.so.*", Path("/proc/self/maps").read_text()))
    sources = Path(__file__).with_name("caller.c"), tmp_path / "libmodel.a"
    call(
        shutil.which("nvcc"),
        "--cudart=none",
        "-I",
        tmp_path,
        *sources,
        "-Xlinker",
        driver,
        "-o",
        tmp_path / "caller",
    )
    printed = subprocess.check_output([tmp_path / "caller"], text=True)
    assert printed.split() == [str(sign * 4 * n) for n in range(1, 5) for sign in (-1, 1)]
