"""Builds the nn.scan of a Loop or a Scan, whose states may be sequences and change their sizes.

The body is built for the forms that the states have at first. If it gives them back in other forms,
it is built again for what both have in common, until nothing changes.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import cast

from xdsl.ir import Block, Region

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.dialects.nn.op import bound_symbols
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.converters.borders import Form, Passage, is_fixed
from tenfold.frontend.registry import OnnxValue, Sizes
from tenfold.ir.dtypes import I64
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim

Step = Callable[[NodeBuilder, Value, Sequence[OnnxValue]], Sequence[OnnxValue]]
"""From the iteration's number and the states: whether to go on, the next states, and scan outputs."""

DEEPEST_LOOPS = 6
"""A body is built up to a few times, so the work grows exponentially with the depth."""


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


@dataclass
class _LoopState:
    first: OnnxValue
    form: Form
    is_constant: bool | None = None
    """Whether the body passes it on unchanged, once that is known. It is then no state of the scan."""
    passages: list[Passage] = field(default_factory=list[Passage])
    tensors: list[Value] = field(default_factory=list[Value])
    """The tensors of the state, as the body gets them."""


def _appended(old: Value, new: Value) -> list[Value] | None:
    """The parts that `new` adds to the first axis of `old`, if nothing else reads `old`."""
    op = nn.producer(new)
    if not (isinstance(op, nn.Concat) and op.axis == 0 and op.inputs[0].has_one_use()):
        return None
    first, *parts = op.inputs
    earlier = list[Value]() if first is old else _appended(old, first)
    return None if earlier is None else earlier + parts


