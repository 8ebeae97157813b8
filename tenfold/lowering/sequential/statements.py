"""The statements that an op's `loops` consist of."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tenfold.dialects import loop
from tenfold.dialects.nn.movement import linearize
from tenfold.ir import scalar
from tenfold.ir.dtypes import DType
from tenfold.ir.scalar import Scalar
from tenfold.lowering.builders.function import Address
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, Shape


@dataclass(eq=False)
class Memory:
    """An array. One that is private to an iteration of `each` gets its address when that is written."""

    shape: Shape
    dtype: DType
    address: Address | None = None
    spacing: int = 1
    """Where iterations run side by side, their private elements alternate."""


@dataclass(frozen=True, eq=False)
class Cell:
    """The place of a load or a store. No two are equal, since the array may change between them."""

    memory: Memory
    index: Shape

    @property
    def dims(self) -> Sequence[Dim]:
        return [linearize(self.index, self.memory.shape)]

    @property
    def buffer(self) -> loop.Buffer:
        assert self.memory.address is not None
        return self.memory.address.buffer

    @property
    def offset(self) -> Dim:
        assert self.memory.address is not None
        return self.memory.address.offset + self.dims[0] * self.memory.spacing


@dataclass(frozen=True)
class Read:
    """Fixes the value of a node that loads from arrays."""

    node: Scalar


@dataclass(frozen=True)
class Write:
    node: Scalar


@dataclass(frozen=True, eq=False)
class Loop:
    counter: Dim
    extent: Dim
    body: list[Statement] = field(default_factory=list["Statement"])

    @property
    def node(self) -> Scalar:
        return scalar.size(self.extent)


@dataclass(frozen=True, eq=False)
class When:
    node: Scalar
    body: list[Statement] = field(default_factory=list["Statement"])


@dataclass(frozen=True, eq=False)
class Each:
    counters: Sequence[Dim]
    extents: Shape
    private: list[Memory] = field(default_factory=list[Memory])
    body: list[Statement] = field(default_factory=list["Statement"])

    @property
    def node(self) -> Scalar:
        return scalar.size(dims.product(self.extents))


Statement = Read | Write | Loop | When | Each
"""Each has a `node`, which it computes where it stands."""


def within(statements: Sequence[Statement]) -> Iterator[Statement]:
    """These, and all inside them."""
    for statement in statements:
        yield statement
        if not isinstance(statement, Read | Write):
            yield from within(statement.body)
