"""The builder that converters use: nn.Builder, with what is known of tensors' contents."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NoReturn

import numpy as np
from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Block

from tenfold.dialects import dims, dtypes, nn
from tenfold.dialects.dims import LIMIT, Dim, DimLike, Shape
from tenfold.dialects.dtypes import I64, Array, DType
from tenfold.dialects.facts import Facts
from tenfold.dialects.nn import Value
from tenfold.dialects.nn.constants import INLINE_LIMIT, Stored
from tenfold.dialects.weights.onnx_file import AnyTensor, ModelFile, tensor_type
from tenfold.errors import ModelError, UnsupportedError
from tenfold.frontend.registry import Item, Tensors
from tenfold.frontend.sources import NeedsValues

Operand = Value | float
"""A number takes the element type of the other operand."""

Integers = Value | Sequence[int]
"""What is an attribute in old opsets and an input in new ones."""

Subgraph = Callable[["NodeBuilder", Sequence[Item]], list[Item]]
"""A graph attribute: builds the graph on the given inputs, and returns its outputs."""

_LOOKBACK = 8

_MOST_VALUES = 4096
"""The most elements of a tensor that holds parameters, such as the sizes of a split."""


@dataclass
class Translation:
    """What the nodes of one model share."""

    file: ModelFile
    contents: nn.Contents
    inputs: dict[Value, str] = field(default_factory=dict[Value, str])
    fixed: list[str] = field(default_factory=list[str])
    symbols: set[str] = field(default_factory=set[str])
    binds: dict[Hashable, nn.Bind] = field(default_factory=dict[Hashable, nn.Bind])
    iterations: list[Value] = field(default_factory=list[Value])
    """The counters of the loops that are being built."""
    streams: int = 0
    """How many streams of random numbers there are so far."""
    unrolled: int = 0
    """How many iterations of loops were unrolled so far."""

    def input_symbols(self) -> set[str]:
        return {name for x in self.inputs for size in x.type.shape for name in size.names}

    def fresh_symbol(self, hint: str) -> Dim:
        name, count = hint, len(self.symbols)
        while name in self.symbols:
            name, count = f"{hint}_{count}", count + 1
        self.symbols.add(name)
        return dims.symbol(name)


def _computation(value: Value, depth: int) -> Hashable:
    """A key that only equal values share, from the last `depth` ops that lead to them."""
    if (op := nn.producer(value)) is None or not depth or op.regions or len(op.results) > 1:
        return value
    read = op.tensors[: op.spans.get("sources", (len(op.tensors),))[0]]
    return (
        op.name,
        frozenset(op.properties.items()),
        tuple(_computation(x, depth - 1) for x in read),
        value.type,
    )


def _binary(kind: type[nn.Binary]) -> Callable[[NodeBuilder, Operand, Operand], Value]:
    return lambda b, x, y: b(kind(*b.lift(x, y)))


class NodeBuilder(nn.Builder):
    """Builds the ops of one ONNX node."""

    op_type: str = ""
    opset: int = 1
    wanted: Sequence[bool] = ()
    """Which of the node's outputs have a name."""
    standard_body: Callable[[], Sequence[Item]]
    """Builds the node as the function that the ONNX standard defines it by."""

    def __init__(
        self,
        translation: Translation,
        block: Block,
        facts: Facts,
        location: LocationAttr | None = None,
    ) -> None:
        super().__init__(block, facts, location)
        self.block = block
        self.translation = translation
        self.contents = translation.contents

    def insert(self, op: nn.Op) -> nn.Op:
        for result in super().insert(op).outputs:
            dims.expect_possible(result.type.shape)
        self.contents.visit(op, self.facts, guard=True)
        self.guard_pending()
        return op

    def inside(self, block: Block) -> NodeBuilder:
        """A builder for a region, whose guards stay its own."""
        inner = NodeBuilder(self.translation, block, self.facts.fork(), self.location)
        inner.op_type = self.op_type
        return inner

    def wants(self, output: int) -> bool:
        return any(self.wanted[output : output + 1])

    def expect(self, holds: object, message: str) -> None:
        if not holds:
            raise ModelError(message)

    def refuse(self, what: str) -> NoReturn:
        raise UnsupportedError(f"{self.op_type} is not supported {what}")

    def tensors(self, items: Sequence[Item]) -> list[Value]:
        values = [item for item in items if item is not None and not isinstance(item, Tensors)]
        if len(values) < len(items):
            self.refuse("with a sequence in this place")
        return values

    def axis(self, axis: int, rank: int) -> int:
        self.expect(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
        return axis % rank

    def axes(self, axes: Integers, rank: int) -> list[int]:
        found = [self.axis(axis, rank) for axis in self.ints(axes)]
        self.expect(len(set(found)) == len(found), f"the axes {found} repeat")
        return found

    # What tensors hold.

    def stored(self, tensor: AnyTensor) -> Value:
        file = self.translation.file
        shape, dtype = tensor_type(tensor)
        if (key := file.key(tensor)) is None or dims.product(shape).bounds()[1] <= INLINE_LIMIT:
            return self.constant(file.read(tensor))
        return self(nn.Weight(Stored(key, shape, dtype)))

    def known(self, value: Value) -> Array | None:
        """The contents, if the tensor is constant and not large."""
        if (array := self.contents.array(value)) is not None:
            return array
        if value.type.size == 0 and (shape := value.type.static_shape):
            return np.zeros(shape, value.type.dtype)
        recipe = nn.recipe_of(value)
        if recipe is not None and int(recipe.type.size) <= _MOST_VALUES:
            return recipe.evaluate(self.contents.weights)
        return None

    def array(
        self, value: Value, case: str = "with parameters that are only known at run time"
    ) -> Array:
        """The contents, which must be known when compiling. Small inputs can be fixed for that."""
        if (array := self.known(value)) is not None:
            return array
        inputs, pending, seen = set[str](), [value], {value}
        while pending:
            x = pending.pop()
            op, count = nn.producer(x), x.type.size.constant
            if op is not None:
                pending += (fresh := self._origins(op) - seen)
                seen |= fresh
            elif x in self.translation.inputs and count is not None and count <= INLINE_LIMIT:
                inputs.add(self.translation.inputs[x])
        if not (inputs := inputs.difference(self.translation.fixed)):
            self.refuse(case)
        raise NeedsValues([*self.translation.fixed, *sorted(inputs)])

    def _origins(self, op: nn.Op) -> set[Value]:
        """The tensors whose contents decide those of the op's results."""
        if not isinstance(op, nn.ShapeOf):
            return set(op.tensors)
        names = {name for size in op.input.type.shape for name in size.names}
        return {bind.input for bind in self.translation.binds.values() if bind.symbol.name in names}

    def ints(self, given: Integers) -> list[int]:
        return list(given) if isinstance(given, Sequence) else self.array(given).ravel().tolist()

    def static(self, size: Dim, what: str) -> int:
        if (constant := self.facts.simplify(size).constant) is None:
            self.refuse(f"unless {what} is a constant, and it is {size}")
        return constant

    def elements(self, given: Integers) -> Sequence[Dim | None]:
        """The elements of a tensor of integers; None for those that depend on data."""
        if isinstance(given, Sequence):
            return dims.shape_of(given)
        self.expect(not dtypes.is_float(given.type.dtype), "sizes must be integers")
        if (array := self.known(given)) is not None:
            return dims.shape_of(array.ravel().tolist())
        count = self.static(given.type.size, "the number of sizes")
        self.expect(count <= _MOST_VALUES, f"{count} sizes are too many")
        return self.contents.seen_from(self.block, given) or [None] * count

    def sizes(self, given: Integers, signed: bool = False) -> Shape:
        """The elements as dims. Those that depend on data become symbols at run time."""
        found: list[Dim] = []
        for position, element in enumerate(self.elements(given)):
            if element is None:
                assert not isinstance(given, Sequence)
                item = given
                if given.type.size != 1:
                    item = self.slice(self.flatten(given), 0, position, 1)
                element = self._bind_signed(item) if signed else self.bind(item, given.name_hint)
            found.append(self.facts.simplify(element))
        return tuple(found)

    def bind(self, value: Value, hint: str | None = None) -> Dim:
        """A symbol that holds the one element of `value`, which must not be negative.

        Values that are computed alike share one: exporters repeat a NonZero for each use of a mask.
        """
        binds, key = self.translation.binds, _computation(value, _LOOKBACK)
        if key not in binds or binds[key].parent is not self.block:
            symbol = self.translation.fresh_symbol((hint or "size").rpartition(".")[2] or "size")
            self.insert(bind := nn.Bind(value, symbol))
            binds[key] = bind
        return binds[key].symbol

    def _bind_signed(self, value: Value) -> Dim:
        value = self.max(self.min(self.cast(value, I64), LIMIT), -LIMIT)
        above, below = self.max(value, 0), self.max(self(nn.Neg(value)), 0)
        return self.bind(above, "above") - self.bind(below, "below")

    def sources(self, *given: Integers | None) -> tuple[Value, ...]:
        """The tensors among `given` that a subgraph computes from shapes."""
        values = (x for x in given if x is not None and not isinstance(x, Sequence))
        return tuple(
            x for x in values if nn.producer(x) and not nn.recipe_of(x) and self.contents.dims(x)
        )

    # Shorthands.

    def lift(self, x: Operand, y: Operand) -> tuple[Value, Value]:
        if isinstance(x, int | float):
            assert not isinstance(y, int | float)
            return self.like(x, y), y
        return x, self.like(y, x) if isinstance(y, int | float) else y

    add = _binary(nn.Add)
    sub = _binary(nn.Sub)
    mul = _binary(nn.Mul)
    div = _binary(nn.Div)
    rem = _binary(nn.Rem)
    pow = _binary(nn.Pow)
    max = _binary(nn.Max)
    min = _binary(nn.Min)
    equal = _binary(nn.Equal)
    less = _binary(nn.Less)
    less_equal = _binary(nn.LessEqual)
    both = _binary(nn.And)
    either = _binary(nn.Or)

    def where(self, condition: Value, x: Operand, y: Operand) -> Value:
        return self(nn.Where(condition, *self.lift(x, y)))

    def widen(self, x: Value) -> Value:
        return self.cast(x, dtypes.computed_in(x.type.dtype))

    def scalar(self, size: DimLike, dtype: DType = I64) -> Value:
        """A size as a tensor of rank 0."""
        return self.cast(self.vector([size], ()), dtype)

    def vector(self, sizes: Iterable[DimLike], shape: tuple[int, ...] | None = None) -> Value:
        values = tuple(map(self.facts.simplify, sizes))
        shape = (len(values),) if shape is None else shape
        if all(value.constant is not None for value in values):
            return self.constant(np.array([int(value) for value in values], I64).reshape(shape))
        return self(nn.GenerateShape((), values, shape))

    def iota(self, size: DimLike, trailing: int = 0, dtype: DType = I64) -> Value:
        """0, 1, ... along an axis that has `trailing` unit axes after it."""
        return self.cast(
            self.reshape(self(nn.Iota(dims.dim(size))), [size, *[1] * trailing]), dtype
        )

    def expand(self, x: Value, shape: Iterable[DimLike]) -> Value:
        shape = dims.shape_of(shape)
        return x if shape == x.type.shape else self(nn.Expand(x, shape))

    def full(self, shape: Iterable[DimLike], value: float, dtype: DType) -> Value:
        return self.expand(self.constant(value, dtype), shape)

    def concat(self, values: Iterable[Value], axis: int) -> Value:
        values = tuple(values)
        return values[0] if len(values) == 1 else self(nn.Concat(values, axis))

    def stack(self, values: Iterable[Value], axis: int) -> Value:
        return self.concat([self.unsqueeze(value, axis) for value in values], axis)

    def unsqueeze(self, x: Value, axis: int) -> Value:
        return self.reshape(x, (*x.type.shape[:axis], 1, *x.type.shape[axis:]))

    def pick(self, x: Value, axis: int, position: DimLike) -> Value:
        """One slice, without its axis."""
        shape = x.type.shape
        return self.reshape(self.slice(x, axis, position, 1), shape[:axis] + shape[axis + 1 :])

    def take(self, x: Value, indices: Value, axis: int = 0) -> Value:
        return self(nn.Gather(x, indices, axis))

    def flatten(self, x: Value) -> Value:
        return self.reshape(x, [x.type.size])

    def flip(self, x: Value, axis: int) -> Value:
        return self.slice(x, axis, x.type.shape[axis] - 1, x.type.shape[axis], -1)

    def move_axis(self, x: Value, source: int, target: int) -> Value:
        perm = [axis for axis in range(x.type.rank) if axis != source]
        return self.transpose(x, [*perm[:target], source, *perm[target:]])

    def reduce(
        self,
        kind: Literal["sum", "mean", "prod", "max", "min"],
        x: Value,
        axes: Iterable[int],
        keep: bool = True,
    ) -> Value:
        axes = tuple(sorted(axes))
        y = self(nn.Reduce(x, kind, axes)) if axes else x
        kept = [size for axis, size in enumerate(y.type.shape) if keep or axis not in axes]
        return self.reshape(y, kept)
