"""The schedules, by family. Importing this package registers the built-in ones."""

from tenfold.lowering.schedules import (
    append,
    cumulate,
    generic,
    moments,
    pad,
    pool,
    softmax,
)
from tenfold.lowering.schedules.attention import by_columns, by_rows
from tenfold.lowering.schedules.conv import (
    depthwise,
    direct,
    grouped,
    im2col,
    integer_winograd,
    winograd,
)
from tenfold.lowering.schedules.gemm import blockwise, matmul, one_row

__all__ = [
    "append", "blockwise", "by_columns", "by_rows", "cumulate", "depthwise", "direct", "generic", "grouped",
    "im2col", "integer_winograd", "matmul", "moments", "one_row", "pad", "pool", "softmax", "winograd",
]  # fmt: skip
