"""The elements of tensors that depend on sizes alone, such as positions and masks, as formulas.

An op's `element` is run on dims, and the scalar that it builds is read back as a dim or a number.
Element [i, j] of `less_equal(iota(n), reshape(iota(n), [n, 1]))` is thus 1 wherever the facts show
that j <= i.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import cast

import numpy as np
from xdsl.ir import SSAValue

from tenfold.dialects.nn.constants import Weight, constant_array, weight_store
from tenfold.dialects.nn.op import producer
from tenfold.dialects.nn.types import Value
from tenfold.ir import dtypes, scalar
from tenfold.ir.dtypes import Array, DType
from tenfold.ir.primitives import PRIMITIVES
from tenfold.ir.scalar import ElementBuilder, Index, Operand, Reduction, Scalar
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, DimLike, dim
from tenfold.shapes.facts import Condition, Facts, at_least, at_most, equal

_MOST_TERMS = 32
"""A longer polynomial counts as unknown, so that a chain of products cannot explode."""

_DEEPEST = 48
"""How many ops back a formula reaches."""

_LARGEST_TABLE = 2**22
"""A constant of more elements than this is not read."""

_POSITION = "\0"
"""Starts the names of the symbols that stand for positions, which no model's dim can clash with."""


def is_negative(value: Dim, facts: Facts) -> Dim:
    """1 if the value is below 0, and else 0."""
    if facts.proves(at_least(value, 0)):
        return dims.ZERO
    if facts.proves(at_most(value, -1)):
        return dims.ONE
    return dims.minimum(dims.maximum(-value, 0, facts.ranges), 1, facts.ranges)


class Unknown(Exception):
    """The element is no function of sizes that a dim can hold."""


class DimReader(ElementBuilder):
    """A builder that can read its integer scalars as dims. Subclasses say what a load gives."""

    def __init__(self, facts: Facts, guard: bool = False) -> None:
        self.facts = facts
        self.guard = guard
        self._dims: dict[Scalar, Dim] = {}

    def index(self, position: Scalar, extent: DimLike) -> Dim:
        return self.dim(position)

    def dim(self, node: Scalar) -> Dim:
        if (known := self._dims.get(node)) is None:
            if dtypes.is_float(node.dtype):
                raise Unknown
            known = self._dims[node] = self._fitted(self._translate(node), node.dtype)
        return known

    def _fitted(self, value: Dim, dtype: DType) -> Dim:
        """`value`, provided that it does not wrap around. Sizes are taken to fit 64 bits."""
        low, high = map(int, dtypes.limits(dtype))
        value = self.facts.simplify(value)
        if len(value.terms) > _MOST_TERMS or any(len(term) > _MOST_TERMS for term in value.terms):
            raise Unknown
        if value.constant is not None:
            if low <= value.constant <= high:
                return value
            raise Unknown
        if max(map(abs, value.terms.values())) > dims.LIMIT:
            raise Unknown
        for condition in (
            () if dtype == dtypes.I64 else (at_least(value, low), at_most(value, high))
        ):
            if self.guard and dtype == dtypes.I32 and not self.facts.refutes(condition):
                self.facts.require(condition, "a size must fit in 32 bits")
            elif not self.facts.proves(condition):
                raise Unknown
        return value

    def _translate(self, node: Scalar) -> Dim:
        if node.kind in ("constant", "size"):
            return dim(node.value if node.kind == "constant" else node.data)
        if node.kind == "select" and (taken := self.dim(node.args[0]).constant) is not None:
            return self.dim(node.args[1 if taken else 2])
        if node.kind == "check":  # Only divisors are checked, and `_truncated` sees to those.
            return self.dim(node.args[1])
        logical, facts = node.dtype == dtypes.BOOL, self.facts
        match node.kind, *map(self.dim, node.args):
            case "cast", Dim() as a:
                return self._differs(a, dims.ZERO) if logical else a
            case "select", Dim() as condition, Dim() as a, Dim() as b:
                return condition * (a - b) + b
            case "neg", Dim() as a:
                return -a
            case "abs", Dim() as a:
                return dims.maximum(a, -a, facts.ranges)
            case "not", Dim() as a if logical:
                return 1 - a
            case kind, Dim() as a, Dim() as b:
                return self._binary(kind, a, b, logical)
            case _:
                raise Unknown

    def _binary(self, kind: str, a: Dim, b: Dim, logical: bool) -> Dim:
        match kind:
            case "add":
                return a + b
            case "sub":
                return a - b
            case "mul":
                return a * b
            case "div":
                return self._truncated(a, b)
            case "rem":
                return a - self._truncated(a, b) * b
            case "lt":
                return is_negative(a - b, self.facts)
            case "le":
                return 1 - is_negative(b - a, self.facts)
            case "eq":
                return 1 - self._differs(a, b)
            case "xor" if logical:
                return self._differs(a, b)
            case _ if kind == "larger" or (kind == "or" and logical):
                return dims.maximum(a, b, self.facts.ranges)
            case _ if kind == "smaller" or (kind == "and" and logical):
                return dims.minimum(a, b, self.facts.ranges)
            case _:
                raise Unknown

    def _differs(self, a: Dim, b: Dim) -> Dim:
        if self.facts.same(a, b):
            return dims.ZERO
        if self.facts.refutes(equal(a, b)):
            return dims.ONE
        either = is_negative(a - b, self.facts) + is_negative(b - a, self.facts)
        return dims.minimum(either, 1, self.facts.ranges)  # Shows that it fits a boolean.

    def _truncated(self, a: Dim, b: Dim) -> Dim:
        """a / b rounded towards 0: the floor of the positive part, less that of the negative."""
        if self.facts.proves(at_most(b, -1)):
            return -self._truncated(a, -b)
        if self.guard and b.constant is None and self.facts.proves(at_least(b, 0)):
            self.facts.require(at_least(b, 1), "integer division by zero")
        if not self.facts.proves(at_least(b, 1)):
            raise Unknown
        if (exact := self.facts.divide(a, b)) is not None:
            return exact
        if self.facts.proves(at_least(a, 0)):
            return a // b
        ranges = self.facts.ranges
        return dims.maximum(a, 0, ranges) // b - dims.maximum(-a, 0, ranges) // b


