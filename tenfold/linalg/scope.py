"""Emits dims and scalar expressions into a block, as `arith`, `scf` and `tensor.extract`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce

from xdsl.dialects import arith, builtin, cf, scf, tensor
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from tenfold.ir import scalar
from tenfold.ir.dtypes import BOOL, F32, I64
from tenfold.ir.expression import (
    Combiner,
    Counters,
    Graph,
    combine,
    decide,
    identity,
    inside,
    pinned,
)
from tenfold.ir.scalar import Scalar
from tenfold.linalg import arithmetic, tracer
from tenfold.linalg.types import INDEX, element_type
from tenfold.shapes import dims
from tenfold.shapes.dims import Atom, Dim, DimLike, Shape
from tenfold.shapes.facts import Condition


class BlockWriter:
    """A block that is being filled, and the values that it can see.

    Sizes and constants go to the end of the outermost block that can hold them. So an op must be
    added after its regions are complete.
    """

    def __init__(
        self, arguments: Iterable[Attribute] = (), parent: BlockWriter | None = None
    ) -> None:
        self.block = Block(arg_types=arguments)
        self.parent = parent
        self.graph: Graph = parent.graph if parent else Graph()
        self.symbols: dict[Atom, SSAValue] = {}
        """The sizes and the counters that this block defines."""
        self.scalars: dict[Scalar, SSAValue] = {}
        self.asserts: bool = parent.asserts if parent else True
        """Whether a check is asserted where it is computed. If not, that has been done before."""
        self._sizes: dict[Dim, SSAValue] = {}

    def add(self, op: Operation) -> SSAValue:
        self.block.add_op(op)
        return op.results[0]

    def region(self, terminator: Operation) -> Region:
        self.block.add_op(terminator)
        return Region(self.block)

    def require(self, holds: SSAValue, message: str) -> None:
        self.block.add_op(cf.AssertOp(holds, message))

    def loop(self, count: Dim, start: Sequence[SSAValue], body: Region) -> Sequence[SSAValue]:
        op = scf.ForOp(self.size(0), self.size(count), self.size(1), start, body)
        self.block.add_op(op)
        return op.results

    def branch(self, condition: SSAValue, then: Region, otherwise: Region) -> Sequence[SSAValue]:
        terminator = then.block.last_op
        assert terminator is not None
        op = scf.IfOp(condition, terminator.operand_types, then, otherwise)
        self.block.add_op(op)
        return op.results

    # Dims

    def size(self, value: DimLike) -> SSAValue:
        """A dim, as an `index`."""
        value = dims.dim(value)
        if self.parent and not any(
            symbol in self.symbols or symbol in self.graph.derived for symbol in value.symbols
        ):
            return self.parent.size(value)
        if value not in self._sizes:
            self._sizes[value] = self._atom(value.atom) if value.atom else self._polynomial(value)
        return self._sizes[value]

    def dynamic_sizes(self, shape: Shape) -> list[SSAValue]:
        return [self.size(size) for size in shape if size.constant is None]

    def holds(self, condition: Condition) -> SSAValue:
        def compare(case: Condition) -> SSAValue:
            predicate = {"==": "eq", ">=": "sge", "<=": "sle"}[case.relation]
            return self._compare(predicate, case.lhs, case.rhs)

        return self._fold(arith.OrIOp, map(compare, condition.cases))

    def _compare(self, predicate: str, a: DimLike, b: DimLike) -> SSAValue:
        return self.add(arith.CmpiOp(self.size(a), self.size(b), predicate))

    def _fold(self, op: Callable[..., Operation], values: Iterable[SSAValue]) -> SSAValue:
        return reduce(lambda a, b: self.add(op(a, b)), values)

    def _polynomial(self, value: Dim) -> SSAValue:
        if value.constant is not None:
            return self.add(arith.ConstantOp(builtin.IntegerAttr(value.constant, INDEX)))
        if len(terms := value.ordered_terms) > 1:
            return self._fold(arith.AddiOp, (self.size(Dim(dict([term]))) for term in terms))
        ((atoms, coefficient),) = terms
        factors = [atom.dim for atom in atoms] + [coefficient] * (coefficient != 1)
        return self._fold(arith.MuliOp, map(self.size, factors))

    def _atom(self, atom: Atom) -> SSAValue:
        if atom in self.graph.derived:
            return self.index(self.graph.derived[atom])
        if atom.kind == "symbol":
            return self.symbols[atom]
        a, b = atom.args[0], atom.args[-1]
        match atom.kind:
            case "min" | "max":
                extreme = arith.MinSIOp if atom.kind == "min" else arith.MaxSIOp
                return self.add(extreme(self.size(a), self.size(b)))
            case "broadcast":
                return self._select(self._compare("eq", a, 1), b, a)
            case "scale":
                return self.index(scalar.floor(scalar.size(a, F32) * float(atom.name)))
            case "floordiv":
                is_unsigned = dims.is_nonnegative(a) and dims.is_nonnegative(b)
                divide = arith.DivUIOp if is_unsigned else arith.FloorDivSIOp
                if dims.is_nonnegative(b - 1):
                    return self.add(divide(self.size(a), self.size(b)))
                by_zero = self._compare("eq", b, 0)
                return self.add(divide(self._select(by_zero, 0, a), self._select(by_zero, 1, b)))

    def _select(self, condition: SSAValue, a: DimLike, b: DimLike) -> SSAValue:
        return self.add(arith.SelectOp(condition, self.size(a), self.size(b)))

    # Scalars

    def index(self, node: Scalar) -> SSAValue:
        return self.add(arith.IndexCastOp(self.scalar(node.to(I64)), INDEX))

    def scalar(self, node: Scalar) -> SSAValue:
        if node.kind == "constant" and self.parent:
            return self.parent.scalar(node)
        if (value := self._seen(node)) is None:
            value = self.scalars[node] = self._compute(node)
        return value

    def _seen(self, node: Scalar) -> SSAValue | None:
        """The node's value, if this block or one around it has computed it. One from outside does
        not count if this block defines a counter of the same name anew."""
        if node in self.scalars or not self.parent:
            return self.scalars.get(node)
        is_same = tracer.counters(self.graph, node).isdisjoint(self.symbols)
        return self.parent._seen(node) if is_same else None

    def _compute(self, node: Scalar) -> SSAValue:
        match node.kind:
            case "pinned":
                return node.data
            case "size":
                return self.add(arith.IndexCastOp(self.size(node.data), builtin.i64))
            case "check":
                if self.asserts:
                    self.require(self.scalar(node.args[0]), node.data)
                return self.scalar(node.args[1])
            case "load":
                source, index = node.data
                if node.args:
                    return self._choose(
                        inside(index, source.shape), tracer.load(source, index), node.args[0]
                    )
                at = [self.size(i) for i in index]
                return self.add(tensor.ExtractOp(source.value, at, element_type(node.dtype)))
            case "choose":
                return self._choose(node.data, *node.args)
            case "reduce":
                kind, loops = node.data.kind, node.data.counters
                start = self.scalar(identity(kind, node.dtype))
                return self._reduce(kind, loops, node.args[0], start)
            case _:
                if (simpler := arithmetic.expanded(node)) is not None:
                    return self.scalar(simpler)
                return self.add(arithmetic.operation(node, [*map(self.scalar, node.args)]))

    def _choose(self, conditions: Sequence[Condition], then: Scalar, otherwise: Scalar) -> SSAValue:
        def side(node: Scalar) -> Region:
            inner = BlockWriter(parent=self)
            return inner.region(scf.YieldOp(inner.scalar(node)))

        tests = [self._compare("sge", each.slack, 0) for each in conditions if not decide(each)]
        holds = self._fold(arith.AndIOp, tests or [self.scalar(scalar.constant(True, BOOL))])
        return self.branch(holds, side(then), side(otherwise))[0]

    def _reduce(self, kind: Combiner, loops: Counters, term: Scalar, total: SSAValue) -> SSAValue:
        if not loops:
            return self.scalar(combine(kind, pinned(total, term.dtype), term))
        inner = BlockWriter([INDEX, total.type], self)
        inner.symbols[loops[0]], so_far = inner.block.args
        body = inner.region(scf.YieldOp(inner._reduce(kind, loops[1:], term, so_far)))
        return self.loop(loops[0].args[0], [total], body)[0]
