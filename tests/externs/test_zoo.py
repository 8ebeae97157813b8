"""The example back ends on the models of benchmarks/zoo, which `make zoo` writes."""

from functools import partial

import numpy as np
import onnxruntime
import pytest

import tenfold
from tenfold.frontend.sources import load_module
from tests.backend.test_zoo import ZOO, matches_onnxruntime
from tests.externs.libraries import partitioned, plugin

pytestmark = pytest.mark.zoo


def compiled(name, backend):
    return tenfold.compile(ZOO / f"{name}.onnx", plugins=[plugin(backend)])


@pytest.mark.parametrize("name", ["resblock", "unet", "sd_unet"])
def test_onednn_takes_every_resblock(name):
    calls, behind, _ = partitioned(load_module(ZOO / f"{name}.onnx"), "onednn")
    assert calls and "nn.resblock" not in behind
    matches_onnxruntime(name, partial(compiled(name, "onednn").run, None))


def test_xnnpack_takes_mobilenet_in_one_call():
    calls, behind, _ = partitioned(load_module(ZOO / "mobilenet_v2.onnx"), "xnnpack")
    assert (len(calls), behind) == (1, ["nn.transpose"])
    matches_onnxruntime("mobilenet_v2", partial(compiled("mobilenet_v2", "xnnpack").run, None))


def test_xnnpack_is_as_close_to_the_float_resnet_as_onnxruntime():
    _, behind, _ = partitioned(load_module(ZOO / "resnet50_qdq.onnx"), "xnnpack")
    assert behind.count("nn.integer_conv") <= 1  # The biases of one come too close to 2^31.
    exact = onnxruntime.SessionOptions()
    exact.add_session_config_entry("session.x64quantprecision", "1")
    peer = onnxruntime.InferenceSession(ZOO / "resnet50_qdq.onnx", exact)
    floats = onnxruntime.InferenceSession(ZOO / "resnet50.onnx")
    model = compiled("resnet50_qdq", "xnnpack")
    for which in "inputs", "alt":
        feeds = dict(np.load(ZOO / f"resnet50_qdq.{which}.npz"))
        truth, ours, theirs = (runner.run(None, feeds)[0] for runner in (floats, model, peer))
        assert np.linalg.norm(ours - truth) <= 1.1 * np.linalg.norm(theirs - truth)
