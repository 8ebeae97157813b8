"""Gives `func.call` its meaning, which is the callee's body in its place.

A function's symbols are its own. In a call, those of its inputs stand for the arguments' sizes, and
those that it binds get new names. A symbol that first appears in the result types of a call names
that size from there on.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from itertools import count
from typing import cast

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import Rewriter

from tenfold.dialects.nn.function import Guard, functions, is_private, returned
from tenfold.dialects.nn.op import Op, bound_symbols, substitute_sizes
from tenfold.dialects.nn.types import TensorType, Value, retype, symbols_in
from tenfold.errors import ModelError, UnsupportedError
from tenfold.ir.declarative import describe
from tenfold.ir.syntax import walk_dims
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import Condition, Facts, equal

_MOST_OPS = 1_000_000
"""A few functions that each call the next one twice would fill any memory."""


def calls_in(function: Operation) -> list[func.CallOp]:
    return [op for op in function.walk() if isinstance(op, func.CallOp)]


def callee_of(call: func.CallOp) -> func.FuncOp:
    holder: Operation | None = call
    while holder is not None and not isinstance(holder, ModuleOp):
        holder = holder.parent_op()
    name = call.callee.string_value()
    for function in functions(holder) if holder else ():
        if function.sym_name.data == name:
            return function
    raise _error(call, "there is no such function with a body")


def callees_first(roots: Iterable[func.FuncOp]) -> list[func.FuncOp]:
    """These functions and all that they call, each after its callees. Refuses recursion."""
    graph: dict[func.FuncOp, list[func.FuncOp]] = {}
    pending = list(roots)
    while pending:
        if (function := pending.pop()) not in graph:
            graph[function] = list(map(callee_of, calls_in(function)))
            pending += graph[function]
    try:
        order = list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        circle: list[func.FuncOp] = error.args[1][::-1]
        call = next(each for each in calls_in(circle[0]) if callee_of(each) is circle[1])
        names = " calls ".join(f"@{function.sym_name.data}" for function in circle)
        message = f"calls are inlined, so they cannot be recursive: {names}"
        raise UnsupportedError(message, describe(call.location), ["nn.scan is a loop"]) from None
    sizes: dict[func.FuncOp, int] = {}
    for function in order:
        sizes[function] = sum(1 for _ in function.walk()) + sum(
            map(sizes.__getitem__, graph[function])
        )
        if graph[function] and sizes[function] > _MOST_OPS:
            message = f"inlining its calls would give this function more than {_MOST_OPS:,} ops"
            raise UnsupportedError(message, describe(function.location))
    return order


def verify_call(call: func.CallOp, facts: Facts, symbols: set[str]) -> None:
    """Checks the types against the callee's, and adds the new symbols of the results to `symbols`."""
    signature = callee_of(call).function_type
    for what, given, wanted in [
        ("arguments", call.operand_types, signature.inputs.data),
        ("results", call.result_types, signature.outputs.data),
    ]:
        if len(given) != len(wanted) or not all(map(_differ_in_sizes_only, given, wanted)):
            texts = [", ".join(map(str, types)) for types in (wanted, given)]
            raise _error(call, f"its {what} are ({texts[0]}), not ({texts[1]})")
    sizes, conditions = _match(call)
    for condition, reason in conditions:
        if facts.refutes(condition):
            raise _error(call, reason)
        facts.assume(condition)
    for result, type_ in zip(call.result_types, signature.outputs.data, strict=True):
        for declared, size in zip(
            *(cast(TensorType, t).shape for t in (result, type_)), strict=True
        ):
            if declared.name and declared.name not in symbols:
                symbols.add(declared.name)
            elif not size.names.issubset(sizes):  # It depends on data.
                if not declared.name:
                    raise _error(call, f"{size} depends on data: name it with one new symbol")
            elif not facts.same(declared, actual := size.substitute(sizes)):
                raise _error(call, f"a result has the size {actual} here, not {declared}")


def _differ_in_sizes_only(a: object, b: object) -> bool:
    if not isinstance(a, TensorType) or not isinstance(b, TensorType):
        return False
    return (a.rank, a.element_text) == (b.rank, b.element_text)


