"""Moves images to channels-last, and leaves transposes only where the order is needed.

    %c = nn.conv %x, %w {window = <kernel = [1, 1]>}
    %t = nn.tanh %c
    %y = nn.slice %t {axis = 1, start = 0, size = 4}
    ---
    %a = nn.transpose %x {perm = [0, 2, 3, 1]}
    %c = nn.conv %a, %w {window = <kernel = [1, 1]>, layout = nhwc}
    %t = nn.tanh %c
    %s = nn.slice %t {axis = 3, start = 0, size = 4}
    %y = nn.transpose %s {perm = [0, 3, 1, 2]}

Each op on images is wrapped in two transposes. A transpose then sinks through its users, each of
which says how by its `permuted`, until it meets its inverse or an op that needs the logical order.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from tenfold.dialects import nn
from tenfold.dialects.nn.movement import invert, permute
from tenfold.dialects.nn.op import Permutation
from tenfold.dialects.nn.window import to_channels_last
from tenfold.ir import locations
from tenfold.shapes.dims import Shape, product
from tenfold.transforms import canonicalize
from tenfold.transforms.cse import CSE
from tenfold.transforms.fold_constants import drop_sources
from tenfold.transforms.fuse_shape_ops import generate_shape
from tenfold.transforms.matching import is_constant
from tenfold.transforms.permutations import (
    as_transpose,
    identity,
    padded,
    reorders,
    reshape_first,
    transposed,
)
from tenfold.transforms.rewriter import Patterns, Replacement, Rewriter, rewrite, users

_NOMINAL_SIZE = 32
"""What a symbol is taken to be when tensors are compared in size."""

_LOOKAHEAD = 8
"""How many ops ahead to look for the layout that a result is wanted in."""

pattern = Patterns()


@pattern
def channels_last(op: nn.Spatial, b: Rewriter) -> Replacement:
    if not op.is_channels_last and op.input.type.rank > 2:
        b.location = locations.of_role(op.location, locations.FIRST)
        inner = op.channels_last(lambda x: transposed(x, to_channels_last(x.type.rank), b))
        b.location = op.location
        moved = b(inner)
        b.location = locations.of_role(op.location)
        return b.transpose(moved, invert(to_channels_last(moved.type.rank)))


@pattern
def sink_through_reshape(op: nn.Reshape, b: Rewriter) -> Replacement:
    return reshape_first(op, b)


@pattern
def shape_of_transpose(op: nn.ShapeOf, b: Rewriter) -> Replacement:
    if isinstance(nn.producer(op.input), nn.Transpose):
        return generate_shape(op.input.type.shape, op)


@pattern
def sink_transpose(op: nn.Op, b: Rewriter) -> Replacement:
    """Does the op in the layout that an operand is stored in, if that moves less data."""
    if not op.has("permuted") or len(op.results) != 1:
        return None
    rank = op.result.type.rank
    costs: dict[Permutation, int] = {}
    for x in op.tensors:
        base, first = as_transpose(x, x.type.rank)
        if base is not x and x.type.rank == rank and not is_constant(base):
            perm = invert(first)
            if perm not in costs and x in (moved := _moved_operands(op, perm)):
                for option in identity(rank), perm:
                    costs[option] = sum(_operand_cost(value, option) for value in moved)
    best = next((perm for perm in list(costs)[1:] if not costs[perm]), None)
    if best is None and costs:
        wanted, shape = _wanted_layouts(op.result), op.result.type.shape
        for perm in costs:
            stored = permute(shape, perm)
            costs[perm] += sum(_cost(stored, permute(invert(perm), layout)) for layout in wanted)
        best = min(costs, key=costs.__getitem__)
    if best is not None and best != identity(rank):
        moved_op = op.permuted(best, lambda x: transposed(x, best, b))
        return moved_op and b.transpose(b(moved_op), invert(best))


def _moved_operands(op: nn.Op, perm: Permutation) -> list[nn.Value]:
    moved: list[nn.Value] = []
    if (trial := op.permuted(perm, lambda x: moved.append(x) or x)) is None:
        return []
    trial.drop_all_references()
    return list(dict.fromkeys(moved))


def _cost(shape: Shape, perm: Permutation) -> int:
    sizes = defaultdict[str, int](lambda: _NOMINAL_SIZE)
    return max(product(shape).evaluate(sizes), 1) if reorders(shape, perm) else 0


def _operand_cost(x: nn.Value, perm: Permutation) -> int:
    base, first = as_transpose(x, len(perm))
    return (
        0 if is_constant(base) else _cost(padded(base.type.shape, len(perm)), permute(first, perm))
    )


def _wanted_layouts(value: nn.Value) -> set[Permutation]:
    """The layouts in which `value` is needed by the later ops that work in only one layout.

    No rewrite of this pass changes the answer, so none is ever undone by another.
    """
    rank = value.type.rank
    wanted: set[Permutation] = set()
    frontier = {(user, identity(rank)) for user in users(value)}
    for _ in range(_LOOKAHEAD):
        following: set[tuple[Operation, Permutation]] = set()
        while frontier:
            op, perm = frontier.pop()
            if isinstance(op, nn.Transpose):
                frontier |= {(user, permute(perm, op.perm)) for user in users(op.result)}
            elif isinstance(op, nn.Spatial):
                if op.input.type.rank == rank > 2:
                    wanted.add(
                        perm if op.is_channels_last else permute(perm, to_channels_last(rank))
                    )
            elif isinstance(op, nn.Op) and op.has("permuted"):
                same = (result for result in op.outputs if result.type.rank == rank)
                following |= {(user, perm) for result in same for user in users(result)}
            elif not isinstance(op, nn.Reshape):
                wanted.add(perm)
        frontier = following
    return wanted


@dataclass(frozen=True)
class ConvertLayout(ModulePass):
    """Moves convs, pools, norms, resizes and unfolds to nhwc. The signature stays."""

    name = "convert-layout"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        drop_sources(op)
        tidy = canonicalize.Canonicalize().patterns()
        # A transpose of unit axes still says where the channels are, so it sinks before it goes.
        early = [p for p in tidy if p is not canonicalize.transpose_of_unit_axes]
        rewrite(op, [*early, *pattern], self.name)
        rewrite(op, [*tidy, *pattern], self.name)
        CSE().apply(ctx, op)
