"""Random size expressions, with plain integer arithmetic as their meaning."""

import itertools
import math
import operator

import numpy as np
from hypothesis import strategies as st

from tenfold.shapes import dims

NAMES = "hnw"
VALUES = [0, 1, 2, 3, 4, 7, 12]
POINTS = [dict(zip(NAMES, values, strict=True)) for values in itertools.product(VALUES, repeat=3)]


def _broadcast(a, b):
    """Sizes are not negative, and those that clash have no broadcast."""
    if min(a, b) < 0 or not (a == b or 1 in (a, b)):
        raise ArithmeticError
    return b if a == 1 else a


def _scale(size, factor):
    if abs(size) > 2**62:
        raise OverflowError
    return math.floor(np.float32(size) * np.float32(factor))


OPERATORS = {
    "+": (operator.add, operator.add),
    "-": (operator.sub, operator.sub),
    "*": (operator.mul, operator.mul),
    "//": (operator.floordiv, operator.floordiv),
    "%": (operator.mod, operator.mod),
    "min": (min, dims.minimum),
    "max": (max, dims.maximum),
    "broadcast": (_broadcast, dims.broadcast),
    "scale": (_scale, dims.scale),
}


def expressions(names=NAMES, max_leaves=6):
    """A name, an int, or a tuple of an operator and two operands."""
    return st.recursive(
        st.sampled_from(names) | st.integers(-3, 8),
        lambda inner: st.one_of(
            st.tuples(
                st.sampled_from([name for name in OPERATORS if name != "scale"]), inner, inner
            ),
            st.tuples(st.sampled_from(["//", "%", "*"]), inner, st.sampled_from([2, 3, 4, 6, 8])),
            st.tuples(st.sampled_from(["+", "-"]), inner, inner),
            st.tuples(st.just("scale"), inner, st.sampled_from([0.7, 1.3])),
        ),
        max_leaves=max_leaves,
    )


def build(expression):
    match expression:
        case (name, a, b):
            return OPERATORS[name][1](build(a), b if name == "scale" else build(b))
        case str():
            return dims.symbol(expression)
        case _:
            return dims.dim(expression)


def value(expression, point):
    """None where the expression has no value, as after a division by zero."""
    match expression:
        case (name, a, b):
            operands = value(a, point), value(b, point)
            try:
                return None if None in operands else OPERATORS[name][0](*operands)
            except ArithmeticError:
                return None
        case str():
            return point[expression]
        case _:
            return expression


def table(expression, points=POINTS):
    """Each point at which the expression has a value, with that value."""
    pairs = ((point, value(expression, point)) for point in points)
    return [pair for pair in pairs if pair[1] is not None]
