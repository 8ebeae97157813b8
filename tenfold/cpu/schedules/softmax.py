"""Softmax and its logarithm, with one exp for each element.

parallel over groups of rows, or strips of neighbouring columns   they stay in L1 or L2
  stage them, and find their maxima
  replace them with exp(x - maximum), and sum that
  store the epilogue of each over its sum

A row's three steps wait for each other, so each step goes through a whole group, whose rows overlap.
Columns that are too few for a strip are staged one by one, as if they were rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from tenfold.cpu.builders import CpuBuilder, KernelBuilder
from tenfold.cpu.maths import exp_of_nonpositive
from tenfold.cpu.schedules.base import Schedule
from tenfold.dialects import nn
from tenfold.dialects.nn.movement import delinearize
from tenfold.ir import scalar
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.function import Address
from tenfold.lowering.schedules.base import parameter
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, Shape

CYCLES = 20
"""The cycles that a softmax takes for one vector of elements."""

_GROUP_ROWS, _GROUP_ELEMENTS = 16, 1024
"""The most in a group of several rows."""

_STRIP = 32
"""By default, the columns of a strip are a multiple of this."""


def _stage(b: CpuBuilder, row: Address, length: Dim, element: Callable[[Dim], Scalar]) -> Scalar:
    """Leaves the elements in `row`, and gives their maximum."""

    def staged(i: Dim) -> Scalar:
        return row[i] if element(i) is row[i] else row.write(i, element(i))

    return b.reduce("larger", [length], lambda i: staged(*i))


def _weigh(b: CpuBuilder, row: Address, length: Dim, peak: Scalar) -> Scalar:
    """Replaces the elements with exp(element - peak), and gives the sum."""
    return b.reduce(
        "sum", [length], lambda i: row.write(i[0], exp_of_nonpositive(row[i[0]] - peak))
    )


def exponentiate(
    b: CpuBuilder,
    row: Address,
    length: Dim,
    element: Callable[[Dim], Scalar],
    extra: Scalar | None = None,
) -> Scalar:
    """Leaves exp(element - maximum) in `row`, and returns the sum. A NaN makes the sum NaN.

    An `extra` element counts in the maximum and the sum.
    """
    peak = _stage(b, row, length, element)
    peak = b.compute(peak if extra is None else scalar.apply("larger", peak, extra))
    total = _weigh(b, row, length, peak)
    return b.compute(total if extra is None else total + exp_of_nonpositive(extra - peak))


def exponentiate_column(
    b: CpuBuilder, column: Address, stride: int, length: Dim, element: Callable[[Dim], Scalar]
) -> Scalar:
    """Like `exponentiate`, but as one expression, for a nest that has a column in each lane."""
    peak = b.reduce("larger", [length], lambda i: element(*i))

    def weight(i: Index) -> Scalar:
        return column.write(i[0] * stride, exp_of_nonpositive(element(*i) - peak))

    return b.reduce("sum", [length], weight)


class Softmax(Schedule):
    name = "softmax"
    op: nn.Softmax | nn.LogSoftmax

    @parameter
    def strip(self) -> int | None:
        """How many neighbouring columns are taken at once. None takes them as rows."""
        is_narrow = self.nominal.generous(self._columns) < self.target.lanes // 2
        if self._columns == 1 or is_narrow or isinstance(self.op, nn.LogSoftmax):
            return None
        length = self.nominal(self.op.input.type.shape[self.op.axis])
        return _STRIP * max(min(self.target.l1 // (8 * _STRIP * length), 8), 1)

    @property
    def _columns(self) -> Dim:
        return dims.product(self.op.input.type.shape[self.op.axis + 1 :])

    def candidates(self) -> Iterable[Mapping[str, object]]:
        return self.scaled("strip")

    def check(self) -> None:
        self.expect_f32()
        if self.strip is not None:
            self.expect(self._columns != 1, "the last axis has no strips")
            self.expect(isinstance(self.op, nn.Softmax), "a logarithm has no strips")
            self.expect(0 < self.strip <= 4096, "a strip has from 1 to 4096 columns")

    def cost(self) -> float:
        shape, lanes = self.op.input.type.shape, self.target.lanes
        in_lanes, least = (
            (self._columns, lanes // 2) if self.strip else (shape[self.op.axis], lanes)
        )
        self.expect(
            self.nominal.generous(in_lanes) >= least, "too few elements would fill the lanes"
        )
        is_wide = self.nominal.generous(self._columns) >= max(lanes // 2, 2)
        self.expect(self.strip or not is_wide, "neighbouring columns would fill the lanes")
        return CYCLES * self.nominal(self.op.input.type.size) / lanes

    def emit(self, b: KernelBuilder) -> None:
        shape, axis = self.op.input.type.shape, self.op.axis
        if self.strip is None:
            self._rows(b, shape[:axis], shape[axis], shape[axis + 1 :])
        else:
            self._strips(b, shape[:axis], shape[axis], shape[axis + 1 :], self.strip)

    def _rows(self, b: KernelBuilder, outer: Shape, length: Dim, inner: Shape) -> None:
        op, pitch = self.op, dims.round_up(length, self.target.lanes)
        rows = dims.product((*outer, *inner))
        fitting = dims.floordiv(_GROUP_ELEMENTS, dims.maximum(pitch, 1))
        group = b.let("group", dims.minimum(dims.maximum(fitting, 1), _GROUP_ROWS))
        private = b.private("rows", 2 * _GROUP_ROWS + dims.maximum(pitch, _GROUP_ELEMENTS))
        with b.parallel_for(dims.ceildiv(rows, group), 3 * op.input.type.size) as unit:
            peaks = private(unit.worker)
            scales, staged = peaks + _GROUP_ROWS, peaks + 2 * _GROUP_ROWS
            count = b.let("count", dims.minimum(group, rows - unit.number * group))

            def index(r: Dim, i: Dim) -> Index:
                place = delinearize(unit.number * group + r, (*outer, *inner))
                return [*place[: len(outer)], i, *place[len(outer) :]]

            def find_peak(r: Dim, row: Address) -> None:
                peak = _stage(b, row, length, lambda i: b.load(op.input, index(r, i)))
                b.compute(peaks.write(r, peak))

            def find_scale(r: Dim, row: Address) -> None:
                b.compute(scales.write(r, self._scale(b, row, length, b.compute(peaks[r]))))

            def store(r: Dim, row: Address) -> None:
                peak, scale = b.compute(peaks[r]), b.compute(scales[r])

                def result(x: Scalar) -> Scalar:
                    return x * scale if isinstance(op, nn.Softmax) else x - peak - scale

                b.nest([length], lambda i: b.finish(index(r, *i), result(row[i[0]])))

            for step in find_peak, find_scale, store:
                with b.loop("r", count) as r:
                    step(r, staged + r * pitch)

    def _scale(self, b: KernelBuilder, row: Address, length: Dim, peak: Scalar) -> Scalar:
        """The reciprocal of a row's sum, or the logarithm of that sum."""
        if isinstance(self.op, nn.Softmax):
            return 1 / _weigh(b, row, length, peak)

        def summed(term: Callable[[Scalar], Scalar]) -> Scalar:
            return b.reduce("sum", [length], lambda i: term(row[i[0]] - peak))

        return self.op.logarithm(summed, exp_of_nonpositive)

    def _strips(
        self, b: KernelBuilder, outer: Shape, length: Dim, inner: Shape, width: int
    ) -> None:
        op = self.op
        # A strip crosses the later axes if the elements lie that way, and else takes one of them.
        *others, columns = inner
        if b.is_contiguous(op.input, op.axis + 1):
            others, columns = [], dims.product(inner)
        private = b.private("strip", (length + 1) * width)
        units = (*outer, *others, b.let("strips", dims.ceildiv(columns, width)))
        with b.parallel_for(dims.product(units), 3 * op.input.type.size) as unit:
            *place, part = b.indices(unit.number, units)
            count = b.part_size(dims.minimum(width, columns - part * width), columns, width)
            totals = private(unit.worker)
            strip = totals + width

            def index(i: Dim, j: Dim) -> Index:
                rest = delinearize(part * width + j, inner[len(others) :])
                return [*place[: len(outer)], i, *place[len(outer) :], *rest]

            def factor(j: Index) -> Scalar:
                cells = strip + j[0]
                return 1 / exponentiate_column(b, cells, width, length, lambda i: cells[i * width])

            def store(at: Index) -> Scalar:
                return b.finish(index(*at), strip[at[0] * width + at[1]] * totals[at[1]])

            b.write_array(
                strip, [length, count], lambda at: b.load(op.input, index(*at)), [width, 1]
            )
            b.write_array(totals, [count], factor)
            b.nest([length, count], store)
