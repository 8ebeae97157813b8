"""Removes ops that change nothing, merges those that compose, and folds constants.

    %a = nn.transpose %x {perm = [1, 0]}
    %b = nn.transpose %a {perm = [1, 0]}
    %one = nn.constant f32[1.0]
    %c = nn.mul %b, %one
    %y = nn.tanh %c
    ---
    %y = nn.tanh %x

No rewrite here rounds differently.
"""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass

from tenfold.dialects import nn
from tenfold.dialects.nn.function import yielded
from tenfold.dialects.nn.movement import permute
from tenfold.ir import dtypes
from tenfold.ir.dtypes import DType
from tenfold.shapes import dims
from tenfold.shapes.facts import at_least
from tenfold.transforms.fold_constants import FoldConstants, FoldingPass
from tenfold.transforms.matching import is_constant, precision, splat
from tenfold.transforms.permutations import padded, reorders, reshape_first, transposed
from tenfold.transforms.rewriter import (
    Decline,
    Pattern,
    Patterns,
    Replacement,
    Rewriter,
    commuted,
    sole_producer,
)

pattern = Patterns()


def broadcast_to(x: nn.Value, shape: dims.Shape, b: Rewriter) -> nn.Value:
    return x if x.type.shape == shape else b(nn.Expand(x, shape))


def with_operands(op: nn.Op, operands: list[nn.Value]) -> nn.Op:
    copy = op.replace()
    copy.operands = operands
    return copy


# Arithmetic


def holds_exactly(wide: DType, narrow: DType) -> bool:
    """Whether every value of `narrow` is one of `wide`."""
    if dtypes.is_float(wide):
        if dtypes.is_float(narrow):
            return all(map(operator.ge, precision(wide), precision(narrow)))
        return int(dtypes.limits(narrow)[1]).bit_length() <= precision(wide)[0] + 1
    (low, high), (least, most) = dtypes.limits(wide), dtypes.limits(narrow)
    return low <= least and most <= high


@pattern
def useless_cast(op: nn.Cast, b: Rewriter) -> Replacement:
    if op.input.type == op.result.type:
        return op.input
    match nn.producer(op.input):
        case nn.Cast(x, middle) if holds_exactly(middle, first := x.type.dtype):
            # An integer wraps where the float that holds it saturates.
            saturates = dtypes.is_float(middle) and dtypes.is_integer(first)
            if not (saturates and dtypes.is_integer(op.to) and not holds_exactly(op.to, first)):
                return nn.Cast(x, op.to)
        case _:
            pass


def _is_neutral(op: nn.Binary, number: float) -> bool:
    match op:
        case nn.Add() | nn.Sub():
            # -0.0 + 0.0 is 0.0, so the neutral float of a sum is -0.0.
            negative = math.copysign(1, number) < 0
            return number == 0 and (isinstance(number, int) or negative == isinstance(op, nn.Add))
        case nn.And() | nn.Or():
            return number is isinstance(op, nn.And)
        case _:
            return number == 1


@pattern
def neutral_operand(
    op: nn.Add | nn.Sub | nn.Mul | nn.Div | nn.Pow | nn.And | nn.Or, b: Rewriter
) -> Replacement:
    for x, other in commuted(op):
        if x.type == op.result.type and (n := splat(other)) is not None and _is_neutral(op, n):
            return x


@pattern
def constant_condition(op: nn.Where, b: Rewriter) -> Replacement:
    if (holds := splat(op.condition)) is not None:
        return broadcast_to(op.lhs if holds else op.rhs, op.result.type.shape, b)


@pattern
def constant_branch(op: nn.If, b: Rewriter) -> Replacement:
    if (holds := splat(op.condition)) is None:
        return None
    region = op.then if holds else op.otherwise
    *body, _ = (inner for inner in region.block.ops if isinstance(inner, nn.Op))
    if any(inner.defined_symbols() for inner in body):
        raise Decline("branch not inlined: its symbols might clash with others")
    for inner in body:
        inner.detach()
        b.place(inner)
        if isinstance(inner, nn.Guard):
            b.facts.assume(inner.condition)
    return yielded(region)


@pattern
def choice_of_constants(op: nn.If, b: Rewriter) -> Replacement:
    """A branch would copy the whole constant, of which the readers may need a row."""
    inner = [each for region in op.regions for each in region.block.ops]
    pairs = list(zip(yielded(op.then), yielded(op.otherwise), strict=True))
    if not all(isinstance(each, nn.Constant | nn.Weight | nn.Yield) for each in inner):
        return None
    if any(x.type != y.type or not (is_constant(x) and is_constant(y)) for x, y in pairs):
        return None

    def outside(x: nn.Value) -> nn.Value:
        return b(source.replace()) if (source := nn.producer(x)) in inner and source else x

    condition = b.reshape(op.condition, ())
    return [b(nn.Where(condition, outside(x), outside(y))) for x, y in pairs]


# Data movement


@pattern
def moves_nothing(op: nn.Reshape | nn.Expand | nn.Tile, b: Rewriter) -> Replacement:
    old, new = op.input.type.shape, op.result.type.shape
    if old == new:
        return op.input
    if not isinstance(op, nn.Reshape) and new == padded(old, len(new)):
        return nn.Reshape(op.input, new)


@pattern
def whole_slice(op: nn.Slice, b: Rewriter) -> Replacement:
    if op.input.type == op.result.type and (op.size == 1 or (op.start, op.step) == (0, 1)):
        return op.input


@pattern
def no_padding(op: nn.Pad, b: Rewriter) -> Replacement:
    if all(pad == 0 for pad in op.before + op.after):
        return op.input


