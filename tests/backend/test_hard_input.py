"""Sizes and values that a run must refuse, and sizes that it must not."""

import re
import subprocess

import numpy as np
import onnx
import pytest

import tenfold
from tenfold.support import host
from tests.backend.folders import Toolchain, export


def model(graph):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 18]> {graph}')


PICK = model("""
    pick (int32[n] table, int64[m] indices, int32[m] by) => (int64[1, k] places) {
      picked = Gather(table, indices)
      quotient = Div(picked, by)
      places = NonZero(quotient)
    }""")
GOOD = {
    "table": np.array([0, 7, -(2**31)], np.int32),
    "indices": np.tile([1, 0, -1], 7),
    "by": np.tile(np.array([2, 2, -1], np.int32), 7),
}
PLACES = [[place for place in range(21) if place % 3 != 1]]
BAD = [
    *(("indices", value, "'picked'.*: an index is out of range") for value in (3, -4, -(2**63))),
    ("by", 0, "'quotient'.*: integer division by zero"),
]


def spoiled(name, value):
    array = GOOD[name].copy()
    array[-1] = value
    return GOOD | {name: array}


@pytest.mark.parametrize("engine", ["c", "loop"])
def test_bad_values(engine):
    compiled = tenfold.compile(PICK, engine=engine)
    for name, value, message in BAD:
        with pytest.raises(tenfold.InputError, match=message):
            compiled.run(None, spoiled(name, value))
        assert compiled.run(None, GOOD)[0].tolist() == PLACES


def test_bad_values_and_sizes_from_data_in_standalone_c(tmp_path):
    toolchain = Toolchain()
    folder = toolchain.make(export(PICK, tmp_path))
    assert toolchain.run(folder, GOOD)[0].tolist() == PLACES
    for name, value, message in BAD:
        done = toolchain.attempt(folder, spoiled(name, value))
        assert done.returncode == 1
        assert re.fullmatch(f"error: .*{message}\n", done.stderr)
        assert np.load(folder / "out0.npy").tolist() == PLACES
    assert toolchain.run(folder, GOOD | {"table": np.zeros(3, np.int32)})[0].shape == (1, 0)
    assert "Is a directory" in toolchain.attempt(folder, GOOD, weights=".").stderr


SPREAD = model("""
    spread (float[1] x, int64[3] shape) => (float[] y) <int64 axis = {0}> {
      wide = Expand(x, shape)
      sums = CumSum(wide, axis)
      y = ReduceMax<keepdims = 0>(sums)
    }""")
TOO_MUCH = r"cannot get \d+ bytes of memory|too large to address"


@pytest.mark.parametrize("engine", ["c", "loop"])
def test_a_workspace_beyond_memory_or_64_bits(engine):
    compiled = tenfold.compile(SPREAD, engine=engine)
    for size in 2**15, 2**22, 2**48:
        with pytest.raises(tenfold.InputError, match=TOO_MUCH):
            compiled.run(None, {"x": [2], "shape": [size] * 3})
        assert compiled.run(None, {"x": [2], "shape": [3, 2, 1]}) == [6]


def test_a_workspace_beyond_memory_or_64_bits_in_standalone_c(tmp_path):
    toolchain = Toolchain()
    toolchain.make(export(SPREAD, tmp_path))
    for size, message in (2**15 + 2**12, "cannot get"), (2**22, "too large to address"):
        done = toolchain.attempt(tmp_path, {"x": np.ones(1, "f"), "shape": np.full(3, size)})
        assert done.returncode == 1
        assert message in done.stderr


def test_memory_that_the_system_would_grant_but_lacks(monkeypatch):
    compiled = tenfold.compile(SPREAD)
    monkeypatch.setattr(host, "memory", lambda: 10**6)
    assert compiled.run(None, {"x": [1], "shape": [3, 200, 200]}) == [3]
    with pytest.raises(tenfold.InputError, match=TOO_MUCH):
        compiled.run(None, {"x": [1], "shape": [100] * 3})


@pytest.mark.parametrize("engine", ["c", "loop"])
def test_an_empty_output_that_numpy_cannot_describe(engine):
    source = model("g (int8[a, b, c] x) => (int64[a, b, c] y) { y = Cast<to = 7>(x) }")
    with pytest.raises(tenfold.InputError, match="too much memory"):
        tenfold.compile(source, engine=engine).run(None, {"x": np.empty((2**31, 2**31, 0), "i1")})


def test_a_constant_beyond_memory(tmp_path):
    source = model("g (float[1, n] x) => (float[1, n] y) { y = MatMul(x, w) }")
    values, places = np.ones(1, "f"), np.zeros(1, np.int64)
    parts = onnx.numpy_helper.from_array(values, "w"), onnx.numpy_helper.from_array(places)
    source.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [2**23] * 2))
    with pytest.raises(tenfold.ModelError, match=r"8388608"):
        export(source, tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("fuses", [True, False])
def test_a_chain_that_is_longer_than_the_stack_is_deep(fuses):
    count, op = 2000, "Add" if fuses else "MatMul"
    nodes = "\n".join(f"x{i + 1} = {op}(x{i}, w)" for i in range(count))
    source = model(f"chain (float[7, 7] x0, float[7, 7] w) => (float[7, 7] x{count}) {{ {nodes} }}")
    x, w = np.arange(49, dtype="f").reshape(7, 7), np.roll(np.eye(7, dtype="f"), 1, 1)
    (y,) = tenfold.compile(source).run(None, {"x0": x, "w": w})
    np.testing.assert_array_equal(y, x + count * w if fuses else np.roll(x, count, 1))


def test_the_standalone_program_escapes_control_characters(tmp_path):
    source = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 20]> g (float[2] x) => (y) { y = Neg (x) }'
    )
    source.graph.input[0].name = source.graph.node[0].input[0] = "a\x1b[2J\x9bb"
    folder = Toolchain().make(export(source, tmp_path))
    for files in [], ["model.weights", "in.npy", "out.npy"]:
        np.save(folder / "in.npy", np.ones(2, int))
        done = subprocess.run(["./model_run", *files], cwd=folder, capture_output=True)
        assert rb"'a\u001b[2J\u009bb'" in done.stderr
