"""Models on a GPU, as Python programs use them."""

import gc
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import tenfold
import tenfold.onnxruntime
from tests.cuda.foreign import Foreign, consumed, fill_later, free_bytes
from tests.generation.test_streams import feeds_of
from tests.generation.tiny import CACHE, STATE, assert_close, parse

pytestmark = pytest.mark.gpu

PICK = """pick (float[n, 8] x, int64[k] i) => (float[k, 8] y, float[n, 1] z) {
    axes = Constant<value_ints = [1]>()
    s = Softmax(x)
    y = Gather(s, i)
    z = ReduceSum(x, axes)
}"""


def picked(x, i):
    powers = np.exp(x)
    return (powers / powers.sum(1, keepdims=True))[i], x.sum(1, keepdims=True)


def inputs(n, k=3):
    random = np.random.default_rng(n)
    return {"x": random.standard_normal((n, 8), np.float32), "i": random.integers(0, n, k)}


def assert_picks(outputs, feeds):
    for found, wanted in zip(outputs, picked(**feeds), strict=True):
        assert_close(np.asarray(found), wanted)


@pytest.fixture(scope="module")
def model():
    return tenfold.compile(parse(PICK), target="cuda")


def test_numpy_in_gives_numpy_out_and_repeats_bit_for_bit(model):
    first, *others = (model.run(None, inputs(300)) for _ in range(4))
    assert_picks(first, inputs(300))
    assert [type(y) for y in first] == [np.ndarray] * 2 and model.device == 0
    np.testing.assert_equal(others, [first] * 3)


@pytest.mark.parametrize("is_versioned", [True, False])
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.reshape(-1, 8),
        lambda x: x[1:41].reshape(-1, 8),
        lambda x: x.reshape(8, -1).T,
        lambda x: x.reshape(-1, 8)[::-2],
    ],
    ids=["dense", "misaligned", "transposed", "reversed"],
)
def test_tensors_come_and_go_through_dlpack(model, view, is_versioned):
    x = Foreign(inputs(6)["x"].ravel(), view, is_versioned)
    y, z = model.run(None, {"x": x, "i": [2, 0]})
    assert x.exports == 0 and y.__dlpack_device__() == (2, 0)
    assert_picks((y, z), {"x": x.expected, "i": [2, 0]})
    place, values = consumed(y, max_version=(1, 2) if is_versioned else None)
    assert place == ((2, 0), y.address, (2, 32))
    assert_picks((values, np.from_dlpack(z, device="cpu")), {"x": x.expected, "i": [2, 0]})
    assert_picks(model.run(None, {"x": y, "i": [1]}), {"x": values, "i": [1]})


def test_what_a_consumer_writes_is_seen_and_cannot_spoil_later_outputs(model):
    feeds = inputs(5) | {"x": Foreign(inputs(5)["x"])}
    y, _ = model.run(None, feeds)
    fill_later(y, 0)
    assert not np.asarray(model.run(["z"], {"x": y, "i": [0]})[0]).any()
    fill_later(y, 255)
    del y
    outputs = [model.run(None, feeds) for _ in range(3)]
    consumed(outputs[0][0])
    for each in outputs:
        assert_picks(each, inputs(5))


def test_a_shared_output_outlives_its_array_and_its_model():
    model = tenfold.compile(parse(PICK), target="cuda")
    y = model.run(["y"], inputs(5) | {"x": Foreign(inputs(5)["x"])})[0]
    address, capsule = y.address, y.__dlpack__()
    del y
    others = [model.run(None, inputs(9) | {"x": Foreign(inputs(9)["x"])})[0] for _ in range(3)]
    assert address not in [other.address for other in others]
    del model, capsule
    gc.collect()
    assert_close(np.asarray(others[0]), picked(**inputs(9))[0])


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_scalars_empty_tensors_bools_and_bfloat16(shape):
    sizes = str(list(shape)) if shape else ""
    graph = f"g (bool{sizes} x) => (bfloat16{sizes} y) {{ y = Cast<to = 16>(x) }}"
    (y,) = tenfold.compile(parse(graph), target="cuda").run(
        None, {"x": Foreign(np.ones(shape, bool))}
    )
    (_, _, type_), values = consumed(y)
    assert type_ == (4, 16)
    np.testing.assert_array_equal(values, np.ones(shape, ml_dtypes.bfloat16), strict=True)


def test_a_streams_state_stays_on_the_gpu():
    on_cpu, on_gpu = (
        tenfold.compile(parse(CACHE), state=STATE, target=t) for t in ("native", "cuda")
    )
    theirs, ours = on_cpu.stream(), on_gpu.stream()
    for count in 2, 1, 9:
        feeds = feeds_of(count)
        found = ours.run(["y", "present"], feeds | {"x": Foreign(feeds["x"])})
        assert all(
            isinstance(x, tenfold.DeviceArray) for x in (*found, *ours._carrier.state().values())
        )
        for actual, expected in zip(found, theirs.run(["y", "present"], feeds), strict=True):
            assert_close(np.asarray(actual), expected)
    feeds |= {"past": expected, "h": np.ones((2, 4), "f")}
    runs = on_gpu.run(None, feeds | {"past": found[1]}), on_cpu.run(None, feeds)
    for actual, expected in zip(*runs, strict=True):
        assert_close(np.asarray(actual), expected)


