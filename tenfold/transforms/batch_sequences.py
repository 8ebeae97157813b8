"""Makes one step of several sequences out of the step of one.

    func.func @main(%x: [1, 64], %cache: [past, 64]) {
      %q = nn.matmul %x, %w
      %longer = nn.concat %cache, %q {axis = 0}
    ---
    func.func @main(%x: [sequences, 1, 64], %cache_0: [past_0, 64], %cache_1: [past_1, 64]) {
      %q = nn.matmul %x, %w
      %q_0 = nn.slice %q {axis = 0, start = 0, size = 1}
      %longer_0 = nn.concat %cache_0, %q_0 {axis = 0}
      %q_1 = nn.slice %q {axis = 0, start = min(1, sequences - 1), size = 1}
      %longer_1 = nn.concat %cache_1, %q_1 {axis = 0}

The inputs and outputs that are not states get a first axis, and each sequence gets its own states
and symbols, so their lengths may differ. Products with weights, and the simple ops that follow them,
take all sequences at once: the weights are read once. Every other op is copied for each.

A call may have fewer sequences than the function has room for. The other places then repeat the
last one, on states that the caller does not care about.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue
from xdsl.passes import ModulePass

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.dialects.nn import function as signature
from tenfold.dialects.nn.op import arguments, bound_symbols, substitute_sizes
from tenfold.dialects.nn.shapes import refine_shapes
from tenfold.dialects.nn.state import Carried, set_state, state_of
from tenfold.errors import InputError, UnsupportedError
from tenfold.shapes import dims
from tenfold.shapes.facts import Facts, at_least, at_most
from tenfold.transforms.canonicalize import with_operands
from tenfold.transforms.permutations import padded
from tenfold.transforms.rewriter import remove_dead_ops

SEQUENCES = "sequences"
_COUNT = dims.symbol(SEQUENCES)


class _Batcher:
    """Builds the new body. An old value is shared by all sequences, stacked, or there for each."""

    def __init__(self, function: func.FuncOp, most: int) -> None:
        self.block, self.slots = Block(), range(most)
        self.b = nn.Builder(self.block, Facts())
        inputs = arguments(function.body.block)
        self.symbols = {name for x in inputs for size in x.type.shape for name in size.names}
        self.symbols.update(bound_symbols(function))
        self.renamings = [{n: dims.symbol(f"{n}_{i}") for n in self.symbols} for i in self.slots]
        self.shared: dict[SSAValue, SSAValue] = {}
        self.stacks: dict[SSAValue, Value] = {}
        self.copies: dict[SSAValue, Sequence[Value]] = {}

    def argument(self, type_: nn.TensorType) -> Value:
        self.block.insert_arg(type_, len(self.block.args))
        return arguments(self.block)[-1]

    def own_argument(self, x: Value, slot: int) -> None:
        type_ = x.type.map_dims(lambda size: size.substitute(self.renamings[slot]))
        self.copies[x] = [*self.copies.get(x, ()), self.argument(type_)]

    def stacked(self, x: Value) -> Value:
        if x not in self.stacks:
            rows = tuple(self.b.reshape(each, (1, *x.type.shape)) for each in self.each(x))
            self.stacks[x] = self.b.slice(self.b(nn.Concat(rows, 0)), 0, 0, _COUNT)
        return self.stacks[x]

    def each(self, x: SSAValue) -> Sequence[Value]:
        if x in self.shared:
            return [self.shared[x]] * len(self.slots)  # pyright: ignore[reportReturnType]
        if x not in self.copies:
            whole = self.stacks[x]
            rows = (self.b.slice(whole, 0, dims.minimum(i, _COUNT - 1), 1) for i in self.slots)
            self.copies[x] = [self.b.reshape(row, whole.type.shape[1:]) for row in rows]
        return self.copies[x]

    def add(self, op: nn.Op) -> None:
        inner = [each for each in op.walk() if isinstance(each, nn.Op)]
        if any(isinstance(each, nn.Write | nn.Seed) for each in inner):
            raise UnsupportedError("sequences cannot share a model's variables or random numbers")
        read = {x: None for each in inner for x in each.operands if not op.is_ancestor(x.owner)}
        is_sized = any(not self.symbols.isdisjoint(s.names) for each in inner for s in each.dims())
        self.b.location = op.location
        if not is_sized and all(x in self.shared for x in read):
            self.block.add_op(op.clone(self.shared))
        elif not is_sized and (whole := self._all_at_once(op)):
            self.stacks[op.result] = self.b(whole)
        else:
            operands, copies = {x: self.each(x) for x in read}, list[nn.Op]()
            for slot in self.slots:
                copies.append(op.clone({x: values[slot] for x, values in operands.items()}))
                for each in copies[-1].walk():
                    substitute_sizes(each, self.renamings[slot])
                self.block.add_op(copies[-1])
            self.copies |= {y: [each.outputs[y.index] for each in copies] for y in op.results}

    def _all_at_once(self, op: nn.Op) -> nn.Op | None:
        """The op on stacks, where that is both possible and worth it."""
        own = [x for x in op.tensors if x not in self.shared]
        if not all(x.type.static_shape is not None for x in own):
            return None
        if not (isinstance(op, nn.MatMul) or any(x in self.stacks for x in own)):
            return None

        def on_stacks(**changes: object) -> nn.Op:
            operands = [self.stacked(x) if x in own else self.each(x)[0] for x in op.tensors]
            return with_operands(op.replace(**changes), operands)

        is_first_only = own == [*op.tensors[:1]]
        match op:
            case nn.Elementwise():
                rank = op.result.type.rank
                operands = [
                    self.b.reshape(self.stacked(x), (_COUNT, *padded(x.type.shape, rank)))
                    if x in own
                    else self.each(x)[0]
                    for x in op.tensors
                ]
                return with_operands(op, operands)
            case nn.MatMul() if is_first_only and op.rhs.type.rank == 2:
                return on_stacks()
            case nn.DequantizeBlocks() if len(own) == len(op.tensors):
                return on_stacks()
            case nn.Gather() if own == [op.indices] and op.axis == 0:
                return on_stacks()
            case nn.Slice() | nn.RMSNorm() | nn.LayerNorm() | nn.Softmax() if is_first_only:
                return on_stacks(axis=op.axis + 1)
            case nn.Reduce():
                return on_stacks(axes=tuple(axis + 1 for axis in op.axes))
            case nn.Transpose():
                return on_stacks(perm=(0, *(axis + 1 for axis in op.perm)))
            case nn.Reshape():
                return on_stacks(shape=(_COUNT, *op.shape))
            case _:
                return None


@dataclass(frozen=True)
class BatchSequences(ModulePass):
    """Makes a function with state take a step of up to `most` sequences, each with states of its own."""

    name = "batch-sequences"
    most: int = 8

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        refine_shapes(function := signature.main_function(op))
        old, states = function.body.block, state_of(op)
        inputs = dict(zip(signature.input_names(function), arguments(old), strict=True))
        outputs = dict(
            zip(signature.output_names(function), signature.returned(function), strict=True)
        )
        olds, news = [inputs.pop(s.input) for s in states], [outputs.pop(s.output) for s in states]
        plain = *inputs.values(), *outputs.values()
        if not inputs or any(x.type.static_shape is None for x in plain):
            raise InputError(f"{self.name} needs fixed shapes on the ports that are not states")
        if self.most < 1 or any(state.length for state in states):
            raise InputError(f"{self.name} needs room for a sequence, and comes before lowering")

        batcher = _Batcher(function, self.most)
        for x in inputs.values():
            batcher.stacks[x] = batcher.argument(x.type.with_shape((_COUNT, *x.type.shape)))
        for slot in batcher.slots:
            for x in olds:
                batcher.own_argument(x, slot)
        for condition in at_least(_COUNT, 1), at_most(_COUNT, self.most):
            batcher.b.require(condition, f"a step takes from 1 to {self.most} sequences")
        for each in old.ops:
            if isinstance(each, nn.Op):
                batcher.add(each)
        results = [*map(batcher.stacked, outputs.values())]
        results += (batcher.each(y)[slot] for slot in batcher.slots for y in news)
        batcher.block.add_op(func.ReturnOp(*results))

        function.body.erase_block(old, safe_erase=False)
        function.body.add_block(batcher.block)
        own = [Carried(f"{s.input}.{i}", f"{s.output}.{i}") for i in batcher.slots for s in states]
        names = [*inputs, *(s.input for s in own)], [*outputs, *(s.output for s in own)]
        signature.set_names(function, *names)
        set_state(op, own)
        remove_dead_ops(function)
        refine_shapes(function)
