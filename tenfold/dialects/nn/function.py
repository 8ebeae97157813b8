"""The ops that give a function its structure, and the function's signature."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import cast

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp, StringAttr, UnitAttr
from xdsl.ir import Block, Region
from xdsl.irdl import traits_def
from xdsl.traits import IsolatedFromAbove, IsTerminator, NoTerminator, Pure, RecursiveMemoryEffect
from xdsl.utils.hints import isa

from tenfold.dialects.nn.constants import WeightsAttr
from tenfold.dialects.nn.op import Op, Run, arguments
from tenfold.dialects.nn.types import TensorType, Value, tensor
from tenfold.errors import InputError, ModelError
from tenfold.ir.dtypes import F32, HALVES, NAMES, U64, Array, DType
from tenfold.ir.weights import WeightStore
from tenfold.shapes.dims import LIMIT, Dim, Shape
from tenfold.shapes.facts import Condition, Facts


class Guard(Op):
    """A condition on sizes that is checked as soon as they are known, and is a fact from then on.

    One with a `choice` holds the model to one of two cases. A run that fails it reports that number.
    """

    name = "nn.guard"
    condition: Condition
    reason: str = ""
    choice: int = 0

    bare = "condition"
    pure = False

    def infer_types(self, facts: Facts) -> Sequence[TensorType]:
        return ()

    def evaluate(self, run: Run) -> Sequence[Array]:
        """Engines check guards themselves, since the error names the function's inputs."""
        return ()


class Bind(Op):
    """Defines a symbol at run time, as the value of a tensor's one element.

    This is how sizes come to depend on data. A negative value is an error.
    """

    name = "nn.bind"
    input: Value
    symbol: Dim

    bare = "symbol"
    pure = False

    def infer_types(self, facts: Facts) -> Sequence[TensorType]:
        self.expect(self.symbol.name, f"{self.symbol} is not a symbol")
        self.expect(self.input.type.size == 1, "input must have one element")
        self.expect_alike(self.input, kinds="iub")
        return ()

    def defined_symbols(self) -> Sequence[str]:
        return sorted(self.symbol.names)

    def evaluate(self, run: Run) -> Sequence[Array]:
        value = int(run[self.input].item())
        if not 0 <= value <= LIMIT:
            raise InputError(f"a size that depends on data is out of range: {value}")
        run.sizes.update(dict.fromkeys(self.symbol.names, value))
        return ()


class Seed(Op):
    """The seed that the caller gives to this run, for random numbers that differ between runs."""

    name = "nn.seed"

    pure = False  # Or else it would pass for a constant.

    def infer_types(self, facts: Facts) -> TensorType:
        return tensor((), U64)

    def evaluate(self, run: Run) -> Array:
        return np.array(run.seed, U64)


class Yield(Op):
    """Ends a region, and gives its values to the op that holds it."""

    name = "nn.yield"
    values: tuple[Value, ...]

    pure = False
    traits = traits_def(IsTerminator(), Pure())

    def infer_types(self, facts: Facts) -> Sequence[TensorType]:
        return ()

    def evaluate(self, run: Run) -> Sequence[Array]:
        return ()


def yielded(region: Region) -> tuple[Value, ...]:
    if len(region.blocks) != 1 or not isinstance(last := region.block.last_op, Yield):
        raise ModelError("a region must be one block that ends with nn.yield")
    return last.values


class ControlFlow(Op):
    """An op whose regions may not run at all, so that their guards are no facts outside them."""

    def yield_shapes(self) -> Sequence[Shape]:
        """The shapes that the op prescribes for the first values that its regions yield."""
        raise NotImplementedError


class Fused(Op):
    """Ops that become one kernel. The values between them are never stored."""

    name = "nn.fused"
    inputs: tuple[Value, ...]
    body: Region

    traits = traits_def(IsolatedFromAbove(), NoTerminator(), RecursiveMemoryEffect())

    def infer_types(self, facts: Facts) -> Sequence[TensorType]:
        self.expect(len(yielded(self.body)) == 1, "the body must yield one value")
        return self.yielded_types(facts)

    def yielded_types(self, facts: Facts) -> Sequence[TensorType]:
        results, args = yielded(self.body), arguments(self.body.block)
        self.expect(len(args) == len(self.inputs), "the body takes one argument per operand")
        for arg, operand in zip(args, self.inputs, strict=True):
            self.expect_alike(arg, operand)
            same = facts.same_shape(arg.type.shape, operand.type.shape)
            self.expect(same, f"an operand is {operand.type}, but its argument {arg.type}")
        return [result.type for result in results]

    def evaluate(self, run: Run) -> Sequence[Array]:
        assert run.call is not None
        return run.call(self.body, [run[value] for value in self.inputs])


