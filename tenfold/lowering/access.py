"""How an op reads its operands, found by running its `element` function on a probe."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from xdsl.ir import SSAValue

from tenfold.dialects import nn
from tenfold.dialects.nn.movement import linearize
from tenfold.ir import dtypes, scalar
from tenfold.ir.expression import Graph, Reducer, work
from tenfold.ir.scalar import ElementBuilder, Index, Operand, Reduction, Scalar
from tenfold.lowering.builders.compose import element_of
from tenfold.lowering.nominal import Nominal
from tenfold.shapes import dims
from tenfold.shapes.dims import Atom, Dim, DimLike
from tenfold.shapes.facts import Condition, Facts


@dataclass(frozen=True)
class Read:
    operand: int
    times: float
    """How many elements are read for each element of the result."""
    pointwise: bool = False
    """Whether the row-major position in the operand is that in the result."""


@dataclass
class Access:
    reads: list[Read] = field(default_factory=list[Read])
    work: int = 0
    """Arithmetic for each element; 0 for an op that only moves data."""
    reduces: bool = False
    branches: bool = False
    strides: bool = False
    """Whether walking the result in order jumps through an operand, as a transpose does."""
    gathers: bool = False
    """Whether data decides where it reads."""


def access_of(op: nn.Op, facts: Facts, nominal: Nominal) -> Access:
    probe = _Probe(op, facts, nominal)
    value = element_of(op, probe, probe.position)
    probe.record(probe.loads.pop(), nominal(op.result.type.size))
    nodes = Graph().walk([value])
    probe.access.work += sum(work(n) for n in nodes if n.kind not in ("probe", "choice", "size"))
    return probe.access


def pointwise_producers(value: nn.Value, facts: Facts, nominal: Nominal) -> Iterator[nn.Op]:
    """The ops of a kernel, last first, whose elements reach `value` only at their own position."""
    pointwise, elsewhere = {value}, set[nn.Value]()
    op = nn.producer(value)
    while isinstance(op, nn.Op):
        is_reached = len(op.results) == 1 and op.result in pointwise - elsewhere
        if is_reached:
            yield op
        if is_reached and op.has("element"):
            for read in access_of(op, facts, nominal).reads:
                (pointwise if read.pointwise else elsewhere).add(op.tensors[read.operand])
        else:
            elsewhere.update(op.tensors)
        op = op.prev_op


class _Probe(ElementBuilder):
    def __init__(self, op: nn.Op, facts: Facts, nominal: Nominal) -> None:
        self.op, self.facts, self.nominal = op, facts, nominal
        self.access = Access()
        self.counters: set[Atom] = set()
        self.position = self._counters(op.result.type.shape)
        self.loads: list[dict[tuple[nn.Value, dims.Shape], None]] = [{}]
        """The loads of the element itself, and then those of each reduction that is open."""

    def _counters(self, extents: Sequence[DimLike]) -> list[Dim]:
        first = len(self.counters)
        made = [dims.symbol(f"probe {first + i}", size) for i, size in enumerate(extents)]
        self.counters.update(symbol.atoms[0] for symbol in made)
        return [
            dims.ZERO if size == 1 else symbol for symbol, size in zip(made, extents, strict=True)
        ]

    def record(self, loads: dict[tuple[nn.Value, dims.Shape], None], times: int) -> None:
        result, size = self.op.result.type, self.nominal(self.op.result.type.size)
        innermost = next((i.symbols for i in reversed(self.position) if i != 0), frozenset[Atom]())
        parts = sum(self.nominal(x.type.size) for x in self.op.tensors)
        for tensor, index in loads:
            pointwise = (
                not self.access.reduces
                and tensor.type.size == result.size
                and linearize(index, tensor.type.shape) == linearize(self.position, result.shape)
            )
            # The inputs of a concat are each read for their own part alone.
            share = (
                self.nominal(tensor.type.size) / size
                if self.op.moves_data and parts == size
                else times / size
            )
            self.access.reads.append(Read(self.op.tensors.index(tensor), share, pointwise))
            last = next((i for i in reversed(index) if i.symbols & self.counters), None)
            reaches = any(innermost & i.symbols for i in index)
            self.access.strides |= (
                reaches and last is not None and innermost.isdisjoint(last.symbols)
            )

    def load(self, tensor: SSAValue, index: Index, outside: Operand | None = None) -> Scalar:
        if tensor not in self.op.tensors:
            raise TypeError("only operands can be loaded")
        operand = self.op.tensors[self.op.tensors.index(tensor)]
        if len(index) != operand.type.rank:
            raise TypeError(f"{len(index)} indices for a tensor of rank {operand.type.rank}")
        self.loads[-1][operand, dims.shape_of(index)] = None
        return Scalar.get(
            "probe", dtypes.computed_in(operand.type.dtype), data=(operand, tuple(index))
        )

    def reduce(
        self, kind: Reduction, extents: Sequence[DimLike], term: Callable[[Index], Scalar]
    ) -> Scalar:
        self.access.reduces = True
        self.loads.append({})
        value = term(self._counters(extents))
        loads = self.loads.pop()
        used = {atom for _, index in loads for i in index for atom in i.symbols} & self.counters
        self.record(loads, math.prod(self.nominal(atom.args[0]) for atom in used))
        return Scalar.get("reduce", value.dtype, (value,), Reducer(kind, ()))

    def choose(
        self,
        conditions: Sequence[Condition],
        then: Callable[[], Scalar],
        otherwise: Callable[[], Operand],
    ) -> Scalar:
        self.access.branches = True
        first = then()
        return Scalar.get("choice", first.dtype, (first, scalar.lift(otherwise(), first.dtype)))

    def index(self, position: Scalar, extent: DimLike) -> Dim:
        self.access.work += 2
        self.access.gathers |= any(node.kind == "probe" for node in Graph().walk([position]))
        return dims.symbol(f"data {self.access.work}", extent)
