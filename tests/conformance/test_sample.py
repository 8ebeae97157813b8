"""A quick sample of what `make conformance` runs in full."""

import numpy as np
import pytest
from onnx import helper

import tenfold
from tenfold import onnx_backend
from tests.conformance import coverage, suite
from tests.frontend.models import model

MODULES = """
    affinegrid batch_normalization bernoulli bitshift cast col2im compress convtranspose cumsum deformconv det
    dft einsum gathernd gridsample groupnormalization gru layernormalization logsoftmax loop
    lstm melweightmatrix mod nonmaxsuppression onehot pad resize reversesequence scan scatterelements
    scatternd split stft topk trilu unique
"""


@pytest.fixture(scope="module")
def cases():
    return suite.collect(MODULES.split())


def surprises(cases, engine):
    attempts = ((case, *suite.attempt(case, engine)) for case in cases)
    return {
        case.name: f"{outcome}: {detail}"
        for case, outcome, detail in attempts
        if outcome != suite.expectation(case, engine)[0]
    }


def test_on_the_reference_engine(cases):
    sample = [case for case in cases if "expanded" not in case.name]
    assert len(sample) > 300
    assert surprises(sample, "reference") == {}


def test_in_c(cases):
    names = (
        "col2im_strides",
        "scatternd_add",
        "top_k",
        "lstm_defaults",
        "resize_upsample_scales_cubic",
    )
    sample = [case for case in cases if case.name.removeprefix("test_") in names]
    assert len(sample) == len(names)
    assert surprises(sample, "c") == {}


def test_the_backend_interface():
    x = np.array([-1, 2], np.float32)
    node = helper.make_node("Clip", ["x", "", "top"], ["y"])
    outputs = onnx_backend.run_node(node, [x, np.float32(1)], engine="reference")
    assert outputs["y"].tolist() == [-1, 1]
    source = model("(float[2] x) => (y) { y = Neg (x) }")
    prepared = onnx_backend.prepare(source, engine="reference")
    assert [prepared.run(feeds)[0].tolist() for feeds in (x, [x], {"x": x})] == [[1, -2]] * 3
    assert onnx_backend.is_compatible(source)
    assert not onnx_backend.is_compatible(source, "TPU")
    assert not onnx_backend.is_compatible(model("(float[2] x) => (y) { y = local.Neg (x) }"))
    with pytest.raises(tenfold.InputError, match="takes 1 inputs, not 2"):
        prepared.run([x, x])


def test_the_coverage_table_is_current():
    assert coverage.PAGE.read_text("utf-8") == coverage.page()
