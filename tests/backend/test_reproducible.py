"""Generated code depends on the request alone, and on nothing that the process has set."""

import os
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from tenfold.backend import spelling
from tenfold.dialects.nn.constants import Dense
from tenfold.shapes import dims
from tests.backend import programs
from tests.backend.folders import call, export

ROOT = Path(__file__).parents[2]


def awkward_numbers():
    """Constants that need all their digits, and folding that underflows, overflows and divides by 0."""
    return onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 18]>
        numbers (float[1, 1, h, w] x, double[n] d) => (float[1, 1, a, b] y, double[n] e, float16[1, 1, h, w] z)
            <float near = {1.0000001}, float tiny = {1e-30}, float huge = {1e30}, float zero = {0},
             double third = {0.3333333333333333}, float[4] scales = {1, 1, 1.9999999, 0.70000005}> {
          nothing = Mul(tiny, tiny)
          everything = Mul(huge, huge)
          pole = Div(near, zero)
          a = Mul(x, near)
          b = Add(a, nothing)
          c = Min(b, everything, pole)
          r = Resize(c, "", scales)
          y = Erf(r)
          e = Mul(d, third)
          small = Cast<to = 10>(tiny)
          half = Cast<to = 10>(x)
          z = Add(half, small)
        }""")


def export_all(folder):
    for number, source in enumerate([awkward_numbers(), programs.network()]):
        export(source, Path(folder, str(number)), "x86-64-v3")


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.glob("*/*")}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    export_all(folder := tmp_path_factory.mktemp("plain"))
    return contents(folder)


def test_numbers_keep_their_digits():
    value = np.float32(1.0000001)
    with np.printoptions(legacy="1.13", precision=2):
        assert spelling.literal(value) == "1.0000001f"
        assert spelling.literal(np.float64(1 / 3)) == "0.3333333333333333"
        assert str(Dense(np.array([value]))) == "1xf32[1.0000001]"
        assert str(dims.scale(dims.symbol("n"), value)) == "scale(n, 1.0000001)"


def test_numpys_settings_change_nothing(plain, tmp_path):
    with np.printoptions(legacy="1.13", precision=2, threshold=1), np.errstate(all="raise"):
        export_all(tmp_path)
    assert contents(tmp_path) == plain


@pytest.mark.parametrize("seed", ["1", pytest.param("2", marks=pytest.mark.slow)])
def test_another_process_writes_the_same_bytes(plain, seed, tmp_path):
    script = f"from {__name__} import export_all; export_all({str(tmp_path)!r})"
    ascii_locale = {"LC_ALL": "POSIX", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    env = os.environ | ascii_locale | {"PYTHONHASHSEED": seed}
    call(sys.executable, "-W", "error::RuntimeWarning", "-c", script, env=env, cwd=ROOT)
    assert contents(tmp_path) == plain
