"""How far two results are apart."""

import math

import numpy as np

from tenfold.ir import dtypes
from tenfold.ir.dtypes import Array

TOLERANCE = 2e-4


def difference(actual: Array, expected: Array) -> float:
    """The largest error, as a share of the largest finite value.

    It is infinite if shapes, types, integers, NaN or infinities differ.
    """
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return math.inf
    if not dtypes.is_float(expected.dtype):
        return 0.0 if np.array_equal(actual, expected) else math.inf
    a, b = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(a) & np.isfinite(b)
    if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
        return math.inf
    gap, largest = (float(np.abs(x).max(initial=0)) for x in (a[finite] - b[finite], b[finite]))
    return gap / (largest or 1)


def agree(actual: Array, expected: Array, tolerance: float = TOLERANCE) -> bool:
    """Whether two arrays agree within the tolerance, to which halves add their own rounding."""
    own = {dtypes.F16: 2**-9, dtypes.BF16: 2**-6}.get(expected.dtype, 0)
    return difference(actual, expected) <= tolerance + own
