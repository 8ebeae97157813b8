"""Where the ops of grids and pipelines may stand, and what they take."""

from __future__ import annotations

from xdsl.ir import Operation

from tenfold.dialects import loop
from tenfold.dialects.loop.grids import MOST_THREADS, WARP
from tenfold.dialects.loop.memory import is_local
from tenfold.dialects.loop.pipelines import (
    GROUP_BYTES,
    WARP_GROUP,
    feeding,
    is_staged,
)
from tenfold.ir.declarative import expect
from tenfold.ir.dtypes import BOOL, F16, F32, I8, I32, U8
from tenfold.ir.primitives import PRIMITIVES

_GRID_ONLY = loop.Shared | loop.Barrier | loop.Across | loop.Arrive | loop.Pipeline
_NOT_IN_GRIDS = loop.Parallel | loop.Grid | loop.Call | loop.Gemm
_PRODUCTS = (F32, F32, F32), (F32, F32, F16), (F32, F16, F16), (I32, I8, I8), (I32, U8, I8)
"""The types of a multiply's sums and operands."""


def check_grid_rules(op: loop.Op, grid: loop.Grid | None) -> None:
    """`grid` is the one around the op."""
    expect(op, grid or not isinstance(op, _GRID_ONLY), "belongs in a loop.grid")
    expect(op, not (grid and isinstance(op, _NOT_IN_GRIDS)), "cannot be in a loop.grid")
    match op:
        case loop.Grid():
            is_whole = op.threads == 1 or op.threads in range(WARP, MOST_THREADS + 1, WARP)
            expect(op, is_whole, f"a block is 1 thread, or up to {MOST_THREADS} in {WARP}s")
        case loop.Shared():
            expect(op, op.parent_op() is grid, "must be directly in a loop.grid")
            expect(op, op.size > 0 and op.element.lanes == 1, "must have some scalar elements")
        case loop.Across() if grid:
            span = op.members * op.stride
            fits = op.stride > 0 and span > 1 and span.bit_count() == 1 and grid.threads % span == 0
            expect(op, fits and not feeding(op), "its teams must fill the block")
            expect(op, PRIMITIVES[op.kind].accepts(op.element.dtype), f"does not take {op.element}")
            expect(op, op.value.type.data == op.element, "must have the type of its value")
        case loop.Barrier():
            expect(op, not feeding(op), "is for the block's own threads")
        case loop.Arrive():
            is_flag = op.element == loop.Element(BOOL)
            expect(op, is_flag and not feeding(op), "gives an i1 to the block's own threads")
        case loop.Pipeline() if grid:
            _check_pipeline(op, grid)
        case loop.Stage():
            is_placed = isinstance(op.parent_op(), loop.Pipeline) and op.element.lanes == 1
            expect(op, is_placed, "must be directly in a loop.pipeline, and have scalar elements")
        case loop.Store() if grid and not is_local(op.buffer):
            expect(
                op,
                is_staged(op.buffer) == bool(feeding(op)),
                "only a feed writes a stage, and only that",
            )
        case loop.Load() if grid:
            expect(op, not (is_staged(op.buffer) and feeding(op)), "a feed cannot read its stage")
        case loop.Fetch():
            _check_fetch(op)
        case loop.Multiply():
            _check_multiply(op, grid)
        case _:
            pass


def _waits_for_block(op: Operation) -> bool:
    is_wide = isinstance(op, loop.Across) and op.members * op.stride > WARP
    return is_wide or isinstance(op, loop.Pipeline)


def _check_pipeline(op: loop.Pipeline, grid: loop.Grid) -> None:
    is_alone = [other for other in grid.walk() if _waits_for_block(other)] == [op]
    expect(op, is_alone, "its grid cannot have another, or a team beyond a warp")
    is_whole = grid.threads > 1 and op.feeders in range(WARP, MOST_THREADS - grid.threads + 1, WARP)
    expect(op, is_whole, f"threads and feeders come in {WARP}s, and up to {MOST_THREADS} together")
    expect(op, op.size > 0 and op.size % GROUP_BYTES == 0, f"a size is a multiple of {GROUP_BYTES}")
    expect(op, 1 <= op.depth <= WARP, f"the depth must be from 1 to {WARP}")


def _check_fetch(op: loop.Fetch) -> None:
    is_tensor = not (is_staged(op.source) or is_local(op.source))
    expect(
        op,
        feeding(op) and is_staged(op.stage) and is_tensor,
        "a feed fetches a tensor to its stage",
    )
    expect(op, op.source.type == op.stage.type and op.count > 0, "copies some elements of one type")
    expect(op, all(len(test.cases) == 1 for test in op.conditions), "takes only ==, >= and <=")
    is_whole = op.count * op.stage.type.dtype.itemsize % GROUP_BYTES == 0 and not op.conditions
    expect(op, is_whole or not op.packed, "what is packed comes in whole groups, with no condition")


def _check_multiply(op: loop.Multiply, grid: loop.Grid | None) -> None:
    is_placed = is_local(op.sums) and is_staged(op.b) and (is_local(op.a) or is_staged(op.a))
    expect(
        op, is_placed and not feeding(op), "in a pipeline's use, it adds staged tiles to local sums"
    )
    types = tuple(x.type.dtype for x in (op.sums, op.a, op.b))
    is_known = types in _PRODUCTS and all(x.type.lanes == 1 for x in (op.sums, op.a, op.b))
    expect(op, is_known, "sums of f32 take f32 or f16, and sums of i32 take bytes")
    expect(op, is_staged(op.a) or op.a.type.dtype == F32, "a local operand must be f32")
    least = 4 if is_staged(op.a) or op.transposed else 1
    expect(op, least <= op.quarters <= 4, "takes 4 quarters, or fewer of a local operand")
    is_narrow = op.b.type.dtype == F16 and op.columns in range(16, 65, 16)
    expect(op, is_narrow or not op.transposed, "a transposed tile has up to 64 f16, in 16s")
    expect(op, grid and grid.threads % WARP_GROUP == 0, f"needs a multiple of {WARP_GROUP} threads")
    expect(op, op.columns in range(16, 257, 16), "has up to 256 columns, in 16s")
    expect(op, op.parts in (1, 1 + (op.b.type.dtype == F32)), "has 1 part, or 2 of f32")