class Formulas(DimReader):
    """Works out elements at symbolic indices, through all the ops that lead to them."""

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._positions = 0
        self._depth = 0
        self._loads: dict[tuple[SSAValue, tuple[Dim, ...]], Scalar] = {}

    def position(self, extent: DimLike | None = None) -> Dim:
        """A new symbol that stands for every index below `extent`, or for any count at all."""
        if extent == 1:
            return dims.ZERO
        self._positions += 1
        return dims.symbol(f"{_POSITION}{self._positions}", extent)

    def is_size(self, formula: Dim) -> bool:
        """Whether a formula is the same at every position."""
        return not any(name.startswith(_POSITION) for name in formula.names)

    def integer(self, value: Value, index: Index) -> Dim | None:
        """An element of a tensor of integers or booleans, if it is known."""
        try:
            return self.dim(self.load(value, index))
        except Unknown:
            return None

    def number(self, value: Value, index: Index) -> float | None:
        """An element, if it is one number wherever the symbols of `index` lie."""
        number = self.load(value, index).value
        return None if number is None else number.item()

    def load(self, tensor: SSAValue, index: Index, outside: Operand | None = None) -> Scalar:
        value, key = cast(Value, tensor), (tensor, tuple(index))
        dtype = dtypes.computed_in(value.type.dtype)
        if outside is not None:
            ends = zip(index, value.type.shape, strict=True)
            inside = [c for i, size in ends for c in (at_least(i, 0), at_most(i + 1, size))]
            return self.choose(
                inside, lambda: self.load(value, index), lambda: scalar.lift(outside, dtype)
            )
        if key not in self._loads:
            self._depth += 1
            try:
                self._loads[key] = self._folded(self._element(value, index)).to(dtype)
            except Unknown:
                self._loads[key] = Scalar.get("unknown", dtype)
            self._depth -= 1
        return self._loads[key]

    def _element(self, value: Value, index: Index) -> Scalar:
        op = producer(value)
        if op is None or (isinstance(op, Weight) and weight_store(op) is None):
            raise Unknown
        if (array := constant_array(value, _LARGEST_TABLE)) is not None:
            return _look_up(array, [self.facts.simplify(i) for i in index])
        if not (op.pure and op.has("element")) or self._depth > _DEEPEST:
            raise Unknown
        return op.element(self, index).to(value.type.dtype)

    def _folded(self, node: Scalar) -> Scalar:
        """The node in its plainest form: a constant for a float, and a dim's value for an
        integer."""
        if not dtypes.is_float(node.dtype):
            return scalar.size(self.dim(node), node.dtype)
        return scalar.constant(self._number(node), node.dtype)

    def _translate(self, node: Scalar) -> Dim:
        if any(dtypes.is_float(arg.dtype) for arg in node.args):
            return dim(int(self._evaluate(node)))
        return super()._translate(node)

    def _number(self, node: Scalar) -> Array:
        if dtypes.is_float(node.dtype):
            return np.array(node.value) if node.kind == "constant" else self._evaluate(node)
        if (constant := self.dim(node).constant) is None:
            raise Unknown
        return np.array(constant, node.dtype)

    def _evaluate(self, node: Scalar) -> Array:
        if node.kind == "select":
            return self._number(node.args[1 if self._number(node.args[0]) else 2])
        if node.kind == "cast":
            return dtypes.convert(self._number(node.args[0]), node.dtype)
        if node.kind not in PRIMITIVES:
            raise Unknown
        with np.errstate(all="ignore"):
            return np.asarray(PRIMITIVES[node.kind].evaluate(*map(self._number, node.args)))

    def reduce(
        self, kind: Reduction, extents: Sequence[DimLike], term: Callable[[Index], Scalar]
    ) -> Scalar:
        """A sum whose terms are all one integer constant. Any other reduction is unknown."""
        each = term([self.position() for _ in extents])
        if kind != "sum" or self.dim(each).constant is None:
            raise Unknown
        return each * scalar.size(dims.product(extents), each.dtype)

    def choose(
        self,
        conditions: Sequence[Condition],
        then: Callable[[], Scalar],
        otherwise: Callable[[], Operand],
    ) -> Scalar:
        if all(map(self.facts.proves, conditions)):
            return then()
        if not isinstance(other := otherwise(), Scalar):
            raise Unknown
        if any(map(self.facts.refutes, conditions)) or then() is other:
            return other
        raise Unknown


def _look_up(table: Array, index: Index) -> Scalar:
    """An element of a constant that is filled with one number, or is a lower triangle of ones."""
    if not table.size:
        raise Unknown
    if all(
        i.constant is not None and 0 <= i.constant < size
        for i, size in zip(index, table.shape, strict=True)
    ):
        return scalar.constant(table[tuple(map(int, index))], table.dtype)
    if (table == table.flat[0]).all():
        return scalar.constant(table.flat[0], table.dtype)
    if table.ndim > 1 and (table == np.tri(*table.shape[-2:], dtype=bool)).all():
        return (scalar.size(index[-1]) <= scalar.size(index[-2])).to(table.dtype)
    raise Unknown
