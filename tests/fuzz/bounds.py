"""The outputs of a graph in float64, and for each element how far rounding may move it.

The graph is run again and again in float64, and each op adds noise in proportion to its own terms,
as its rounding in float32 would, only larger. An element's bound is a few times the furthest that
it moved. No other element's size comes into it. Runs are added only while some element lies outside.
"""

import math
from collections import ChainMap
from dataclasses import replace
from unittest.mock import patch

import numpy as np

from tenfold.dialects import nn
from tenfold.interpreters import reference
from tenfold.ir import dtypes
from tenfold.ir.dtypes import F32, F64

_NOISE = 2.0**-19
_MARGIN, _MOST_RUNS = 4, 64
_LARGEST, _LEAST = float(np.finfo(F32).max), float(np.finfo(F32).tiny)

_EXACT = nn.Neg | nn.Abs | nn.Relu | nn.Min | nn.Max | nn.Where | nn.Constant | nn.Weight
_ROUNDS_ONCE = nn.Add | nn.Sub | nn.Mul | nn.Div | nn.Cast | nn.Dequantize
_SUMS = nn.MatMul | nn.Conv | nn.Reduce | nn.Pool | nn.Cumulate | nn.Fold | nn.Resize
_NORMS = nn.LayerNorm | nn.RMSNorm | nn.GroupNorm


class Bounds:
    def __init__(self, module, inputs, in_float32):
        """`in_float32` holds the outputs of the model's own order of operations."""
        self._module, self._inputs = module, inputs
        self._random, self._runs = np.random.default_rng(0), 0
        self.exact = self._run(None)
        self._moves = [np.zeros(x.shape) for x in self.exact]
        self._add(in_float32)

    def _run(self, random):
        with patch.object(nn.Op, "evaluate_all", lambda op, run: _evaluate(op, run, random)):
            return reference.run(self._module, self._inputs)

    def _add(self, outputs):
        pairs = zip(self._moves, map(_distance, outputs, self.exact), strict=True)
        self._moves = [np.maximum(*pair) for pair in pairs]

    def is_all_rounding(self, number, found):
        """Whether rounding may move each element of an output beyond its own size, and to `found`."""
        for _ in range(_MOST_RUNS - self._runs):
            self._add(self._run(self._random))
        self._runs, exact = _MOST_RUNS, self.exact[number]
        sizes = np.nan_to_num(abs(exact.astype(F64)), posinf=0)
        bound = _MARGIN * np.nan_to_num(self._moves[number], posinf=0)
        return (np.maximum(sizes, _distance(found, exact)) <= bound).all()

    def assert_right(self, actual, what):
        for number, (found, exact) in enumerate(zip(actual, self.exact, strict=True)):
            distance = _distance(found, exact)
            while (wrong := distance > _MARGIN * self._moves[number]).any():
                if self._runs == _MOST_RUNS:
                    at = tuple(map(int, np.argwhere(wrong)[0]))
                    assert found.shape == exact.shape, f"{what} output {number} is {found.shape}"
                    raise AssertionError(
                        f"{what} output {number} has {wrong.sum()} wrong elements of {wrong.size}; "
                        f"{at} is {found[at]}, not {exact[at]} ± {_MARGIN * self._moves[number][at]}"
                    )
                self._add(self._run(self._random))
                self._runs += 1


def _distance(found, exact):
    """Infinite where only one is finite, and everywhere if the shapes differ."""
    if found.shape != exact.shape:
        return np.full(exact.shape, np.inf)
    found, exact = found.astype(F64), exact.astype(F64)
    with np.errstate(invalid="ignore"):
        is_same = (found == exact) | (np.isnan(found) & np.isnan(exact))
        return np.where(is_same, 0, np.nan_to_num(abs(found - exact), nan=np.inf, posinf=np.inf))


