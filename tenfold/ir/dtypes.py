"""Element types. They are NumPy's, and print under MLIR's names."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
DType = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
I8: DType = np.dtype(np.int8)
I16: DType = np.dtype(np.int16)
I32: DType = np.dtype(np.int32)
I64: DType = np.dtype(np.int64)
U8: DType = np.dtype(np.uint8)
U16: DType = np.dtype(np.uint16)
U32: DType = np.dtype(np.uint32)
U64: DType = np.dtype(np.uint64)
F16: DType = np.dtype(np.float16)
BF16: DType = np.dtype(ml_dtypes.bfloat16)
F32: DType = np.dtype(np.float32)
F64: DType = np.dtype(np.float64)

HALVES = F16, BF16

BY_NAME: dict[str, DType] = {
    "i1": BOOL,
    "i8": I8,
    "i16": I16,
    "i32": I32,
    "i64": I64,
    "ui8": U8,
    "ui16": U16,
    "ui32": U32,
    "ui64": U64,
    "f16": F16,
    "bf16": BF16,
    "f32": F32,
    "f64": F64,
}
NAMES: dict[DType, str] = {dtype: name for name, dtype in BY_NAME.items()}


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype == BF16


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def computed_in(dtype: DType) -> DType:
    """The type that arithmetic on `dtype` runs in: halves are only a way to store floats."""
    return F32 if dtype in HALVES else dtype


def widest(dtype: DType) -> DType:
    """The 64-bit type of the same kind."""
    return F64 if is_float(dtype) else U64 if dtype.kind == "u" else I64


def limits(dtype: DType) -> tuple[float, float]:
    """The lowest and the highest value."""
    if is_float(dtype):
        return -np.inf, np.inf
    if dtype == BOOL:
        return False, True
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def convert(array: Array, dtype: DType) -> Array:
    """Casts as every engine does.

    Integers wrap. Floats truncate towards zero and, where C leaves the result open, saturate,
    with NaN becoming 0.
    """
    with np.errstate(all="ignore"):
        if not (is_float(array.dtype) and is_integer(dtype)):
            return array.astype(dtype, copy=False)
        low, high = limits(dtype)
        wide = np.nan_to_num(array.astype(F64))
        inside = np.maximum(wide, float(low)).astype(dtype)
        return np.where(wide >= float(high), np.array(high, dtype), inside)
