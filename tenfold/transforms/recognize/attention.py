"""Attention. One pattern finds its core, and others absorb what surrounds the operands.

    %kt = nn.transpose %k {perm = [0, 2, 1]}
    %s = nn.matmul %q, %kt
    %t = nn.mul %s, %scale
    %m = nn.add %t, %mask
    %p = nn.softmax %m {axis = 2}
    %y = nn.matmul %p, %v
    ---
    %y = nn.attention %q, %k, %v, mask %mask {scale = 0.125}

An nn.where on the scores also becomes `keep`, since adding a mask would let a NaN through. An
nn.tanh before any mask is a soft cap of 1, which later scales widen.
"""

from __future__ import annotations

from itertools import pairwise
from typing import Any, cast

from tenfold.dialects import nn
from tenfold.ir import dtypes
from tenfold.shapes import dims
from tenfold.transforms.canonicalize import broadcast_to, unexpanded, with_operands
from tenfold.transforms.exactness import is_power_of_two
from tenfold.transforms.matching import scaled, splat
from tenfold.transforms.permutations import padded
from tenfold.transforms.rewriter import (
    Decline,
    Patterns,
    Replacement,
    Rewriter,
    sole_producer,
    users,
)

_DEPTH = 7
"""The most scales, caps and masks that may lie between the first matmul and the softmax."""

pattern = Patterns()


def _path(value: nn.Value, depth: int = _DEPTH) -> list[nn.Value] | None:
    """The values from a matmul's result to `value`, if only scales and masks lie between."""
    op = nn.producer(value)
    if isinstance(op, nn.MatMul):
        return [value]
    if depth and isinstance(op, nn.Tanh) and (path := _path(op.input, depth - 1)):
        first, *others = map(nn.producer, path)
        is_unmasked = isinstance(first, nn.MatMul) and not first.bias and all(map(scaled, others))
        return [*path, value] if is_unmasked else None
    if not depth or not isinstance(op, nn.Add | nn.Mul | nn.Div | nn.Where):
        return None
    for x in (op.lhs,) if isinstance(op, nn.Div) else (op.lhs, op.rhs):
        if x.type.shape[-2:] != value.type.shape[-2:] or not (path := _path(x, depth - 1)):
            continue
        if isinstance(op, nn.Add | nn.Where) or scaled(op) or _scales_query(op, x):
            return [*path, value]
    return None


def _other(op: nn.Binary | nn.Where, x: nn.Value) -> nn.Value:
    return op.rhs if op.lhs is x else op.lhs


def _scales_query(op: nn.Binary, x: nn.Value) -> bool:
    """Whether `op` scales the bare product `x` by one number, if only known at run time.

    A query of halves might overflow or vanish if it were scaled instead.
    """
    product = nn.producer(x) if dtypes.computed_in(x.type.dtype) == x.type.dtype else None
    return isinstance(product, nn.MatMul) and not product.bias and _other(op, x).type.size == 1


def _without_nan(weights: nn.Value) -> nn.Value | None:
    """x, if `weights` is where(isnan(x), 0, x)."""
    match nn.producer(weights):
        case nn.Where(test, zero, x) if splat(zero) == 0 and x.type == weights.type:
            is_nan = nn.producer(test)
            return x if isinstance(is_nan, nn.IsNaN) and is_nan.input is x else None
        case _:
            return None


@pattern
def attention(op: nn.MatMul, b: Rewriter) -> Replacement:
    unguarded = _without_nan(op.lhs)
    softmax = nn.producer(unguarded or op.lhs)
    if not isinstance(softmax, nn.Softmax):
        return None
    if softmax.axis != softmax.input.type.rank - 1:
        raise Decline("attention not fused: the softmax is not over the last axis")
    if (path := _path(softmax.input)) is None:
        raise Decline("attention not fused: the scores are no scaled matmul with masks")
    alone = all(value.has_one_use() for value in (*path, op.lhs))
    if not alone or len(users(softmax.result)) > (2 if unguarded else 1):
        raise Decline("attention not fused: its scores or weights have another user")
    result = b(
        nn.Attention(**_score_operands(path, b), value=op.rhs, zero_nan=unguarded is not None)
    )
    return result if op.bias is None else nn.Add(result, op.bias)