def _evaluate(op, run, random):
    """`Op.evaluate_all`, with float64 for float32, and with noise unless `random` is None."""

    def evaluate(change=lambda value, array: array):
        floats = (x for x in op.tensors if x.type.dtype == F32)
        changed = {x: change(x, np.asarray(run[x], F64)) for x in floats}
        found = op.evaluate(
            run if op.regions else replace(run, arrays=ChainMap(changed, run.arrays))
        )
        arrays = found if isinstance(found, list | tuple) else [found]
        types = (F64 if x.type.dtype == F32 else x.type.dtype for x in op.outputs)
        return list(map(dtypes.convert, map(np.asarray, arrays), types))

    def noise(size):
        return np.nan_to_num(size, posinf=0) * _NOISE * random.uniform(-1, 1, size.shape)

    def nudged(_, x):
        # The squares of a norm overflow, in the standard's definition as in onnxruntime.
        if isinstance(op, _NORMS):
            x = np.where(abs(x) > 1e16, np.nan, x)
        return x + noise(abs(x))

    def spoiled(y, largest_sum):
        """A sum that may overflow, by the order of its terms, means nothing: it may even be finite."""
        values = [np.nan, np.inf, -np.inf, _LARGEST * random.uniform(-1, 1, y.shape)]
        return np.where(largest_sum > _LARGEST, values[random.integers(len(values))], y)

    is_exact = (
        op.moves_data
        or op.regions
        or isinstance(op, _EXACT)
        or getattr(op, "kind", "") in ("max", "min")
    )
    # Noise that comes early can hide how large later terms are, as that of a mean does in a norm.
    if (
        random is None
        or is_exact
        or random.random() < 0.2
        or [x.type.dtype for x in op.outputs] != [F32]
    ):
        return evaluate()
    if isinstance(op, _ROUNDS_ONCE):
        (y,) = evaluate()
        terms = np.where(_fits(y), 0, abs(y))
    elif isinstance(op, _SUMS):
        (y,), (terms,) = evaluate(), evaluate(lambda value, x: _magnitudes(op, value, x))
        if isinstance(op, nn.MatMul):  # One or two terms have no order, so their sum may be exact.
            (count,) = evaluate(lambda value, x: np.sign(abs(x)))
            is_exact = (count <= 2) & _fits(y) & _fits(terms) & (terms > 0)
            lhs, rhs = (np.asarray(run[x], F64) for x in (op.lhs, op.rhs))
            for k in range(lhs.shape[-1]) if is_exact.any() else ():
                is_exact &= _fits(lhs[..., k : k + 1] * rhs[..., k : k + 1, :])
            terms = np.where(is_exact, 0, terms)
        (finite,) = evaluate(lambda value, x: np.nan_to_num(abs(x), posinf=0))
        y = spoiled(y, finite * _divisor(op, run))
    else:
        (y,) = evaluate(nudged)
        # GELU is x times 1 + erf(...), which cancels.
        terms = abs(run[op.input]) if isinstance(op, nn.Gelu) else abs(y)
        if isinstance(op, nn.Attention):
            y = spoiled(y, _largest_scores(op, run))
    y = y + noise(np.where(terms > 0, terms + _LEAST / _NOISE, 0))
    return [np.where(abs(y) > _LARGEST, y * np.inf, y)]


def _largest_scores(op, run):
    """For each query, the largest sum of the magnitudes of a score's terms."""
    queries, keys = (
        np.nan_to_num(abs(np.asarray(run[x], F64)), posinf=0) for x in (op.query, op.key)
    )
    keys = keys.repeat(op.sharing(op.key), -3) if op.sharing(op.key) > 1 else keys
    return (queries @ keys.swapaxes(-1, -2)).max(-1, keepdims=True, initial=0)


def _divisor(op, run):
    """What a mean divides its sum by."""
    if getattr(op, "kind", "") not in ("mean", "average"):
        return 1
    sizes = (
        op.window.kernel if isinstance(op, nn.Pool) else [run[op.input].shape[i] for i in op.axes]
    )
    return math.prod(sizes)


def _fits(x):
    return x.astype(F32) == x


def _magnitudes(op, operand, x):
    """Winograd rounds each term of an output's window as if it had its channel's largest weight."""
    if (
        isinstance(op, nn.Conv)
        and operand is op.filter
        and x.shape[2:] == (3, 3)
        and x.shape[1] >= 16
    ):
        return np.broadcast_to(abs(x).max((0, 2, 3), keepdims=True), x.shape)
    return abs(x)
