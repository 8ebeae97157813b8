"""Attention masks that depend on positions alone, however the model computes them.

    %keys = nn.iota {size = n}
    %queries = nn.reshape %keys {shape = [n, 1]}
    %seen = nn.less_equal %keys, %queries
    %mask = nn.where %seen, %zero, %lowest
    %y = nn.attention %q, %k, %v, mask %mask {scale = 0.125}
    ---
    %y = nn.attention %q, %k, %v {scale = 0.125, causal = true}

A key's age is how many positions it lies before the query. The mask's element is worked out for all
negative ages, for all those inside a window, and for all those beyond it.
"""

from __future__ import annotations

from bisect import bisect_left

from tenfold.dialects import nn
from tenfold.dialects.nn.elementwise import broadcast_index
from tenfold.dialects.nn.formulas import Formulas
from tenfold.dialects.nn.function import written_types
from tenfold.ir.dtypes import F16
from tenfold.shapes.dims import DimLike
from tenfold.shapes.facts import Facts, at_least
from tenfold.transforms.canonicalize import broadcast_to
from tenfold.transforms.rewriter import Decline, Patterns, Replacement, Rewriter

_HIDING, _HIDING_HALF = -1e30, -65504
"""A mask this low hides a key. Exporters write the lowest number of the type, or -inf."""

_WIDEST_WINDOW = 2**24

pattern = Patterns()


class _Mask:
    """What an attention's `mask` and `keep` do, for all its heads and queries at once."""

    def __init__(self, op: nn.Attention, facts: Facts) -> None:
        self.op, self.formulas = op, Formulas(facts)
        self.query = [self.formulas.position(size) for size in op.scores_shape[:-1]]

    def _element(self, mask: nn.Value, age: DimLike) -> float | None:
        queries, keys = self.op.scores_shape[-2:]
        index = [*self.query, self.query[-1] + keys - queries - age]
        own = broadcast_index(index, self.op.scores_shape, mask.type.shape)
        return self.formulas.number(mask, own)

    def shows(self, age: DimLike) -> bool:
        neutrals = (self.op.mask, 0), (self.op.keep, True)
        return all(x is None or self._element(x, age) == neutral for x, neutral in neutrals)

    def hides(self, age: DimLike) -> bool:
        if (mask := self.op.mask) is None or (added := self._element(mask, age)) is None:
            return False
        return added <= (_HIDING_HALF if F16 in written_types(mask) else _HIDING)


@pattern
def causal_mask(op: nn.Attention, b: Rewriter) -> Replacement:
    if op.mask is None:
        return None
    mask, (queries, keys) = _Mask(op, b.facts), op.scores_shape[-2:]
    if not mask.shows(0):
        return None
    count, causal, window = mask.formulas.position(), True, 0
    if mask.shows(count) and mask.shows(-1 - count):
        causal = op.causal
    elif not (op.causal or queries == 1 or mask.hides(-1 - count)):
        return None
    elif not b.facts.proves(at_least(keys, queries)):
        raise Decline("mask not made causal: there may be more queries than keys")
    elif not mask.shows(count):
        window = bisect_left(range(_WIDEST_WINDOW), True, key=mask.hides)
        if not (mask.shows(mask.formulas.position(window)) and mask.hides(window + count)):
            return None
    window = min(filter(None, (window, op.window)), default=0)
    y = b(op.replace(mask=None, keep=None, causal=causal, window=window))
    return broadcast_to(y, op.result.type.shape, b)
