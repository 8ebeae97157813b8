"""Spectra. A short Fourier transform is a product with its matrix."""

from __future__ import annotations

import math

import numpy as np

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.converters.fourier import conjugate, fft, resized
from tenfold.frontend.registry import converter
from tenfold.ir import dtypes
from tenfold.ir.dtypes import F64, DType
from tenfold.ir.weights.onnx_file import element_type
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import at_least, at_most

_SHORT = 64
"""Transforms up to this length are cheap in float64. In float32 the few terms of a quiet bin can
cancel to exactly 0, and the phase that vocoders compute as atan(imaginary / real) is then NaN."""

_LONG = 1024
"""Beyond this length, a fast transform beats a product at the processor's peak."""


def _fast_transform(b: NodeBuilder, x: Value, length: Dim, inverse: bool, one_sided: bool) -> Value:
    *batch, size, parts = x.type.shape
    z = b.transpose(b.reshape(b.widen(x), (dims.product(batch), size, parts)), (2, 1, 0))
    z = z if parts == 2 else b.concat([z, b.full(z.type.shape, 0, z.type.dtype)], 0)
    is_real, half = inverse and one_sided, length // 2 + 1
    z = resized(b, resized(b, z, half) if is_real else z, length)
    if is_real:
        z = b.where(_is_alone(b, b.iota(length, 1), length), z, b.mul(z, 2))
    if inverse:
        z = b.div(conjugate(b, fft(b, conjugate(b, z))), b.scalar(length, z.type.dtype))
    else:
        z = b.slice(fft(b, z), 1, 0, half if one_sided else length)
    if parts == 1 and not inverse:
        real, imaginary = (b.slice(z, 0, part, 1) for part in range(2))
        frequency = b.iota(z.type.shape[1], 1)
        z = b.concat([real, _tilted(b, real, imaginary, frequency, length, x.type.dtype)], 0)
    z = b.transpose(b.slice(z, 0, 0, 1 if is_real else 2), (2, 1, 0))
    return b.cast(b.reshape(z, (*batch, *z.type.shape[1:])), x.type.dtype)


def _is_alone(b: NodeBuilder, frequency: Value, length: Dim) -> Value:
    """Whether a frequency is 0 or half the length. In a one-sided spectrum, all others also stand
    for their conjugates."""
    return b.either(b.equal(frequency, 0), b.equal(b.mul(frequency, 2), b.scalar(length)))


def _tilted(
    b: NodeBuilder, real: Value, imaginary: Value, frequency: Value, length: Dim, dtype: DType
) -> Value:
    """The imaginary parts, with the real bins of a real signal turned by far less than a rounding.

    A negative one has the phase +pi in PyTorch, but the exported atan2 gives that only if the
    imaginary part is above 0, as onnxruntime's rounding errors make it. Its first bin is exact for
    a length that is a power of two, and so is ours.
    """
    size, angle = b.scalar(length), float(np.finfo(dtypes.computed_in(dtype)).eps) / 2**17
    is_exact = b.both(b.equal(frequency, 0), b.equal(b.both(size, b.sub(size, 1)), 0))
    is_tilted = b(nn.Xor(_is_alone(b, frequency, length), is_exact))
    return b.where(is_tilted, b.mul(real, -angle), imaginary)


