"""Writes scalar expressions as IR, an op for each node. `vectors/reader.py` does the reverse."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Block, Region

from tenfold.dialects import loop
from tenfold.ir.expression import Graph, extent
from tenfold.ir.scalar import Scalar
from tenfold.lowering.builders.function import BuilderScope, Fence, FunctionBuilder
from tenfold.lowering.builders.placement import Placer
from tenfold.shapes.dims import Atom, Dim
from tenfold.shapes.facts import at_least


class ExpressionWriter(Placer[loop.Value]):
    def __init__(self, code: FunctionBuilder) -> None:
        super().__init__(code, Graph())
        self._statement: BuilderScope | None = None
        self.kept: dict[Scalar, Scalar] = {}
        """The nodes that were computed earlier, each with one that fetches its value."""

    def scalar(self, node: Scalar) -> loop.Value:
        return self.emit(node)

    def statement(self, node: Scalar) -> loop.Value:
        """Emits a node here and now, and reuses nothing that was computed before."""
        with self.code.enter(BuilderScope(self.code.scopes[-1].block, "values")) as self._statement:
            return self.emit(node)

    def size(self, size: Dim) -> Dim:
        """`size`, with the data that it depends on computed here and now."""
        with self.code.enter(BuilderScope(self.code.scopes[-1].block, "values")) as self._statement:
            return self.dim(size)

    def nest(
        self,
        counters: Sequence[Atom],
        stores: Sequence[Scalar],
        parallel: bool = False,
        schedule: loop.NestSchedule | None = None,
    ) -> None:
        """Adds a `loop.nest`. Its stores come last, so each load sees memory as it was before them."""
        ranges = tuple(loop.Range(c.dim, self.code.dim(self.size(extent(c)))) for c in counters)
        with self.code.enter(_scope(counters, "values")) as body:
            for store in stores:
                self.emit(store.args[0])
                self.dim(store.data.offset)
            for store in stores:
                self.emit(store)
        if parallel:
            self.code.dim(loop.THREADS)
        self.code.add(loop.Nest(ranges, Region(body.block), parallel, schedule))

    def _region(self, term: Scalar, fence: Fence, counters: Sequence[Atom] = ()) -> Region:
        """The body of a reduce or a choose. None of the outermost one's ops may be hoisted out of it,
        since `vectorize` takes them together.
        """
        is_outermost = self.code.scopes[-1] is self._statement
        with self.code.enter(_scope(counters, "values" if is_outermost else fence)) as body:
            self.code.add(loop.Yield(self.emit(term)))
        return Region(body.block)

    def build(self, node: Scalar) -> loop.Value:
        code = self.code
        if node in self.kept:
            return self.emit(self.kept[node])
        match node.kind:
            case "pinned":
                return node.data
            case "constant":
                return code.constant(node.value, node.dtype)
            case "store":
                value = self.emit(node.args[0])
                code.add(loop.Store(value, node.data.buffer, self.stated(node.data.offset)))
                return value
            case "load":
                op = loop.Load(node.data.buffer, self.stated(node.data.offset))
            case "size":
                op = loop.Size(self.stated(node.data))
            case "check":
                condition, value = map(self.emit, node.args)
                op = loop.Checked(value, condition, node.data)
            case "choose":
                tests = tuple(at_least(self.stated(test.slack), 0) for test in node.data)
                op = loop.Choose(tests, *(self._region(side, "effects") for side in node.args))
            case "reduce":
                counters: Sequence[Atom] = node.data.counters
                ranges = tuple(loop.Range(c.dim, self.stated(extent(c))) for c in counters)
                op = loop.Reduce(
                    ranges, self._region(node.args[0], "none", counters), node.data.kind
                )
            case _:
                op = loop.ARITHMETIC[node.kind](tuple(map(self.emit, node.args)))
        return code.value(op, node.dtype)


def _scope(counters: Sequence[Atom], fence: Fence) -> BuilderScope:
    return BuilderScope(Block(), fence, dict.fromkeys(counters))