class Repetition:
    """A loop under construction. The constructor builds the body, and `finish` inserts the
    nn.scan."""

    def __init__(self, b: NodeBuilder, states: Sequence[OnnxValue], step: Step) -> None:
        self.b, self._states = b, [_LoopState(state, Form.of(b, state)) for state in states]
        counts = b.translation.streams, b.translation.choices
        while not self._build(step):
            self.inner.block.drop_all_references()
            b.translation.streams, b.translation.choices = counts

    @property
    def has_changing_states(self) -> bool:
        """Whether any state changes its shape, or is a sequence."""
        return any(way.variable for state in self._states for way in state.passages)

    def _build(self, step: Step) -> bool:
        """Builds the body once, and tells whether the states came back in the forms that they
        were given."""
        self.inner = inner = self.b.inside(Block(arg_types=[nn.tensor((), I64)]))
        self._iteration = cast(Value, inner.block.args[0])
        given = list(map(self._given, self._states))
        try:
            with inside_loop(self.b, self._iteration):
                going, *values = step(inner, self._iteration, given)
            inner.expect(len(values) >= len(given), "the body has too few outputs")
            (self.keep_going,), self._next = inner.tensors([going]), values[: len(given)]
            self._scanned = inner.tensors(values[len(given) :])
            self._symbols = bound_symbols(inner.block)
            return all(list(map(self._settle, self._states, given, self._next)))
        except Exception:
            inner.block.drop_all_references()
            raise

    def _given(self, state: _LoopState) -> OnnxValue:
        state.passages, state.tensors = [] if state.is_constant else state.form.passages(self.b), []
        for way in state.passages:
            types = [nn.tensor((), I64)] * way.shape.count(None)
            types = [nn.tensor(way.shape, way.dtype)] if is_fixed(way.shape) else types
            state.tensors.append(way.receive(self.inner, map(self._argument, types)))
        return state.first if state.is_constant else state.form.value(state.tensors)

    def _argument(self, type_: nn.TensorType) -> Value:
        block = self.inner.block
        return cast(Value, block.insert_arg(type_, len(block.args)))

    def _settle(self, state: _LoopState, old: OnnxValue, new: OnnxValue) -> bool:
        before = state.form, bool(state.is_constant)
        state.is_constant = new is old and state.is_constant is not False
        if not state.is_constant:
            state.form = state.form.join(self.inner, Form.of(self.inner, new, self._symbols))
        return before == (state.form, state.is_constant)

    def finish(
        self, count: Dim, condition: Value | None, declared: Sequence[Sizes] = ()
    ) -> list[OnnxValue]:
        """The last states and the scan outputs. With a `condition` the loop may end early.

        Scan outputs have their `declared` sizes where those come from an iteration and none runs.
        """
        b, inner = self.b, self.inner
        self._firsts, self._nexts, self._stacked = list[Value](), list[Value](), list[Value]()
        self._can_stack = condition is None
        results: list[Callable[[], OnnxValue]] = []
        for state, new in zip(self._states, self._next, strict=True):
            results.append(self._carry(state, new))
        declared = [*declared[len(self._states) :], *[()] * len(self._scanned)]
        results += map(self._collect, self._scanned, declared)
        if condition is not None:
            inner.block.insert_arg(condition.type, 1)
            self._firsts.insert(0, condition)
            self._nexts.insert(0, inner.reshape(self.keep_going, ()))
        inner.insert(nn.Yield((*self._nexts, *self._stacked)))
        op = b.insert(
            nn.Scan(tuple(self._firsts), count, Region(inner.block), condition is not None)
        )
        self._lasts = iter(op.outputs[condition is not None : len(self._firsts)])
        self._stacks = iter(op.outputs[len(self._firsts) :])
        return [result() for result in results]

    # Each of the following adds to the scan, and returns a function that takes from its results.

    def _carry(self, state: _LoopState, new: OnnxValue) -> Callable[[], OnnxValue]:
        if state.is_constant:
            return lambda: state.first
        firsts, news = state.form.tensors(self.b, state.first), state.form.tensors(self.inner, new)
        results = list(map(self._carry_tensor, state.passages, firsts, state.tensors, news))
        return lambda: state.form.value([result() for result in results])

    def _carry_tensor(
        self, way: Passage, first: Value, old: Value, new: Value
    ) -> Callable[[], Value]:
        """Carries one tensor of a state. If the body only appends to it, just the new part is
        stacked or written, so that the whole is not copied in each iteration."""
        b, inner = self.b, self.inner
        parts = (
            _appended(old, new) if way.shape[:1] == (None,) and is_fixed(way.shape[1:]) else None
        )
        if parts is None or new.uses or new in self._scanned or self._is_shared(new):
            self._firsts += way.send(b, first)
            self._nexts += way.send(inner, new)
            return lambda: way.receive(b, self._lasts)
        start, part = old.type.size, inner.concat(parts, 0)
        self._nexts += way.sizes(inner, new.type.shape)
        _erase_chain(new, old)
        if not (self._can_stack and is_fixed(Form.of(inner, part, self._symbols).shape)):
            self._firsts += way.send(b, first)
            inner.insert(nn.Write(part, way.variable, start))
            return lambda: way.receive(b, self._lasts)
        self._firsts += way.sizes(b, first.type.shape)
        self._stacked.append(self._simplest(part))

        def joined() -> Value:
            _, (count, rows, *shape) = next(self._lasts), (stack := next(self._stacks)).type.shape
            return b.concat([first, b.reshape(stack, (count * rows, *shape))], 0)

        return joined

    def _is_shared(self, new: Value) -> bool:
        """Whether another state takes this tensor, or one on its way."""
        held = [x for value in self._next for x in getattr(value, "items", [value])]
        chain = [new]
        while isinstance(op := nn.producer(chain[-1]), nn.Concat):
            chain.append(op.inputs[0])
        return sum(x in chain for x in (*held, *self._scanned)) > 1

    def _simplest(self, x: Value) -> Value:
        return self.inner.reshape(x, map(self.inner.facts.simplify, x.type.shape))

    def _collect(self, x: Value, declared: Sizes) -> Callable[[], Value]:
        b, inner, x = self.b, self.inner, self._simplest(x)
        shape = Form.of(inner, x, self._symbols).shape
        if self._can_stack and is_fixed(shape):
            self._stacked.append(x)
            return lambda: next(self._stacks)
        way, number = Passage(b, x.type.dtype, (None, *shape)), inner.bind(self._iteration, "step")
        inner.insert(nn.Write(x, way.variable, number * x.type.size))
        declared = declared if len(declared) == len(shape) else (None,) * len(shape)
        self._firsts += way.sizes(b, (dims.ZERO, *(size or dims.ZERO for size in declared)))
        self._nexts += (sizes := way.sizes(inner, (number + 1, *x.type.shape)))
        count, *olds = [self._argument(size.type) for size in sizes]
        for old, new in zip(olds, sizes[1:], strict=True):
            is_same = inner.either(inner.equal(count, 0), inner.equal(old, new))
            inner.require_true(is_same, "is_same", "a scan output changes its shape")
        return lambda: way.receive(b, self._lasts)


def _erase_chain(new: Value, old: Value) -> None:
    """Removes the concats that lead from `old` to `new`, and the nn.read of `old`."""
    while op := nn.producer(new):
        source = None if new is old else op.tensors[0]
        op.detach()
        op.drop_all_references()
        if source is None:
            return
        new = source
