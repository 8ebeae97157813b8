"""The schedules, by family. Importing this package registers the built-in ones."""

from tenfold.cpu.schedules import cumulate, fold, moments, pad, pool, softmax
from tenfold.cpu.schedules.attention import by_columns, by_rows
from tenfold.cpu.schedules.base import SCHEDULES
from tenfold.cpu.schedules.conv import (
    depthwise,
    direct,
    grouped,
    im2col,
)
from tenfold.cpu.schedules.gemm import blockwise, matmul, one_row
from tenfold.cpu.schedules.winograd import schedules as winograd

__all__ = [
    "SCHEDULES", "blockwise", "by_columns", "by_rows", "cumulate", "depthwise", "direct", "fold",
    "grouped", "im2col", "matmul", "moments", "one_row", "pad", "pool", "softmax", "winograd",
]  # fmt: skip
