"""The ops that make, read and write buffers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

from xdsl.ir import SSAValue

from tenfold.dialects.loop.op import Buffer, BufferType, Op, Value, ValueType
from tenfold.dialects.nn.constants import Recipe
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim


class Local(Op):
    """Undefined memory on the stack. Indexed by constants, it is registers."""

    name, returns = "loop.local", BufferType
    size: int

    syntax = " $size : $type"


class View(Op):
    """A buffer from `offset` of its own elements on, seen with any scalar element type."""

    name, returns = "loop.view", BufferType
    buffer: Buffer
    offset: Dim

    syntax = " $buffer[$offset] : $type"


def origin(buffer: Buffer) -> Buffer:
    """The buffer behind all views."""
    while isinstance(buffer.owner, View):
        buffer = buffer.owner.buffer
    return buffer


def is_local(buffer: SSAValue) -> bool:
    return isinstance(origin(cast(Buffer, buffer)).owner, Local)


class Alloc(Op):
    """In the entry function: undefined memory. Planning turns it into a view of the workspace."""

    name, returns = "loop.alloc", BufferType
    size: Dim

    syntax = " $size : $type"


class Workspace(Op):
    """In the entry function: the caller's workspace, aligned to 64 bytes.

    The run ends here, reporting the need, if it has fewer than `size` bytes. There is one of these
    for each stage of sizes, and all give the same memory.
    """

    name, returns = "loop.workspace", BufferType
    size: Dim

    syntax = " $size : $type"


class Variable(Op):
    """In the entry function: memory of at least `size` elements, which keeps what was last written
    under this name. It may move, so that the buffers of earlier such ops are no longer valid.

    Variables lie at the far end of the workspace. The run ends, reporting the need, if it is full.
    """

    name, returns = "loop.variable", BufferType
    variable: str
    size: Dim

    syntax = " $variable, $size : $type"


class Output(Op):
    """In the entry function: the memory of an output, once its shape is known.

    The run ends at the next call, reporting the need, if the caller gave too little. With `input`,
    the memory starts as a copy of the input of that number, unless the caller gave the same for both.
    """

    name, returns = "loop.output", BufferType
    number: int
    input: int | None = None

    syntax = " $number{? from $input?} : $type"


class Weight(Op):
    """In the entry function: a constant in row-major order, aligned to 64 bytes."""

    name, returns = "loop.weight", BufferType
    recipe: Recipe

    syntax = " $recipe : $type"

    def used_dims(self) -> Iterator[Dim]:
        return iter(())


class Seed(Op):
    """In the entry function: the seed that the caller gives to this run, as one ui64."""

    name, returns = "loop.seed", BufferType

    syntax = " : $type"


class Load(Op):
    """Reads lanes that are `stride` elements apart. Those from `count` on are 0 and touch nothing.

    From a buffer of vectors it reads one whole element.
    """

    name, returns = "loop.load", ValueType
    buffer: Buffer
    index: Dim
    stride: Dim = dims.ONE
    count: Dim | None = None

    syntax = " $buffer[$index]{? stride $stride?}{? count $count?} : $type"


class Store(Op):
    """Writes what `loop.load` would read."""

    name = "loop.store"
    value: Value
    buffer: Buffer
    index: Dim
    stride: Dim = dims.ONE
    count: Dim | None = None

    syntax = " $value, $buffer[$index]{? stride $stride?}{? count $count?}"


class Prefetch(Op):
    """Asks for a line to be brought into the second-level cache. The index may be anywhere."""

    name = "loop.prefetch"
    buffer: Buffer
    index: Dim

    syntax = " $buffer[$index]"
