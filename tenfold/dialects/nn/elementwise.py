"""Ops that work element by element, on operands that broadcast as in NumPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from tenfold.dialects.nn.op import Op, Permutation, Run
from tenfold.dialects.nn.types import TensorType, Value, tensor
from tenfold.errors import InputError
from tenfold.ir import dtypes, primitives, scalar
from tenfold.ir.dtypes import BOOL, Array, DType
from tenfold.ir.scalar import ElementBuilder, Index, Scalar
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, Shape
from tenfold.shapes.facts import Facts


def broadcast_index(index: Index, result: Shape, operand: Shape) -> list[Dim]:
    """Where an operand is read. A size that may be 1 at run time gets a stride of 0 then."""
    skip = len(result) - len(operand)
    return [
        i if size == full else i * dims.minimum(size - 1, 1)
        for i, full, size in zip(index[skip:], result[skip:], operand, strict=True)
    ]


def widen(array: Array) -> Array:
    return array.astype(dtypes.computed_in(array.dtype), copy=False)


class Elementwise(Op):
    """The common part of `Unary`, `Binary` and the ops with more operands."""

    kinds: ClassVar[str] = "f"
    """The NumPy kinds of element that the op takes: f, i, u and b."""

    def result_dtype(self) -> DType:
        self.expect_alike(*self.tensors, kinds=self.kinds)
        return self.tensors[0].type.dtype

    def infer_types(self, facts: Facts) -> TensorType:
        return tensor(facts.broadcast(x.type.shape for x in self.tensors), self.result_dtype())

    def loads(self, b: ElementBuilder, index: Index) -> list[Scalar]:
        shape = self.result.type.shape
        return [b.load(x, broadcast_index(index, shape, x.type.shape)) for x in self.tensors]

    def permuted(self, perm: Permutation, move: Callable[[Value], Value]) -> Op:
        op = self.replace()
        op.operands = [move(x) for x in self.tensors]
        return op


class Unary(Elementwise):
    """A subclass defines `reference`, on arrays, and `scalar`."""

    input: Value

    def reference(self, x: Array) -> Array:
        raise NotImplementedError

    def scalar(self, x: Scalar) -> Scalar:
        raise NotImplementedError

    def evaluate(self, run: Run) -> Array:
        return self.reference(widen(run[self.input]))

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        return self.scalar(*self.loads(b, index))


class Binary(Elementwise):
    """A subclass defines `reference`, on arrays, and `scalar`."""

    lhs: Value
    rhs: Value

    kinds = "fiu"
    commutes: ClassVar[bool] = False

    def reference(self, x: Array, y: Array) -> Array:
        raise NotImplementedError

    def scalar(self, x: Scalar, y: Scalar) -> Scalar:
        raise NotImplementedError

    def evaluate(self, run: Run) -> Array:
        return self.reference(widen(run[self.lhs]), widen(run[self.rhs]))

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        return self.scalar(*self.loads(b, index))


class UnaryPrimitive(Unary):
    """An op that is one scalar primitive."""

    primitive: ClassVar[str]

    def reference(self, x: Array) -> Array:
        return primitives.PRIMITIVES[self.primitive].evaluate(x)

    def scalar(self, x: Scalar) -> Scalar:
        return scalar.apply(self.primitive, x)


class BinaryPrimitive(Binary):
    """An op that is one scalar primitive."""

    primitive: ClassVar[str]

    def result_dtype(self) -> DType:
        dtype = super().result_dtype()
        return BOOL if primitives.PRIMITIVES[self.primitive].compares else dtype

    def reference(self, x: Array, y: Array) -> Array:
        return primitives.PRIMITIVES[self.primitive].evaluate(x, y)

    def scalar(self, x: Scalar, y: Scalar) -> Scalar:
        return scalar.apply(self.primitive, x, y)


class Add(BinaryPrimitive):
    """lhs + rhs. Integers wrap."""

    name, primitive, commutes = "nn.add", "add", True


class Sub(BinaryPrimitive):
    """lhs - rhs."""

    name, primitive = "nn.sub", "sub"


class Mul(BinaryPrimitive):
    """lhs * rhs."""

    name, primitive, commutes = "nn.mul", "mul", True


class Equal(BinaryPrimitive):
    """lhs == rhs."""

    name, primitive, kinds, commutes = "nn.equal", "eq", "fiub", True


class Less(BinaryPrimitive):
    """lhs < rhs."""

    name, primitive = "nn.less", "lt"


class LessEqual(BinaryPrimitive):
    """lhs <= rhs."""

    name, primitive = "nn.less_equal", "le"


class And(BinaryPrimitive):
    """Logical or bitwise and."""

    name, primitive, kinds, commutes = "nn.and", "and", "iub", True


class Or(BinaryPrimitive):
    """Logical or bitwise or."""

    name, primitive, kinds, commutes = "nn.or", "or", "iub", True


class Xor(BinaryPrimitive):
    """Logical or bitwise exclusive or."""

    name, primitive, kinds, commutes = "nn.xor", "xor", "iub", True


def expect_nonzero_divisor(x: Array, y: Array) -> None:
    if dtypes.is_integer(y.dtype) and np.broadcast(x, y).size and not y.all():
        raise InputError("integer division by zero")


class Div(Binary):
    """lhs / rhs. Integers truncate, and their division by zero is an error."""

    name = "nn.div"

    def reference(self, x: Array, y: Array) -> Array:
        expect_nonzero_divisor(x, y)
        return primitives.divide(x, y)

    def scalar(self, x: Scalar, y: Scalar) -> Scalar:
        return x / y


class Pow(Binary):
    """lhs to the power of rhs, for floats."""

    name, kinds = "nn.pow", "f"

    def reference(self, x: Array, y: Array) -> Array:
        # NumPy takes a square root for a lone 0.5, which differs from pow at -inf and -0.
        return np.power(*map(np.array, np.broadcast_arrays(x, y)))

    def scalar(self, x: Scalar, y: Scalar) -> Scalar:
        if y.value in (2, 3):
            return x * x if y.value == 2 else x * x * x
        return scalar.apply("pow", x, y)


class Max(Binary):
    """The larger operand, or NaN if either is."""

    name, commutes = "nn.max", True

    def reference(self, x: Array, y: Array) -> Array:
        return np.maximum(x, y)

    def scalar(self, x: Scalar, y: Scalar) -> Scalar:
        return scalar.maximum(x, y)


class Min(Binary):
    """The smaller operand, or NaN if either is."""

    name, commutes = "nn.min", True

    def reference(self, x: Array, y: Array) -> Array:
        return np.minimum(x, y)

    def scalar(self, x: Scalar, y: Scalar) -> Scalar:
        return scalar.minimum(x, y)


class Neg(UnaryPrimitive):
    """-input."""

    name, primitive, kinds = "nn.neg", "neg", "fi"


class Abs(UnaryPrimitive):
    """The absolute value."""

    name, primitive, kinds = "nn.abs", "abs", "fiu"


class Not(UnaryPrimitive):
    """Logical or bitwise negation."""

    name, primitive, kinds = "nn.not", "not", "iub"


class Sqrt(UnaryPrimitive):
    """The square root."""

    name, primitive = "nn.sqrt", "sqrt"


class Exp(UnaryPrimitive):
    """The exponential."""

    name, primitive = "nn.exp", "exp"


class Erf(UnaryPrimitive):
    """The error function."""

    name, primitive = "nn.erf", "erf"


class IsNaN(Unary):
    """Whether an element is NaN."""

    name = "nn.is_nan"

    def result_dtype(self) -> DType:
        super().result_dtype()
        return BOOL

    def reference(self, x: Array) -> Array:
        return np.isnan(x)

    def scalar(self, x: Scalar) -> Scalar:
        return scalar.is_nan(x)


class Cast(Unary):
    """Converts elements. Floats truncate and saturate into integers, and NaN becomes 0."""

    name = "nn.cast"
    to: DType

    def result_dtype(self) -> DType:
        return self.to

    def reference(self, x: Array) -> Array:
        return dtypes.convert(x, self.to)

    def scalar(self, x: Scalar) -> Scalar:
        return x.to(self.to)


class Where(Elementwise):
    """lhs where the condition holds, and rhs elsewhere."""

    name = "nn.where"
    condition: Value
    lhs: Value
    rhs: Value

    def result_dtype(self) -> DType:
        self.expect(self.condition.type.dtype == BOOL, "condition must have elements of type i1")
        self.expect_alike(self.lhs, self.rhs)
        return self.lhs.type.dtype

    def evaluate(self, run: Run) -> Array:
        return np.where(run[self.condition], run[self.lhs], run[self.rhs])

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        return scalar.where(*self.loads(b, index))
