"""The Loop op, which may end early, gather sequences, and change the shapes of its states."""

from __future__ import annotations

from collections.abc import Sequence

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.dialects.nn.op import arguments
from tenfold.frontend.builder import NodeBuilder, Subgraph
from tenfold.frontend.converters.branches import branch
from tenfold.frontend.converters.scans import (
    Step,
    body_block,
    changes_shape,
    counted,
    inside_loop,
    scan,
)
from tenfold.frontend.registry import Appended, Item, Stacked, Tensors, converter
from tenfold.ir.dtypes import I64, Array
from tenfold.shapes.dims import LIMIT

MOST_UNROLLED = 4096
"""How many iterations may be unrolled in one model."""

_ENDLESS = 2**31 - 1
"""A trip count from here on stands for a loop that only its condition ends."""


@converter("Loop")
def loop(
    b: NodeBuilder,
    trips: Value | None = None,
    going: Value | None = None,
    *states: Item,
    body: Subgraph,
) -> Sequence[Item]:
    trips, going = trips and b.reshape(trips, ()), going and b.reshape(going, ())
    bound = None if trips is None else b.known(trips)
    if bound is not None and bound >= _ENDLESS:
        trips = bound = None
    lists = [i for i, state in enumerate(states) if isinstance(state, Tensors)]
    if lists and (bound is not None or any(states[i] != Tensors(()) for i in lists)):
        return _unrolled(b, bound, going, states, body)
    tensors = b.tensors([state for i, state in enumerate(states) if i not in lists])

    @counted
    def step(b: NodeBuilder, iteration: Value, now: Sequence[Value]) -> Sequence[Value]:
        """The condition, the next states, what each sequence gains, and the other values."""
        remaining = iter(now)
        given = [Appended(()) if i in lists else next(remaining) for i in range(len(states))]
        again, *items = body(b, [iteration, b.constant(True), *given])
        gains = [_gain(b, items[i]) for i in lists]
        others = [item for i, item in enumerate(items) if i not in lists]
        return b.tensors([again, *others[: len(now)], *gains, *others[len(now) :]])

    again, *values = _sketch(b, tensors, step)
    if any(changes_shape(b, *pair) for pair in zip(tensors, values, strict=False)):
        return _unrolled(b, bound, going, states, body)
    stacked = [value.type for value in values[len(tensors) :]]
    if going is None or b.known(again):
        if trips is None:
            b.refuse("without an end")
        results = _fixed(b, trips if going is None else b.where(going, trips, 0), tensors, step)
    elif stacked and trips is not None:
        results = _bounded(b, trips, going, tensors, step, stacked)
    else:
        streams = b.translation.streams
        done, *results = _unbounded(b, trips, going, tensors, step)
        if stacked:  # Only now is it known how much room they need.
            b.translation.streams = streams
            results = _fixed(b, done, tensors, step)
    last = iter(results[: len(tensors)])
    rest = iter(results[len(tensors) :])
    return [
        *(Stacked((next(rest),)) if i in lists else next(last) for i in range(len(states))),
        *rest,
    ]


def _gain(b: NodeBuilder, sequence: Item) -> Value:
    if not isinstance(sequence, Appended) or len(sequence.items) != 1:
        b.refuse("with a sequence that does not gain one tensor in each iteration")
    return sequence.items[0]


def _sketch(b: NodeBuilder, states: Sequence[Value], step: Step) -> Sequence[Value]:
    """Builds an iteration on the side, to learn what it yields."""
    iteration, *now = arguments(block := body_block(states))
    values = step(b.inside(block), iteration, now)
    block.drop_all_references()
    return values


def _fixed(b: NodeBuilder, trips: Value, states: Sequence[Value], step: Step) -> Sequence[Value]:
    (count,) = b.sizes(b.max(trips, 0))
    return scan(b, states, count, lambda b, i, now: step(b, i, now)[1:])


def _while_going(step: Step, trips: Value | None, stacked: Sequence[nn.TensorType]) -> Step:
    """A step on two more states, the condition and a counter, that idles once the loop has ended."""

    def build(b: NodeBuilder, _: Value, now: Sequence[Value]) -> Sequence[Value]:
        def active(b: NodeBuilder) -> Sequence[Value]:
            again, *values = step(b, now[1], now[2:])
            again, done = b.reshape(again, ()), b.add(now[1], 1)
            again = again if trips is None else b.both(again, b.less(done, trips))
            return [again, done, *values[: len(now) - 2 + len(stacked)]]

        return branch(
            b, now[0], active, lambda b: [*now, *(b.full(t.shape, 0, t.dtype) for t in stacked)]
        )

    return build


def _bounded(
    b: NodeBuilder,
    trips: Value,
    going: Value,
    states: Sequence[Value],
    step: Step,
    stacked: Sequence[nn.TensorType],
) -> Sequence[Value]:
    """Stacks values for all the trips, and keeps those before the end."""
    first, most = (going, b.constant(0, I64), *states), b.sizes(b.max(trips, 0))[0]
    _, done, *results = scan(b, first, most, _while_going(step, None, stacked))
    length = b.bind(done, "iterations")
    return [*results[: len(states)], *(b.slice(x, 0, 0, length) for x in results[len(states) :])]


def _unbounded(
    b: NodeBuilder, trips: Value | None, going: Value, states: Sequence[Value], step: Step
) -> Sequence[Value]:
    """The number of iterations and the last states.

    Rounds of 1, 2, 4... iterations run until the loop has ended, so fewer than half are idle.
    """

    def round_(b: NodeBuilder, number: Value, now: Sequence[Value]) -> Sequence[Value]:
        length = b.where(now[0], b(nn.ShiftLeft(b.like(1, number), number)), 0)
        return scan(b, now, b.bind(length, "round"), _while_going(step, trips, ()))

    going = going if trips is None else b.both(going, b.less(0, trips))
    return scan(b, (going, b.constant(0, I64), *states), LIMIT.bit_length(), round_)[1:]


def _unrolled(
    b: NodeBuilder, trips: Array | None, going: Value | None, states: Sequence[Item], body: Subgraph
) -> Sequence[Item]:
    if trips is None:
        b.refuse("with a state whose shape changes, unless the trip count is a constant")
    rows: list[Sequence[Value]] = []
    for iteration in range(int(trips)):
        if going is not None and not b.array(going, "with a state that grows and an early end"):
            break
        b.translation.unrolled += 1
        if b.translation.unrolled > MOST_UNROLLED:
            b.refuse(f"with states that grow over more than {MOST_UNROLLED} iterations")
        with inside_loop(b, number := b.constant(iteration, I64)):
            again, *items = body(b, [number, b.constant(True), *states])
        going, states = going and b.tensors([again])[0], items[: len(states)]
        rows.append(b.tensors(items[len(states) :]))
    return [*states, *(b.stack(column, 0) for column in zip(*rows, strict=True))]
