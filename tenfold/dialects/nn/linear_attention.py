"""Attention that keeps a matrix of a fixed size, and no cache of keys."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tenfold.dialects.nn.elementwise import broadcast_index
from tenfold.dialects.nn.op import Op, Run
from tenfold.dialects.nn.types import TensorType, Value
from tenfold.ir.dtypes import F32, Array
from tenfold.ir.scalar import Index, LoopBuilder, Scalar
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim
from tenfold.shapes.facts import Condition, Facts


class LinearAttention(Op):
    """For each token: S = decay * S, S += key * update^T, and the result is query^T S.

    The update is the value, or with a `rate` it is rate * (value - S^T key): the delta rule.
    The `state` S is [B, H, D, E], and is returned too. The query is [B, T, H, G, D], for G queries
    of each head, the key [B, T, H, D] and the value [B, T, H, E]. `decay` broadcasts to the key,
    and `rate` to [B, T, H].
    """

    name = "nn.linear_attention"
    query: Value
    key: Value
    value: Value
    state: Value
    decay: Value | None = None
    rate: Value | None = None

    def infer_types(self, facts: Facts) -> Sequence[TensorType]:
        self.expect_alike(*self.tensors)
        self.expect(self.query.type.dtype == F32, "it computes in f32")
        ranks = self.query.type.rank, self.value.type.rank
        self.expect(ranks == (5, 4), "the query must have rank 5, and the value 4")
        (*rows, groups, depth), width = self.query.type.shape, self.value.type.shape[-1]
        self.expect_shape(facts, "key", (*rows, depth))
        self.expect_shape(facts, "value", (*rows, width))
        self.expect_shape(facts, "state", (rows[0], rows[2], depth, width))
        for name, x, full in ("decay", self.decay, (*rows, depth)), ("rate", self.rate, rows):
            self.expect(not x or x.type.rank == len(full), f"{name} must have rank {len(full)}")
            for size, wanted in zip(x.type.shape if x else (), full, strict=False):
                fits = Condition(size, "broadcasts_to", wanted)
                facts.require(fits, f"{name} has {size}, not {wanted}")
        return self.query.type.with_shape((*rows, groups, width)), self.state.type

    def evaluate(self, run: Run) -> Sequence[Array]:
        query, key, value, state = (run[x] for x in self.tensors[:4])
        y = np.zeros(run.shape(self.outputs[0].type.shape), F32)
        for t in range(key.shape[1]):
            update = value[:, t, :, None]
            if self.decay:
                state = state * np.broadcast_to(run[self.decay], key.shape)[:, t, ..., None]
            if self.rate:
                rate = np.broadcast_to(run[self.rate], key.shape[:3])[:, t, :, None, None]
                update = rate * (update - key[:, t, :, None] @ state)
            state = state + key[:, t, ..., None] * update
            y[:, t] = query[:, t] @ state
        return y, state

    def flops(self) -> Dim:
        per_weight = 2 * self.query.type.shape[3] + 2 + 2 * bool(self.rate) + bool(self.decay)
        return self.state.type.size * self.key.type.shape[1] * per_weight

    def loops(self, b: LoopBuilder) -> None:
        """The columns of a state do not depend on each other, so they fill the lanes."""
        batch, tokens, heads, groups, depth = self.query.type.shape
        y, state = map(b.output, self.outputs)

        def load(x: Value, *index: Dim) -> Scalar:
            return b.load(
                x, broadcast_index(index, self.key.type.shape[: len(index)], x.type.shape)
            )

        def column(index: Index) -> None:
            n, h, e = index
            with b.loop(depth) as d:
                state[[n, h, d, e]] = b.load(self.state, [n, h, d, e])
            with b.loop(tokens) as t:

                def decayed(d: Dim) -> Scalar:
                    old = state[[n, h, d, e]]
                    return old * load(self.decay, n, t, h, d) if self.decay else old

                update, total = b.scratch((), F32), b.scratch((), F32)
                update[()] = b.load(self.value, [n, t, h, e])
                if self.rate:
                    with b.loop(depth) as d:
                        update[()] -= decayed(d) * load(self.key, n, t, h, d)
                    update[()] *= load(self.rate, n, t, h)
                with b.loop(depth) as d:
                    state[[n, h, d, e]] = decayed(d) + load(self.key, n, t, h, d) * update[()]
                with b.loop(groups) as g:
                    total[()] = 0
                    with b.loop(depth) as d:
                        total[()] += b.load(self.query, [n, t, h, g, d]) * state[[n, h, d, e]]
                    y[[n, t, h, g, e]] = total[()]

        b.each(dims.shape_of((batch, heads, self.value.type.shape[-1])), column)
