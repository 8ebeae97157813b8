"""Every function of the FileCheck tests is a property test too: its pass keeps its values."""

import re
from pathlib import Path

import numpy as np
import pytest

from tenfold.dialects import nn, text
from tenfold.dialects.nn.constants import Stored, WeightsAttr
from tenfold.ir.weights import WeightStore
from tenfold.testing import check_pass
from tenfold.testing.samples import random_array
from tenfold.transforms import PASSES
from tenfold.transforms.optimize import Optimize, Settle
from tenfold.transforms.record import recording
from tenfold.transforms.rewriter import PatternPass
from tenfold.transforms.split_shape_ops import SplitShapeOps

FILES = sorted((Path(__file__).parents[2] / "filecheck" / "transforms").rglob("*.mlir"))
FUNCTIONS = {
    f"{path.stem}.{re.search(r'func.func @(.*?)[(]', source)[1]}": (PASSES[name]()(), source)
    for path in FILES
    for name in re.findall(r"-p ([\w-]+)", path.read_text())[:1]
    if name in PASSES  # The others are passes of plugins.
    for source in path.read_text().split("// -----")
}


def with_random_weights(source):
    module, rng = text.parse_module(source), np.random.default_rng(0)
    recipes = (op.recipe for op in module.walk() if isinstance(op, nn.Weight))
    arrays = {r.key: random_array(r.shape, r.dtype, rng) for r in recipes if isinstance(r, Stored)}
    entries = {key: array.view for key, array in arrays.items()}
    module.attributes[WeightsAttr.name] = WeightsAttr(WeightStore(None, entries))
    return module


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_are_unchanged(name):
    step, source = FUNCTIONS[name]
    check_pass(step, with_random_weights(source))
    check_pass(Optimize(), with_random_weights(source))


def test_every_pattern_fires_in_some_function():
    with recording() as record:
        for step, source in FUNCTIONS.values():
            step.apply(text.new_context(), text.parse_module(source))
    patterns = {pattern.__name__ for pattern in Settle().patterns() + SplitShapeOps().patterns()}
    assert patterns - {name for _, name in record.statistics} == set()


def test_settle_has_the_patterns_of_every_stage():
    for stage in Optimize().stages():
        if isinstance(stage, PatternPass):
            assert set(stage.patterns()) <= set(Settle().patterns())
