"""Composes the `element` functions of ops into one expression."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from xdsl.ir import SSAValue

from tenfold.dialects import nn
from tenfold.dialects.loop.nests import Combiner
from tenfold.dialects.nn.movement import linearize
from tenfold.errors import Error, ModelError
from tenfold.ir import dtypes, scalar
from tenfold.ir.dtypes import DType
from tenfold.ir.scalar import ElementBuilder, Index, Operand, Scalar
from tenfold.lowering.builders.function import Address, FunctionBuilder, atom_of, decide
from tenfold.lowering.builders.graph import Reducer, extent, own_dims
from tenfold.lowering.builders.module import ModuleBuilder
from tenfold.lowering.builders.writer import Writer
from tenfold.shapes import dims
from tenfold.shapes.dims import Atom, Dim, DimLike
from tenfold.shapes.facts import Condition, Facts, at_least, at_most

Source = Callable[[Index], Scalar]
T = TypeVar("T")


def row_major(address: Address, shape: dims.Shape) -> Source:
    return lambda index: address[linearize(index, shape)]


def element_of(op: nn.Op, b: ElementBuilder, index: Index) -> Scalar:
    """What an op says that its element is, rounded to its result's type."""
    try:
        value = op.element(b, index)
    except Error:
        raise
    except TypeError as error:
        raise ModelError(f"{op.name}.element: {error}") from error
    return value.to(op.result.type.dtype).to(dtypes.computed_in(op.result.type.dtype))


def identity(kind: Combiner, dtype: DType) -> Scalar:
    low, high = dtypes.limits(dtype)
    return scalar.constant({"sum": 0, "prod": 1, "min": high}.get(kind, low), dtype)


def reduction(kind: Combiner, counters: Sequence[Atom], term: Scalar) -> Scalar:
    if any(extent(counter) == 0 for counter in counters):
        return identity(kind, term.dtype)
    reducer = Reducer(kind, tuple(counters))
    return Scalar.get("reduce", term.dtype, (term,), reducer) if counters else term


def choice(
    conditions: Sequence[Condition], then: Callable[[], Scalar], otherwise: Callable[[], Operand]
) -> Scalar:
    """A side that the ranges of the indices rule out is not built."""
    tests = [
        at_least(side, 0)
        for test in conditions
        for side in ([test.slack, -test.slack] if test.relation == "==" else [test.slack])
    ]
    truths = [decide(test) for test in tests]
    if all(truths):
        return then()
    second = otherwise()
    if False in truths:
        return second if isinstance(second, Scalar) else scalar.constant(second, then().dtype)
    first = then()
    open_ = tuple(test for test, truth in zip(tests, truths, strict=True) if truth is None)
    return Scalar.get("choose", first.dtype, (first, scalar.lift(second, first.dtype)), open_)