_NAME, _METADATA, _WIDENED = "nn.name", "nn.metadata", "nn.widened"
_HALF_PRODUCTS = "nn.half_products"


def new_module(
    block: Block,
    outputs: Sequence[Value],
    input_names: Sequence[str],
    output_names: Sequence[str],
    weights: WeightStore | None = None,
) -> ModuleOp:
    """Ends `block` with a return of `outputs`, and makes it the main function of a module."""
    block.add_op(func.ReturnOp(*outputs))
    signature = block.arg_types, [output.type for output in outputs]
    main = func.FuncOp("main", signature, Region(block))
    set_names(main, input_names, output_names)
    return ModuleOp([main], {WeightsAttr.name: WeightsAttr(weights)} if weights else {})


def set_metadata(module: ModuleOp, metadata: Mapping[str, str]) -> None:
    if metadata:
        pairs = (ArrayAttr(map(StringAttr, pair)) for pair in metadata.items())
        module.attributes[_METADATA] = ArrayAttr(pairs)


def metadata_of(module: ModuleOp) -> dict[str, str]:
    """The model's own notes, such as the names of its classes."""
    pairs = cast(Iterable[Iterable[StringAttr]], module.attributes.get(_METADATA, ()))
    try:
        return {key.data: value.data for key, value in pairs}
    except (TypeError, ValueError, AttributeError):
        raise ModelError(f"{_METADATA} must be a list of pairs of strings") from None


def set_widened(module: ModuleOp, halves: Iterable[DType]) -> None:
    """Notes that ops which the model wrote in these halves have become ops on f32."""
    if names := sorted(NAMES[dtype] for dtype in halves):
        module.attributes[_WIDENED] = ArrayAttr(map(StringAttr, names))


def set_half_products(module: ModuleOp) -> None:
    """Notes that the model wrote all its products in f16, so that their factors may be rounded to it."""
    module.attributes[_HALF_PRODUCTS] = UnitAttr()


def has_half_products(module: ModuleOp) -> bool:
    return _HALF_PRODUCTS in module.attributes


def written_types(value: Value) -> list[DType]:
    """The types in which the model may have written a value: its own, and those widened to it."""
    module = value.owner.get_toplevel_object()
    noted = module.attributes.get(_WIDENED) if isinstance(module, ModuleOp) else None
    names = noted.data if isa(noted, ArrayAttr) and value.type.dtype == F32 else ()
    return [value.type.dtype, *(half for half in HALVES if StringAttr(NAMES[half]) in names)]


def set_names(function: func.FuncOp, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    def named(names: Sequence[str]) -> ArrayAttr[DictionaryAttr] | None:
        entries = [DictionaryAttr({_NAME: StringAttr(name)}) for name in names]
        return ArrayAttr(entries) if entries else None

    function.arg_attrs, function.res_attrs = named(inputs), named(outputs)


def functions(module: ModuleOp) -> Iterator[func.FuncOp]:
    """The module's functions that have a body. One that inlining removes meanwhile is skipped."""
    found = [op for op in module.ops if isinstance(op, func.FuncOp) and op.body.blocks]
    return (function for function in found if function.parent)


def is_private(function: func.FuncOp) -> bool:
    return function.sym_visibility == StringAttr("private")


def main_function(module: ModuleOp) -> func.FuncOp:
    """The function named main, or else the only one that is not private."""
    found = list(functions(module))
    named = [function for function in found if function.sym_name.data == "main"]
    named = named or [function for function in found if not is_private(function)] or found
    if len(named) != 1:
        raise ModelError("the module must have one function, or one named @main")
    return named[0]


def returned(function: func.FuncOp) -> Sequence[Value]:
    if not isinstance(last := function.body.block.last_op, func.ReturnOp):
        raise ModelError("a function must end with func.return")
    return cast("Sequence[Value]", tuple(last.operands))


def _names(attrs: ArrayAttr[DictionaryAttr] | None, fallbacks: Sequence[str]) -> list[str]:
    given = [entry.data.get(_NAME) for entry in attrs or ()]
    given += [None] * (len(fallbacks) - len(given))
    return [
        name.data if isinstance(name, StringAttr) else fallback
        for name, fallback in zip(given, fallbacks, strict=False)
    ]


def input_names(function: func.FuncOp) -> list[str]:
    args = function.body.block.args
    return _names(function.arg_attrs, [arg.name_hint or f"input{arg.index}" for arg in args])


def output_names(function: func.FuncOp) -> list[str]:
    return _names(function.res_attrs, [f"output{i}" for i in range(len(returned(function)))])
