"""The schedules, by family. Importing this package registers the built-in ones."""

from tenfold.lowering.schedules import append, attention, generic, moments, pool, softmax
from tenfold.lowering.schedules.conv import depthwise, direct, im2col, integer_winograd, winograd
from tenfold.lowering.schedules.gemm import blockwise, matmul

__all__ = [
    "append", "attention", "blockwise", "depthwise", "direct", "generic", "im2col",
    "integer_winograd", "matmul", "moments", "pool", "softmax", "winograd",
]  # fmt: skip
