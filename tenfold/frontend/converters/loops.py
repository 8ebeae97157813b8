"""The Loop op, which may end early, gather sequences, and change the shapes of its states.

nn.scan needs its count when it starts, and states of one shape. So a Loop becomes one of:

- a for loop, one nn.scan, if its condition cannot turn false;
- a while loop, whose iterations are predicated on the condition;
- copies of its body, if a state changes its shape or is a sequence of known length.
"""

from __future__ import annotations

from collections.abc import Sequence

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.dialects.nn.op import arguments
from tenfold.frontend.builder import NodeBuilder, Subgraph
from tenfold.frontend.converters.branches import branch
from tenfold.frontend.converters.scans import (
    LoopBody,
    body_block,
    changes_shape,
    inside_loop,
    scan,
    with_iteration,
)
from tenfold.frontend.registry import (
    GrowingSequence,
    OnnxValue,
    StackedSequence,
    TensorSequence,
    converter,
)
from tenfold.ir.dtypes import I64, Array
from tenfold.shapes.dims import LIMIT

MOST_UNROLLED = 4096
"""How many iterations may be unrolled in one model."""

_ENDLESS = 2**31 - 1
"""A trip count from here on stands for a loop that only its condition ends."""


@converter("Loop")
def loop(
    b: NodeBuilder,
    trip_count: Value | None = None,
    condition: Value | None = None,
    *states: OnnxValue,
    body: Subgraph,
) -> Sequence[OnnxValue]:
    trip_count = trip_count and b.reshape(trip_count, ())
    condition = condition and b.reshape(condition, ())
    bound = None if trip_count is None else b.known(trip_count)
    if bound is not None and bound >= _ENDLESS:
        trip_count = bound = None
    sequences = [i for i, state in enumerate(states) if isinstance(state, TensorSequence)]
    if sequences and (bound is not None or any(states[i] != TensorSequence(()) for i in sequences)):
        return _unrolled(b, bound, condition, states, body)
    tensors = b.tensors([state for i, state in enumerate(states) if i not in sequences])

    @with_iteration
    def step(b: NodeBuilder, iteration: Value, carried: Sequence[Value]) -> Sequence[Value]:
        """The condition, the next states, each sequence's new tensor, and the scan outputs."""
        remaining = iter(carried)
        given = [
            GrowingSequence(()) if i in sequences else next(remaining) for i in range(len(states))
        ]
        keep_going, *items = body(b, [iteration, b.constant(True), *given])
        appended = [_appended(b, items[i]) for i in sequences]
        others = [item for i, item in enumerate(items) if i not in sequences]
        return b.tensors([keep_going, *others[: len(carried)], *appended, *others[len(carried) :]])

    keep_going, *values = _trial_iteration(b, tensors, step)
    if any(changes_shape(b, *pair) for pair in zip(tensors, values, strict=False)):
        return _unrolled(b, bound, condition, states, body)
    stacked = [value.type for value in values[len(tensors) :]]
    if condition is None or b.known(keep_going):
        if trip_count is None:
            b.refuse("without an end")
        count = trip_count if condition is None else b.where(condition, trip_count, 0)
        results = _for_loop(b, count, tensors, step)
    elif stacked and trip_count is not None:
        results = _bounded_while_loop(b, trip_count, condition, tensors, step, stacked)
    else:
        streams = b.translation.streams
        done, *results = _while_loop(b, trip_count, condition, tensors, step)
        if stacked:  # Run again, with the same random numbers, now that their length is known.
            b.translation.streams = streams
            results = _for_loop(b, done, tensors, step)
    last = iter(results[: len(tensors)])
    rest = iter(results[len(tensors) :])
    return [
        *(
            StackedSequence((next(rest),)) if i in sequences else next(last)
            for i in range(len(states))
        ),
        *rest,
    ]


def _appended(b: NodeBuilder, sequence: OnnxValue) -> Value:
    if not isinstance(sequence, GrowingSequence) or len(sequence.items) != 1:
        b.refuse("with a sequence that does not gain one tensor in each iteration")
    return sequence.items[0]


def _trial_iteration(b: NodeBuilder, states: Sequence[Value], step: LoopBody) -> Sequence[Value]:
    """Builds the body in a block that is thrown away, to learn the types that it yields."""
    iteration, *carried = arguments(block := body_block(states))
    values = step(b.inside(block), iteration, carried)
    block.drop_all_references()
    return values


