"""Checks a function of nn ops."""

from __future__ import annotations

from collections.abc import Iterable
from typing import cast

from xdsl.dialects import func
from xdsl.ir import Block, Operation, SSAValue

from tenfold.dialects.nn.calls import verify_call
from tenfold.dialects.nn.function import Fused, Yield, returned
from tenfold.dialects.nn.op import Op, arguments
from tenfold.dialects.nn.shapes import facts_of
from tenfold.dialects.nn.types import TensorType, Value
from tenfold.errors import Error, ModelError
from tenfold.ir.declarative import describe, expect
from tenfold.shapes.dims import Dim, expect_possible
from tenfold.shapes.facts import Facts


def verify_function(function: func.FuncOp) -> None:
    """Checks each op, that values and symbols are defined before their uses, and the signature."""
    place = describe(function.location)
    if len(function.body.blocks) != 1:
        raise ModelError("a function must be one block", place)
    block = function.body.block
    for arg in block.args:
        if not isinstance(arg.type, TensorType):
            raise ModelError(f"inputs must be tensors, not {arg.type}", place)
    sizes = [size for arg in arguments(block) for size in arg.type.shape]
    symbols = {size.name for size in sizes if size.name}
    _expect_bound(sizes, symbols, function)
    _expect_possible(arguments(block), place)
    _verify_block(block, facts_of(block), set(), symbols)
    declared, actual = function.function_type.outputs.data, [v.type for v in returned(function)]
    if list(declared) != actual or function.function_type.inputs.data != block.arg_types:
        types = ", ".join(map(str, actual))
        raise ModelError(f"the signature differs from the body, which returns ({types})", place)


def verify_body(block: Block, facts: Facts, symbols: set[str]) -> None:
    """Checks the body of an op of another dialect, which takes tensors and ends with nn.yield."""
    holder = cast(Operation, block.parent_op())
    takes_tensors = all(isinstance(arg.type, TensorType) for arg in block.args)
    expect(holder, takes_tensors, "its body takes tensors")
    expect(holder, isinstance(block.last_op, Yield), "its body must end with nn.yield")
    _expect_bound((size for arg in arguments(block) for size in arg.type.shape), symbols, holder)
    _verify_block(block, facts, set(), symbols)


def _expect_bound(sizes: Iterable[Dim], symbols: set[str], op: Operation) -> None:
    for size in sizes:
        if unbound := size.names - symbols:
            expect(op, False, f"the symbol {min(unbound)} is no input's size, nor bound earlier")


def _expect_possible(values: Iterable[Value], place: str) -> None:
    try:
        for value in values:
            expect_possible(value.type.shape)
    except Error as error:
        raise ModelError(error.message, place) from None


def _verify_block(block: Block, facts: Facts, values: set[SSAValue], symbols: set[str]) -> None:
    values = values | set(block.args)
    for op in block.ops:
        place = describe(op.location)
        expect(op, values.issuperset(op.operands), "an operand is not defined before this use")
        if isinstance(op, func.ReturnOp | Yield) and op is not block.last_op:
            raise ModelError(f"{op.name} must be the last op of its block", place)
        if isinstance(op, func.ReturnOp):
            continue
        if isinstance(op, func.CallOp) and not isinstance(op.parent_op(), Fused):
            verify_call(op, facts, symbols)
            values.update(op.results)
            continue
        if not isinstance(op, Op):
            raise ModelError(f"{op.name} is not an op on tensors", place)
        for name in op.defined_symbols():
            expect(op, name not in symbols, f"the symbol {name} is already defined")
        symbols.update(op.defined_symbols())
        for region in op.regions:
            expect(op, len(region.blocks) == 1, "a region must be one block")
            if isinstance(op, Fused):
                _verify_block(region.block, facts, set(), symbols)
            else:
                _verify_block(region.block, facts_of(region.block, facts), values, set(symbols))
        inferred = op.checked_types(facts)
        declared = [
            t.map_dims(facts.simplify) if isinstance(t, TensorType) else t for t in op.result_types
        ]
        if declared != inferred:
            texts = [", ".join(map(str, types)) or "nothing" for types in (inferred, declared)]
            raise ModelError(f"{op.name}: the result is {texts[0]}, not {texts[1]}", place)
        _expect_bound(op.dims(), symbols, op)
        _expect_possible(op.outputs, place)
        values.update(op.results)
