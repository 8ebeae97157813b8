"""The ops for machines whose threads come in blocks that share memory, as a GPU's do."""

from __future__ import annotations

from typing import Literal

from xdsl.ir import Operation, Region

from tenfold.dialects.loop.op import BufferType, Op, Value, ValueType
from tenfold.shapes.dims import Dim

WARP = 32
"""Threads run in groups of this many."""

MOST_THREADS = 1024
MOST_GROUPS = 256


class Grid(Op):
    """Runs its body on each of the `threads` of `count` blocks, in any order. What follows sees all
    that they have stored. It does not nest, and uses only buffers and symbols from outside.

    No block may touch an element that another writes. Nor may two threads of a block, unless a
    `loop.barrier` lies between. A `loop.nest` with `parallel true` is shared among a block's
    threads, in any way: all of them must reach it, and it cannot depend on `thread`.
    """

    name = "loop.grid"
    block: Dim
    count: Dim
    thread: Dim
    threads: int
    body: Region

    defining = "block", "thread"
    syntax = " $block to $count, $thread to $threads $body"


class Shared(Op):
    """Directly in a `loop.grid`: undefined memory that the threads of one block share."""

    name, returns = "loop.shared", BufferType
    size: int

    syntax = " $size : $type"


class Barrier(Op):
    """Waits for the block's other threads, all of which must reach it, and for what they have stored."""

    name = "loop.barrier"

    syntax = ""


class Across(Op):
    """Combines a value, lane by lane, over each team of `members` threads that are `stride` apart.

    Both are powers of two. All threads of the block must reach it, and each gets its team's result.
    """

    name, returns = "loop.across", ValueType
    kind: Literal["add", "mul", "larger", "smaller", "maximum", "minimum"]
    value: Value
    members: int
    stride: int = 1

    syntax = " $kind $value members $members{? stride $stride?} : $type"


class Arrive(Op):
    """Counts this block into a group of `members` blocks, and is true in the one that comes last. That
    block may then read what the others have stored before they came.

    A grid has up to 256 groups, each of which must fill once. All threads of the block must reach it.
    """

    name, returns = "loop.arrive", ValueType
    group: Dim
    members: Dim

    syntax = " $group members $members : $type"


def grid_of(op: Operation) -> Grid | None:
    """The grid around an op."""
    while (parent := op.parent_op()) and not isinstance(parent, Grid):
        op = parent
    return parent