def _score_operands(path: list[nn.Value], b: Rewriter) -> dict[str, Any]:
    """Brings the scores into the form where(keep, cap(scale * query key^T), 0) + mask."""
    product = cast(nn.MatMul, path[0].owner)
    query, transposed, mask, keep, scale = product.lhs, product.rhs, product.bias, None, 1.0
    softcap, is_shifted = 0.0, mask is not None
    for x, result in pairwise(path):
        if isinstance(result.owner, nn.Tanh):
            softcap = 1.0
            continue
        op = cast(nn.Binary | nn.Where, result.owner)
        other = _other(op, x)
        if isinstance(op, nn.Where):
            kept = op.condition if op.lhs is x else b(nn.Not(op.condition))
            keep = b(nn.And(keep, kept)) if keep else kept
            mask = b(nn.Where(kept, mask or b.like(0, x), other))
        elif isinstance(op, nn.Add):
            mask, is_shifted = b(nn.Add(mask, other)) if mask else other, True
        elif found := scaled(op):
            if is_shifted and not is_power_of_two(found[1]):
                raise Decline("attention not fused: a scale follows a shift, which may cancel")
            scale, mask = scale * found[1], mask and b(nn.Mul(mask, b.like(found[1], x)))
            softcap *= abs(found[1])
        else:
            query = b(type(op)(query, other))
    while (found := scaled(nn.producer(transposed))) is not None:
        transposed, scale = found[0], scale * found[1]
    *batch, depth, length = range(transposed.type.rank)
    key = b.transpose(transposed, (*batch, length, depth))
    return {
        "query": query,
        "key": key,
        "scale": scale,
        "mask": mask,
        "keep": keep,
        "softcap": softcap,
    }


@pattern
def scaled_query_or_key(op: nn.Attention, b: Rewriter) -> Replacement:
    for field in "query", "key":
        if (found := scaled(nn.producer(getattr(op, field)))) is not None:
            return op.replace(**{field: found[0]}, scale=op.scale * found[1])


@pattern
def plainer_mask(op: nn.Attention, b: Rewriter) -> Replacement:
    for field, neutral in ("mask", 0), ("keep", True):
        if (mask := getattr(op, field)) is not None:
            plain = None if splat(mask) == neutral else unexpanded(mask)
            if plain is not mask:
                return broadcast_to(b(op.replace(**{field: plain})), op.result.type.shape, b)


@pattern
def shared_heads(op: nn.Attention, b: Rewriter) -> Replacement:
    """A key or value [..., G, T, D] that is repeated by way of [..., G, R, T, D]."""
    for field in "key", "value":
        view = nn.producer(getattr(op, field))
        expand = nn.producer(view.input) if isinstance(view, nn.Reshape) else None
        if view is None or not isinstance(expand, nn.Expand) or len(expand.shape) < 4:
            continue
        *batch, groups, repeats, length, depth = expand.shape
        heads = groups * repeats
        if repeats == 1 or padded(expand.input.type.shape, 3)[-3] != 1:
            continue
        if view.result.type.shape == (*batch, heads, length, depth):
            if not heads.constant or op.query.type.shape[-3:-2] != (heads,):
                raise Decline(f"heads of the {field} not shared: the query's do not match")
            once = broadcast_to(expand.input, (*batch, groups, dims.ONE, length, depth), b)
            return op.replace(**{field: b.reshape(once, (*batch, groups, length, depth))})


@pattern
def unflatten_heads(op: nn.Reshape, b: Rewriter) -> Replacement:
    """Batch and heads that a model merges, for a matmul of rank 3, and then splits again."""
    inner, batch = sole_producer(op.input), op.shape[:-2]
    if not isinstance(inner, nn.MatMul | nn.Attention | nn.Softmax):
        return None
    merged, matrix = op.input.type.shape[:-2], op.input.type.shape[-2:]
    if matrix != op.shape[-2:] or any(x.type.shape[:-2] != merged for x in inner.tensors):
        return None
    views = (nn.producer(x) for x in inner.tensors)
    if not any(isinstance(v, nn.Reshape) and v.input.type.shape[:-2] == batch for v in views):
        return None
    if not merged or not b.facts.same(dims.product(merged), dims.product(batch)):
        return None
    if isinstance(inner, nn.Softmax):
        last = inner.axis == op.input.type.rank - 1
        return nn.Softmax(b.reshape(inner.input, op.shape), len(op.shape) - 1) if last else None
    operands = [b.reshape(x, (*batch, *x.type.shape[-2:])) for x in inner.tensors]
    return with_operands(inner, operands)
