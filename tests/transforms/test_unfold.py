import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from xdsl.ir import Block

from tenfold.dialects import nn
from tenfold.dialects.nn.function import new_module
from tenfold.errors import ModelError
from tenfold.interpreters import reference
from tenfold.ir import dtypes
from tenfold.shapes.facts import Facts
from tenfold.testing import check_pass, module_of
from tenfold.transforms.optimize import Optimize


@pytest.mark.parametrize(
    ("geometry", "expected"),
    [
        ({}, [[1, 2, 4, 5], [2, 3, 5, 6], [4, 5, 7, 8], [5, 6, 8, 9]]),
        ({"dilations": (2, 2)}, [[1], [3], [7], [9]]),
        (
            {"strides": (2, 2), "pads": (0, 0, 1, 1)},
            [[1, 3, 7, 9], [2, 0, 8, 0], [4, 6, 0, 0], [5, 0, 0, 0]],
        ),
    ],
)
def test_worked_examples(geometry, expected):
    module = module_of(lambda x: nn.Unfold(x, nn.Window((2, 2), **geometry)), "[1, 1, 3, 3], i32")
    image = np.arange(1, 10, dtype=np.int32).reshape(1, 1, 3, 3)
    for form in module, check_pass(Optimize(), module):
        assert reference.run(form, [image])[0].tolist() == [expected]


@pytest.mark.parametrize(
    ("shape", "strides", "message"),
    [
        ([1, 1, 2, 2], (2, 2), "a window of 3 does not fit in a size of 2"),
        ([1, 1, 4, 4], (0, 1), "must be positive"),
        ([1, 4, 4], (1, 1), "must have rank 4"),
    ],
)
def test_rejected(shape, strides, message):
    with pytest.raises(ModelError, match=message):
        module_of(lambda x: nn.Unfold(x, nn.Window((3, 3), strides)), nn.tensor(shape))


AXES = st.tuples(st.integers(1, 9), st.integers(1, 3), st.integers(1, 3), st.integers(1, 3))


@settings(max_examples=30)
@given(AXES, AXES)
def test_any_static_geometry_is_recognized(rows, columns):
    block = Block(arg_types=[nn.tensor([2, 3, rows[0], columns[0]])])
    b, y = nn.Builder(block, Facts()), block.args[0]
    for axis, (size, kernel, stride, dilation) in (2, rows), (4, columns):
        starts = np.arange(0, size - dilation * (kernel - 1), stride)
        assume(starts.size and kernel * starts.size > 1)
        indices = starts + dilation * np.arange(kernel)[:, None]
        y = b(nn.Gather(y, b.constant(indices, dtypes.I64), axis))
    names = [op.name for op in check_pass(Optimize(), new_module(block, [y], (), ())).walk()]
    assert "nn.unfold" in names and "nn.gather" not in names
