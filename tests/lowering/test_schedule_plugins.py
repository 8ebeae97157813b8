"""Schedules from plugins compete with the built-in ones, and are fused like them."""

from pathlib import Path

import numpy as np
import pytest

import tenfold
from tenfold.dialects.text import parse_module
from tenfold.tools import opt

DISTANCES = Path(__file__).parents[2] / "examples" / "schedules" / "distances.py"

OWN_OP = """
func.func @main(%x: !nn.tensor<[n, 5], f32>, %c: !nn.tensor<[{count}, 5], f32>)
    -> !nn.tensor<[n, {count}], f32> {{
  %0 = nn.abs %x
  {centres}
  %2 = example.distances %0, %1
  %3 = nn.neg %2
  func.return %3 : !nn.tensor<[n, {count}], f32>
}}
"""


def remarks(capsys, *arguments):
    assert opt.main([*map(str, arguments), "-p", "select-schedules", "--remarks"]) == 0
    return capsys.readouterr().err


@pytest.mark.parametrize("engine", ["c", "loop"])
@pytest.mark.parametrize("is_weight", [False, True])
def test_an_op_gets_its_own_schedule_with_a_prologue_and_an_epilogue(tmp_path, engine, is_weight):
    rng, source = np.random.default_rng(0), tmp_path / "model.mlir"
    c = rng.standard_normal((11, 5), np.float32)
    centres = f"%1 = nn.constant 11x5xf32{(-c).ravel().tolist()}" if is_weight else "%1 = nn.neg %c"
    source.write_text(OWN_OP.format(count=11, centres=centres))
    model = tenfold.compile(source, plugins=[DISTANCES], engine=engine, threads=2)
    for rows in 0, 1, 70:
        x = rng.standard_normal((rows, 5), np.float32)
        (y,) = model.run(None, {"x": x, "c": c})
        np.testing.assert_allclose(y, -np.square(abs(x)[:, None] + c).sum(-1), atol=1e-4)
    if engine == "c":
        kernels = [timing.kernel for timing in model.profile({"x": x, "c": c}, runs=1)]
        assert kernels == ["by_product"]


def test_a_schedule_says_why_it_declines(tmp_path, capsys):
    source = tmp_path / "model.mlir"
    source.write_text(OWN_OP.format(count=3, centres="%1 = nn.neg %c"))
    told = remarks(capsys, source, "--plugin", DISTANCES)
    assert "by_product declines: there are too few centres" in told
    assert "selected <generic>" in told


RIVAL = """
from tenfold.extend import Schedule, nn

class Dots(Schedule):
    name = "dots"
    op: nn.MatMul

    def check(self):
        self.expect(self.op.bias is None and self.op.result.type.rank == 2, "only plain products")

    def cost(self):
        return {cost}

    def emit(self, b):
        op = self.op
        def store(index):
            term = lambda k: b.load(op.lhs, [index[0], *k]) * b.load(op.rhs, [*k, index[1]])
            return b.finish(index, b.reduce("sum", op.rhs.type.shape[:1], term))
        b.nest(op.result.type.shape, store, parallel=True)
"""

MATMUL = """
func.func @main(%a: !nn.tensor<[9, 20], f32>, %b: !nn.tensor<[20, 30], f32>) -> !nn.tensor<[9, 30], f32> {
  %0 = nn.matmul %a, %b
  %1 = nn.relu %0
  func.return %1 : !nn.tensor<[9, 30], f32>
}
"""


@pytest.mark.parametrize(("cost", "winner"), [(1, "dots"), (1e12, "matmul")])
def test_a_schedule_for_a_built_in_op_competes_only_where_it_is_named(tmp_path, cost, winner):
    (plugin := tmp_path / "rival.py").write_text(RIVAL.format(cost=cost))
    rng = np.random.default_rng(0)
    feeds = {"a": rng.standard_normal((9, 20), "f"), "b": rng.standard_normal((20, 30), "f")}
    for plugins, kernel in ([plugin], winner), ([], "matmul"):
        model = tenfold.compile(parse_module(MATMUL), plugins=plugins, target="generic")
        assert [timing.kernel for timing in model.profile(feeds, runs=1)] == [kernel]
        expected = np.maximum(feeds["a"] @ feeds["b"], 0)
        np.testing.assert_allclose(model.run(None, feeds)[0], expected, atol=1e-5)


DECOMPOSED = """
from tenfold.extend import Schedule, nn

class Twice(nn.Op):
    name = "test.twice"
    input: nn.Value

    def infer_types(self, facts):
        return self.input.type

    def decompose(self, b):
        return b(nn.Add(self.input, self.input))

class Doubling(Schedule):
    name = "doubling"
    op: Twice

    def cost(self):
        self.expect(self.op.input.type.rank == 1, "only vectors")
        return 1

    def emit(self, b):
        b.nest(self.op.input.type.shape, lambda i: b.finish(i, 2 * b.load(self.op.input, i)))
"""


