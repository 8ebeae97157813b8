import pickle

import numpy as np
import pytest

import tenfold
from tenfold.compiler import driver
from tenfold.compiler.request import Options, Request
from tenfold.dialects import text
from tenfold.support.selection import Selection
from tests.generation.tiny import CACHE, STATE, assert_close, parse

ENGINES = "c", "loop", "reference"
ON_GPU = pytest.param("cuda", marks=pytest.mark.gpu)


def feeds_of(count, batch=2, pick=0):
    x = np.random.default_rng(count).standard_normal((batch, 2, count, 3), np.float32)
    return {"x": x, "pick": np.array([pick])}


class ByHand:
    def __init__(self, batch=2):
        self.past = np.zeros((batch, 2, 0, 3), np.float32)
        self.h = np.zeros((batch, 4), np.float32)

    def check(self, stream, count):
        feeds = feeds_of(count, len(self.h))
        old = (self.past**2).sum(2, keepdims=True)
        self.past, self.h = np.concatenate([self.past, np.tanh(feeds["x"])], 2), np.cos(self.h)
        y, z = stream.run(None, feeds)
        assert_close(y, self.past.sum(2, keepdims=True) + old)
        assert_close(z, self.h[:, :1])


@pytest.fixture(scope="module", params=[*ENGINES, ON_GPU])
def model(request):
    if request.param == "cuda":
        return tenfold.compile(parse(CACHE), state=STATE, target="cuda")
    return tenfold.compile(parse(CACHE), state=STATE, engine=request.param)


def test_streams_carry_their_own_state_until_reset(model):
    first, second, expected, other = model.stream(), model.stream(), ByHand(), ByHand(1)
    for count in 3, 1, 0, 1, 20, 1:
        expected.check(first, count)
        other.check(second, count + 1)
    first.reset()
    ByHand(3).check(first, 2)


def test_a_failed_call_leaves_the_state_whole(model):
    stream, expected = model.stream(), ByHand()
    failures = [
        (feeds_of(2, pick=9), "out of range"),
        (feeds_of(50, pick=9), "out of range"),
        (feeds_of(2, batch=3), r"'past' must have the shape \[b, 2, p, 3\]"),
        ({"x": np.zeros(3, np.float32), "pick": [0]}, "'x' must have the shape"),
        ({"pick": [0]}, "'x' is missing"),
        (feeds_of(1) | {"h": np.zeros((2, 5), np.float32)}, "'h' must have the shape"),
        (feeds_of(1) | {"past": np.zeros((2, 2, 1, 3))}, "'past' must be float32"),
        (feeds_of(1) | {"past": np.zeros(2, np.float32)}, "'past' must have the shape"),
    ]
    for feeds, message in failures:
        expected.check(stream, 2)
        with pytest.raises(tenfold.InputError, match=message):
            stream.run(None, feeds)
    expected.check(stream, 1)


def test_a_state_can_be_read_and_given(model):
    stream, expected = model.stream(), ByHand()
    expected.check(stream, 4)
    h, past = stream.run(["next", "present"], feeds_of(0))
    assert_close(past, expected.past)
    other = model.stream()
    other.run(None, feeds_of(0) | {"past": past, "h": h})
    expected.h, past[:], h[:] = np.cos(h), 7, 7
    expected.check(other, 2)


def test_run_takes_and_returns_the_states(model):
    plain = tenfold.compile(parse(CACHE), engine="reference")
    assert (model.inputs, model.outputs) == (plain.inputs, plain.outputs)
    feeds = feeds_of(2) | {"past": feeds_of(5)["x"], "h": np.ones((2, 4), np.float32)}
    for actual, expected in zip(model.run(None, feeds), plain.run(None, feeds), strict=True):
        assert_close(actual, expected)


def test_state_is_saved_and_pickled(tmp_path):
    model = tenfold.compile(parse(CACHE), state=STATE)
    model.save(tmp_path)
    for copy in tenfold.load(tmp_path), pickle.loads(pickle.dumps(model)):
        stream, expected = copy.stream(), ByHand()
        expected.check(stream, 2)
        expected.check(stream, 1)


