"""tenfold.onnxruntime, beside the real one."""

import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import tenfold
import tenfold.onnxruntime as ours
from tests.backend.folders import call
from tests.frontend.models import model

X = {"x": np.ones((2, 5, 3), np.float32), "flag": np.array(True)}


@pytest.fixture
def path(tmp_path):
    source = model("""(float[batch, ?, 3] x, bool flag, double k) => (float[batch, ?, 3] y, int64[?] size, double z)
        <double k = {2}> { y = Relu (x) size = Shape (x) z = Neg (k) }""")
    source.producer_name, source.doc_string = "someone", "a test"
    onnx.helper.set_model_props(source, {"character": "a\nb"})
    onnx.save(source, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.mark.parametrize("given", [str, lambda path: path, lambda path: path.read_bytes()])
def test_a_session_answers_as_the_real_one(path, given):
    def answers(module):
        options = module.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.graph_optimization_level = module.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        providers = [("CPUExecutionProvider", {})]
        session = module.InferenceSession(given(path), sess_options=options, providers=providers)
        ports = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
        meta = session.get_modelmeta()
        return [
            [[(port.name, port.shape, port.type) for port in side] for side in ports],
            [getattr(meta, name) for name in ours.ModelMetadata.__annotations__],
            session.get_providers(),
            module.get_device(),
            session.run(None, input_feed=X),
            session.run(["z", "y"], X | {"k": np.array(3.0)}, module.RunOptions()),
        ]

    np.testing.assert_equal(answers(ours), answers(onnxruntime))


def test_enums_have_the_real_values():
    for name in "GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder":
        for member in getattr(ours, name):
            assert int(getattr(getattr(onnxruntime, name), member.name)) == member


def test_what_is_missing_says_so(path):
    session = ours.InferenceSession(path)
    assert not hasattr(session, "io_binding") and not hasattr(ours, "OrtValue")
    with pytest.raises(
        tenfold.UnsupportedError, match=r"does not have InferenceSession\.io_binding"
    ):
        session.io_binding()
    with pytest.raises(tenfold.ModelError, match="not an ONNX model"):
        ours.InferenceSession(b"<html>")
    with pytest.warns(UserWarning, match="DmlExecutionProvider is not available"):
        ours.InferenceSession(path, providers=["DmlExecutionProvider"])
    with pytest.raises(tenfold.UnsupportedError, match="imported already"):
        ours.install()


def test_install(path):
    program = """import sys, tenfold.onnxruntime
tenfold.onnxruntime.install()
import importlib.util, onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
assert importlib.util.find_spec("onnxruntime") and "torch" not in sys.modules
try:
    onnxruntime.InferenceSession(sys.argv[1]).run(None, {})
except InvalidArgument:
    print("onnxruntime" in open("/proc/self/maps").read())"""
    assert call(sys.executable, "-c", program, path) == "False\n"
