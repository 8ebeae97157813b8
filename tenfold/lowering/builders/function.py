"""Writes one function of loop IR: its loops, branches, memory and calls.

A loop is linked into its parent only once it is closed. An op that is added to an outer scope
meanwhile thus lands before the loop, which is how expressions are hoisted.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, cast

import numpy as np
from xdsl.ir import Block, Region

from tenfold.dialects import loop
from tenfold.dialects.nn.constants import Dense
from tenfold.dialects.nn.movement import delinearize
from tenfold.ir import dtypes, scalar
from tenfold.ir.dtypes import DType
from tenfold.ir.expression import decide, widened
from tenfold.ir.scalar import Operand, Scalar
from tenfold.lowering.builders.module import ModuleBuilder
from tenfold.lowering.nominal import Nominal
from tenfold.shapes import dims
from tenfold.shapes.dims import Atom, Dim, DimLike
from tenfold.shapes.facts import Condition, at_least


@dataclass(frozen=True)
class Address:
    """A position in a buffer."""

    buffer: loop.Buffer
    offset: Dim = dims.ZERO

    @property
    def dtype(self) -> DType:
        return self.buffer.type.dtype

    @property
    def dims(self) -> Sequence[Dim]:
        return [self.offset]

    def __add__(self, offset: DimLike) -> Address:
        return Address(self.buffer, self.offset + offset)

    def __getitem__(self, offset: DimLike) -> Scalar:
        """A node that loads when it is emitted, not when it is made."""
        return widened(Scalar.get("load", self.dtype, data=self + offset))

    def write(self, offset: DimLike, value: Operand) -> Scalar:
        """A node that stores `value` when it is emitted. As an operand, it gives the stored value."""
        stored = scalar.lift(value, dtypes.computed_in(self.dtype)).to(self.dtype)
        return Scalar.get("store", self.dtype, (stored,), self + offset)


Fence = Literal["none", "effects", "hoisting", "values"]
"""What a scope keeps from crossing its border.

none       nothing: loop-invariant ops are hoisted out of it
effects    ops that touch memory or can fail stay inside, as in a branch
hoisting   all ops stay inside
values     all ops stay inside, and no value from outside is reused
"""


@dataclass
class BuilderScope:
    """A block that is being written, with the symbols that it defines and the nodes that it holds."""

    block: Block
    fence: Fence = "none"
    defines: dict[Atom, Any] = field(default_factory=dict[Atom, Any])
    """The symbols that it defines. A value is None, or a late pass's note such as the lanes."""
    renames: dict[str, Dim] = field(default_factory=dict[str, Dim])
    """What the symbols in expressions stand for in the IR, where that is not themselves."""
    assumed: frozenset[Condition] = frozenset()
    """Conditions that hold in this scope, and so need no test."""
    emitted: dict[Hashable, Any] = field(default_factory=dict[Hashable, Any])


def atom_of(symbol: Dim) -> Atom:
    (atom,) = symbol.atoms
    return atom


