"""Decides where in a function each node of an expression is emitted.

A node is emitted once, in the outermost scope that defines all it depends on.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from tenfold.dialects import loop
from tenfold.ir.expression import Graph
from tenfold.ir.scalar import Scalar
from tenfold.lowering.builders.function import FunctionBuilder
from tenfold.shapes.dims import Atom, Dim

T = TypeVar("T")
V = TypeVar("V")


class Placer(ABC, Generic[V]):
    """Emits each node once, as far out of the loops as it can. `V` is what an emitted node becomes."""

    def __init__(self, code: FunctionBuilder, graph: Graph) -> None:
        self.code, self.graph = code, graph

    @abstractmethod
    def build(self, node: Scalar) -> V:
        """Emits a node for the first time, in the current scope."""

    @abstractmethod
    def scalar(self, node: Scalar) -> loop.Value:
        """Emits a node that has a single value."""

    def emit(self, node: Scalar) -> V:
        return self.once(
            node, self.graph.free(node), lambda: self.build(node), self.graph.is_pure(node)
        )

    def _depth(self, symbols: frozenset[Atom], pure: bool) -> tuple[int, int]:
        """The outermost scope whose values can be reused, and that in which a new one can go."""
        scopes = self.code.scopes
        place = None
        for depth in range(len(scopes) - 1, 0, -1):
            scope = scopes[depth]
            if scope.fence == "values" or not symbols.isdisjoint(scope.defines):
                return depth, place or depth
            if scope.fence == "hoisting" or (scope.fence == "effects" and not pure):
                place = place or depth
        return 0, place or 0

    def once(
        self, key: Hashable, symbols: frozenset[Atom], build: Callable[[], T], pure: bool = False
    ) -> T:
        """Calls `build` in the outermost scope that `symbols` allow, and remembers it under `key`.

        If a scope in reach has the key already, its result is returned instead.
        """
        scopes = self.code.scopes
        first, place = self._depth(symbols, pure)
        for scope in scopes[first:]:
            if key in scope.emitted:
                return scope.emitted[key]
        self.code.scopes = scopes[: place + 1]
        result = scopes[place].emitted[key] = build()
        self.code.scopes = scopes
        return result

    def dim(self, value: Dim) -> Dim:
        """`value`, with each symbol that stands for a loaded index replaced by a `loop.bind` of that."""
        names: dict[str, Dim] = {}
        for atom in sorted(value.symbols.intersection(self.graph.derived), key=str):
            data = self.graph.derived[atom]
            names[atom.name] = self.once(
                atom,
                self.graph.free(data),
                lambda data=data: self.code.bind("at", self.scalar(data)),
            )
        return value.substitute(names)

    def stated(self, value: Dim) -> Dim:
        """`value` ready to be put into an op: its loaded indices bound, and its symbols renamed."""
        return self.code.dim(self.dim(value))
