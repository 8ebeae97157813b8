"""The builder that converters use. It knows the node, and the contents of small tensors."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

import numpy as np
from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Block

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.dialects.nn.constants import INLINE_LIMIT, Computed, Stored
from tenfold.dialects.nn.types import symbols_in
from tenfold.errors import ModelError, NeedsInputs, UnsupportedError
from tenfold.frontend.registry import OnnxValue, Sizes, TensorSequence
from tenfold.frontend.shorthands import Shorthands
from tenfold.ir import dtypes
from tenfold.ir.dtypes import I64, Array
from tenfold.ir.weights.onnx_file import (
    FOUR_BIT_TYPES,
    AnyTensor,
    ModelFile,
    narrow_type,
    tensor_type,
)
from tenfold.shapes import dims
from tenfold.shapes.dims import LIMIT, Dim, Shape
from tenfold.shapes.facts import Condition, Facts, equal

Integers = Value | Sequence[int]
"""Axes, sizes and the like, which are attributes in old opsets and inputs in new ones."""


@dataclass(frozen=True)
class Subgraph:
    """A graph attribute. Calling it builds the graph on the given inputs, and returns its outputs."""

    build: Callable[[NodeBuilder, Sequence[OnnxValue]], list[OnnxValue]]
    declared: Sequence[Sizes]
    """The constant sizes that the model declares for the outputs."""

    def __call__(self, b: NodeBuilder, inputs: Sequence[OnnxValue]) -> list[OnnxValue]:
        return self.build(b, inputs)


_NUMBERING_DEPTH = 8
"""How many ops back `bind` looks to find that two values are equal."""

_MOST_VALUES = 4096
"""The most elements of a tensor that holds parameters, such as the sizes of a split."""


@dataclass
class Translation:
    """What the nodes of one model share."""

    file: ModelFile
    contents: nn.Contents
    seed: Value = field(init=False)
    """The seed of the run."""
    inputs: dict[Value, str] = field(default_factory=dict[Value, str])
    """The name of each input of the model."""
    fixed: list[str] = field(default_factory=list[str])
    """The inputs whose values were given for compiling."""
    symbols: set[str] = field(default_factory=set[str])
    binds: dict[Hashable, nn.Bind] = field(default_factory=dict[Hashable, nn.Bind])
    """Each nn.bind so far, by the value number of its input."""
    iterations: list[Value] = field(default_factory=list[Value])
    """The counters of the loops that are being built."""
    narrow_types: dict[OnnxValue, int] = field(default_factory=dict[OnnxValue, int])
    """The code of each tensor's type in the model, where the IR has only a wider one."""
    maps: dict[OnnxValue, list[int | str]] = field(default_factory=dict[OnnxValue, list[int | str]])
    """The tensors that stand for a ZipMap's result, with its labels."""
    counts_runs: bool = False
    """See `Selection`."""
    casts: set[Value] = field(default_factory=set[Value])
    """The results of the model's own casts."""
    roundings: set[Value] = field(default_factory=set[Value])
    """The casts into halves that take effect. Other halves become float32; see halves.py."""
    streams: int = 0
    """How many streams of random numbers there are so far."""
    choices: int = 0
    """How many times `NodeBuilder.choose` was asked so far."""
    reversed_choices: Collection[int] = ()
    """The numbers of the choices that take their second case."""
    unrolled: int = 0
    """How many iterations of loops were unrolled so far."""

    def fresh_symbol(self, hint: str) -> Dim:
        name, count = hint, len(self.symbols)
        while name in self.symbols:
            name, count = f"{hint}_{count}", count + 1
        self.symbols.add(name)
        return dims.symbol(name)


def _value_number(value: Value, depth: int) -> Hashable:
    """A key that only equal values share, from the last `depth` ops that lead to them."""
    if (op := nn.producer(value)) is None or not depth or op.regions or len(op.results) > 1:
        return value
    start, stop = op.spans[op.size_sources] if op.size_sources else (0, 0)
    read = *op.tensors[:start], *op.tensors[stop:]
    return (
        op.name,
        frozenset(op.properties.items()),
        tuple(_value_number(x, depth - 1) for x in read),
        value.type,
    )


