import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from xdsl.ir import Block

from tenfold.dialects import nn
from tenfold.dialects.nn.function import new_module
from tenfold.errors import InputError
from tenfold.interpreters import reference
from tenfold.ir import dtypes
from tenfold.shapes import dims
from tenfold.shapes.facts import Facts, at_most

N, M = dims.symbol("n"), dims.symbol("m")


class Sizes(nn.Builder):
    """Has the sizes of a tensor [n, m] as the tensors `n` and `m`, and an input `data`."""

    def __init__(self):
        super().__init__(Block(arg_types=[nn.tensor([N, M]), nn.tensor([1], dtypes.I64)]), Facts())
        x, self.data = self.point.args
        self.shape = self(nn.ShapeOf(x))
        self.n, self.m = (self.slice(self.shape, 0, axis, 1) for axis in range(2))

    def elements(self, value):
        return nn.Contents.of(self.point, self.facts).elements(value)


def test_sizes_cancel_but_floors_do_not():
    b = Sizes()
    three, two = b.constant([3]), b.constant([2])
    assert b.elements(b(nn.Sub(b(nn.Add(b.n, three)), b.n))) == (3,)
    assert b.elements(b(nn.Mul(b(nn.Div(b.n, two)), two))) == (N // 2 * 2,)
    assert b.elements(b(nn.Reduce(b.shape, "prod", (0,)))) == (N * M,)
    assert b.elements(b(nn.Gather(b.shape, b.constant([-1, 0]), 0))) == (M, N)


def test_data_is_unknown_element_by_element_until_it_is_bound():
    b = Sizes()
    before = b(nn.Concat((b.data, b.m), 0))
    b.insert(nn.Bind(b.data, dims.symbol("k")))
    after = b(nn.Concat((b.data, b.m), 0))
    assert b.elements(before) == (None, M)
    assert b.elements(after) == (dims.symbol("k"), M)
    assert b.elements(b.data) is None


def test_a_narrowing_cast_needs_a_guard():
    b = Sizes()
    narrow = b.cast(b.n, dtypes.I8)
    assert b.elements(narrow) is None
    b.require(at_most(N, 127), "")
    assert b.elements(narrow) == (N,)


def test_floats_are_known_only_when_constant():
    b = Sizes()
    root = b(nn.Sqrt(b.constant([4], dtypes.F32)))
    assert nn.Contents.of(b.point, b.facts).array(root) == [2]
    assert b.elements(b.cast(b.cast(b.n, dtypes.F32), dtypes.I64)) is None


def test_a_division_by_zero_is_left_to_the_run():
    b = Sizes()
    assert b.elements(b(nn.Div(b.constant([1]), b.constant([0])))) is None
    assert b.elements(b(nn.Div(b.n, b.m))) is None


STEPS = st.tuples(
    st.sampled_from([nn.Add, nn.Sub, nn.Mul, nn.Div, nn.Rem, nn.Max, nn.Less, nn.Equal]),
    st.integers(0, 9),
    st.integers(0, 9),
)


@given(st.lists(STEPS, min_size=1, max_size=4), st.integers(0, 9), st.integers(0, 9))
def test_known_contents_are_what_a_run_gives(steps, n, m):
    b = Sizes()
    values = [b.n, b.m, b.constant([-2]), b.constant([3])]
    for kind, i, j in steps:
        values.append(b.cast(b(kind(values[i % len(values)], values[j % len(values)])), dtypes.I64))
    known = [b.elements(value) for value in values]
    module = new_module(b.point, values, ["x", "data"], [])
    try:
        arrays = reference.run(module, [np.zeros((n, m), np.float32), np.zeros(1, np.int64)])
    except InputError:
        return
    for elements, array in zip(known, arrays, strict=True):
        assert elements is None or elements[0].evaluate({"n": n, "m": m}) == array.item()
