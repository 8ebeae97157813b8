"""The builder of one kernel: its buffers, and the ops that are fused before and after its anchor."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache

from tenfold.dialects import loop, nn
from tenfold.dialects.nn.function import yielded
from tenfold.dialects.nn.movement import delinearize, linearize, reindex
from tenfold.dialects.nn.op import arguments
from tenfold.ir import dtypes, scalar
from tenfold.ir.dtypes import DType
from tenfold.ir.scalar import Index, Operand, Scalar
from tenfold.lowering import filters
from tenfold.lowering.builders.compose import Source, row_major
from tenfold.lowering.builders.function import Address, atom_of
from tenfold.lowering.builders.module import ModuleBuilder
from tenfold.lowering.builders.nests import NestBuilder
from tenfold.lowering.weights import Packer, is_weight
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, DimLike
from tenfold.shapes.facts import Facts


@dataclass(frozen=True)
class Input:
    number: int
    pack: Packer | None = None
    """How a weight is rearranged when compiling."""


@dataclass(frozen=True)
class Output:
    number: int


@dataclass(frozen=True)
class Scratch:
    size: Dim
    dtype: DType


Argument = Input | Output | Scratch
"""What a call passes for one buffer of a kernel."""

Allocator = Callable[[str, DimLike, DType], Address]


class BaseKernelBuilder(NestBuilder):
    """Writes the loops that replace a `loop.compute`.

    `load` on an operand of the anchor computes the prologue, and `finish` the epilogue. Buffers
    become parameters when they are first used, so a weight is passed only as it is packed.
    """

    lanes_of_each = 1
    """How many iterations of an op's `each` one thread can do at once."""

    def __init__(
        self, module: ModuleBuilder, facts: Facts, op: loop.Compute, anchor: nn.Op | None
    ) -> None:
        super().__init__(module, facts)
        self.arguments: list[Argument] = []
        self.inputs, self.outputs = arguments(op.body.block), yielded(op.body)
        self.results = [
            self._buffer(Output(i), "y", value.type.dtype) for i, value in enumerate(self.outputs)
        ]
        self._anchor = anchor
        for value in self.inputs:
            self.provide(value, self._stored(value))

    def _buffer(self, argument: Argument, hint: str, dtype: DType) -> Address:
        self.arguments.append(argument)
        return self.parameter(hint, dtype)

    def _stored(self, value: nn.Value) -> Source:
        argument = Input(self.inputs.index(value))
        address = cache(lambda: self._buffer(argument, "x", value.type.dtype))
        return lambda index: row_major(address(), value.type.shape)(index)

    def packed(self, value: nn.Value, pack: Packer, dtype: DType = dtypes.F32) -> Address:
        """A weight, as `pack` rearranges it."""
        return self._buffer(Input(self.inputs.index(value), pack), "w", dtype)

    def scratch(self, hint: str, size: DimLike, dtype: DType = dtypes.F32) -> Address:
        """Undefined memory. Its size may depend on the model's symbols and the threads alone."""
        if own := dims.dim(size).names & self._own:
            raise TypeError(f"the size of '{hint}' depends on {min(own)}, which the kernel defines")
        return self._buffer(Scratch(dims.dim(size), dtype), hint, dtype)

    @abstractmethod
    def independently(self, count: Dim, cost: Dim) -> AbstractContextManager[tuple[Dim, Allocator]]:
        """A loop whose iterations may run at once, and take about `cost` instructions in all.

        It gives the number of the iteration, and a source of scratch memory for that one alone.
        """

    def lay_out_weights(self, op: nn.Op) -> None:
        """A generic conv runs with its channels in the lanes, so its filter must have them last."""
        if (
            isinstance(op, nn.Conv | nn.IntegerConv)
            and op.is_channels_last
            and is_weight(op.filter)
        ):
            type_ = op.filter.type
            packed = self.packed(op.filter, filters.outputs_last, type_.dtype)
            source = row_major(packed, (*type_.shape[1:], type_.shape[0]))
            self.provide(op.filter, lambda index: source([*index[1:], index[0]]))

    def is_contiguous(self, value: nn.Value, axis: int) -> bool:
        """Whether an operand's axes from `axis` on are one run of memory, with no prologue."""
        outer, inner = value.type.shape[:axis], value.type.shape[axis:]
        flat = self.symbol("element", dims.product(inner))
        node = self.load(value, [*(dims.ZERO for _ in outer), *delinearize(flat, inner)])
        return node.kind == "load" and self.graph.stride(node.data.offset, atom_of(flat)) == 1

    def store(self, index: Index) -> Scalar:
        """The node that computes and stores one element of the kernel's result."""
        (output,) = self.outputs
        return self.results[0].write(linearize(index, output.type.shape), self.load(output, index))

    def generic_nest(self) -> None:
        """Computes the whole kernel from the `element` functions of its ops."""
        self.nest(self.outputs[0].type.shape, self.store, parallel=True)

    def supply(self, op: nn.Op, value: Scalar) -> None:
        """Makes the next load of `op`'s result give `value`, whatever its index."""
        dtype = op.result.type.dtype
        self.provide(op.result, lambda _: value.to(dtype).to(dtypes.computed_in(dtype)))

    def finish(self, index: Index, value: Operand, result: int = 0) -> Scalar:
        """The node that stores the epilogue of `value`, the element at `index` of the anchor's result
        with this number. An op with several results has no epilogue."""
        assert self._anchor is not None
        type_ = self._anchor.outputs[result].type
        if len(index) != type_.rank:
            raise TypeError(f"{len(index)} indices for a result of rank {type_.rank}")
        if len(self._anchor.outputs) > 1:
            return self.results[result].write(linearize(dims.shape_of(index), type_.shape), value)
        self.supply(self._anchor, scalar.lift(value, dtypes.computed_in(type_.dtype)))
        node = self.store(reindex(dims.shape_of(index), type_.shape, self.outputs[0].type.shape))
        self.withdraw(self._anchor.result)
        return node
