"""Branches and loops. Their regions may use the values around them, and keep their own guards."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from xdsl.ir import Region

from tenfold.dialects.nn.function import ControlFlow, yielded
from tenfold.dialects.nn.op import Run, arguments
from tenfold.dialects.nn.shapes import facts_of
from tenfold.dialects.nn.types import TensorType, Value, tensor
from tenfold.ir import dtypes
from tenfold.ir.dtypes import Array
from tenfold.shapes.dims import Dim, Shape
from tenfold.shapes.facts import Facts


def _agree(values: Sequence[Value], types: Sequence[TensorType], facts: Facts) -> bool:
    return len(values) == len(types) and all(
        x.type.data[1:] == type_.data[1:] and facts.same_shape(x.type.shape, type_.shape)
        for x, type_ in zip(values, types, strict=True)
    )


class If(ControlFlow):
    """What one of two regions yields.

    The results have the first region's shapes, or else `shapes`, which each region's guards must
    show to be its own. So sizes a and b merge as c * a + (1 - c) * b, with c bound to the condition.
    """

    name = "nn.if"
    condition: Value
    then: Region
    otherwise: Region
    shapes: tuple[tuple[Dim, ...], ...] = ()

    def infer_types(self, facts: Facts) -> Sequence[TensorType]:
        is_flag = self.condition.type.dtype == dtypes.BOOL and self.condition.type.size == 1
        self.expect(is_flag, "condition must be one element of type i1")
        types = [x.type for x in yielded(self.then)]
        if self.shapes:
            self.expect(len(self.shapes) == len(types), f"expected {len(types)} shapes")
            types = [t.with_shape(shape) for t, shape in zip(types, self.shapes, strict=True)]
        for region in self.regions:
            same = _agree(yielded(region), types, facts_of(region.block, facts))
            self.expect(same, "the regions yield different types")
            self.expect(not region.block.args, "the regions take no arguments")
        return types

    def yield_shapes(self) -> Sequence[Shape]:
        return self.shapes

    def evaluate(self, run: Run) -> Sequence[Array]:
        assert run.call is not None
        return run.call(self.then if run[self.condition].item() else self.otherwise, [])


class Scan(ControlFlow):
    """Runs the body `count` times, on the iteration's number and the states.

    The body yields the next states and then any other values. The results are the last states, and
    the other values stacked on a new first axis. A `conditional` scan ends early once its first state
    is false, and so stacks nothing.
    """

    name = "nn.scan"
    states: tuple[Value, ...]
    count: Dim
    body: Region
    conditional: bool = False

    def infer_types(self, facts: Facts) -> Sequence[TensorType]:
        facts.require_nonnegative("count", self.count)
        values, types = yielded(self.body), [x.type for x in self.states]
        takes = _agree(arguments(self.body.block), [tensor((), dtypes.I64), *types], facts)
        self.expect(takes, "the body must take a scalar of type i64 and the states")
        keeps = _agree(values[: len(types)], types, facts_of(self.body.block, facts))
        self.expect(keeps, "the body must yield states of the same types first")
        if self.conditional:
            self.expect(types[:1] == [tensor((), dtypes.BOOL)], "the first state must be one i1")
            self.expect(len(values) == len(types), "a conditional scan yields only its states")
        return types + [
            x.type.with_shape((self.count, *x.type.shape)) for x in values[len(types) :]
        ]

    def yield_shapes(self) -> Sequence[Shape]:
        return [state.type.shape for state in self.states]

    def evaluate(self, run: Run) -> Sequence[Array]:
        assert run.call is not None
        states = [run[x] for x in self.states]
        stacks = [
            np.empty(run.shape(x.type.shape), x.type.dtype) for x in self.outputs[len(states) :]
        ]
        for iteration in range(run.size(self.count)):
            if self.conditional and not states[0]:
                break
            values = run.call(self.body, [np.array(iteration, dtypes.I64), *states])
            states = values[: len(states)]
            for stack, value in zip(stacks, values[len(states) :], strict=True):
                stack[iteration] = value
        return states + stacks