@pattern
def reduce_nothing(op: nn.Reduce, b: Rewriter) -> Replacement:
    if op.input.type == op.result.type:
        return op.input


@pattern
def merge_reshapes(op: nn.Reshape, b: Rewriter) -> Replacement:
    if isinstance(inner := nn.producer(op.input), nn.Reshape):
        return b.reshape(inner.input, op.shape)


@pattern
def merge_transposes(op: nn.Transpose, b: Rewriter) -> Replacement:
    if isinstance(inner := nn.producer(op.input), nn.Transpose):
        return b.transpose(inner.input, permute(inner.perm, op.perm))


@pattern
def transpose_of_unit_axes(op: nn.Transpose, b: Rewriter) -> Replacement:
    if not reorders(op.input.type.shape, op.perm):
        return b.reshape(op.input, op.result.type.shape)


@pattern
def transposes_around_reshape(op: nn.Transpose, b: Rewriter) -> Replacement:
    if isinstance(view := nn.producer(op.input), nn.Reshape) and (x := reshape_first(view, b)):
        return nn.Transpose(x, op.perm)


@pattern
def transpose_before_widening(op: nn.Transpose, b: Rewriter) -> Replacement:
    """The cast or dequantize of a weight is not folded, but the weight can still be transposed."""
    inner = nn.producer(op.input)
    if isinstance(inner, nn.Elementwise) and all(map(is_constant, inner.tensors)):
        return inner.permuted(op.perm, lambda x: transposed(x, op.perm, b))


@pattern
def gather_of_one(op: nn.Gather, b: Rewriter) -> Replacement:
    if op.indices.type.size == 1 and isinstance(index := splat(op.indices), int):
        size = op.input.type.shape[op.axis]
        if b.facts.proves(at_least(size, max(index + 1, -index))):
            cell = b.slice(op.input, op.axis, index if index >= 0 else size + index, 1)
            return b.reshape(cell, op.result.type.shape)


@pattern
def gather_before_dequantizing(op: nn.Gather, b: Rewriter) -> Replacement:
    table = nn.producer(op.input)
    if isinstance(table, nn.DequantizeBlocks) and op.axis < op.input.type.rank - 1:
        return with_operands(table, [b(op.replace(input=x)) for x in table.tensors])


@pattern
def merge_slices(op: nn.Slice, b: Rewriter) -> Replacement:
    match nn.producer(op.input):
        case nn.Slice(x, op.axis, start, _, step) if b.facts.bounds(op.size)[0] > 0:
            return nn.Slice(x, op.axis, start + op.start * step, op.size, op.step * step)
        case nn.Concat(parts, op.axis) if op.step == 1:
            start = dims.ZERO
            for part in parts:
                if (start, part.type) == (op.start, op.result.type):
                    return part
                start += part.type.shape[op.axis]
        case _:
            pass


@pattern
def empty_parts(op: nn.Concat, b: Rewriter) -> Replacement:
    parts = tuple(x for x in op.inputs if x.type.shape[op.axis] != 0) or op.inputs[:1]
    if len(parts) == 1:
        return parts[0]
    if parts != op.inputs:
        return nn.Concat(parts, op.axis)


def unexpanded(x: nn.Value) -> nn.Value:
    """What `x` is a broadcast of, if it is known when compiling which axes are stretched."""
    if isinstance(op := nn.producer(x), nn.Expand):
        pairs = zip(reversed(op.input.type.shape), reversed(op.shape), strict=False)
        if all(size in (1, full) for size, full in pairs):
            return op.input
    return x


@pattern
def merge_expands(op: nn.Expand, b: Rewriter) -> Replacement:
    if (x := unexpanded(op.input)) is not op.input:
        return nn.Expand(x, op.shape)


@pattern
def sink_expand(op: nn.Elementwise, b: Rewriter) -> Replacement:
    """Broadcasting last does less work, and the next user may not need it at all."""
    operands = [unexpanded(x) for x in op.tensors]
    if operands != list(op.tensors):
        return broadcast_to(b(with_operands(op, operands)), op.result.type.shape, b)


@pattern
def reshapes_around_matmul(op: nn.Reshape, b: Rewriter) -> Replacement:
    """A matmul takes any number of leading axes, so its rows need no flattening."""
    match sole_producer(op.input):
        case nn.MatMul(x, w) as matmul if w.type.rank == 2 and len(op.shape) >= 2:
            if isinstance(nn.producer(x), nn.Reshape) and op.shape[-1] == w.type.shape[1]:
                return matmul.replace(lhs=b.reshape(x, (*op.shape[:-1], w.type.shape[0])))
        case _:
            pass


@pattern
def reshapes_around_elementwise(op: nn.Reshape, b: Rewriter) -> Replacement:
    if not isinstance(inner := sole_producer(op.input), nn.Elementwise):
        return None
    operands: list[nn.Value] = []
    for x in inner.tensors:
        match nn.producer(x):
            case nn.Reshape(y, shape) if (y.type.shape, shape) == (op.shape, op.input.type.shape):
                operands.append(y)
            case _ if is_constant(x) and x.type.size == 1:
                operands.append(b.reshape(x, ()))
            case _:
                return None
    return b.reshape(b(with_operands(inner, operands)), op.shape)


@dataclass(frozen=True)
class Canonicalize(FoldingPass):
    """Removes useless ops, merges those that compose, and folds constants."""

    name = "canonicalize"

    def patterns(self) -> list[Pattern]:
        return [*FoldConstants().patterns(), *pattern]
