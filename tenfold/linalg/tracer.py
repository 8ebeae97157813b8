"""Runs an op's `element` on tensors, which gives an expression of tenfold/ir/expression.py.

Its loads read a `Cell`. One that may lie outside its tensor has the value there as an argument.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from tenfold.dialects import nn
from tenfold.ir import dtypes, scalar
from tenfold.ir.dtypes import BOOL
from tenfold.ir.expression import (
    Graph,
    choice,
    decide,
    extent,
    inside,
    narrowed,
    reduction,
    widened,
)
from tenfold.ir.scalar import ElementBuilder, Index, Operand, Reduction, Scalar
from tenfold.linalg.types import Tensor
from tenfold.shapes import dims
from tenfold.shapes.dims import Atom, Dim, DimLike, Shape
from tenfold.shapes.facts import Condition, Facts


class Cell(NamedTuple):
    tensor: Tensor
    dims: Shape


def counter(name: str, below: DimLike) -> Atom:
    return Atom.get("symbol", (dims.dim(below),), name)


def extents(loops: Iterable[Atom]) -> Shape:
    return tuple(map(extent, loops))


def index_of(loops: Iterable[Atom]) -> Shape:
    return tuple(dims.ZERO if extent(loop) == 1 else loop.dim for loop in loops)


def is_size(value: Dim) -> bool:
    """Whether a dim depends on no counter and no data."""
    return not any(symbol.args for symbol in value.symbols)


def counters(graph: Graph, node: Scalar) -> set[Atom]:
    """The loop counters that a node's value depends on."""
    return {symbol for symbol in graph.free(node) if symbol.args and symbol not in graph.derived}


def load(tensor: Tensor, index: Index, *border: Scalar) -> Scalar:
    return Scalar.get("load", tensor.dtype, border, Cell(tensor, tuple(index)))


def checks(graph: Graph, root: Scalar) -> list[tuple[Scalar, str]]:
    """For each check below `root`, its message and a bool that is true unless it runs and fails."""
    true = scalar.constant(True, BOOL)
    memo: dict[Scalar, list[tuple[Scalar, str]]] = {}

    def where_reached(node: Scalar, part: int, holds: Scalar) -> Scalar:
        if node.kind == "choose":
            return Scalar.get("choose", BOOL, (true, holds) if part else (holds, true), node.data)
        return reduction("min", node.data.counters, holds) if node.kind == "reduce" else holds

    def below(node: Scalar) -> list[tuple[Scalar, str]]:
        if node not in memo:
            found = [check for position in graph.positions(node) for check in below(position)]
            for part, arg in enumerate(node.args):
                found += [(where_reached(node, part, holds), text) for holds, text in below(arg)]
            found += [(node.args[0], node.data)] if node.kind == "check" else []
            memo[node] = list(dict.fromkeys(found))
        return memo[node]

    return below(root)


class Tracer(ElementBuilder):
    """The builder that an op's `element` gets."""

    def __init__(self, graph: Graph, tensors: Mapping[SSAValue, Tensor], facts: Facts) -> None:
        self.graph, self.facts, self._tensors = graph, facts, tensors
        self._depth = 0

    def load(self, tensor: SSAValue, index: Index, outside: Operand | None = None) -> Scalar:
        source, index = self._tensors[tensor], dims.shape_of(index)
        if len(index) != len(source.shape):
            raise TypeError(f"{len(index)} indices for a tensor of rank {len(source.shape)}")
        tests = [] if outside is None else inside(index, source.shape)
        if outside is not None and not all(decide(test, self.facts.ranges) for test in tests):
            border = scalar.lift(outside, dtypes.computed_in(source.dtype))
            stored = narrowed(border, source.dtype)
            if 0 not in source.shape and widened(stored) is border:
                return widened(load(source, index, stored))
            return self.choose(tests, lambda: self.load(tensor, index), lambda: border)
        if 0 in source.shape:
            return widened(scalar.constant(0, source.dtype))  # It is never reached.
        if isinstance(op := nn.producer(tensor), nn.Constant) and op.value.array.size == 1:
            return widened(scalar.constant(op.value.array.flat[0], source.dtype))
        pairs = zip(index, source.shape, strict=True)
        return widened(load(source, [dims.ZERO if size == 1 else i for i, size in pairs]))

    def reduce(
        self, kind: Reduction, extents: Sequence[DimLike], term: Callable[[Index], Scalar]
    ) -> Scalar:
        # Counters are named by their depth, so that equal terms of two reductions are one node.
        loops = [counter(f"r{self._depth + n:03}", size) for n, size in enumerate(extents)]
        self._depth += len(loops)
        value = term(index_of(loops))
        self._depth -= len(loops)
        return reduction(kind, [loop for loop in loops if extent(loop) != 1], value)

    def choose(
        self,
        conditions: Sequence[Condition],
        then: Callable[[], Scalar],
        otherwise: Callable[[], Operand],
    ) -> Scalar:
        return choice(conditions, then, otherwise, self.facts.ranges)

    def index(self, position: Scalar, extent: DimLike) -> Dim:
        return self.graph.position(position, extent, lambda: self.symbol_for_data(extent))

    def symbol_for_data(self, extent: DimLike) -> Dim:
        return dims.symbol(f"p{len(self.graph.derived)}", extent)
