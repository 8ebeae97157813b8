"""Composes the `element` functions of ops into one expression."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from xdsl.ir import SSAValue

from tenfold.dialects import loop, nn
from tenfold.dialects.nn.movement import linearize
from tenfold.ir import dtypes, scalar
from tenfold.ir.declarative import describe
from tenfold.ir.expression import Combiner, Counters, choice, inside, reduction, widened
from tenfold.ir.scalar import ElementBuilder, Index, Operand, Scalar
from tenfold.lowering.builders.function import Address, FunctionBuilder, atom_of
from tenfold.lowering.builders.module import ModuleBuilder
from tenfold.lowering.builders.writer import ExpressionWriter
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, DimLike
from tenfold.shapes.facts import Condition, Facts
from tenfold.support.faults import blame_plugin

Source = Callable[[Index], Scalar]


def row_major(address: Address, shape: dims.Shape) -> Source:
    return lambda index: address[linearize(index, shape)]


def element_of(op: nn.Op, b: ElementBuilder, index: Index) -> Scalar:
    """What an op says that its element is, rounded to its result's type."""
    try:
        value = op.element(b, index)
    except Exception as error:
        blame_plugin(error, type(op), f"{op.name}: 'element'", describe(op.location))
        raise
    return widened(value.to(op.result.type.dtype))


class Composer(FunctionBuilder, ElementBuilder):
    """Builds the expression for an element of a tensor, and so fuses ops.

    A load reads from the source that `provide` gave for the tensor. Without one, it computes the
    element in place, by the `element` function of the tensor's op.
    """

    def __init__(self, module: ModuleBuilder, facts: Facts, taken: Iterable[str] = ()) -> None:
        super().__init__(module, taken)
        self.facts = facts
        self.writer = ExpressionWriter(self)
        self.graph = self.writer.graph
        self.sources: dict[SSAValue, Source] = {}
        self._known: dict[tuple[SSAValue, tuple[Dim, ...]], Scalar] = {}
        self._in_expression = False

    def let(self, hint: str, value: DimLike) -> Dim:
        """An expression has no place for a name, so there a dim stays as it is."""
        return dims.dim(value) if self._in_expression else super().let(hint, value)

    def add(self, op: loop.Op) -> None:
        if self._in_expression and not isinstance(op, loop.View):
            raise TypeError(f"the body of a nest or a reduction can hold no {op.name}")
        super().add(op)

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
            border = scalar.lift(outside, dtypes.computed_in(tensor.type.dtype))
            return self.choose(
                inside(key[1], shape), lambda: self.load(tensor, index), lambda: border
            )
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
            return widened(scalar.constant(op.value.array.flat[0], op.result.type.dtype))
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
        return self.graph.position(position, extent, lambda: self.symbol("data", extent))

    def known_index(self, position: Scalar) -> Dim:
        """An integer as an index, which the caller knows to be in range."""
        symbol = self.symbol("data")
        self.graph.derived[atom_of(symbol)] = position.to(dtypes.I64)
        return symbol

    def over(
        self,
        hint: str,
        extents: Sequence[DimLike],
        build: Callable[[Index], Sequence[Scalar]],
        most: int = 12,
    ) -> tuple[Counters, Sequence[Scalar]]:
        """Builds expressions over new counters. An extent of 1 gets none, and others are split into factors
        until there are `most`."""
        factors = [[dims.dim(size)] if size != 1 else [] for size in extents]
        outer, self._in_expression = self._in_expression, True
        try:
            return self.graph.over(
                factors, lambda _, __, n: atom_of(self.symbol(hint, n)), build, most
            )
        finally:
            self._in_expression = outer
