"""Lowers the ops that write their own loops."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from xdsl.ir import SSAValue

from tenfold.dialects.nn.movement import delinearize, linearize
from tenfold.ir import dtypes, scalar
from tenfold.ir.dtypes import DType
from tenfold.ir.scalar import Index, LoopBuilder, Operand, Scalar
from tenfold.lowering.builders.compose import Composer
from tenfold.lowering.builders.function import Address
from tenfold.lowering.builders.kernel import KernelBuilder
from tenfold.lowering.vectorize.emitter import Emitter
from tenfold.lowering.vectorize.nests import parallel_for
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, DimLike


@dataclass(frozen=True)
class _Array(scalar.Array):
    emitter: Emitter
    memory: Address
    shape: dims.Shape

    def __getitem__(self, index: Index) -> Scalar:
        return self.emitter.pin(self.memory[linearize(dims.shape_of(index), self.shape)])

    def __setitem__(self, index: Index, value: Operand) -> None:
        lifted = scalar.lift(value, dtypes.computed_in(self.memory.dtype))
        self.emitter.run(self.memory.write(linearize(dims.shape_of(index), self.shape), lifted))


class Loops(Composer, LoopBuilder):
    def __init__(self, kernel: KernelBuilder) -> None:
        super().__init__(kernel.code, kernel.b.facts)
        self.kernel = kernel
        self.sources = kernel.b.sources
        self.worker: Dim | None = None

    def output(self, result: SSAValue) -> scalar.Array:
        number = self.kernel.outputs.index(result)
        shape = self.kernel.outputs[number].type.shape
        return _Array(self.emitter, self.kernel.results[number], shape)

    def scratch(self, shape: Sequence[DimLike], dtype: DType) -> scalar.Array:
        size = dims.product(shape)
        if self.worker is None:
            memory = self.kernel.scratch("scratch", size, dtype)
        elif size == 1:
            memory = self.code.local(1, dtype)
        else:
            memory = self.kernel.private("scratch", size, dtype)(self.worker)
        return _Array(self.emitter, memory, dims.shape_of(shape))

    def each(self, extents: Sequence[DimLike], body: Callable[[Index], None]) -> None:
        tensors = (*self.kernel.inputs, *self.kernel.outputs)
        cost = 4 * sum((x.type.size for x in tensors), dims.ZERO)
        for unit, _, worker in parallel_for(self.code, dims.product(extents), cost):
            self.worker = worker
            body([self.code.let("i", part) for part in delinearize(unit, dims.shape_of(extents))])
        self.worker = None

    @contextmanager
    def loop(self, extent: DimLike) -> Generator[Dim]:
        with self.code.scope(), self.code.loop("i", self.emitter.dim(dims.dim(extent))) as counter:
            yield counter

    @contextmanager
    def when(self, condition: Scalar) -> Generator[None]:
        for holds in self.code.when_true(self.emitter.emit(self.emitter.pin(condition))[0]):
            if holds:
                yield
