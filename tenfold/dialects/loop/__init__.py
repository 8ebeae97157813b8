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
    Call,
    Check,
    Entry,
    For,
    Guard,
    If,
    Kernel,
    Let,
    Parallel,
    Port,
)
from tenfold.dialects.loop.integer import Dot, IntegerOp, Repeat
from tenfold.dialects.loop.memory import (
    Alloc,
    Load,
    Local,
    Output,
    Prefetch,
    Seed,
    Store,
    View,
    Weight,
    Workspace,
)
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

__all__ = [
    "ARITHMETIC", "OPS", "THREADS", "Alloc", "Arithmetic", "Bind", "Bitcast", "Buffer",
    "BufferType", "Call", "Cast", "Check", "Constant", "Dot", "Element", "Entry", "Fold", "For",
    "Function", "Guard", "If", "IntegerOp", "Kernel", "Let", "Load", "Local", "Op", "Output",
    "Parallel", "Port", "Prefetch", "Repeat", "Seed", "Select", "Shuffle", "Size", "Splat", "Store",
    "Value", "ValueType", "View", "Weight", "Workspace",
]  # fmt: skip
