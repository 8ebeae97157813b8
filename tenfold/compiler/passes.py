"""Applies one pass, and checks what it leaves."""

from __future__ import annotations

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.utils.exceptions import ShrinkException

from tenfold.dialects.text import pass_context, verify_module
from tenfold.errors import ModelError
from tenfold.lowering.schedules.selection import verify_schedules
from tenfold.support.faults import blame_plugin


def apply_pass(stage: ModulePass, module: ModuleOp) -> None:
    try:
        stage.apply(pass_context(), module)
    except (ShrinkException, OSError):
        raise
    except Exception as error:
        blame_plugin(error, type(stage), f"the pass '{stage.name}'", "")
        raise


def verify(module: ModuleOp) -> None:
    """The dialects' rules, and those of the schedules, which the dialects do not know."""
    verify_module(module)
    verify_schedules(module)


def verify_after(stage: ModulePass, module: ModuleOp) -> None:
    try:
        verify(module)
    except ModelError as error:
        error.notes.append(f"the pass '{stage.name}' left the IR like this")
        raise
