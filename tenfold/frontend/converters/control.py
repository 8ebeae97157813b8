"""Branches and loops."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from xdsl.ir import Block, Region

from tenfold.dialects import dims, nn
from tenfold.dialects.dims import Dim
from tenfold.dialects.dtypes import I64
from tenfold.dialects.facts import Facts, equal
from tenfold.dialects.nn import Value
from tenfold.dialects.nn.op import arguments
from tenfold.frontend.builder import NodeBuilder, Subgraph
from tenfold.frontend.registry import converter

Step = Callable[[NodeBuilder, Value, Sequence[Value]], Sequence[Value]]
"""Builds the next states, and the values to stack, from the iteration's number and the states."""

_DEEPEST_LOOPS = 8

_ENDLESS = 2**31 - 1
"""A trip count from here on stands for a loop that only its condition ends."""


def _expect_outer_sizes(b: NodeBuilder, block: Block, values: Iterable[Value]) -> None:
    inner = {name for op in block.walk() if isinstance(op, nn.Op) for name in op.defined_symbols()}
    if any(size.names & inner for value in values for size in value.type.shape):
        b.refuse("with a result whose size depends on data inside it")


def branch(
    b: NodeBuilder, condition: Value, *sides: Callable[[NodeBuilder], Sequence[Value]]
) -> Sequence[Value]:
    """An nn.if of what the two functions build."""
    blocks = Block(), Block()
    builders = [b.inside(block) for block in blocks]
    results = [side(inner) for side, inner in zip(sides, builders, strict=True)]
    for block, inner, values in zip(blocks, builders, results, strict=True):
        _expect_outer_sizes(b, block, values)
        inner.insert(nn.Yield(tuple(values)))
    pairs = [(x.type.shape, y.type.shape) for x, y in zip(*results, strict=True)]
    if any(len(first) != len(second) for first, second in pairs):
        b.refuse(
            "with branches whose results differ in rank, unless fixed dims decide between them"
        )
    taken = dims.ONE
    if not all(b.facts.same_shape(*pair) for pair in pairs):
        taken = b.bind(condition, "taken")
        for block, value in zip(blocks, (1, 0), strict=True):
            assert block.last_op is not None
            nn.Builder(block.last_op, Facts(), b.location).require(
                equal(taken, value), "the branch"
            )
    shapes = [tuple(taken * (x - y) + y for x, y in zip(*pair, strict=True)) for pair in pairs]
    return b.insert(nn.If(condition, Region(blocks[0]), Region(blocks[1]), tuple(shapes))).outputs


def _iterate(
    b: NodeBuilder, step: Step, iteration: Value, states: Sequence[Value]
) -> Sequence[Value]:
    if len(b.translation.iterations) >= _DEEPEST_LOOPS:
        b.refuse(f"inside {_DEEPEST_LOOPS} other loops")
    b.translation.iterations.append(iteration)
    values = step(b, iteration, states)
    b.translation.iterations.pop()
    return values


def repeat(b: NodeBuilder, states: Sequence[Value], count: Dim, step: Step) -> Sequence[Value]:
    """An nn.scan of what `step` builds."""
    block = Block(arg_types=[nn.tensor((), I64), *(state.type for state in states)])
    inner, (iteration, *current) = b.inside(block), arguments(block)
    values = _iterate(inner, step, iteration, current)
    for old, new in zip(states, values[: len(states)], strict=True):
        conditions = list(map(equal, old.type.shape, new.type.shape))
        if old.type.rank != new.type.rank or any(map(inner.facts.refutes, conditions)):
            b.refuse("with a state whose shape changes from one iteration to the next")
        for condition in conditions:
            inner.require(condition, "a state of a loop must keep its shape")
    values = [inner.reshape(x, map(inner.facts.simplify, x.type.shape)) for x in values]
    _expect_outer_sizes(b, block, values)
    inner.insert(nn.Yield(tuple(values)))
    return b.insert(nn.Scan(tuple(states), count, Region(block))).outputs


@converter("If")
def if_(
    b: NodeBuilder, condition: Value, *, then_branch: Subgraph, else_branch: Subgraph
) -> Sequence[Value]:
    """A known condition leaves only its branch, since the other need not suit these ranks."""
    if (known := b.known(condition)) is not None:
        return (then_branch if known.item() else else_branch)(b, ())
    return branch(b, condition, lambda b: then_branch(b, ()), lambda b: else_branch(b, ()))


@converter("Scan", since=9)
def scan(
    b: NodeBuilder,
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> Sequence[Value]:
    b.expect(0 < num_scan_inputs <= len(inputs), f"there are not {num_scan_inputs} inputs to scan")
    states, scanned = inputs[:-num_scan_inputs], list(inputs[-num_scan_inputs:])
    for i, axis in enumerate(scan_input_axes):
        scanned[i] = b.move_axis(scanned[i], b.axis(axis, scanned[i].type.rank), 0)
    for i, backwards in enumerate(scan_input_directions):
        scanned[i] = b.flip(scanned[i], 0) if backwards else scanned[i]
    count = scanned[0].type.shape[0]
    for x in scanned:
        b.require(equal(x.type.shape[0], count), "the scanned inputs differ in length")
    results = list(
        repeat(
            b, states, count, lambda b, i, now: body(b, [*now, *(b.take(x, i) for x in scanned)])
        )
    )
    for i, backwards in enumerate(scan_output_directions, len(states)):
        results[i] = b.flip(results[i], 0) if backwards else results[i]
    for i, axis in enumerate(scan_output_axes, len(states)):
        results[i] = b.move_axis(results[i], 0, b.axis(axis, results[i].type.rank))
    return results


@converter("Loop")
def loop(
    b: NodeBuilder,
    trips: Value | None = None,
    going: Value | None = None,
    *states: Value,
    body: Subgraph,
) -> Sequence[Value]:
    known = None if trips is None else b.known(trips)
    if trips is None or (known is not None and known.item() >= _ENDLESS):
        b.refuse("without a bound on the number of iterations")
    (count,) = b.sizes(b.max(trips, 0))

    def step(b: NodeBuilder, iteration: Value, now: Sequence[Value]) -> Sequence[Value]:
        return body(b, [iteration, b.constant(True), *now])

    # A trial on the side tells whether the body ever ends the loop, and what it yields.
    trial = Block(arg_types=[nn.tensor((), I64), *(state.type for state in states)])
    iteration, *now = arguments(trial)
    again, *values = _iterate(b.inside(trial), step, iteration, now)
    trial.drop_all_references()
    if going is None or b.known(again):
        if going is not None:
            (count,) = b.sizes(b.where(b.reshape(going, ()), b.scalar(count), 0))
        return repeat(b, states, count, lambda b, i, now: step(b, i, now)[1:])
    stacked = [value.type for value in values[len(states) :]]

    def step_if_going(b: NodeBuilder, iteration: Value, now: Sequence[Value]) -> Sequence[Value]:
        def active(b: NodeBuilder) -> Sequence[Value]:
            again, *values = step(b, iteration, now[2:])
            return [b.reshape(again, ()), b.add(iteration, 1), *values]

        return branch(
            b, now[0], active, lambda b: [*now, *(b.full(t.shape, 0, t.dtype) for t in stacked)]
        )

    first = b.reshape(going, ()), b.constant(0, I64), *states
    _, done, *results = repeat(b, first, count, step_if_going)
    if stacked:
        length = b.bind(done, "iterations")
        results[len(states) :] = [b.slice(x, 0, 0, length) for x in results[len(states) :]]
    return results
