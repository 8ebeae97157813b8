"""The loop dialect: flat buffers, loops and vector arithmetic. It is what becomes C.

Data is SSA values. Indices are dims over lexically scoped symbols: a function's sizes, loop
counters, and the names that `loop.let` and `loop.bind` give. Every symbol is nonnegative. Addresses
thus need no ops of their own, which keeps the IR small and readable.
"""

from tenfold.dialects.loop.arithmetic import (
    ARITHMETIC,
    Arithmetic,
    Bitcast,
    Cast,
    Constant,
    Fold,
    Select,
    Shuffle,
    Size,
    Splat,
)
from tenfold.dialects.loop.control import (
    THREADS,
    Bind,
    Break,
    Call,
    Check,
    Compute,
    Entry,
    Extern,
    For,
    Guard,
    If,
    Kernel,
    Let,
    Parallel,
    Port,
)
from tenfold.dialects.loop.gemm import Gemm, OperandFormat, Tile
from tenfold.dialects.loop.grids import Across, Arrive, Barrier, Grid, Shared
from tenfold.dialects.loop.integer import Dot, IntegerOp, Repeat
from tenfold.dialects.loop.memory import (
    Alloc,
    Load,
    Local,
    Output,
    Prefetch,
    Seed,
    Store,
    Variable,
    View,
    Weight,
    Workspace,
)
from tenfold.dialects.loop.nest_schedule import NestSchedule
from tenfold.dialects.loop.nests import Checked, Choose, Nest, Range, Reduce, ScalarRoot, Yield
from tenfold.dialects.loop.op import (
    OPS,
    Buffer,
    BufferType,
    Element,
    Function,
    Op,
    Value,
    ValueType,
)
from tenfold.dialects.loop.pipelines import Fetch, Multiply, Pipeline, Stage

__all__ = [
    "ARITHMETIC", "OPS", "THREADS", "Across", "Alloc", "Arithmetic", "Arrive", "Barrier", "Bind", "Bitcast",
    "Break", "Buffer", "BufferType", "Call", "Cast", "Check", "Checked", "Choose", "Compute",
    "Constant", "Dot", "Element", "Entry", "Extern", "Fetch", "Fold", "For", "Function", "Gemm",
    "Grid", "Guard", "If", "IntegerOp", "Kernel", "Let", "Load", "Local", "Multiply", "Nest",
    "NestSchedule", "Op",
    "OperandFormat", "Output", "Parallel", "Pipeline", "Port", "Prefetch", "Range", "Reduce",
    "Repeat", "ScalarRoot", "Seed", "Select", "Shared", "Shuffle", "Size", "Splat", "Stage", "Store",
    "Tile", "Value", "ValueType", "Variable", "View", "Weight", "Workspace", "Yield",
]  # fmt: skip
