"""The builder that an op's `loops` gets. It notes the statements, and writes no IR."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

import numpy as np
from xdsl.ir import SSAValue

from tenfold.ir import dtypes, scalar
from tenfold.ir.dtypes import DType
from tenfold.ir.expression import widened
from tenfold.ir.scalar import Index, LoopBuilder, Operand, Reduction, Scalar
from tenfold.lowering.builders.kernel import BaseKernelBuilder
from tenfold.lowering.sequential.statements import (
    Cell,
    Each,
    Loop,
    Memory,
    Read,
    Statement,
    When,
    Write,
)
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, DimLike
from tenfold.shapes.facts import Condition


@dataclass(frozen=True)
class _Array(scalar.Array):
    b: Recorder
    memory: Memory

    def _cell(self, index: Index) -> Cell:
        rank = len(self.memory.shape)
        if isinstance(index, Dim | int) or len(index) != rank:
            raise TypeError(f"an array of rank {rank} takes a list of as many indices")
        return Cell(self.memory, dims.shape_of(index))

    def __getitem__(self, index: Index) -> Scalar:
        return widened(self.b.read(Scalar.get("load", self.memory.dtype, data=self._cell(index))))

    def __setitem__(self, index: Index, value: Operand) -> None:
        dtype = self.memory.dtype
        stored = scalar.lift(value, dtypes.computed_in(dtype)).to(dtype)
        self.b.add(Write(Scalar.get("store", dtype, (stored,), self._cell(index))))


class Recorder(LoopBuilder):
    def __init__(self, b: BaseKernelBuilder) -> None:
        self._b, self.facts = b, b.facts
        self.statements: list[Statement] = []
        """Those of the innermost open statement so far."""
        self._outputs: dict[SSAValue, Memory] = {
            y: Memory(y.type.shape, y.type.dtype, address)
            for y, address in zip(b.outputs, b.results, strict=True)
        }
        self._each: Each | None = None
        self._reads: list[Scalar] | None = None
        """While a reduction or a choice is being built: what it has read from arrays."""

    def add(self, statement: Statement) -> None:
        if self._reads is not None:
            raise TypeError("an array cannot be written inside `reduce` or `choose`")
        self.statements.append(statement)

    def read(self, node: Scalar) -> Scalar:
        """Loads now, unless that must wait for the reduction or the choice around it."""
        if self._reads is None:
            self.add(Read(node))
        else:
            self._reads.append(node)
        return node

    def _expression(self, build: Callable[[], Scalar]) -> Scalar:
        """Builds a reduce or a choose. If it reads arrays it is computed now, before they can change."""
        if self._reads is not None:
            return build()
        reads = self._reads = list[Scalar]()
        node, self._reads = build(), None
        return self.read(node) if reads else node

    @contextmanager
    def _inside(self, statement: Loop | When | Each) -> Generator[None]:
        self.add(statement)
        outer, self.statements = self.statements, statement.body
        yield
        self.statements = outer

    def load(self, tensor: SSAValue, index: Index, outside: Operand | None = None) -> Scalar:
        return self._b.load(tensor, index, outside)

    def reduce(
        self, kind: Reduction, extents: Sequence[DimLike], term: Callable[[Index], Scalar]
    ) -> Scalar:
        return self._expression(lambda: self._b.reduce(kind, extents, term))

    def choose(
        self,
        conditions: Sequence[Condition],
        then: Callable[[], Scalar],
        otherwise: Callable[[], Operand],
    ) -> Scalar:
        return self._expression(lambda: self._b.choose(conditions, then, otherwise))

    def index(self, position: Scalar, extent: DimLike) -> Dim:
        return self._b.index(position, extent)

    def output(self, result: SSAValue) -> scalar.Array:
        if result not in self._outputs:
            raise TypeError("`output` takes a result of the op")
        return _Array(self, self._outputs[result])

    def scratch(self, shape: Sequence[DimLike], dtype: DType) -> scalar.Array:
        memory = Memory(dims.shape_of(shape), np.dtype(dtype))
        if self._each:
            self._each.private.append(memory)
        else:
            memory.address = self._b.scratch("scratch", dims.product(shape), memory.dtype)
        return _Array(self, memory)

    def _counter(self, extent: Dim) -> Dim:
        is_data = not extent.symbols.isdisjoint(self._b.graph.derived)
        return self._b.symbol("k", None if is_data else extent)

    def each(self, extents: Sequence[DimLike], body: Callable[[Index], None]) -> None:
        if self._each:
            raise TypeError("`each` does not nest")
        shape = dims.shape_of(extents)
        self._each = each = Each([*map(self._counter, shape)], shape)
        with self._inside(each):
            body([dims.ZERO if n == 1 else i for i, n in zip(each.counters, shape, strict=True)])
        self._each = None

    @contextmanager
    def loop(self, extent: DimLike) -> Generator[Dim]:
        statement = Loop(self._counter(size := dims.dim(extent)), size)
        with self._inside(statement):
            yield dims.ZERO if size == 1 else statement.counter

    def when(self, condition: Scalar) -> AbstractContextManager[None]:
        if condition.dtype != dtypes.BOOL:
            raise TypeError(f"`when` takes a bool scalar, not {dtypes.NAMES[condition.dtype]}")
        return self._inside(When(condition))
