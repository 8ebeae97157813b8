"""Scalar expressions, and the builders through which an op says how to compute its elements."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal
from weakref import WeakValueDictionary

import numpy as np
from xdsl.ir import SSAValue

from tenfold.ir import dtypes
from tenfold.ir.dtypes import BOOL, I64, DType
from tenfold.ir.primitives import PRIMITIVES
from tenfold.shapes.dims import Dim, DimLike
from tenfold.shapes.facts import Condition, Facts

Index = Sequence[Dim]
Reduction = Literal["sum", "prod", "max", "min"]


class Scalar:
    """A node of a pure expression. Nodes are interned, so equal expressions are one object.

    Python's operators build nodes, and a Python number takes the type of the other operand. `==`
    keeps its Python meaning: compare with `equals`.
    """

    _interned: WeakValueDictionary[Hashable, Scalar] = WeakValueDictionary()  # noqa: RUF012

    def __init__(self, kind: str, dtype: DType, args: tuple[Scalar, ...], data: Any) -> None:
        self.kind = kind
        """The name of a primitive, "constant", "size", "check", or a kind of a builder's own."""
        self.dtype = dtype
        self.args = args
        self.data = data

    @staticmethod
    def get(
        kind: str, dtype: DType, args: tuple[Scalar, ...] = (), data: Hashable = None
    ) -> Scalar:
        key = (kind, dtype, args, data)
        if (node := Scalar._interned.get(key)) is None:
            node = Scalar._interned[key] = Scalar(kind, dtype, args, data)
        return node

    @property
    def value(self) -> Any:
        """The number that a constant is; None for any other node."""
        return np.frombuffer(self.data, self.dtype)[0] if self.kind == "constant" else None

    def __bool__(self) -> bool:
        raise TypeError("a Scalar has no value yet: use scalar.where instead of 'if'")

    def __add__(self, other: Operand) -> Scalar:
        return apply("add", self, other)

    def __radd__(self, other: float) -> Scalar:
        return apply("add", other, self)

    def __sub__(self, other: Operand) -> Scalar:
        return apply("sub", self, other)

    def __rsub__(self, other: float) -> Scalar:
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> Scalar:
        return apply("mul", self, other)

    def __rmul__(self, other: float) -> Scalar:
        return apply("mul", other, self)

    def __truediv__(self, other: Operand) -> Scalar:
        """Integers truncate, and a zero divisor of theirs is an error at run time."""
        return apply("div", self, _divisor(lift(other, self.dtype)))

    def __rtruediv__(self, other: float) -> Scalar:
        return lift(other, self.dtype) / self

    def __neg__(self) -> Scalar:
        return apply("neg", self)

    def __abs__(self) -> Scalar:
        return apply("abs", self)

    def __and__(self, other: Operand) -> Scalar:
        return apply("and", self, other)

    def __or__(self, other: Operand) -> Scalar:
        return apply("or", self, other)

    def __xor__(self, other: Operand) -> Scalar:
        return apply("xor", self, other)

    def __invert__(self) -> Scalar:
        return apply("not", self)

    def __lshift__(self, other: Operand) -> Scalar:
        return apply("shl", self, other)

    def __rshift__(self, other: Operand) -> Scalar:
        return apply("shr", self, other)

    def __lt__(self, other: Operand) -> Scalar:
        return apply("lt", self, other)

    def __le__(self, other: Operand) -> Scalar:
        return apply("le", self, other)

    def __gt__(self, other: Operand) -> Scalar:
        return apply("lt", other, self)

    def __ge__(self, other: Operand) -> Scalar:
        return apply("le", other, self)

    def equals(self, other: Operand) -> Scalar:
        return apply("eq", self, other)

    def to(self, dtype: DType) -> Scalar:
        """Converts as `dtypes.convert` does."""
        if dtype == self.dtype:
            return self
        if self.kind == "constant":
            return constant(dtypes.convert(np.array(self.value), dtype), dtype)
        return Scalar.get("cast", dtype, (self,))

    def bits_as(self, dtype: DType) -> Scalar:
        return Scalar.get("bitcast", dtype, (self,))


Operand = Scalar | float


def constant(value: Any, dtype: DType) -> Scalar:
    with np.errstate(over="ignore", under="ignore"):
        return Scalar.get("constant", dtype, data=np.array(value, dtype).tobytes())


def size(value: DimLike, dtype: DType = I64) -> Scalar:
    """The value of a size or an index."""
    if isinstance(value, Dim) and value.constant is None:
        return Scalar.get("size", I64, data=value).to(dtype)
    return constant(int(value), I64).to(dtype)


def lift(value: Operand, dtype: DType) -> Scalar:
    return value if isinstance(value, Scalar) else constant(value, dtype)


def _unify(what: str, operands: Sequence[Operand]) -> tuple[Scalar, ...]:
    found = {operand.dtype for operand in operands if isinstance(operand, Scalar)}
    if len(found) != 1:
        names = " and ".join(sorted(dtypes.NAMES[dtype] for dtype in found)) or "plain numbers"
        raise TypeError(f"'{what}' needs Scalars of one type, not {names}: convert with .to()")
    (dtype,) = found
    return tuple(lift(operand, dtype) for operand in operands)


