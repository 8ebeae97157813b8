"""Unfold, which exporters write as two gathers, and pads that a window can take over.

    %p = nn.pad %x {before = [0, 0, 1, 1], after = [0, 0, 1, 1]}
    %r = nn.gather %p, %rows {axis = 2}
    %c = nn.gather %r, %columns {axis = 4}
    %t = nn.transpose %c {perm = [0, 1, 2, 4, 3, 5]}
    %y = nn.reshape %t {shape = [n, 72, h * w]}
    ---
    %y = nn.unfold %x {window = <kernel = [3, 3], pads = [1, 1, 1, 1]>}

An image that is smaller than the window is refused afterwards, where the gathers gave nothing.
"""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from tenfold.dialects import nn
from tenfold.errors import ModelError
from tenfold.ir import dtypes
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import at_least
from tenfold.transforms.matching import known, splat
from tenfold.transforms.rewriter import Decline, Patterns, Replacement, Rewriter, commuted

_DEPTH = 8

pattern = Patterns()


def _slopes(value: nn.Value, depth: int = _DEPTH) -> list[int] | None:
    """Numbers s such that value[i] is the sum of s[axis] * i[axis]; 0 for an axis of size 1."""
    if (array := known(value)) is not None:
        if not array.size:
            return None
        slopes = [int(array.take(1, a).flat[0]) if n > 1 else 0 for a, n in enumerate(array.shape)]
        return slopes if (np.tensordot(slopes, np.indices(array.shape), 1) == array).all() else None
    match nn.producer(value) if depth else None:
        case nn.Iota():
            return [1]
        case nn.Reshape(x, shape) if (inner := _slopes(x, depth - 1)) is not None:
            long = [(n, slope) for n, slope in zip(x.type.shape, inner, strict=True) if n != 1]
            if [n for n, _ in long] == [n for n in shape if n != 1]:
                return [0 if n == 1 else long.pop(0)[1] for n in shape]
        case nn.Mul() as product:
            for x, factor in commuted(product):
                if x.type == value.type and isinstance(number := splat(factor), int):
                    inner = _slopes(x, depth - 1)
                    return inner and [slope * number for slope in inner]
        case nn.Add() as total:
            slopes = [0] * value.type.rank
            for x in total.tensors:
                if (inner := _slopes(x, depth - 1)) is None:
                    return None
                for axis in range(-x.type.rank, 0):
                    if x.type.shape[axis] not in (1, value.type.shape[axis]):
                        return None
                    slopes[axis] += inner[axis]
            return slopes
        case _:
            pass
    return None


def _window_axis(indices: nn.Value, size: Dim) -> tuple[int, int, int]:
    """Kernel, stride and dilation, from indices[tap, position] = tap * dilation + position * stride."""
    kernel, positions = indices.type.shape
    if not kernel.constant or indices.type.dtype != dtypes.I64 or not (slopes := _slopes(indices)):
        raise Decline("unfold not recognized: the indices are not those of a sliding window")
    dilation, stride = slopes
    only_one = size.constant if positions == 1 else None
    return kernel.constant, only_one or stride, 1 if kernel == 1 else dilation


@pattern
def unfold(op: nn.Gather, b: Rewriter) -> Replacement:
    match nn.producer(op.input):
        case nn.Gather(x, rows, 2) if op.axis == 4 and x.type.rank == 4:
            columns = op.indices
        case _:
            return None
    if (rows.type.rank, columns.type.rank) != (2, 2):
        return None
    batch, channels, *sizes = x.type.shape
    kernel, strides, dilations = zip(*map(_window_axis, (rows, columns), sizes), strict=True)
    window, facts = nn.Window(kernel, strides, dilations), b.facts.fork()
    try:
        positions = window.output(tuple(sizes), facts)
    except ModelError as error:
        raise Decline(f"unfold not recognized: {error.message}") from None
    if not facts.same_shape(positions, (rows.type.shape[1], columns.type.shape[1])):
        raise Decline("unfold not recognized: the indices leave out positions of the window")
    cells = b.reshape(b(nn.Unfold(x, window)), (batch, channels, *kernel, *positions))
    return b.transpose(cells, (0, 1, 2, 4, 3, 5))


@pattern
def absorb_pad(op: nn.Conv | nn.Unfold | nn.Pool, b: Rewriter) -> Replacement:
    if not isinstance(pad := nn.producer(op.input), nn.Pad):
        return None
    border = 0 if pad.value is None else splat(pad.value)
    if pad.mode != "constant" or border != 0 or math.copysign(1, border) < 0:
        raise Decline("pad not absorbed: its border is not zero")
    if isinstance(op, nn.Pool) and op.kind == "max":
        raise Decline("pad not absorbed: a maximum ignores its own padding, but not zeros")
    if isinstance(op, nn.Pool) and (op.window.ceil or (op.window.pads and not op.count_pads)):
        raise Decline("pad not absorbed: the mean would count other cells")
    (*outer, before), (*others, after) = op.split(pad.before), op.split(pad.after)
    if any(size != 0 for size in outer + others):
        raise Decline("pad not absorbed: it also pads the batch or the channels")
    if op.window.ceil or not all(b.facts.proves(at_least(size, 0)) for size in before + after):
        raise Decline("pad not absorbed: it may crop")
    pairs = zip(op.window.before + op.window.after, before + after, strict=True)
    window = dataclasses.replace(op.window, pads=tuple(own + added for own, added in pairs))
    counted = {"count_pads": True} if isinstance(op, nn.Pool) else {}
    return op.replace(input=pad.input, window=window, **counted)
