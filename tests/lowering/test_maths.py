"""The stated error bounds of the vector functions."""

import numpy as np
import pytest

import tenfold
from tenfold.dialects import nn
from tenfold.dialects.primitives import PRIMITIVES
from tenfold.lowering.codegen.maths import ERROR_BOUNDS
from tests.lowering.helpers import Graph

OPS = {"exp": nn.Exp, "log": nn.Log, "sigmoid": nn.Sigmoid, "tanh": nn.Tanh, "erf": nn.Erf}


@pytest.mark.parametrize("target", ["native", "generic"])
def test_error_bounds_hold_over_all_magnitudes(target):
    g = Graph()
    x = g.input("n")
    model = tenfold.compile(g.module(*(g(OPS[name](x)) for name in ERROR_BOUNDS)), target=target)
    every = np.arange(0, 2**32, 20011, dtype=np.uint32).view(np.float32)
    special = [0, -0.0, np.inf, -np.inf, 1, 88.72, 88.73, -87.3, -103.9, 3.9, 9, 1e-45]
    values = np.concatenate([every, np.linspace(-10, 10, 200_001), special], dtype=np.float32)
    for (name, bound), actual in zip(
        ERROR_BOUNDS.items(), model.run(None, {"x0": values}), strict=True
    ):
        with np.errstate(all="ignore"):
            exact = PRIMITIVES[name].evaluate(values.astype(np.float64))
            rounded = exact.astype(np.float32)
        finite = np.isfinite(rounded)
        normal = finite & (np.abs(exact) >= np.finfo(np.float32).tiny)
        np.testing.assert_array_equal(actual[~finite], rounded[~finite], name)
        assert np.abs(actual[finite & ~normal]).max() <= np.finfo(np.float32).tiny, name
        error = np.abs(actual[normal] - exact[normal]) / np.spacing(np.abs(rounded[normal]))
        assert error.max() <= bound, name
        if name in ("tanh", "erf"):
            assert (np.abs(actual[np.abs(values) > 10]) == 1).all(), name
