"""Ops of the `tensor` dialect, on symbolic shapes. None is added where it would change nothing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from xdsl.dialects import builtin, tensor
from xdsl.ir import Attribute, SSAValue

from tenfold.dialects.nn.movement import reshape_groups
from tenfold.ir.dtypes import Array, DType
from tenfold.ir.scalar import Scalar
from tenfold.linalg import tracer
from tenfold.linalg.ops import TensorConstantOp
from tenfold.linalg.scope import BlockWriter
from tenfold.linalg.types import INDEX, Tensor, element_type, static_sizes, tensor_type
from tenfold.shapes import dims
from tenfold.shapes.dims import ONE, ZERO, Shape


def empty(scope: BlockWriter, shape: Shape, dtype: DType) -> Tensor:
    op = tensor.EmptyOp(scope.dynamic_sizes(shape), tensor_type(shape, dtype))
    return Tensor(scope.add(op), shape, dtype)


def constant(scope: BlockWriter, array: Array) -> Tensor:
    return Tensor(scope.add(TensorConstantOp(array)), dims.shape_of(array.shape), array.dtype)


def of_scalar(scope: BlockWriter, value: Scalar, rank: int = 0) -> Tensor:
    shape = (ONE,) * rank
    types = [tensor_type(shape, value.dtype)]
    op = tensor.FromElementsOp.create(operands=[scope.scalar(value)], result_types=types)
    return Tensor(scope.add(op), shape, value.dtype)


def cast(scope: BlockWriter, x: Tensor, shape: Shape) -> Tensor:
    """The same tensor, with its sizes spelled in another way."""
    if x.value.type == (type_ := tensor_type(shape, x.dtype)):
        return Tensor(x.value, shape, x.dtype)
    return Tensor(scope.add(tensor.CastOp(x.value, type_)), shape, x.dtype)


def concat(scope: BlockWriter, parts: Sequence[Tensor], axis: int) -> Tensor:
    shape, dtype = list(parts[0].shape), parts[0].dtype
    shape[axis] = sum((part.shape[axis] for part in parts), ZERO)
    values = [part.value for part in parts if part.shape[axis] != 0]
    op = tensor.ConcatOp(values, axis, tensor_type(tuple(shape), dtype))
    return Tensor(scope.add(op), tuple(shape), dtype)


def pad(scope: BlockWriter, x: Tensor, before: Shape, after: Shape, border: Scalar) -> Tensor:
    if all(size == 0 for size in (*before, *after)):
        return x
    sides = list(zip(before, x.shape, after, strict=True))
    shape = tuple(a + size + b for a, size, b in sides)
    op = tensor.PadOp(
        x.value,
        scope.dynamic_sizes(before),
        scope.dynamic_sizes(after),
        BlockWriter([INDEX] * len(shape)).region(tensor.YieldOp(scope.scalar(border))),
        static_sizes(before),
        static_sizes(after),
        builtin.TensorType(element_type(x.dtype), map(_total, sides)),
    )
    return cast(scope, Tensor(scope.add(op), shape, x.dtype), shape)


def _total(sizes: Shape) -> int:
    """A sum as a builtin type has it, which is dynamic even where the symbols cancel."""
    parts = static_sizes(sizes)
    return builtin.DYNAMIC_INDEX if builtin.DYNAMIC_INDEX in parts else sum(parts)


def extract_slice(
    scope: BlockWriter, x: Tensor, starts: Shape, shape: Shape, steps: Shape
) -> Tensor:
    if shape == x.shape and set(starts) <= {0} and set(steps) <= {1}:
        return x
    type_ = tensor_type(shape, x.dtype)
    part = on_slice(scope, tensor.ExtractSliceOp, [x.value], type_, starts, shape, steps)
    return Tensor(part, shape, x.dtype)


def insert_slice(scope: BlockWriter, part: Tensor, whole: Tensor, starts: Shape) -> Tensor:
    operands, geometry = [part.value, whole.value], (starts, part.shape, (ONE,) * len(starts))
    value = on_slice(scope, tensor.InsertSliceOp, operands, whole.value.type, *geometry)
    return replace(whole, value=value)


def with_sizes(scope: BlockWriter, x: Tensor) -> Tensor:
    """The whole of a tensor as a slice, since IREE 3.14 loses the sizes that nested loops carry."""
    if not scope.dynamic_sizes(x.shape):
        return x
    geometry = (ZERO,) * len(x.shape), x.shape, (ONE,) * len(x.shape)
    value = on_slice(scope, tensor.ExtractSliceOp, [x.value], x.value.type, *geometry)
    return replace(x, value=value)


def on_slice(
    scope: BlockWriter,
    kind: type[tensor.ExtractSliceOp | tensor.InsertSliceOp],
    operands: Sequence[SSAValue],
    result: Attribute,
    *geometry: Shape,
) -> SSAValue:
    """`geometry` is the slice's starts, sizes and steps."""
    names = "static_offsets", "static_sizes", "static_strides"
    op = kind.build(
        operands=[*operands, *map(scope.dynamic_sizes, geometry)],
        result_types=[result],
        properties={
            name: builtin.DenseArrayBase.from_list(builtin.i64, static_sizes(sizes))
            for name, sizes in zip(names, geometry, strict=True)
        },
    )
    return scope.add(op)


def reshape(scope: BlockWriter, x: Tensor, shape: Shape) -> Tensor:
    """Collapses each group of axes that both shapes share, and then expands it."""
    if shape == x.shape:
        return x
    if not x.shape:  # xDSL's verifier refuses to expand this.
        return cast(scope, of_scalar(scope, tracer.load(x, ()), len(shape)), shape)
    if not shape:
        x = cast(scope, x, (ONE,) * len(x.shape))
    # A group that one shape lacks holds only axes of size 1, and joins its neighbour.
    starts = [(old.start, new.start) for old, new in reshape_groups(x.shape, shape) if old and new]
    cuts = [(0, 0), *starts[1:], (len(x.shape), len(shape))] if shape else []
    old, new = ([range(a[side], b[side]) for a, b in pairwise(cuts)] for side in (0, 1))
    if len(old) != len(x.shape):
        merged = _merged(x.shape, old)
        op = tensor.CollapseShapeOp.create(
            operands=[x.value],
            result_types=[tensor_type(merged, x.dtype)],
            properties={"reassociation": _reassociation(old)},
        )
        x = Tensor(scope.add(op), merged, x.dtype)
    x = cast(scope, x, _merged(shape, new))
    if len(new) == len(shape):
        return x
    sizes, type_ = scope.dynamic_sizes(shape), tensor_type(shape, x.dtype)
    op = tensor.ExpandShapeOp(x.value, sizes, _reassociation(new), static_sizes(shape), type_)
    return Tensor(scope.add(op), shape, x.dtype)


def _merged(shape: Shape, groups: Sequence[range]) -> Shape:
    return tuple(dims.product(shape[axis] for axis in group) for group in groups)


def _reassociation(
    groups: Sequence[range],
) -> builtin.ArrayAttr[builtin.ArrayAttr[builtin.IntegerAttr]]:
    return builtin.ArrayAttr(
        builtin.ArrayAttr(builtin.IntegerAttr(axis, 64) for axis in group) for group in groups
    )
