"""Small models with stored outputs: traps for compilers, and real exporters' spellings."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import tenfold
from tenfold.dialects import nn
from tenfold.dialects.nn.function import input_names, main_function
from tenfold.testing import check_pass
from tenfold.transforms.optimize import Optimize

CASES = Path(__file__).with_name("cases")
NAMES = sorted(path.stem for path in CASES.glob("*.onnxtxt"))


def arrays(stored):
    return {
        name: np.array(array["values"], array["dtype"]).reshape(array["shape"])
        for name, array in stored.items()
    }


def read(name):
    return CASES / f"{name}.onnxtxt", json.loads((CASES / f"{name}.json").read_text())


def imported(name):
    """The case of the model that its first inputs need, and all inputs that this one takes."""
    path, case = read(name)
    model, samples = tenfold.compile(path, engine="reference"), list(map(arrays, case["inputs"]))
    modules = [(model.run(None, feeds), model._engines.last()._module)[1] for feeds in samples]
    names = input_names(main_function(modules[0]))
    taken = (feeds for feeds, module in zip(samples, modules, strict=True) if module is modules[0])
    return modules[0], [[feeds[name] for name in names] for feeds in taken]


def optimized(name):
    # An unfold needs an image as large as its window.
    return check_pass(Optimize(), *imported(name), may_require="a window of")


@pytest.mark.parametrize(
    ("engine", "target"),
    [
        ("reference", "native"),
        ("loop", "native"),
        ("loop", "cuda-sm90"),
        pytest.param("c", "native", marks=pytest.mark.slow),
        pytest.param("c", "cuda", marks=[pytest.mark.slow, pytest.mark.gpu]),
    ],
)
@pytest.mark.parametrize("name", NAMES)
def test_stored_outputs(name, engine, target):
    path, case = read(name)
    model = tenfold.compile(path, engine=engine, target=target)
    for feeds, outputs in zip(case["inputs"], map(arrays, case["outputs"]), strict=True):
        actual = model.run(list(outputs), arrays(feeds))
        for found, wanted in zip(actual, outputs.values(), strict=True):
            rtol, atol = (case["rtol"], case["atol"]) if wanted.dtype.kind == "f" else (0, 0)
            np.testing.assert_allclose(found, wanted, rtol, atol, err_msg=case["why"], strict=True)


HOLDS = {
    "paddle_resblock": {"nn.resblock": 1, "nn.transpose": 2},
    "paddle_unfold": {"nn.unfold": 1, "nn.gather": 0},
    "decoder_step": {"nn.attention": 1, "nn.rms_norm": 3},
    "attention_fully_masked_row": {"nn.attention": 2},
    "pad_zero_then_maxpool": {"nn.pad": 1},
}


@pytest.mark.parametrize("name", NAMES)
def test_optimize(name):
    counts = Counter(op.name for op in optimized(name).walk())
    expected = {"nn.shape": 0, **HOLDS.get(name, {})}
    assert {op: counts[op] for op in expected} == expected


def test_grouped_heads_are_not_repeated():
    (op,) = (op for op in optimized("decoder_step").walk() if isinstance(op, nn.Attention))
    assert [x.type.shape[1] for x in (op.query, op.key, op.value)] == [4, 2, 2]


def test_the_giant_tile_is_not_folded(tmp_path):
    tenfold.compile(CASES / "tile_folds_to_giant_constant.onnxtxt").save(tmp_path / "model")
    assert sum(path.stat().st_size for path in (tmp_path / "model").iterdir()) < 2**20
