"""Attention that nn.where masks: hidden keys have no effect, whatever they hold."""

import numpy as np
import pytest

import tenfold
from tenfold.dialects import text
from tenfold.lowering.lower import Lower
from tenfold.testing import assert_close, check_pass
from tenfold.transforms.optimize import Optimize

SOURCE = """
func.func @main(%q: !nn.tensor<[3, 2], f32>, %kt: !nn.tensor<[2, t], f32>,
    %v: !nn.tensor<[t, 1], f32>, %keep: !nn.tensor<[3, t], i1>) -> !nn.tensor<[3, 1], f32> {
  %off = nn.constant f32[OFF]
  %scores = nn.matmul %q, %kt
  %masked = nn.where %keep, %scores, %off
  %p = nn.softmax %masked {axis = 1}
  %y = nn.matmul %p, %v
  func.return %y : !nn.tensor<[3, 1], f32>
}
"""


@pytest.mark.parametrize(("off", "without_keys"), [("-inf", np.nan), ("-3.4028235e+38", 9)])
def test_hidden_nan_and_a_row_without_keys(off, without_keys):
    keys, values = np.zeros((2, 19), np.float32), np.arange(19, dtype=np.float32)[:, None]
    keys[0, 5], keys[1, 18] = np.nan, np.inf
    keep = np.arange(19) < np.array([[3], [0], [6]])
    inputs = [np.ones((3, 2), np.float32), keys, values, keep]
    module = check_pass(Optimize(), text.parse_module(SOURCE.replace("OFF", off)), [inputs])
    Lower().apply(text.new_context(), module)
    assert 'loop.kernel "attention"' in text.print_module(module)
    model = tenfold.compile(module, engine="loop")
    actual = model.run(None, {port.name: x for port, x in zip(model.inputs, inputs, strict=True)})
    assert_close(actual, [np.array([[1], [without_keys], [np.nan]], np.float32)])
