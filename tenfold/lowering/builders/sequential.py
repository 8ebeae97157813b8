"""The builder for ops that write their own loops."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

import numpy as np
from xdsl.ir import SSAValue

from tenfold.dialects.nn.movement import linearize
from tenfold.ir import dtypes, scalar
from tenfold.ir.dtypes import DType
from tenfold.ir.scalar import Index, LoopBuilder, Operand, Reduction, Scalar
from tenfold.lowering.builders.function import Address
from tenfold.lowering.builders.kernel import Allocator, BaseKernelBuilder
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, DimLike
from tenfold.shapes.facts import Condition


@dataclass(frozen=True)
class _Array(scalar.Array):
    b: SequentialBuilder
    address: Address
    shape: dims.Shape

    def _offset(self, index: Index) -> Dim:
        if isinstance(index, Dim | int) or len(index) != len(self.shape):
            raise TypeError(f"an array of rank {len(self.shape)} takes a list of as many indices")
        return linearize(dims.shape_of(index), self.shape)

    def __getitem__(self, index: Index) -> Scalar:
        return self.b.read(self.address[self._offset(index)])

    def __setitem__(self, index: Index, value: Operand) -> None:
        self.b.write(self.address.write(self._offset(index), value))


class SequentialBuilder(LoopBuilder):
    def __init__(self, b: BaseKernelBuilder) -> None:
        self._b, self.facts = b, b.facts
        self._private: Allocator | None = None
        """Inside `each`: the source of an iteration's own memory."""
        self._reads: list[Scalar] | None = None
        """While a reduction or a choice is being built: what it has read from arrays."""

    def read(self, node: Scalar) -> Scalar:
        """Loads now, unless that must wait for the reduction or the choice around it."""
        if self._reads is None:
            return self._b.compute(node)
        self._reads.append(node)
        return node

    def write(self, store: Scalar) -> None:
        if self._reads is not None:
            raise TypeError("an array cannot be written inside `reduce` or `choose`")
        self._b.compute(store)

    def _expression(self, build: Callable[[], Scalar]) -> Scalar:
        """Builds a reduce or a choose. If it reads arrays it is computed now, before they can change."""
        if self._reads is not None:
            return build()
        reads = self._reads = list[Scalar]()
        node, self._reads = build(), None
        return self._b.compute(node) if reads else node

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
        if result not in self._b.outputs:
            raise TypeError("`output` takes a result of the op")
        number = self._b.outputs.index(result)
        return _Array(self, self._b.results[number], self._b.outputs[number].type.shape)

    def scratch(self, shape: Sequence[DimLike], dtype: DType) -> scalar.Array:
        b, size, dtype = self._b, dims.product(shape), np.dtype(dtype)
        if self._private is None:
            address = b.scratch("scratch", size, dtype)
        elif size == 1:
            address = b.local(1, dtype)
        else:
            address = self._private("scratch", size, dtype)
        return _Array(self, address, dims.shape_of(shape))

    def each(self, extents: Sequence[DimLike], body: Callable[[Index], None]) -> None:
        if self._private is not None:
            raise TypeError("`each` does not nest")
        b = self._b
        cost = 4 * sum((x.type.size for x in (*b.inputs, *b.outputs)), dims.ZERO)
        with b.independently(dims.product(extents), cost) as (number, self._private):
            body(b.indices(number, extents, "i"))
        self._private = None

    def loop(self, extent: DimLike) -> AbstractContextManager[Dim]:
        return self._b.loop("i", self._b.writer.size(dims.dim(extent)))

    @contextmanager
    def when(self, condition: Scalar) -> Generator[None]:
        if condition.dtype != dtypes.BOOL:
            raise TypeError(f"`when` takes a bool scalar, not {dtypes.NAMES[condition.dtype]}")
        with self._b.when(self._b.holds(condition)):
            yield
