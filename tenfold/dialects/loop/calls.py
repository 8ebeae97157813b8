"""Who calls each kernel, and what the entry's guards say at those calls."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from tenfold.dialects.loop.control import Bind, Call, Guard, Kernel
from tenfold.dialects.loop.op import Function
from tenfold.shapes.facts import Facts


class Callers:
    """An index of a module's calls, by their kernel."""

    def __init__(self, module: ModuleOp) -> None:
        self._module = module
        self._facts: dict[Block, Facts] = {}

    @cached_property
    def _calls(self) -> dict[str, list[Call]]:
        calls: dict[str, list[Call]] = defaultdict(list)
        for op in self._module.walk():
            if isinstance(op, Call):
                calls[op.callee].append(op)
        return calls

    def of(self, kernel: Kernel) -> list[Call]:
        return self._calls[kernel.symbol]

    def facts(self, kernel: Kernel) -> Facts:
        """The facts of the innermost block that holds every call."""
        calls = self.of(kernel)
        block = calls[0].parent if calls else None
        while block is not None and not all(map(block.is_ancestor, calls)):
            block = block.parent_block()
        return Facts() if block is None else self._facts_in(block).fork()

    def _facts_in(self, block: Block) -> Facts:
        if block not in self._facts:
            outer = None if isinstance(block.parent_op(), Function) else block.parent_block()
            facts = self._facts[block] = Facts() if outer is None else self._facts_in(outer).fork()
            for op in block.ops:
                if isinstance(op, Guard):
                    facts.assume(op.condition)
                elif isinstance(op, Bind):
                    facts.define(str(op.symbol.name))
        return self._facts[block]
