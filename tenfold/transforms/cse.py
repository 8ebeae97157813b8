"""Computes each value once.

    %a = nn.add %x, %y
    %b = nn.add %y, %x
    %c = nn.mul %a, %b
    ---
    %a = nn.add %x, %y
    %c = nn.mul %a, %a

An op in a region may reuse a value from outside. Ops that hold regions are never merged.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.passes import ModulePass

from tenfold.dialects import nn
from tenfold.dialects.nn.function import functions
from tenfold.transforms import record


def _key(op: nn.Op) -> Hashable:
    commutes = isinstance(op, nn.Binary) and op.commutes
    operands = frozenset(op.tensors) if commutes else tuple(op.tensors)
    parts = frozenset(op.properties.items()), frozenset(op.attributes.items())
    return type(op), operands, parts, tuple(op.result_types)


def _merge(block: Block, seen: ChainMap[Hashable, nn.Op]) -> int:
    merged = 0
    for op in block.ops:
        for region in () if isinstance(op, nn.Extern) else op.regions:
            visible = ChainMap[Hashable, nn.Op]() if isinstance(op, nn.Fused) else seen.new_child()
            merged += _merge(region.block, visible)
        if not isinstance(op, nn.Op) or not op.pure or op.regions:
            continue
        if (first := seen.setdefault(_key(op), op)) is not op:
            for result, earlier in zip(op.results, first.results, strict=True):
                result.replace_all_uses_with(earlier)
            block.erase_op(op)
            merged += 1
    return merged


def merge_equal_ops(module: ModuleOp) -> int:
    """Returns how many ops were removed."""
    return sum(_merge(function.body.block, ChainMap()) for function in functions(module))


@dataclass(frozen=True)
class CSE(ModulePass):
    """Merges ops that are equal and have the same operands."""

    name = "cse"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        record.count(self.name, "merged ops", merge_equal_ops(op))