def test_faults_leave_the_model_usable(model):
    faults = [
        ({"i": [0, 5]}, "node 'y': an index is out of range"),
        ({"x": Foreign(np.zeros((5, 8)))}, "must be float32, not float64"),
        ({"x": Foreign(np.zeros((5, 7), "f"))}, "must have the shape"),
        ({"x": Foreign(inputs(5)["x"], number=1)}, "is on GPU 1, and the model on GPU 0"),
    ]
    for change, message in faults:
        with pytest.raises(tenfold.InputError, match=message):
            model.run(None, inputs(5) | change)
        assert_picks(model.run(None, inputs(5)), inputs(5))
    with pytest.raises(tenfold.InputError, match="there is no GPU with the number 99"):
        tenfold.compile(parse(PICK), target="cuda", device=99)


def test_too_little_memory_on_the_gpu():
    graph = """g (float[n, 1] x) => (float[n, 1] y) {
        one = Constant<value_ints = [1]>()
        axis = Constant<value_int = 1>()
        t = Transpose(x)
        square = Mul(x, t)
        sums = CumSum(square, axis)
        y = ReduceMax(sums, one)
    }"""
    model = tenfold.compile(parse(graph), target="cuda")
    with pytest.raises(tenfold.DeviceError, match="too little memory for the workspace"):
        model.run(None, {"x": np.ones((10**6, 1), "f")})
    assert model.run(None, {"x": np.ones((3, 1), "f")})[0].tolist() == [[3]] * 3


def test_threads_share_a_model(model):
    def work(n):
        for more in range(10):
            feeds = inputs(n + more)
            assert_picks(
                model.run(None, feeds | {"i": Foreign(feeds["i"])} if n % 2 else feeds), feeds
            )
        return n

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, range(1, 9))) == list(range(1, 9))


def test_a_thousand_runs_of_changing_shapes_leak_nothing():
    x = Foreign(inputs(200)["x"])
    gc.collect()
    before = free_bytes()
    model = tenfold.compile(parse(PICK), target="cuda")

    def rounds(model, count):
        for n in range(count):
            model.run(None, inputs(1 + n % 200, n % 7) | ({"x": x} if n % 3 else {}))
        return free_bytes()

    assert rounds(model, 200) - rounds(model, 1000) < 2**16
    del model
    gc.collect()
    assert before - free_bytes() <= 0


def _run_in_child(model, results):
    for attempt in (
        lambda: model.run(None, inputs(5)),
        lambda: tenfold.compile(parse(PICK), target="cuda"),
    ):
        try:
            results.put(attempt())
        except tenfold.DeviceError as error:
            results.put(str(error))


def test_after_a_fork_the_child_is_told_and_the_parent_goes_on(model):
    context = multiprocessing.get_context("fork")
    assert_picks(model.run(None, inputs(5)), inputs(5))
    (
        child := context.Process(target=_run_in_child, args=(model, results := context.Queue()))
    ).start()
    assert all("start the process with spawn" in results.get(timeout=100) for _ in range(2))
    child.join()
    assert child.exitcode == 0
    assert_picks(model.run(None, inputs(5)), inputs(5))


def test_pickles_and_built_folders_need_no_compiler(model, tmp_path, monkeypatch):
    model.save(tmp_path / "out", name="pick", build=True)
    pickled = pickle.dumps(model)
    monkeypatch.setenv("CC", "missing")
    monkeypatch.setenv("TENFOLD_CACHE_DIR", str(tmp_path / "empty"))
    for other in pickle.loads(pickled), tenfold.load(tmp_path / "out", device=0):
        assert_picks(other.run(None, inputs(4)), inputs(4))


def test_a_list_of_targets_runs_the_first_that_suits():
    model = tenfold.compile(parse(PICK), target="cuda-sm90,cuda-sm80")
    assert_picks(model.run(None, inputs(4)), inputs(4))
    assert len(model.profile(inputs(4), runs=1)) == 3


def test_random_ops_follow_the_seed_as_on_a_cpu():
    graph = "g (float[n] x) => (float[n] y) { y = RandomUniformLike(x) }"
    models = [tenfold.compile(parse(graph), target=target) for target in ("native", "cuda")]
    for seed in 1, 2, 2**63:
        np.testing.assert_equal(*(m.run(None, {"x": np.zeros(9, "f")}, seed=seed) for m in models))


def test_onnxruntimes_provider():
    ort, source = tenfold.onnxruntime, parse(PICK).SerializeToString()
    assert ort.get_available_providers()[0] == "CUDAExecutionProvider" and ort.get_device() == "GPU"
    session = ort.InferenceSession(
        source, providers=[("CUDAExecutionProvider", {"device_id": "0"})]
    )
    assert session.get_providers() == ["CUDAExecutionProvider", "CPUExecutionProvider"]
    assert session._model.device == 0
    assert_picks(session.run(None, inputs(4)), inputs(4))
    session.set_providers(["CPUExecutionProvider"])
    assert session._model.device is None
