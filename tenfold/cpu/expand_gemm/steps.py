"""The innermost loop of a register tile, which steps through the depth.

    for k: sums += broadcast(a[row, k]) * b[k, :]

For integers a step takes four bytes of a row, and each lane of b holds the factors of one sum. Where
b is narrower than a, it is widened as it is loaded.

A paired format takes four steps with three multiplications, by Winograd's inner product of 1968:

    sums += (a[row, k] + b[k + 1, :]) * (a[row, k + 1] + b[k, :])       and two plain steps

That pays where the two additions run beside the multipliers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tenfold.cpu.builders import CpuBuilder
from tenfold.dialects import loop
from tenfold.dialects.loop import OperandFormat
from tenfold.ir.dtypes import F32, I32
from tenfold.lowering.builders.function import Address
from tenfold.shapes.dims import Dim, DimLike


@dataclass(frozen=True)
class Steps:
    code: CpuBuilder
    format: OperandFormat
    sums: Address
    height: int
    a: Address
    a_stride: Dim
    b: Sequence[Address]
    """Where each vector of columns starts."""
    width: int
    """The columns of a panel."""

    def emit(self, depth: DimLike, prefetch: Callable[[Dim], None]) -> None:
        """`prefetch` gets a position in the depth, at every step, or if paired every other."""
        code, group, is_paired = self.code, self.format.group, self.format.paired
        # Unrolled, this loop is no faster, and gcc spills.
        k = code.symbol("k", depth)
        with code.counting(k, 0, depth, 4 * group if is_paired else group):
            prefetch(k)
            if is_paired:
                self._paired(k, k + group)
                prefetch(k + 2 * group)
                self._plain(k + 2 * group)
                self._plain(k + 3 * group)
            else:
                self._plain(k)

    def _plain(self, k: Dim) -> None:
        # A single row of integers takes more vectors of b than the registers hold at once.
        is_lazy = self.height == 1 and self.format.lhs != F32
        columns = self._columns(k) if is_lazy else list(self._columns(k))
        with self.code.loop("r", self.height, unroll=True) as r:
            row = self._row(r, k)
            for v, column in enumerate(columns):
                self._add(r, v, row, column)

    def _paired(self, k: Dim, other: Dim) -> None:
        code, columns = self.code, list(zip(self._columns(other), self._columns(k), strict=True))
        with code.loop("r", self.height, unroll=True) as r:
            rows = self._row(r, k), self._row(r, other)
            for v, pair in enumerate(columns):
                factors = (code.arithmetic("add", *terms) for terms in zip(rows, pair, strict=True))
                self._add(r, v, *factors)

    def _columns(self, k: Dim) -> Iterator[loop.Value]:
        count = self.code.target.lanes * self.format.group
        return (self._factors(vector + k * self.width, count) for vector in self.b)

    def _row(self, r: Dim, k: Dim) -> loop.Value:
        lanes, group = self.code.target.lanes, self.format.group
        row = self._factors(self.a + (r * self.a_stride + k), group)
        if lanes == 1:
            return row
        spread = loop.Splat(row) if group == 1 else loop.Repeat(row)
        return self.code.value(spread, row.type.dtype, lanes * group)

    def _factors(self, address: Address, count: int) -> loop.Value:
        """Without groups, integers are multiplied in the type of their sums."""
        dtype = self.format.lhs if self.format.group > 1 else self.format.sums
        value = self.code.load_from(address, count)
        is_narrower = address.dtype.itemsize < dtype.itemsize
        return self.code.arithmetic("cast", value, dtype=dtype) if is_narrower else value

    def _add(self, r: Dim, v: int, a: loop.Value, b: loop.Value) -> None:
        code, slot = self.code, self.sums + (r * len(self.b) + v)
        sums = code.load_from(slot)
        if self.format.lhs == F32:
            total = code.arithmetic("fma", a, b, sums)
        elif self.format.group == 1:
            total = code.arithmetic("add", sums, code.arithmetic("mul", a, b))
        else:
            total = code.value(loop.Dot(sums, a, b, self.format.saturate), I32, code.target.lanes)
        code.store_to(total, slot)
