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
    "add": Primitive(2, "fiu", np.add),
    "sub": Primitive(2, "fiu", np.subtract),
    "mul": Primitive(2, "fiu", np.multiply),
    "div": Primitive(2, "fiu", divide),
    "rem": Primitive(2, "fiu", np.fmod),
    "neg": Primitive(1, "fiu", np.negative),
    "abs": Primitive(1, "fiu", np.abs),
    # a * b + c, rounded once where the processor can and twice elsewhere.
    "fma": Primitive(3, "f", _fma),
    "pow": Primitive(2, "f", np.power),
    # As x86 has them: the second operand wins when either is NaN.
    "larger": Primitive(2, "fiub", _larger),
    "smaller": Primitive(2, "fiub", _smaller),
    # NaN wins.
    "maximum": Primitive(2, "f", _maximum),
    "minimum": Primitive(2, "f", _minimum),
    "and": Primitive(2, "iub", np.bitwise_and),
    "or": Primitive(2, "iub", np.bitwise_or),
    "xor": Primitive(2, "iub", np.bitwise_xor),
    "not": Primitive(1, "iub", np.invert),
    # A count that is negative, or the width or more, shifts every bit out.
    "shl": Primitive(2, "iu", np.left_shift),
    "shr": Primitive(2, "iu", np.right_shift),
    "eq": Primitive(2, "fiub", np.equal, compares=True),
    "lt": Primitive(2, "fiub", np.less, compares=True),
    "le": Primitive(2, "fiub", np.less_equal, compares=True),
    "sigmoid": Primitive(1, "f", sigmoid),
    **{name: Primitive(1, "f", function) for name, function in _LIBM.items()},
}
