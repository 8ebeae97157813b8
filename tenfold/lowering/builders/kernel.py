"""The frame that a schedule fills: a kernel's buffers, its prologues and its epilogue."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from xdsl.ir import Block, BlockArgument

from tenfold.dialects import loop, nn
from tenfold.dialects.nn.constants import Computed, Recipe
from tenfold.dialects.nn.function import yielded
from tenfold.dialects.nn.movement import linearize, reindex
from tenfold.dialects.nn.op import arguments
from tenfold.ir import dtypes
from tenfold.ir.dtypes import DType
from tenfold.ir.scalar import Index, Scalar
from tenfold.lowering.builders.compose import Composer, Source, row_major
from tenfold.lowering.builders.function import Address, FunctionBuilder, ModuleBuilder
from tenfold.lowering.vectorize.nests import nest
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, DimLike
from tenfold.shapes.facts import Facts

Packer = Callable[[Recipe], Recipe]


@dataclass(frozen=True)
class Operand:
    number: int
    pack: Packer | None = None
    """How a constant is rearranged when compiling."""


@dataclass(frozen=True)
class Result:
    number: int


@dataclass(frozen=True)
class Scratch:
    size: Dim
    dtype: DType


Argument = Operand | Result | Scratch
"""What a call passes for one buffer of a kernel."""


def computed(kind: type[nn.Op], /, *operands: Recipe, **params: Any) -> Recipe:
    """The recipe that applies an op to others."""
    placeholders: Sequence[Any] = Block(arg_types=[operand.type for operand in operands]).args
    return Computed.of(kind(*placeholders, **params), operands)


def is_weight(value: nn.Value) -> bool:
    """Whether `value`, which may be an argument of an nn.fused, can be packed when compiling."""
    if isinstance(value, BlockArgument) and isinstance(fused := value.block.parent_op(), nn.Fused):
        return nn.recipe_of(fused.inputs[value.index]) is not None
    return nn.recipe_of(value) is not None and value.type.size != 1


class KernelBuilder:
    """Buffers become parameters when they are first used, so a weight is only passed as packed."""

    def __init__(self, op: nn.Op, library: ModuleBuilder, facts: Facts) -> None:
        self.code = FunctionBuilder(library)
        self.b = Composer(self.code, facts)
        self.arguments: list[Argument] = []
        fused = isinstance(op, nn.Fused)
        self.inputs = arguments(op.body.block) if fused else op.tensors
        self.outputs = yielded(op.body) if fused else op.outputs
        self.results = [
            self._buffer(Result(i), "y", value.type.dtype) for i, value in enumerate(self.outputs)
        ]
        for value in self.inputs:
            self.b.provide(value, self._stored(value))

    def _buffer(self, argument: Argument, hint: str, dtype: DType) -> Address:
        self.arguments.append(argument)
        return self.code.parameter(hint, dtype)

    def _stored(self, value: nn.Value) -> Source:
        operand = Operand(self.inputs.index(value))
        memory = cache(lambda: self._buffer(operand, "x", value.type.dtype))
        return lambda index: row_major(memory(), value.type.shape)(index)

    def packed(self, value: nn.Value, pack: Packer, dtype: DType = dtypes.F32) -> Address:
        """A constant input, as `pack` rearranges it."""
        return self._buffer(Operand(self.inputs.index(value), pack), "w", dtype)

    def scratch(self, hint: str, size: DimLike, dtype: DType = dtypes.F32) -> Address:
        """Undefined memory. Its size may depend on the model's symbols and the threads alone."""
        return self._buffer(Scratch(dims.dim(size), dtype), hint, dtype)

    def private(
        self, hint: str, size: DimLike, dtype: DType = dtypes.F32
    ) -> Callable[[Dim], Address]:
        """Scratch memory for each worker, on cache lines of its own. Unused, it takes no room."""
        share = dims.round_up(size, 64 // dtype.itemsize)
        memory = cache(lambda: self.scratch(hint, share * loop.THREADS, dtype))
        return lambda worker: self.code.view(memory() + worker * share)

    def store(self, index: Index) -> Scalar:
        """The node that computes and stores one element of the result."""
        (output,) = self.outputs
        return self.results[0].write(
            linearize(index, output.type.shape), self.b.load(output, index)
        )

    def emit_nest(self) -> None:
        """Takes the generic path."""
        nest(self.b, self.outputs[0].type.shape, lambda index: [self.store(index)], parallel=True)

    def supply(self, op: nn.Op, value: Scalar) -> None:
        """Gives the element of `op` that is needed next. It must be read in step."""
        dtype = op.result.type.dtype
        self.b.provide(op.result, lambda _: value.to(dtype).to(dtypes.computed_in(dtype)))

    def finish(self, anchor: nn.Op, index: Index, value: Scalar) -> Scalar:
        """Like `store`, given the element at `index` of the anchor's result."""
        self.supply(anchor, value)
        return self.store(reindex(index, anchor.result.type.shape, self.outputs[0].type.shape))
