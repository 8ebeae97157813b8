"""The product of few rows with block-quantized weights. It waits for latency more than for bandwidth.

a block for each row and each few columns, and a team of threads for each column
  load the thread's weights into registers       an early launch does this while the last kernel runs
  stage the row in shared memory                 through its prologue, which may be a norm
  each thread: dot products, times their scales
  add them across the team, and store the epilogue
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from operator import add

from tenfold.cuda.builders import KernelBuilder
from tenfold.cuda.targets import GpuTarget
from tenfold.dialects import nn
from tenfold.dialects.loop.pipelines import CHUNK_BYTES
from tenfold.dialects.nn.block_matmul import BlockMatMul
from tenfold.dialects.nn.constants import Recipe
from tenfold.dialects.nn.movement import delinearize
from tenfold.ir import scalar
from tenfold.ir.dtypes import F32, U8, U32
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.function import Address
from tenfold.lowering.weights import computed
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, product
from tenfold.shapes.facts import at_most

_WORDS = CHUNK_BYTES // 4
"""Those of a chunk, which a thread loads at once."""
_GAP = 4
"""The floats between the row's parts for two chunks, which keep a team's threads in different banks."""
_MOST_TURNS = 16
"""The chunks that a thread can hold."""
_MANTISSA, _BIAS = 23, 127


def _chunks(op: BlockMatMul) -> int:
    return int(dims.ceildiv(op.input.type.shape[-1], _WORDS * op.values.per_word))


def fits(op: BlockMatMul, members: int, target: GpuTarget) -> bool:
    """Whether the weights fit in a team's registers, and the row in shared memory."""
    size = _chunks(op) * (_WORDS * op.values.per_word + _GAP) * F32.itemsize
    return (
        _chunks(op) <= members * _MOST_TURNS * (1 + (members == 32))
        and size < target.shared_bytes - 4096
    )


