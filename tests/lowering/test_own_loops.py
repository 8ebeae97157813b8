"""Ops from plugins that write their own loops."""

import numpy as np
import pytest

import tenfold

PLUGIN = """
import numpy as np
from tenfold.extend import nn, scalar
from tenfold.shapes.facts import at_least

class RunningMax(nn.Op):
    name = "test.running_max"
    input: nn.Value

    def infer_types(self, facts):
        return self.input.type

    def loops(self, b):
        y, best = b.output(self.result), b.scratch((), np.float32)
        best[()] = float("-inf")
        with b.loop(self.input.type.shape[0]) as i:
            x = b.load(self.input, [i])
            {}
"""

MODEL = """
func.func @main(%x: !nn.tensor<[n], f32>) -> !nn.tensor<[n], f32> {
  %y = test.running_max %x
  func.return %y : !nn.tensor<[n], f32>
}
"""

X = np.random.default_rng(0).standard_normal(21, np.float32)


def run(tmp_path, code, engine="loop", target="native"):
    (plugin := tmp_path / "running.py").write_text(PLUGIN.format(code))
    (source := tmp_path / "model.mlir").write_text(MODEL)
    return tenfold.compile(source, plugins=[plugin], engine=engine, target=target).run(
        None, {"x": X}
    )[0]


@pytest.mark.parametrize(
    "code",
    [
        "best[()] = scalar.maximum(best[()], x); y[[i]] = best[()]",
        "y[[i]] = scalar.maximum(x, b.choose([at_least(i, 1)], lambda: y[[i - 1]], lambda: x))",
        'y[[i]] = x; top = b.reduce("max", [i + 1], lambda k: y[k]); y[[i]] = 99; y[[i]] = top',
        # On a GPU, the host must read the data to know whether to launch.
        "y[[i]] = best[()]\n            with b.when(x > best[()]):\n"
        "                b.each([1], lambda _: y.__setitem__([i], x)); best[()] = x",
    ],
)
@pytest.mark.parametrize(
    "where",
    [("loop", "native"), ("loop", "cuda-sm80"), pytest.param(("c", "cuda"), marks=pytest.mark.gpu)],
)
def test_arrays_are_read_where_the_code_says(tmp_path, code, where):
    np.testing.assert_array_equal(run(tmp_path, code, *where), np.maximum.accumulate(X))


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("y[i] = x", "rank 1 takes a list"),
        ("y[[i, i]] = x", "rank 1 takes a list"),
        ("with b.when(x): pass", "takes a bool scalar, not f32"),
        ("b.output(self.input)", "takes a result of the op"),
        ("b.each([2], lambda _: b.each([2], print))", "does not nest"),
        ('b.reduce("sum", [2], lambda k: y.__setitem__(k, x))', "cannot be written inside"),
    ],
)
def test_a_mistake_is_an_error_at_the_op(tmp_path, code, message):
    with pytest.raises(tenfold.ModelError, match=f"(?s)model.mlir:3.*{message}.*running.py:18"):
        run(tmp_path, code)
