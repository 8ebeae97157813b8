"""The stated error bounds of the vector functions."""

import numpy as np
import pytest

import tenfold
from tenfold.cpu.maths import ERROR_BOUNDS
from tenfold.dialects import nn
from tenfold.interpreters import loop
from tenfold.ir.primitives import PRIMITIVES
from tests.lowering.helpers import Graph, lowered

OPS = {"exp": nn.Exp, "log": nn.Log, "sigmoid": nn.Sigmoid, "tanh": nn.Tanh, "erf": nn.Erf}
OPS |= {"sin": nn.Sin, "cos": nn.Cos, "asin": nn.Asin, "acos": nn.Acos, "atan": nn.Atan}


@pytest.mark.parametrize("target", ["native", "generic"])
def test_error_bounds_hold_over_all_magnitudes(target):
    g = Graph()
    x = g.input("n")
    model = tenfold.compile(g.module(*(g(OPS[name](x)) for name in ERROR_BOUNDS)), target=target)
    every = np.arange(0, 2**32, 20011, dtype=np.uint32).view(np.float32)
    special = [0, -0.0, np.inf, -np.inf, 1, 88.72, 88.73, -87.3, -103.9, 3.9, 9, 1e-45]
    zeros = np.arange(-6000, 6000) * np.pi / 2
    values = np.concatenate(
        [every, np.linspace(-10, 10, 200_001), zeros, special], dtype=np.float32
    )
    for (name, bound), actual in zip(
        ERROR_BOUNDS.items(), model.run(None, {"x0": values}), strict=True
    ):
        with np.errstate(all="ignore"):
            exact = PRIMITIVES[name].evaluate(values.astype(np.float64))
            rounded = exact.astype(np.float32)
        finite = np.isfinite(rounded)
        normal = finite & (np.abs(exact) >= np.finfo(np.float32).tiny)
        np.testing.assert_array_equal(actual[~finite], rounded[~finite], name)
        assert np.abs(actual[finite & ~normal]).max(initial=0) <= np.finfo(np.float32).tiny, name
        error = np.abs(actual[normal] - exact[normal]) / np.spacing(np.abs(rounded[normal]))
        assert error.max() <= bound, name
        if name in ("tanh", "erf"):
            assert (np.abs(actual[np.abs(values) > 10]) == 1).all(), name


def test_powers_from_square_roots_keep_the_special_cases_of_pow():
    g = Graph()
    x, exponents = g.input(9), [0.25, 0.5, -0.5, 0.75, -0.75, 1.25, 1.5, -1.75]
    module = g.module(*(g(nn.Pow(x, g.constant(y, np.float32))) for y in exponents))
    values = np.float32([0, -0.0, np.inf, -np.inf, np.nan, -2, 0.3, 7, 1e20])
    for y, actual in zip(exponents, loop.run(lowered(module), [values]), strict=True):
        with np.errstate(all="ignore"):
            expected = np.power(values, np.full(9, y, np.float32))
        np.testing.assert_allclose(actual, expected, 4e-7)
