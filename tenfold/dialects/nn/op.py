"""The base class of nn ops: what an op must define, what it may, and the syntax they all share."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Literal, Self, cast

import numpy as np
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, Block, Operation, OpTrait, OpTraits, Region, SSAValue
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import MemoryWriteEffect, NoTerminator, Pure, RecursiveMemoryEffect

from tenfold.dialects.nn.scheduling import SCHEDULE
from tenfold.dialects.nn.types import TensorType, Value, retype
from tenfold.errors import ModelError
from tenfold.ir import dtypes
from tenfold.ir.declarative import (
    DeclarativeOp,
    Field,
    describe,
    parse_operand,
    read_attribute,
    read_with,
)
from tenfold.ir.dtypes import Array
from tenfold.ir.scalar import ElementBuilder, Index, LoopBuilder, Scalar
from tenfold.ir.syntax import Reader, read_fields, show_attribute_name, walk_dims
from tenfold.ir.weights import WeightStore
from tenfold.shapes.dims import ZERO, Dim, DimLike, Shape
from tenfold.shapes.facts import Facts
from tenfold.support.faults import blame_plugin
from tenfold.support.registry import Table

Permutation = tuple[int, ...]
"""As in NumPy: axis i of the result is axis perm[i] of the input."""

OPS = Table["type[Op]"]("op")
"""Every op class by name, those of plugins too. Defining a class with a `name` registers it."""


@dataclasses.dataclass
class Run:
    """What `evaluate` sees: the arrays of its operands and the sizes that symbols stand for."""

    arrays: dict[SSAValue, Array]
    sizes: dict[str, int]
    weights: WeightStore | None = None
    call: Callable[[Region, Sequence[Array]], list[Array]] | None = None
    """Runs one of the op's regions on arguments, and returns what it yields."""
    seed: int = 0
    variables: dict[str, Array] = dataclasses.field(default_factory=dict[str, Array])

    def __getitem__(self, value: SSAValue) -> Array:
        return self.arrays[value]

    def size(self, size: Dim) -> int:
        return size.evaluate(self.sizes)

    def shape(self, shape: Iterable[Dim]) -> tuple[int, ...]:
        return tuple(map(self.size, shape))


