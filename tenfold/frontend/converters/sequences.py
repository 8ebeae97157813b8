"""Sequences of tensors, which exist only while importing."""

from __future__ import annotations

from tenfold.dialects.nn import Value
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.converters.movement import split
from tenfold.frontend.registry import GrowingSequence, StackedSequence, TensorSequence, converter
from tenfold.ir.dtypes import I64
from tenfold.shapes import dims

_LONGEST = 4096


def _items(b: NodeBuilder, sequence: TensorSequence) -> tuple[Value, ...]:
    if type(sequence) is not TensorSequence:
        b.refuse("on a sequence whose length is not a constant")
    return sequence.items


def _position(
    b: NodeBuilder, position: Value | None, sequence: TensorSequence, spare: int = 0
) -> int:
    """A position from the front, by default the last. `spare` is 1 if the end counts too."""
    count = len(_items(b, sequence))
    (at,) = [count + spare - 1] if position is None else b.ints(position)
    b.expect(-count <= at < count + spare, f"a sequence of {count} has no position {at}")
    return at + count if at < 0 else at


@converter("SequenceConstruct", "SequenceEmpty")
def construct(b: NodeBuilder, *items: Value, dtype: int = 1) -> TensorSequence:
    return TensorSequence(items)


@converter("SplitToSequence")
def split_to_sequence(
    b: NodeBuilder, x: Value, sizes: Value | None = None, *, axis: int = 0, keepdims: int = 1
) -> TensorSequence:
    axis = b.axis(axis, x.type.rank)
    if sizes is not None and sizes.type.rank:
        b.wanted = [True] * len(b.elements(sizes))
        return TensorSequence(tuple(split(b, x, sizes, axis=axis)))
    (step,), drops = b.ints(sizes or [1]), sizes is None and not keepdims
    b.expect(step > 0, "the size of a part must be positive")
    if step == 1 and x.type.shape[axis].constant is None:
        rows = b.move_axis(x, axis, 0)
        return StackedSequence((rows if drops else b.unsqueeze(rows, axis + 1),))
    total = b.static(x.type.shape[axis], "the size to split")
    if len(starts := range(0, total, step)) > _LONGEST:
        b.refuse(f"into more than {_LONGEST} parts")
    if drops:
        return TensorSequence(tuple(b.pick(x, axis, start) for start in starts))
    return TensorSequence(
        tuple(b.slice(x, axis, start, min(step, total - start)) for start in starts)
    )


@converter("SequenceLength")
def length(b: NodeBuilder, sequence: TensorSequence) -> Value:
    if isinstance(sequence, StackedSequence):
        return b.scalar(sequence.items[0].type.shape[0])
    return b.constant(len(_items(b, sequence)), I64)


@converter("SequenceAt")
def item(b: NodeBuilder, sequence: TensorSequence, position: Value) -> Value:
    if isinstance(sequence, StackedSequence):
        return b.take(sequence.items[0], b.reshape(position, ()))
    if b.known(position) is None and len({x.type for x in _items(b, sequence)}) == 1:
        return b.take(b.stack(sequence.items, 0), b.reshape(position, ()))
    return sequence.items[_position(b, position, sequence)]


@converter("SequenceInsert")
def insert(
    b: NodeBuilder, sequence: TensorSequence, x: Value, position: Value | None = None
) -> TensorSequence:
    if isinstance(sequence, GrowingSequence) and position is None:
        return GrowingSequence((*sequence.items, x))
    at = _position(b, position, sequence, spare=1)
    return TensorSequence((*sequence.items[:at], x, *sequence.items[at:]))


@converter("SequenceErase")
def erase(
    b: NodeBuilder, sequence: TensorSequence, position: Value | None = None
) -> TensorSequence:
    at = _position(b, position, sequence)
    return TensorSequence(sequence.items[:at] + sequence.items[at + 1 :])


@converter("ConcatFromSequence")
def concat(b: NodeBuilder, sequence: TensorSequence, *, axis: int, new_axis: int = 0) -> Value:
    if isinstance(sequence, StackedSequence):
        (rows,) = sequence.items
        axis = b.axis(axis, rows.type.rank - (not new_axis))
        shape = (y := b.move_axis(rows, 0, axis)).type.shape
        joined = (*shape[:axis], dims.product(shape[axis : axis + 2]), *shape[axis + 2 :])
        return y if new_axis else b.reshape(y, joined)
    b.expect(items := _items(b, sequence), "the sequence is empty")
    axis = b.axis(axis, items[0].type.rank + bool(new_axis))
    return b.stack(items, axis) if new_axis else b.concat(items, axis)
