"""Rotary position embeddings, as elementwise ops on rows of a table of cosines and one of sines."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.dialects.nn.formulas import Formulas
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.registry import MICROSOFT, converter
from tenfold.ir.dtypes import I64
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import at_least, at_most, equal


@dataclass(frozen=True)
class Rotation:
    """Turns pairs of a head's first elements, each pair by its own angle."""

    cos: Value
    """[batch or 1, tokens, pairs], like `sin`."""
    sin: Value
    interleaved: bool
    """Whether a pair is two neighbours. Otherwise it has an element of each half."""

    @staticmethod
    def at(b: NodeBuilder, positions: Value, cos: Value, sin: Value, interleaved: int) -> Rotation:
        """For tables [positions, pairs], and `positions` of the shape [batch or 1, tokens]."""
        b.expect(cos.type.rank == sin.type.rank == 2, "cos_cache and sin_cache must have rank 2")
        b.expect(positions.type.rank == 2, "position_ids must have rank 2")
        if (start := _first_of_range(b, positions)) is None:
            cos, sin = b.take(cos, positions), b.take(sin, positions)
        else:
            tokens = positions.type.shape[1]
            message = "the sequence is longer than the tables of the rotary embedding"
            b.require(at_most(start + tokens, cos.type.shape[0]), message)
            cos, sin = (b.unsqueeze(b.slice(x, 0, start, tokens), 0) for x in (cos, sin))
        return Rotation(b.widen(cos), b.widen(sin), bool(interleaved))

    def apply(self, b: NodeBuilder, x: Value) -> Value:
        """Rotates x, which is [batch, tokens, heads, depth]."""
        *outer, depth = x.type.shape
        *rows, pairs = self.cos.type.shape
        b.require(at_most(2 * pairs, depth), "cos_cache is wider than half a head")
        if self.interleaved:
            view, angles, signs, axis = (pairs, 2), (*rows, 1, pairs, 1), [-1, 1], 4
        else:
            view, angles, signs, axis = (2, pairs), (*rows, 1, 1, pairs), [[-1], [1]], 3
        paired = b.reshape(b.widen(b.slice(x, 3, 0, 2 * pairs)), (*outer, *view))
        sin = b.mul(b.reshape(self.sin, angles), b.constant(signs, paired.type.dtype))
        y = b.add(b.mul(paired, b.reshape(self.cos, angles)), b.mul(b.flip(paired, axis), sin))
        y = b.cast(b.reshape(y, (*outer, 2 * pairs)), x.type.dtype)
        if b.facts.same(rest := depth - 2 * pairs, 0):
            return y
        return b.concat([y, b.slice(x, 3, 2 * pairs, rest)], 3)


def _first_of_range(b: NodeBuilder, positions: Value) -> Dim | None:
    """The size from which every row of `positions` counts up, if there is one."""
    formulas = Formulas(b.facts)
    index = [formulas.position(size) for size in positions.type.shape]
    if (position := formulas.integer(positions, index)) is None:
        return None
    start = position - index[1]
    return start if formulas.is_size(start) and b.facts.proves(at_least(start, 0)) else None


def counted_from(b: NodeBuilder, first: Value, tokens: Dim) -> Value:
    """Positions [rows, tokens] that count up from each element of `first`."""
    return b.add(b.reshape(b.cast(first, I64), (first.type.size, 1)), b(nn.Iota(tokens)))


@converter("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(
    b: NodeBuilder,
    x: Value,
    position_ids: Value,
    cos_cache: Value,
    sin_cache: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> Value:
    """x is [batch, tokens, heads * depth] or [batch, heads, tokens, depth]."""
    b.refuse_any(scale=scale != 1, is_packed_batching=is_packed_batching)
    b.expect(x.type.rank in (3, 4), "the input must have rank 3 or 4")
    tokens = x.type.shape[-2]
    if position_ids.type.rank < 2:
        position_ids = counted_from(b, b.reshape(position_ids, ()), tokens)
    b.require(equal(position_ids.type.shape[1], tokens), "each token must have a position")
    rotation = Rotation.at(b, position_ids, cos_cache, sin_cache, interleaved)
    return _rotated(b, x, rotation, num_heads, rotary_embedding_dim)


@converter("MRotaryEmbedding", domain=MICROSOFT)
def multimodal_rotary_embedding(
    b: NodeBuilder,
    x: Value,
    position_ids: Value,
    cos_cache: Value,
    sin_cache: Value,
    *,
    mrope_section: Sequence[int],
    mrope_layout: int = 0,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> Value:
    """A token has three positions, in time, height and width. Each pair goes by one of them."""
    b.refuse_any(scale=scale != 1, is_packed_batching=is_packed_batching)
    b.expect(x.type.rank in (3, 4), "the input must have rank 3 or 4")
    b.expect(len(mrope_section) == 3 and min(mrope_section) >= 0, "mrope_section needs 3 sizes")
    b.expect(mrope_layout in (0, 1), "mrope_layout must be 0 or 1")
    b.expect(position_ids.type.rank == 3, "position_ids must have rank 3")
    b.require(equal(position_ids.type.shape[0], 3), "a token must have three positions")
    b.require(
        equal(position_ids.type.shape[2], x.type.shape[-2]), "each token must have a position"
    )
    ways = [
        Rotation.at(b, b.pick(position_ids, 0, axis), cos_cache, sin_cache, interleaved)
        for axis in range(3)
    ]
    b.require(
        equal(cos_cache.type.shape[1], sum(mrope_section)), "the sections must fill cos_cache"
    )
    axes, pair = np.repeat(range(3), mrope_section), np.arange(sum(mrope_section))
    if mrope_layout:
        axes = np.where(pair // 3 < np.take(mrope_section, pair % 3), pair % 3, 0)
    cos, sin = ways[0].cos, ways[0].sin
    for axis in 1, 2:
        is_own = b.constant(axes == axis)
        cos, sin = b.where(is_own, ways[axis].cos, cos), b.where(is_own, ways[axis].sin, sin)
    return _rotated(b, x, Rotation(cos, sin, bool(interleaved)), num_heads, rotary_embedding_dim)


def _rotated(
    b: NodeBuilder, x: Value, rotation: Rotation, num_heads: int, rotary_embedding_dim: int
) -> Value:
    batch, tokens, width = x.type.shape[0], *x.type.shape[-2:]
    rotated = 2 * b.static(rotation.cos.type.shape[-1], "the width of cos_cache")
    if x.type.rank == 4:
        heads = b.transpose(x, (0, 2, 1, 3))
    else:
        b.expect(num_heads > 0 or not rotary_embedding_dim, "rotary_embedding_dim needs num_heads")
        depth = width // num_heads if num_heads > 0 else rotated
        heads = b.reshape(x, (batch, tokens, width // depth, depth))
    message = "cos_cache must be half as wide as the rotated part of a head"
    b.require(equal(rotary_embedding_dim or heads.type.shape[3], rotated), message)
    y = rotation.apply(b, heads)
    return b.transpose(y, (0, 2, 1, 3)) if x.type.rank == 4 else b.reshape(y, x.type.shape)