def cheapest_team(op: BlockMatMul, target: GpuTarget) -> tuple[int, int]:
    """The threads for a column and for a block."""
    chunks, columns, each = _chunks(op), int(op.result.type.shape[-1]), _WORDS * op.values.per_word

    def cycles(team: tuple[int, int]) -> float:
        members, threads = team
        waves = math.ceil(columns * members / threads / target.multiprocessors)
        turns = math.ceil(chunks / members)
        instructions = 80 + 4.5 * each * turns + 30 * math.ceil(chunks * each / 4 / threads)
        resident = min(waves, 65536 // (threads * (40 + 6 * turns)) or 1)
        return math.hypot(
            (900 + instructions) * waves / resident, 1.5 * instructions * waves * threads / 128
        )

    # Eight members read a whole sector of scales.
    teams = [(members, threads) for members in (8, 16, 32) for threads in (128, 256, 512)]
    held = [(m, t) for m, t in teams if math.ceil(chunks / m) <= _MOST_TURNS // (1 + t // 512)]
    return min(held or [(32, 256)], key=cycles)


def _in_chunks(data: Recipe) -> Recipe:
    missing = -int(data.type.shape[1]) % CHUNK_BYTES
    return computed(nn.Pad, data, before=(0, 0), after=(0, missing)) if missing else data


class Words:
    """The weights, as 32 bits at a time. Each column's start at a chunk."""

    def __init__(self, b: KernelBuilder, op: BlockMatMul) -> None:
        self.b, self.op, self.each = b, op, op.values.per_word
        self.data = b.view(b.packed(op.data, _in_chunks, U8), U32)
        self.length = dims.round_up(op.data.type.shape[1], CHUNK_BYTES) // 4

    def scale(self, column: Dim, k: Dim) -> Scalar:
        return self.b.load(self.op.scales, [column, k // self.op.block])

    def zero(self, column: Dim, k: Dim) -> Scalar:
        if self.op.zero_points is None:
            return scalar.constant(self.op.values.zero, F32)
        return self.b.load(self.op.zero_points, [column, k // self.op.block]).to(F32)

    def centred(self, word: Scalar, position: Dim | int, zero: Scalar) -> Scalar:
        """A value of a word, less its zero point. In a float's mantissa it needs no conversion, and at a
        fixed position mostly no shift either."""
        bits = 32 // self.each
        kept = position * bits % 16 if isinstance(position, int) else 0
        word = word >> scalar.size(position * bits - kept, U32) if position * bits != kept else word
        power = _MANTISSA - kept
        raised = (word & (2**bits - 1 << kept) | (_BIAS + power << _MANTISSA)).bits_as(F32)
        if zero.kind == "constant":
            return raised - (2**power + float(zero.value))
        return raised - 2**power - zero

    def weight(self, column: Dim, k: Dim) -> Scalar:
        word = self.data[column * self.length + k // self.each]
        return self.centred(word, k % self.each, self.zero(column, k)) * self.scale(column, k)


class BlockRows:
    def __init__(self, b: KernelBuilder, words: Words, members: int, threads: int) -> None:
        self.b, self.words, self.op, self.members, self.threads = (
            b,
            words,
            words.op,
            members,
            threads,
        )
        self.chunks, self.each = _chunks(self.op), _WORDS * words.each
        self.turns = -(-self.chunks // members)
        self.groups = self.each // math.gcd(self.each, self.op.block)
        """The parts of a chunk that may have scales of their own."""

    def emit(self, finish: Callable[[Dim, Dim, Scalar], Scalar]) -> None:
        b, words, members, (*rows, columns) = (
            self.b,
            self.words,
            self.members,
            self.op.result.type.shape,
        )
        counts = product(rows), dims.ceildiv(columns, self.threads // members)
        with b.grid(product(counts), self.threads) as (block, thread):
            (row, part), member = (
                b.unravel(block, counts),
                b.bounded("member", thread % members, members),
            )
            wanted = b.let("wanted", part * (self.threads // members) + thread // members)
            column = b.bounded("column", dims.minimum(wanted, columns - 1), columns)

            def chunk(turn: Dim) -> Dim:
                return dims.minimum(turn * members + member, self.chunks - 1)

            def of_groups(number: Callable[[Dim, Dim], Scalar]) -> Address:
                last = self.op.input.type.shape[-1] - 1

                def element(i: Index) -> Scalar:
                    k = chunk(i[0]) * self.each + i[1] * (self.each // self.groups)
                    return number(
                        column, k if last % self.each == self.each - 1 else dims.minimum(k, last)
                    )

                return b.registers([self.turns, self.groups], element)

            data = words.data + column * words.length
            held = b.registers(
                [self.turns, _WORDS], lambda i: data[chunk(i[0]) * _WORDS + i[1]], U32
            )
            scales, zeros = of_groups(words.scale), self.op.zero_points and of_groups(words.zero)
            staged = self._stage(delinearize(row, tuple(rows)))
            total = b.registers([1], lambda _: scalar.constant(0, F32))
            with b.loop("turn", self.turns, unroll=True) as turn:
                x = b.registers(
                    [self.each], lambda i: staged[chunk(turn) * (self.each + _GAP) + i[0]]
                )
                own = turn * self.groups
                term = self._dot(x, held + turn * _WORDS, scales + own, zeros and zeros + own)
                if self.chunks % members:
                    term = scalar.where(scalar.size(turn * members + member) < self.chunks, term, 0)
                b.compute(total.write(0, total[0] + term))
            store = finish(row, column, b.across("add", total[0], members))
            value = b.compute(store.args[0])
            with b.when(at_most(member, 0), at_most(wanted, columns - 1)):
                b.compute(store.data.write(0, value))

    def _stage(self, row: Index) -> Address:
        b, x, each = self.b, self.op.input, self.each
        staged, depth = b.shared("row", self.chunks * (each + _GAP)), x.type.shape[-1]

        def place(k: Dim) -> Dim:
            return k + k // each * _GAP

        b.nest([depth], lambda k: staged.write(place(k[0]), b.load(x, [*row, k[0]])), parallel=True)
        b.nest(
            [self.chunks * each - depth],
            lambda k: staged.write(place(depth + k[0]), 0),
            parallel=True,
        )
        b.barrier()
        return staged

    def _dot(self, x: Address, held: Address, scales: Address, zeros: Address | None) -> Scalar:
        """The product with one chunk. Each word's sum is a chain of its own."""
        words, count = self.words, _WORDS // self.groups

        def of_word(word: int) -> Scalar:
            zero = zeros[word // count] if zeros else words.zero(dims.ZERO, dims.ZERO)
            values = (words.centred(held[word], i, zero) for i in range(words.each))
            return reduce(add, (x[word * words.each + i] * w for i, w in enumerate(values)))

        sums = (
            reduce(add, map(of_word, range(g * count, (g + 1) * count))) for g in range(self.groups)
        )
        return reduce(add, (each * scales[g] for g, each in enumerate(sums)))
