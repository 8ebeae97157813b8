"""Builtin types, and tensors that remember what those types leave out."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects import builtin
from xdsl.ir import Attribute, SSAValue

from tenfold.ir import dtypes
from tenfold.ir.dtypes import DType
from tenfold.shapes.dims import Shape

INDEX = builtin.IndexType()

_FLOATS: dict[DType, builtin.AnyFloat] = {
    dtypes.F16: builtin.f16,
    dtypes.BF16: builtin.bf16,
    dtypes.F32: builtin.f32,
    dtypes.F64: builtin.f64,
}


@dataclass(frozen=True)
class Tensor:
    """A builtin tensor, with its symbolic shape and a type that tells signed from unsigned."""

    value: SSAValue
    shape: Shape
    dtype: DType


def element_type(dtype: DType) -> builtin.AnyFloat | builtin.IntegerType:
    """Integers are signless, as `arith` needs them."""
    if dtype == dtypes.BOOL:
        return builtin.i1
    return _FLOATS[dtype] if dtype in _FLOATS else builtin.IntegerType(8 * dtype.itemsize)


def static_sizes(shape: Shape) -> list[int]:
    return [builtin.DYNAMIC_INDEX if size.constant is None else size.constant for size in shape]


def tensor_type(shape: Shape, dtype: DType) -> builtin.TensorType[Attribute]:
    return builtin.TensorType(element_type(dtype), static_sizes(shape))