def _for_loop(
    b: NodeBuilder, trip_count: Value, states: Sequence[Value], step: LoopBody
) -> Sequence[Value]:
    (count,) = b.sizes(b.max(trip_count, 0))
    return scan(b, states, count, lambda b, i, carried: step(b, i, carried)[1:])


def _predicated(
    step: LoopBody, trip_count: Value | None, stacked: Sequence[nn.TensorType]
) -> LoopBody:
    """A body that carries the condition and a counter too, and does nothing after the end."""

    def build(b: NodeBuilder, _: Value, carried: Sequence[Value]) -> Sequence[Value]:
        def active(b: NodeBuilder) -> Sequence[Value]:
            keep_going, *values = step(b, carried[1], carried[2:])
            keep_going, done = b.reshape(keep_going, ()), b.add(carried[1], 1)
            keep_going = (
                keep_going if trip_count is None else b.both(keep_going, b.less(done, trip_count))
            )
            return [keep_going, done, *values[: len(carried) - 2 + len(stacked)]]

        return branch(
            b,
            carried[0],
            active,
            lambda b: [*carried, *(b.full(t.shape, 0, t.dtype) for t in stacked)],
        )

    return build


def _bounded_while_loop(
    b: NodeBuilder,
    trip_count: Value,
    condition: Value,
    states: Sequence[Value],
    step: LoopBody,
    stacked: Sequence[nn.TensorType],
) -> Sequence[Value]:
    """Runs to the trip count, and cuts the scan outputs to the iterations before the end."""
    first, most = (condition, b.constant(0, I64), *states), b.sizes(b.max(trip_count, 0))[0]
    _, done, *results = scan(b, first, most, _predicated(step, None, stacked))
    length = b.bind(done, "iterations")
    return [*results[: len(states)], *(b.slice(x, 0, 0, length) for x in results[len(states) :])]


def _while_loop(
    b: NodeBuilder,
    trip_count: Value | None,
    condition: Value,
    states: Sequence[Value],
    step: LoopBody,
) -> Sequence[Value]:
    """The number of iterations and the last states.

    Rounds of 1, 2, 4... iterations run until the loop has ended, so fewer than half are idle.
    """

    def round_(b: NodeBuilder, number: Value, carried: Sequence[Value]) -> Sequence[Value]:
        length = b.where(carried[0], b(nn.ShiftLeft(b.like(1, number), number)), 0)
        return scan(b, carried, b.bind(length, "round"), _predicated(step, trip_count, ()))

    condition = condition if trip_count is None else b.both(condition, b.less(0, trip_count))
    return scan(b, (condition, b.constant(0, I64), *states), LIMIT.bit_length(), round_)[1:]


def _unrolled(
    b: NodeBuilder,
    trip_count: Array | None,
    condition: Value | None,
    states: Sequence[OnnxValue],
    body: Subgraph,
) -> Sequence[OnnxValue]:
    if trip_count is None:
        b.refuse("with a state whose shape changes, unless the trip count is a constant")
    rows: list[Sequence[Value]] = []
    for iteration in range(int(trip_count)):
        if condition is not None and not b.array(
            condition, "with a state that grows and an early end"
        ):
            break
        b.translation.unrolled += 1
        if b.translation.unrolled > MOST_UNROLLED:
            b.refuse(f"with states that grow over more than {MOST_UNROLLED} iterations")
        with inside_loop(b, number := b.constant(iteration, I64)):
            keep_going, *items = body(b, [number, b.constant(True), *states])
        condition, states = condition and b.tensors([keep_going])[0], items[: len(states)]
        rows.append(b.tensors(items[len(states) :]))
    if not rows and any(b.wanted[len(states) :]):
        return [*states, *_empty_scan_outputs(b, states, body)]
    return [*states, *(b.stack(column, 0) for column in zip(*rows, strict=True))]


def _empty_scan_outputs(b: NodeBuilder, states: Sequence[OnnxValue], body: Subgraph) -> list[Value]:
    """Those of a loop that never runs. Their rows have the types that a first iteration gives."""

    def step(b: NodeBuilder, iteration: Value, _: Sequence[Value]) -> Sequence[Value]:
        return b.tensors(body(b, [iteration, b.constant(True), *states])[1 + len(states) :])

    outer = set(b.translation.symbols)
    types = [x.type for x in _trial_iteration(b, (), with_iteration(step))]
    inner = dict.fromkeys(b.translation.symbols - outer, 0)
    return [b.full((0, *(size.substitute(inner) for size in t.shape)), 0, t.dtype) for t in types]
