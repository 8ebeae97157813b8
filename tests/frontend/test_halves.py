"""A model of halves computes in float32 between its nodes, and its weights stay halves."""

import math
import re
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tenfold.dialects import nn, text
from tenfold.extend import converter
from tenfold.ir.dtypes import BF16, F16, F32
from tests.frontend import nodes
from tests.frontend.models import function, model, run
from tests.lowering.helpers import lowered

ENGINES = ["reference", "loop", pytest.param("c", marks=pytest.mark.slow)]
TYPES = {"float16": F16, "bfloat16": BF16}


def typed(graph, half):
    """In a graph T is the half, and `to = T` its code."""
    code = getattr(onnx.TensorProto, half.upper())
    source = re.sub(r"\bT\b", half, graph.replace("to = T", f"to = {code}"))
    return model(source, functions=function("Square (a) => (b) { b = Mul (a, a) }"))


# Each computes x * x - x * x * (1 - 2^-12) in some way. No half holds both terms.
NEARLY = "<float nearly = {0.999755859375}, int64 zero = {0}, int64 once = {1}, bool yes = {1}>"
SQUARES = {
    "nodes": "p = Mul (x, x)",
    "views": "a = Mul (x, x) b = Transpose (a) c = Concat <axis = 0> (b, b) p = ReduceMax <keepdims = 0> (c)",
    "a function": "p = local.Square (x)",
    "a branch": """c = Greater (x, k) p = If (c) <then_branch = t () => (a) { a = Mul (x, x) },
        else_branch = e () => (b) { b = Identity (x) }>""",
    "a loop's state": """p = Loop (n, yes, x) <body = l (i, c, s) => (d, t) {
        d = Identity (c) t = Mul (s, s) }>""",
    "a state that grows": """g = Loop (n, yes, x) <body = l (i, c, s) => (d, t) {
        d = Identity (c) q = Mul (x, x) t = Concat <axis = 0> (s, q) }> p = ReduceMax (g)""",
    "a sequence": """e = SequenceConstruct (x) g = Loop (n, yes, e) <body = l (i, c, s) => (d, t) {
        d = Identity (c) q = Mul (x, x) t = SequenceInsert (s, q) }> p = SequenceAt (g, once)""",
}  # fmt: skip


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("half", TYPES)
@pytest.mark.parametrize("way", SQUARES)
def test_nothing_rounds_between_nodes(way, half, engine):
    graph = f"""(T[1] x, int64 n) => (y) {NEARLY} {{ k = CastLike (nearly, x) {SQUARES[way]}
        less = Mul (p, k) y = Sub (p, less) }}"""
    (y,) = run(typed(graph, half), engine, x=np.array([768], TYPES[half]), n=np.array(1))
    assert y.dtype == TYPES[half] and y.item() == 768**2 / 2**12


CASTS = {
    "there and back": "(float[2] x) => (float[2] y) { a = Cast <to = T> (x) y = Cast <to = 1> (a) }",
    "through a view": "(float[2] x) => (float[2] y) { a = Cast <to = T> (x) b = Transpose (a) y = Cast <to = 1> (b) }",
    "to an integer": "(float[2] x) => (int32[2] y) { a = Cast <to = T> (x) y = Cast <to = 6> (a) }",
    "into arithmetic": "(float[2] x) => (float[2] y) { a = Cast <to = T> (x) b = Abs (a) y = Cast <to = 1> (b) }",
    "of arithmetic": "(T[2] h) => (float[2] y) { a = Mul (h, h) y = Cast <to = 1> (a) }",
    "up and down": "(T[2] h) => (T[2] y) { a = Mul (h, h) f = Cast <to = 1> (a) b = Cast <to = T> (f) y = Div (b, h) }",
    "an output that is read": "(T[2] h) => (T[2] y, T[2] a) { a = Mul (h, h) y = Div (a, h) }",
    "a cache": "(T[2] h) => (T[4] y, T[4] c) { a = Mul (h, h) c = Concat <axis = 0> (h, a) y = Sqrt (c) }",
    "IsInf": "(T[2] h) => (bool[2] y) { a = Mul (h, h) y = IsInf (a) }",
}  # fmt: skip


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", CASTS)
def test_halves_round_where_they_do_in_onnxruntime(name, engine):
    source = typed(CASTS[name], "float16")
    given = {"x": np.float32([1.0001, 4097]), "h": np.float16([1.001, 300])}
    feeds = {x.name: given[x.name] for x in source.graph.input}
    np.testing.assert_equal(run(source, engine, **feeds), nodes.expected(source, feeds))


def test_a_double_rounds_once():
    source = typed("(double[1] x) => (y) { y = Cast <to = T> (x) }", "float16")
    assert run(source, x=np.array([1 + 2**-11 + 2**-40]))[0].item() == 1 + 2**-10


