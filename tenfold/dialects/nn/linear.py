"""Matrix products and attention."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tenfold.dialects.nn.elementwise import broadcast_index, widen
from tenfold.dialects.nn.movement import replaced
from tenfold.dialects.nn.op import Op, Run
from tenfold.dialects.nn.reductions import softmax
from tenfold.dialects.nn.types import TensorType, Value
from tenfold.ir import scalar
from tenfold.ir.dtypes import BOOL, Array
from tenfold.ir.scalar import ElementBuilder, Index, Scalar
from tenfold.shapes import dims
from tenfold.shapes.dims import Shape
from tenfold.shapes.facts import Condition, Facts


class MatMul(Op):
    """[..., M, K] times [..., K, N], plus a bias of shape [N]. Leading axes broadcast."""

    name = "nn.matmul"
    lhs: Value
    rhs: Value
    bias: Value | None = None

    def infer_types(self, facts: Facts) -> TensorType:
        self.expect_alike(self.lhs, self.rhs, self.bias, kinds="fiu")
        a, b = self.lhs.type.shape, self.rhs.type.shape
        self.expect(min(len(a), len(b)) >= 2, "operands must have rank 2 or more")
        facts.unify(a[-1], b[-2], "the inner sizes differ")
        self.expect_shape(facts, "bias", b[-1:])
        return self.lhs.type.with_shape((*facts.broadcast([a[:-2], b[:-2]]), a[-2], b[-1]))

    def evaluate(self, run: Run) -> Array:
        y = widen(run[self.lhs]) @ widen(run[self.rhs])
        return y if self.bias is None else y + widen(run[self.bias])

    def batch_index(self, operand: Value, index: Index) -> list[dims.Dim]:
        """Where an operand's matrix is, for the leading part of an index into the result."""
        return broadcast_index(index, self.result.type.shape[:-2], operand.type.shape[:-2])

    def flops(self) -> dims.Dim:
        return 2 * self.result.type.size * self.lhs.type.shape[-1]

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        *batch, row, column = index

        def term(k: Index) -> Scalar:
            left = b.load(self.lhs, [*self.batch_index(self.lhs, batch), row, *k])
            return left * b.load(self.rhs, [*self.batch_index(self.rhs, batch), *k, column])

        total = b.reduce("sum", self.lhs.type.shape[-1:], term)
        return total if self.bias is None else total + b.load(self.bias, [column])


