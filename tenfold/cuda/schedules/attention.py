"""Attention in one kernel on tensor cores.

    a block for each 64 or 128 queries of a head       they stay in registers, as do the sums
      pipeline over the keys, 32 or 64 at a time
        feed: stage the keys and the values
        use:  scores, their exponentials less the peak so far, and the product with the values

A thread with a result that is not finite computes its own again, as the op defines them. Halves
need no such second try, unless they were rounded here.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Literal

import numpy as np

from tenfold.cuda.builders import KernelBuilder
from tenfold.cuda.schedules.attention_parts import AttentionInParts
from tenfold.cuda.schedules.softmax import RunningSoftmax, first_key, head_element
from tenfold.cuda.schedules.sums import PANEL, Sums
from tenfold.cuda.schedules.tiles import (
    depth_of,
    holds_halves,
    most_stages,
    stage,
)
from tenfold.cuda.targets import MICROSECOND
from tenfold.dialects import nn
from tenfold.dialects.loop.grids import WARP
from tenfold.dialects.loop.pipelines import WARP_GROUP
from tenfold.dialects.nn.movement import linearize
from tenfold.ir import scalar
from tenfold.ir.dtypes import F16, F32
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.function import Address
from tenfold.lowering.schedules.base import parameter
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, product
from tenfold.shapes.facts import at_least, at_most

_COLUMNS = 64
"""Those of the values that one product takes."""
_WIDEST = 128
"""The queries and the sums of wider heads would not fit in registers."""
_SKIPPING = 256
"""With more causal queries than this, a block leaves out the keys that none of its own sees."""


class TiledAttention(AttentionInParts):
    name = "tiled_attention"

    @parameter
    def operands(self) -> Literal["tf32", "f16"]:
        return "f16" if self.precision in ("half", "int8") else "tf32"

    @property
    def _has_spare_registers(self) -> bool:
        widest = max(self.nominal(x.type.shape[-1]) for x in (self.op.key, self.op.value))
        return widest <= _COLUMNS and self.target.moves_registers

    @parameter
    def queries(self) -> int:
        """Those of a block. 128 share the work of splitting keys and values, if they still fill the GPU."""
        *batch, queries, _ = self.op.scores_shape
        is_full = self.nominal(product(batch) * (queries // 128)) >= self.target.multiprocessors
        return 128 if self.operands == "tf32" and is_full and self._has_spare_registers else 64

    @parameter
    def keys(self) -> int:
        """Those of a stage. 64 halve the waits of TF32, if the registers hold their scores."""
        return 64 if self.operands == "f16" or self._has_spare_registers else 32

    def candidates(self) -> Iterable[Mapping[str, object]]:
        return [{"queries": 64}, {"queries": 128}]

    def check(self) -> None:
        self.expect_f32()
        rows = self.op.sinks.type.shape[-2:-1] if self.op.sinks else ()
        self.expect(rows in ((), (1,)), "the sinks differ between queries")
        self.expect(self.queries in (64, 128), "a block takes 64 queries or 128")
        self.expect(
            self.keys == 64 or (self.keys, self.operands) == (32, "tf32"),
            "a stage takes 64 keys, or 32 in TF32",
        )
        widths = [x.type.shape[-1].constant for x in (self.op.key, self.op.value)]
        self.expect(
            all(n and n <= _WIDEST for n in widths), f"a head has a fixed size, up to {_WIDEST}"
        )

    def cost(self) -> float:
        *batch, queries, keys = self.op.scores_shape
        blocks = self.nominal(product(batch) * dims.ceildiv(queries, self.queries))
        waves = -(-blocks // self.target.multiprocessors)
        steps = self.nominal(dims.ceildiv(keys, 32))
        # Few queries take the same kernel under both schedules.
        return min(MICROSECOND * (2 + waves * steps), super().cost() - 1)

    def reuse(self, operand: nn.Value) -> float:
        others = self.op.tensors[1:]
        return 1 if operand is self.op.query and operand not in others else 16

    def emit_many(self, b: KernelBuilder) -> None:
        *batch, queries, _ = self.op.scores_shape
        counts, probes = (*batch, dims.ceildiv(queries, self.queries)), self._probe_values(b)
        with b.grid(product(counts), 2 * self.queries) as (block, thread):
            *at, down = b.unravel(block, counts)
            down = counts[-1] - 1 - down if probes else down  # The longest start first.
            probe = probes and probes + linearize(at, tuple(batch))
            _Block(self, b, at, b.let("top", down * self.queries), thread).emit(probe)

    def _probe_values(self, b: KernelBuilder) -> Address | None:
        """Even a value that no query sees makes NaN, unless it is finite. So where keys are left
        out, each head gets the sum of its values times 0."""
        op, (*batch, queries, keys) = self.op, self.op.scores_shape
        if not op.causal or queries.bounds()[1] <= _SKIPPING:
            return None
        probes, start = b.scratch("probes", product(batch)), first_key(op)

        def probe(at: Index) -> Scalar:
            shape = keys - start, op.value.type.shape[-1]
            return b.reduce(
                "sum", shape, lambda i: op.load(b, op.value, at, start + i[0], i[1]) * 0
            )

        with b.when(at_least(queries, _SKIPPING + 1)):
            b.write_array(probes, batch, probe)
        return probes


class _Block:
    """Writes what one block does. `top` is its first query."""

    def __init__(
        self, schedule: TiledAttention, b: KernelBuilder, at: Index, top: Dim, thread: Dim
    ) -> None:
        self.op, self.b, self.at, self.top, self.height = schedule.op, b, at, top, schedule.queries
        self.quarter = b.bounded("quarter", thread % 4, 4)
        self.queries, self.keys = self.op.scores_shape[-2:]
        self.is_half = schedule.operands == "f16"
        corners = (self.op.load(b, x, at, dims.ZERO, dims.ZERO) for x in self.op.tensors[1:3])
        self.copies = self.is_half and all(map(holds_halves, corners))
        """Whether keys and values are staged as they are."""
        self.dtype, self.parts = (F16, 1) if self.is_half else (F32, 2)
        self.step = depth_of(self.dtype)
        """The elements in a row of a tile."""
        self.span, self.own = schedule.keys, schedule.keys // 4
        """The keys in a stage, and a thread's: four threads share the scores of a query."""
        depth, self.width = (int(x.type.shape[-1]) for x in (self.op.key, self.op.value))
        self.depth = int(dims.round_up(depth, self.step // 4))
        self.chunks, padded = -(-depth // self.step), int(dims.round_up(self.width, PANEL))
        self.sums = {
            first: Sums(b, thread, min(padded - first, _COLUMNS), run=2)
            for first in range(0, padded, _COLUMNS)
        }
        self.values = _COLUMNS * len(self.sums) if self.is_half else padded
        """The rows of the values' tiles, for as many keys as one product takes."""
        self.tiles = self.chunks * self.span + self.span // self.step * self.values
        """The rows of a stage, in each part: the keys' tiles, and then the values'."""

    def _row(self, r: Dim) -> Dim:
        """Rows beyond the last query repeat it."""
        return dims.minimum(self.top + self.sums[0].row(r), self.queries - 1)

    def _position(self, q: Dim) -> Dim:
        """What the thread's element q of a row meets in `loop.multiply`."""
        return q // 2 * 8 + 2 * self.quarter + q % 2 if self.is_half else 4 * q + self.quarter

    def _query(self, first: int) -> Address:
        """The thread's part of the scaled queries, for the tile of keys from the column `first` on."""
        b, op, own = self.b, self.op, self.step // 4
        end = min(first + self.step, self.depth)

        def element(i: Index) -> Scalar:
            row, column = self._row(i[0]), first + self._position(i[1])
            return head_element(b, op, op.query, self.at, row, column, end) * op.scales[0]

        b.fill(registers := b.local(2 * own), 2 * own)
        b.write_array(registers, [2, (end - first) // 4], element, [own, 1])
        return registers

    def emit(self, probe: Address | None) -> None:
        b, op, top = self.b, self.op, self.top

        start, stop = first_key(op), self.keys
        if probe:
            seen = self.keys - self.queries + top + self.height
            skips = dims.minimum(dims.maximum(self.queries - _SKIPPING, 0), 1)
            start = first_key(op, top * skips)
            stop = dims.maximum(dims.minimum(seen + (1 - skips) * self.queries, stop), start)
        self.start = b.let("start", start)
        count = b.let("steps", dims.ceildiv(dims.maximum(stop - self.start, 0), self.span))
        self.query = [self._query(first) for first in range(0, self.depth, self.step)]
        self.softmax = RunningSoftmax(b, 2)
        size = self.parts * self.tiles * self.step * self.dtype.itemsize
        # Few feeders suffice to copy, and leave registers for more blocks.
        feeders = WARP if self.copies else WARP_GROUP
        b.pipeline(count, size, most_stages(b.target, size, 3), self._feed, self._use, feeders)
        self._finish(probe)

    def _tile(self, staged: Address, row: int) -> Address:
        return self.b.view(staged + self.parts * row * self.step * self.dtype.itemsize, self.dtype)

    def _value_tiles(self, staged: Address) -> Iterator[tuple[int, int, Address]]:
        """Each with its first key in the stage, and its first column."""
        for key in range(0, self.span, self.step):
            start = self.chunks * self.span + key // self.step * self.values
            yield from ((key, column, self._tile(staged, start + column)) for column in self.sums)

    def _feed(self, step: Dim, into: Address) -> None:
        b, op, size = self.b, self.op, self.step

        def element(operand: nn.Value, corner: Index, room: int, t: Dim, column: Dim) -> Scalar:
            key, column = self.start + step * self.span + corner[0] + t, corner[1] + column
            if not self.is_half:  # Feeders would wait for each load that is under a condition.
                return head_element(
                    b, op, operand, self.at, dims.minimum(key, self.keys - 1), column, room
                )
            value = partial(head_element, b, op, operand, self.at, key, column, room)
            return b.choose([at_most(key, self.keys - 1)], value, lambda: 0)

        # The scores must come out in the order in which the next product takes its left operand.
        def place(number: Dim) -> Dim:
            return number if self.is_half else number // 8 * 8 + number % 4 * 2 + number // 4 % 2

        for first in range(0, self.depth, size):
            tile, end = self._tile(into, first // size * self.span), min(first + size, self.depth)
            keys = partial(element, op.key, dims.shape_of((0, first)), end)
            stage(b, tile, self.span, keys, place, self.parts, length=end - first)
        for key, first, tile in self._value_tiles(into):
            columns = self.sums[first].columns
            values = partial(element, op.value, dims.shape_of((key, first)), first + columns)
            if self.is_half:
                stage(b, tile, size, values, length=columns)
            else:
                stage(b, tile, columns, lambda e, t: values(t, e), parts=self.parts)

    def _use(self, step: Dim, staged: Address) -> None:
        b, size, first = self.b, self.step, self.b.let("first", self.start + step * self.span)
        b.fill(scores := b.local(2 * self.own), 2 * self.own)
        for chunk, query in enumerate(self.query):
            tile = self._tile(staged, chunk * self.span)
            quarters = min(4 * self.depth // size - 4 * chunk, 4)
            b.multiply(scores, query, tile, self.span, parts=self.parts, quarters=quarters)
        for is_whole in b.versions(at_least(self.keys, first + self.span)):

            def masked(i: Index) -> Scalar:
                key = first + self._position(i[1])
                index = [
                    *self.at,
                    self._row(i[0]),
                    key if is_whole else dims.minimum(key, self.keys - 1),
                ]
                score = self.op.masked(b, scores[i[0] * self.own + i[1]], index)
                exists = scalar.size(key) < scalar.size(self.keys)
                return score if is_whole else scalar.where(exists, score, -np.inf)

            b.write_array(scores, [2, self.own], masked)
        with b.loop("r", 2, unroll=True) as r:
            self._scale(r, self.softmax.add(r, scores + r * self.own, self.own, 4))
        for key, column, tile in self._value_tiles(staged):
            sums, own = self.sums[column], scores + key // 4
            if size < self.span:
                own = b.registers(
                    [2, size // 4], lambda i: scores[i[0] * self.own + key // 4 + i[1]]
                )
            with b.when(*[at_least(self.keys, first + key + 1)] * bool(key)):
                b.multiply(
                    sums.registers,
                    own,
                    tile,
                    sums.columns,
                    parts=self.parts,
                    transposed=self.is_half,
                )

    def _scale(self, r: Dim, factor: Scalar) -> None:
        for sums in self.sums.values():
            own = sums.registers + r * sums.each_row
            self.b.write_array(own, [sums.each_row], lambda i: own[i[0]] * factor)

    def _finish(self, probe: Address | None) -> None:
        b, op, top = self.b, self.op, self.top
        with b.loop("r", 2, unroll=True) as r:
            total = b.across("add", self.softmax.totals[r], 4)
            total = self.softmax.with_sink(
                total, self.softmax.peaks[r], op.sink(b, [*self.at, top])
            )
            total = scalar.where(total.equals(0), 1, total) if op.zero_nan else total
            if probe:
                total += b.choose(
                    [at_least(self.queries, _SKIPPING + 1)], lambda: probe[0], lambda: 0
                )
            self._scale(r, b.compute(1 / total))
        query = op.load(b, op.query, self.at, dims.ZERO, dims.ZERO)
        is_exact = self.copies and holds_halves(query) and not (op.zero_nan or probe)
        for first, sums in self.sums.items():

            def store(row: Dim, column: Dim, value: Scalar | None = None) -> Scalar:
                index = [*self.at, top + row, first + column]
                return b.finish(index, op.element(b, index) if value is None else value)

            rows, columns = self.queries - top, dims.dim(self.width - first)
            for are_finite in [True] if is_exact else b.versions(sums.are_finite()):
                if are_finite:
                    sums.store(rows, columns, store)
                else:
                    sums.store_again(rows, columns, store)
