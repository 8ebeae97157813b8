"""The primitives of scalar expressions, as ops of `arith` and `math`.

Tenfold defines every result, and `arith` leaves some undefined: of a division by zero, of a shift by
the width or more, of a float that does not fit an integer. `expanded` writes such a primitive in
terms of others that avoid those cases, and `operation` gives the one op for any that is left.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from xdsl.dialects import arith, builtin, math
from xdsl.ir import Operation, SSAValue

from tenfold.errors import UnsupportedError
from tenfold.ir import dtypes, scalar
from tenfold.ir.dtypes import BOOL, F16, F32, F64, I32, I64, DType
from tenfold.ir.scalar import Scalar, where
from tenfold.linalg.ops import RemfOp
from tenfold.linalg.types import element_type

_Build = Callable[..., Operation]

_DEFINED = "defined"
"""The data of a node whose arguments are known to avoid the undefined cases."""

_FLOAT: dict[str, _Build] = {
    "add": arith.AddfOp, "sub": arith.SubfOp, "mul": arith.MulfOp, "div": arith.DivfOp,
    "rem": RemfOp, "neg": arith.NegfOp, "maximum": arith.MaximumfOp, "minimum": arith.MinimumfOp,
    "abs": math.AbsFOp, "pow": math.PowFOp, "sqrt": math.SqrtOp, "erf": math.ErfOp,
    "floor": math.FloorOp, "ceil": math.CeilOp, "rint": math.RoundEvenOp,
    "exp": math.ExpOp, "exp2": math.Exp2Op, "expm1": math.ExpM1Op, "log": math.LogOp, "log1p": math.Log1pOp,
    "sin": math.SinOp, "cos": math.CosOp, "tan": math.TanOp,
    "asin": math.AsinOp, "acos": math.AcosOp, "atan": math.AtanOp,
    "sinh": math.SinhOp, "cosh": math.CoshOp, "tanh": math.TanhOp,
    "asinh": math.AsinhOp, "acosh": math.AcoshOp, "atanh": math.AtanhOp,
}  # fmt: skip
_INTEGER: dict[str, _Build] = {
    "add": arith.AddiOp, "sub": arith.SubiOp, "mul": arith.MuliOp, "shl": arith.ShLIOp,
    "and": arith.AndIOp, "or": arith.OrIOp, "xor": arith.XOrIOp,
}  # fmt: skip
_SIGNED: dict[str, _Build] = _INTEGER | {
    "div": arith.DivSIOp, "rem": arith.RemSIOp, "shr": arith.ShRSIOp,
    "larger": arith.MaxSIOp, "smaller": arith.MinSIOp,
}  # fmt: skip
_UNSIGNED: dict[str, _Build] = _INTEGER | {
    "div": arith.DivUIOp, "rem": arith.RemUIOp, "shr": arith.ShRUIOp,
    "larger": arith.MaxUIOp, "smaller": arith.MinUIOp,
}  # fmt: skip


def expanded(node: Scalar) -> Scalar | None:
    """The primitive in terms of others, unless it is one op as it stands."""
    if node.data == _DEFINED or not node.args:
        return None
    x, y, is_float = node.args[0], node.args[-1], dtypes.is_float(node.dtype)
    match node.kind:
        case "cast":
            return _conversion(x, node.dtype)
        case "bitcast" if element_type(x.dtype) == element_type(node.dtype):
            return x
        case "sigmoid":
            return 1 / (1 + scalar.exp(-x))
        case "pow" if x.value is None or not 0 < x.value < np.inf:
            return _power(x, y)
        case "fma":
            return x * node.args[1] + y
        case "larger" | "smaller" if is_float:
            return where(x > y if node.kind == "larger" else x < y, x, y)
        case "larger" | "smaller" if node.dtype == BOOL:
            return x | y if node.kind == "larger" else x & y
        case "not":
            return x ^ scalar.constant(~np.zeros((), x.dtype), x.dtype)
        case "neg" if not is_float:
            return 0 - x
        case "abs" if not is_float:
            return where(x < 0, -x, x)
        case "div" | "rem" if not is_float and (y.value is None or y.value <= 0):
            return _division(node.kind, x, y)
        case "shl" | "shr":
            return _shift(node.kind, x, y)
        case _:
            return None


def _defined(kind: str, dtype: DType, *args: Scalar) -> Scalar:
    return Scalar.get(kind, dtype, args, _DEFINED)


def _power(x: Scalar, y: Scalar) -> Scalar:
    """C's pow. `math.powf` may be lowered to exp(y * log(x)), which needs a positive x."""
    size = where(y.equals(0) | abs(x).equals(1), 1, _defined("pow", x.dtype, abs(x), y))
    is_whole, is_even = (scalar.floor(z).equals(z) for z in (y, y * 0.5))
    is_negative = x.bits_as(I32 if x.dtype == F32 else I64) < 0
    signed = where(is_negative & is_whole & ~is_even, -size, size)
    return where((x < 0) & (x > -np.inf) & ~is_whole, np.nan, signed)


