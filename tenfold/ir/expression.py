"""The graph of scalar expressions that `element` functions build. Lowering and the export to linalg share it.

It adds these kinds of node to those of scalar.py:

    load     data: a place, which lists its `dims`
    store    data: a place; args: the value
    choose   data: conditions; args: the two sides
    reduce   data: Reducer; args: the term
    pinned   an SSA value that is in the IR already. data: that, or an atom of the scope that holds it
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from tenfold.ir import dtypes, scalar
from tenfold.ir.dtypes import DType
from tenfold.ir.scalar import Index, Operand, Scalar
from tenfold.shapes import dims
from tenfold.shapes.dims import Atom, Dim, DimLike, Ranges
from tenfold.shapes.facts import Condition, at_least

Combiner = Literal["sum", "prod", "max", "min", "larger"]
"""`larger` is a maximum that may drop a NaN."""

Counters = tuple[Atom, ...]


@dataclass(frozen=True)
class Reducer:
    kind: Combiner
    counters: Counters


def extent(counter: Atom) -> Dim:
    return counter.args[0]


def identity(kind: Combiner, dtype: DType) -> Scalar:
    low, high = dtypes.limits(dtype)
    return scalar.constant({"sum": 0, "prod": 1, "min": high}.get(kind, low), dtype)


def combine(kind: Combiner, total: Scalar, term: Scalar) -> Scalar:
    if kind in ("max", "min"):
        return (scalar.maximum if kind == "max" else scalar.minimum)(term, total)
    return scalar.apply({"sum": "add", "prod": "mul"}.get(kind, kind), total, term)


def reduction(kind: Combiner, counters: Sequence[Atom], term: Scalar) -> Scalar:
    if any(extent(counter) == 0 for counter in counters):
        return identity(kind, term.dtype)
    reducer = Reducer(kind, tuple(counters))
    return Scalar.get("reduce", term.dtype, (term,), reducer) if counters else term


def decide(condition: Condition, ranges: Ranges = dims.NO_RANGES) -> bool | None:
    """The truth of a condition on indices, if their ranges settle it."""
    slack = condition.slack
    if condition.relation == "==":
        return None if slack.constant is None else slack == 0
    if dims.is_nonnegative(slack, ranges):
        return True
    return False if dims.is_nonnegative(-slack - 1, ranges) else None


def choice(
    conditions: Sequence[Condition],
    then: Callable[[], Scalar],
    otherwise: Callable[[], Operand],
    ranges: Ranges = dims.NO_RANGES,
) -> Scalar:
    """The node that is `then()` where all conditions hold, and else `otherwise()`. A side that
    the ranges of the indices rule out is not built."""
    tests = [
        at_least(side, 0)
        for test in conditions
        for side in ([test.slack, -test.slack] if test.relation == "==" else [test.slack])
    ]
    truths = [decide(test, ranges) for test in tests]
    if all(truths):
        return then()
    second = otherwise()
    if False in truths:
        return second if isinstance(second, Scalar) else scalar.constant(second, then().dtype)
    first = then()
    open_ = tuple(test for test, truth in zip(tests, truths, strict=True) if truth is None)
    return Scalar.get("choose", first.dtype, (first, scalar.lift(second, first.dtype)), open_)


def inside(index: Index, shape: Sequence[Dim]) -> list[Condition]:
    """The conditions that an index lies inside a shape."""
    pairs = zip(index, shape, strict=True)
    return [at_least(side, 0) for i, size in pairs for side in (i, size - 1 - i)]


def pinned(value: object, dtype: DType) -> Scalar:
    return Scalar.get("pinned", dtype, data=value)


def widened(value: Scalar) -> Scalar:
    """The value in the type that it is computed in: a half becomes f32."""
    return value.to(dtypes.computed_in(value.dtype))


def narrowed(value: Scalar, dtype: DType) -> Scalar:
    """`value` as it is stored. A half that was only widened is that half again."""
    if value.kind == "cast" and value.args[0].dtype == dtype and widened(value.args[0]) is value:
        return value.args[0]
    return value.to(dtype)


def own_dims(node: Scalar) -> Sequence[Dim]:
    """The dims in the node itself, as opposed to those in its arguments."""
    match node.kind:
        case "load" | "store":
            return node.data.dims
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
    *("pow", "rem", "exp2", "expm1", "log1p", "tan", "asin", "acos", "atan"),
    *("sinh", "cosh", "asinh", "acosh", "atanh"),
}


def work(node: Scalar) -> int:
    """Roughly how many instructions a node takes, without its arguments."""
    return 100 if node.kind in _LANE_BY_LANE else _WORK.get(node.kind, 1)


def _largest(value: Scalar) -> float:
    """A bound on an integer that cannot be negative, if its form shows one, and else infinity."""
    if value.kind == "cast" and value.args[0].dtype == dtypes.BOOL:
        return 1
    if value.kind == "smaller" and value.dtype.kind == "u":
        return min((int(x.value) for x in value.args if x.kind == "constant"), default=math.inf)
    return math.inf


class Graph:
    """The expressions of one function."""

    def __init__(self) -> None:
        self.derived: dict[Atom, Scalar] = {}
        """The node behind each symbol that stands for data, such as a gather's index."""
        self._positions: dict[tuple[Scalar, Dim], Dim] = {}
        self._pure: dict[Scalar, bool] = {}
        self._free: dict[Scalar, frozenset[Atom]] = {}

    def position(self, value: Scalar, below: DimLike, symbol: Callable[[], Dim]) -> Dim:
        """An integer as an index, which is checked at run time. `symbol` names a new one."""
        is_safe = _largest(value) < dims.dim(below).bounds()[0]
        key = value, below = value.to(dtypes.I64), dims.dim(below)
        if key not in self._positions:
            valid = value.bits_as(dtypes.U64) < scalar.size(below, dtypes.U64)
            safe = scalar.check(valid, scalar.where(valid, value, 0), "an index is out of range")
            self._positions[key] = symbol()
            self.derived[self._positions[key].atoms[0]] = value if is_safe else safe
        return self._positions[key]

    def positions(self, node: Scalar) -> list[Scalar]:
        """The data behind the symbols in a node's own dims."""
        symbols = (atom for value in own_dims(node) for atom in value.symbols)
        return [self.derived[a] for a in sorted(symbols, key=str) if a in self.derived]

    def symbols(self, value: Dim) -> frozenset[Atom]:
        """The symbols of a dim, and those that the data behind any of them depends on."""
        data = (self.derived[atom] for atom in value.symbols if atom in self.derived)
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
                parts = dict.fromkeys([*node.args, *self.positions(node)])
                fresh = [part for part in parts if part not in seen]
                seen.update(fresh)
                stack += fresh

    def is_pure(self, node: Scalar) -> bool:
        """Whether it is arithmetic on indices and constants alone, which is safe to do anywhere."""
        if (known := self._pure.get(node)) is None:
            known = self._pure[node] = (
                node.kind not in ("load", "store", "check", "choose", "reduce", "pinned")
                and all(value.symbols.isdisjoint(self.derived) for value in own_dims(node))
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

    def over(
        self,
        factors: Sequence[Sequence[Dim]],
        counter: Callable[[int, int, Dim], Atom],
        build: Callable[[Index], Sequence[Scalar]],
        most: int,
    ) -> tuple[Counters, Sequence[Scalar]]:
        """Builds expressions at an index that has one counter for each factor of each axis.

        A factor is split in two wherever that spares an index a division, up to `most` counters. That
        is how a nest passes through a reshape. `counter` takes the axis, the factor's number and its size.
        """
        split = [list(axis) for axis in factors]
        while True:
            axes = [[counter(a, f, n) for f, n in enumerate(axis)] for a, axis in enumerate(split)]
            nodes = build([_row_major(axis) for axis in axes])
            places = {c: (a, f) for a, axis in enumerate(axes) for f, c in enumerate(axis)}
            found = next(self._splits(nodes, tuple(places)), None) if len(places) < most else None
            if found is None:
                return tuple(places), nodes
            axis, number = places[found[0]]
            split[axis][number : number + 1] = found[1:]

    def _splits(
        self, nodes: Sequence[Scalar], counters: Counters
    ) -> Iterator[tuple[Atom, Dim, Dim]]:
        """Each counter that is divided by a factor of its extent, with both factors."""
        atoms = [a for node in self.walk(nodes) for d in own_dims(node) for a in d.atoms]
        for atom in atoms:
            if atom.kind == "symbol" or atom.symbols.isdisjoint(counters):
                continue
            atoms += [inner for arg in atom.args for inner in arg.atoms]
            if atom.kind != "floordiv":
                continue
            numerator, divisor = atom.args
            for counter in counters:
                if (parts := numerator.split(counter)) is None or parts[0] == 0:
                    continue
                inner, rest = dims.divide(divisor, parts[0])
                if rest == 0 and inner != 1 and dims.is_nonnegative(inner):
                    outer, rest = dims.divide(extent(counter), inner)
                    if rest == 0 and outer != 1:
                        yield counter, outer, inner


def _row_major(counters: Sequence[Atom]) -> Dim:
    position = dims.ZERO
    for counter in counters:
        position = position * extent(counter) + (0 if extent(counter) == 1 else counter.dim)
    return position
