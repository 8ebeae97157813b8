"""The builder for ops that write their own loops."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from xdsl.ir import SSAValue

from tenfold.dialects.nn.movement import linearize
from tenfold.ir import dtypes, scalar
from tenfold.ir.dtypes import DType
from tenfold.ir.scalar import Index, LoopBuilder, Operand, Reduction, Scalar
from tenfold.lowering.builders.function import Address
from tenfold.lowering.builders.kernel import KernelBuilder
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, DimLike
from tenfold.shapes.facts import Condition


@dataclass(frozen=True)
class _Array(scalar.Array):
    b: KernelBuilder
    address: Address
    shape: dims.Shape

    def __getitem__(self, index: Index) -> Scalar:
        return self.b.compute(self.address[linearize(dims.shape_of(index), self.shape)])

    def __setitem__(self, index: Index, value: Operand) -> None:
        lifted = scalar.lift(value, dtypes.computed_in(self.address.dtype))
        self.b.compute(self.address.write(linearize(dims.shape_of(index), self.shape), lifted))


class SequentialBuilder(LoopBuilder):
    def __init__(self, b: KernelBuilder) -> None:
        self._b, self.facts = b, b.facts
        self._worker: Dim | None = None

    def load(self, tensor: SSAValue, index: Index, outside: Operand | None = None) -> Scalar:
        return self._b.load(tensor, index, outside)

    def reduce(
        self, kind: Reduction, extents: Sequence[DimLike], term: Callable[[Index], Scalar]
    ) -> Scalar:
        return self._b.reduce(kind, extents, term)

    def choose(
        self,
        conditions: Sequence[Condition],
        then: Callable[[], Scalar],
        otherwise: Callable[[], Operand],
    ) -> Scalar:
        return self._b.choose(conditions, then, otherwise)

    def index(self, position: Scalar, extent: DimLike) -> Dim:
        return self._b.index(position, extent)

    def output(self, result: SSAValue) -> scalar.Array:
        number = self._b.outputs.index(result)
        return _Array(self._b, self._b.results[number], self._b.outputs[number].type.shape)

    def scratch(self, shape: Sequence[DimLike], dtype: DType) -> scalar.Array:
        b, size = self._b, dims.product(shape)
        if self._worker is None:
            address = b.scratch("scratch", size, dtype)
        elif size == 1:
            address = b.local(1, dtype)
        else:
            address = b.private("scratch", size, dtype)(self._worker)
        return _Array(b, address, dims.shape_of(shape))

    def each(self, extents: Sequence[DimLike], body: Callable[[Index], None]) -> None:
        b = self._b
        cost = 4 * sum((x.type.size for x in (*b.inputs, *b.outputs)), dims.ZERO)
        with b.parallel_for(dims.product(extents), cost) as unit:
            self._worker = unit.worker
            body(b.indices(unit.number, extents, "i"))
        self._worker = None

    def loop(self, extent: DimLike) -> AbstractContextManager[Dim]:
        return self._b.loop("i", self._b.writer.size(dims.dim(extent)))

    @contextmanager
    def when(self, condition: Scalar) -> Generator[None]:
        with self._b.when(self._b.is_true(self._b.writer.statement(condition))):
            yield
