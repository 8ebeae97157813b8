"""Turns a load into an operand of a `linalg.generic`, where its index allows that.

MLIR tiles an indexing map correctly only if it adds up loops with positive, constant factors. All
else moves into the operand. With i below n and j below m:

    x[i + 3], x[2 * i]       tensor.extract_slice, read at (i)
    x[i * m + j]             tensor.expand_shape, read at (i, j)
    x[2 * i + j - 1], or 0   tensor.pad, read at (2 * i + j)
"""

from __future__ import annotations

from dataclasses import dataclass

from tenfold.ir.expression import inside
from tenfold.ir.scalar import Scalar
from tenfold.linalg import tensors
from tenfold.linalg.scope import BlockWriter
from tenfold.linalg.tracer import counters, extents, is_size
from tenfold.linalg.types import Tensor
from tenfold.shapes import dims
from tenfold.shapes.dims import ONE, ZERO, Atom, Dim, Shape
from tenfold.shapes.facts import Facts, at_least


@dataclass(frozen=True)
class Operand:
    tensor: Tensor
    index: Shape
    """The results of its indexing map."""


@dataclass(frozen=True)
class _Axis:
    """The slice of an axis that a load reads, and the index into that slice once it is expanded."""

    start: Dim
    shape: Shape
    index: Shape
    step: Dim = ONE

    @property
    def stop(self) -> Dim:
        return self.start + (dims.product(self.shape) - 1) * self.step + 1


def as_operand(scope: BlockWriter, load: Scalar, facts: Facts) -> Operand | None:
    x: Tensor = load.data[0]
    index: Shape = load.data[1]
    used = [symbol for i in index for symbol in i.symbols if symbol.args]
    if len(set(used)) < len(used) or not scope.graph.derived.keys().isdisjoint(used):
        return None
    if any(counters(scope.graph, border) for border in load.args):
        return None
    found = [_axis(i, size, facts) for i, size in zip(index, x.shape, strict=True)]
    if len(axes := [axis for axis in found if axis]) < len(found):
        return None

    starts = tuple(axis.start for axis in axes)
    if load.args:
        before = tuple(dims.maximum(-start, 0, facts.ranges) for start in starts)
        after = tuple(
            dims.maximum(axis.stop - size, 0, facts.ranges)
            for axis, size in zip(axes, x.shape, strict=True)
        )
        x = tensors.pad(scope, x, before, after, load.args[0])
        starts = tuple(map(Dim.__add__, starts, before))
    counts = tuple(dims.product(axis.shape) for axis in axes)
    x = tensors.extract_slice(scope, x, starts, counts, tuple(axis.step for axis in axes))
    x = tensors.reshape(scope, x, tuple(size for axis in axes for size in axis.shape))
    return Operand(x, tuple(i for axis in axes for i in axis.index))


def _axis(index: Dim, size: Dim, facts: Facts) -> _Axis | None:
    start, strides = index, dict[Atom, Dim]()
    for loop in sorted((symbol for symbol in index.symbols if symbol.args), key=str):
        if (parts := start.split(loop)) is None or not is_size(parts[0]):
            return None
        strides[loop], start = parts
    if not strides:
        # A load from an empty tensor is never reached, but a slice of it would be.
        is_inside = all(map(facts.proves, inside([start], [size])))
        return _Axis(start, (ONE,), (ZERO,)) if is_inside else None
    if digits := _digits(strides):
        return _Axis(start, extents(digits), tuple(loop.dim for loop in digits))
    if any((stride.constant or 0) <= 0 for stride in strides.values()):
        return None
    if len(strides) == 1:
        ((loop, step),) = strides.items()
        return _Axis(start, loop.args, (loop.dim,), step)
    if not all(facts.proves(at_least(count, 1)) for count in extents(strides)):
        return None
    span = sum((stride * (loop.args[0] - 1) for loop, stride in strides.items()), ONE)
    return _Axis(start, (span,), (index - start,))


def _digits(strides: dict[Atom, Dim]) -> list[Atom] | None:
    """The loops from the outermost on, if together they count through a range in row-major order."""
    digits: list[Atom] = []
    while len(digits) < len(strides):
        stride = dims.product(extents(digits))
        if (loop := next((c for c in strides if strides[c] == stride), None)) is None:
            return None
        digits.insert(0, loop)
    return digits
