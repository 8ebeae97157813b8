"""The checks must fail when they should."""

from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tenfold.dialects import nn, text
from tenfold.errors import ModelError
from tenfold.interpreters import reference
from tenfold.shapes.facts import at_most, equal
from tenfold.testing import assert_close, check_op, check_pass, inputs, module_of, tensor_types
from tenfold.transforms.rewriter import PatternPass


@settings(max_examples=8)
@given(tensor_types(max_rank=2))
def test_a_right_op_passes(type_):
    check_op(nn.Silu, type_, engines=["loop"])


def test_an_op_whose_two_definitions_differ():
    class Twice(nn.Unary):
        name = "test.twice"

        def reference(self, x):
            return x * 2

        def scalar(self, x):
            return x * 2.001

    with pytest.raises(AssertionError, match="engine loop"):
        check_op(Twice, "[n], f32", engines=["loop"])


def test_an_op_that_infers_a_wrong_shape():
    class Tail(nn.Unary):
        name = "test.tail"

        def reference(self, x):
            return x[1:]

    with pytest.raises(ModelError, match="evaluates to the shape"):
        check_op(Tail, "[n], f32", engines=[])


def test_a_pass_that_changes_values():
    def careless(op: nn.Abs, b):
        return nn.Relu(op.input)

    @dataclass(frozen=True)
    class Careless(PatternPass):
        name = "careless"

        def patterns(self):
            return [careless]

    with pytest.raises(AssertionError, match="after careless"):
        check_pass(Careless(), module_of(nn.Abs, "[n], f32"))


def test_a_pass_that_never_rests():
    @dataclass(frozen=True)
    class Swap(PatternPass):
        name = "swap"

        def patterns(self):
            return []

        def apply(self, ctx, op):
            (add,) = (inner for inner in op.walk() if isinstance(inner, nn.Add))
            add.operands = add.operands[::-1]

    with pytest.raises(AssertionError, match="a second swap changes the IR"):
        check_pass(Swap(), module_of(nn.Add, "[n], f32", "[n], f32"))


@pytest.mark.parametrize(
    "wrong",
    [[1, np.nan, -np.inf], [1, 0, np.inf], [1.001, np.nan, np.inf], [[1, np.nan, np.inf]]],
)
def test_what_is_not_close(wrong):
    right = np.float32([1, np.nan, np.inf])
    assert_close([right * np.float32(1.0001)], [right])
    with pytest.raises(AssertionError):
        assert_close([np.float32(wrong)], [right])


GUARDED = module_of(
    lambda x, y: nn.Concat((x, y), 0), "[a, 4 * (h floordiv 4) + 300], f32", "[h, w], f32"
)


@settings(max_examples=10)
@given(st.data())
def test_drawn_inputs_pass_the_guards(data):
    x, y = data.draw(inputs(GUARDED))
    assert reference.run(GUARDED, [x, y])[0].shape == (len(x) + len(y), x.shape[1])


@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_zeros_do_not_pass_for_small_values(dtype):
    def forget(op: nn.Softmax, b):
        return nn.Sub(op.input, op.input)

    module = module_of(lambda x: nn.Softmax(x, 0), f"[50000], {dtype}")
    (right,) = reference.run(module, [np.zeros(50_000, dtype.replace("f", "float"))])
    with pytest.raises(AssertionError):
        assert_close([np.zeros_like(right)], [right])
    with pytest.raises(AssertionError, match="after planted"):
        check_pass(pass_of(forget), module)


def test_terms_that_cancel_leave_only_rounding_errors():
    def exact(op: nn.Sub, b):
        return nn.Mul(op.rhs, b.like(0, op.rhs))

    source = """func.func @main(%x: !nn.tensor<[64], f32>) -> !nn.tensor<[64], f32> {
      %e = nn.exp %x
      %l = nn.log %e
      %y = nn.sub %l, %x
      func.return %y : !nn.tensor<[64], f32>
    }"""
    assert "nn.sub" not in text.print_module(check_pass(pass_of(exact), source))


def pass_of(*patterns):
    return type("Planted", (PatternPass,), {"name": "planted", "patterns": lambda _: patterns})()


PLAIN = """func.func @main(%x: !nn.tensor<[n], f32>, %c: !nn.tensor<[], i1>) -> !nn.tensor<[n], f32> {
  %y = nn.relu %x
  func.return %y : !nn.tensor<[n], f32>
}"""
BRANCH = """%y = nn.if %c then() {
    %r = nn.relu %x
    nn.yield %r
  } otherwise() {
    nn.yield %x
  }"""


@pytest.mark.parametrize(
    ("body", "needs", "message"),
    [
        ("%y = nn.relu %x", lambda n: at_most(n, 1000), "adds the guard n <= 1000"),
        ("%y = nn.relu %x", lambda n: at_most(n, 2**31), "adds the guard n <= 2147483648"),
        ("%y = nn.relu %x", lambda n: equal(n % 4, 0), "adds the guard n mod 4 == 0"),
        (BRANCH, lambda n: at_most(n, 1000), "fails: .*too long"),
        ("nn.guard n <= 99\n%y = nn.relu %x", lambda n: at_most(n * n, 10_000), None),
    ],
)
def test_a_pass_that_adds_a_guard(body, needs, message):
    def narrow(op: nn.Relu, b):
        b.require(needs(*op.input.type.shape), "too long")
        return nn.Max(op.input, b.like(0, op.input))

    with pytest.raises(AssertionError, match=message) if message else nullcontext():
        module = check_pass(pass_of(narrow), PLAIN.replace("%y = nn.relu %x", body))
        assert "nn.max" in text.print_module(module)
