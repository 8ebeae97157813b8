"""A quick slice of what `python -m tests.fuzz` does at length."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tenfold.dialects import text
from tenfold.frontend.sources import load_module
from tenfold.testing import check_engines
from tenfold.transforms.optimize import Optimize
from tenfold.transforms.record import recording
from tests.fuzz.graph import model_of
from tests.fuzz.trial import Trial, check_compiled, check_sanitized


@pytest.fixture(scope="module")
def trials():
    return [Trial.of_seed(seed) for seed in range(40)]


def test_optimize_keeps_the_values(trials):
    with recording() as record:
        for trial in trials:
            trial.check_passes()
    fired = {name for _, name in record.statistics}
    assert fired >= {"resblock", "attention", "unfold", "layer_norm", "gelu", "sink_transpose"}
    assert any("not fused" in remark.message for remark in record.remarks)


def test_the_reference_agrees_with_onnxruntime(trials):
    for trial in trials:
        trial.check_against_onnxruntime()


def test_c_agrees_with_the_reference(trials):
    check_compiled(trials[:3])


@pytest.mark.slow
@pytest.mark.parametrize("first", range(10, 40, 10))
def test_more_graphs_in_c(trials, first):
    check_compiled(trials[first : first + 10])


@pytest.mark.slow
def test_c_is_clean_under_sanitizers(trials):
    check_sanitized(trials[3:10])


@pytest.mark.slow
@settings(max_examples=12)
@given(st.integers(0, 2**32))
def test_engines_agree_before_and_after_each_pass(seed):
    source = random.Random(seed)
    while (trial := Trial.draw(source)).elements > 2000:  # The loop engine is slow.
        pass
    module, before = load_module(model_of([trial.graph])), None
    for stage in [None, *Optimize().stages()]:
        if stage:
            stage.apply(text.new_context(), module)
        if before != (before := text.print_module(module)):
            check_engines(module, trial.inputs[:3])
