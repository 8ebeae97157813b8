"""Exports the ops that write their own loops, as `scf` ops that carry tensors."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from xdsl.dialects import scf
from xdsl.ir import SSAValue

from tenfold.dialects import nn
from tenfold.ir import dtypes, scalar
from tenfold.ir.dtypes import I64, DType
from tenfold.ir.expression import pinned, widened
from tenfold.ir.scalar import Index, LoopBuilder, Operand, Reduction, Scalar
from tenfold.linalg import tensors, tracer
from tenfold.linalg.scope import BlockWriter
from tenfold.linalg.tracer import Tracer
from tenfold.linalg.types import INDEX, Tensor
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, DimLike, Shape
from tenfold.shapes.facts import Condition, Facts


class Loops(Tracer, LoopBuilder):
    """The builder that an op's `loops` gets."""

    def __init__(
        self, op: nn.Op, scope: BlockWriter, operands: Mapping[SSAValue, Tensor], facts: Facts
    ) -> None:
        super().__init__(scope.graph, operands, facts)
        self.scope = scope
        self.contents: dict[_TensorArray, SSAValue] = {}
        """What each array holds at this point of the program: a tensor, or a variable's scalar."""
        self._outputs: dict[SSAValue, _TensorArray] = {
            x: self._array(x.type.shape, x.type.dtype) for x in op.outputs
        }
        self._loops = 0
        self.is_in_expression = False
        """Whether a reduction or a choice is being built, whose loads must wait for it."""

    def results(self) -> list[Tensor]:
        return [array.tensor() for array in self._outputs.values()]

    def output(self, result: SSAValue) -> scalar.Array:
        return self._outputs[result]

    def scratch(self, shape: Sequence[DimLike], dtype: DType) -> scalar.Array:
        return self._array(dims.shape_of(shape), dtype)

    def _array(self, shape: Shape, dtype: DType) -> _TensorArray:
        array = _TensorArray(self, shape, dtype)
        if shape:
            self.contents[array] = tensors.empty(self.scope, shape, dtype).value
        else:
            self.contents[array] = self.scope.scalar(scalar.constant(0, dtype))
        return array

    def reduce(
        self, kind: Reduction, extents: Sequence[DimLike], term: Callable[[Index], Scalar]
    ) -> Scalar:
        return self._expression(partial(super().reduce, kind, extents, term))

    def choose(
        self,
        conditions: Sequence[Condition],
        then: Callable[[], Scalar],
        otherwise: Callable[[], Operand],
    ) -> Scalar:
        return self._expression(partial(super().choose, conditions, then, otherwise))

    def _expression(self, build: Callable[[], Scalar]) -> Scalar:
        outer, self.is_in_expression = self.is_in_expression, True
        node, self.is_in_expression = build(), outer
        return node

    def each(self, extents: Sequence[DimLike], body: Callable[[Index], None]) -> None:
        with ExitStack() as nest:
            body([dims.ZERO if n == 1 else nest.enter_context(self.loop(n)) for n in extents])

    @contextmanager
    def loop(self, extent: DimLike) -> Generator[Dim]:
        outer, start = self.scope, dict(self.contents)
        self._loops += 1
        loop = tracer.counter(f"i{self._loops}", extent)
        self.scope = BlockWriter([INDEX, *(value.type for value in start.values())], outer)
        self.scope.symbols[loop], *carried = self.scope.block.args
        self._hold(start, carried)
        yield loop.dim
        body = self.scope.region(scf.YieldOp(*(self.contents[array] for array in start)))
        self.scope = outer
        self._hold(start, outer.loop(dims.dim(extent), [*start.values()], body))

    @contextmanager
    def when(self, condition: Scalar) -> Generator[None]:
        """A loop of one step or none, since IREE 3.14 loses the sizes of what `scf.if` yields."""
        count = self.symbol_for_data(2)
        self.graph.derived[count.atoms[0]] = condition.to(I64)
        with self.loop(count):
            yield

    def _hold(self, arrays: Iterable[_TensorArray], values: Sequence[SSAValue]) -> None:
        self.contents = dict(zip(arrays, values, strict=True))
        for array in self.contents:
            if array.shape:
                self.contents[array] = tensors.with_sizes(self.scope, array.tensor()).value


@dataclass(frozen=True, eq=False)
class _TensorArray(scalar.Array):
    b: Loops
    shape: Shape
    dtype: DType

    def tensor(self) -> Tensor:
        if self.shape:
            return Tensor(self.b.contents[self], self.shape, self.dtype)
        return tensors.of_scalar(self.b.scope, pinned(self.b.contents[self], self.dtype))

    def __getitem__(self, index: Index) -> Scalar:
        value = self.b.contents[self]
        if self.shape:
            load = tracer.load(self.tensor(), dims.shape_of(index))
            if self.b.is_in_expression:
                return widened(load)
            value = self.b.scope.scalar(load)
        return widened(pinned(value, self.dtype))

    def __setitem__(self, index: Index, value: Operand) -> None:
        scope, lifted = self.b.scope, scalar.lift(value, dtypes.computed_in(self.dtype))
        new = scope.scalar(tracer.narrowed(lifted, self.dtype))
        if self.shape:
            # Not tensor.insert, with which IREE 3.14 also overwrites the elements that follow.
            cell = tensors.of_scalar(scope, pinned(new, self.dtype), len(self.shape))
            new = tensors.insert_slice(scope, cell, self.tensor(), dims.shape_of(index)).value
        self.b.contents[self] = new