class Attention(Op):
    """softmax(scale * query key^T + mask) value.

    The query is [..., H, S, D], the key [..., G, T, D] and the value [..., G, T, E]. Leading axes
    broadcast, but G may also be any static divisor of H: H / G neighbouring heads then share a key
    and a value. `mask` and `keep` broadcast to [..., H, S, T]. Where `keep` is false a score is the
    mask alone, even if the product is NaN. With `zero_nan`, weights that come out as NaN, as those
    of a row that is masked with -inf do, become 0.

    With `causal`, query i sees the keys up to T - S + i, and with a `window` only that many of the
    last of those. The others have a score of -inf, and values that lie before every query's window
    count as 0. A `softcap` c turns each scaled product x into c * tanh(x / c), before any mask.

    `sinks`, which broadcasts to [..., H, S, 1], is the score of one more key, whose value is 0.
    """

    name = "nn.attention"
    query: Value
    key: Value
    value: Value
    scale: float
    mask: Value | None = None
    keep: Value | None = None
    zero_nan: bool = False
    causal: bool = False
    window: int = 0
    softcap: float = 0.0
    sinks: Value | None = None

    def sharing(self, operand: Value) -> int:
        """How many heads of the query share each head of the key or the value."""
        if min(operand.type.rank, self.query.type.rank) < 3:
            return 1
        heads, groups = self.query.type.shape[-3].constant, operand.type.shape[-3].constant
        return heads // groups if heads and groups and groups > 1 and heads % groups == 0 else 1

    def _batch(self, operand: Value) -> Shape:
        shape = operand.type.shape[:-2]
        return (*shape[:-1], shape[-1] * self.sharing(operand)) if shape else ()

    def batch_index(self, operand: Value, index: Index) -> list[dims.Dim]:
        """Where the matrix of query, key or value is, for the leading part of a result's index."""
        own = broadcast_index(index, self.result.type.shape[:-2], self._batch(operand))
        return list(replaced(own, len(own) - 1, own[-1] // self.sharing(operand))) if own else []

    @property
    def scores_shape(self) -> Shape:
        return (*self.result.type.shape[:-1], self.key.type.shape[-2])

    @property
    def scales(self) -> tuple[float, float]:
        """`scale` as two factors: one for the query, and one for its product with the key. It
        goes where no intermediate value grows beyond the scores themselves."""
        return (self.scale, 1) if abs(self.scale) <= 1 else (1, self.scale)

    def infer_types(self, facts: Facts) -> TensorType:
        operands = self.query, self.key, self.value
        self.expect_alike(*operands, self.mask, self.sinks, kinds="f")
        q, k, v = (operand.type.shape for operand in operands)
        self.expect(min(len(q), len(k), len(v)) >= 2, "operands must have rank 2 or more")
        facts.unify(q[-1], k[-1], "query and key differ in depth")
        facts.unify(k[-2], v[-2], "key and value differ in length")
        is_bool = self.keep is None or self.keep.type.dtype == BOOL
        self.expect(is_bool, "keep must have elements of type i1")
        self.expect(self.window >= 0 and self.softcap >= 0, "window and softcap cannot be negative")
        self.expect(self.causal or not self.window, "a window needs causal")
        self.expect(
            not self.sinks or self.sinks.type.shape[-1:] in ((), (1,)), "a query has one sink"
        )
        masks = [mask.type.shape for mask in (self.mask, self.keep, self.sinks) if mask]
        for mask in masks:
            for size, full in zip(reversed(mask), (k[-2], q[-2]), strict=False):
                fits = Condition(size, "broadcasts_to", full)
                facts.require(fits, f"the mask has {size}, not {full}")
        batch = facts.broadcast([*map(self._batch, operands), *(mask[:-2] for mask in masks)])
        return self.query.type.with_shape((*batch, q[-2], v[-1]))

    def evaluate(self, run: Run) -> Array:
        q, k, v = (
            widen(run[x]).repeat(self.sharing(x), -3) if self.sharing(x) > 1 else widen(run[x])
            for x in (self.query, self.key, self.value)
        )
        scores = q * self.scales[0] @ k.swapaxes(-1, -2) * self.scales[1]
        scores = np.tanh(scores / self.softcap) * self.softcap if self.softcap else scores
        scores = scores if self.keep is None else np.where(run[self.keep], scores, 0)
        scores = scores if self.mask is None else scores + widen(run[self.mask])
        if self.causal:
            queries, keys = run.shape(self.scores_shape[-2:])
            age: Array = np.subtract.outer(np.arange(keys - queries, keys), np.arange(keys))
            scores = np.where((age >= 0) & (age < (self.window or keys)), scores, -np.inf)
            least_ages = keys - queries - np.arange(keys)[:, None]
            v = np.where(least_ages < self.window, v, 0) if self.window else v
        if self.sinks:
            rows = run.shape(self.scores_shape[:-1])
            parts = (scores, k.shape[-2]), (widen(run[self.sinks]), 1)
            scores = np.concatenate([np.broadcast_to(x, (*rows, n)) for x, n in parts], -1)
        weights = softmax(scores, -1)[..., : k.shape[-2]]
        return (np.where(np.isnan(weights), 0, weights) if self.zero_nan else weights) @ v

    def biased(self, b: ElementBuilder, score: Scalar, index: Index) -> Scalar:
        """Like `masked`, for a key that the query is known to see."""

        def load(mask: Value) -> Scalar:
            return b.load(mask, broadcast_index(index, self.scores_shape, mask.type.shape))

        score = score if self.scales[1] == 1 else score * self.scales[1]
        score = scalar.tanh(score / self.softcap) * self.softcap if self.softcap else score
        score = score if self.keep is None else scalar.where(load(self.keep), score, 0)
        return score if self.mask is None else score + load(self.mask)

    def masked(self, b: ElementBuilder, score: Scalar, index: Index) -> Scalar:
        """What the softmax sees of the scaled query's product at an index into the scores."""
        score = self.biased(b, score, index)
        if not self.causal:
            return score
        queries, keys = self.scores_shape[-2:]
        age = scalar.size(keys - queries + index[-2] - index[-1])
        is_seen = (age >= 0) & (age < self.window) if self.window else age >= 0
        return scalar.where(is_seen, score, -np.inf)

    def flops(self) -> dims.Dim:
        depths = self.key.type.shape[-1] + self.value.type.shape[-1]
        return 2 * dims.product(self.scores_shape) * depths

    def load(self, b: ElementBuilder, operand: Value, batch: Index, *position: dims.Dim) -> Scalar:
        """An element of query, key or value, for the leading part of a result's index."""
        return b.load(operand, [*self.batch_index(operand, batch), *position])

    def score(self, b: ElementBuilder, index: Index) -> Scalar:
        """What the softmax sees at an index into the scores."""
        *batch, row, key = index

        def term(d: Index) -> Scalar:
            query = self.load(b, self.query, batch, row, *d)
            return query * self.scales[0] * self.load(b, self.key, batch, key, *d)

        return self.masked(b, b.reduce("sum", self.key.type.shape[-1:], term), index)

    def sink(self, b: ElementBuilder, query: Index) -> Scalar | None:
        """That of a query, by its index into the scores."""
        if self.sinks is None:
            return None
        index = broadcast_index([*query, dims.ZERO], self.scores_shape, self.sinks.type.shape)
        return b.load(self.sinks, index)

    def weights(
        self, b: ElementBuilder, query: Index, score: Callable[[Index], Scalar]
    ) -> Callable[[Index], Scalar]:
        """One query's softmax, as a function of the key, like its scores."""
        keys = self.key.type.shape[-2:-1]
        peak, sink = b.reduce("max", keys, score), self.sink(b, query)
        peak = peak if sink is None else scalar.maximum(peak, sink)
        total = b.reduce("sum", keys, lambda t: scalar.exp(score(t) - peak))
        total = total if sink is None else total + scalar.exp(sink - peak)

        def weight(t: Index) -> Scalar:
            share = scalar.exp(score(t) - peak) / total
            return scalar.where(scalar.is_nan(share), 0, share) if self.zero_nan else share

        return weight

    def mixed(self, b: ElementBuilder, weight: Callable[[Index], Scalar], index: Index) -> Scalar:
        """An element of the result, given its query's weights."""
        (*batch, _, column), length = index, self.key.type.shape[-2]

        def term(t: Index) -> Scalar:
            share, value = weight(t), self.load(b, self.value, batch, *t, column)
            if self.window:
                least_age = scalar.size(length - self.scores_shape[-2] - t[0])
                value = scalar.where(least_age < self.window, value, 0)
            return share * value

        return b.reduce("sum", [length], term)

    def element(self, b: ElementBuilder, index: Index) -> Scalar:
        query = index[:-1]
        return self.mixed(b, self.weights(b, query, lambda t: self.score(b, [*query, *t])), index)