@pytest.mark.parametrize(("shape", "kernel"), [([6], "doubling"), ([2, 3], "add_neg")])
def test_an_op_is_decomposed_only_if_its_schedules_decline(tmp_path, shape, kernel):
    (plugin := tmp_path / "twice.py").write_text(DECOMPOSED)
    (source := tmp_path / "model.mlir").write_text(f"""
        func.func @main(%x: !nn.tensor<{shape}, f32>) -> !nn.tensor<{shape}, f32> {{
          %0 = test.twice %x
          %1 = nn.neg %0
          func.return %1 : !nn.tensor<{shape}, f32>
        }}""")
    model, x = tenfold.compile(source, plugins=[plugin]), np.arange(6, dtype="f").reshape(shape)
    assert [timing.kernel for timing in model.profile({"x": x}, runs=1)] == [kernel]
    np.testing.assert_array_equal(model.run(None, {"x": x})[0], -2 * x)


NEGATION = """
from tenfold.extend import Schedule, nn, parameter

class Mine(Schedule):
    name = "mine"
    op: nn.Neg

    def cost(self):
        return 0

    def emit(self, b):
        x, (n,) = self.op.input, self.op.input.type.shape
        store = lambda i: b.finish(i, -b.load(x, i))
        {}
"""

NEG = """
func.func @main(%x: !nn.tensor<[n], f32>) -> !nn.tensor<[n], f32> {
  %0 = nn.neg %x
  func.return %0 : !nn.tensor<[n], f32>
}
"""


def negated(tmp_path, code):
    (plugin := tmp_path / "mine.py").write_text(NEGATION.format(code))
    model = tenfold.compile(parse_module(NEG, "neg.mlir"), plugins=[plugin], engine="loop")
    return model.run(None, {"x": np.arange(3, dtype="f")})[0].tolist()


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ('with b.loop("i", n) as i: b.nest([], lambda _: store([i]))', [0, -1, -2]),
        ("b.nest([n], lambda i: b.finish(i, 7))", [7, 7, 7]),
        (
            's = b.scratch("2 rows", n); b.nest([n], lambda i: s.write(i[0], 5)); '
            "b.nest([n], lambda i: b.finish(i, s[i[0]]))",
            [5, 5, 5],
        ),
    ],
)
def test_a_schedule_may_store_plain_numbers_and_single_elements(tmp_path, code, expected):
    assert negated(tmp_path, code) == expected


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ('with b.loop("i", n) as i: store([i])', "stores no result"),
        ("b.nest([n], lambda i: None)", "the body of a nest must return.*mine.py:14"),
        ("b.nest([n], lambda i: b.finish([], 1))", "0 indices for a result of rank 1"),
        ('with b.loop("i", n) as i: b.scratch("s", i)', "the size of 's' depends on i"),
        ("b.nested()", "AttributeError.*mine.py:14"),
        ("\n    def cost(self): return self.op.input.type.size", "its cost is n, not a number"),
        ("\n    def check(self): 1 / 0", "ZeroDivisionError.*mine.py:15"),
        ("\n    @parameter\n    def p(self): return 1", "'p' needs a return annotation"),
    ],
)
def test_a_mistake_in_a_schedule_is_an_error_at_its_op(tmp_path, code, message):
    with pytest.raises(tenfold.ModelError, match=f"(?s)neg.mlir:3.*the schedule mine.*{message}"):
        negated(tmp_path, code)


def test_the_steps_decompose_an_op_that_has_no_other_definition(tmp_path):
    (plugin := tmp_path / "twice.py").write_text(DECOMPOSED.partition("class Doubling")[0])
    (source := tmp_path / "model.mlir").write_text(NEG.replace("nn.neg", "test.twice"))
    arguments = [source, "--plugin", plugin, "-p", "select-schedules", "-o", tmp_path / "1.mlir"]
    assert opt.main([*map(str, arguments)]) == 0
    model = tenfold.compile(tmp_path / "1.mlir", plugins=[plugin], engine="loop")
    assert model.run(None, {"x": np.arange(3, dtype="f")})[0].tolist() == [0, 2, 4]


def test_the_loops_that_a_plugin_writes_are_verified(tmp_path):
    code = "with b.parallel_for(n, 9999 * n): b.nest([n], store, parallel=True)"
    with pytest.raises(tenfold.ModelError, match=r"(?s)inside another loop\.parallel.*a plugin's"):
        negated(tmp_path, code)
