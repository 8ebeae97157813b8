"""Models that say too little about their inputs, and parts of models."""

import pickle

import numpy as np
import onnx
import pytest

import tenfold
from tenfold.tools.main import main
from tests.frontend.models import model

ONES = np.ones(3, np.float32)


def saved(tmp_path, text):
    onnx.save(model(text), path := tmp_path / "model.onnx")
    return path


@pytest.mark.parametrize(
    ("text", "error", "option", "feeds", "expected"),
    [
        (
            "(float[] x) => (y) { y = Neg (x) }",
            "--shape x=",
            "x=2,n",
            {"x": [[1], [2]]},
            [[-1], [-2]],
        ),
        (
            "(float[n] x, float[n] w) => (y) { y = Add (x, w) }",
            "",
            "w=m",
            {"x": [1, 2], "w": [1]},
            [2, 3],
        ),
        (
            "(float x, float w) => (y) <float w = {2}> { y = Add (x, w) }",
            "",
            "w=",
            {"x": 1, "w": 5},
            6,
        ),
    ],
)
def test_the_option_that_settles_it_for_c(tmp_path, capsys, text, error, option, feeds, expected):
    line = ["compile", str(saved(tmp_path, text)), "-o", str(tmp_path / "out")]
    if main(line) == 0:
        with pytest.raises(tenfold.InputError, match="--shape"):
            tenfold.load(tmp_path / "out").run(None, feeds)
    assert error in capsys.readouterr().err
    assert main([*line, "--shape", option]) == 0
    assert tenfold.load(tmp_path / "out").run(None, feeds)[0].tolist() == expected
    assert tenfold.compile(line[1]).run(None, feeds)[0].tolist() == expected


def test_a_rank_that_depends_on_data_is_compiled_for_both_cases(tmp_path):
    path = saved(tmp_path, "(float[n] x) => (y) { at = NonZero (x) y = Squeeze (at) }")
    compiled = pickle.loads(pickle.dumps(tenfold.compile(path, engine="reference")))
    for x, expected in [([1, 1], [0, 1]), ([0, 1], 1), ([0], []), ([1], 0)] * 2:
        assert compiled.run(None, {"x": x})[0].tolist() == expected


def test_errors_stay_those_of_the_model_as_declared():
    source = model("(float[n] x, float[n] w) => (y) { y = MatMul (x, w) }")
    compiled = tenfold.compile(source, engine="reference")
    with pytest.raises(tenfold.InputError, match=r"input 'w' must have the shape \[n\]"):
        compiled.run(None, {"x": ONES, "w": ONES[:2]})
    with pytest.raises(tenfold.InputError, match="there is no input 'typo'"):
        compiled.run(None, {"x": ONES, "w": ONES, "typo": ONES})
    assert compiled.run(None, {"x": ONES, "w": ONES}) == [3]


def test_a_model_that_has_changed_is_not_compiled_again():
    source = model("(float x, float w) => (y) <float w = {2}> { y = Add (x, w) }")
    compiled = tenfold.compile(source, engine="reference")
    source.graph.node[0].op_type = "Mul"
    with pytest.raises(tenfold.ModelError, match="has changed since"):
        compiled.run(None, {"x": 1, "w": 5})
    assert compiled.run(None, {"x": 1}) == [3]


@pytest.mark.slow
def test_a_sum_of_many_inputs_without_names_for_their_sizes():
    names = [f"x{i}" for i in range(100)]
    ports = ", ".join(f"float[?] {name}" for name in names)
    compiled = tenfold.compile(model(f"({ports}) => (y) {{ y = Sum ({', '.join(names)}) }}"))
    feeds = {name: ONES[: 3 if i % 7 else 1] for i, name in enumerate(names)}
    assert compiled.run(None, feeds)[0].tolist() == [100] * 3


def test_only_the_named_outputs_are_compiled():
    source = model("(float[n] x) => (a, b, c) { a = Neg (x) b = local.Unknown (x) c = Exp (a) }")
    compiled = tenfold.compile(source, outputs=["c", "a"])
    assert [port.name for port in compiled.outputs] == ["c", "a"]
    assert compiled.run(None, {"x": [0]}) == [1, 0]
    with pytest.raises(tenfold.InputError, match=r"there is no output 'd'\n.*a, b, c"):
        tenfold.compile(source, outputs=["d"])


def test_metadata_survives_ir_and_folders(tmp_path):
    source, notes = model("(float x) => (x) {}"), {"alphabet": 'a\n"é"\\ 字', "": "*/"}
    onnx.helper.set_model_props(source, notes)
    onnx.save(source, tmp_path / "model.onnx")
    assert main(["import", str(tmp_path / "model.onnx"), "-o", str(tmp_path / "model.mlir")]) == 0
    tenfold.compile(tmp_path / "model.mlir").save(tmp_path / "out")
    assert tenfold.load(tmp_path / "out").metadata == notes


def test_a_refused_call_leaves_the_model_as_it_was():
    source = model("(float[2] x, float[2] b) => (y) <float[2] b = {1, 2}> { y = Add (x, b) }")
    compiled = tenfold.compile(source, engine="reference")
    with pytest.raises(tenfold.InputError, match="'b' must have the shape"):
        compiled.run(None, {"x": [0, 0], "b": [1, 2, 3]})
    assert [port.name for port in compiled.inputs] == ["x"]
