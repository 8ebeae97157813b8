"""Takes the zero point out of an integer product's constant weights."""

from __future__ import annotations

from tenfold.dialects import nn
from tenfold.dialects.nn.constants import Stored, weight_store
from tenfold.dialects.nn.integer import NARROW, IntegerConv, IntegerMatMul
from tenfold.ir.dtypes import I8, I16
from tenfold.lowering.weights import computed
from tenfold.transforms.rewriter import Replacement, Rewriter


def centre_weights(op: IntegerMatMul | IntegerConv, b: Rewriter) -> Replacement:
    weights, store = op.factors()[1], weight_store(op)
    stored, zero = nn.recipe_of(weights), nn.recipe_of(op.weight_zero)
    if stored is None or (op.weight_zero and zero is None):
        return None
    centred = computed(nn.Cast, stored, to=I16)
    if zero is not None:
        shape = (zero.type.size, *[1] * (weights.type.rank - 1 - op.channel_axis()))
        spread = computed(nn.Cast, computed(nn.Reshape, zero, shape=shape), to=I16)
        centred = computed(nn.Sub, centred, spread)
    if store is None and any(isinstance(part, Stored) for part in centred.walk()):
        return None
    values = centred.evaluate(store)
    low, high = values.min(initial=0), values.max(initial=0)
    dtype, narrow = I8 if low >= -128 and high < 128 else I16, low >= -NARROW and high <= NARROW
    if dtype != weights.type.dtype or (zero is not None and zero.evaluate(store).any()):
        weights = b(nn.Weight(computed(nn.Cast, centred, to=dtype)))
    elif zero is None and narrow == op.narrow:
        return None
    field = "rhs" if isinstance(op, IntegerMatMul) else "filter"
    return op.replace(**{field: weights}, weight_zero=None, narrow=bool(narrow))
