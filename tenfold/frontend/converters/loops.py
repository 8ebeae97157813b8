"""The Loop op, which may end early, gather sequences, and change the shapes of its states.

It becomes one nn.scan. A short loop with a known end whose states change is unrolled instead: all
its sizes are then known beforehand, and even ranks may change.
"""

from __future__ import annotations

from collections.abc import Sequence

from tenfold.dialects.nn import Value
from tenfold.errors import ModelError, UnsupportedError
from tenfold.frontend.builder import NodeBuilder, Subgraph
from tenfold.frontend.converters.repetition import Repetition, inside_loop
from tenfold.frontend.registry import OnnxValue, converter
from tenfold.ir.dtypes import I64
from tenfold.shapes import dims
from tenfold.shapes.dims import LIMIT

MOST_UNROLLED = 4096
"""How many iterations may be unrolled in one model."""

_SHORT = 256
"""A longer loop is unrolled only if it cannot be built otherwise."""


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
    is_bounded = bound is not None and bound <= MOST_UNROLLED
    counts = b.translation.streams, b.translation.choices

    def step(b: NodeBuilder, iteration: Value, carried: Sequence[OnnxValue]) -> list[OnnxValue]:
        return body(b, [iteration, b.constant(True), *carried])

    def unrolled() -> Sequence[OnnxValue]:
        b.translation.streams, b.translation.choices = counts
        assert bound is not None
        return _unrolled(b, int(bound), condition, states, body)

    try:
        built = Repetition(b, states, step)
    except (UnsupportedError, ModelError):
        # A rank changes, or an op needs a constant that only the single iterations have.
        if is_bounded and bound and bound > 0:
            return unrolled()
        raise
    runs_through = condition is None or bool(b.known(built.keep_going))
    is_known = runs_through and (condition is None or b.known(condition))
    if built.has_changing_states and is_known and bound is not None and 0 < bound <= _SHORT:
        built.inner.block.drop_all_references()
        return unrolled()
    if runs_through and trip_count is None:
        b.refuse("without an end")
    if trip_count is None:
        return built.finish(dims.dim(LIMIT), condition, body.declared[1:])
    if runs_through and condition is not None:
        trip_count = b.where(condition, trip_count, 0)
    (count,) = b.sizes(b.max(trip_count if runs_through else b.min(trip_count, LIMIT), 0))
    return built.finish(count, None if runs_through else condition, body.declared[1:])


def _unrolled(
    b: NodeBuilder, count: int, condition: Value | None, states: Sequence[OnnxValue], body: Subgraph
) -> Sequence[OnnxValue]:
    rows: list[Sequence[Value]] = []
    for iteration in range(count):
        if condition is not None and not b.array(condition, "with an early end and this body"):
            break
        b.translation.unrolled += 1
        if b.translation.unrolled > MOST_UNROLLED:
            b.refuse(f"when more than {MOST_UNROLLED} iterations have to be unrolled")
        with inside_loop(b, number := b.constant(iteration, I64)):
            keep_going, *items = body(b, [number, b.constant(True), *states])
        condition, states = condition and b.tensors([keep_going])[0], items[: len(states)]
        rows.append(b.tensors(items[len(states) :]))
    if not rows:
        return [*states, *_empty_scan_outputs(b, states, body)]
    return [*states, *(b.stack(column, 0) for column in zip(*rows, strict=True))]


def _empty_scan_outputs(
    b: NodeBuilder, states: Sequence[OnnxValue], body: Subgraph
) -> list[OnnxValue]:
    """The scan outputs of a loop that never runs. Their rows have the types of a first
    iteration's."""

    def step(b: NodeBuilder, iteration: Value, _: Sequence[OnnxValue]) -> list[OnnxValue]:
        keep_going, *items = body(b, [iteration, b.constant(True), *states])
        return [keep_going, *items[len(states) :]]

    return Repetition(b, (), step).finish(dims.ZERO, None)
