"""Calls give the right values on every engine, and no function leaves without a word."""

import re

import pytest

import tenfold
from tenfold.dialects import text
from tenfold.testing import check_engines
from tenfold.tools import opt

ENGINES = ["reference", "loop", "c"]


def ir(source):
    """`<n>` is short for a vector of floats."""
    return re.sub(r"<([\w *+]+)>", r"!nn.tensor<[\1], f32>", source)


def run(source, engine, **feeds):
    model = tenfold.compile(text.parse_module(ir(source)), engine=engine, threads=1)
    return [y.tolist() for y in model.run(None, feeds)]


HEAD = """
func.func private @head(%v: <n>, %count: !nn.tensor<[], i64>) -> <k> {
  nn.bind %count, k
  nn.guard k <= n {reason = "too few"}
  %h = nn.slice %v {axis = 0, start = 0, size = k}
  func.return %h : <k>
}
func.func private @twice(%v: <k>) -> <2 * k> {
  %t = nn.concat %v, %v {axis = 0}
  func.return %t : <2 * k>
}
func.func @model(%x: <n>, %i: !nn.tensor<[], i64>, %j: !nn.tensor<[], i64>) -> (<2 * A>, <B>) {
  %a = func.call @head(%x, %i) : (<n>, !nn.tensor<[], i64>) -> <A>
  %b = func.call @head(%x, %j) : (<n>, !nn.tensor<[], i64>) -> <B>
  %m = nn.neg %a
  %t = func.call @twice(%m) : (<A>) -> <2 * A>
  %r = nn.slice %b {axis = 0, start = B - 1, size = B, step = -1}
  func.return %t, %r : <2 * A>, <B>
}"""


@pytest.mark.parametrize(
    ("engine", "names"), [*((engine, "pq") for engine in ENGINES), ("loop", "nk")]
)
def test_each_call_binds_its_own_sizes(engine, names):
    source = HEAD.replace("A", names[0]).replace("B", names[1])
    assert run(source, engine, x=[1, 2, 3], i=1, j=3) == [[-1, -1], [3, 2, 1]]
    with pytest.raises(tenfold.InputError, match="too few"):
        run(source, engine, x=[1, 2, 3], i=1, j=4)


def test_a_name_for_two_sizes_may_stand_only_in_types():
    source, feeds = HEAD.replace("A", "k").replace("B", "k"), {"x": [1, 2, 3], "i": 1, "j": 2}
    with pytest.raises(tenfold.ModelError, match="several calls name a size k"):
        run(source, "loop", **feeds)
    assert run(re.sub("nn.slice %b.*", "nn.neg %b", source), "loop", **feeds) == [
        [-1, -1],
        [-1, -2],
    ]


BRANCH = """
func.func @main(%x: <n>, %p: !nn.tensor<[], i1>) -> <n> {
  %y = nn.if %p then() {
    %c = func.call @outer(%x) : (<n>) -> <n>
    nn.yield %c
  } otherwise() {
    nn.yield %x
  }
  func.return %y : <n>
}
func.func @outer(%v: <m>) -> <m> {
  %a = func.call @inner(%v) : (<m>) -> <m>
  %b = func.call @inner(%a) : (<m>) -> <m>
  func.return %b : <m>
}
func.func @inner(%v: <l>) -> <l> {
  nn.guard l >= 2 {reason = "too short"}
  %s = nn.add %v, %v
  func.return %s : <l>
}"""


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("short", ["<n>", "<1>"])
def test_a_guard_stays_in_its_branch(engine, short):
    assert run(BRANCH, engine, x=[1, 2], p=True) == [[4, 8]]
    assert run(BRANCH.replace("<n>", short), engine, x=[1], p=False) == [[1]]
    with pytest.raises(tenfold.InputError, match="too short"):
        run(BRANCH.replace("<n>", short), engine, x=[1], p=True)


def test_the_checks_take_calls():
    check_engines(ir(BRANCH), engines=["loop"])


def chain(length, calls):
    call = "func.call @f{}() : () -> ()\n"
    body = [call.format((i + 1) % length) * calls(i) for i in range(length)]
    return "".join(f"func.func @f{i}() {{\n{b} func.return\n}}\n" for i, b in enumerate(body))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (chain(3, lambda i: 1), r"cannot be recursive: @f(\d) calls @f\d calls @f\d calls @f\1"),
        (chain(40, lambda i: 2 * (i < 39)), "more than 1,000,000 ops"),
    ],
    ids=["recursion", "doubling"],
)
def test_what_cannot_be_inlined(source, message):
    with pytest.raises(tenfold.UnsupportedError, match=message):
        tenfold.compile(text.parse_module(source))


SPARE = BRANCH + "\nfunc.func @spare(%x: <n>) -> <n> {\n  func.return %x : <n>\n}"


def test_compiling_warns_of_an_unused_function():
    with pytest.warns(UserWarning, match=r"<text>:21:1: @spare is left out") as caught:
        assert run(SPARE, "loop", x=[1, 2], p=True) == [[4, 8]]
    assert len(caught) == 1


@pytest.mark.parametrize(
    "passes", ["optimize", "canonicalize", "cse", "lower", "bufferize", "convert-nn-to-linalg"]
)
def test_no_pass_drops_a_function_silently(passes, tmp_path, capsys):
    (file := tmp_path / "spare.mlir").write_text(ir(SPARE))
    assert opt.main([str(file), "-p", passes]) == 0
    out, err = capsys.readouterr()
    assert ("func.func @spare" in out) != (f"warning: {file}:21:1: @spare is left out" in err)
