"""What small tensors hold, as far as that is known when compiling.

A tensor is constant, or else each of its integer elements is a dim or unknown. The analysis knows no
op but the constants: it runs `evaluate` on constant operands, and otherwise `element` on dims.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
from xdsl.ir import Block, SSAValue

from tenfold.dialects.nn.constants import INLINE_LIMIT, Constant, weight_store
from tenfold.dialects.nn.function import Bind
from tenfold.dialects.nn.op import Op, Run
from tenfold.dialects.nn.types import Value
from tenfold.errors import InputError
from tenfold.ir import dtypes, scalar
from tenfold.ir.dtypes import Array, DType
from tenfold.ir.scalar import ElementBuilder, Index, Operand, Reduction, Scalar
from tenfold.ir.weights import WeightStore
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, DimLike, dim
from tenfold.shapes.facts import Condition, Facts, at_least, at_most, equal

Elements = tuple[Dim | None, ...]

_MOST_TERMS = 32
"""A longer polynomial counts as unknown, so that a chain of products cannot explode."""


class Contents:
    """The known contents of the tensors of at most INLINE_LIMIT elements."""

    def __init__(self, weights: WeightStore | None = None) -> None:
        self.weights = weights
        self._arrays: dict[SSAValue, Array] = {}
        self._elements: dict[SSAValue, Elements] = {}
        self._bound: dict[SSAValue, Bind] = {}

    @staticmethod
    def of(block: Block, facts: Facts) -> Contents:
        """Analyses a block and the regions inside it."""
        contents = Contents(weight_store(block.first_op) if block.first_op else None)
        for op in block.walk():
            if isinstance(op, Op):
                contents.visit(op, facts)
        return contents

    def array(self, value: SSAValue) -> Array | None:
        """The contents, if they are constant."""
        return self._arrays.get(value)

    def elements(self, value: SSAValue) -> Elements | None:
        """The elements of an integer or boolean tensor in row-major order; None for unknown ones."""
        if value not in self._elements and (array := self._arrays.get(value)) is not None:
            if dtypes.is_float(array.dtype):
                return None
            self._elements[value] = dims.shape_of(array.ravel().tolist())
        return self._elements.get(value)

    def dims(self, value: SSAValue) -> tuple[Dim, ...] | None:
        """The elements, if all are known."""
        elements = self.elements(value)
        known = tuple(element for element in elements or () if element is not None)
        return known if known == elements else None

    def seen_from(self, block: Block | None, value: SSAValue) -> Elements | None:
        """Like `elements`, for a use in `block` after the ops visited so far: nn.bind counts."""
        bind = self._bound.get(value)
        if bind and bind.parent and block and bind.parent.is_ancestor(block):
            return (bind.symbol,)
        return self.elements(value)

    def visit(self, op: Op, facts: Facts, guard: bool = False) -> None:
        """Learns the results of `op`, whose operands have been visited.

        With `guard`, it is required that sizes in 32 bits fit and that divisors are not 0, so
        that more is known.
        """
        if isinstance(op, Bind):
            self._bound[op.input] = op
        elif op.pure and not op.regions and all(map(is_small, op.outputs)):
            if isinstance(op, Constant) or self._can_evaluate(op):
                self._evaluate(op)
            elif (
                op.has("element")
                and len(op.results) == 1
                and not dtypes.is_float(op.result.type.dtype)
            ):
                self._trace(op, _Tracer(self, op, facts, guard))

    def _can_evaluate(self, op: Op) -> bool:
        known = op.has("evaluate") and all(operand in self._arrays for operand in op.operands)
        return known and all(size.constant is not None for size in op.dims())

    def _evaluate(self, op: Op) -> None:
        try:
            with np.errstate(all="ignore"):
                arrays = op.evaluate_all(Run(self._arrays, {}, self.weights))
        except InputError:
            return  # The model fails if it gets here, and that is for the run to report.
        self._arrays.update(zip(op.results, arrays, strict=True))

    def _trace(self, op: Op, tracer: _Tracer) -> None:
        result = op.result
        shape = result.type.static_shape or ()
        elements = tuple(tracer.element(dims.shape_of(index)) for index in np.ndindex(shape))
        if all(element is not None and element.constant is not None for element in elements):
            numbers = [int(element) for element in elements if element is not None]
            self._arrays[result] = np.array(numbers, result.type.dtype).reshape(shape)
        elif any(element is not None for element in elements):
            self._elements[result] = elements


def is_small(value: Value) -> bool:
    count = 1
    for size in value.type.shape:
        if size.constant is None or size.constant > INLINE_LIMIT:
            return False
        count *= size.constant
    return count <= INLINE_LIMIT


def is_negative(value: Dim, facts: Facts) -> Dim:
    """1 if the value is below 0, and else 0."""
    if facts.proves(at_least(value, 0)):
        return dims.ZERO
    if facts.proves(at_most(value, -1)):
        return dims.ONE
    return dims.minimum(dims.maximum(-value, 0, facts.ranges), 1, facts.ranges)


class _Unknown(Exception):
    """The element is no function of sizes that a dim can hold."""


class _Tracer(ElementBuilder):
    """Runs an op's `element` at a constant index, and reads the scalar as a dim."""

    def __init__(self, contents: Contents, op: Op, facts: Facts, guard: bool) -> None:
        self.contents = contents
        self.op = op
        self.facts = facts
        self.guard = guard
        self._dims: dict[Scalar, Dim] = {}

    def element(self, index: Index) -> Dim | None:
        try:
            return self.dim(self.op.element(self, index).to(self.op.result.type.dtype))
        except _Unknown:
            return None

    def load(self, tensor: SSAValue, index: Index, outside: Operand | None = None) -> Scalar:
        value = self.op.tensors[list(self.op.operands).index(tensor)]
        shape, dtype = value.type.static_shape, dtypes.computed_in(value.type.dtype)
        if shape is None or any(i.constant is None for i in index):
            raise _Unknown
        if not all(0 <= int(i) < size for i, size in zip(index, shape, strict=True)):
            if outside is None:
                raise _Unknown
            return scalar.lift(outside, dtype)
        if (elements := self.contents.seen_from(self.op.parent, value)) is not None:
            offset = int(np.ravel_multi_index(tuple(map(int, index)), shape)) if shape else 0
            if (element := elements[offset]) is not None:
                self._dims[known := scalar.size(element, dtype)] = element
                return known
        return Scalar.get("unknown", dtype)

    def reduce(
        self, kind: Reduction, extents: Sequence[DimLike], term: Callable[[Index], Scalar]
    ) -> Scalar:
        count = dims.product(extents).constant
        if not count or count > INLINE_LIMIT:
            raise _Unknown
        primitive = {"sum": "add", "prod": "mul", "max": "larger", "min": "smaller"}[kind]
        terms = (term(dims.shape_of(index)) for index in np.ndindex(*map(int, extents)))
        return reduce(lambda a, b: scalar.apply(primitive, a, b), terms)

    def choose(
        self,
        conditions: Sequence[Condition],
        then: Callable[[], Scalar],
        otherwise: Callable[[], Operand],
    ) -> Scalar:
        if all(map(self.facts.proves, conditions)):
            return then()
        if any(map(self.facts.refutes, conditions)) and isinstance(other := otherwise(), Scalar):
            return other
        raise _Unknown

    def index(self, position: Scalar, extent: DimLike) -> Dim:
        return self.dim(position)

    def dim(self, node: Scalar) -> Dim:
        if (known := self._dims.get(node)) is None:
            if dtypes.is_float(node.dtype):
                raise _Unknown
            known = self._dims[node] = self._fitted(self._translate(node), node.dtype)
        return known

    def _fitted(self, value: Dim, dtype: DType) -> Dim:
        """`value`, provided that it does not wrap around. Sizes are taken to fit 64 bits."""
        low, high = map(int, dtypes.limits(dtype))
        value = self.facts.simplify(value)
        if len(value.terms) > _MOST_TERMS or any(len(term) > _MOST_TERMS for term in value.terms):
            raise _Unknown
        if value.constant is not None:
            if low <= value.constant <= high:
                return value
            raise _Unknown
        if max(map(abs, value.terms.values())) > dims.LIMIT:
            raise _Unknown
        for condition in (
            () if dtype == dtypes.I64 else (at_least(value, low), at_most(value, high))
        ):
            if self.guard and dtype == dtypes.I32 and not self.facts.refutes(condition):
                self.facts.require(condition, "a size must fit in 32 bits")
            elif not self.facts.proves(condition):
                raise _Unknown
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
                raise _Unknown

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
                raise _Unknown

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
            raise _Unknown
        if (exact := self.facts.divide(a, b)) is not None:
            return exact
        if self.facts.proves(at_least(a, 0)):
            return a // b
        ranges = self.facts.ranges
        return dims.maximum(a, 0, ranges) // b - dims.maximum(-a, 0, ranges) // b
