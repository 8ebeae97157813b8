"""Turns each computation on sizes into one op.

    %s = nn.shape %x
    %a = nn.slice %s {axis = 0, start = 0, size = 1}
    %b = nn.slice %s {axis = 0, start = 1, size = 1}
    %y = nn.mul %a, %b
    ---
    %y = nn.generate_shape %x {values = [a * b], shape = [1]}

The op names the function's arguments as the holders of its symbols, so it keeps no tensor alive.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import xdsl.rewriter
from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation

from tenfold.dialects import nn
from tenfold.dialects.nn.function import functions
from tenfold.dialects.nn.op import arguments
from tenfold.dialects.nn.types import retype
from tenfold.ir.syntax import map_dims
from tenfold.shapes.dims import Dim, dim
from tenfold.shapes.facts import at_least
from tenfold.transforms import record
from tenfold.transforms.fold_constants import analyse, known_contents
from tenfold.transforms.matching import splat
from tenfold.transforms.rewriter import Decline, Pattern, PatternPass, Replacement, Rewriter


def holders_of(sizes: Iterable[Dim], op: Operation) -> dict[str, tuple[nn.Value, int | None]]:
    """Where each symbol of `sizes` gets its value: a function argument with the axis whose size it
    is, or else the input of its nn.bind."""
    missing = {name for size in sizes for name in size.names}
    found: dict[str, tuple[nn.Value, int | None]] = {}
    for name, value, axis in _definitions(op):
        if not missing:
            break
        if name in missing:
            missing.remove(name)
            found[name] = value, axis
    if missing:
        raise Decline(f"sizes not fused: no tensor in reach gives {min(missing)} its value")
    return found


def _definitions(op: Operation) -> Iterator[tuple[str | None, nn.Value, int | None]]:
    nest = [op]
    while not isinstance(holder := nest[-1].parent_op(), func.FuncOp | nn.Fused | None):
        nest.append(holder)
    for argument in arguments(holder.body.block) if holder else ():
        yield from ((size.name, argument, axis) for axis, size in enumerate(argument.type.shape))
    for earlier in nest:
        while (earlier := earlier.prev_op) is not None:
            if isinstance(earlier, nn.Bind):
                yield earlier.symbol.name, earlier.input, None


def generate_shape(values: Sequence[Dim], op: nn.Op) -> nn.GenerateShape:
    """An op that can stand in for `op`, whose result holds `values`."""
    holders = holders_of(values, op)
    inputs = tuple(dict.fromkeys(value for value, _ in holders.values()))
    type_ = op.result.type
    return nn.GenerateShape(inputs, tuple(values), type_.static_shape or (), type_.dtype)


def fuse_sizes(op: nn.Op, b: Rewriter) -> Replacement:
    if isinstance(op, nn.GenerateShape) or (contents := analyse(op, b.facts)) is None:
        return None
    if (values := contents.dims(op.result)) and contents.array(op.result) is None:
        return generate_shape(values, op)


def _unbind(block: Block, sizes: ChainMap[str, Dim]) -> int:
    """Removes each nn.bind whose input is a known dim, and substitutes that dim for its symbol."""
    unbound = 0
    for op in [op for op in block.ops if isinstance(op, nn.Op)]:
        for name, param in list(op.params()) if sizes else ():
            op.set_param(name, map_dims(param.data, lambda size: size.substitute(sizes)))
        for result in op.outputs if sizes else ():
            retype(result, result.type.map_dims(lambda size: size.substitute(sizes)))
        for region in op.regions:
            for argument in arguments(region.block):
                retype(argument, argument.type.map_dims(lambda size: size.substitute(sizes)))
            unbound += _unbind(region.block, sizes.new_child())
        if isinstance(op, nn.Bind) and (size := _only_size(op.input)) is not None:
            if size.names and _chooses_shapes(op):
                continue
            sizes[op.symbol.name or ""] = size
            guard = nn.Guard(at_least(size, 0), f"the size {size} is negative")
            guard.location = op.location
            xdsl.rewriter.Rewriter.replace_op(op, guard)
            unbound += 1
    return unbound


def _chooses_shapes(bind: nn.Bind) -> bool:
    """Whether an nn.if merges its sizes by this symbol, whose value each branch then knows.

    A branch would learn far less from the value of the expression that stands behind the symbol.
    """
    branches = (use.operation for use in bind.input.uses if isinstance(use.operation, nn.If))
    return any(bind.symbol.names <= size.names for op in branches for size in op.dims())


def _only_size(value: nn.Value) -> Dim | None:
    if isinstance(op := nn.producer(value), nn.GenerateShape):
        return op.values[0]
    return dim(number) if isinstance(number := splat(value), int) and number >= 0 else None


@dataclass(frozen=True)
class FuseShapeOps(PatternPass):
    """Replaces each computation on sizes with one nn.generate_shape, or with a constant."""

    name = "fuse-shape-ops"

    def patterns(self) -> list[Pattern]:
        return [known_contents, fuse_sizes]

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        super().apply(ctx, op)
        while unbound := sum(_unbind(f.body.block, ChainMap()) for f in functions(op)):
            record.count(self.name, "unbound symbols", unbound)
            super().apply(ctx, op)