@pytest.mark.parametrize("engine", ENGINES)
def test_in_ir_text_each_op_on_halves_rounds(engine):
    module = text.parse_module("""func.func @main(%x: !nn.tensor<[1], f16>) -> !nn.tensor<[1], f16> {
      %p = nn.mul %x, %x
      %y = nn.div %p, %x
      func.return %y : !nn.tensor<[1], f16>
    }""")
    assert run(module, engine, x=np.float16([300]))[0].item() == math.inf


def test_a_plugins_op_that_takes_only_halves_gets_them():
    class HalfNeg(nn.Neg):
        name = "test_halves.neg"

        def result_dtype(self):
            self.expect(self.input.type.dtype == F16, "it takes f16")
            return F16

    converter("HalfNeg", domain="local")(lambda b, x: b(HalfNeg(x)))
    graph = "(T[1] x) => (y) { p = Mul (x, x) n = local.HalfNeg (p) y = Add (n, p) }"
    (y,) = run(typed(graph, "float16"), x=np.float16([45.03125]))
    assert y.item() == 45.03125**2 - 2028


def with_weights(source, **arrays):
    source.graph.initializer.extend(numpy_helper.from_array(a, n) for n, a in arrays.items())
    return source


def counts(source):
    return Counter(op.name for op in nodes.optimized(source).walk())


GELU = """(T[n] x) => (y) {
    a = Div (x, root) e = Erf (a) g = Add (e, one) p = Mul (x, g) y = Mul (p, half) }"""


@pytest.mark.parametrize(
    ("name", "dtype", "found"), [("float16", F16, 1), ("bfloat16", BF16, 1), ("float", F32, 0)]
)
def test_a_constant_is_recognized_at_the_precision_that_it_was_written_in(name, dtype, found):
    numbers = {"root": 1.4140625, "one": 1, "half": 0.5}
    source = with_weights(typed(GELU, name), **{n: np.array(x, dtype) for n, x in numbers.items()})
    assert counts(source)["nn.gelu"] == found


def test_the_lowest_half_hides_keys_and_a_cast_does_not_split_attention():
    graph = """(T[n, 4] q) => (y) <int64 zero = {0}, int64 one = {1}, int64[1] last = {1}> {
        s = Shape (q) n = Gather (s, zero) keys = Range (zero, n, one) rows = Unsqueeze (keys, last)
        seen = LessOrEqual (keys, rows) mask = Where (seen, shown, hidden)
        k = Transpose (q) a = MatMul (q, k) b = Add (a, mask)
        c = Cast <to = 1> (b) p = Softmax (c) w = Cast <to = T> (p) y = MatMul (w, q) }"""
    source = with_weights(typed(graph, "float16"), shown=np.float16(0), hidden=np.float16(-65504))
    (op,) = (op for op in nodes.optimized(source).walk() if isinstance(op, nn.Attention))
    assert op.causal and op.mask is None


@pytest.mark.parametrize("half", TYPES)
def test_large_weights_stay_halves_and_are_never_widened_whole(half):
    graph = """(int64[n] ids) => (y) <int64[1] zero = {0}> {
        words = Gather (table, ids) n = Shape (ids) at = Slice (places, zero, n) x = Add (words, at)
        h = Gemm <transB = 1> (x, w) g = Mul (h, at) t = Transpose (table) y = MatMul (g, t) }"""
    shapes, draw = {"table": (300, 128), "places": (64, 128), "w": (128, 128)}, nodes.Draw()
    arrays = {name: draw(*shape).astype(TYPES[half]) for name, shape in shapes.items()}
    source = with_weights(typed(graph, half), **arrays)
    module = lowered(nodes.optimized(source), target="x86-64-v3")
    stored = {str(op.element) for op in module.walk() if op.name == "loop.weight"}
    assert stored == {half.replace("loat", "")}
    assert not [op for op in module.walk() if op.name == "loop.kernel" and op.symbol == "cast"]
    table, places, w = (array.astype(float) for array in arrays.values())
    wanted = ((table[[7, 2]] + places[:2]) @ w.T * places[:2]) @ table.T
    (y,) = run(source, "loop", ids=np.array([7, 2]))
    np.testing.assert_allclose(
        y.astype(float), wanted, 2**-11 if half == "float16" else 2**-8, 1e-3
    )


def test_four_bit_weights_with_scales_of_halves_get_their_kernel():
    draw = nodes.Draw()
    arrays = {
        "x": draw(1, 64, dtype=F16),
        "w": draw(80, 2, 16, dtype=np.uint8),
        "s": draw(160, dtype=F16),
    }
    source, feeds = nodes.node("MatMulNBits", arrays, fed=["x"], K=64, N=80, block_size=32)
    nodes.compare(source, feeds, engine="loop")
    printed = text.print_module(
        lowered(nodes.optimized(source), "prepare-integers,select-schedules")
    )
    assert re.search(r"#nn.schedule<block_matmul.*scales = f16", printed)
