"""The engine "reference": runs nn ops one by one, as their `evaluate` methods define them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue

from tenfold.dialects import nn
from tenfold.dialects.nn.calls import calls_in
from tenfold.dialects.nn.constants import weight_store
from tenfold.dialects.nn.function import main_function
from tenfold.dialects.nn.shapes import inline
from tenfold.dialects.signature import signature_of
from tenfold.errors import InputError, ModelError, UnsupportedError
from tenfold.ir.declarative import describe
from tenfold.ir.dtypes import Array
from tenfold.ir.signature import Signature
from tenfold.shapes.dims import LIMIT
from tenfold.shapes.facts import Condition, Facts
from tenfold.support import host

Observer = Callable[[nn.Op, Sequence[Array]], None]


def run(
    module: ModuleOp, inputs: Sequence[Array], observe: Observer | None = None, seed: int = 0
) -> list[Array]:
    """Runs the main function. `observe` sees each op of the module with its results."""
    if len(module.ops) > 1 and calls_in(module):
        inline(module := module.clone())
    block, signature = main_function(module).body.block, signature_of(module)
    state = nn.Run({}, signature.bind(inputs), weight_store(module), seed=seed)
    engine = _PlanRunner(signature, state, observe)
    try:
        with np.errstate(all="ignore"):
            return [np.array(x, order="C") for x in engine.call(_plan(block, Facts()), inputs)]
    except MemoryError as error:
        raise InputError(f"there is not enough memory: {error}") from None


def run_block(block: Block, inputs: Sequence[Array], state: nn.Run, facts: Facts) -> list[Array]:
    """Runs a block that stands outside any function, at the sizes in `state`."""
    return _PlanRunner(Signature((), ()), state, None).call(_plan(block, facts), inputs)


@dataclass
class _PlannedOp:
    op: nn.Op
    conditions: list[tuple[Condition, str]]
    """What the op requires of sizes, whether or not a guard says so."""
    regions: dict[Region, _Plan]
    decomposition: _Plan | None
    dead: list[SSAValue] = field(default_factory=list[SSAValue])
    """The values that no later op reads."""


@dataclass
class _Plan:
    """A block that is ready to run, any number of times."""

    block: Block
    steps: list[_PlannedOp]
    results: Sequence[SSAValue]


def _plan(block: Block, facts: Facts) -> _Plan:
    *ops, terminator = block.ops
    steps = [_step(op, facts) for op in ops]
    read = set(terminator.operands)
    for step in reversed(steps):
        touched = {*step.op.results, *(x for inner in step.op.walk() for x in inner.operands)}
        step.dead = [x for x in touched - read if x.owner is block or x.owner.parent is block]
        read |= touched
    return _Plan(block, steps, terminator.operands)


def _step(op: Operation, facts: Facts) -> _PlannedOp:
    if not isinstance(op, nn.Op):
        raise UnsupportedError(f"{op.name} is not an op on tensors", describe(op.location))
    if isinstance(op, nn.Guard):
        facts.assume(op.condition)
        return _PlannedOp(op, [(op.condition, op.reason)], {}, None)
    op.checked_types(facts)
    conditions, facts.pending = facts.pending, []
    regions = {region: _plan(region.block, facts.fork()) for region in op.regions}
    for name in op.defined_symbols():
        facts.define(name)
    return _PlannedOp(
        op, conditions, regions, None if op.has("evaluate") else _decompose(op, facts)
    )


def _decompose(op: nn.Op, facts: Facts) -> _Plan:
    if not op.has("decompose"):
        raise ModelError(f"{op.name} defines neither evaluate nor decompose", describe(op.location))
    block = Block(arg_types=op.operand_types)
    copy = op.clone(dict(zip(op.operands, block.args, strict=True)))
    b = nn.Builder(block, facts.fork(), op.location)
    results = copy.decompose(b)
    b.insert(nn.Yield(tuple(results) if isinstance(results, Sequence) else (results,)))
    return _plan(block, facts.fork())


def _expect_room(shape: Sequence[int], itemsize: int, memory: int) -> None:
    """Raises if an array of this shape would not fit in memory. An empty one whose other sizes
    overflow counts as too large, since NumPy refuses it."""
    if math.prod(shape) * itemsize > memory or math.prod(filter(None, shape)) > LIMIT:
        raise InputError(f"there is not enough memory for a tensor of the shape {list(shape)}")


@dataclass
class _PlanRunner:
    signature: Signature
    state: nn.Run
    observe: Observer | None
    memory: int = field(default_factory=host.memory)

    def call(self, plan: _Plan, inputs: Sequence[Array], observed: bool = True) -> list[Array]:
        arrays = self.state.arrays
        arrays.update(zip(plan.block.args, inputs, strict=True))
        for step in plan.steps:
            results = self._evaluate(step, observed)
            arrays.update(zip(step.op.results, results, strict=True))
            if self.observe and observed:
                self.observe(step.op, results)
            for value in step.dead:
                del arrays[value]
        return [arrays[value] for value in plan.results]

    def _evaluate(self, step: _PlannedOp, observed: bool) -> list[Array]:
        op, state = step.op, self.state
        for condition, reason in step.conditions:
            if not condition.holds(state.sizes):
                place, choice = (
                    ("", op.choice) if isinstance(op, nn.Guard) else (describe(op.location), 0)
                )
                raise self.signature.guard_error(condition, reason, state.sizes, place, choice)
        if step.decomposition:
            return self.call(step.decomposition, [state[x] for x in op.operands], observed=False)

        def call(region: Region, inputs: Sequence[Array]) -> list[Array]:
            return self.call(step.regions[region], inputs, observed)

        shapes = [state.shape(result.type.shape) for result in op.outputs]
        try:
            for shape, result in zip(shapes, op.outputs, strict=True):
                _expect_room(shape, result.type.dtype.itemsize, self.memory)
            results = op.evaluate_all(
                nn.Run(state.arrays, state.sizes, state.weights, call, state.seed, state.variables)
            )
        except InputError as error:
            error.place = error.place or describe(op.location)
            raise
        for array, shape in zip(results, shapes, strict=True):
            if array.shape != shape:
                message = f"{op.name} evaluates to the shape {list(array.shape)}, not {list(shape)}"
                raise ModelError(message, describe(op.location))
        return results
