"""Builds the `linalg.generic` ops that compute an op's `element` at every index.

Each reduction becomes an op of its own, over only the loops that it depends on. A softmax's

    exp(x[i, j] - max(x[i, r])) / sum(exp(x[i, r] - max(x[i, r])))

is thus three ops, and a sum of products has the form that MLIR knows as a contraction or a conv.
Whatever lies inside a branch stays there, as `scf.for` and `tensor.extract`.
"""

from __future__ import annotations

from collections.abc import Callable

from xdsl.dialects import arith
from xdsl.dialects.builtin import AffineMapAttr
from xdsl.dialects.linalg import ops as linalg
from xdsl.dialects.linalg.attrs import IteratorTypeAttr
from xdsl.ir.affine import AffineExpr, AffineMap

from tenfold.ir import expression
from tenfold.ir.expression import Combiner, Counters
from tenfold.ir.scalar import Index, Scalar
from tenfold.linalg import tensors, tracer
from tenfold.linalg.operands import Operand, as_operand
from tenfold.linalg.scope import BlockWriter
from tenfold.linalg.tracer import extents, index_of, is_size
from tenfold.linalg.types import Tensor, element_type
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, Shape
from tenfold.shapes.facts import Facts, equal


class Generics:
    """The ops for one element function. They share what they store."""

    def __init__(self, scope: BlockWriter, facts: Facts) -> None:
        self.scope = scope
        self.facts = facts
        self._operands: dict[Scalar, Operand | None] = {}

    def tabulate(self, shape: Shape, element: Callable[[Index], Scalar], place: str) -> Tensor:
        """The tensor of `element` at every index. `place` starts the message of a failed check."""
        loops, (value,) = self.scope.graph.over(
            [[size] for size in shape],
            lambda axis, number, size: tracer.counter(f"i{axis:02}_{number:02}", size),
            lambda index: [element(index)],
            dims.HIGHEST_RANK,
        )
        for holds, message in tracer.checks(self.scope.graph, value):
            self._assert_everywhere(holds, loops, f"{place}: {message}" if place else message)
        source = self._operand(value)
        if source and _nonzero(source.index) == _nonzero(index_of(loops)):
            return tensors.reshape(self.scope, source.tensor, shape)
        return tensors.reshape(self.scope, self._generic(value, loops), shape)

    def _assert_everywhere(self, holds: Scalar, loops: Counters, message: str) -> None:
        """Asserts outside any generic, whose body may run where nothing can report an error."""
        everywhere = self._store(expression.reduction("min", self._counters(holds), holds))
        passed = self.scope.scalar(tracer.load(everywhere.tensor, ()))
        if (count := dims.product(extents(loops))).constant is None:
            passed = self.scope.add(arith.OrIOp(passed, self.scope.holds(equal(count, 0))))
        self.scope.require(passed, message)

    def _counters(self, node: Scalar) -> Counters:
        return tuple(sorted(tracer.counters(self.scope.graph, node), key=str))

    def _operand(self, node: Scalar) -> Operand | None:
        """The operand that holds a node's values, if it is to have one."""
        if node not in self._operands:
            if node.kind == "load":
                self._operands[node] = as_operand(self.scope, node, self.facts)
            elif _is_rectangular(node):
                self._operands[node] = self._store(node)
        return self._operands.get(node)

    def _store(self, node: Scalar) -> Operand:
        loops = self._counters(node)
        if not _is_rectangular(node):
            return Operand(self._generic(node, loops), index_of(loops))
        kind, reduced, (term,) = node.data.kind, node.data.counters, node.args
        for factor in term.args if (kind, term.kind) == ("sum", "mul") else ():
            # Or else it would be computed anew for each step of the loops that it lacks.
            is_shared = 0 < len(self._counters(factor)) < len(loops) + len(reduced)
            if is_shared and not self._operand(factor.args[0] if factor.kind == "cast" else factor):
                self._operands[factor] = self._operands.get(factor) or self._store(factor)
        return Operand(self._generic(term, loops, kind, reduced), index_of(loops))

    def _inputs(self, node: Scalar, found: dict[Scalar, Operand | None]) -> None:
        if node not in found:
            found[node] = self._operand(node)
            if found[node] is None:
                always = () if node.kind in ("choose", "reduce") else node.args
                for part in *always, *self.scope.graph.positions(node):
                    self._inputs(part, found)

    def _generic(
        self, value: Scalar, parallel: Counters, kind: Combiner = "sum", reduced: Counters = ()
    ) -> Tensor:
        scope, loops, dtype = self.scope, (*parallel, *reduced), value.dtype
        self._inputs(value, found := dict[Scalar, Operand | None]())
        inputs = {node: operand for node, operand in found.items() if operand}
        operands = list(inputs.values())
        # A loop takes its extent from an axis that it indexes alone. A pool's window has none.
        if any(all(loop.dim not in x.index for x in operands) for loop in reduced):
            window = tensors.empty(scope, extents(reduced), dtype)
            operands.append(Operand(window, index_of(reduced)))
        start = tensors.empty(scope, extents(parallel), dtype).value
        if reduced:
            identity = scope.scalar(expression.identity(kind, dtype))
            start = scope.add(linalg.FillOp([identity], [start], [start.type]))

        body = BlockWriter(
            [*(element_type(x.tensor.dtype) for x in operands), element_type(dtype)], scope
        )
        body.asserts = False
        body.scalars.update(zip(inputs, body.block.args, strict=False))
        body.symbols.update({loop: body.add(linalg.IndexOp(n)) for n, loop in enumerate(loops)})
        if reduced:
            value = expression.combine(kind, expression.pinned(body.block.args[-1], dtype), value)
        indices = [*(x.index for x in operands), tuple(loop.dim for loop in parallel)]
        op = linalg.GenericOp(
            [x.tensor.value for x in operands],
            [start],
            body.region(linalg.YieldOp(body.scalar(value))),
            [_indexing_map(loops, index) for index in indices],
            [IteratorTypeAttr.parallel()] * len(parallel)
            + [IteratorTypeAttr.reduction()] * len(reduced),
            [start.type],
        )
        return Tensor(scope.add(op), extents(parallel), dtype)


def _is_rectangular(node: Scalar) -> bool:
    """Whether a node is a reduction whose extents are the same at every index."""
    return node.kind == "reduce" and all(map(is_size, expression.own_dims(node)))


def _nonzero(index: Shape) -> list[Dim]:
    return [i for i in index if i != 0]


def _indexing_map(loops: Counters, index: Shape) -> AffineMapAttr:
    def linear(value: Dim) -> AffineExpr:
        steps = [(n, value.terms[(loop,)]) for n, loop in enumerate(loops) if loop in value.atoms]
        terms = [AffineExpr.dimension(n) * step for n, step in steps]
        return sum(terms[1:], terms[0]) if terms else AffineExpr.constant(0)

    return AffineMapAttr(AffineMap(len(loops), 0, tuple(map(linear, index))))
