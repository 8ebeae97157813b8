"""The Python interface."""

import multiprocessing
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import tenfold
from tenfold.frontend.sources import load_module
from tests.backend import programs

FEEDS = programs.matmul_feeds()
PRODUCT = FEEDS["x"] @ FEEDS["w"]


@pytest.fixture(scope="module")
def compiled():
    return tenfold.compile(programs.matmul("native"), threads=2)


@pytest.fixture(scope="module", params=["c", "loop"])
def product(request):
    return tenfold.compile(programs.matmul("native"), engine=request.param, threads=2)


@pytest.fixture(scope="module", params=["c", "loop"])
def repeat(request):
    return tenfold.compile(programs.repeat("native"), engine=request.param)


def test_ports_are_plain(product):
    ports = [(port.name, port.shape, port.dtype) for port in product.inputs + product.outputs]
    shapes = {"x": ("m", "k"), "w": ("k", 64), "y": ("m", 64)}
    assert ports == [(name, shape, np.float32) for name, shape in shapes.items()]


def test_outputs_are_new_arrays(product):
    (first,) = product.run(["y"], FEEDS)
    (second,) = product.run(None, {"x": -FEEDS["x"], "w": FEEDS["w"]})
    np.testing.assert_array_equal(first, PRODUCT)
    np.testing.assert_array_equal(second, -PRODUCT)
    assert first.flags.carray


@pytest.mark.parametrize(("m", "k"), [(0, 3), (6, 0), (12, 9), (6, 1)])
def test_one_model_takes_any_shape(product, m, k):
    feeds = programs.matmul_feeds(m, k)
    np.testing.assert_array_equal(product.run(None, feeds)[0], feeds["x"] @ feeds["w"])


def test_awkward_arrays(product):
    x = FEEDS["x"]
    unaligned = np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)
    read_only = np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)
    for array in unaligned, read_only, np.asfortranarray(x), x.repeat(2, 1)[:, ::2], x.tolist():
        np.testing.assert_array_equal(product.run(None, FEEDS | {"x": array})[0], PRODUCT)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"x": FEEDS["x"], "v": 1}, "there is no input 'v'; input 'w' is missing"),
        (list(FEEDS.values()), "must be a dict"),
        (FEEDS | {"x": FEEDS["x"].astype(np.float64)}, "'x' must be float32, not float64"),
        (FEEDS | {"x": FEEDS["x"].astype(">f4")}, "'x' must be float32, not >f4"),
        (FEEDS | {"x": [[1], [1, 2]]}, "'x' is not an array of float32"),
        (FEEDS | {"x": FEEDS["x"][0]}, "must have the shape [m, k], not [7]"),
        (FEEDS | {"w": FEEDS["w"][:2]}, "[k, 64], not [2, 64]\nnote: 'x' has k = 7"),
        (
            programs.matmul_feeds(m=5),
            "node 'product': rows come in sixes\nnote: the model needs m mod 6 == 0, and 'x' has m = 5",
        ),
    ],
    ids=range(8),
)
def test_bad_feeds(product, feeds, message):
    with pytest.raises(tenfold.InputError) as raised:
        product.run(None, feeds)
    assert message in str(raised.value)
    np.testing.assert_array_equal(product.run(None, FEEDS)[0], PRODUCT)


@pytest.mark.parametrize(
    "options",
    [
        {"engine": "gpu"},
        {"threads": 0},
        {"threads": 1.5},
        {"optimize": 3},
        {"hints": {"n": -1}},
        {"dims": [1]},
        {"dims": {0: 1}},
        {"target": ["generic"]},
    ],
    ids=str,
)
def test_bad_options(options):
    with pytest.raises(tenfold.InputError, match=f"{next(iter(options))}.* must be"):
        tenfold.compile(programs.matmul("generic"), **options)


def test_a_misspelt_hint():
    with pytest.raises(tenfold.InputError, match="no dim 'hieght'"):
        tenfold.compile(programs.network(), hints={"h": 8, "hieght": 8})
    with pytest.raises(tenfold.InputError, match="no dim 'n'"):
        tenfold.compile(programs.matmul("generic"), hints={"m": 6, "n": 8})


def test_an_unknown_output(product):
    with pytest.raises(tenfold.InputError, match="there is no output 'z'"):
        product.run(["z"], FEEDS)


def test_sizes_that_depend_on_data(repeat):
    for total in 3, 0, 2000, 1:
        (y,) = repeat.run(None, {"counts": [total, 0]})
        assert y.tolist() == [(10, 30)[i % 2] for i in range(total)]


@pytest.mark.parametrize(
    ("count", "message"),
    [
        (-1, "node 'adder': a count is negative"),
        (2**60, f"a size that depends on data is out of range: {2**60}"),
        (2**47, r"cannot get \d+ bytes of memory"),
    ],
)
def test_bad_data(repeat, count, message):
    with pytest.raises(tenfold.InputError, match=message):
        repeat.run(None, {"counts": [count]})
    assert repeat.run(None, {"counts": [1]})[0].tolist() == [10]


