"""The names that a subgraph sees, and branches and bodies that some sizes rule out."""

import numpy as np
import pytest

import tenfold
from tenfold.frontend.sources import load_module
from tenfold.testing import check_pass
from tenfold.transforms.optimize import Optimize
from tests.frontend.models import check_against_onnxruntime, function, model, run

ENGINES = ["reference", "loop"]
CONDITIONS = {
    "never": "d = Mul (n, two) c = Equal (d, one)",
    "always": "d = Mul (n, two) e = Equal (d, one) c = Not (e)",
    "odd": "d = Mod (n, two) c = Equal (d, one)",
    "square": "d = Mul (n, n) c = Less (d, two)",
    "compared": "m = Shape (x) c = Less (m, n)",
    "equal": "m = Shape (x) c = Equal (m, n)",
    "divided": "d = Div (n, two) c = Equal (d, one)",
}


@pytest.mark.parametrize("condition", CONDITIONS)
def test_branches_of_different_sizes_on_a_condition_on_sizes(condition):
    source = model(f"""(float[A] x, float[B] z) => (y) <int64[1] one = {{1}}, int64[1] two = {{2}}> {{
        n = Shape (z) {CONDITIONS[condition]}
        y = If (c) <then_branch = t () => (a) {{ a = Concat <axis = 0> (z, z) }},
                    else_branch = f () => (b) {{ b = Neg (x) }}>
    }}""")
    samples = [{"A": a, "B": b} for a in (0, 2) for b in range(4)]
    check_against_onnxruntime(source, samples, "loop")
    check_pass(Optimize(), load_module(source))


SQUEEZES = """a = If (c) <then_branch = t () => (r) { s = Squeeze (x, zero) r = Unsqueeze (s, zero) },
                           else_branch = f () => (m) { m = Neg (x) }>"""
LOOPS = """trips = Cast <to = 7> (c)
    a = Loop (trips, "", x) <body = step (int64 i, bool k, float[?] v) => (bool k, float[?] r) {
        s = Squeeze (v, zero) r = Unsqueeze (s, zero) }>"""


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("nodes", "sign", "when"),
    [(SQUEEZES, -1, when) for when in ("import", "a later node", "dims of IR")]
    + [(LOOPS, 1, when) for when in ("a later node", "dims of IR")],
    ids=lambda x: {SQUEEZES: "If", LOOPS: "Loop"}.get(x),
)
def test_a_region_that_the_sizes_rule_out_fails_only_if_it_runs(nodes, sign, when, engine):
    last = f"y = Identity (a) u = {'MatMul (x, w)' if when == 'a later node' else 'Neg (x)'}"
    source = model(f"""(float[n] x, bool c) => (y, u)
        <int64[1] zero = {{0}}, float[2, 2] w = {{1, 0, 0, 1}}> {{ {nodes} {last} }}""")
    source = load_module(source) if when == "dims of IR" else source
    compiled = tenfold.compile(
        source, engine=engine, dims={} if when == "a later node" else {"n": 2}
    )
    assert compiled.run(["y"], {"x": [1, 2], "c": False})[0].tolist() == [sign, 2 * sign]
    with pytest.raises(tenfold.InputError, match="node 's'"):
        compiled.run(None, {"x": [1, 2], "c": True})


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("start", ["none, go", "three, stop", "negative, go"])
def test_an_unrolled_loop_that_never_runs_stacks_nothing(start, engine):
    source = model(f"""(float[n] x) => (y, rows, found)
    <int64 none = {{0}}, int64 three = {{3}}, int64 negative = {{-1}}, bool go = {{1}}, bool stop = {{0}}> {{
        list = SequenceConstruct (x)
        all, rows, found = Loop ({start}, list) <body = step (i, c, s) => (c, t, r, f) {{
            t = SequenceInsert (s, x)
            r = Neg (x)
            f = NonZero (x)
        }}>
        y = ConcatFromSequence <axis = 0> (all)
    }}""")
    y, rows, found = run(source, engine, x=[1, 2])
    assert (y.tolist(), rows.shape, found.shape) == ([1, 2], (0, 2), (0, 1, 0))
    assert (rows.dtype, found.dtype) == (np.float32, np.int64)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("nodes", "wanted"),
    [
        # An initializer that is listed as an input hides the outer k.
        ("y = If (c) <then_branch = t (float k = {2}) => (r) { r = Mul (x, k) }, else_branch = f () => (x) {}>", 6),
        ('y = Loop (n, "", x) <body = s (i, d, v, float k = {2}) => (d, r) { r = Mul (v, k) }>', 12),
        # An input that the loop gives wins over its default.
        ('y = Loop (n, "", x) <body = s (i, d, float v = {7}) => (d, r) { r = Mul (v, k) }>', 300),
        # A body's own x, and the outer one afterwards.
        ('a = Loop (n, "", k) <body = s (i, d, x) => (d, r) { r = Add (x, x) }> y = Add (a, x)', 43),
        # A graph that is passed to a function sees the caller's k, and not the function's.
        ("y = local.Choose <side = t () => (r) { r = Mul (x, k) }> (c, x, x)", 30),
    ],
)  # fmt: skip
def test_the_names_in_a_subgraph(nodes, wanted, engine):
    choose = function("""Choose <side> (c, x, k) => (y) {
        y = If (c) <then_branch: graph = @side, else_branch = f () => (k) {}> }""")
    graph = f"(float x, bool c) => (y) <float k = {{10}}, int64 n = {{2}}> {{ {nodes} }}"
    assert run(model(graph, 20, choose), engine, x=3, c=True)[0] == wanted
