"""How tensors and sequences get into and out of the regions of nn.if and nn.scan.

A region yields only tensors whose sizes are known outside it. So a sequence is taken apart into
one or two tensors, by its `Form`. A tensor with a size that varies is written to a variable, by
its `Passage`, and only that size is yielded.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeGuard

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.errors import UnsupportedError
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.registry import (
    OnnxValue,
    RaggedSequence,
    Sizes,
    StackedSequence,
    TensorSequence,
)
from tenfold.ir.dtypes import I64, DType
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, Shape


class RanksDiffer(UnsupportedError):
    """A value's rank differs between two branches, or between two iterations."""


def is_fixed(shape: Sizes) -> TypeGuard[Shape]:
    return None not in shape


@dataclass(frozen=True)
class Form:
    """What is the same about a tensor or a sequence in every branch or iteration: its type, and
    those sizes that do not vary. For a sequence, they are those of its tensors."""

    dtype: DType | None
    """None for a sequence that has never had a tensor."""
    shape: Sizes
    is_sequence: bool = False

    @staticmethod
    def of(b: NodeBuilder, value: OnnxValue, inner: Collection[str] = ()) -> Form:
        """The form of one value. Sizes that depend on the `inner` symbols of a region count as
        varying."""
        match value:
            case None:
                b.refuse("with a value that is left out")
            case RaggedSequence((elements, _), shape):
                dtype = elements.type.dtype
            case StackedSequence((rows,)):
                dtype, shape = rows.type.dtype, rows.type.shape[1:]
            case TensorSequence(items):
                form = Form(None, (), True)
                for item in items:
                    form = form.join(b, Form.of(b, StackedSequence((b.unsqueeze(item, 0),)), inner))
                return form
            case _:
                dtype, shape = value.type.dtype, value.type.shape
        sizes = (None if n is None or not n.names.isdisjoint(inner) else n for n in shape)
        return Form(dtype, tuple(sizes), isinstance(value, TensorSequence))

    def join(self, b: NodeBuilder, other: Form) -> Form:
        """The form that covers both: a size in which they differ varies."""
        b.expect(self.is_sequence == other.is_sequence, "a value is both a tensor and a sequence")
        if self.dtype is None or other.dtype is None:
            return other if self.dtype is None else self
        b.expect(self.dtype == other.dtype, f"a value is both {self.dtype} and {other.dtype}")
        if len(self.shape) != len(other.shape):
            raise RanksDiffer(f"{b.op_type} is not supported with a value whose rank varies")
        pairs = zip(self.shape, other.shape, strict=True)
        shape = (
            m if m is not None and n is not None and b.facts.same(m, n) else None for m, n in pairs
        )
        return Form(self.dtype, tuple(shape), self.is_sequence)

    def tensors(self, b: NodeBuilder, value: OnnxValue) -> Sequence[Value]:
        """The plain tensors that a value of this form is taken apart into."""
        if not isinstance(value, TensorSequence):
            return b.tensors([value])
        if self.dtype is None:
            return []
        if type(value) is TensorSequence and not value.items:
            return [b.full([n or 0 for n in shape], 0, dtype) for dtype, shape in self._types()]
        if is_fixed(self.shape):
            return value.items if isinstance(value, StackedSequence) else [b.stack(value.items, 0)]
        if isinstance(value, RaggedSequence):
            return value.items
        if isinstance(value, StackedSequence):
            count, *shape = value.items[0].type.shape
            starts = b.mul(b.iota(count, 1), b.scalar(dims.product(shape)))
            table = b.concat([starts, b.expand(b.vector(shape), (count, len(shape)))], 1)
            return [b.flatten(value.items[0]), table]
        rows, start = list[Value](), dims.ZERO
        for item in value.items:
            rows.append(b.vector([start, *item.type.shape]))
            start += item.type.size
        return [b.concat(map(b.flatten, value.items), 0), b.stack(rows, 0)]

    def value(self, tensors: Sequence[Value]) -> OnnxValue:
        """The reverse of `tensors`."""
        if not self.is_sequence:
            return tensors[0]
        if self.dtype is None:
            return TensorSequence(())
        items = tuple(tensors)
        return StackedSequence(items) if is_fixed(self.shape) else RaggedSequence(items, self.shape)

    def passages(self, b: NodeBuilder) -> list[Passage]:
        """One for each of the `tensors`."""
        return [Passage(b, dtype, shape) for dtype, shape in self._types()]

    def _types(self) -> list[tuple[DType, Sizes]]:
        if self.dtype is None:
            return []
        if not self.is_sequence:
            return [(self.dtype, self.shape)]
        if is_fixed(self.shape):
            return [(self.dtype, (None, *self.shape))]
        return [(self.dtype, (None,)), (I64, (None, dims.dim(len(self.shape) + 1)))]


class Passage:
    """How one tensor gets into or out of a region: directly if its shape is fixed, or else
    through a variable."""

    def __init__(self, b: NodeBuilder, dtype: DType, shape: Sizes) -> None:
        self.dtype, self.shape = dtype, shape
        self.variable = "" if is_fixed(shape) else str(b.translation.fresh_symbol("variable"))

    def sizes(self, b: NodeBuilder, shape: Shape) -> list[Value]:
        """The sizes of `shape` that vary, as scalars."""
        return [b.scalar(size) for size, own in zip(shape, self.shape, strict=True) if own is None]

    def send(self, b: NodeBuilder, x: Value) -> list[Value]:
        """The values to yield for x: itself, or its varying sizes once it is written to the
        variable."""
        if is_fixed(self.shape):
            return [b.reshape(x, self.shape)]
        b.insert(nn.Write(x, self.variable))
        return self.sizes(b, x.type.shape)

    def receive(self, b: NodeBuilder, yielded: Iterator[Value]) -> Value:
        """The tensor on the other side. It takes as many values from `yielded` as `send` gave."""
        if is_fixed(self.shape):
            return next(yielded)
        shape: Iterator[Dim] = (b.bind(next(yielded)) if n is None else n for n in self.shape)
        return b(nn.Read(self.variable, tuple(shape), self.dtype))
