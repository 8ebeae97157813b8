"""Attention. One pattern finds its core, and others absorb what surrounds the operands.

    %kt = nn.transpose %k {perm = [0, 2, 1]}
    %s = nn.matmul %q, %kt
    %t = nn.mul %s, %scale
    %m = nn.add %t, %mask
    %p = nn.softmax %m {axis = 2}
    %y = nn.matmul %p, %v
    ---
    %y = nn.attention %q, %k, %v, mask %mask {scale = 0.125}

Scores that nn.where masks stay unfused: adding a mask would let a NaN among them through.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from tenfold.dialects import dims, nn
from tenfold.transforms.canonicalize import broadcast_to, unexpanded, with_operands
from tenfold.transforms.matching import scaled, splat
from tenfold.transforms.permutations import padded
from tenfold.transforms.rewriter import (
    Decline,
    Patterns,
    Replacement,
    Rewriter,
    commuted,
    sole_producer,
    users,
)

_DEPTH = 4
"""The most scales and masks that may lie between the first matmul and the softmax."""

pattern = Patterns()


@dataclass(frozen=True)
class _Scores:
    """product * scale * factor, plus each mask times its own number."""

    product: nn.MatMul
    values: tuple[nn.Value, ...]
    """From the product to the scores."""
    scale: float = 1.0
    factor: nn.Value | None = None
    """A scale that is only known at run time."""
    masks: tuple[tuple[nn.Value, float], ...] = ()


def _scores(value: nn.Value, depth: int = _DEPTH) -> _Scores | None:
    op = nn.producer(value)
    if isinstance(op, nn.MatMul):
        return _Scores(op, (value,), masks=() if op.bias is None else ((op.bias, 1.0),))
    if not depth or not isinstance(op, nn.Add | nn.Mul | nn.Div):
        return None
    for x, other in commuted(op):
        if x.type.shape[-2:] != value.type.shape[-2:] or not (inner := _scores(x, depth - 1)):
            continue
        inner = replace(inner, values=(*inner.values, value))
        if isinstance(op, nn.Add):
            return replace(inner, masks=(*inner.masks, (other, 1.0)))
        if (found := scaled(op)) is not None:
            masks = tuple((mask, number * found[1]) for mask, number in inner.masks)
            return replace(inner, scale=inner.scale * found[1], masks=masks)
        if other.type.size == 1 and x is inner.product.result and not inner.masks:
            return replace(inner, factor=value)
    return None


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
    if (scores := _scores(softmax.input)) is None:
        raise Decline("attention not fused: the scores are no scaled matmul plus a mask")
    alone = all(value.has_one_use() for value in (*scores.values, op.lhs))
    if not alone or len(users(softmax.result)) > (2 if unguarded else 1):
        raise Decline("attention not fused: its scores or weights have another user")

    query, transposed = scores.product.lhs, scores.product.rhs
    if isinstance(scaling := nn.producer(scores.factor), nn.Binary):
        factor = scaling.rhs if scaling.lhs is scores.product.result else scaling.lhs
        query = b(type(scaling)(query, factor))
    scale = scores.scale
    while (found := scaled(nn.producer(transposed))) is not None:
        transposed, scale = found[0], scale * found[1]
    *batch, depth, length = range(transposed.type.rank)
    key = b.transpose(transposed, (*batch, length, depth))
    mask = None
    for term, number in scores.masks:
        term = term if number == 1 else b(nn.Mul(term, b.like(number, term)))
        mask = term if mask is None else b(nn.Add(mask, term))
    result = b(nn.Attention(query, key, op.rhs, scale, mask, zero_nan=unguarded is not None))
    return result if op.bias is None else nn.Add(result, op.bias)


@pattern
def scaled_query_or_key(op: nn.Attention, b: Rewriter) -> Replacement:
    for field in "query", "key":
        if (found := scaled(nn.producer(getattr(op, field)))) is not None:
            return op.replace(**{field: found[0]}, scale=op.scale * found[1])


@pattern
def plainer_mask(op: nn.Attention, b: Rewriter) -> Replacement:
    if op.mask is not None:
        mask = None if splat(op.mask) == 0 else unexpanded(op.mask)
        if mask is not op.mask:
            return broadcast_to(b(op.replace(mask=mask)), op.result.type.shape, b)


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
