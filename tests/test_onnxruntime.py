"""tenfold.onnxruntime, beside the real one."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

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
    assert not hasattr(session, "end_profiling") and not hasattr(ours, "SparseTensor")
    with pytest.raises(tenfold.UnsupportedError, match=r"not have InferenceSession\.end_profiling"):
        session.end_profiling()
    with pytest.raises(tenfold.ModelError, match="not an ONNX model"):
        ours.InferenceSession(b"<html>")
    with pytest.warns(UserWarning, match="DmlExecutionProvider is not available"):
        ours.InferenceSession(path, providers=["DmlExecutionProvider"])
    with pytest.raises(tenfold.UnsupportedError, match="imported already"):
        ours.install()


def test_install(path):
    program = """import sys, tenfold.onnxruntime
tenfold.onnxruntime.PathFinder = type("Nothing", (), {"find_spec": lambda name: None})
tenfold.onnxruntime.install()
import importlib.util, onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
assert importlib.util.find_spec("onnxruntime") and "torch" not in sys.modules
try:
    onnxruntime.InferenceSession(sys.argv[1]).run(None, {})
except InvalidArgument:
    from onnxruntime.transformers.io_binding_helper import TypeHelper
    assert TypeHelper.ort_type_to_numpy_type("tensor(float)").__name__ == "float32"
    print("onnxruntime_pybind" in open("/proc/self/maps").read())"""
    assert call(sys.executable, "-c", program, path) == "False\n"


ADD = "(float[n, 3] x, int64[1] i) => (float[n, 3] y, float[1, 3] z) <float[3] w = {1, 2, 3}> { y = Add(x, w) z = Gather(x, i) }"
ONES, FIRST = np.ones((2, 3), np.float32), np.zeros(1, np.int64)


def session_of(module, graph=ADD, options=None, **more):
    return module.InferenceSession(model(graph).SerializeToString(), options, **more)


@pytest.mark.parametrize(
    "call",
    [
        lambda m: session_of(m).run(None, {}),
        lambda m: session_of(m).run(None, {"x": ONES, "i": FIRST, "other": ONES}),
        lambda m: session_of(m).run(None, {"x": ONES.astype(float), "i": FIRST}),
        lambda m: session_of(m).run(None, {"x": ONES.T, "i": FIRST}),
        lambda m: session_of(m).run(None, {"x": ONES, "i": FIRST + 5}),
        lambda m: session_of(m).run(["other"], {"x": ONES, "i": FIRST}),
        lambda m: session_of(m, "(float[n] x) => (float[2] y) <int64[1] s = {2}> { y = Reshape(x, s) }").run(None, {"x": ONES[0]}),
        lambda m: m.InferenceSession("nothing.onnx"),
        lambda m: m.InferenceSession(b"<html>"),
        lambda m: m.InferenceSession(3),
        lambda m: m.SessionOptions().get_session_config_entry("a"),
    ],
)  # fmt: skip
def test_errors_have_the_real_classes(call):
    with pytest.raises(Exception, match=r".") as theirs:
        call(onnxruntime)
    with pytest.raises(Exception, match=r".") as error:
        call(ours)
    assert theirs.type.__name__ in [kind.__name__ for kind in error.type.__mro__]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_binding(device):
    session = session_of(ours, providers=[f"{device.upper()}ExecutionProvider"])
    x, row = ours.OrtValue.ortvalue_from_numpy(ONES.copy(), device), np.zeros((1, 3), np.float32)
    binding = session.io_binding()
    binding.bind_input("x", device, 0, np.float32, x.shape(), x.data_ptr())
    binding.bind_cpu_input("i", FIRST)
    binding.bind_output("z", "cpu", 0, onnx.TensorProto.FLOAT, row.shape, row.ctypes.data)
    binding.bind_output("y", device)
    x.update_inplace(2 * ONES)
    session.run_with_iobinding(binding)
    _, y = binding.get_outputs()
    assert (y.device_name(), y.data_type(), y.shape()) == (device, "tensor(float)", [2, 3])
    assert (row.tolist(), y.numpy().tolist()) == ([[2, 2, 2]], [[3, 4, 5]] * 2)

    binding.bind_ortvalue_input("x", y)
    binding.bind_ortvalue_output("y", x)
    session.run_with_iobinding(binding)
    assert x.numpy().tolist() == binding.copy_outputs_to_cpu()[1].tolist() == [[4, 6, 8]] * 2
    (z,) = session.run_with_ort_values(
        ["z"], {"x": x, "i": ours.OrtValue.ortvalue_from_numpy(FIRST)}
    )
    assert z.numpy().tolist() == [[4, 6, 8]]
    binding.bind_ortvalue_output("z", x)
    with pytest.raises(
        tenfold.InputError, match=r"float32\[2, 3\] cannot take one of float32\[1, 3\]"
    ):
        session.run_with_iobinding(binding)


@pytest.mark.parametrize("in_main", [True, False])
def test_terminate_ends_a_run_under_way(in_main):
    endless = """(int64 n, float[4] x) => (float[4] y) { y = Loop(n, , x) <body = b (int64 i, bool c, float[4] s)
        => (bool d, float[4] t) { d = Identity(c) t = Cos(s) }> }"""
    session, options = session_of(ours, endless), ours.RunOptions()

    def run(count):
        return session.run(None, {"n": np.array(count), "x": np.zeros(4, np.float32)}, options)

    threading.Timer(0.1, setattr, [options, "terminate", True]).start()
    with ThreadPoolExecutor(1) as thread, pytest.raises(ours.errors.Fail, match="terminate"):
        run(10**12) if in_main else thread.submit(run, 10**12).result()
    options.terminate = False
    assert run(1)[0].tolist() == [1] * 4


def test_a_seeded_op_goes_on_in_each_run_and_repeats_in_each_session():
    noise = "(float[4] x) => (float[4] y, float[4] z) { y = RandomNormalLike<seed = 1.0>(x) z = RandomNormalLike(x) }"
    sessions = [session_of(ours, noise) for _ in range(2)]
    first, second = np.array(
        [[s.run(None, {"x": np.zeros(4, "f")}) for _ in range(3)] for s in sessions]
    )
    assert np.array_equal(first[:, 0], second[:, 0])
    assert len(np.unique(first)) == first.size and not np.isin(first[:, 1], second).any()


def test_the_settings_that_matter(tmp_path):
    source = model(ADD)
    source.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.float32([7, 8, 9]), "w"))
    onnx.save(source, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    options, feeds = ours.SessionOptions(), {"x": 0 * ONES[:1], "i": FIRST}
    options.intra_op_num_threads = -1
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", str(tmp_path)
    )
    session = ours.InferenceSession((tmp_path / "m.onnx").read_bytes(), options)
    assert (session.run(None, feeds)[0].tolist(), session._model_path) == ([[7, 8, 9]], None)
    (options := ours.SessionOptions()).add_initializer(
        "w", ours.OrtValue.ortvalue_from_numpy(ONES[0])
    )
    session = ours.InferenceSession(path := tmp_path / "m.onnx", options)
    assert (session.run(None, feeds)[0].tolist(), session._model_path) == ([[1, 1, 1]], str(path))
