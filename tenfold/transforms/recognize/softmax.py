"""Softmax and its logarithm, spelled out in the stable way.

%peak = nn.reduce %x {kind = max, axes = [1]}
%shifted = nn.sub %x, %peak
%weights = nn.exp %shifted
%total = nn.reduce %weights {kind = sum, axes = [1]}
%y = nn.div %weights, %total
---
%y = nn.softmax %x {axis = 1}
"""

from __future__ import annotations

from tenfold.dialects import nn
from tenfold.transforms.exactness import expect_no_step_after
from tenfold.transforms.rewriter import Patterns, Replacement, Rewriter

pattern = Patterns()


def _unshifted(shifted: nn.Value, total: nn.Value) -> tuple[nn.Value, int] | None:
    """x and the axis, if `shifted` is x less its maximum and `total` the sum of exp(shifted)."""
    match nn.producer(shifted), nn.producer(total):
        case nn.Sub(x, peak), nn.Reduce(weights, "sum", (axis,)):
            match nn.producer(peak), nn.producer(weights):
                case nn.Reduce(source, "max", axes), nn.Exp(exponent):
                    return (x, axis) if (source, axes, exponent) == (x, (axis,), shifted) else None
                case _:
                    return None
        case _:
            return None


@pattern
def softmax(op: nn.Div, b: Rewriter) -> Replacement:
    """exp(x - max(x)) / sum(exp(x - max(x)))"""
    exp = nn.producer(op.lhs)
    if isinstance(exp, nn.Exp) and (found := _unshifted(exp.input, op.rhs)):
        expect_no_step_after(op.result, "softmax not recognized")
        return nn.Softmax(*found)


@pattern
def log_softmax(op: nn.Sub, b: Rewriter) -> Replacement:
    """x - max(x) - log(sum(exp(x - max(x)))), which as one op keeps more digits near 0."""
    log = nn.producer(op.rhs)
    found = _unshifted(op.lhs, log.input) if isinstance(log, nn.Log) else None
    return found and nn.LogSoftmax(*found)
