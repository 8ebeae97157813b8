"""The checks must fail when they should."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tenfold.dialects import nn
from tenfold.errors import ModelError
from tenfold.interpreters import reference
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
