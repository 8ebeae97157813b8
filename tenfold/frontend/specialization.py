"""Specializes a module for the sizes that the user gives to its dims, and the outputs they want."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xdsl.dialects.builtin import ModuleOp

from tenfold.dialects.nn import Guard
from tenfold.dialects.nn.function import (
    input_names,
    main_function,
    output_names,
    returned,
    set_names,
)
from tenfold.dialects.nn.op import substitute_sizes
from tenfold.dialects.nn.shapes import refine_shapes
from tenfold.dialects.nn.types import symbols_in
from tenfold.errors import InputError
from tenfold.shapes.facts import Facts


def expect_dims(dims: Mapping[str, int], symbols: set[str]) -> None:
    """Refuses a name in `dims` that is not one of the model's `symbols`."""
    if unknown := dims.keys() - symbols:
        note = f"its dims are {', '.join(sorted(symbols)) or 'all static'}"
        raise InputError(f"the model has no dim '{min(unknown)}'", notes=[note])


def substitute_dims(module: ModuleOp, dims: Mapping[str, int]) -> None:
    function = main_function(module)
    expect_dims(dims, symbols_in(function.body.block.arg_types))
    guards = {op: op.condition for op in function.body.ops if isinstance(op, Guard)}
    for op in function.walk():
        substitute_sizes(op, dims)
    for guard, condition in guards.items():
        if Facts().refutes(guard.condition):
            message = guard.reason or "the given dims do not suit the model"
            raise InputError(message, notes=[f"the model needs {condition}"])
    refine_shapes(function)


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
