"""Sequences of tensors, which exist only while importing: see their classes in the registry."""

from __future__ import annotations

from dataclasses import replace
from itertools import accumulate

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.dialects.nn.formulas import Formulas
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.converters.borders import Form
from tenfold.frontend.converters.movement import split
from tenfold.frontend.registry import (
    RaggedSequence,
    Sizes,
    StackedSequence,
    TensorSequence,
    converter,
)
from tenfold.ir.dtypes import I64
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import at_least, at_most, equal

_LONGEST = 4096


def _is_listed(sequence: TensorSequence) -> bool:
    return type(sequence) is TensorSequence


def _length(sequence: TensorSequence) -> Dim:
    return (
        dims.dim(len(sequence.items)) if _is_listed(sequence) else sequence.items[-1].type.shape[0]
    )


def _in_form(b: NodeBuilder, sequence: TensorSequence, form: Form) -> TensorSequence:
    """The sequence as a stacked or a ragged one. Its last item then has a row for each tensor."""
    b.expect(form.dtype is not None, "the sequence is empty")
    result = form.value(form.tensors(b, sequence))
    assert isinstance(result, TensorSequence)
    return result


def _position(b: NodeBuilder, position: Value | None, count: Dim, spare: int = 0) -> Dim:
    """A position from the front, by default the last. `spare` is 1 if the end counts too."""
    if position is None:
        at = count + spare - 1
    elif (known := b.known(position)) is not None:
        at = dims.dim(known.item()) + count * (known.item() < 0)
    else:
        position = b.cast(b.reshape(position, ()), I64)
        (at,) = b.sizes(b.where(b.less(position, 0), b.add(position, b.scalar(count)), position))
    for condition in at_least(at, 0), at_most(at, count + spare - 1):
        b.require(condition, f"a sequence of {count} has no such position")
    return b.facts.simplify(at)


@converter("SequenceConstruct", "SequenceEmpty")
def construct(b: NodeBuilder, *items: Value, dtype: int = 1) -> TensorSequence:
    return TensorSequence(items)


