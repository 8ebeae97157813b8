"""The fast Fourier transform, as a loop of elementwise ops.

A tensor of complex numbers is [2, length, lines] here: the real parts, and then the imaginary ones.
With the lines last, all of them go through each step side by side.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.converters.branches import branch
from tenfold.frontend.converters.scans import scan
from tenfold.ir.dtypes import F64, I32, I64, DType
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import at_least, equal


def _rotations(b: NodeBuilder, turns: Value, whole: Dim, dtype: DType) -> Value:
    """exp(-2 pi i turns / whole), as [2, turns, 1]."""
    angle = b.cast(b.mul(b.cast(turns, F64), b.div(-2 * math.pi, b.scalar(whole, F64))), dtype)
    return b.unsqueeze(b.stack([b(nn.Cos(angle)), b(nn.Sin(angle))], 0), 2)


def _times(b: NodeBuilder, x: Value, y: Value) -> Value:
    (p, q), (r, s) = ((b.slice(z, 0, 0, 1), b.slice(z, 0, 1, 1)) for z in (x, y))
    return b.concat([b.sub(b.mul(p, r), b.mul(q, s)), b.add(b.mul(p, s), b.mul(q, r))], 0)


def conjugate(b: NodeBuilder, x: Value) -> Value:
    return b.mul(x, b.constant([[[1]], [[-1]]], x.type.dtype))


def resized(b: NodeBuilder, x: Value, length: Dim) -> Value:
    """x cut to `length`, or filled up to it with zeros."""
    x = b.slice(x, 1, 0, dims.minimum(x.type.shape[1], length, b.facts.ranges))
    after = dims.ZERO, b.facts.simplify(length - x.type.shape[1]), dims.ZERO
    return b.reshape(b(nn.Pad(x, (dims.ZERO,) * 3, after)), (2, length, x.type.shape[2]))


def _power_above(b: NodeBuilder, size: Dim) -> tuple[Dim, Dim]:
    """The least power of two that is at least `size`, and its exponent."""
    if size.constant is not None:
        bits = (size.constant - 1).bit_length()
        return dims.dim(2**bits), dims.dim(bits)
    powers = b.constant([2**n for n in range(31)], I64)
    exponent = b.reduce("sum", b.cast(b.less(powers, b.scalar(size)), I64), [0], keep=False)
    power = b.bind(b(nn.ShiftLeft(b.like(1, exponent), exponent)), "power")
    b.require(at_least(power, size), "the transform is too long")
    return power, b.bind(exponent, "exponent")


def _pease(b: NodeBuilder, x: Value, bits: Dim) -> Value:
    """Pease's FFT, for a length of 2^bits.

    Every step pairs the two halves, and interleaves their sums and their rotated differences.
    That leaves the result in bit-reversed order, which a last gather undoes.
    """
    _, length, lines = x.type.shape
    half, shape = length // 2, (length, lines)
    b.require(equal(2 * half, length), "the length must be even")
    table = _rotations(b, b.iota(half), length, x.type.dtype)

    def step(b: NodeBuilder, number: Value, state: Sequence[Value]) -> list[Value]:
        *parts, reversed_ = state
        turns = b(nn.ShiftLeft(b(nn.ShiftRight(b.iota(half), number)), number))
        cos, sin = (b.take(b.pick(table, 0, i), turns) for i in range(2))
        halves = [(b.slice(part, 0, 0, half), b.slice(part, 0, half, half)) for part in parts]
        p, q = (b.sub(*pair) for pair in halves)
        turned = b.sub(b.mul(p, cos), b.mul(q, sin)), b.add(b.mul(p, sin), b.mul(q, cos))
        pairs = (b.stack([b.add(*pair), y], 1) for pair, y in zip(halves, turned, strict=True))
        bit = b.both(b.cast(b(nn.ShiftRight(b.iota(length), number)), I32), 1)
        return [*(b.reshape(y, shape) for y in pairs), b.add(b.add(reversed_, reversed_), bit)]

    first = b.pick(x, 0, 0), b.pick(x, 0, 1), b.full([length], 0, I32)
    *parts, order = scan(b, first, bits, step)
    return b.stack([b.take(part, order) for part in parts], 0)


def _bluestein(b: NodeBuilder, x: Value) -> Value:
    """Bluestein's FFT, for any length: a convolution with a chirp, by transforms of a power of
    two."""
    _, length, lines = x.type.shape
    power, bits = _power_above(b, 2 * length)

    def chirp(n: Value) -> Value:
        return _rotations(b, b.rem(b.mul(n, n), b.scalar(2 * length)), 2 * length, x.type.dtype)

    own, around = chirp(b.iota(length)), b.min(b.iota(power), b.sub(b.scalar(power), b.iota(power)))
    filter_ = conjugate(b, b.take(own, b.min(around, b.scalar(length - 1)), 1))
    both = _pease(b, b.concat([resized(b, _times(b, x, own), power), filter_], 2), bits)
    spectrum = _times(b, b.slice(both, 2, 0, lines), b.slice(both, 2, lines, 1))
    y = conjugate(b, b.slice(_pease(b, conjugate(b, spectrum), bits), 1, 0, length))
    return b.div(_times(b, y, own), b.scalar(power, x.type.dtype))


def fft(b: NodeBuilder, x: Value) -> Value:
    power, bits = _power_above(b, length := x.type.shape[1])
    if length.constant is not None:
        return _pease(b, x, bits) if power == length else _bluestein(b, x)
    is_power = b.equal(b.scalar(dims.maximum(power, 2)), b.scalar(length))
    return b.tensors(
        branch(b, is_power, lambda b: [_pease(b, x, bits)], lambda b: [_bluestein(b, x)])
    )[0]