def test_every_stage_prints_parses_and_runs():
    request = Request(parse(CACHE), Selection(state=STATE), Options("generic"))
    module = driver.load(request)
    for step in driver.stages(request.options):
        step.apply(text.new_context(), module)
        module = text.parse_module(text.print_module(module))
        stream, expected = tenfold.compile(module, engine="reference").stream(), ByHand()
        for count in 2, 1, 4:
            expected.check(stream, count)
    assert "loop.output 1 from 1" in text.print_module(module)


def test_a_step_writes_only_the_new_part():
    stream = tenfold.compile(parse(CACHE), state=STATE).stream()
    stream.run(None, feeds_of(4))
    (buffer,) = stream._carrier._buffers.values()
    buffer[:, :, 4:] = np.nan
    y, _ = stream.run(None, feeds_of(1))
    assert np.isfinite(y).all() and np.isfinite(buffer[:, :, :5]).all()
    assert buffer.shape[2] > 5 and np.isnan(buffer[:, :, 5:]).all()


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("next = Concat<axis = 0>(x, s) y = Neg(next)", [-3, -2, -1]),
        ("next = Concat<axis = 0>(s, x, x) y = Identity(next)", [1, 1, 2, 2, 3, 3]),
        ("next = Concat<axis = 0>(s, x) y = Identity(s)", [1, 2]),
        ("next = Concat<axis = 0>(s, s, x) y = Identity(next)", [1, 1, 2, 1, 1, 2, 3]),
        ("y = Concat<axis = 0>(s, x) next = Identity(x)", [2, 3]),
        ("next = Add(s, x) y = Identity(next)", [6]),
    ],
)
def test_states_of_other_forms(body, expected, engine):
    source = parse(f"g (float[n] x, float[m] s) => (float[?] y, float[?] next) {{ {body} }}")
    stream = tenfold.compile(source, state={"s": "next"}, engine=engine).stream()
    results = [stream.run(None, {"x": [value]}) for value in (1, 2, 3)]
    assert results[-1][0].tolist() == expected


def test_a_state_whose_size_nothing_gives_must_be_fed():
    source = parse("g (float[m] s) => (float[m] y, float[m] next) { y = Neg(s) next = Add(s, s) }")
    stream = tenfold.compile(source, state={"s": "next"}, engine="reference").stream()
    with pytest.raises(tenfold.InputError, match="how large the state 's'"):
        stream.run(None, {})
    stream.run(None, {"s": [1, 2]})
    assert stream.run(None, {})[0].tolist() == [-2, -4]


def test_the_state_outlasts_a_compile_for_new_values():
    source = parse("""g (float[2, 2] x, int64[1] axis, float[p, 2] s) => (float[?] y, float[?, 2] next) {
      next = Concat<axis = 0>(s, x)
      y = ReduceSum<keepdims = 0>(next, axis)
    }""")
    stream = tenfold.compile(source, state={"s": "next"}, engine="loop").stream()
    x = [[1, 2], [3, 4]]
    assert stream.run(None, {"x": x, "axis": [0]})[0].tolist() == [4, 6]
    assert stream.run(None, {"x": x, "axis": [1]})[0].tolist() == [3, 7, 3, 7]


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"nothing": "next"}, "there is no input 'nothing'"),
        ({"h": "nothing"}, "there is no output 'nothing'"),
        ({"h": "z"}, "cannot be fed back"),
        ({"past": "next"}, "cannot be fed back"),
        ({"past": "present", "x": "present"}, "part of two states"),
        (["h"], "state must be a dict"),
    ],
)
def test_bad_pairs(state, message):
    with pytest.raises(tenfold.InputError, match=message):
        tenfold.compile(parse(CACHE), state=state)


@pytest.mark.parametrize(
    ("precision", "message"), [(None, "one of model, float"), ("f32", "one of model, float")]
)
def test_bad_precisions(precision, message):
    with pytest.raises(tenfold.InputError, match=message):
        tenfold.compile(parse(CACHE), precision=precision)
