"""Matmul and direct convolution, as one blocked matrix product.

pack b, unless it is a constant and was packed when compiling
parallel over (batch, block of rows, block of panels)
  stage the rows of a, unless they lie in memory as a matrix      prologue, im2col; stays in L2
  c = a b                                                         see tile.py; stays in L1 or L2
  store the epilogue of c

Floats and integers differ only in their `Numbers`.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tenfold.dialects import dims, loop, nn
from tenfold.dialects.dims import Dim, DimLike, Shape, product
from tenfold.dialects.facts import at_least, at_most, equal
from tenfold.dialects.nn.constants import Recipe
from tenfold.dialects.nn.integer import IntegerConv, IntegerMatMul
from tenfold.dialects.nn.movement import delinearize, linearize
from tenfold.dialects.scalar import Index, Scalar
from tenfold.lowering.codegen.code import Code, Memory, atom_of
from tenfold.lowering.codegen.compose import Composer
from tenfold.lowering.codegen.nest import fill, nest, shares, wanted_tasks
from tenfold.lowering.kernel import Kernel, computed, is_constant
from tenfold.lowering.options import Tuning
from tenfold.lowering.schedules.base import Schedule, computes_in_f32
from tenfold.lowering.schedules.numbers import Floats, Numbers
from tenfold.lowering.schedules.tile import Tile

_MANY_ROWS = 512
"""From here on threads share out the rows, and so each row of a is staged once."""


def pack_panel(
    b: Composer,
    tile: Tile,
    into: Memory,
    depth: Shape,
    columns: Dim,
    panel: Dim,
    element: Callable[[Index, Dim], Scalar],
) -> None:
    """Writes one panel of a matrix that is only known at run time."""
    first, group = panel * tile.width, tile.group
    padded = dims.round_up(product(depth), group)

    def copy(count: DimLike) -> None:
        def store(index: Index) -> list[Scalar]:
            *k, j = index
            row = linearize(k, depth)
            offset = (row // group * tile.width + j) * group + row % group
            return [into.write(offset, element(k, first + j))]

        nest(b, [*depth, count], store)

    whole = [] if columns.is_multiple_of(tile.width) else [at_most(first + tile.width, columns)]
    for is_whole in b.code.branches(*whole):
        if not is_whole or padded != product(depth):
            fill(b, into, padded * tile.width)
        copy(tile.width if is_whole else columns % tile.width)


def as_matrix(
    b: Composer, rows: Dim, depth: Shape, element: Callable[[Dim, Index], Scalar]
) -> tuple[Memory, Dim] | None:
    """Where a matrix starts and how far its rows are apart, if it lies in memory as it is."""
    row = b.code.symbol("row", rows)
    k = [dims.ZERO if size == 1 else b.code.symbol("k", size) for size in depth]
    node = element(row, k)
    if node.kind != "load" or not node.data.offset.symbols.isdisjoint(b.code.derived):
        return None
    parts = (node.data.offset - linearize(k, depth)).split(atom_of(row))
    if parts is None or any(part.symbols & i.symbols for part in parts for i in k):
        return None
    return (Memory(node.data.buffer, parts[1]), parts[0]) if dims.is_nonnegative(parts[0]) else None


def leading(code: Code, count: Dim, whole: Dim, step: int) -> Dim:
    """Names `count`, the size of a part of `whole`, keeping it visible that vectors divide it.

    Parts begin at multiples of `step`.
    """
    lanes = code.target.lanes
    unit = next(n for n in (2 * lanes, lanes, 1) if step % n == 0 and whole.is_multiple_of(n))
    return unit * code.let("count", count // unit)


@dataclass(frozen=True)
class Product(Schedule):
    """For each index below `batch`: [rows, depth] times [depth, columns]."""

    tuning: Tuning
    numbers: Numbers
    batch: Shape
    rows: Dim
    depth: Shape
    """The factors of the inner size."""
    columns: Dim

    @abstractmethod
    def left(self, b: Composer, batch: Index, row: Dim, k: Index) -> Scalar: ...

    @abstractmethod
    def right(self, b: Composer, batch: Index, k: Index, column: Dim) -> Scalar: ...

    @abstractmethod
    def right_batch(self, batch: Index) -> tuple[Index, Shape]:
        """Which of the right operand's matrices a batch index uses, and how many there are."""

    @abstractmethod
    def constant_right(self) -> tuple[nn.Value, Callable[[Recipe], Recipe]]:
        """The right operand and, in case it is a constant, how to make it [batch, depth, columns]."""

    @abstractmethod
    def finish(self, kernel: Kernel, batch: Index, row: Dim, column: Dim, total: Scalar) -> Scalar:
        """The node that stores one element."""

    def flops(self) -> Dim:
        return 2 * product(self.batch) * self.rows * product(self.depth) * self.columns

    def staging_repeats(self) -> int:
        return 1 if self.tuning.nominal(self.rows * product(self.batch)) >= _MANY_ROWS else 4

    def emit(self, kernel: Kernel) -> None:
        code, b = kernel.code, kernel.b
        tile = self.numbers.tile(code.target, self.columns)
        (a_type, _, c_type), depth = tile.types, dims.round_up(product(self.depth), tile.group)
        panels = dims.ceildiv(self.columns, tile.width)
        right = self._packed_right(kernel, tile, panels)
        corrected = self.numbers.correction(kernel, self.constant_right()[1])
        anywhere = [code.symbol("batch", size) for size in self.batch]
        in_place = as_matrix(b, self.rows, self.depth, lambda r, k: self.left(b, anywhere, r, k))
        in_place = in_place if depth == product(self.depth) else None
        most_rows, most_panels = self._block_limits(tile, staged=in_place is None)
        held_rows = dims.minimum(most_rows, self.rows)
        c_stride = dims.minimum(most_panels, panels) * tile.width
        sums = kernel.private("sums", held_rows * c_stride, c_type)
        a_stride = dims.round_up(depth, tile.lanes)
        staged = None if in_place else kernel.private("staged", held_rows * a_stride, a_type)

        tiles = code.let("tiles", dims.ceildiv(self.rows, tile.rows))
        per_thread = 2 if staged and self.staging_repeats() > 1 else 8
        row_blocks, column_blocks = self._blocks(
            code, [tiles, panels], [most_rows // tile.rows, most_panels], per_thread
        )
        units = (*self.batch, row_blocks, column_blocks)
        cost = self.flops() // (2 * tile.lanes)
        for unit, first_unit, worker in shares(code, product(units), cost, per_thread):
            *batch, i, j = (code.let("u", part) for part in delinearize(unit, units))
            row = code.let("row", i * tiles // row_blocks * tile.rows)
            rows = code.let(
                "rows", dims.minimum((i + 1) * tiles // row_blocks * tile.rows, self.rows) - row
            )
            panel = code.let("panel", j * panels // column_blocks)
            count = code.let("panels", (j + 1) * panels // column_blocks - panel)
            if staged:
                left, stride = staged(worker), a_stride
                for _ in code.when(equal(j * (unit - first_unit), 0)):
                    self.stage(b, left, stride, batch, row, rows)
            else:
                assert in_place is not None
                values = {str(symbol): value for symbol, value in zip(anywhere, batch, strict=True)}
                stride = in_place[1].substitute(values)
                left = Memory(
                    in_place[0].buffer, in_place[0].offset.substitute(values) + row * stride
                )
            matrix = linearize(*self.right_batch(batch))
            c = sums(worker)
            tile.multiply(
                code, left, right + (matrix * panels + panel) * depth * tile.width, c,
                rows=rows, panels=count, depth=depth, a_stride=stride, c_stride=c_stride,
                beyond=(panels - panel - count) * depth * tile.width,
            )  # fmt: skip
            column = panel * tile.width
            stored = dims.minimum(count * tile.width, self.columns - column)
            columns = leading(code, stored, self.columns, tile.width)

            def store(at: Index) -> list[Scalar]:
                total = corrected(c[at[0] * c_stride + at[1]], matrix, column + at[1])
                return [self.finish(kernel, batch, row + at[0], column + at[1], total)]

            nest(b, [rows, columns], store)

    def stage(
        self, b: Composer, into: Memory, stride: Dim, batch: Index, row: Dim, rows: Dim
    ) -> None:
        def store(index: Index) -> list[Scalar]:
            r, *k = index
            return [
                into.write(r * stride + linearize(k, self.depth), self.left(b, batch, row + r, k))
            ]

        nest(b, [rows, *self.depth], store)

    def _packed_right(self, kernel: Kernel, tile: Tile, panels: Dim) -> Memory:
        operand, as_matrices = self.constant_right()
        dtype = tile.types[1]
        if self.numbers.is_packed(operand):
            return kernel.packed(operand, lambda recipe: tile.pack(as_matrices(recipe)), dtype)
        code, b = kernel.code, kernel.b
        size = dims.round_up(product(self.depth), tile.group) * tile.width
        units = (*self.right_batch([dims.ZERO] * len(self.batch))[1], panels)
        packed = kernel.scratch("packed", product(units) * size, dtype)
        for unit, _, _ in shares(code, product(units), product(units) * size // 2):
            *batch, panel = (code.let("u", part) for part in delinearize(unit, units))
            pack_panel(
                b,
                tile,
                packed + unit * size,
                self.depth,
                self.columns,
                panel,
                lambda k, j: self.right(b, batch, k, j),
            )
        return packed

    def _block_limits(self, tile: Tile, staged: bool) -> tuple[int, int]:
        """The most rows and panels of a block."""
        target, nominal = self.tuning.target, self.tuning.nominal
        depth, columns = nominal.generous(product(self.depth)), nominal.generous(self.columns)
        a_size, b_size, _ = (dtype.itemsize for dtype in tile.types)
        if b_size * depth * columns <= target.l2 // 2:
            # b stays in L2 whatever we do, so blocks are small enough for their sums to stay in L1.
            width = min(columns, 256)
            rows = min(max(target.l1 // 2 // (4 * width), 24), 96)
        else:
            # Each pass over b costs a trip to memory, so a block has as many rows as L2 allows.
            width, rows = 128, target.l2 // 2 // (a_size * min(depth, 256))
            rows = min(rows, max(target.l3 // 8 // (a_size * depth), 48) if staged else 384, 384)
        return max(rows // tile.rows, 1) * tile.rows, -(-width // tile.width)

    def _blocks(
        self, code: Code, sizes: Sequence[Dim], limits: Sequence[int], per_thread: int
    ) -> list[Dim]:
        """How many blocks the tiles and the panels are dealt into, so that threads get equal work."""
        nominal = self.tuning.nominal
        blocks = [dims.ceildiv(size, limit) for size, limit in zip(sizes, limits, strict=True)]
        wanted = code.let("wanted", dims.ceildiv(wanted_tasks(per_thread), product(self.batch)))
        # Splitting the rows makes each thread read all of b, and splitting the columns all of a.
        first = 0 if nominal(self.rows) >= min(nominal(self.columns), _MANY_ROWS) else 1
        for axis, goal in (first, wanted), (1 - first, dims.minimum(wanted, loop.THREADS)):
            needed = dims.maximum(blocks[axis], dims.ceildiv(goal, blocks[1 - axis]))
            if axis == first and not self.batch:
                needed = dims.ceildiv(needed, loop.THREADS) * loop.THREADS
            blocks[axis] = code.let("blocks", dims.minimum(needed, sizes[axis]))
        return blocks


@dataclass(frozen=True)
class MatrixProduct(Product):
    name = "matmul"
    op: nn.MatMul | IntegerMatMul

    @staticmethod
    def match(op: nn.Op, tuning: Tuning) -> Schedule | None:
        if not isinstance(op, nn.MatMul) or not computes_in_f32(op):
            return None
        return MatrixProduct.of(op, Floats(op.bias), tuning)

    @staticmethod
    def of(op: nn.MatMul | IntegerMatMul, numbers: Numbers, tuning: Tuning) -> Schedule | None:
        *batch, rows, columns = op.result.type.shape
        # Trailing batch axes that the right operand lacks are just more rows.
        own = list(op.rhs.type.shape[:-2])
        while batch and (not own or own.pop() == 1):
            rows *= batch.pop()
        depth = op.rhs.type.shape[-2]
        if columns == 1 or (rows == 1 and not is_constant(op.rhs)):
            return None
        return MatrixProduct(tuning, numbers, tuple(batch), rows, (depth,), columns, op)

    def reuse(self, operand: nn.Value) -> float:
        nominal = self.tuning.nominal
        if operand is self.op.lhs:
            matrices = nominal(product(self.batch) * self.rows * self.depth[0])
            return self.staging_repeats() * matrices / nominal(operand.type.size)
        return 1 if operand is self.op.rhs else nominal(self.rows)

    def _position(self, batch: Index, row: Dim) -> list[Dim]:
        return [*batch, *delinearize(row, self.op.result.type.shape[len(batch) : -1])]

    def left(self, b: Composer, batch: Index, row: Dim, k: Index) -> Scalar:
        *leading, last = self._position(batch, row)
        index = [*self.op.batch_index(self.op.lhs, leading), last, *k]
        return self.numbers.left(b, b.load(self.op.lhs, index))

    def right(self, b: Composer, batch: Index, k: Index, column: Dim) -> Scalar:
        return self.numbers.right(b, b.load(self.op.rhs, [*batch, *k, column]), column)

    def right_batch(self, batch: Index) -> tuple[Index, Shape]:
        leading = self._position(batch, dims.ZERO)[:-1]
        return self.op.batch_index(self.op.rhs, leading), self.op.rhs.type.shape[:-2]

    def constant_right(self) -> tuple[nn.Value, Callable[[Recipe], Recipe]]:
        *batch, depth, columns = self.op.rhs.type.shape
        return self.op.rhs, lambda w: computed(
            nn.Reshape, w, shape=(product(batch), depth, columns)
        )

    def finish(self, kernel: Kernel, batch: Index, row: Dim, column: Dim, total: Scalar) -> Scalar:
        total = self.numbers.biased(kernel.b, total, column)
        return kernel.finish(self.op, [*self._position(batch, row), column], total)


@dataclass(frozen=True)
class ConvProduct(Product):
    """The batch is the groups, the rows are all images' positions, and the depth is taps by channels."""

    name = "conv"
    op: nn.Conv | IntegerConv

    @staticmethod
    def match(op: nn.Op, tuning: Tuning) -> Schedule | None:
        if not isinstance(op, nn.Conv) or not computes_in_f32(op):
            return None
        return ConvProduct.of(op, Floats(op.bias), tuning)

    @staticmethod
    def of(op: nn.Conv | IntegerConv, numbers: Numbers, tuning: Tuning) -> Schedule | None:
        images, outputs, sizes = op.split(op.result.type.shape)
        depth = dims.shape_of((*op.window.kernel, op.filter.type.shape[1]))
        columns = outputs // op.groups
        if op.groups > 1 and columns == 1:
            return None
        batch = dims.shape_of([op.groups] if op.groups > 1 else [])
        return ConvProduct(tuning, numbers, batch, images * product(sizes), depth, columns, op)

    def reuse(self, operand: nn.Value) -> float:
        if operand is self.op.input:
            window = self.op.window
            return self.staging_repeats() * math.prod(window.kernel) / math.prod(window.all_strides)
        return 1 if operand is self.op.filter else self.tuning.nominal(self.rows)

    def _position(self, row: Dim) -> list[Dim]:
        images, _, sizes = self.op.split(self.op.result.type.shape)
        return delinearize(row, (images, *sizes))

    def _cell(self, batch: Index, n: Dim, cell: Index, channel: Dim) -> Index:
        return self.op.join(n, sum(batch, dims.ZERO) * self.depth[-1] + channel, cell)

    def left(self, b: Composer, batch: Index, row: Dim, k: Index) -> Scalar:
        n, *position = self._position(row)
        index = self._cell(batch, n, self.op.window.source(position, k[:-1]), k[-1])
        border = self.numbers.border(b) if self.op.window.pads else None
        return self.numbers.left(b, b.load(self.op.input, index, border))

    def stage(
        self, b: Composer, into: Memory, stride: Dim, batch: Index, row: Dim, rows: Dim
    ) -> None:
        """A window that lies inside the image is copied without tests, a row of taps at a time."""
        code, window, x = b.code, self.op.window, self.op.input
        if math.prod(window.kernel) == 1 and not window.pads:
            return self._stage_pixels(b, into, stride, batch, row, rows)
        _, _, sizes = self.op.split(x.type.shape)
        with code.loop("r", rows) as r:
            n, *position = (code.let("p", part) for part in self._position(row + r))
            patch = code.view(into + r * stride)

            def inside(first: Index, last: Index) -> list[dims.Dim]:
                ends = zip(
                    window.source(position, first),
                    window.source(position, last),
                    sizes,
                    strict=True,
                )
                return [slack for low, high, size in ends for slack in (low, size - 1 - high)]

            def store(k: Index) -> list[Scalar]:
                index = self._cell(batch, n, window.source(position, k[:-1]), k[-1])
                return [
                    patch.write(linearize(k, self.depth), self.numbers.left(b, b.load(x, index)))
                ]

            corners = [dims.ZERO] * window.rank, [size - 1 for size in self.depth[:-1]]
            tests = [at_least(slack, 0) for slack in inside(*corners)] if window.pads else []
            for whole in code.branches(*tests):
                if whole:
                    nest(b, self.depth, store)
                    continue
                with code.loop("tap", math.prod(window.kernel)) as flat:
                    tap = [code.let("t", part) for part in delinearize(flat, self.depth[:-1])]
                    for present in code.branches(
                        *(at_least(slack, 0) for slack in inside(tap, tap))
                    ):
                        if present:
                            nest(b, self.depth[-1:], lambda c: store([*tap, *c]))
                        else:
                            cells, zero = patch + flat * self.depth[-1], self.numbers.padding(b)
                            nest(b, self.depth[-1:], lambda c: [cells.write(c[0], zero)])

    def _stage_pixels(
        self, b: Composer, into: Memory, stride: Dim, batch: Index, row: Dim, rows: Dim
    ) -> None:
        """A window of one cell is copied along lines of the image, which takes no division a pixel."""
        code, window = b.code, self.op.window
        images, _, (*sizes, width) = self.op.split(self.op.result.type.shape)
        with code.loop("line", dims.ceildiv(row + rows, width), row // width) as line:
            n, *place = (code.let("p", part) for part in delinearize(line, (images, *sizes)))
            first = code.let("first", dims.maximum(row - line * width, 0))
            count = code.let("count", dims.minimum(row + rows - line * width, width) - first)

            def store(index: Index) -> list[Scalar]:
                pixel, channel = first + index[0], index[1]
                cell = window.source([*place, pixel], [dims.ZERO] * window.rank)
                value = b.load(self.op.input, self._cell(batch, n, cell, channel))
                offset = (line * width + pixel - row) * stride + channel
                return [into.write(offset, self.numbers.left(b, value))]

            nest(b, [count, self.depth[-1]], store)

    def right(self, b: Composer, batch: Index, k: Index, column: Dim) -> Scalar:
        channel = sum(batch, dims.ZERO) * self.columns + column
        return self.numbers.right(b, b.load(self.op.filter, [channel, k[-1], *k[:-1]]), channel)

    def right_batch(self, batch: Index) -> tuple[Index, Shape]:
        return batch, self.batch

    def constant_right(self) -> tuple[nn.Value, Callable[[Recipe], Recipe]]:
        groups, columns, (*taps, channels) = self.op.groups, self.columns, self.depth

        def as_matrices(filter_: Recipe) -> Recipe:
            split = computed(nn.Reshape, filter_, shape=(groups, columns, channels, product(taps)))
            moved = computed(nn.Transpose, split, perm=(0, 3, 2, 1))
            return computed(nn.Reshape, moved, shape=(groups, product(self.depth), columns))

        return self.op.filter, as_matrices

    def finish(self, kernel: Kernel, batch: Index, row: Dim, column: Dim, total: Scalar) -> Scalar:
        n, *position = self._position(row)
        channel = sum(batch, dims.ZERO) * self.columns + column
        total = self.numbers.biased(kernel.b, total, channel)
        return kernel.finish(self.op, self.op.join(n, channel, position), total)