class Op(DeclarativeOp):
    """An operator on tensors.

    A subclass has a `name`, declares its operands and parameters as annotations, and defines
    `infer_types`, `evaluate`, and one of `element`, `decompose` and `loops`. An op that has
    `decompose` may leave out `evaluate`.
    """

    pure: ClassVar[bool] = True
    """Whether the op may be removed when unused, and merged with an equal one."""

    moves_data: ClassVar[bool] = False
    """Whether each result element is a copy of an operand's, so that `evaluate` suits any dtype."""

    folds: ClassVar[bool] = True
    """Whether the op may be computed when compiling, if its operands are constants."""

    size_sources: ClassVar[str | None] = None
    """The operand field, if any, that only says in which tensors the model computed the sizes
    among the parameters. The op never reads them."""

    refined_from = cast(object, None)
    """What `refine_shapes` saw when it last inferred the op's types."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "traits" not in vars(cls):
            cls.traits = OpTraits(partial(_traits, cls))
        if "name" in vars(cls):
            OPS.define(cls.name, cls)

    def infer_types(self, facts: Facts) -> TensorType | Sequence[TensorType]:
        """Checks operands and parameters with `expect`, and sizes with `facts`."""
        raise NotImplementedError(f"{self.name} must define infer_types")

    def evaluate(self, run: Run) -> Array | Sequence[Array]:
        """The results, in plain NumPy. The caller converts them to the results' types."""
        raise NotImplementedError

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        """The element of the one result at `index`. Ops that have this fuse with each other."""
        raise NotImplementedError

    def decompose(self, b: Any) -> Value | Sequence[Value]:
        """Builds the results from other ops. `b` is an `nn.Builder`."""
        raise NotImplementedError

    def loops(self, b: LoopBuilder) -> None:
        """Writes the results with explicit loops, for work that is sequential."""
        raise NotImplementedError

    def permuted(self, perm: Permutation, move: Callable[[Value], Value]) -> Op | None:
        """An op whose result is this one's transposed by `perm`, or None if there is none.

        `move` transposes an operand by `perm`, after padding its rank with leading ones.
        """
        return None

    def flops(self) -> Dim:
        """The arithmetic of its products, done directly. Profiles show it."""
        return ZERO

    def defined_symbols(self) -> Sequence[str]:
        """The symbols whose values are only known once this op has run."""
        return ()

    def without_size_sources(self) -> Self | None:
        """An equal op that has none of its `size_sources`, or None if this one has none."""
        field = self.size_sources
        return self.replace(**{field: ()}) if field and getattr(self, field) else None

    @classmethod
    def has(
        cls, method: Literal["evaluate", "element", "decompose", "loops", "permuted", "flops"]
    ) -> bool:
        return getattr(cls, method) is not getattr(Op, method)

    @property
    def result(self) -> Value:
        if len(self.results) != 1:
            count = len(self.results)
            raise TypeError(f"{self.name} has {count} results: use `b.insert(op).outputs`")
        return self.results[0]  # pyright: ignore[reportReturnType]

    @property
    def tensors(self) -> Sequence[Value]:
        """The operands."""
        return self._operands

    @property
    def outputs(self) -> Sequence[Value]:
        """The results."""
        return cast("Sequence[Value]", self.results)

    def dims(self) -> Iterator[Dim]:
        """The dims of the parameters and the results."""
        for _, param in self.params():
            yield from walk_dims(param.data)
        for result in self.outputs:
            yield from result.type.shape

    def expect(self, holds: object, message: str) -> None:
        if not holds:
            raise ModelError(message)

    def expect_axis(self, axis: int, rank: int) -> None:
        self.expect(0 <= axis < rank, f"axis {axis} is out of range for rank {rank}")

    def expect_alike(self, *values: Value | None, kinds: str = "fiub") -> None:
        """Checks that the operands have one element type, of the given NumPy kinds."""
        types = [value.type for value in values if value is not None]
        for other in types[1:]:
            if other.data[1:] != types[0].data[1:]:
                both = f"{types[0].element_text} and {other.element_text}"
                raise ModelError(f"operands differ in element type: {both}")
        kind = "f" if dtypes.is_float(types[0].dtype) else types[0].dtype.kind
        self.expect(kind in kinds, f"elements of type {types[0].element_text} are not allowed")

    def expect_shape(self, facts: Facts, field: str, shape: Shape) -> None:
        """Checks that the operand named `field`, if present, has `shape`."""
        if (value := getattr(self, field)) is not None:
            message = f"{field} must have the shape {list(shape)}, not {list(value.type.shape)}"
            self.expect(value.type.rank == len(shape), message)
            for actual, wanted in zip(value.type.shape, shape, strict=True):
                facts.unify(actual, wanted, message)

    def evaluate_all(self, run: Run) -> list[Array]:
        """`evaluate` as a list, with each array converted to its result's type."""
        try:
            found = self.evaluate(run)
        except Exception as error:
            blame_plugin(error, type(self), f"{self.name}: 'evaluate'", describe(self.location))
            raise
        arrays = found if isinstance(found, list | tuple) else [found]
        pairs = zip(arrays, self.outputs, strict=True)
        return [dtypes.convert(np.asarray(array), result.type.dtype) for array, result in pairs]

    def checked_types(self, facts: Facts) -> list[TensorType]:
        """`infer_types` as a list in simplest form. Its errors name this op and its place."""
        try:
            for operand in self._operands:
                if not isinstance(operand.type, TensorType):
                    raise ModelError(f"operands must be tensors, not {operand.type}")
            inferred = self.infer_types(facts)
        except ModelError as error:
            if not error.place:
                error.message, error.place = (
                    f"{self.name}: {error.message}",
                    describe(self.location),
                )
            raise
        except Exception as error:
            blame_plugin(error, type(self), f"{self.name}: 'infer_types'", describe(self.location))
            raise
        types = [inferred] if isinstance(inferred, TensorType) else inferred
        return [type_.map_dims(facts.simplify) for type_ in types]

    # The syntax: `nn.conv %x, %w, bias %b {window = ..., my.note = 1} : type`, then any regions.

    def print(self, printer: Printer) -> None:
        separator = " "
        for field in self.fields.values():
            if field.is_operand and (values := _values(self, field)):
                printer.print_string(separator + (f"{field.name} " if _is_keyed(field) else ""))
                printer.print_list(values, printer.print_ssa_value)
                separator = ", "
        if (bare := self._bare_field()) is not None:
            printer.print_string(separator + bare.codec.show(getattr(self, bare.name)))
        params = dict(self.params())
        shown = [f"{n} = {params[n].text}" for n in self.fields if n in params and n != self.bare]
        for name, value in self.attributes.items():
            shown.append(show_attribute_name(name) + f" = {value}" * (value != UnitAttr()))
        if shown:
            printer.print_string(f" {{{', '.join(shown)}}}")
        if self.results:
            printer.print_string(f" : {', '.join(str(result.type) for result in self.results)}")
        for name, field in self.fields.items():
            if field.role == "region":
                _print_region(printer, name, getattr(self, name))

    bare: ClassVar[str | None] = None
    """A parameter that follows the operands without its name."""

    @classmethod
    def _bare_field(cls) -> Field | None:
        return cls.fields[cls.bare] if cls.bare else None

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        """Reads the op. Result types that are left out are inferred from the operands alone."""
        start = parser.pos
        given: dict[str, Any] = _parse_operands(parser, cls.fields)
        codecs = {n: f.codec for n, f in cls.fields.items() if f.role == "param" and n != cls.bare}

        attributes: dict[str, Attribute] = {}

        def read_discardable(reader: Reader, name: str) -> None:
            if name in attributes or (name in cls.fields and name != SCHEDULE):
                reader.fail(f"'{name}' is already an attribute or a field of this op")
            attributes[name] = read_attribute(parser, reader) if reader.accept("=") else UnitAttr()

        def read_rest(reader: Reader) -> list[TensorType] | None:
            if (bare := cls._bare_field()) is not None:
                given[bare.name] = bare.codec.read(reader)
            if reader.sees("{"):
                given.update(read_fields(reader, codecs, "{}", partial(read_discardable, reader)))
            if not reader.accept(":"):
                return None
            types = [TensorType.read(reader)]
            while reader.accept(","):
                types.append(TensorType.read(reader))
            return types

        types = read_with(parser, read_rest)
        for name, field in cls.fields.items():
            if field.role == "region":
                given[name] = _parse_region(parser, name)
        try:
            op = cls(**given)
            op.attributes.update(attributes)
            op.set_result_types(op.checked_types(Facts()) if types is None else types)
        except ModelError as error:
            parser.raise_error(error.message, start)
        return op