class FunctionBuilder:
    """Appends loop ops to the innermost open scope."""

    def __init__(self, module: ModuleBuilder, taken: Iterable[str] = ()) -> None:
        """`taken` names the symbols of a function that exists already."""
        self.module = module
        self.nominal = Nominal()
        self.nominal.update(module.tuning.nominal)
        self.block = Block()
        self.scopes = [BuilderScope(self.block)]
        self.sizes: list[Dim] = []
        self._counts = Counter[str]()
        self._own = set(taken)
        self._used: set[str] = set()

    def symbol(self, hint: str, below: DimLike | None = None, nominal: int = 0) -> Dim:
        """Makes a symbol with a new name. It is less than `below`, and costs take it to be `nominal`."""
        while True:
            name = f"{hint}{self._counts[hint] or ''}"
            self._counts[hint] += 1
            if name not in self.module.symbols and name not in self._own:
                break
        self._own.add(name)
        self.nominal[name] = nominal
        return dims.symbol(name, below)

    def size_parameter(self, hint: str, nominal: int = 128) -> Dim:
        self.sizes.append(self.symbol(hint, nominal=nominal))
        return self.sizes[-1]

    def parameter(self, hint: str, dtype: DType = dtypes.F32) -> Address:
        arg = self.block.insert_arg(loop.BufferType(loop.Element(dtype)), len(self.block.args))
        arg.name_hint = re.sub(r"[^\w$.-]|^\d", "_", hint, flags=re.ASCII) or None
        return Address(cast(loop.Buffer, arg))

    def outer_symbols(self) -> list[Dim]:
        """The sizes that a caller must pass: each symbol that `dim` has met and `symbol` did not make."""
        return [dims.symbol(name) for name in sorted(self._used - self._own)]

    def dim(self, value: DimLike) -> Dim:
        """Returns `value` ready to be put into an op. Every dim of an op must pass through here.

        It replaces the symbols that the open scopes rename, such as the counter of a loop that was
        split, and notes the symbols that remain for `outer_symbols`.
        """
        value = dims.dim(value)
        renames: dict[str, Dim] = {}
        for scope in self.scopes:
            renames.update(scope.renames)
        value = value.substitute(renames) if renames else value
        self._used |= value.names
        return value

    def add(self, op: loop.Op) -> None:
        self.scopes[-1].block.add_op(op)

    def value(self, op: loop.Op, dtype: DType, lanes: int = 1) -> loop.Value:
        self.add(op.typed(dtype, lanes))
        return cast(loop.Value, op.results[0])

    def buffer(self, op: loop.Op, dtype: DType, lanes: int = 1, hint: str | None = None) -> Address:
        self.add(op.typed(dtype, lanes))
        op.results[0].name_hint = hint
        return Address(cast(loop.Buffer, op.results[0]))

    def local(self, size: int, dtype: DType = dtypes.F32, lanes: int = 1) -> Address:
        return self.buffer(loop.Local(size), dtype, lanes)

    def view(self, address: Address, dtype: DType | None = None) -> Address:
        """`address` as a buffer of its own, so that its offset is computed once."""
        dtype = dtype or address.dtype
        if address.offset == 0 and dtype == address.dtype:
            return address
        return self.buffer(loop.View(address.buffer, self.dim(address.offset)), dtype)

    def constant(self, value: object, dtype: DType, lanes: int = 1) -> loop.Value:
        return self.value(loop.Constant(Dense(np.array(value, dtype))), dtype, lanes)

    def load_from(self, address: Address, lanes: int = 1) -> loop.Value:
        op = loop.Load(address.buffer, self.dim(address.offset))
        return self.value(op, address.dtype, max(lanes, address.buffer.type.lanes))

    def store_to(self, value: loop.Value, address: Address) -> None:
        self.add(loop.Store(value, address.buffer, self.dim(address.offset)))

    def arithmetic(self, kind: str, *args: loop.Value, dtype: DType | None = None) -> loop.Value:
        last = args[-1].type
        return self.value(loop.ARITHMETIC[kind](args), dtype or last.dtype, last.lanes)

    def cast(self, value: loop.Value, dtype: DType) -> loop.Value:
        """Converts a value, unless it has that type already."""
        return value if value.type.dtype == dtype else self.arithmetic("cast", value, dtype=dtype)

    def let(self, hint: str, value: DimLike) -> Dim:
        """Gives a nonnegative dim a symbol, by a `loop.let`. A number or a symbol is returned as it is."""
        value = dims.dim(value)
        if value.constant is not None or value.name:
            return value
        symbol = self.symbol(hint, nominal=value.evaluate(self.nominal))
        self.add(loop.Let(symbol, self.dim(value)))
        self.scopes[-1].defines[atom_of(symbol)] = None
        return symbol

    def bind(self, hint: str, value: loop.Value) -> Dim:
        symbol = self.symbol(hint)
        self.add(loop.Bind(symbol, value))
        self.scopes[-1].defines[atom_of(symbol)] = None
        return symbol

    def call(
        self, kernel: loop.Kernel, buffers: Sequence[Address], sizes: Iterable[DimLike]
    ) -> None:
        views = tuple(self.view(address).buffer for address in buffers)
        self.add(loop.Call(kernel.symbol, views, tuple(map(self.dim, sizes))))

    @contextmanager
    def replacing(self, op: loop.Op) -> Generator[None]:
        """What is built inside takes the place of `op`, whose results must be unused by then."""
        with self.enter(BuilderScope(Block(), "values")) as inner:
            yield
        assert op.parent is not None
        for new in list(inner.block.ops):
            new.detach()
            new.location = op.location
            op.parent.insert_op_before(new, op)
        op.detach()
        op.drop_all_references()

    @contextmanager
    def enter(self, scope: BuilderScope) -> Generator[BuilderScope]:
        self.scopes.append(scope)
        yield scope
        self.scopes.pop()

    @contextmanager
    def scope(
        self,
        renames: Mapping[Atom, DimLike] | None = None,
        assumed: Iterable[Condition] = (),
    ) -> Generator[None]:
        """Opens a scope without a loop or a branch. Its ops are neither hoisted nor reused afterwards.

        Inside it, each symbol in `renames` stands for its value, and the `assumed` conditions hold.
        """
        inner = BuilderScope(self.scopes[-1].block, "hoisting", assumed=frozenset(assumed))
        for atom, value in (renames or {}).items():
            inner.defines[atom] = None
            inner.renames[atom.name] = self.dim(value)
        with self.enter(inner):
            yield

    @contextmanager
    def counting(
        self,
        counter: Dim,
        start: DimLike,
        stop: DimLike,
        step: int = 1,
        unroll: bool = False,
    ) -> Generator[BuilderScope]:
        bounds = self.dim(start), self.dim(stop)
        with self.enter(BuilderScope(Block(), defines={atom_of(counter): None})) as inner:
            yield inner
        self.add(loop.For(counter, *bounds, Region(inner.block), step, unroll))

    @contextmanager
    def loop(
        self, hint: str, stop: DimLike, start: DimLike = 0, unroll: bool = False
    ) -> Generator[Dim]:
        """Counts in steps of 1. A single iteration gets no loop."""
        if dims.dim(stop) - start == 1:
            with self.scope():
                yield dims.dim(start)
            return
        counter = self.symbol(hint, stop)
        with self.counting(counter, start, stop, unroll=unroll):
            yield counter

    def indices(self, position: Dim, shape: Sequence[DimLike], hint: str = "u") -> list[Dim]:
        """Names the parts of a row-major position."""
        return [self.let(hint, part) for part in delinearize(position, dims.shape_of(shape))]

    def if_else(
        self,
        conditions: Sequence[Condition],
        then: Callable[[], None],
        otherwise: Callable[[], None],
    ) -> None:
        """Branches on whether all conditions hold. A side that can never run is not built."""
        for holds in self.versions(*conditions):
            (then if holds else otherwise)()

    def versions(self, *conditions: Condition) -> Iterator[bool]:
        """Builds an if with the same code in both branches, as `for holds in b.versions(...)`.

        It yields True inside the branch where all conditions hold, and then False inside the other.
        If they are decided when compiling, it yields once and builds no if.
        """
        open_: list[Condition] = []
        for condition in conditions:
            stated = Condition(self.dim(condition.lhs), condition.relation, self.dim(condition.rhs))
            if (truth := decide(stated)) is False:
                with self.scope():
                    yield False
                return
            if truth is None and stated not in open_:
                open_.append(stated)
        if not open_:
            with self.scope():
                yield True
            return
        regions: list[Region] = []
        for taken in True, False:
            with self.enter(BuilderScope(Block(), "effects")) as inner:
                yield taken
            regions.append(Region(inner.block))
        self.add(loop.If(tuple(open_), *regions))

    @contextmanager
    def when(self, *conditions: Condition) -> Generator[None]:
        """An if without an else. What is built under conditions that can never hold is dropped."""
        is_built = False
        for holds in self.versions(*conditions):
            if holds:
                is_built = True
                yield
        if not is_built:
            with self.enter(BuilderScope(Block(), "values")) as dead:
                yield
            dead.block.drop_all_references()

    def is_true(self, flag: loop.Value) -> Condition:
        """The condition that a bool scalar is true."""
        return at_least(self.bind("flag", self.cast(flag, dtypes.I64)), 1)
