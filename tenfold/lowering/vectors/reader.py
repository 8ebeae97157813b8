"""Reads scalar ops back into expressions, in which equal computations are one node again."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xdsl.ir import Block, Operation, Region, SSAValue

from tenfold.dialects import loop
from tenfold.dialects.loop.memory import origin
from tenfold.dialects.loop.nests import yielded_scalar
from tenfold.errors import ModelError
from tenfold.ir import scalar
from tenfold.ir.declarative import describe
from tenfold.ir.expression import choice, extent, reduction
from tenfold.ir.scalar import Scalar
from tenfold.lowering.builders.function import Address, atom_of
from tenfold.lowering.vectors.widening import Widener
from tenfold.shapes import dims
from tenfold.shapes.dims import Atom, Dim
from tenfold.shapes.facts import Condition
from tenfold.transforms.rewriter import Decline


def restated(size: Dim, symbols: dict[str, Dim]) -> Dim:
    """`size` in terms of `symbols`. Text does not keep the range of a counter, but those do."""
    other = {a.name: symbols[a.name] for a in size.symbols if symbols.get(a.name, a.dim) != a.dim}
    return size.substitute(other)


NestEmitter = Callable[[loop.Nest, Sequence[Atom], Sequence[Scalar]], loop.NestSchedule | None]
"""Writes the loops of a nest, given its counters and the nodes of an iteration. It returns their
schedule, if one can say what it did, and raises `Decline` if it cannot obey the nest's."""

Schedules = dict[Operation, loop.NestSchedule | None]


def replace_scalar_ops(
    block: Block, emitter: Widener, emit_nest: NestEmitter, outer: dict[str, Dim] | None = None
) -> Schedules:
    """Replaces each nest, reduction and choice. `outer` has the counters around, with their ranges."""
    nominal, outer, chosen = emitter.code.nominal, outer or {}, Schedules()
    for op in list(block.ops):
        assert isinstance(op, loop.Op)
        if isinstance(op, loop.ScalarRoot):
            with emitter.code.replacing(op):
                reader = NestReader(emitter, outer)
                if isinstance(op, loop.Nest):
                    counters, roots = reader.nest(op)
                    if roots and all(extent(counter) != 0 for counter in counters):
                        try:
                            chosen[op] = emit_nest(op, counters, roots)
                        except Decline as decline:
                            message = f"the schedule does not suit this nest: {decline}"
                            raise ModelError(message, describe(op.location)) from None
                else:
                    op.results[0].replace_all_uses_with(emitter.scalar(reader.value(op)))
            continue
        for symbol in op.defined_symbols():
            value = op.value.evaluate(nominal) if isinstance(op, loop.Let) else 0
            nominal[str(symbol.name)] = value
        inner = outer | {
            str(counter.name): dims.symbol(str(counter.name), restated(stop, outer))
            for counter, stop in _counters_of(op)
        }
        for region in op.regions:
            with emitter.expecting(
                op.conditions if isinstance(op, loop.If) and region is op.then else ()
            ):
                chosen |= replace_scalar_ops(region.block, emitter, emit_nest, inner)
    return chosen


def _counters_of(op: loop.Op) -> list[tuple[Dim, Dim]]:
    """The counters of a loop, each with the value that it stays below."""
    match op:
        case loop.For():
            return [(op.counter, op.stop)]
        case loop.Parallel():
            return [(op.counter, op.count)]
        case loop.Grid():
            return [(op.block, op.count), (op.thread, dims.dim(op.threads))]
        case loop.Pipeline():
            return [(op.step, op.count), (op.feeder, dims.dim(op.feeders))]
        case _:
            return []


