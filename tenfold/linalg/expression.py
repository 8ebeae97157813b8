"""Records what an op's `element` computes, as one scalar expression over loop counters.

Beside the nodes of `tenfold.ir.scalar`, an expression has these:

| Kind   | Arguments                    | Data                                  |
|--------|------------------------------|---------------------------------------|
| load   | the value outside it, if any | a tensor and an index                 |
| reduce | the term                     | a `Reduction` and its counters        |
| choose | both sides                   | dims, none negative on the first side |
| value  |                              | an SSA value that is already computed |
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from weakref import WeakKeyDictionary

from xdsl.ir import SSAValue

from tenfold.dialects import nn
from tenfold.ir import dtypes, scalar
from tenfold.ir.dtypes import BOOL, I64, U64, DType
from tenfold.ir.scalar import ElementBuilder, Index, Operand, Reduction, Scalar
from tenfold.linalg.types import Tensor
from tenfold.shapes import dims
from tenfold.shapes.dims import Atom, Dim, DimLike, Shape
from tenfold.shapes.facts import Condition, Facts

Counters = tuple[Atom, ...]


class Position(Atom):
    """An index that is computed from data."""

    def __init__(self, name: str, value: Scalar, below: Dim) -> None:
        super().__init__("symbol", (below,), name)
        self.value = value


def counter(name: str, below: DimLike) -> Atom:
    return Atom.get("symbol", (dims.dim(below),), name)


def extents(loops: Iterable[Atom]) -> Shape:
    return tuple(loop.args[0] for loop in loops)


def index_of(loops: Iterable[Atom]) -> Shape:
    return tuple(dims.ZERO if loop.args[0] == 1 else loop.dim for loop in loops)


def is_size(value: Dim) -> bool:
    """Whether a dim depends on no counter and no position."""
    return not any(symbol.args for symbol in value.symbols)


def load(tensor: Tensor, index: Index, *border: Scalar) -> Scalar:
    return Scalar.get("load", tensor.dtype, border, (tensor, tuple(index)))


def reduction(kind: Reduction, loops: Counters, term: Scalar) -> Scalar:
    return Scalar.get("reduce", term.dtype, (term,), (kind, loops)) if loops else term


def choice(slacks: Shape, then: Scalar, otherwise: Scalar) -> Scalar:
    return Scalar.get("choose", then.dtype, (then, otherwise), slacks) if slacks else then


def known(value: SSAValue, dtype: DType) -> Scalar:
    return Scalar.get("value", dtype, data=value)


def identity(kind: Reduction, dtype: DType) -> Scalar:
    lowest, highest = dtypes.limits(dtype)
    return scalar.constant({"sum": 0, "prod": 1, "max": lowest, "min": highest}[kind], dtype)


def combine(kind: Reduction, total: Scalar, term: Scalar) -> Scalar:
    if kind in ("sum", "prod"):
        return total + term if kind == "sum" else total * term
    return scalar.maximum(total, term) if kind == "max" else scalar.minimum(total, term)


def widened(value: Scalar) -> Scalar:
    return value.to(dtypes.computed_in(value.dtype))


def narrowed(value: Scalar, dtype: DType) -> Scalar:
    """`value` as it is stored. A half that was only widened is that half again."""
    if value.kind == "cast" and value.args[0].dtype == dtype and widened(value.args[0]) is value:
        return value.args[0]
    return value.to(dtype)


def margins(index: Index, shape: Shape) -> Shape:
    """Dims that are all at least 0 where `index` lies inside `shape`."""
    return tuple(side for i, size in zip(index, shape, strict=True) for side in (i, size - 1 - i))


def own_dims(node: Scalar) -> Shape:
    match node.kind:
        case "size":
            return (node.data,)
        case "load":
            return node.data[1]
        case "reduce":
            return extents(node.data[1])
        case "choose":
            return node.data
        case _:
            return ()


def _own_symbols(node: Scalar) -> list[Atom]:
    return sorted({s for size in own_dims(node) for s in size.symbols}, key=lambda s: s.key)


def positions(node: Scalar) -> list[Scalar]:
    """The values of the positions in a node's own dims."""
    return [symbol.value for symbol in _own_symbols(node) if isinstance(symbol, Position)]


