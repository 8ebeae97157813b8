"""Puts the body of a function in the place of each call to it.

    func.func private @halves(%v: !nn.tensor<[m], f32>) -> !nn.tensor<[2, m floordiv 2], f32> {
      nn.guard m mod 2 == 0
      %h = nn.reshape %v {shape = [2, m floordiv 2]}
      ...
    %y = func.call @halves(%x) : (!nn.tensor<[n], f32>) -> !nn.tensor<[2, n floordiv 2], f32>
    ---
    nn.guard n mod 2 == 0
    %y = nn.reshape %x {shape = [2, n floordiv 2]}

`inline` removes only the private functions that were called. `select-main` then leaves nothing but
the model, and warns of each function whose code is not part of it.
"""

from __future__ import annotations

import warnings
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from tenfold.dialects import loop
from tenfold.dialects.nn.calls import callees_first
from tenfold.dialects.nn.function import functions, main_function
from tenfold.dialects.nn.shapes import inline
from tenfold.errors import printable
from tenfold.ir.declarative import describe


@dataclass(frozen=True)
class InlineCalls(ModulePass):
    """Replaces each func.call with the body of its callee."""

    name = "inline"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        inline(op)


def select_main(module: ModuleOp) -> None:
    """In lowered IR the model is the `loop.entry`, and no `func.func` is part of it."""
    found, has_entry = list(functions(module)), any(isinstance(op, loop.Entry) for op in module.ops)
    main = main_function(module) if found and not has_entry else None
    if not (others := [function for function in found if function is not main]):
        return
    used = callees_first([main] if main else [])
    for function in others:
        if function not in used:
            message = f"@{function.sym_name.data} is left out: only the main function is compiled"
            message = ": ".join(filter(None, [describe(function.location), message]))
            warnings.warn(printable(message), stacklevel=1)
            Rewriter.erase_op(function)
    inline(module)
    for function in others:
        if function.parent:
            Rewriter.erase_op(function)


@dataclass(frozen=True)
class SelectMain(ModulePass):
    """Leaves only the main function, with its calls inlined, and warns of the unused ones."""

    name = "select-main"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        select_main(op)
