"""The loop ops for products of short integers, whose operands and results differ in lanes.

%four = loop.load %a[k] : 4xui8
%row = loop.repeat %four : 32xui8
%next = loop.dot %sums, %row, %columns : 8xi32
"""

from __future__ import annotations

import numpy as np

from tenfold.dialects.loop.op import Op, Value, ValueType
from tenfold.ir import dtypes
from tenfold.ir.dtypes import I8, I16, I32, I64, U8, Array


class IntegerOp(Op):
    """An op that holds its own type rule and meaning."""

    returns = ValueType

    def fault(self) -> str | None:
        """What is wrong with its types, if anything."""
        raise NotImplementedError

    def evaluate(self, *operands: Array) -> Array:
        raise NotImplementedError


class Repeat(IntegerOp):
    """A vector of four bytes, over and over."""

    name = "loop.repeat"
    value: Value

    syntax = " $value : $type"

    def fault(self) -> str | None:
        short, long = self.value.type.data, self.element
        if not dtypes.is_integer(short.dtype) or short.lanes * short.dtype.itemsize != 4:
            return f"takes four bytes of integers, not {short}"
        if long.dtype != short.dtype or long.lanes <= short.lanes:
            return f"gives a longer vector of the same type, not {long}"
        return None

    def evaluate(self, *operands: Array) -> Array:
        return np.resize(operands[0], self.element.lanes)


class Dot(IntegerOp):
    """Adds to each 32-bit lane of `sums` the products of the lanes that share its place: four of
    bytes, or two of 16 bits. The sums wrap.

    With `saturate`, which takes ui8 by i8, each pair of products is first clamped to 16 bits.
    The sums may then be of i16 too, and take one pair each.
    """

    name = "loop.dot"
    sums: Value
    lhs: Value
    rhs: Value
    saturate: bool = False

    syntax = " $sums, $lhs, $rhs{? saturate $saturate?} : $type"

    def fault(self) -> str | None:
        lhs, rhs, result = self.lhs.type.data, self.rhs.type.data, self.element
        types = (I32, I16) if self.saturate else (I32,)
        if self.sums.type.data != result or result.dtype not in types or result.lanes == 1:
            return "the sums and the result must be one vector of i32"
        allowed = [(U8, I8)] if self.saturate else [(U8, I8), (I8, I8), (I16, I16)]
        if (lhs.dtype, rhs.dtype) not in allowed:
            return f"does not multiply {lhs} by {rhs}"
        if not lhs.lanes == rhs.lanes == result.lanes * result.dtype.itemsize // lhs.dtype.itemsize:
            return "the factors must have as many bytes as the sums"
        return None

    def evaluate(self, *operands: Array) -> Array:
        sums, lhs, rhs = operands
        pairs = (lhs.astype(I64) * rhs).reshape(len(sums), -1, 2).sum(-1)
        if self.saturate:
            pairs = pairs.clip(*dtypes.limits(I16))
        return (sums + pairs.sum(-1)).astype(sums.dtype)