@converter("SplitToSequence")
def split_to_sequence(
    b: NodeBuilder, x: Value, sizes: Value | None = None, *, axis: int = 0, keepdims: int = 1
) -> TensorSequence:
    axis = b.axis(axis, x.type.rank)
    total = b.facts.simplify(x.type.shape[axis])
    drops = sizes is None and not keepdims
    if sizes is None or not sizes.type.rank:
        (step,) = b.sizes(sizes or [1])
    elif sizes.type.size.constant is not None:
        b.wanted = [True] * len(b.elements(sizes))
        return TensorSequence(tuple(split(b, x, sizes, axis=axis)))
    else:
        formulas = Formulas(b.facts)
        step = formulas.integer(sizes, [formulas.position(sizes.type.size)])
        if step is None or not step.constant:
            return _pieces(b, x, axis, b.cast(sizes, I64))
        b.require(equal(step * sizes.type.size, total), f"the parts do not add up to {total}")
    b.require(at_least(step, 1), "the size of a part must be positive")
    count = dims.ceildiv(total, step).constant
    if count is not None and step.constant is not None and count <= _LONGEST:
        starts = list(accumulate([step] * count, initial=dims.ZERO))[:-1]
        if drops:
            return TensorSequence(tuple(b.pick(x, axis, start) for start in starts))
        return TensorSequence(
            tuple(b.slice(x, axis, n, dims.minimum(step, total - n)) for n in starts)
        )
    if step.constant and b.facts.same(total % step, 0):
        parts = b.reshape(x, (*x.type.shape[:axis], total // step, step, *x.type.shape[axis + 1 :]))
        rows = b.move_axis(parts, axis, 0)
        return StackedSequence((b.pick(rows, axis + 1, 0) if drops else rows,))
    rest = b.sub(b.scalar(total), b.mul(b.iota(dims.ceildiv(total, step)), b.scalar(step)))
    return _pieces(b, x, axis, b.min(rest, b.scalar(step)))


def _owners(b: NodeBuilder, sizes: Value, total: Dim) -> tuple[Value, Value]:
    """For parts of these sizes in a row: the part that holds each position, and the position in it."""
    starts = b(nn.Cumulate(sizes, "sum", 0, exclusive=True))
    ones = b.full(sizes.type.shape, 1, I64)
    begun = b(nn.ScatterElements(b.full([total + 1], 0, I64), starts, ones, "add", 0))
    owners = b.sub(b(nn.Cumulate(b.slice(begun, 0, 0, total), "sum", 0)), 1)
    return owners, b.sub(b.iota(total), b.take(starts, owners))


def _rows(b: NodeBuilder, starts: Value, sizes: Value, total: Dim, outer: Dim) -> Value:
    """For parts of [outer, size] rows, from `starts` on: the row of each place in [outer, total]."""
    owners, within = _owners(b, sizes, total)
    earlier = b.mul(b.iota(outer, 1), b.take(sizes, owners))
    return b.add(b.add(b.take(starts, owners), within), earlier)


def _pieces(b: NodeBuilder, x: Value, axis: int, sizes: Value) -> RaggedSequence:
    shape, count = x.type.shape, sizes.type.size
    outer, total, inner = dims.product(shape[:axis]), shape[axis], dims.product(shape[axis + 1 :])
    least = b.reduce("min", b.concat([sizes, b.vector([0])], 0), [0])
    fits = b.both(b.equal(b.reduce("sum", sizes, [0]), b.scalar(total)), b.equal(least, 0))
    b.require_true(fits, "parts_fit", f"the parts do not add up to {total}")
    starts = b.mul(b(nn.Cumulate(sizes, "sum", 0, exclusive=True)), b.scalar(outer))
    rows = b.reshape(x, (outer * total, inner))
    if outer != 1:
        places = b.reshape(_rows(b, starts, sizes, total, outer), (outer * total, 1))
        rows = b(nn.ScatterND(rows, places, rows))
    columns = [sizes if i == axis else b.expand(b.scalar(n), [count]) for i, n in enumerate(shape)]
    table = b.stack([b.mul(starts, b.scalar(inner)), *columns], 1)
    common: Sizes = (*shape[:axis], None, *shape[axis + 1 :])
    return RaggedSequence((b.flatten(rows), table), common)


@converter("SequenceLength")
def length(b: NodeBuilder, sequence: TensorSequence) -> Value:
    return b.scalar(_length(sequence))


@converter("SequenceAt")
def item(b: NodeBuilder, sequence: TensorSequence, position: Value) -> Value:
    if _is_listed(sequence) and b.known(position) is not None:
        return sequence.items[int(_position(b, position, _length(sequence)))]
    sequence = _in_form(b, sequence, Form.of(b, sequence))
    row = b.take(sequence.items[-1], b.reshape(position, ()))
    if not isinstance(sequence, RaggedSequence):
        return row
    shape = [b.bind(b.pick(row, 0, i)) if n is None else n for i, n in enumerate(sequence.shape, 1)]
    start = b.bind(b.pick(row, 0, 0), "start")
    return b.reshape(b.slice(sequence.items[0], 0, start, dims.product(shape)), shape)


def _spliced(b: NodeBuilder, rows: Value, start: Dim, stop: Dim, new: list[Value]) -> Value:
    """`rows`, with `new` in the place of the rows from `start` to `stop`."""
    parts = [b.slice(rows, 0, 0, start), *new, b.slice(rows, 0, stop, rows.type.shape[0] - stop)]
    return b.concat([part for part in parts if part.type.shape[0] != 0] or parts[:1], 0)


@converter("SequenceInsert")
def insert(
    b: NodeBuilder, sequence: TensorSequence, x: Value, position: Value | None = None
) -> TensorSequence:
    at = _position(b, position, _length(sequence), spare=1)
    if _is_listed(sequence) and at.constant is not None:
        return TensorSequence((*sequence.items[: int(at)], x, *sequence.items[int(at) :]))
    sequence = _in_form(b, sequence, Form.of(b, sequence).join(b, Form.of(b, TensorSequence((x,)))))
    if not isinstance(sequence, RaggedSequence):
        return StackedSequence((_spliced(b, sequence.items[0], at, at, [b.unsqueeze(x, 0)]),))
    elements, table = sequence.items
    row = b.unsqueeze(b.vector([elements.type.size, *x.type.shape]), 0)
    items = b.concat([elements, b.flatten(x)], 0), _spliced(b, table, at, at, [row])
    return replace(sequence, items=items)


@converter("SequenceErase")
def erase(
    b: NodeBuilder, sequence: TensorSequence, position: Value | None = None
) -> TensorSequence:
    at = _position(b, position, _length(sequence))
    if _is_listed(sequence) and at.constant is not None:
        return TensorSequence(sequence.items[: int(at)] + sequence.items[int(at) + 1 :])
    *others, rows = (sequence := _in_form(b, sequence, Form.of(b, sequence))).items
    return replace(sequence, items=(*others, _spliced(b, rows, at, at + 1, [])))


@converter("ConcatFromSequence")
def concat(b: NodeBuilder, sequence: TensorSequence, *, axis: int, new_axis: int = 0) -> Value:
    if _is_listed(sequence):
        b.expect(items := sequence.items, "the sequence is empty")
        axis = b.axis(axis, items[0].type.rank + bool(new_axis))
        return b.stack(items, axis) if new_axis else b.concat(items, axis)
    axis = b.axis(axis, len(Form.of(b, sequence).shape) + bool(new_axis))
    if isinstance(sequence, RaggedSequence):
        return _joined(b, sequence, axis, bool(new_axis))
    shape = (y := b.move_axis(sequence.items[0], 0, axis)).type.shape
    joined = (*shape[:axis], dims.product(shape[axis : axis + 2]), *shape[axis + 2 :])
    return y if new_axis else b.reshape(y, joined)


def _joined(b: NodeBuilder, sequence: RaggedSequence, axis: int, new_axis: bool) -> Value:
    (elements, table), count = sequence.items, _length(sequence)
    columns = [(n, b.pick(table, 1, i)) for i, n in enumerate(sequence.shape, 1)]
    columns[axis:axis] = [(dims.ONE, b.full([count], 1, I64))] * new_axis
    sizes, shape = columns[axis][1], list[Dim]()
    for i, (size, column) in enumerate(columns):
        if i == axis:
            size = b.bind(b.reduce("sum", sizes, [0]), "total") if size is None else size * count
        elif size is None:
            size = b.bind(b.max(b.reduce("max", column, [0]), 0))
            alike = b.reduce("min", b.equal(column, b.scalar(size)), [0])
            b.require_true(alike, "alike", f"the tensors of the sequence differ on axis {i}")
        shape.append(size)
    whole = tuple(shape)
    outer, inner = dims.product(whole[:axis]), dims.product(whole[axis + 1 :])
    rows = _rows(b, b.full([count], 0, I64), sizes, whole[axis], outer)
    starts = b.take(b.pick(table, 1, 0), _owners(b, sizes, whole[axis])[0])
    firsts = b.add(starts, b.mul(rows, b.scalar(inner)))
    return b.reshape(b.take(elements, b.add(b.unsqueeze(firsts, 2), b.iota(inner))), whole)