def walk(root: Scalar) -> Iterator[Scalar]:
    seen, waiting = {root}, [root]
    while waiting:
        yield (node := waiting.pop())
        new = [part for part in dict.fromkeys((*node.args, *positions(node))) if part not in seen]
        seen.update(new)
        waiting += new


_COUNTERS: WeakKeyDictionary[Scalar, frozenset[Atom]] = WeakKeyDictionary()


def counters(node: Scalar) -> frozenset[Atom]:
    """The counters that a node's value depends on."""
    if node not in _COUNTERS:
        found = {s for s in _own_symbols(node) if s.args and not isinstance(s, Position)}
        found.update(*map(counters, (*node.args, *positions(node))))
        _COUNTERS[node] = frozenset(found).difference(node.data[1] if node.kind == "reduce" else ())
    return _COUNTERS[node]


def checks(root: Scalar) -> list[tuple[Scalar, str]]:
    """For each check below `root`, its message and a bool that is true unless it runs and fails."""
    true = scalar.constant(True, BOOL)
    memo: dict[Scalar, list[tuple[Scalar, str]]] = {}

    def where_reached(node: Scalar, part: int, holds: Scalar) -> Scalar:
        if node.kind == "choose":
            return choice(node.data, *((true, holds) if part else (holds, true)))
        return reduction("min", node.data[1], holds) if node.kind == "reduce" else holds

    def below(node: Scalar) -> list[tuple[Scalar, str]]:
        if node not in memo:
            found = [check for position in positions(node) for check in below(position)]
            for part, arg in enumerate(node.args):
                found += [(where_reached(node, part, holds), text) for holds, text in below(arg)]
            found += [(node.args[0], node.data)] if node.kind == "check" else []
            memo[node] = list(dict.fromkeys(found))
        return memo[node]

    return below(root)


class Tracer(ElementBuilder):
    """The builder that an op's `element` gets."""

    def __init__(self, tensors: Mapping[SSAValue, Tensor], facts: Facts) -> None:
        self.facts = facts
        self._tensors = tensors
        self._positions: dict[tuple[Scalar, Dim], Position] = {}
        self._depth = 0

    def load(self, tensor: SSAValue, index: Index, outside: Operand | None = None) -> Scalar:
        source, index = self._tensors[tensor], dims.shape_of(index)
        if len(index) != len(source.shape):
            raise TypeError(f"{len(index)} indices for a tensor of rank {len(source.shape)}")
        if outside is not None and (slacks := self._unproved(margins(index, source.shape))):
            border = scalar.lift(outside, dtypes.computed_in(source.dtype))
            stored = narrowed(border, source.dtype)
            if 0 not in source.shape and widened(stored) is border:
                return widened(load(source, index, stored))
            return choice(slacks, self.load(tensor, index), border)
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
        if 0 in extents:
            return identity(kind, value.dtype)
        return reduction(kind, tuple(loop for loop in loops if loop.args[0] != 1), value)

    def choose(
        self,
        conditions: Sequence[Condition],
        then: Callable[[], Scalar],
        otherwise: Callable[[], Operand],
    ) -> Scalar:
        slacks = self._unproved(
            side
            for test in conditions
            for side in ([test.slack, -test.slack] if test.relation == "==" else [test.slack])
        )
        first = then()
        return choice(slacks, first, scalar.lift(otherwise(), first.dtype)) if slacks else first

    def index(self, position: Scalar, extent: DimLike) -> Dim:
        key = position, extent = position.to(I64), dims.dim(extent)
        if key not in self._positions:
            valid = position.bits_as(U64) < scalar.size(extent, U64)
            safe = scalar.check(valid, scalar.where(valid, position, 0), "an index is out of range")
            self._positions[key] = Position(f"p{len(self._positions)}", safe, extent)
        return self._positions[key].dim

    def _unproved(self, slacks: Iterable[Dim]) -> Shape:
        return tuple(side for side in slacks if not dims.is_nonnegative(side, self.facts.ranges))