def apply(primitive: str, *operands: Operand) -> Scalar:
    """Any primitive of `primitives.PRIMITIVES`, by name."""
    args = _unify(primitive, operands)
    spec = PRIMITIVES[primitive]
    if len(args) != spec.arity or not spec.accepts(args[0].dtype):
        raise TypeError(f"'{primitive}' does not take {len(args)} of {dtypes.NAMES[args[0].dtype]}")
    return Scalar.get(primitive, BOOL if spec.compares else args[0].dtype, args)


def where(condition: Scalar, a: Operand, b: Operand) -> Scalar:
    """a or b. Both are computed."""
    args = _unify("where", (a, b))
    return Scalar.get("select", args[0].dtype, (condition, *args))


def check(condition: Scalar, value: Scalar, message: str) -> Scalar:
    """`value`. If `condition` is false the run goes on, and then fails with `message`."""
    return Scalar.get("check", value.dtype, (condition, value), message)


def _divisor(value: Scalar) -> Scalar:
    if dtypes.is_float(value.dtype) or value.value:
        return value
    return check(~value.equals(0), value, "integer division by zero")


def remainder(a: Scalar, b: Operand) -> Scalar:
    """The remainder of truncating division, which has the sign of a."""
    return apply("rem", a, _divisor(lift(b, a.dtype)))


def is_nan(x: Scalar) -> Scalar:
    return ~x.equals(x)


def _extreme(exact: str, cheap: str, a: Operand, b: Operand) -> Scalar:
    a, b = _unify(exact, (a, b))
    if b.kind == "constant":
        a, b = b, a
    is_number = not dtypes.is_float(a.dtype) or (a.kind == "constant" and not np.isnan(a.value))
    return apply(cheap if is_number else exact, a, b)


def maximum(a: Operand, b: Operand) -> Scalar:
    """The larger operand, or NaN if either is."""
    return _extreme("maximum", "larger", a, b)


def minimum(a: Operand, b: Operand) -> Scalar:
    """The smaller operand, or NaN if either is."""
    return _extreme("minimum", "smaller", a, b)


def clamp(x: Scalar, low: Operand, high: Operand) -> Scalar:
    return minimum(maximum(x, low), high)


def _unary(primitive: str) -> Callable[[Scalar], Scalar]:
    return lambda x: apply(primitive, x)


sqrt = _unary("sqrt")
floor = _unary("floor")
ceil = _unary("ceil")
rint = _unary("rint")
exp = _unary("exp")
log = _unary("log")
tanh = _unary("tanh")
erf = _unary("erf")
sigmoid = _unary("sigmoid")
sin = _unary("sin")
cos = _unary("cos")


class ElementBuilder(ABC):
    """What an op's `element` method may do. Indices are dims, so they take Python's arithmetic."""

    facts: Facts

    @abstractmethod
    def load(self, tensor: SSAValue, index: Index, outside: Operand | None = None) -> Scalar:
        """An element of an operand; halves arrive as f32.

        The index must lie inside the tensor, unless `outside` gives the value to use elsewhere.
        """

    @abstractmethod
    def reduce(
        self, kind: Reduction, extents: Sequence[DimLike], term: Callable[[Index], Scalar]
    ) -> Scalar:
        """Combines `term` at every index below `extents`, in no particular order."""

    @abstractmethod
    def choose(
        self,
        conditions: Sequence[Condition],
        then: Callable[[], Scalar],
        otherwise: Callable[[], Operand],
    ) -> Scalar:
        """Branches on inequalities of indices, all of which must hold. One side is computed."""

    @abstractmethod
    def index(self, position: Scalar, extent: DimLike) -> Dim:
        """An integer as an index. One outside [0, extent) is an error at run time.

        The op must guard that `extent` is not 0 whenever this is reached.
        """


class Array(ABC):
    """Memory that an op's loops write: a result, or scratch space."""

    @abstractmethod
    def __getitem__(self, index: Index) -> Scalar:
        """The element as it is at this point of the program."""

    @abstractmethod
    def __setitem__(self, index: Index, value: Operand) -> None: ...


class LoopBuilder(ElementBuilder):
    """What an op's `loops` method may do, besides computing scalars."""

    @abstractmethod
    def output(self, result: SSAValue) -> Array:
        """The memory of one of the op's results. It starts out undefined."""

    @abstractmethod
    def scratch(self, shape: Sequence[DimLike], dtype: DType) -> Array:
        """Undefined memory, private to the enclosing iteration of `each`. Its shape has no index.

        With the shape () it is a variable.
        """

    @abstractmethod
    def each(self, extents: Sequence[DimLike], body: Callable[[Index], None]) -> None:
        """Runs `body` at every index, in any order and on any thread. It does not nest."""

    @abstractmethod
    def loop(self, extent: DimLike) -> AbstractContextManager[Dim]:
        """Counts from 0, in order."""

    @abstractmethod
    def when(self, condition: Scalar) -> AbstractContextManager[None]: ...
