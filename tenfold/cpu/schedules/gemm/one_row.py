"""One row times a matrix that is not a weight, which is read once and in the order that it lies in.

parallel over (batch, strips of columns)        their sums stay in L1
  for a few rows of the matrix at a time: add their products to the sums
  store the epilogue of the sums
"""

from __future__ import annotations

from tenfold.cpu.builders import KernelBuilder
from tenfold.cpu.schedules.base import Schedule
from tenfold.dialects import nn
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.weights import is_weight
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import at_least

_STRIP, _ROWS = 1024, 8

_DEEPEST = 2**14
"""Longer sums are left to the generic nest, which takes them in runs."""


class OneRow(Schedule):
    name = "one_row"
    op: nn.MatMul

    def check(self) -> None:
        self.expect_f32()
        self.expect(self.op.result.type.shape[-2] == 1, "there is more than one row")

    def cost(self) -> float:
        rhs = self.op.rhs
        self.expect(not is_weight(rhs), "a weight is better packed")
        self.expect(self.nominal(rhs.type.shape[-1]) >= _STRIP // 2, "the matrix is narrow")
        return self.target.memory_cycles(4 * self.nominal(rhs.type.size))

    def emit(self, b: KernelBuilder) -> None:
        depth, columns = self.op.rhs.type.shape[-2:]
        if not b.is_contiguous(self.op.rhs, -1):
            return b.generic_nest()
        b.if_else(
            [at_least(depth, _DEEPEST)], b.generic_nest, lambda: self._strips(b, depth, columns)
        )

    def _strips(self, b: KernelBuilder, depth: Dim, columns: Dim) -> None:
        op, private = self.op, b.private("sums", _STRIP)
        units = (*op.result.type.shape[:-2], b.let("strips", dims.ceildiv(columns, _STRIP)))
        with b.parallel_for(dims.product(units), op.result.type.size * depth // 4) as unit:
            *batch, part = b.indices(unit.number, units)
            count = b.part_size(dims.minimum(_STRIP, columns - part * _STRIP), columns, _STRIP)
            sums, first = private(unit.worker), part * _STRIP

            def add(row: Dim, rows: int) -> None:
                def step(j: Index) -> Scalar:
                    total = sums[j[0]]
                    for k in (row + k for k in range(rows)):
                        x = b.load(op.lhs, [*op.batch_index(op.lhs, batch), dims.ZERO, k])
                        total += x * b.load(
                            op.rhs, [*op.batch_index(op.rhs, batch), k, first + j[0]]
                        )
                    return sums.write(j[0], total)

                b.nest([count], step)

            def store(j: Index) -> Scalar:
                total = sums[j[0]] + b.load(op.bias, [first + j[0]]) if op.bias else sums[j[0]]
                return b.finish([*batch, dims.ZERO, first + j[0]], total)

            b.fill(sums, count)
            with b.loop("rows", depth // _ROWS) as i:
                add(i * _ROWS, _ROWS)
            with b.loop("row", b.let("rest", depth % _ROWS)) as i:
                add(depth // _ROWS * _ROWS + i, 1)
            b.nest([count], store)
