"""Questions about scalar expressions: what they depend on and how they walk memory.

Lowering adds these kinds of node to those of `ir.scalar`:

    load     data: Address
    store    data: Address; args: the value
    choose   data: conditions; args: the two sides
    reduce   data: Reducer; args: the term
    pinned   an SSA value that is in the IR already. data: that, or an atom of the scope that holds it
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from tenfold.dialects.loop.nests import Combiner
from tenfold.ir.scalar import Scalar
from tenfold.lowering.builders.function import FunctionBuilder
from tenfold.shapes import dims
from tenfold.shapes.dims import Atom, Dim


@dataclass(frozen=True)
class Reducer:
    kind: Combiner
    counters: tuple[Atom, ...]


def extent(counter: Atom) -> Dim:
    return counter.args[0]


def own_dims(node: Scalar) -> Sequence[Dim]:
    """The dims in the node itself, as opposed to those in its arguments."""
    match node.kind:
        case "load" | "store":
            return [node.data.offset]
        case "size":
            return [node.data]
        case "choose":
            return [condition.slack for condition in node.data]
        case "reduce":
            return [extent(counter) for counter in node.data.counters]
        case _:
            return []


_WORK = {
    "constant": 0, "maximum": 3, "minimum": 3, "div": 4, "sqrt": 4,
    "exp": 16, "sigmoid": 16, "tanh": 14, "erf": 16, "log": 24, "sin": 24, "cos": 24,
}  # fmt: skip
_LANE_BY_LANE = {
    *("pow", "rem", "expm1", "log1p", "tan", "asin", "acos", "atan"),
    *("sinh", "cosh", "asinh", "acosh", "atanh"),
}


def work(node: Scalar) -> int:
    """Roughly how many instructions a node takes, without its arguments."""
    return 100 if node.kind in _LANE_BY_LANE else _WORK.get(node.kind, 1)


class Graph:
    """The expressions of one function."""

    def __init__(self, code: FunctionBuilder) -> None:
        self.code = code
        self._pure: dict[Scalar, bool] = {}
        self._free: dict[Scalar, frozenset[Atom]] = {}

    def symbols(self, value: Dim) -> frozenset[Atom]:
        """The symbols of a dim, and those that the data behind any of them depends on."""
        data = (self.code.derived[atom] for atom in value.symbols if atom in self.code.derived)
        return value.symbols.union(*map(self.free, data))

    def free(self, node: Scalar) -> frozenset[Atom]:
        """The symbols that the node's value depends on."""
        if (known := self._free.get(node)) is None:
            known = frozenset[Atom]().union(
                *map(self.free, node.args), *map(self.symbols, own_dims(node))
            )
            if node.kind == "reduce":
                inner = set(node.data.counters)
                known = frozenset(a for a in known if inner.isdisjoint(self.symbols(a.dim)))
            elif node.kind == "pinned" and isinstance(node.data, Atom):
                known = frozenset([node.data])
            self._free[node] = known
        return known

    def walk(
        self, roots: Iterable[Scalar], enter: Callable[[Scalar], bool] = lambda _: True
    ) -> Iterator[Scalar]:
        """Each node once. The arguments of a node are left out unless `enter` accepts it."""
        stack = list(roots)
        seen = set(stack)
        while stack:
            yield (node := stack.pop())
            if enter(node):
                symbols = (atom for value in own_dims(node) for atom in value.symbols)
                data = [
                    self.code.derived[a] for a in sorted(symbols, key=str) if a in self.code.derived
                ]
                fresh = [arg for arg in dict.fromkeys([*node.args, *data]) if arg not in seen]
                seen.update(fresh)
                stack += fresh

    def is_pure(self, node: Scalar) -> bool:
        """Whether it is arithmetic on indices and constants alone, which is safe to do anywhere."""
        if (known := self._pure.get(node)) is None:
            known = self._pure[node] = (
                node.kind not in ("load", "store", "check", "choose", "reduce", "pinned")
                and all(value.symbols.isdisjoint(self.code.derived) for value in own_dims(node))
                and all(map(self.is_pure, node.args))
            )
        return known

    def stride(self, value: Dim, counter: Atom) -> Dim | None:
        """How much `value` grows with each step of `counter`, if that is the same for all steps."""
        if counter not in self.symbols(value):
            return dims.ZERO
        parts = value.split(counter)
        if parts is None or any(counter in self.symbols(part) for part in parts):
            return None
        return parts[0]