def _division(kind: str, x: Scalar, y: Scalar) -> Scalar:
    """A divisor of 0 gives 0, and one of -1 may overflow."""
    special = y.equals(0) | y.equals(-1) if y.dtype.kind == "i" else y.equals(0)
    ordinary = _defined(kind, x.dtype, x, where(special, 1, y))
    return where(special, x * y, ordinary) if kind == "div" else ordinary


def _shift(kind: str, x: Scalar, count: Scalar) -> Scalar:
    last = 8 * x.dtype.itemsize - 1
    if count.value is not None and 0 <= count.value <= last:
        return _defined(kind, x.dtype, x, count)
    fits = (count >= 0) & (count <= last)
    shifted = _defined(kind, x.dtype, x, where(fits, count, last))
    return shifted if (kind, x.dtype.kind) == ("shr", "i") else where(fits, shifted, 0)


def _conversion(x: Scalar, to: DType) -> Scalar | None:
    if to == BOOL:
        return ~x.equals(0) if x.dtype == dtypes.computed_in(x.dtype) else x.to(F32).to(to)
    has_half = any(dtypes.computed_in(side) != side for side in (x.dtype, to))
    if has_half and F32 not in (x.dtype, to) and (x.dtype, to) != (F64, F16):
        return x.to(F32).to(to)
    if dtypes.is_float(x.dtype) and dtypes.is_integer(to):
        low, high = dtypes.limits(to)
        above, below = x >= float(high + 1), x <= float(low)
        inside = _defined("cast", to, where(above | below | scalar.is_nan(x), 0, x))
        return where(above, high, where(below, low, inside))
    return x if element_type(x.dtype) == element_type(to) else None


def operation(node: Scalar, args: Sequence[SSAValue]) -> Operation:
    if node.kind == "constant":
        return _constant(node)
    dtype = node.args[0].dtype
    is_float, is_signed = dtypes.is_float(dtype), dtype.kind == "i"
    match node.kind:
        case "select":
            return arith.SelectOp(*args)
        case "bitcast":
            return arith.BitcastOp(args[0], element_type(node.dtype))
        case "cast":
            return _cast(dtype, node.dtype)(args[0], element_type(node.dtype))
        case "eq" | "lt" | "le" if is_float:
            return arith.CmpfOp(args[0], args[1], f"o{node.kind}")
        case "eq" | "lt" | "le":
            sign = "" if node.kind == "eq" else "s" if is_signed else "u"
            return arith.CmpiOp(args[0], args[1], sign + node.kind)
        case _:
            table = _FLOAT if is_float else _SIGNED if is_signed else _UNSIGNED
            if node.kind not in table:
                raise UnsupportedError(f"arith and math have no op for '{node.kind}'")
            return table[node.kind](*args)


def _constant(node: Scalar) -> Operation:
    if isinstance(type_ := element_type(node.dtype), builtin.IntegerType):
        return arith.ConstantOp(builtin.IntegerAttr(int(node.value), type_))
    return arith.ConstantOp(builtin.FloatAttr(float(node.value), type_))


def _cast(old: DType, new: DType) -> _Build:
    widens = old == BOOL or new.itemsize > old.itemsize
    match dtypes.is_float(old), dtypes.is_float(new):
        case True, True:
            return arith.ExtFOp if widens else arith.TruncFOp
        case True, False:
            return arith.FPToSIOp if new.kind == "i" else arith.FPToUIOp
        case False, True:
            return arith.SIToFPOp if old.kind == "i" else arith.UIToFPOp
        case _ if widens:
            return arith.ExtSIOp if old.kind == "i" else arith.ExtUIOp
        case _:
            return arith.TruncIOp
