"""The arithmetic that scalar expressions and the loop dialect share, defined through NumPy.

Operands have one type, which is never a half. No primitive traps: integers wrap, and an integer
division or remainder by zero gives 0.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tenfold.ir.dtypes import F64, Array, DType, computed_in


@dataclass(frozen=True)
class Primitive:
    arity: int
    kinds: str
    """The NumPy kinds that it takes: f, i, u and b."""
    evaluate: Callable[..., Array]
    meaning: str
    """For the reference, in terms of the operands a, b and c."""
    compares: bool = False
    """Whether the result is a bool."""

    def accepts(self, dtype: DType) -> bool:
        return dtype.kind in self.kinds and computed_in(dtype) == dtype


def divide(a: Array, b: Array) -> Array:
    """Division that truncates integers."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def erf(x: Array) -> Array:
    return np.vectorize(math.erf, otypes=[F64])(x).astype(x.dtype)


def sigmoid(x: Array) -> Array:
    return np.exp(-np.logaddexp(0, -x.astype(F64))).astype(x.dtype)


def _fma(a: Array, b: Array, c: Array) -> Array:
    return (a.astype(F64) * b + c).astype(a.dtype)


def _larger(a: Array, b: Array) -> Array:
    return np.where(a > b, a, b)


def _smaller(a: Array, b: Array) -> Array:
    return np.where(a < b, a, b)


def _maximum(a: Array, b: Array) -> Array:
    return np.where(np.isnan(a), a, _larger(a, b))


def _minimum(a: Array, b: Array) -> Array:
    return np.where(np.isnan(a), a, _smaller(a, b))


_LIBM = {
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "rint": np.rint,
    "exp": np.exp,
    "exp2": np.exp2,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "erf": erf,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
}

PRIMITIVES: dict[str, Primitive] = {
    "add": Primitive(2, "fiu", np.add, "a + b"),
    "sub": Primitive(2, "fiu", np.subtract, "a - b"),
    "mul": Primitive(2, "fiu", np.multiply, "a * b"),
    "div": Primitive(2, "fiu", divide, "a / b; integers truncate"),
    "rem": Primitive(2, "fiu", np.fmod, "The remainder of that, with the sign of a"),
    "neg": Primitive(1, "fiu", np.negative, "-a"),
    "abs": Primitive(1, "fiu", np.abs, "The magnitude of a"),
    "fma": Primitive(
        3, "f", _fma, "a * b + c, rounded once where the processor can and twice elsewhere"
    ),
    "pow": Primitive(2, "f", np.power, "a to the power of b"),
    "larger": Primitive(2, "fiub", _larger, "a if a > b, and else b, also if either is NaN"),
    "smaller": Primitive(2, "fiub", _smaller, "a if a < b, and else b, also if either is NaN"),
    "maximum": Primitive(2, "f", _maximum, "The larger, or NaN if either is"),
    "minimum": Primitive(2, "f", _minimum, "The smaller, or NaN if either is"),
    "and": Primitive(2, "iub", np.bitwise_and, "Bitwise and"),
    "or": Primitive(2, "iub", np.bitwise_or, "Bitwise or"),
    "xor": Primitive(2, "iub", np.bitwise_xor, "Bitwise xor"),
    "not": Primitive(1, "iub", np.invert, "Bitwise not"),
    "shl": Primitive(
        2,
        "iu",
        np.left_shift,
        "a << b. A count below 0, or of the width or more, shifts every bit out",
    ),
    "shr": Primitive(2, "iu", np.right_shift, "a >> b, likewise; signed integers keep their sign"),
    "eq": Primitive(2, "fiub", np.equal, "a == b, as i1", compares=True),
    "lt": Primitive(2, "fiub", np.less, "a < b, as i1", compares=True),
    "le": Primitive(2, "fiub", np.less_equal, "a <= b, as i1", compares=True),
    "sigmoid": Primitive(1, "f", sigmoid, "1 / (1 + exp(-a))"),
    **{name: Primitive(1, "f", function, f"C's {name}(a)") for name, function in _LIBM.items()},
}