def _traits(cls: type[Op]) -> tuple[OpTrait, ...]:
    """The op's traits, for xDSL's own passes. As in MLIR, an op that must stay is said to write
    memory."""
    if cls.pure is not True:
        return NoTerminator(), MemoryWriteEffect()
    if any(field.role == "region" for field in cls.fields.values()):
        return NoTerminator(), RecursiveMemoryEffect()
    return (Pure(),)


def _values(op: Op, field: Field) -> Sequence[SSAValue]:
    start, stop = op.spans[field.name]
    return op.operands[start:stop]


def _is_keyed(field: Field) -> bool:
    """Whether an operand is printed after its name, as those that have a default are."""
    return field.role == "optional" or (field.role == "variadic" and field.default == ())


def _parse_operands(parser: Parser, fields: Mapping[str, Field]) -> dict[str, Any]:
    def sees_value() -> bool:
        return parser.lexer.input.content.startswith("%", parser.pos)

    def sees_use() -> bool:
        """A value at the start of a line, with '=' after it, belongs to the next op."""
        text = parser.lexer.input.content
        return sees_value() and bool(text[text.rfind("\n", 0, parser.pos) + 1 : parser.pos].strip())

    given: dict[str, Any] = {}
    more = True
    for name, field in fields.items():
        if not field.is_operand:
            continue
        values: list[SSAValue] = []
        present = more and (parser.parse_optional_keyword(name) if _is_keyed(field) else True)
        while present and (sees_value() if given or values else sees_use()):
            values.append(parse_operand(parser))
            more = parser.parse_optional_punctuation(",") is not None
            present = more and field.role == "variadic"
        if field.role == "variadic":
            given[name] = tuple(values)
        elif values:
            given[name] = values[0]
        elif field.role == "operand":
            parser.raise_error(f"expected the operand '{name}'")
    return given


def _print_region(printer: Printer, name: str, region: Region) -> None:
    printer.print_string(f" {name}(")
    printer.print_list(region.block.args, printer.print_block_argument)
    printer.print_string(") ")
    printer.print_region(region, print_entry_block_args=False, print_empty_block=False)


def _parse_region(parser: Parser, name: str) -> Region:
    parser.parse_keyword(name)
    arguments = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_argument)
    return parser.parse_region(arguments)


def producer(value: SSAValue | None) -> Op | None:
    """The op that computes `value`, for use as the subject of a `match`."""
    return value.owner if value is not None and isinstance(value.owner, Op) else None


def arguments(block: Block) -> Sequence[Value]:
    return cast("Sequence[Value]", block.args)


def bound_symbols(holder: Operation | Block) -> list[str]:
    """The symbols that the ops inside `holder` define at run time, at any depth."""
    return [name for op in holder.walk() if isinstance(op, Op) for name in op.defined_symbols()]


def substitute_sizes(op: Operation, sizes: Mapping[str, DimLike]) -> None:
    """Replaces symbols in an op's parameters, and in the types of its results and block arguments."""
    if isinstance(op, Op):
        op.map_param_dims(lambda size: size.substitute(sizes))
    for value in *op.results, *(arg for region in op.regions for arg in region.block.args):
        if isinstance(value.type, TensorType):
            retype(value, value.type.map_dims(lambda size: size.substitute(sizes)))


def detached(cls: type[Op], params: Mapping[str, Attribute], types: Sequence[TensorType]) -> Op:
    """An op that stands alone, with placeholders of the given types as its operands."""
    op = cls.create(operands=Block(arg_types=types).args, properties=params)
    op.set_result_types(op.checked_types(Facts()))
    return op
