"""Writes register tiles: the innermost loops of every product.

    for each tile, one below the other
      for each piece of the depth                        its sums stay in registers
        for each step: sums += broadcast(a[row, k]) * b[k, :]

A step takes one float of a row, or four bytes of integers. Each lane of b then holds the factors of
one sum. Where b is narrower than a, it is widened as it is loaded.

A paired format takes four steps with three multiplications, by Winograd's inner product of 1968:

    sums += (a[row, k] + b[k + 1, :]) * (a[row, k + 1] + b[k, :])       and two plain steps

That pays where the two additions run beside the multipliers.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tenfold.cpu.builders import CpuBuilder
from tenfold.dialects import loop
from tenfold.dialects.loop import OperandFormat, Tile
from tenfold.ir import dtypes
from tenfold.ir.dtypes import F32, DType
from tenfold.lowering.builders.function import Address
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, DimLike
from tenfold.shapes.facts import at_least


@dataclass(frozen=True)
class Microkernel:
    """What products must have in common to share their routines."""

    tile: Tile
    format: OperandFormat
    types: tuple[DType, ...]
    """The elements of a, b, c and any scales."""
    in_runs: bool

    def name(self, stem: str, rows: int, columns: int) -> str:
        left, right = (dtypes.NAMES[dtype] for dtype in self.types[:2])
        right = f"q{self.format.bits}" if self.format.block else right
        factors = f"_{left}_{right}" * (self.format.rhs != F32)
        kinds = "_paired" * self.format.paired + "_in_runs" * self.in_runs
        return f"{stem}_{rows}x{columns}{factors}{kinds}"

    def parameters(self, code: CpuBuilder) -> list[Address]:
        names = "a", "b", "c", "a_scales", "b_scales", "b_zeros"
        return list(map(code.parameter, names, self.types))

    @property
    def per_column(self) -> int:
        """The elements of b that one column has in a step."""
        return 4 // self.format.rhs.itemsize if self.format.block else self.format.group

    @property
    def per_step(self) -> int:
        """The elements of b that a panel has in a step."""
        return self.tile.columns * self.per_column


class RegisterTile:
    """Writes the routine for tiles of one height, which are `panels` panels wide."""

    def __init__(self, code: CpuBuilder, micro: Microkernel, height: int, panels: int) -> None:
        self.code, self.micro, self.format, self.height = code, micro, micro.format, height
        self.lanes, self.panels = code.target.lanes, panels
        self.vectors = micro.tile.columns // self.lanes * panels
        self.a, self.b, self.c, *self.scales = micro.parameters(code)
        sizes = map(code.size_parameter, ["tiles", "steps", "a_stride", "c_stride", "adds", "here"])
        self.tiles, self.steps, self.a_stride, self.c_stride, self.adds, self.here = sizes
        # The processor follows the streams of several panels by itself. A lone one needs prefetches.
        self.apart = self.ahead = self.pace = self.end = self.soon = dims.ZERO
        if panels > 1:
            self.apart = code.size_parameter("apart")
        else:
            self.ahead, self.pace, self.end = map(code.size_parameter, ["ahead", "pace", "end"])
        self.length, self.jump = self.steps, dims.ZERO
        """The steps of a piece, and how far apart the pieces of a row lie."""
        if micro.in_runs:
            self.length, self.jump = map(code.size_parameter, ["run", "jump"])

    def emit(self) -> None:
        code, span = self.code, self.steps * self.pace
        pieces = code.let("pieces", self.steps // self.length)
        with code.loop("tile", self.tiles) as tile:
            row = tile * self.height
            self.left = code.view(self.a + row * self.a_stride)
            self.out, self.right = (
                code.view(self.c + row * self.c_stride),
                code.view(self.b + self.here),
            )
            # No prefetch passes the end of b: one of an unmapped page walks the page tables every time.
            soon = dims.minimum(self.ahead + tile * span, self.end - span)
            self.soon = code.let("soon", dims.maximum(soon, 0))
            self.sum_pieces(row, pieces)

    def sum_pieces(self, row: Dim, pieces: Dim) -> None:
        code, sums = self.code, self.zeros(self.c.dtype)
        with code.loop("piece", pieces) as piece:
            self.take_steps(sums, piece)
        for adds in code.versions(at_least(self.adds, 1)):
            with (
                code.loop("r", self.height, unroll=True) as r,
                code.loop("v", self.vectors, unroll=True) as v,
            ):
                total, place = code.load_from(sums + (r * self.vectors + v)), self.result(r, v)
                if adds:
                    total = code.arithmetic("add", total, code.load_from(place, self.lanes))
                code.store_to(total, place)

    def result(self, r: Dim, v: DimLike) -> Address:
        return self.out + (r * self.c_stride + v * self.lanes)

    def zeros(self, dtype: DType) -> Address:
        """Registers for the sums."""
        code, count, lanes = self.code, self.height * self.vectors, 4 * self.lanes // dtype.itemsize
        sums, zero = code.local(count, dtype, lanes), code.constant(0, dtype, lanes)
        with code.loop("s", count, unroll=True) as s:
            code.store_to(zero, sums + s)
        return sums

    def take_steps(
        self, sums: Address, piece: Dim, parts: Sequence[int] = (0,), unroll: bool = False
    ) -> None:
        """A step has several `parts` where b holds more than one value in the place of a factor."""
        step = self.code.symbol("k", self.length)
        with self.code.counting(step, 0, self.length, 4 if self.format.paired else 1, unroll):
            if 0 in parts:
                self.prefetch(piece * self.length + step)
            if self.format.paired:
                self._paired_steps(sums, piece, step)
                self.prefetch(piece * self.length + step + 2)
            for later in (2, 3) if self.format.paired else (0,):
                for part in parts:
                    self._plain_step(sums, piece, step + later, part)

    def prefetch(self, step: Dim) -> None:
        if self.panels == 1 and not self.micro.in_runs:
            self.code.add(loop.Prefetch(self.b.buffer, self.soon + step * self.pace))

    def _plain_step(self, sums: Address, piece: Dim, step: Dim, part: int) -> None:
        columns = self.columns(piece, step, part)
        # A single row of integers takes more vectors of b than the registers hold at once.
        columns = columns if self.height == 1 and self.format.lhs != F32 else list(columns)
        with self.code.loop("r", self.height, unroll=True) as r:
            row = self.row(r, piece, step, part)
            for v, column in enumerate(columns):
                self.add(sums + (r * self.vectors + v), row, column)

    def _paired_steps(self, sums: Address, piece: Dim, step: Dim) -> None:
        crossed = list(zip(*(self.columns(piece, step + n, 0) for n in (1, 0)), strict=True))
        with self.code.loop("r", self.height, unroll=True) as r:
            rows = [self.row(r, piece, step + n, 0) for n in (0, 1)]
            for v, pair in enumerate(crossed):
                factors = (self.code.arithmetic("add", *x) for x in zip(rows, pair, strict=True))
                self.add(sums + (r * self.vectors + v), *factors)

    def vectors_of_b(self, piece: Dim, step: Dim) -> Iterator[Address]:
        first, per_step = piece * self.length + step, self.micro.per_step
        for panel in range(self.panels):
            for start in range(0, per_step, self.lanes * self.micro.per_column):
                yield self.right + (first * per_step + panel * self.apart + start)

    def columns(self, piece: Dim, step: Dim, part: int) -> Iterator[loop.Value]:
        count = self.lanes * self.format.group
        return (self._factors(vector, count) for vector in self.vectors_of_b(piece, step))

    def row(self, r: Dim, piece: Dim, step: Dim, part: int) -> loop.Value:
        group = self.format.group
        return self.broadcast(self._factors(self.in_row(r, piece, step * group), group))

    def in_row(self, r: Dim, piece: Dim, offset: Dim) -> Address:
        return self.left + (r * self.a_stride + piece * self.jump + offset)

    def broadcast(self, value: loop.Value) -> loop.Value:
        """A scalar, or four bytes, in every lane."""
        spread = loop.Splat if value.type.lanes == 1 else loop.Repeat
        lanes = self.lanes * value.type.lanes
        return self.code.value(spread(value), value.type.dtype, lanes) if self.lanes > 1 else value

    def _factors(self, address: Address, count: int) -> loop.Value:
        """Without groups, integers are multiplied in the type of their sums."""
        dtype = self.format.lhs if self.format.group > 1 else self.format.sums
        value = self.code.load_from(address, count)
        is_narrower = address.dtype.itemsize < dtype.itemsize
        return self.code.arithmetic("cast", value, dtype=dtype) if is_narrower else value

    def add(self, slot: Address, a: loop.Value, b: loop.Value) -> None:
        code, sums = self.code, self.code.load_from(slot)
        if self.format.lhs == F32:
            total = code.arithmetic("fma", a, b, sums)
        elif self.format.group == 1:
            total = code.arithmetic("add", sums, code.arithmetic("mul", a, b))
        else:
            dot = loop.Dot(sums, a, b, self.format.saturate)
            total = code.value(dot, sums.type.dtype, sums.type.lanes)
        code.store_to(total, slot)
