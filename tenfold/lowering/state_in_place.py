"""Turns a state that grows by concatenation into a buffer that is appended to.

    func.func @main(%past: [h, p, d], %new: [h, s, d]) {
      %present = nn.concat %past, %new {axis = 1}
      %y = nn.attention %q, %present, ...
      func.return %y, %present
    ---
    func.func @main(%past: [h, capacity, d], %new: [h, s, d], %length: [0, p]) {
      %buffer = nn.append %past, %new {axis = 1, start = p}
      %present = nn.slice %buffer {axis = 1, start = 0, size = p + s}
      %y = nn.attention %q, %present, ...
      %longer = nn.reshape %length {shape = [0, p + s]}
      func.return %y, %buffer, %longer

The length travels as the shape of an empty tensor, so it is a size like any other input's, and is
known before the model runs. States that grow alike share one. The slice fuses into its readers.
"""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, replace
from itertools import count

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tenfold.dialects import nn
from tenfold.dialects.nn import function as signature
from tenfold.dialects.nn.movement import replaced
from tenfold.dialects.nn.op import arguments
from tenfold.dialects.nn.shapes import refine_shapes
from tenfold.dialects.nn.state import Append, Carried, set_state, state_of
from tenfold.dialects.nn.types import retype
from tenfold.ir.dtypes import U8
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import Facts, at_most
from tenfold.transforms import record
from tenfold.transforms.rewriter import Decline, remove_dead_ops


def _fresh(stem: str, taken: Container[str]) -> str:
    return next(name for n in count() if (name := f"{stem}{n or ''}") not in taken)


def _is_view_of(x: nn.Value, past: nn.Value, facts: Facts) -> bool:
    """Whether `x` is `past`, perhaps through a reshape that only spells its sizes more simply."""
    view = nn.producer(x)
    source = view.input if isinstance(view, nn.Reshape) else x
    return source is past and facts.same_shape(x.type.shape, past.type.shape)


class _StateRewriter:
    def __init__(self, function: func.FuncOp) -> None:
        self.function, self.block = function, function.body.block
        self.facts = refine_shapes(function)
        self.inputs = dict(zip(signature.input_names(function), arguments(self.block), strict=True))
        self.outputs = signature.output_names(function)
        self.given = {n for x in self.inputs.values() for size in x.type.shape for n in size.names}
        ops = [op for op in function.walk() if isinstance(op, nn.Op)]
        self.symbols = self.given.union(*(op.defined_symbols() for op in ops))
        self.lengths: dict[tuple[Dim, Dim], tuple[str, Dim]] = {}
        """For each old and new length: the name of the ports that carry it, and the capacity."""

    def in_place(self, state: Carried) -> Carried:
        past, number = self.inputs[state.input], self.outputs.index(state.output)
        concat = nn.producer(signature.returned(self.function)[number])
        if not (isinstance(concat, nn.Concat) and _is_view_of(concat.inputs[0], past, self.facts)):
            raise Decline("its output is not a concat that starts with its input")
        axis, shape, (_, *parts) = concat.axis, past.type.shape, concat.inputs
        old, new = shape[axis], concat.result.type.shape[axis]
        if not (old.name and parts and new.names <= self.given):
            raise Decline("its length is fixed, or depends on data")
        length, capacity = self._length(old, new)

        retype(past, past.type.with_shape(replaced(shape, axis, capacity)))
        first = next(op for op in self.block.ops if not isinstance(op, nn.Guard))
        b = nn.Builder(first, self.facts, concat.location)
        b.require(at_most(new, capacity), "the state is full")
        used = b(nn.Slice(past, axis, dims.ZERO, old))
        past.replace_uses_with_if(used, lambda use: use.operation is not used.owner)

        b, parts = nn.Builder(concat, self.facts), concat.inputs[1:]
        part = parts[0] if len(parts) == 1 else b(nn.Concat(parts, axis))
        buffer = b(Append(past, part, axis, old))
        concat.result.replace_all_uses_with(b(nn.Slice(buffer, axis, dims.ZERO, new)))
        self._return.operands[number] = buffer
        return replace(state, axis=axis, length=length)

    @property
    def _return(self) -> func.ReturnOp:
        assert isinstance(self.block.last_op, func.ReturnOp)
        return self.block.last_op

    def _length(self, old: Dim, new: Dim) -> tuple[str, Dim]:
        if (old, new) not in self.lengths:
            name = _fresh("state_length", {*self.inputs, *self.outputs})
            self.symbols.add(capacity := _fresh("capacity", self.symbols))
            self.lengths[old, new] = name, dims.symbol(capacity)
            self.block.insert_arg(nn.tensor([0, old], U8), len(self.inputs)).name_hint = "length"
            self.inputs[name] = arguments(self.block)[-1]
            b = nn.Builder(self._return, self.facts)
            longer = b(nn.Reshape(self.inputs[name], (dims.ZERO, new)))
            self._return.operands = [*self._return.operands, longer]
            self.outputs.append(name)
        return self.lengths[old, new]

    def finish(self) -> None:
        signature.set_names(self.function, list(self.inputs), self.outputs)
        remove_dead_ops(self.function)
        refine_shapes(self.function)


@dataclass(frozen=True)
class StateInPlace(ModulePass):
    """Turns each state that grows by concatenation into a buffer that is appended to."""

    name = "state-in-place"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not (states := list(state_of(op))) or not any(signature.functions(op)):
            return
        function = _StateRewriter(signature.main_function(op))
        for number, state in enumerate(states):
            try:
                states[number] = function.in_place(state) if state.axis is None else state
            except Decline as decline:
                message = f"the state '{state.input}' is copied in each call: {decline}"
                record.remark(self.name, function.function.location, message)
        function.finish()
        set_state(op, states)
