"""Loops, branches and the sequences that pass through them."""

import numpy as np
import pytest

import tenfold
from tests.frontend.models import check_against_onnxruntime, model, run

DOUBLING = """<body = step (int64 i, bool c, float[n] v) => (bool again, float[n] next, float size) {
    next = Add (v, v)
    size = ReduceL1 <keepdims = 0> (next)
    again = Less (size, limit)
}>"""
LIMITS = [{"n": 2, "go": True, "limit": limit} for limit in (0, 3, 5000)]

CASES = {
    "branches": (
        """(float[n] x, bool flag) => (z) {
            y = If (flag) <
                then_branch = long () => (float[?] twice) { twice = Concat <axis = 0> (x, x) },
                else_branch = short () => (float[?] total) { total = ReduceSum (x) }>
            z = Neg (y)
        }""",
        [{"n": n, "flag": flag} for n in (1, 3) for flag in (True, False)],
    ),
    "branches_on_a_size": (
        """(float[n] x) => (z) <int64 two = {2}, int64[1] one = {1}, int64[1] end = {-1}> {
            size = Size (x)
            long = Greater (size, two)
            y = If (long) <
                then_branch = trim () => (float[?] inner) { inner = Slice (x, one, end) },
                else_branch = grow () => (float[?] twice) { twice = Concat <axis = 0> (x, x) }>
            z = Neg (y)
        }""",
        [{"n": n} for n in (0, 1, 2, 7)],
    ),
    "trips_and_a_condition": (
        f"""(float[n] x, int64 trips, bool go, float limit) => (last, all) {{
            last, all = Loop (trips, go, x) {DOUBLING}
        }}""",
        [{**more, "trips": trips} for more in LIMITS for trips in (2, 50)],
    ),
    "only_a_condition": (
        f"""(float[n] x, bool go, float limit) => (last, all) {{
            last, all = Loop ("", go, x) {DOUBLING}
        }}""",
        LIMITS,
    ),
    "nothing_stacked": (
        f"""(float[n] x, int64 trips, bool go, float limit) => (last) {{
            last = Loop (trips, go, x) {DOUBLING.replace(", float size", "")}
        }}""",
        [
            {"n": 2, "limit": 1e9, "trips": trips, "go": go}
            for trips in (0, 4, 2**63 - 1)
            for go in (True, False)
        ],
    ),
    "a_list_that_grows": (
        """(float[2, n, 3] x) => (stacked, joined, last, count) <int64 back = {-1}> {
            columns = SplitToSequence <axis = 1, keepdims = 0> (x)
            trips = SequenceLength (columns)
            start = ReduceL2 <axes = [1], keepdims = 0> (x)
            empty = SequenceEmpty ()
            list, final = Loop (trips, "", empty, start) <body = step
                (int64 i, bool c, seq(float[2, 3]) old, float[2, 3] v)
                => (bool same, seq(float[2, 3]) new, float[2, 3] next) {
                same = Identity (c)
                column = SequenceAt (columns, i)
                next = Sub (column, v)
                new = SequenceInsert (old, next)
            }>
            stacked = ConcatFromSequence <axis = -1, new_axis = 1> (list)
            joined = ConcatFromSequence <axis = 1> (list)
            last = SequenceAt (list, back)
            count = SequenceLength (list)
        }""",
        [{"n": 1}, {"n": 4}],
    ),
    "a_state_that_grows": (
        """(float[n] x) => (grown, sums) <int64 trips = {3}, bool go = {1}> {
            grown, sums = Loop (trips, go, x) <body = step (int64 i, bool c, float[?] v)
                => (bool same, float[?] next, float[1] total) {
                same = Identity (c)
                total = ReduceSum (v)
                next = Concat <axis = 0> (v, total)
            }>
        }""",
        [{"n": 1}, {"n": 3}],
    ),
}


@pytest.mark.parametrize("engine", ["reference", "loop", pytest.param("c", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", CASES)
def test_matches_onnxruntime(name, engine):
    text, samples = CASES[name]
    check_against_onnxruntime(model(text, 17), samples, engine)


@pytest.mark.parametrize(
    ("loop", "message"),
    [
        ('(m, "", x) <body = b (i, c, v) => (c, w) { GROW }>', "a state whose shape changes"),
        ('(many, "", x) <body = b (i, c, v) => (c, w) { GROW }>', "more than 5 iterations"),
        ('("", "", x) <body = b (i, c, v) => (c, v) {}>', "Loop is not supported without an end"),
    ],
)
def test_refused_loops(loop, message, monkeypatch):
    monkeypatch.setattr("tenfold.frontend.converters.loops.MOST_UNROLLED", 5)
    loop = loop.replace("GROW", "w = Concat <axis = 0> (v, x)")
    source = model(f"(float[1] x, int64 m) => (y) <int64 many = {{6}}> {{ y = Loop {loop} }}")
    with pytest.raises(tenfold.UnsupportedError, match=message):
        tenfold.compile(source, engine="reference")


def test_a_squeeze_that_depends_on_a_size():
    source = model("""(float[n] x) => (y) <int64 one = {1}, int64[1] axis = {0}> {
        size = Size (x)
        single = Equal (size, one)
        y = If (single) <then_branch = t () => (r) { r = Squeeze (x, axis) }, else_branch = e () => (x) {}>
    }""")
    assert run(source, x=[5])[0].tolist() == 5
    with pytest.raises(tenfold.InputError, match="the second needs its dims fixed"):
        run(source, x=[5, 6])
    fixed = tenfold.compile(source, dims={"n": 2}, engine="reference")
    assert fixed.run(None, {"x": [5, 6]})[0].tolist() == [5, 6]


def test_each_iteration_draws_anew_and_the_condition_sees_what_is_stacked():
    source = """(bool go) => (all) <float limit = {0.98}> {
        all = Loop ("", go) <body = step (int64 i, bool c) => (bool again, float[1] r) {
            r = RandomUniform <shape = [1]> ()
            again = Less (r, limit)
        }>
    }"""
    (draws,) = run(model(source), go=True)
    assert len(np.unique(draws)) == len(draws) > 3
    assert draws[:-1].max() < 0.98 <= draws[-1]
