"""The Scan op, and loops over fixed states for other converters."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tenfold.dialects.nn import Value
from tenfold.frontend.builder import NodeBuilder, Subgraph
from tenfold.frontend.converters.repetition import Repetition
from tenfold.frontend.registry import OnnxValue, converter
from tenfold.shapes.dims import DimLike, dim
from tenfold.shapes.facts import equal

LoopBody = Callable[[NodeBuilder, Value, Sequence[Value]], Sequence[Value]]
"""Builds the next states, then the scan outputs, from the iteration's number and the states."""


def scan(
    b: NodeBuilder, states: Sequence[Value], count: DimLike, step: LoopBody
) -> Sequence[Value]:
    """An nn.scan of what `step` builds."""

    def checked(b: NodeBuilder, iteration: Value, carried: Sequence[OnnxValue]) -> list[Value]:
        values = step(b, iteration, b.tensors(carried))
        for old, new in zip(states, values, strict=False):
            conditions = list(map(equal, old.type.shape, new.type.shape))
            if old.type.rank != new.type.rank or any(map(b.facts.refutes, conditions)):
                b.refuse("with a state whose shape changes from one iteration to the next")
            for condition in conditions:
                b.require(condition, "a state of a loop must keep its shape")
        return [b.constant(True), *values]

    return b.tensors(Repetition(b, states, checked).finish(dim(count), None))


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

    results = list(scan(b, states, _length(b, scanned), step))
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

    return scan(b, (), _length(b, inputs), sample)
