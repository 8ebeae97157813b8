"""The ops that stream tiles through a block's shared memory, and multiply them on tensor cores."""

from __future__ import annotations

from xdsl.ir import Operation, Region

from tenfold.dialects.loop.grids import WARP, grid_of
from tenfold.dialects.loop.memory import origin
from tenfold.dialects.loop.op import Buffer, BufferType, Op
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import Condition

ROW_BYTES = 128
"""The bytes in a row of a staged tile."""
CHUNK_BYTES = 16
GROUP_ROWS = 8
"""The order of the chunks in a stage repeats after this many rows. A tile starts at such a group."""
GROUP_BYTES = GROUP_ROWS * ROW_BYTES
WARP_ROWS = 16
"""The rows of a product that one warp holds."""
WARP_GROUP = 4 * WARP


class Pipeline(Op):
    """In a `loop.grid`, which may have one: for each step in turn, `feed` fills a stage of `size`
    bytes, and then the block's threads run `use` on it.

    `feed` runs on `feeders` further threads, and up to `depth` steps ahead. It writes nothing but
    its stage, and reads nothing that the grid writes. `use` only reads the stage. All threads of the
    block must reach the op, and the grid has no team beyond a warp.
    """

    name = "loop.pipeline"
    step: Dim
    count: Dim
    feeder: Dim
    feeders: int
    size: int
    depth: int
    feed: Region
    use: Region

    defining = "step", "feeder"
    syntax = " $step to $count, $feeder to $feeders size $size depth $depth $feed then $use"


class Stage(Op):
    """Directly in a region of `loop.pipeline`: the stage of this step. It starts out undefined."""

    name, returns = "loop.stage", BufferType

    syntax = " : $type"


class Fetch(Op):
    """In a pipeline's feed: copies `count` elements to the stage, without waiting for them. Unless
    all conditions hold, it reads nothing and writes zeros.

    With `packed`, all feeders copy whole groups of 8 rows of 128 bytes together. In the source, the
    chunk c of 16 bytes of row r then lies at c xor (r mod 8).
    """

    name = "loop.fetch"
    source: Buffer
    position: Dim
    stage: Buffer
    index: Dim
    count: int
    conditions: tuple[Condition, ...] = ()
    packed: bool = False

    syntax = (
        " $source[$position] into $stage[$index] count $count{? if $conditions?}{? packed $packed?}"
    )


class Multiply(Op):
    """In a pipeline's use: sums += a b^T on tensor cores, for rows of 128 bytes. All threads take part.

    `b` is a staged tile of `columns` rows. Thread 32 w + 4 g + t has rows 16 w + g + 8 r of the product,
    for r of 0 and 1. Its local `sums[r * columns / 4 + q]` is for the row 8 (q floordiv 2) + 2 t + q mod 2
    of `b`. `a` is a staged tile of the same type, or holds f32 of which the thread takes its own:

        b      `a` is        the thread's element q of row r            meets, in a row of `b`
        f32    local         a[8 r + q]                                 4 q + t
        f16    local         a[16 r + q], rounded                       8 (q floordiv 2) + 2 t + q mod 2
        f16    two tiles     element 4 q + t of their rows, rounded     the same

    A `b` of f32 holds TF32. With 2 `parts`, a tile of what that leaves out follows it, and each product is
    off by up to 2^-21 of itself. If a factor is not finite or nearly so, the sum is not finite either, but it
    may be NaN where f32 would give infinity or a number. A `transposed` one has f16, and 64 rows of which
    `columns` elements count. Bytes have exact sums of i32. With a local `a`, the rows may end after
    fewer `quarters`.
    """

    name = "loop.multiply"
    sums: Buffer
    a: Buffer
    b: Buffer
    columns: int
    parts: int = 1
    transposed: bool = False
    quarters: int = 4

    syntax = " $sums, $a, $b columns $columns{? parts $parts?}{? transposed $transposed?}"
    syntax += "{? quarters $quarters?}"

    @property
    def depth(self) -> int:
        return ROW_BYTES // self.b.type.dtype.itemsize


def is_staged(buffer: Buffer) -> bool:
    return isinstance(origin(buffer).owner, Stage)


def feeding(op: Operation) -> Pipeline | None:
    """The pipeline whose feed holds the op."""
    while (parent := op.parent_op()) and not isinstance(parent, Pipeline):
        op = parent
    return parent if parent and op.parent_region() is parent.feed else None


def threads_at(op: Operation) -> tuple[Dim, int] | None:
    """The counter of the threads that run an op, and their number in a block."""
    if pipeline := feeding(op):
        return pipeline.feeder, pipeline.feeders
    return (grid.thread, grid.threads) if (grid := grid_of(op)) else None