class Composer(FunctionBuilder, ElementBuilder):
    """Loading a value that nobody has provided computes it from the `element` of its op."""

    def __init__(self, module: ModuleBuilder, facts: Facts, taken: Iterable[str] = ()) -> None:
        super().__init__(module, taken)
        self.facts = facts
        self.writer = Writer(self)
        self.graph = self.writer.graph
        self.sources: dict[SSAValue, Source] = {}
        self._known: dict[tuple[SSAValue, tuple[Dim, ...]], Scalar] = {}
        self._indices: dict[tuple[Scalar, Dim], Dim] = {}

    def provide(self, value: SSAValue, source: Source) -> None:
        self.sources[value] = source
        self._known.clear()

    def withdraw(self, value: SSAValue) -> None:
        self.sources.pop(value, None)
        self._known.clear()

    def load(self, tensor: SSAValue, index: Index, outside: Operand | None = None) -> Scalar:
        assert isinstance(tensor.type, nn.TensorType)
        shape, key = tensor.type.shape, (tensor, dims.shape_of(index))
        if len(index) != len(shape):
            raise TypeError(f"{len(index)} indices for a tensor of rank {len(shape)}")
        if outside is not None:
            pairs = zip(key[1], shape, strict=True)
            inside = [test for i, size in pairs for test in (at_least(i, 0), at_most(i, size - 1))]
            border = scalar.lift(outside, dtypes.computed_in(tensor.type.dtype))
            return self.choose(inside, lambda: self.load(tensor, index), lambda: border)
        if 0 in shape:
            return scalar.constant(0, dtypes.computed_in(tensor.type.dtype))  # Never reached.
        key = tensor, tuple(dims.ZERO if n == 1 else i for i, n in zip(key[1], shape, strict=True))
        if key not in self._known:
            self._known[key] = self._compute(*key)
        return self._known[key]

    def _compute(self, tensor: SSAValue, index: Index) -> Scalar:
        if tensor in self.sources:
            return self.sources[tensor](index)
        op = nn.producer(tensor)
        assert op is not None
        if isinstance(op, nn.Constant):
            dtype = op.result.type.dtype
            return scalar.constant(op.value.array.flat[0], dtype).to(dtypes.computed_in(dtype))
        return element_of(op, self, index)

    def reduce(self, kind: Combiner, extents: Sequence[DimLike], term: Source) -> Scalar:
        counters, (value,) = self.over("r", extents, lambda index: [term(index)])
        return reduction(kind, counters, value)

    def choose(
        self,
        conditions: Sequence[Condition],
        then: Callable[[], Scalar],
        otherwise: Callable[[], Operand],
    ) -> Scalar:
        return choice(conditions, then, otherwise)

    def index(self, position: Scalar, extent: DimLike) -> Dim:
        key = position.to(dtypes.I64), dims.dim(extent)
        if key not in self._indices:
            valid = key[0].bits_as(dtypes.U64) < scalar.size(extent, dtypes.U64)
            safe = scalar.check(valid, scalar.where(valid, key[0], 0), "an index is out of range")
            symbol = self._indices[key] = self.symbol("data", extent)
            self.derived[atom_of(symbol)] = safe
        return self._indices[key]

    def over(
        self, hint: str, extents: Sequence[DimLike], build: Callable[[Index], Sequence[Scalar]]
    ) -> tuple[tuple[Atom, ...], Sequence[Scalar]]:
        """Builds expressions over new counters, one for each extent but 1.

        An extent is split into factors wherever that spares an index a division, which is how a
        nest passes through a reshape.
        """
        factors = [[dims.dim(size)] if size != 1 else [] for size in extents]
        while True:
            counters = [[atom_of(self.symbol(hint, size)) for size in axis] for axis in factors]
            index = [
                linearize([c.dim for c in axis], tuple(map(extent, axis))) for axis in counters
            ]
            nodes = build(index)
            places = {c: (a, f) for a, axis in enumerate(counters) for f, c in enumerate(axis)}
            split = next(self._splits(nodes, places), None) if len(places) < 12 else None
            if split is None:
                return tuple(places), nodes
            (axis, position), outer, inner = split
            factors[axis][position : position + 1] = outer, inner

    def _splits(
        self, nodes: Sequence[Scalar], places: dict[Atom, T]
    ) -> Iterator[tuple[T, Dim, Dim]]:
        atoms = [a for node in self.graph.walk(nodes) for d in own_dims(node) for a in d.atoms]
        for atom in atoms:
            if atom.kind == "symbol" or atom.symbols.isdisjoint(places):
                continue
            atoms += [inner for arg in atom.args for inner in arg.atoms]
            if atom.kind != "floordiv":
                continue
            numerator, divisor = atom.args
            for counter, place in places.items():
                if (parts := numerator.split(counter)) is None or parts[0] == 0:
                    continue
                inner, rest = dims.divide(divisor, parts[0])
                if rest == 0 and inner != 1 and dims.is_nonnegative(inner):
                    outer, rest = dims.divide(extent(counter), inner)
                    if rest == 0 and outer != 1:
                        yield place, outer, inner
