"""Specializes a module for the sizes that the user gives to its dims, and the outputs they want."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xdsl.dialects.builtin import ModuleOp

from tenfold.dialects.nn import Guard, Op, TensorType
from tenfold.dialects.nn.function import (
    input_names,
    main_function,
    output_names,
    returned,
    set_names,
)
from tenfold.dialects.nn.op import arguments
from tenfold.dialects.nn.shapes import refine_shapes
from tenfold.dialects.nn.types import retype
from tenfold.errors import InputError
from tenfold.ir.syntax import map_dims
from tenfold.shapes.facts import Condition, Facts


def expect_dims(dims: Mapping[str, int], symbols: set[str]) -> None:
    """Refuses a name in `dims` that is not one of the model's `symbols`."""
    if unknown := dims.keys() - symbols:
        note = f"its dims are {', '.join(sorted(symbols)) or 'all static'}"
        raise InputError(f"the model has no dim '{min(unknown)}'", notes=[note])


def substitute_dims(module: ModuleOp, dims: Mapping[str, int]) -> None:
    function = main_function(module)
    inputs = arguments(function.body.block)
    expect_dims(dims, {name for x in inputs for size in x.type.shape for name in size.names})
    for op in function.walk():
        values = [*op.results, *(arg for region in op.regions for arg in region.block.args)]
        for value in values:
            if isinstance(value.type, TensorType):
                retype(value, value.type.map_dims(lambda size: size.substitute(dims)))
        if isinstance(op, Op):
            for name, param in list(op.params()):
                op.set_param(name, map_dims(param.data, lambda size: size.substitute(dims)))
                if isinstance(op, Guard) and op.parent_op() is function:
                    _expect_possible(op, param.data)
    refine_shapes(function)


def _expect_possible(guard: Guard, before: object) -> None:
    if isinstance(before, Condition) and Facts().refutes(guard.condition):
        message = guard.reason or "the given dims do not suit the model"
        raise InputError(message, notes=[f"the model needs {before}"])


def chosen_outputs(names: Sequence[str], wanted: Sequence[str] | None) -> list[str]:
    for name in set(wanted or ()).difference(names):
        raise InputError(
            f"there is no output '{name}'", notes=[f"the outputs are {', '.join(names)}"]
        )
    return list(names if wanted is None else wanted)


def keep_outputs(module: ModuleOp, wanted: Sequence[str]) -> None:
    function = main_function(module)
    values = dict(zip(output_names(function), returned(function), strict=True))
    end = function.body.block.last_op
    assert end is not None
    end.operands = [values[name] for name in chosen_outputs(list(values), wanted)]
    set_names(function, input_names(function), wanted)
    refine_shapes(function)
