"""Sequences of tensors. They exist only while importing, so their lengths must be constants."""

from __future__ import annotations

from tenfold.dialects.dtypes import I64
from tenfold.dialects.nn import Value
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.converters.movement import split
from tenfold.frontend.registry import Tensors, converter

_LONGEST = 4096


def _position(b: NodeBuilder, position: Value | None, sequence: Tensors, spare: int = 0) -> int:
    """By default the last one. An insertion has one spare."""
    count = len(sequence.items)
    (at,) = [count + spare - 1] if position is None else b.ints(position)
    b.expect(-count <= at < count + spare, f"a sequence of {count} has no position {at}")
    return at + count if at < 0 else at


@converter("SequenceConstruct", "SequenceEmpty")
def construct(b: NodeBuilder, *items: Value, dtype: int = 1) -> Tensors:
    return Tensors(items)


@converter("SplitToSequence")
def split_to_sequence(
    b: NodeBuilder, x: Value, sizes: Value | None = None, *, axis: int = 0, keepdims: int = 1
) -> Tensors:
    axis = b.axis(axis, x.type.rank)
    if sizes is not None and sizes.type.rank:
        b.wanted = [True] * len(b.elements(sizes))
        return Tensors(tuple(split(b, x, sizes, axis=axis)))
    total, (step,) = b.static(x.type.shape[axis], "the size to split"), b.ints(sizes or [1])
    b.expect(step > 0, "the size of a part must be positive")
    if len(starts := range(0, total, step)) > _LONGEST:
        b.refuse(f"into more than {_LONGEST} parts")
    if sizes is None and not keepdims:
        return Tensors(tuple(b.pick(x, axis, start) for start in starts))
    return Tensors(tuple(b.slice(x, axis, start, min(step, total - start)) for start in starts))


@converter("SequenceLength")
def length(b: NodeBuilder, sequence: Tensors) -> Value:
    return b.constant(len(sequence.items), I64)


@converter("SequenceAt")
def item(b: NodeBuilder, sequence: Tensors, position: Value) -> Value:
    return sequence.items[_position(b, position, sequence)]


@converter("SequenceInsert")
def insert(b: NodeBuilder, sequence: Tensors, x: Value, position: Value | None = None) -> Tensors:
    at = _position(b, position, sequence, spare=1)
    return Tensors((*sequence.items[:at], x, *sequence.items[at:]))


@converter("SequenceErase")
def erase(b: NodeBuilder, sequence: Tensors, position: Value | None = None) -> Tensors:
    at = _position(b, position, sequence)
    return Tensors(sequence.items[:at] + sequence.items[at + 1 :])


@converter("ConcatFromSequence")
def concat(b: NodeBuilder, sequence: Tensors, *, axis: int, new_axis: int = 0) -> Value:
    b.expect(sequence.items, "the sequence is empty")
    axis = b.axis(axis, sequence.items[0].type.rank + bool(new_axis))
    return b.concat([b.unsqueeze(x, axis) if new_axis else x for x in sequence.items], axis)