def test_large_sizes_cancel_or_are_refused():
    model = tenfold.compile(
        programs.parsed("""
        loop.entry ["x" : !nn.tensor<[a, b, 0], i8>] -> ["y" : !nn.tensor<[0], i8>]
            target "generic" (%x: !loop.buffer<i8>) {
          loop.guard (a - 1) * (b - 1) * (a - b) == 0, "they must broadcast"
          %y = loop.output 0 : i8
        }""")
    )
    assert model.run(None, {"x": np.empty((2**30, 2**30, 0), np.int8)})[0].size == 0
    # This product is 0 modulo 2^64.
    with pytest.raises(tenfold.InputError, match="too large"):
        model.run(None, {"x": np.empty((2**22 + 1, 2**23 + 1, 0), np.int8)})


def test_an_input_that_cannot_be_copied(compiled):
    with pytest.raises(tenfold.InputError, match="too much memory"):
        compiled.run(None, FEEDS | {"x": np.broadcast_to(np.float32(1), (6 * 2**44, 7))})


def test_threads_share_a_model(compiled):
    def agrees(rows):
        feeds = programs.matmul_feeds(6 * rows, rows)
        return (compiled.run(None, feeds)[0] == feeds["x"] @ feeds["w"]).all()

    with ThreadPoolExecutor(4) as executor:
        assert all(executor.map(agrees, list(range(50)) * 4))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_model_survives_fork_and_pickling(compiled):
    compiled.run(None, FEEDS)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        (y,) = pool.apply_async(compiled.run, (None, FEEDS)).get(60)
    np.testing.assert_array_equal(y, PRODUCT)
    if not (child := os.fork()):
        os._exit(int((compiled.run(None, FEEDS)[0] != PRODUCT).any()))
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("engine", ["loop", "reference"])
def test_an_interpreted_module_pickles_with_its_weights(engine):
    weights = np.arange(500, dtype=np.float32)
    source = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 18]>
        table (int64[n] i) => (float[n] y) { y = Gather(w, i) }""")
    source.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    model = pickle.loads(pickle.dumps(tenfold.compile(load_module(source), engine=engine)))
    assert model.run(None, {"i": [3, -1]})[0].tolist() == [3, 499]
    with pytest.raises(tenfold.InputError, match="node 'y': an index is out of range"):
        model.run(None, {"i": [500]})


def test_profile_and_workspace(compiled):
    (timing,) = compiled.profile(FEEDS, runs=2)
    assert (timing.kernel, timing.nodes, timing.flops) == ("matmul", ("product",), 2 * 24 * 7 * 64)
    assert timing.seconds > 0
    assert compiled.workspace_size(FEEDS) == 24 * 7 * min(2, tenfold.support.host.cores())
    assert tenfold.compile(programs.repeat("native")).workspace_size({"counts": [9]}) == 36


@pytest.mark.parametrize("engine", ["c", "loop", "reference"])
def test_inputs_that_decide_a_rank_are_fixed_by_each_run(engine):
    source = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 18]>
        sum (float[2, 3] x, int64[1] axes) => (float[n] y) { y = ReduceSum<keepdims = 0>(x, axes) }""")
    model, x = tenfold.compile(source, engine=engine), np.arange(6, dtype=np.float32).reshape(2, 3)
    source.Clear()
    for axis in 0, 1, 0:
        np.testing.assert_array_equal(model.run(None, {"x": x, "axes": [axis]})[0], x.sum(axis))
        model = pickle.loads(pickle.dumps(model))
    with pytest.raises(tenfold.InputError, match="axes"):
        model.run(None, {"x": x})


def test_a_list_of_scales_is_converted():
    source = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 18]>
        grow (float[2] x, float[1] scales) => (float[n] y) { y = Resize(x, , scales) }""")
    model = tenfold.compile(source, engine="reference")
    assert model.run(None, {"x": [1, 2], "scales": [2]})[0].tolist() == [1, 1, 2, 2]


def test_code_for_another_machine_is_saved_but_not_run(tmp_path):
    target = "x86-64-v3" if tenfold.support.host.architecture() != "x86_64" else "aarch64"
    tenfold.compile(programs.matmul(target)).save(tmp_path)
    with pytest.raises(tenfold.UnsupportedError, match=f"cannot run code for {target}"):
        tenfold.load(tmp_path).run(None, FEEDS)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("model.weights", lambda data: data[:10], "not the weights"),
        ("model.weights", lambda data: b"", "truncated"),
        ("model.json", lambda data: data[:50], "no compiled folder"),
        ("model.json", lambda data: data.replace(b'"version": 1', b'"version": 2'), "version 2"),
        ("model.json", lambda data: data.replace(b'"model.c"', b'"../x.c"'), "no compiled folder"),
        ("model.json", lambda data: data.replace(b'"shape"', b'"form"'), "damaged"),
    ],
)
def test_a_damaged_folder(compiled, tmp_path, file, change, message):
    compiled.save(tmp_path)
    (tmp_path / file).write_bytes(change((tmp_path / file).read_bytes()))
    with pytest.raises(tenfold.ModelError, match=message):
        tenfold.load(tmp_path)


@pytest.mark.parametrize(
    ("compiler", "message"),
    [("no-such-cc", "'no-such-cc'.* not found"), ("false", "'false' failed"), ("'", "quotation")],
)
def test_a_missing_or_failing_compiler(monkeypatch, tmp_path, compiler, message):
    monkeypatch.setenv("TENFOLD_CACHE_DIR", str(tmp_path))  # A hit would need no compiler.
    monkeypatch.setenv("CC", compiler)
    with pytest.raises(tenfold.BuildError, match=message):
        tenfold.compile(programs.matmul("generic"))
