"""Float weights and tables that `precision` stores in 8 or 4 bits."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper

import tenfold
from tenfold.tools.main import main
from tests.frontend.nodes import Draw, graph

WORDS, WIDTH = 2000, 96


def model(tied=True):
    draw = Draw()
    arrays = {
        "ids": np.int64([3, 1999, 0, -1, 7]),
        "table": draw(WORDS, WIDTH),
        "w": draw(WIDTH, WIDTH),
    }
    arrays["head"] = arrays["table"].T.copy() if tied else draw(WIDTH, WORDS)
    nodes = [
        helper.make_node("Gather", ["table", "ids"], ["e"], "/embed"),
        helper.make_node("MatMul", ["e", "w"], ["h"], "/layer/MatMul"),
        helper.make_node("MatMul", ["h", "head"], ["y"], "/head/MatMul"),
    ]
    return graph(nodes, arrays, ["e", "y"], ["ids"])


def errors(proto, feeds, **options):
    found = tenfold.compile(proto, **options).run(None, feeds)
    exact = tenfold.compile(proto, engine="reference").run(None, feeds)
    return [np.linalg.norm(x - y) / np.linalg.norm(y) for x, y in zip(found, exact, strict=True)]


@pytest.mark.parametrize(
    "target", ["native", "generic", pytest.param("cuda", marks=pytest.mark.gpu)]
)
@pytest.mark.parametrize(("precision", "step"), [("int8", 1 / 63), ("int4", 2 / 15)])
def test_the_error_is_that_of_rounding_to_the_steps(precision, step, target):
    """Rounding has an error of a step over the root of 12, and a block's peak is below 3."""
    bound = 3 * step / 12**0.5
    lookup, products = errors(*model(), precision=precision, target=target)
    assert 1e-4 < lookup < bound and products < 2 * bound


@pytest.mark.parametrize(
    ("precision", "tied", "bytes_"),
    [("int4", True, 0.6), ("int4", False, 1.65), ("int8", True, 1.05), ("int8", False, 2.1)],
)
def test_tables_shrink_and_a_tied_one_is_stored_once(precision, tied, bytes_, tmp_path):
    onnx.save(model(tied)[0], tmp_path / "m.onnx")
    options = ["--precision", precision, "--target", "x86-64-v3", "-o", str(tmp_path / "out")]
    assert main(["compile", str(tmp_path / "m.onnx"), *options]) == 0
    assert (tmp_path / "out/model.weights").stat().st_size < bytes_ * (WORDS + WIDTH) * WIDTH


def test_named_nodes_stay_in_float():
    proto, feeds = model(tied=False)
    lookup, products = errors(proto, feeds, precision="int4", keep_float="/embed")
    assert lookup == 0 and products > 0.01
    assert max(errors(proto, feeds, precision="int4", keep_float=["table", "/*/MatMul"])) < 1e-6
    with pytest.raises(tenfold.InputError, match="no node or weight has the name '/tail'"):
        tenfold.compile(proto, precision="int4", keep_float=["/tail"])


def test_a_table_of_factors_stays_in_float():
    draw = Draw()
    nodes = [
        helper.make_node("Gather", ["cos", "at"], ["c"]),
        helper.make_node("Mul", ["c", "x"], ["y"]),
    ]
    arrays = {"cos": draw(WORDS, 64), "at": np.int64([5, 9]), "x": draw(2, 64)}
    assert errors(*graph(nodes, arrays, ["y"], ["at", "x"]), precision="int8") == [0]


def test_check_says_how_far_the_outputs_move_and_not_that_they_agree(tmp_path, capsys):
    proto, feeds = model()
    onnx.save(proto, tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", **feeds)
    options = ["--precision", "int4", "--inputs", str(tmp_path / "in.npz"), "--json"]
    assert main(["check", str(tmp_path / "m.onnx"), *options]) == 0
    report = json.loads(capsys.readouterr().out)
    statuses = [stage["status"] for stage in report["stages"] if stage["status"] != "skipped"]
    assert set(statuses[statuses.index("rounds") :]) == {"rounds"}
    found = [output["error"] for output in report["outputs"]]
    np.testing.assert_allclose(found, errors(proto, feeds, precision="int4"), 1e-3)
    assert len(report["rounding"]) == 3
