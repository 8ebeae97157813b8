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
from tenfold.dialects.nn.formulas import DimReader, Unknown
from tenfold.dialects.nn.function import Bind
from tenfold.dialects.nn.op import Op, Run
from tenfold.dialects.nn.types import Value
from tenfold.errors import InputError
from tenfold.ir import dtypes, scalar
from tenfold.ir.dtypes import Array
from tenfold.ir.scalar import Index, Operand, Reduction, Scalar
from tenfold.ir.weights import WeightStore
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, DimLike
from tenfold.shapes.facts import Condition, Facts

Elements = tuple[Dim | None, ...]
_LARGEST_SIZE = 2**63 - 1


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
            if dtypes.is_float(array.dtype) or int(array.max(initial=0)) > _LARGEST_SIZE:
                return None
            self._elements[value] = dims.shape_of(array.ravel().tolist())
        return self._elements.get(value)

    def dims(self, value: SSAValue) -> tuple[Dim, ...] | None:
        """The elements, if all are known."""
        elements = self.elements(value)
        known = tuple(element for element in elements or () if element is not None)
        return known if known == elements else None

    def seen_from(self, block: Block | None, value: SSAValue) -> Elements | None:
        """Like `elements`, for a use in `block`. A value that an nn.bind visible from there has
        bound is known too: it is that symbol."""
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
                self._trace(op, _ElementReader(self, op, facts, guard))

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

    def _trace(self, op: Op, tracer: _ElementReader) -> None:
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


class _ElementReader(DimReader):
    """Runs an op's `element` at a constant index, and reads the scalar as a dim."""

    def __init__(self, contents: Contents, op: Op, facts: Facts, guard: bool) -> None:
        super().__init__(facts, guard)
        self.contents = contents
        self.op = op

    def element(self, index: Index) -> Dim | None:
        try:
            return self.dim(self.op.element(self, index).to(self.op.result.type.dtype))
        except Unknown:
            return None

    def load(self, tensor: SSAValue, index: Index, outside: Operand | None = None) -> Scalar:
        value = self.op.tensors[list(self.op.operands).index(tensor)]
        shape, dtype = value.type.static_shape, dtypes.computed_in(value.type.dtype)
        if shape is None or any(i.constant is None for i in index):
            raise Unknown
        if not all(0 <= int(i) < size for i, size in zip(index, shape, strict=True)):
            if outside is None:
                raise Unknown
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
            raise Unknown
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
        raise Unknown