def _error(call: func.CallOp, message: str) -> ModelError:
    return ModelError(f"func.call {call.callee}: {message}", describe(call.location))


def _match(call: func.CallOp) -> tuple[dict[str, Dim], list[tuple[Condition, str]]]:
    """What the symbols of the callee's inputs stand for, and what else its inputs' types require."""
    inputs = cast(Iterable[TensorType], callee_of(call).function_type.inputs)
    axes = [
        (number, wanted, given)
        for number, (type_, x) in enumerate(zip(inputs, call.operands, strict=True))
        for wanted, given in zip(type_.shape, cast(Value, x).type.shape, strict=True)
    ]
    sizes = {wanted.name: given for _, wanted, given in reversed(axes) if wanted.name}
    conditions = [
        (equal(given, size), f"argument {number} must have a size of {size}, not {given}")
        for number, wanted, given in axes
        if (size := wanted.substitute(sizes)) != given
    ]
    return sizes, conditions


def inline_calls(module: ModuleOp) -> list[func.FuncOp]:
    """Replaces every call, and removes the private functions that were called.

    Returns the functions that changed. Their types are right once `refine_shapes` has run.
    """
    order = callees_first(functions(module))
    callers = [function for function in order if calls_in(function)]
    called = {callee_of(call) for call in calls_in(module)}
    for function in callers:
        _Inliner(function).visit(function.body.block, {})
    for function in filter(is_private, called):
        Rewriter.erase_op(function)
    return [function for function in callers if function.parent]


class _Inliner:
    """Replaces the calls in one function with copies of their callees' bodies."""

    def __init__(self, caller: func.FuncOp) -> None:
        self.own = symbols_in(caller.body.block.arg_types).union(bound_symbols(caller))
        """The symbols that have values without any call."""
        self.ambiguous: set[str] = set()
        """The symbols that several calls gave to different sizes. Only result types may use them,
        since those are inferred anew."""
        self.taken = self.own.union(*(symbols_in(call.result_types) for call in calls_in(caller)))

    def visit(self, block: Block, named: dict[str, Dim]) -> None:
        """Inlines the calls of a block. `named` maps each symbol that an earlier call's result
        types introduced to the size that it stands for."""
        for op in list(block.ops):
            if isinstance(op, func.CallOp):
                self._inline(op, named)
            elif isinstance(op, Op):
                used = {n for _, p in op.params() for size in walk_dims(p.data) for n in size.names}
                if twice := used & self.ambiguous:
                    message = (
                        f"{op.name}: several calls name a size {min(twice)}; give each its own"
                    )
                    raise ModelError(message, describe(op.location))
                substitute_sizes(op, named)
                for region in op.regions:
                    self.visit(region.block, dict(named))
                # A later call needs its arguments' real sizes. Errors are for `refine_shapes`.
                with suppress(ModelError):
                    for result, type_ in zip(op.results, op.checked_types(Facts()), strict=True):
                        retype(result, type_)

    def _inline(self, call: func.CallOp, named: dict[str, Dim]) -> None:
        callee, (sizes, conditions) = callee_of(call), _match(call)
        sizes |= {name: self._fresh(name) for name in dict.fromkeys(bound_symbols(callee))}
        new: list[Operation] = []
        for condition, reason in conditions:
            new.append(Guard(condition, str(_error(call, reason))))
            new[-1].location = call.location
        values = dict[SSAValue, SSAValue](zip(callee.body.block.args, call.operands, strict=True))
        for op in list(callee.body.ops)[:-1]:
            new.append(op.clone(values))
            for inner in new[-1].walk():
                substitute_sizes(inner, sizes)
        results = [cast(Value, values[x]) for x in returned(callee)]
        for type_, result in zip(call.result_types, results, strict=True):
            for size, real in zip(cast(TensorType, type_).shape, result.type.shape, strict=True):
                if (
                    size.name
                    and size.name not in self.own
                    and named.setdefault(size.name, real) != real
                ):
                    self.ambiguous.add(size.name)
        Rewriter.replace_op(call, new, results)

    def _fresh(self, name: str) -> Dim:
        names = (f"{name}_{number}" for number in count(1))
        self.taken.add(fresh := next(each for each in names if each not in self.taken))
        return dims.symbol(fresh)
