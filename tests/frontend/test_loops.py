"""Loops, branches and the sequences that pass through them."""

import numpy as np
import pytest

import tenfold
from tenfold.dialects import nn
from tenfold.frontend.sources import load_module
from tests.backend.folders import MEMORY_SANITIZERS, Toolchain, export
from tests.frontend.models import check_against_onnxruntime, model, run

DOUBLING = """<body = step (int64 i, bool c, float[n] v) => (bool again, float[n] next, float size) {
    next = Add (v, v)
    size = ReduceL1 <keepdims = 0> (next)
    again = Less (size, limit)
}>"""
LIMITS = [{"n": 2, "go": True, "limit": limit} for limit in (0, 3, 5000)]


def cat(a, b):
    return f"Concat <axis = 0> ({a}, {b})"


FLAGS = [
    {"n": n, "m": m, "flag": flag} for n, m, flag in [(5, 3, True), (4, 0, False), (9, 70, False)]
]
PORTS = "(float[n] x, int64 m, bool flag)"
CONSTANTS = "<float zero = {0}, int64[1] one = {1}, int64[1] origin = {0}, int64[1] far = {9999}, int64 last = {-1}, int64 first = {0}>"
POSITIVE = "good = Greater (x, zero) some = Compress (x, good)"
RAGGED = f"""empty = SequenceEmpty <dtype = 1> () row = Unsqueeze (x, origin) two = {cat("row", "row")}
    begun = SequenceInsert (empty, two)
    all = Loop (m, flag, begun) <body = b (int64 i, bool c, seq(float[]) s) => (bool d, seq(float[]) t) {{
        d = Identity (c) stop = Unsqueeze (i, origin) part = Slice (two, origin, stop, one) t = SequenceInsert (s, part) }}>"""
RAGGED = RAGGED.replace("(m, flag,", '(m, "",')


def varying(outputs, nodes):
    return f"{PORTS} => ({outputs}) {CONSTANTS} {{ {nodes} }}", FLAGS


CASES = {
    "a size from data leaves nested branches": varying(
        "y",
        f"""many = Greater (m, first)
        y = If (many) <then_branch = t () => (float[?] r) {{
            r = If (flag) <then_branch = u () => (float[?] some) {{ {POSITIVE} }},
                           else_branch = v () => (float[?] long) {{ long = {cat("x", "x")} }}> }},
            else_branch = e () => (float[?] same) {{ same = Neg (x) }}>""",
    ),
    "states that grow, shrink and swap": varying(
        "a, b, c",
        f"""a, b, c = Loop (m, "", x, x, x) <body = s (int64 i, bool go, float[?] p, float[?] q, float[?] r)
            => (bool on, float[?] q2, float[?] p2, float[?] r2) {{
            on = Identity (go) p2 = {cat("p", "x")} q2 = Identity (q) r2 = Slice (r, one, far) }}>""",
    ),
    "a state that is only appended to": varying(
        "y",
        f"""y = Loop (m, flag, x) <body = s (int64 i, bool go, float[?] p) => (bool on, float[?] q) {{
            on = Identity (go) {POSITIVE} q = {cat("p", "some")} }}>""",
    ),
    "fixed states that swap": varying(
        "a, b",
        """w = Abs (x) a, b = Loop (m, "", x, w) <body = s (int64 i, bool go, float[n] p, float[n] q)
            => (bool on, float[n] q2, float[n] p2) { on = Identity (go) q2 = Identity (q) p2 = Identity (p) }>""",
    ),
    "a ragged sequence": varying(
        "joined, end, count",
        f"""{RAGGED} joined = ConcatFromSequence <axis = 1> (all) end = SequenceAt (all, last)
        count = SequenceLength (all)""",
    ),
    "edits of a ragged sequence": varying(
        "joined",
        f"""{RAGGED} twice = Add (two, two) more = SequenceInsert (all, twice, first) less = SequenceErase (more)
        joined = ConcatFromSequence <axis = -1> (less)""",
    ),
    "a sequence leaves a branch": varying(
        "y",
        f"""s = If (flag) <then_branch = t () => (seq(float[]) p) {{ {POSITIVE} p = SequenceConstruct (some, x) }},
            else_branch = e () => (seq(float[]) q) {{ q = SequenceConstruct (x) }}>
        y = ConcatFromSequence <axis = 0> (s)""",
    ),
    "scales from shapes": varying(
        "y, z",
        """row = Unsqueeze (x, origin) size = Shape (row) real = Cast <to = 1> (size) root = Sqrt (real)
        y = Resize <mode = "linear"> (row, , root) z = Resize (row, , root)""",
    ),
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
        (
            '(m, "", x) <body = b (i, c, v) => (c, w) { w = Unsqueeze (v, zero) }>',
            "whose rank varies",
        ),
        ('(many, "", x) <body = b (i, c, v) => (c, w) { GROW }>', "more than 5 iterations"),
        ('("", "", x) <body = b (i, c, v) => (c, v) {}>', "Loop is not supported without an end"),
    ],
)
def test_refused_loops(loop, message, monkeypatch):
    monkeypatch.setattr("tenfold.frontend.converters.loops.MOST_UNROLLED", 5)
    loop = loop.replace("GROW", "w = Concat <axis = 0> (v, x)")
    source = model(
        f"(float[1] x, int64 m) => (y) <int64 many = {{6}}, int64[1] zero = {{0}}> {{ y = Loop {loop} }}"
    )
    with pytest.raises(tenfold.UnsupportedError, match=message):
        tenfold.compile(source, engine="reference")


def test_a_squeeze_that_depends_on_a_size():
    source = model("""(float[n] x) => (y) <int64 one = {1}, int64[1] axis = {0}> {
        size = Size (x)
        single = Equal (size, one)
        y = If (single) <then_branch = t () => (r) { r = Squeeze (x, axis) }, else_branch = e () => (x) {}>
    }""")
    assert run(source, x=[5])[0].tolist() == 5
    assert run(source, x=[5, 6])[0].tolist() == [5, 6]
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


def test_a_loop_carries_no_state_that_it_passes_on():
    source = """(float[n] x, float[n] w, int64 m) => (y, same) {
        y, same = Loop (m, "", x, w) <body = b (i, c, h, v) => (c, next, v) { next = Mul (h, v) }> }"""
    (scan,) = (op for op in load_module(model(source)).walk() if isinstance(op, nn.Scan))
    assert len(scan.states) == 1


@pytest.mark.slow
def test_a_growing_state_in_the_folder_of_c(tmp_path):
    source = model(CASES["states that grow, shrink and swap"][0], 17)
    toolchain = Toolchain(flags=MEMORY_SANITIZERS)
    toolchain.make(export(source, tmp_path))
    feeds = {"x": np.arange(7, dtype=np.float32), "m": np.array(300), "flag": np.array(True)}
    np.testing.assert_equal(toolchain.run(tmp_path, feeds), run(source, **feeds))
