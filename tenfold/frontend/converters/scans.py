"""The Scan op, and the building of nn.scan, which other converters share."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager

from xdsl.ir import Block, Region

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.dialects.nn.op import arguments
from tenfold.frontend.builder import NodeBuilder, Subgraph
from tenfold.frontend.converters.branches import end_region
from tenfold.frontend.registry import converter
from tenfold.ir.dtypes import I64
from tenfold.shapes.dims import DimLike, dim
from tenfold.shapes.facts import equal

LoopBody = Callable[[NodeBuilder, Value, Sequence[Value]], Sequence[Value]]
"""Builds the next states, then the scan outputs, from the iteration's number and the states."""

DEEPEST_LOOPS = 6
"""A Loop's body is built up to three times, so the work grows exponentially with the depth."""


def body_block(states: Sequence[Value]) -> Block:
    return Block(arg_types=[nn.tensor((), I64), *(state.type for state in states)])


@contextmanager
def inside_loop(b: NodeBuilder, iteration: Value) -> Generator[None]:
    """Tells the random ops that are built meanwhile which iteration they draw for."""
    if len(iterations := b.translation.iterations) >= DEEPEST_LOOPS:
        b.refuse(f"inside {DEEPEST_LOOPS} other loops")
    iterations.append(iteration)
    try:
        yield
    finally:
        iterations.pop()


def with_iteration(step: LoopBody) -> LoopBody:
    """`step`, built `inside_loop`."""

    def build(b: NodeBuilder, iteration: Value, states: Sequence[Value]) -> Sequence[Value]:
        with inside_loop(b, iteration):
            return step(b, iteration, states)

    return build


def changes_shape(b: NodeBuilder, old: Value, new: Value) -> bool:
    conditions = map(equal, old.type.shape, new.type.shape)
    return old.type.rank != new.type.rank or any(map(b.facts.refutes, conditions))


def scan(
    b: NodeBuilder, states: Sequence[Value], count: DimLike, step: LoopBody
) -> Sequence[Value]:
    """An nn.scan of what `step` builds."""
    inner = b.inside(block := body_block(states))
    iteration, *carried = arguments(block)
    values = step(inner, iteration, carried)
    for old, new in zip(states, values[: len(states)], strict=True):
        if changes_shape(inner, old, new):
            b.refuse("with a state whose shape changes from one iteration to the next")
        for condition in map(equal, old.type.shape, new.type.shape):
            inner.require(condition, "a state of a loop must keep its shape")
    end_region(inner, [inner.reshape(x, map(inner.facts.simplify, x.type.shape)) for x in values])
    return b.insert(nn.Scan(tuple(states), dim(count), Region(block))).outputs


@converter("Scan", since=9)
def scan_(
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

    def step(b: NodeBuilder, iteration: Value, carried: Sequence[Value]) -> Sequence[Value]:
        return b.tensors(body(b, [*carried, *(b.take(x, iteration) for x in scanned)]))

    results = list(scan(b, states, _length(b, scanned), with_iteration(step)))
    for i, backwards in enumerate(scan_output_directions, len(states)):
        results[i] = b.flip(results[i], 0) if backwards else results[i]
    for i, axis in enumerate(scan_output_axes, len(states)):
        results[i] = b.move_axis(results[i], 0, b.axis(axis, results[i].type.rank))
    return results


def _length(b: NodeBuilder, scanned: Sequence[Value]) -> DimLike:
    for x in scanned:
        b.require(equal(x.type.shape[0], scanned[0].type.shape[0]), "the inputs differ in length")
    return scanned[0].type.shape[0]


@converter("Scan", since=8)
def batched_scan(
    b: NodeBuilder,
    lengths: Value | None,
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> Sequence[Value]:
    if lengths is not None:
        b.refuse("with the lengths of its sequences")

    def sample(b: NodeBuilder, number: Value, _: Sequence[Value]) -> Sequence[Value]:
        own = (b.take(x, number) for x in inputs)
        return scan_(
            b, *own, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions
        )

    return scan(b, (), _length(b, inputs), with_iteration(sample))