class NestReader:
    """Reads one nest, or one other op with all that it holds."""

    def __init__(self, emitter: Widener, symbols: dict[str, Dim]) -> None:
        self._emitter, self._code = emitter, emitter.code
        self._symbols = dict(symbols)
        self._nodes: dict[SSAValue, Scalar] = {}
        self._data: dict[Scalar, Dim] = {}
        self._reductions: dict[str, Scalar] = {}
        """For the name of each counter, the reduction that it belongs to."""

    def nest(self, op: loop.Nest) -> tuple[Sequence[Atom], Sequence[Scalar]]:
        """The counters, and the nodes that each iteration must emit in order."""
        counters = self._counters(op.ranges, renamed=False)
        direct = self._block(op.body.block)
        stores = [each for each in op.walk() if isinstance(each, loop.Store)]
        written = [origin(each.buffer) for each in stores]
        # A node is emitted when it is first needed, which for some loads would be after a store.
        # That cannot happen if the only store is the nest's own.
        orders_loads = len(stores) > 1 or not direct
        roots = [
            direct[inner] if inner in direct else self._nodes[inner.results[0]]
            for inner in op.body.block.ops
            if _touches(inner, written, orders_loads)
        ]
        # Equal stores are one node, which must take the place of the last.
        return counters, [
            root for i, root in enumerate(roots, 1) if root.kind != "store" or root not in roots[i:]
        ]

    def _dim(self, size: Dim) -> Dim:
        return restated(size, self._symbols)

    def _counters(self, ranges: Sequence[loop.Range], renamed: bool) -> list[Atom]:
        counters: list[Atom] = []
        for each in ranges:
            name, size = str(each.counter.name), self._dim(each.extent)
            symbol = self._code.symbol(name, size) if renamed else dims.symbol(name, size)
            self._code.nominal[name] = 0
            self._symbols[name] = dims.ZERO if size == 1 else symbol
            counters += [atom_of(symbol)] * (size != 1)
        return counters

    def _block(self, block: Block) -> dict[Operation, Scalar]:
        """Returns the node of each store that stands directly in the block."""
        stores: dict[Operation, Scalar] = {}
        for op in block.ops:
            match op:
                case loop.Store():
                    address = Address(op.buffer, self._dim(op.index))
                    stores[op] = address.write(0, self._operand(op.value))
                case loop.Let():
                    self._symbols[str(op.symbol.name)] = self._dim(op.value)
                case loop.Bind():
                    self._symbols[str(op.symbol.name)] = self._symbol_for(self._operand(op.value))
                case loop.Yield():
                    pass
                case _:
                    self._nodes[op.results[0]] = self.value(op)
        return stores

    def _symbol_for(self, node: Scalar) -> Dim:
        if node not in self._data:
            self._data[node] = self._code.symbol("data")
            self._emitter.graph.derived[atom_of(self._data[node])] = node
        return self._data[node]

    def _operand(self, value: loop.Value) -> Scalar:
        if value not in self._nodes:
            self._nodes[value] = self._emitter.wrap([value])
        return self._nodes[value]

    def _term(self, region: Region) -> Scalar:
        """The node that a region yields, wrapped in the region's stores, which pass their value on."""
        stores = self._block(region.block)
        term = self._operand(yielded_scalar(region))
        for store in stores.values():
            term = store.data.write(0, term)
        return term

    def value(self, op: Operation) -> Scalar:
        assert isinstance(op, loop.Op)
        dtype = op.element.dtype
        match op:
            case loop.Constant():
                return scalar.constant(op.value.array.flat[0], dtype)
            case loop.Size():
                return scalar.size(self._dim(op.value))
            case loop.Load():
                return Scalar.get("load", dtype, data=Address(op.buffer, self._dim(op.index)))
            case loop.Checked():
                return scalar.check(self._operand(op.condition), self._operand(op.value), op.reason)
            case loop.Choose():
                tests = [
                    Condition(self._dim(c.lhs), c.relation, self._dim(c.rhs)) for c in op.conditions
                ]
                return choice(tests, lambda: self._term(op.then), lambda: self._term(op.otherwise))
            case loop.Reduce():
                return self._reduce(op)
            case _:
                assert isinstance(op, loop.Arithmetic)
                kind, args = op.name.removeprefix("loop."), tuple(map(self._operand, op.args))
                return Scalar.get(kind, dtype, args)

    def _reduce(self, op: loop.Reduce, renamed: bool = False) -> Scalar:
        """Reads a reduction. Equal ones keep their counters, and so are one node.

        A different one that reuses a name gets new counters, since it may be emitted inside the first.
        """
        counters = self._counters(op.ranges, renamed)
        node = reduction(op.kind, counters, self._term(op.body))
        if all(self._reductions.setdefault(each.name, node) is node for each in counters):
            return node
        return self._reduce(op, renamed=True)


def _touches(op: Operation, buffers: Sequence[SSAValue], loads: bool) -> bool:
    """Whether `op` stores to one of the buffers or, with `loads`, reads one."""
    accesses = (each for each in op.walk() if isinstance(each, loop.Load | loop.Store))
    return any(
        origin(each.buffer) in buffers and (loads or isinstance(each, loop.Store))
        for each in accesses
    )