class NodeBuilder(Shorthands):
    """Builds the ops of one ONNX node."""

    op_type: str = ""
    opset: int = 1
    wanted: Sequence[bool] = ()
    """Which of the node's outputs have a name."""
    standard_body: Callable[[], Sequence[OnnxValue]]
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
        """Whether the node has this optional output."""
        return any(self.wanted[output : output + 1])

    def expect(self, holds: object, message: str) -> None:
        if not holds:
            raise ModelError(message)

    def refuse(self, what: str) -> NoReturn:
        raise UnsupportedError(f"{self.op_type} is not supported {what}")

    def choose(self, why: str, usual: Condition, other: Condition) -> bool:
        """Picks one of two cases that give different ranks, and tells whether it is the `usual`
        one.

        Unless the facts settle it, a guard checks the choice at run time. When that guard fails
        in Python, the model is compiled again for the `other` case.
        """
        if self.facts.proves(usual) or self.facts.proves(other):
            return self.facts.proves(usual)
        number = self.translation.choices = self.translation.choices + 1
        is_usual = number not in self.translation.reversed_choices
        by_sizes = usual.names <= symbols_in(x.type for x in self.translation.inputs)
        remedy = "fix the sizes with --dim" if by_sizes else "run the model from Python"
        message = f"{why}, and this code has one case; for the other, {remedy}"
        self.facts.require(usual if is_usual else other, message)
        self.guard_pending(choice=number)
        return is_usual

    def refuse_any(self, **given: object) -> None:
        """Refuses the node if it has one of these inputs, or one of these attributes is not 0."""
        for name in filter(given.get, given):
            self.refuse(f"with {name}")

    def narrow_type(self, value: OnnxValue) -> int | None:
        return self.translation.narrow_types.get(value)

    def is_4_bit(self, value: OnnxValue) -> bool:
        return self.narrow_type(value) in FOUR_BIT_TYPES

    def as_narrow(self, value: Value, code: int | None) -> Value:
        self.translation.narrow_types |= {value: code} if code else {}
        return value

    def like(self, value: float, other: Value) -> Value:
        """A scalar constant of the type of `other`. For halves it is a cast of a float32, so that
        it keeps all its digits when halves.py widens the model."""
        wide = self.constant(value, dtypes.computed_in(other.type.dtype))
        return self.cast(wide, other.type.dtype)

    def rounded(self, x: Value) -> Value:
        """x, really rounded to its type. Without this, halves.py keeps a half in float32 between
        nodes."""
        if x.type.dtype in dtypes.HALVES:
            self.translation.roundings.add(x := self(nn.Cast(x, x.type.dtype)))
        return x

    def tensors(self, items: Sequence[OnnxValue]) -> list[Value]:
        """`items`, which must all be tensors."""
        values = [
            item for item in items if item is not None and not isinstance(item, TensorSequence)
        ]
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

    # The contents of tensors.

    def stored(self, tensor: AnyTensor) -> Value:
        """A tensor of the model's file: inline if it is small, and otherwise named by its key."""
        file = self.translation.file
        shape, dtype = tensor_type(tensor)
        if (key := file.key(tensor)) is None or dims.product(shape).bounds()[1] <= INLINE_LIMIT:
            value = self.constant(file.read(tensor))
        else:
            value = self(nn.Weight(Stored(key, shape, dtype)))
        return self.as_narrow(value, narrow_type(tensor))

    def lazy(self, op: nn.Op) -> Value:
        """Inserts `op`. If its operands are all constants, the result is an nn.weight that is
        computed when the model is packed, even if it is larger than they are."""
        result, recipes = self(op), tuple(filter(None, map(nn.recipe_of, op.tensors)))
        if len(recipes) < len(op.tensors) or result.type.static_shape is None:
            return result
        weight = nn.Weight(Computed.of(op, recipes))
        self.block.erase_op(op)
        return self(weight)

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
        """The contents, as `known_if_fixed` gives them. If they are not known, the node is refused,
        with `case` in the message."""
        if (array := self.known_if_fixed(value)) is None:
            self.refuse(case)
        return array

    def known_if_fixed(self, value: Value) -> Array | None:
        """Like `known`. But if the contents depend on small inputs of the model, this raises
        `NeedsInputs`, so that the model is imported again with their values fixed."""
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
            return None
        raise NeedsInputs("values", [*self.translation.fixed, *sorted(inputs)])

    def _origins(self, op: nn.Op) -> set[Value]:
        """The tensors whose contents decide those of the op's results."""
        if not isinstance(op, nn.ShapeOf):
            return set(op.tensors)
        names = symbols_in([op.input.type])
        return {bind.input for bind in self.translation.binds.values() if bind.symbol.name in names}

    def ints(self, given: Integers) -> list[int]:
        is_float = not isinstance(given, Sequence) and dtypes.is_float(given.type.dtype)
        self.expect(not is_float, "axes, counts and steps must be integers")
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
        """The elements as dims. Each that depends on data is bound to a symbol."""
        elements = enumerate(self.elements(given))
        return tuple(self._size(given, k, known, signed, dims.ZERO) for k, known in elements)

    def size_at(
        self, given: Integers, position: int, signed: bool = False, least: Dim = dims.ZERO
    ) -> Dim:
        """One of `sizes`. If it depends on data, the symbol is its distance from `least`."""
        return self._size(given, position, self.elements(given)[position], signed, least)

    def _size(
        self, given: Integers, position: int, known: Dim | None, signed: bool, least: Dim
    ) -> Dim:
        if known is not None:
            return self.facts.simplify(known)
        assert not isinstance(given, Sequence)
        item = given if given.type.size == 1 else self.slice(self.flatten(given), 0, position, 1)
        if not signed and least == 0:
            return self.facts.simplify(self.bind(item, given.name_hint))
        item = self.max(self.min(self.cast(item, I64), LIMIT), -LIMIT)
        if not signed:
            return self.bind(self.sub(item, self.scalar(least))) + least
        above, below = self.max(item, 0), self.max(self(nn.Neg(item)), 0)
        return self.facts.simplify(self.bind(above, "above") - self.bind(below, "below"))

    def bind(self, value: Value, hint: str | None = None) -> Dim:
        """A symbol that holds the one element of `value`, which must not be negative.

        Values that are computed alike share one: exporters repeat a NonZero for each use of a mask.
        """
        binds, key = self.translation.binds, _value_number(value, _NUMBERING_DEPTH)
        if key not in binds or binds[key].parent is not self.block:
            symbol = self.translation.fresh_symbol((hint or "size").rpartition(".")[2] or "size")
            self.insert(bind := nn.Bind(value, symbol))
            binds[key] = bind
        return binds[key].symbol

    def require_true(self, holds: Value, hint: str, message: str) -> None:
        """Fails the run unless the one element of `holds` is true. `hint` names its symbol."""
        self.require(equal(self.bind(holds, hint), 1), message)

    def sources(self, *given: Integers | None) -> tuple[Value, ...]:
        """The tensors among `given` that are computed from shapes, for an op's `sources`."""
        values = (x for x in given if x is not None and not isinstance(x, Sequence))
        return tuple(
            x for x in values if nn.producer(x) and not nn.recipe_of(x) and self.contents.dims(x)
        )