def _transform(b: NodeBuilder, x: Value, length: Dim, inverse: bool, one_sided: bool) -> Value:
    """Transforms [..., size, 1 or 2], which is cut or filled with zeros to `length`."""
    *batch, size, parts = x.type.shape
    b.expect(parts in (1, 2), "the last axis must hold a real number, or a complex one")
    b.require(at_least(length, 1), "the length of a transform must be positive")
    if not b.facts.proves(at_most(length, _LONG)):
        return _fast_transform(b, x, length, inverse, one_sided)
    half, is_real = length // 2 + 1, inverse and one_sided
    size = dims.minimum(size, half if is_real else length, b.facts.ranges)
    outputs = half if one_sided and not inverse else length
    row = b.iota(size, 3)
    turns = b.rem(b.mul(row, b.iota(outputs, 1)), b.scalar(length))
    angle = b.mul(b.iota(length, 0, F64), 2 * math.pi if inverse else -2 * math.pi)
    angle = b.div(angle, b.scalar(length, F64))
    cos, sin = (b.take(b(kind(angle)), turns) for kind in (nn.Cos, nn.Sin))
    if parts == 1 and not inverse:
        # The rounding errors of `sin` stay, lest a quiet bin be 0 in both parts.
        sin = b.add(sin, _tilted(b, cos, b.like(0, cos), b.iota(outputs, 1), length, x.type.dtype))
    rows = [[cos, sin], [b(nn.Neg(sin)), cos]][: int(parts)]
    matrix = b.concat([b.concat(pair[: 1 if is_real else 2], 3) for pair in rows], 1)
    if is_real:
        matrix = b.where(_is_alone(b, row, length), matrix, b.mul(matrix, 2))
    matrix = b.div(matrix, b.scalar(length, F64)) if inverse else matrix
    wide = b.cast(x, F64) if b.facts.proves(at_most(length, _SHORT)) else b.widen(x)
    flat = b.reshape(b.slice(wide, len(batch), 0, size), (dims.product(batch), size * parts))
    result = matrix.type.shape[2:]
    matrix = b.reshape(b.cast(matrix, flat.type.dtype), (size * parts, dims.product(result)))
    return b.cast(b.reshape(b(nn.MatMul(flat, matrix)), (*batch, *result)), x.type.dtype)


@converter("DFT")
def dft(
    b: NodeBuilder,
    x: Value,
    length: Value | None = None,
    axis: Value | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    axis = (-2 if b.opset >= 20 else 1) if axis is None else axis
    rank = x.type.rank
    (chosen,) = b.axes([axis] if isinstance(axis, int) else axis, rank)
    b.expect(chosen < rank - 1, "the last axis cannot be transformed")
    size = x.type.shape[chosen]
    (size,) = b.sizes(length) if length else [2 * size - 2 if inverse and onesided else size]
    y = _transform(b, b.move_axis(x, chosen, rank - 2), size, bool(inverse), bool(onesided))
    return b.move_axis(y, rank - 2, chosen)


@converter("STFT")
def stft(
    b: NodeBuilder,
    x: Value,
    step: Value,
    window: Value | None = None,
    length: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    x = b.unsqueeze(x, 2) if x.type.rank == 2 else x
    size, (stride,) = x.type.shape[1], b.sizes(step)
    (width,) = b.sizes(length) if length else [window.type.size if window else size]
    b.require(at_least(stride, 1), "the step must be positive")
    b.require(at_least(size, width), "the signal is shorter than a frame")
    starts = b.mul(b.iota((size - width) // stride + 1, 1), b.scalar(stride))
    frames = b.take(b.widen(x), b.add(starts, b.iota(width)), 1)
    frames = frames if window is None else b.mul(frames, b.reshape(b.widen(window), (width, 1)))
    y = _transform(b, frames, width, inverse=False, one_sided=bool(onesided))
    return b.cast(y, x.type.dtype)


@converter("MelWeightMatrix")
def mel_weights(
    b: NodeBuilder,
    bands: Value,
    length: Value,
    rate: Value,
    lowest: Value,
    highest: Value,
    *,
    output_datatype: int = 1,
) -> Value:
    """Triangles between whole bins, placed as ONNX's reference and onnxruntime do."""
    (count,), (size,) = b.sizes(bands), b.sizes(length)
    rate, *edges = (b.cast(b.reshape(x, ()), F64) for x in (rate, lowest, highest))
    low, high = (b(nn.Log1p(b.div(edge, 700))) for edge in edges)
    step = b.div(b.sub(high, low), b.scalar(count + 2, F64))
    hertz = b.mul(b(nn.Expm1(b.add(b.mul(b.iota(count + 2, 0, F64), step), low))), 700)
    corners = b(nn.Floor(b.div(b.mul(hertz, b.scalar(size + 1, F64)), rate)))
    left, peak, right = (b.slice(corners, 0, start, count) for start in range(3))
    bins = b.iota(size // 2 + 1, 1, F64)
    foot = b.where(b.less(bins, peak), left, right)
    slope = b.max(b.div(b.sub(bins, foot), b.sub(peak, foot)), 0)
    weights = b.where(b.equal(bins, peak), 1, b.where(b.equal(peak, foot), 0, slope))
    return b.cast(weights, element_type(output_datatype))
