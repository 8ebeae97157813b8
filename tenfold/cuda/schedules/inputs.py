"""Readies a product's input for its feeders, which wait for what they compute but not for what they copy."""

from __future__ import annotations

from dataclasses import dataclass

from tenfold.cuda.builders import KernelBuilder
from tenfold.cuda.distribute.walks import copied
from tenfold.cuda.schedules.tiles import converted, holds_halves
from tenfold.dialects import nn
from tenfold.dialects.nn.movement import linearize, replaced
from tenfold.ir.dtypes import F16, DType
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.compose import Source
from tenfold.lowering.builders.function import atom_of
from tenfold.shapes.dims import Dim, product
from tenfold.shapes.facts import at_most


@dataclass(frozen=True)
class Input:
    load: Source
    exact: Source
    """The elements before any rounding."""
    is_half: bool
    """Whether those are f16 already."""
    dtype: DType
    """The type in which they are best staged."""


def ready_input(
    b: KernelBuilder, value: nn.Value, dtype: DType, axis: int, length: Dim, gathers: bool = False
) -> Input:
    """A prologue with arithmetic is stored as `dtype`, by a grid of its own, with `axis` last and
    padded to `length`. With `gathers`, so is a tensor whose elements along that axis lie apart.
    """
    shape = value.type.shape

    def exact(index: Index) -> Scalar:
        tests = [at_most(index[axis], shape[axis] - 1)] * (length != shape[axis])
        return b.choose(tests, lambda: b.load(value, index), lambda: 0)

    anywhere = [b.symbol("any", size) for size in shape]
    element = b.load(value, anywhere)
    copy, is_half = copied(element), holds_halves(element)
    loads = [node for node in b.graph.walk([element]) if node.kind == "load"]
    strides = [b.graph.stride(load.data.offset, atom_of(anywhere[axis])) for load in loads]
    is_scattered = length != shape[axis] or (len(strides) == 1 and strides[0] not in (None, 0, 1))
    if all(map(_only_moves, b.graph.walk([element]))) and not (gathers and is_scattered):
        return Input(exact, exact, is_half, element.dtype if copy else dtype)

    stored = replaced(shape, axis, length)
    order = sorted(range(len(shape)), key=lambda i: i == axis)
    scratch = b.scratch("input", product(stored), dtype)

    def place(index: Index) -> Dim:
        return linearize([index[i] for i in order], tuple(stored[i] for i in order))

    def load(index: Index) -> Scalar:
        return scratch[place(index)]

    b.nest(stored, lambda i: scratch.write(place(i), converted(exact(i), dtype)), parallel=True)
    return Input(load, exact if dtype == F16 and not is_half else load, is_half, dtype)


def _only_moves(node: Scalar) -> bool:
    is_widened = node.kind == "cast" and node.args[0].kind == "load"
    return is_widened or node.kind in ("load", "choose", "constant")
